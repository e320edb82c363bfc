import json
import re
import shlex
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(world, sandbox):
    """Copies an example and fills its blanks. With `add`, schedules it with the command in its comment."""

    def copy(name, blanks=(), add=True):
        shutil.copytree(EXAMPLES / name, world.project, dirs_exist_ok=True)
        for file, old, new in blanks:
            assert old in world.read(file)
            (world.project / file).write_text(world.read(file).replace(old, new))
        if add:
            command = re.search(r"^#   loopcron (add .*)", world.read("loop.toml"), re.M)[1]
            world.cli(*shlex.split(command), "--backend", "crontab")

    return copy


@pytest.fixture
def site():
    """A web server. Its `answer` takes a path, a JSON body or None, and the headers, and gives a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            status, text = server.answer(self.path, body, self.headers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
