"""As much of HTTP as a proxy needs. A connection carries one request, which is written anew from its checked parts."""

import re
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from loopcron.network.hosts import Endpoint, parse_endpoint

CHUNK = 1 << 16
_LONGEST_HEAD = 1 << 16
_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_HOP_BY_HOP = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade", "te")

Headers = list[tuple[str, str]]


class ProxyRequest(NamedTuple):
    method: str
    target: Endpoint
    path: str
    version: str
    headers: Headers
    length: int | None
    """Of its body. None: it comes in chunks."""

    def head(self, *, absolute: bool, extra: Headers) -> bytes:
        """`Host` is the real target, whatever the client said: one server may hold many sites."""
        host = self.target._replace(port=None) if self.target.port == 80 else self.target
        path = f"http://{host}{self.path}" if absolute else self.path
        headers = [("Host", str(host)), *_without(self.headers, "host", *_HOP_BY_HOP), *extra, ("Connection", "close")]
        return written(f"{self.method} {path} {self.version}", headers)


def written(first: str, headers: Headers) -> bytes:
    return "\r\n".join([first, *(f"{name}: {value}" for name, value in headers), "", ""]).encode("latin-1")


def read_head(stream: BufferedIOBase) -> tuple[str, Headers]:
    lines = []
    room = _LONGEST_HEAD
    while (line := stream.readline(room)) not in (b"\r\n", b"\n"):
        if not line.endswith(b"\n"):
            raise ValueError("Its head is cut short, or too long.")
        room -= len(line)
        lines.append(line.decode("latin-1").removesuffix("\n").removesuffix("\r"))
    headers = [re.fullmatch(rf"({_TOKEN}):([^\0\r]*)", line) for line in lines[1:]]
    if not lines or not all(headers):
        raise ValueError("It has a malformed header.")
    return lines[0], [(found[1], found[2].strip(" \t")) for found in headers if found]


def read_request(stream: BufferedIOBase) -> ProxyRequest:
    """Raises ValueError for anything that two programs might read in two ways."""
    first, headers = read_head(stream)
    found = re.fullmatch(rf"({_TOKEN}) ([!-~\x80-\xff]+) (HTTP/1\.[01])", first)
    if not found:
        raise ValueError("It is not HTTP/1.")
    method, place, version = found.groups()
    if method.upper() == "CONNECT":
        host, port = parse_endpoint(place)
        return ProxyRequest("CONNECT", Endpoint(host, port or 443), "", version, [], 0)
    url = re.fullmatch(r"(?i)http://([^/?#]*)/?([^#]*)", place)
    if not url:
        raise ValueError("It must name an http:// address, or use CONNECT.")
    host, port = parse_endpoint(url[1])
    return ProxyRequest(method, Endpoint(host, port or 80), f"/{url[2]}", version, headers, _length(headers))


def _length(headers: Headers) -> int | None:
    lowered = [(name.lower(), value.lower()) for name, value in headers]
    match [header for header in lowered if header[0] in ("content-length", "transfer-encoding")]:
        case []:
            return 0
        case [("transfer-encoding", "chunked")]:
            return None
        case [("content-length", digits)] if re.fullmatch("[0-9]{1,18}", digits):
            return int(digits)
    raise ValueError("The length of its body is unclear.")


def body(stream: BufferedIOBase, length: int | None) -> Iterator[bytes]:
    """And nothing after it, which could be a request for another host."""
    if length is not None:
        yield from _exactly(stream, length)
        return
    while size := _chunk_size(stream):
        yield b"%x\r\n" % size
        yield from _exactly(stream, size)
        stream.readline(2)
        yield b"\r\n"
    yield b"0\r\n\r\n"


def _chunk_size(stream: BufferedIOBase) -> int:
    found = re.fullmatch(rb"([0-9A-Fa-f]{1,15})(?:;.*)?\r\n", stream.readline(1024))
    if not found:
        raise ValueError("It has a malformed chunk.")
    return int(found[1], 16)


def _exactly(stream: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size:
        data = stream.read1(min(size, CHUNK))
        if not data:
            raise ValueError("Its body is cut short.")
        size -= len(data)
        yield data


def rest(stream: BufferedIOBase) -> Iterator[bytes]:
    while data := stream.read1(CHUNK):
        yield data


def response(stream: BufferedIOBase) -> Iterator[bytes]:
    """A server's answer, changed to tell the client that the connection cannot be used again."""
    first, headers = read_head(stream)
    while re.match(r"\S+ 1\d\d", first):
        yield written(first, headers)
        first, headers = read_head(stream)
    yield written(first, [*_without(headers, *_HOP_BY_HOP), ("Connection", "close")])
    yield from rest(stream)


def failure(status: str, text: str) -> bytes:
    content = f"{text}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(content))), ("Connection", "close")]
    return written(f"HTTP/1.1 {status}", headers) + content


def _without(headers: Headers, *names: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]
