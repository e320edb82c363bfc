"""The entries of a list of hosts, and what they allow. Nothing here touches the network."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address

WEB_PORTS = (80, 443)
"""What an entry without a port allows."""
LOCALHOST = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NUMBER = r"[0-9]+|0x[0-9a-f]*"
"""A resolver reads a name that ends in one, such as 127.1 or 0x7f000001, as an address."""
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


class Endpoint(NamedTuple):
    host: str | Address
    """A name is in lower case, and has no dot at its end."""
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, IPv6Address) else str(self.host)
        return host if self.port is None else f"{host}:{self.port}"


def parse_endpoint(text: str) -> Endpoint:
    """`host` or `host:port`. Only plain spellings pass, so that no other program can read one differently."""
    if not text.isascii():
        raise ValueError('Write the name in ASCII. An international name has a form that starts with "xn--".')
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::([0-9]{1,5}))?", text.lower())
    if not found:
        raise ValueError('Write a host and perhaps a port, such as "example.com", "example.com:8080" or "[::1]:5432".')
    bracketed, name, port = found.groups()
    if port and not 0 < int(port) < 65536:
        raise ValueError("A port is a number from 1 to 65535.")
    return Endpoint(_ipv6(bracketed) if bracketed else _host(name), int(port) if port else None)


def _ipv6(text: str) -> Address:
    try:
        return unmapped(IPv6Address(text))
    except ValueError:
        raise ValueError("That is not an IPv6 address.") from None


def _host(text: str) -> str | Address:
    name = text.removesuffix(".")
    if len(name) > 253 or not re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", name):
        raise ValueError("A host's name has only letters, digits and hyphens, with single dots between its parts.")
    if not re.fullmatch(_NUMBER, name.rpartition(".")[2]):
        return name
    try:
        return IPv4Address(name)
    except ValueError:
        raise ValueError('Write an address as four plain numbers, such as "127.0.0.1".') from None


def parse_entry(text: str) -> Endpoint:
    """An endpoint whose name may start with `*.`. The ValueError says what to write instead."""
    if "://" in text or "@" in text:
        raise ValueError('Write only the host, such as "api.example.com", and not a URL.')
    if "/" in text:
        raise ValueError("Write only the host. A list cannot name a path, or a range of addresses.")
    if text == "*":
        raise ValueError("To allow every host, write network = true.")
    rest = text.removeprefix("*.")
    if "*" in rest:
        raise ValueError('A * can only be the first part of a name, as in "*.example.org".')
    host, port = parse_endpoint(rest)
    if not isinstance(host, str) and host.is_unspecified:
        raise ValueError('For this machine, write "127.0.0.1" or "localhost".')
    if rest == text:
        return Endpoint(host, port)
    if not isinstance(host, str) or "." not in host:
        raise ValueError('A * must be followed by a domain, as in "*.example.org".')
    return Endpoint(f"*.{host}", port)


def unmapped(address: Address) -> Address:
    """::ffff:127.0.0.1 is 127.0.0.1."""
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast
    if address in _NAT64:
        return is_public(ip_address(address.packed[-4:]))
    return address in _GLOBAL_UNICAST and address.is_global and not (address.sixtofour or address.teredo)


def fixed_addresses(host: str | Address) -> tuple[Address, ...]:
    """What a host stands for without a look-up. Empty for a name that needs one."""
    if isinstance(host, str):
        return LOCALHOST if host == "localhost" else ()
    return (host,)


def is_loopback(host: str | Address) -> bool:
    return any(address.is_loopback for address in fixed_addresses(host))


class AllowList:
    def __init__(self, entries: Iterable[str]) -> None:
        self._allowed = {
            Endpoint(each, number)
            for host, port in map(parse_entry, entries)
            for each in fixed_addresses(host) or [host]
            for number in ([port] if port else WEB_PORTS)
        }

    @property
    def loopback(self) -> list[Endpoint]:
        return sorted((each for each in self._allowed if is_loopback(each.host)), key=str)

    def names(self, target: Endpoint) -> bool:
        """Whether it is on the list. A name that is not must never be looked up, since a look-up carries data out."""
        labels = str(target.host).split(".")
        wildcards = [".".join(["*", *labels[start:]]) for start in range(1, len(labels))]
        hosts = fixed_addresses(target.host) or [target.host, *wildcards]
        return any(Endpoint(host, target.port) in self._allowed for host in hosts)

    def usable(self, addresses: Iterable[Address], port: int | None) -> list[Address]:
        """Of the addresses of a host that the list names. One that is not public needs its own entry."""
        return [each for each in map(unmapped, addresses) if is_public(each) or Endpoint(each, port) in self._allowed]
