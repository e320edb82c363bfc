"""Serves one command's connections, and lets only those through that its list allows."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterable
from io import BufferedIOBase
from ipaddress import ip_address

from loopcron.network import messages
from loopcron.network.hosts import Address, AllowList, Endpoint, fixed_addresses, is_loopback
from loopcron.network.upstream import UpstreamProxy, UserProxies

MOST_CONNECTIONS = 200
"""At a time. Each takes two of loopcron's own file descriptors."""
MOST_PROBLEMS = 10
_CONNECT_SECONDS = 10
_LAST_BYTES_SECONDS = 1.0

Resolver = Callable[[str], list[Address]]


def resolve(name: str) -> list[Address]:
    return [ip_address(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class Refused(Exception):
    """The list does not allow it. The message names the host."""


class Proxy:
    def __init__(self, allowed: AllowList, upstream: UserProxies, resolver: Resolver) -> None:
        self.allowed = allowed
        self.upstream = upstream
        self.resolver = resolver
        self.connect_inside: Callable[[Endpoint], socket.socket | None] = lambda target: None
        """Reaches a server on the sandbox's own loopback."""
        self.problems: list[str] = []
        """A sentence for each host that was refused, or could not be reached."""
        self._open: set[_ProxyConnection] = set()
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return len(self._open) >= MOST_CONNECTIONS

    def serve(self, client: socket.socket, target: Endpoint | None = None) -> None:
        """In the background. Without a `target`, the client names one in HTTP."""
        connection = _ProxyConnection(self, client)

        def run() -> None:
            try:
                connection.serve(target)
            finally:
                with self._lock:
                    self._open.discard(connection)

        with self._lock:
            self._open.add(connection)
        threading.Thread(target=run, daemon=True).start()

    def note(self, problem: str) -> None:
        with self._lock:
            if problem not in self.problems and len(self.problems) < MOST_PROBLEMS:
                self.problems.append(problem)

    def close(self) -> None:
        """A command may write and exit at once, so what it sent is given a moment to arrive."""
        deadline = time.monotonic() + _LAST_BYTES_SECONDS
        with self._lock:
            connections = list(self._open)
        for connection in connections:
            connection.sent.wait(max(deadline - time.monotonic(), 0))
            connection.cut()


class _ProxyConnection:
    def __init__(self, proxy: Proxy, client: socket.socket) -> None:
        self.sent = threading.Event()
        """All that the client had to say has been passed on."""
        self._proxy = proxy
        self._client = client
        self._sockets = [client]
        self._is_cut = False
        self._cleanup = contextlib.ExitStack()

    def cut(self) -> None:
        self._is_cut = True
        for each in self._sockets:
            _shut(each, socket.SHUT_RDWR)

    def serve(self, target: Endpoint | None) -> None:
        with contextlib.suppress(OSError), self._client, self._client.makefile("rb") as incoming, self._cleanup:
            self._cleanup.callback(self.sent.set)
            if target:
                self._forward(incoming, target)
            elif incoming.peek(1):
                self._answer(incoming)

    def _forward(self, incoming: BufferedIOBase, target: Endpoint) -> None:
        try:
            server, replies = self._connect(target, None)
        except (Refused, OSError) as problem:
            self._report(target, problem)
            return
        self._relay(server, messages.rest(incoming), messages.rest(replies), tunnel=True)

    def _answer(self, incoming: BufferedIOBase) -> None:
        try:
            request = messages.read_request(incoming)
        except ValueError as problem:
            said = f"loopcron's proxy refused a request that it could not read. {problem}"
            self._proxy.note(said)
            self._client.sendall(messages.failure("400 Bad Request", said))
            return
        target = request.target
        tunnel = request.method == "CONNECT"
        via = self._proxy.upstream.choose(target, tunnel=tunnel)
        try:
            server, replies = self._connect(target, via)
            if via and tunnel:
                _open_tunnel(server, replies, target, via)
        except (Refused, OSError, ValueError) as problem:
            status = "403 Forbidden" if isinstance(problem, Refused) else "502 Bad Gateway"
            self._client.sendall(messages.failure(status, self._report(target, problem)))
            return
        if tunnel:
            self._client.sendall(messages.written("HTTP/1.1 200 Connection established", []))
            self._relay(server, messages.rest(incoming), messages.rest(replies), tunnel=True)
        else:
            server.sendall(request.head(absolute=bool(via), extra=via.login if via else []))
            self._relay(server, messages.body(incoming, request.length), messages.response(replies), tunnel=False)

    def _report(self, target: Endpoint, problem: Exception) -> str:
        why = getattr(problem, "strerror", None) or str(problem).rstrip(".")
        said = str(problem) if isinstance(problem, Refused) else f"{target} is allowed, but was not reached: {why}."
        self._proxy.note(said)
        return said

    def _connect(self, target: Endpoint, via: UpstreamProxy | None) -> tuple[socket.socket, BufferedIOBase]:
        server = self._cleanup.enter_context(self._dial(target, via))
        server.settimeout(None)
        self._sockets.append(server)
        if self._is_cut:
            raise ConnectionAbortedError("the command had ended")
        for each in self._sockets:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server, self._cleanup.enter_context(server.makefile("rb"))

    def _dial(self, target: Endpoint, via: UpstreamProxy | None) -> socket.socket:
        proxy = self._proxy
        if not proxy.allowed.names(target):
            if is_loopback(target.host) and (own := proxy.connect_inside(target)):
                return own
            raise Refused(f"loopcron refused a connection to {target}, which `network` does not list.")
        try:
            addresses = self._addresses(target)
        except socket.gaierror:
            if not via:  # behind a proxy, it is common that only the proxy can look a name up
                raise
        if via:
            return socket.create_connection((via.host, via.port), _CONNECT_SECONDS)
        for address in addresses[:-1]:
            with contextlib.suppress(OSError):
                return _connection_to(address, target)
        return _connection_to(addresses[-1], target)

    def _addresses(self, target: Endpoint) -> list[Address]:
        """The name is looked up once, so the addresses that were checked are those that are used."""
        found = fixed_addresses(target.host) or self._proxy.resolver(str(target.host))
        if usable := self._proxy.allowed.usable(found, target.port):
            return usable
        raise Refused(
            f"loopcron refused a connection to {target}. It is at the private address "
            f"{Endpoint(found[0], target.port)}, which needs its own entry in `network`."
        )

    def _relay(self, server: socket.socket, up: Iterable[bytes], down: Iterable[bytes], *, tunnel: bool) -> None:
        def download() -> None:
            self._copy(down, self._client)
            _shut(self._client, socket.SHUT_WR)

        downloading = threading.Thread(target=download, daemon=True)
        downloading.start()
        if not self._copy(up, server) or tunnel:
            _shut(server, socket.SHUT_WR)
        self.sent.set()
        if not tunnel:  # whatever else comes is dropped, until the client hangs up
            with contextlib.suppress(OSError):
                while self._client.recv(messages.CHUNK):
                    pass
            _shut(server, socket.SHUT_RDWR)
        downloading.join()

    @staticmethod
    def _copy(pieces: Iterable[bytes], to: socket.socket) -> bool:
        """Whether all of it arrived."""
        try:
            for piece in pieces:
                to.sendall(piece)
        except (OSError, ValueError):
            return False
        return True


def _connection_to(address: Address, target: Endpoint) -> socket.socket:
    return socket.create_connection((str(address), target.port), _CONNECT_SECONDS)


def _open_tunnel(server: socket.socket, replies: BufferedIOBase, target: Endpoint, via: UpstreamProxy) -> None:
    server.sendall(messages.written(f"CONNECT {target} HTTP/1.1", [("Host", str(target)), *via.login]))
    status = messages.read_head(replies)[0].partition(" ")[2][:3]
    if not status.startswith("2"):
        raise ConnectionError(f"your proxy answered {status}")


def _shut(connection: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(how)
