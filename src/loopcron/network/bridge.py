"""A script that runs in a sandbox, before the command: `python -I -S bridge.py HOST:PORT...`.

It listens at each address in the sandbox's own network, and hands those sockets to loopcron, which serves them from
outside. The first is the proxy's. It has no power that the command lacks, and it decides nothing.
"""

import contextlib
import os
import socket
import sys

assert sys.platform == "linux"

SOCKET_NAME = "bridge.sock"
READY = b"."
FAMILIES = {b"4": socket.AF_INET, b"6": socket.AF_INET6}


def _listen(endpoint: str) -> socket.socket:
    host, _, port = endpoint.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=1024)


def _hand_over(channel: socket.socket, given: socket.socket) -> None:
    with given:
        socket.send_fds(channel, [b"+"], [given.fileno()])


def _lend_sockets(channel: socket.socket) -> None:
    """In the background. With these the proxy can reach a server that the command itself has started."""
    os.setsid()
    os.closerange(0, 3)
    os.chdir("/")
    while family := channel.recv(1):
        try:
            _hand_over(channel, socket.socket(FAMILIES[family]))
        except OSError:
            channel.send(b"-")


def _main(proxy: str, *forwarded: str) -> None:
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(os.path.join(os.path.dirname(__file__), SOCKET_NAME))
    listener = _listen(proxy)
    with socket.socket() as trial:  # in some sandboxes, loopback is down
        trial.connect(listener.getsockname())
        listener.accept()[0].close()
    _hand_over(channel, listener)
    for endpoint in forwarded:
        with contextlib.suppress(OSError):  # a port below 1024, or no IPv6: only the proxy leads there
            _hand_over(channel, _listen(endpoint))
    channel.send(READY)
    channel.recv(1)  # the command starts once nothing else can connect to loopcron
    if forwarded and not os.fork():
        _lend_sockets(channel)


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as problem:
        sys.exit(f"its loopback does not work: {problem.strerror}")
