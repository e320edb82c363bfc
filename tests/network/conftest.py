"""Servers on loopback, and names that only these tests can look up. Nothing else is resolved or contacted."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

from loopcron.network import proxy


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Transfer-Encoding"]:
            body = b"".join(iter(self.rfile.readline, b"0\r\n"))
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(200)
        self.send_header("Content-Length", "6")
        self.send_header("Connection", "keep-alive")  # whatever it was asked
        self.end_headers()
        self.wfile.write(b"hello\n")

    do_POST = do_GET

    def do_CONNECT(self):
        """As the user's own proxy. It then answers for the host itself."""
        self.server.requests.append((self.path, self.headers, b""))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def start_site():
    started = []

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.requests = []
        server.port = server.server_port
        server.address = f"127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture
def other(start_site):
    return start_site()


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Every name is at 127.0.0.1, except those that start with "unknown"."""
    names = []

    def resolve(name):
        names.append(name)
        if name.startswith("unknown"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(proxy, "resolve", resolve)
    return names
