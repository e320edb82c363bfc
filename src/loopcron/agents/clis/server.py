"""The loopback server through which a CLI calls loopcron's tools: the least of MCP's HTTP transport that serves tools.

The `mcp` package is not used, since it is an extra and asynchronous, and tools must run on the run's own thread.
"""

import contextlib
import hmac
import json
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler
from queue import SimpleQueue
from typing import NamedTuple

from loopcron import __version__
from loopcron.agents.clis.cli import SERVER
from loopcron.agents.providers import Json
from loopcron.agents.tools.toolbox import ToolResult

_PROTOCOL = "2025-06-18"


class ServerRequest(NamedTuple):
    tool: str
    arguments: object
    answer: SimpleQueue[ToolResult | None]
    """None hangs up."""


@contextlib.contextmanager
def serving(tools: Sequence[Json], deliver: Callable[[ServerRequest | Json], None]) -> Iterator[tuple[str, str]]:
    """Gives its address and its token. Tool calls, and documents posted to /log, go to `deliver` on other threads."""
    token = secrets.token_hex(24)
    listed = [
        {"name": t["name"], "description": t.get("description", ""), "inputSchema": t["input_schema"]} for t in tools
    ]
    calls: set[SimpleQueue[ToolResult | None]] = set()
    about = {"name": SERVER, "version": __version__}
    fixed_results = {
        "initialize": {"protocolVersion": _PROTOCOL, "capabilities": {"tools": {}}, "serverInfo": about},
        "tools/list": {"tools": listed},
        "ping": {},
    }

    def respond(method: str, params: Json) -> Json:
        if method in fixed_results:
            return {"result": fixed_results[method]}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": "Method not found"}}
        call = ServerRequest(str(params.get("name")), params.get("arguments", {}), SimpleQueue())
        calls.add(call.answer)
        deliver(call)
        outcome = call.answer.get()
        if outcome is None:
            raise ConnectionAbortedError
        calls.discard(call.answer)
        return {"result": {"content": [{"type": "text", "text": outcome.text}], "isError": outcome.failed}}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            # Any program on this machine can connect, a sandboxed command with `network` among them.
            if not hmac.compare_digest(self.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
                self.close_connection = True
                self.send(403)
                return
            message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
            if self.path == "/log":
                deliver(message)
                self.send(200, {})
            elif "id" in message and "method" in message:
                reply = respond(str(message["method"]), message.get("params") or {})
                self.send(200, {"jsonrpc": "2.0", "id": message["id"], **reply})
            else:
                self.send(202)

        def do_GET(self) -> None:
            self.send(405)

        do_DELETE = do_GET

        def send(self, status: int, body: Json | None = None) -> None:
            data = b"" if body is None else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def handle(self) -> None:
            with contextlib.suppress(OSError, ValueError):  # the CLI was ended in the middle of a request
                super().handle()

        def log_message(self, *_: object, **__: object) -> None:
            pass

    # Not http.server's own, which looks up this machine's name first.
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", token
        finally:
            server.shutdown()
            for answer in list(calls):
                answer.put(None)
