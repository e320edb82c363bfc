"""One server, through the official client. That is asynchronous, so it has a thread of its own."""

import contextlib
import json
import logging
import re
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

import anyio
import anyio.to_thread
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from loopcron import __version__
from loopcron.errors import Blocked, ToolError
from loopcron.extensions.mcp.program import Program, value_of
from loopcron.loop import VARIABLE, Server
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.process import LONGEST_LINE
from loopcron.util.log import debug
from loopcron.util.text import encodable, one_line, printable
from loopcron.util.times import duration

_MOST_PAGES = 100
_SESSION_GONE = (400, 404)
"""The protocol says 404, and many servers say 400."""

for _name in ("mcp", "client"):  # or its tracebacks, which quote the server, would reach stderr unredacted
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Declined(Blocked):
    """A program that is still running answered with an error."""


class Connection:
    def __init__(self, server: Server, program: Program | None, context: RoundContext, *, probe: bool) -> None:
        """With `probe`, the client first asks which protocol the server speaks. Without, it sends `initialize`."""
        self.server = server
        self._program = program
        self._context = context
        self.tools: list[types.Tool] = []
        self._client: Client | None = None
        self._http_error = ""
        self._session_gone = False
        self._settled = threading.Event()
        transport = _pipes(program) if program else self._http(*_request(server, context))
        self._cleanup = context.run.cleanup.enter_context(contextlib.ExitStack())
        if program:
            self._cleanup.callback(program.close)
        self._portal = self._cleanup.enter_context(start_blocking_portal())
        self._serving = self._portal.start_task_soon(self._serve, transport, "auto" if probe else "legacy")
        self._serving.add_done_callback(lambda _: self._settled.set())
        self._cleanup.callback(self._portal.call, self._portal.stop, True)

    @property
    def ended(self) -> bool:
        return self._session_gone or self._serving.done() or bool(self._program and self._program.ended)

    def close(self) -> None:
        self._cleanup.close()

    def wait_for_start(self) -> None:
        """Raises Blocked or Declined."""
        server = self.server
        answered = self._context.run.stop.wait(server.timeout, self._settled)
        if self._client:
            return
        failed = f"The MCP server {server.name} did not start"
        fix = "Check its `command`" if server.command else "Check its `url` and `headers`"
        if not answered:
            raise Blocked(f"{failed}: no answer in {duration(server.timeout)}. {fix}, or raise `timeout`.")
        problem = _first(self._serving.exception())
        why = self._explain(problem)
        declined = self._program and not self._program.ended and isinstance(problem, MCPError)
        raise (Declined if declined else Blocked)(f"{failed}: {why}. {fix}.")

    def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> types.CallToolResult:
        """Never repeated, since it may have had its effect."""
        assert self._client
        if self.ended:
            raise ToolError(f"The server {self.server.name} has stopped. It starts again with the next round.")
        debug("calling %s on the MCP server %s", tool, self.server.name)
        done = threading.Event()
        self._http_error = ""
        call: Future[types.CallToolResult] = self._portal.start_task_soon(self._client.call_tool, tool, arguments)
        call.add_done_callback(lambda _: done.set())
        try:
            finished = self._context.run.stop.wait(seconds, done)
        finally:
            call.cancel()  # the client then tells the server
        if finished and not call.exception():
            return call.result()
        why = self._explain(call.exception()) if finished else f"no answer in {duration(seconds)}"
        raise ToolError(f"The call failed: {why}. It may still have had its effect, so look before you repeat it.")

    async def _serve(self, transport: Any, mode: str) -> None:
        about = types.Implementation(name="loopcron", version=__version__)
        async with Client(transport, mode=mode, client_info=about, cache=None, validate_tool_results=False) as client:
            self.tools = await _listed(client)
            self._client = client
            self._settled.set()
            await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def _http(self, url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._http_error = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
                in_session = self._client and "mcp-session-id" in response.request.headers
                self._session_gone |= bool(in_session) and response.status_code in _SESSION_GONE

        async with (
            httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [note]}) as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=LONGEST_LINE, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _explain(self, problem: BaseException | None) -> str:
        problem = _first(problem)
        said = [self._http_error, str(problem) or type(problem).__name__, str((problem and problem.__cause__) or "")]
        if self._program and (last := self._program.exit_report()):
            said = [f"it ended with {last}"]
        text = printable(self._context.redact("; ".join(filter(None, said)), 600))
        return one_line(text, 700).rstrip(".")


def _first(problem: BaseException | None) -> BaseException | None:
    return _first(problem.exceptions[0]) if isinstance(problem, BaseExceptionGroup) else problem


async def _listed(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
        if not cursor:
            return list(tools.values())
    raise ValueError("its list of tools has no end")


def _request(server: Server, context: RoundContext) -> tuple[str, dict[str, str]]:
    """Its address and headers. A value within an address is escaped, unless it begins it."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        text = value_of(name, server, context).strip()
        if not (text.isascii() and text.isprintable()):
            raise Blocked(f"{name} holds characters that cannot be sent to {server.name}. Copy it again.")
        return text

    url = re.sub(VARIABLE, lambda match: quote(value(match), "") if match.start() else value(match), server.url or "")
    return url, {name: re.sub(VARIABLE, value, text) for name, text in server.headers}


def _message(line: bytes) -> SessionMessage:
    """A stray print may stand before it, and a server that cuts its text may leave half an emoji in it."""
    parsed = json.loads(line[line.index(b"{") :].decode(errors="replace"))
    text = encodable(json.dumps(parsed, ensure_ascii=False))
    return SessionMessage(types.jsonrpc_message_adapter.validate_json(text, by_name=False))


@contextlib.asynccontextmanager
async def _pipes(program: Program) -> AsyncIterator[Any]:
    """MCP's stdio transport: one message a line."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with deliver, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while line := await anyio.to_thread.run_sync(program.read_line, abandon_on_cancel=True):
                with contextlib.suppress(ValueError):  # many servers print a banner
                    await deliver.send(_message(line))

    async def write() -> None:
        with collect:
            async for each in collect:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                await anyio.to_thread.run_sync(program.write, line.encode(), abandon_on_cancel=True)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        tasks.start_soon(write)
        with incoming, outgoing:
            yield incoming, outgoing
        tasks.cancel_scope.cancel()
