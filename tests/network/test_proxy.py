"""The proxy by itself, with raw requests."""

import socket

import pytest

from loopcron.errors import Blocked
from loopcron.network import proxy
from loopcron.network.hosts import AllowList
from loopcron.network.upstream import UserProxies


def ask(entries, request, environ=None):
    """All that the proxy answers, and its problems."""
    server = proxy.Proxy(AllowList(entries), UserProxies(environ or {}), proxy.resolve)
    with socket.create_server(("127.0.0.1", 0)) as door, socket.create_connection(door.getsockname(), 20) as client:
        server.serve(door.accept()[0])
        client.sendall(request.encode())
        answer = b""
        while not answer.endswith(b"hello\n") and (data := client.recv(65536)):
            answer += data
    server.close()
    return answer.decode(), server.problems


def get(place, headers=""):
    return f"GET {place} HTTP/1.1\r\n{headers}\r\n"


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\n\r\n"


def test_a_tunnel_reaches_a_listed_name_which_is_looked_up_once(site, looked_up):
    answer, problems = ask([f"*.a.test:{site.port}", site.address], connect(f"B.a.test.:{site.port}") + get("/"))
    assert answer.endswith("hello\n")
    assert looked_up == ["b.a.test"]
    assert problems == []


def test_a_name_that_is_not_listed_is_not_looked_up(site, looked_up):
    answer, problems = ask([site.address], connect(f"b.test:{site.port}"))
    assert answer.startswith("HTTP/1.1 403")
    assert f"b.test:{site.port}" in answer
    assert f"b.test:{site.port}" in problems[0]
    assert looked_up == []


def test_a_listed_name_at_a_private_address_is_refused(site):
    answer, _ = ask([f"a.test:{site.port}"], get(f"http://a.test:{site.port}/"))
    assert f"private address {site.address}, which needs its own entry" in answer
    assert site.requests == []


def test_a_host_that_cannot_be_reached_is_not_called_refused():
    answer, problems = ask(["unknown.test"], connect("unknown.test:443"))
    assert answer.startswith("HTTP/1.1 502")
    assert problems == ["unknown.test:443 is allowed, but was not reached: Name or service not known."]


def test_the_host_header_is_the_real_target(site, other):
    ask([site.address], get(f"http://{site.address}/x?y", f"Host: {other.address}\r\n"))
    ((path, headers, _),) = site.requests
    assert path == "/x?y"
    assert headers.get_all("Host") == [site.address]


def test_a_listed_host_header_opens_nothing(site, other):
    answer, _ = ask([site.address], get(f"http://{other.address}/", f"Host: {site.address}\r\n"))
    assert answer.startswith("HTTP/1.1 403")
    assert other.requests == []


@pytest.mark.parametrize(
    ("framing", "body"), [("Content-Length: 2", "hi"), ("Transfer-Encoding: chunked", "2\r\nhi\r\n0\r\n\r\n")]
)
def test_a_connection_carries_one_request(site, other, framing, body):
    first = f"POST http://{site.address}/ HTTP/1.1\r\n{framing}\r\n\r\n{body}"
    answer, _ = ask([site.address], first + get(f"http://{other.address}/"))
    assert "Connection: close" in answer
    assert "keep-alive" not in answer
    assert [b"hi" in sent for _, _, sent in site.requests] == [True]
    assert other.requests == []


@pytest.mark.parametrize(
    "request_",
    [
        get("http://{site}@{other}/"),
        get("http://{other}#@{site}/"),
        get("/", "Host: {site}\r\n"),
        get("http://{site}/", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"),
        get("http://{site}/", "A: b\rHost: {other}\r\n"),
        connect("{site}\0"),
    ],
)
def test_an_unclear_request_goes_nowhere(site, other, request_):
    answer, _ = ask([site.address], request_.format(site=site.address, other=other.address))
    assert answer.startswith("HTTP/1.1 400")
    assert site.requests + other.requests == []


def test_a_tunnel_goes_through_the_users_proxy_with_its_login(other):
    environ = {"HTTPS_PROXY": f"http://me:p%40ss@{other.address}"}
    answer, _ = ask(["unknown.test"], connect("unknown.test:443") + get("/"), environ)
    assert answer.endswith("hello\n")
    assert other.requests[0][0] == "unknown.test:443"
    assert other.requests[0][1]["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


def test_a_plain_request_goes_through_the_users_proxy(other):
    ask(["unknown.test"], get("http://unknown.test/x"), {"http_proxy": other.address})
    assert [path for path, _, _ in other.requests] == ["http://unknown.test/x"]


@pytest.mark.parametrize("host", ["b.test", "a.test"])
def test_the_users_proxy_is_sent_nothing_that_the_list_refuses(site, other, host):
    answer, _ = ask([f"a.test:{site.port}"], connect(f"{host}:{site.port}"), {"https_proxy": other.address})
    assert answer.startswith("HTTP/1.1 403")
    assert other.requests == []


def test_no_proxy_is_obeyed(site, other):
    environ = {"http_proxy": other.address, "no_proxy": "x.test, .a.test"}
    ask([f"b.a.test:{site.port}", site.address], get(f"http://b.a.test:{site.port}/"), environ)
    assert len(site.requests) == 1
    assert other.requests == []


def test_a_proxy_of_another_kind_is_not_passed_by(other):
    with pytest.raises(Blocked, match="ALL_PROXY names something else"):
        UserProxies({"ALL_PROXY": f"socks5://{other.address}"})
