"""The user's own proxy, through which listed hosts are reached if one is set."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from loopcron.errors import Blocked
from loopcron.network.hosts import Endpoint, is_loopback
from loopcron.network.messages import Headers


class UpstreamProxy(NamedTuple):
    host: str
    port: int
    login: Headers


class UserProxies:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._plain = _read(environ, "http_proxy")
        self._tunnel = _read(environ, "https_proxy")
        self._exempt = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().replace(",", " ").split()

    def choose(self, target: Endpoint, *, tunnel: bool) -> UpstreamProxy | None:
        if is_loopback(target.host) or any(_covers(pattern, target) for pattern in self._exempt):
            return None
        return self._tunnel if tunnel else self._plain


def _read(environ: Mapping[str, str], variable: str) -> UpstreamProxy | None:
    name = next(filter(environ.get, (variable, variable.upper(), "all_proxy", "ALL_PROXY")), None)
    if name is None:
        return None
    with suppress(ValueError):
        url = urlsplit(environ[name] if "://" in environ[name] else f"http://{environ[name]}")
        if url.scheme == "http" and url.hostname:
            login = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()).decode()
            headers = [("Proxy-Authorization", f"Basic {login}")] if url.username else []
            return UpstreamProxy(url.hostname, url.port or 80, headers)
    raise Blocked(
        f"A list in `network` can only go through an http:// proxy, and {name} names something else.",
        f"Set {variable} to an http:// proxy, or write network = true.",
    )


def _covers(pattern: str, target: Endpoint) -> bool:
    """Whether an item of `no_proxy` does. A domain covers those below it, as in curl."""
    if pattern in ("*", str(target)):
        return True
    if isinstance(target.host, str):
        return f".{target.host}".endswith("." + pattern.lstrip("*.").removesuffix(f":{target.port}"))
    try:
        return target.host in ip_network(pattern, strict=False)
    except ValueError:
        return False
