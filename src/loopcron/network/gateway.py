"""Joins one sandboxed command to its proxy. The other end is `bridge`."""

import contextlib
import itertools
import os
import select
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopcron.network import bridge
from loopcron.network.hosts import Endpoint, fixed_addresses, parse_endpoint
from loopcron.network.proxy import Proxy
from loopcron.sandbox.box import BoxView, remove_tree

assert sys.platform == "linux"

_FIRST_PORT = 61080
"""Above those that Linux hands out."""
_START = '"$0" -I -S "$LOOPCRON_BRIDGE" {} </dev/null && unset LOOPCRON_BRIDGE && exec "$@"'
_BRIDGE_SECONDS = 10


class Gateway(contextlib.ExitStack):
    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self.connected = False
        """The bridge has handed its sockets over."""
        self._proxy = proxy
        self._forwarded = proxy.allowed.loopback
        taken = {each.port for each in self._forwarded}
        self._address = f"127.0.0.1:{next(port for port in itertools.count(_FIRST_PORT) if port not in taken)}"
        self._lending = threading.Lock()

    def command(self, argv: Sequence[str]) -> tuple[str, ...]:
        endpoints = " ".join(f"'{each}'" for each in (self._address, *self._forwarded))
        return ("/bin/sh", "-c", _START.format(endpoints), sys.executable, *argv)

    def open(self, view: BoxView) -> Mapping[str, str]:
        """Wait for the bridge in the background. Returns the variables that the command needs."""
        folder = Path(tempfile.mkdtemp(dir=view.shared))  # new, so no earlier command has left a link in it
        self.callback(remove_tree, folder)
        script = shutil.copyfile(bridge.__file__, folder / "bridge.py")
        door = self.enter_context(_listening_in(folder))
        ending, ended = map(self.enter_context, socket.socketpair())
        serving = threading.Thread(target=self._serve, args=(door, ended), daemon=True)
        serving.start()
        self.callback(self._proxy.close)
        self.callback(serving.join)
        self.callback(ending.close)
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://{self._address}")
        # Loopback is the command's own, unless the list names part of this machine's. Then the proxy tells them apart.
        proxies["no_proxy"] = "" if self._forwarded else "localhost,127.0.0.1,::1"
        proxies |= {name.upper(): value for name, value in proxies.items()}
        inside = view.shared_inside / script.relative_to(view.shared)
        return proxies | {"NODE_USE_ENV_PROXY": "1", "LOOPCRON_BRIDGE": str(inside)}

    def _serve(self, door: socket.socket, ended: socket.socket) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            if door not in _readable([door, ended]):
                return
            channel = held.enter_context(door.accept()[0])
            door.close()
            channel.settimeout(_BRIDGE_SECONDS)
            listeners = []
            while (given := _received(channel))[1]:
                listeners.append(held.enter_context(given[1]))
            if given[0] != bridge.READY:
                return
            self._proxy.connect_inside = lambda target: self._connect_inside(channel, target)
            self.connected = True
            channel.send(bridge.READY)
            self._accept(listeners, ended)

    def _accept(self, listeners: list[socket.socket], ended: socket.socket) -> None:
        """Until the command has ended, and every connection that it made has been taken."""
        while True:
            ready = _readable([ended], 0.02) if self._proxy.full else _readable([*listeners, ended])
            if ready == [ended]:
                return
            for listener in set(ready) - {ended}:
                host, port = listener.getsockname()[:2]
                target = parse_endpoint(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
                self._proxy.serve(listener.accept()[0], None if listener is listeners[0] else target)

    def _connect_inside(self, channel: socket.socket, target: Endpoint) -> socket.socket | None:
        if not self._forwarded or f"{target.port}" == self._address.partition(":")[2]:
            return None
        for address in fixed_addresses(target.host):
            with contextlib.suppress(OSError), contextlib.ExitStack() as unused:
                with self._lending:
                    channel.send(b"%d" % address.version)
                    lent = _received(channel)[1]
                if lent:
                    unused.enter_context(lent).settimeout(_BRIDGE_SECONDS)
                    if lent.family in bridge.FAMILIES.values():
                        lent.connect((str(address), target.port))
                        unused.pop_all()
                        return lent
        return None


def _listening_in(folder: Path) -> socket.socket:
    """A socket's path may have only 107 bytes, so the folder is named by a descriptor."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        return socket.create_server(f"/proc/self/fd/{descriptor}/{bridge.SOCKET_NAME}", family=socket.AF_UNIX)
    finally:
        os.close(descriptor)


def _received(channel: socket.socket) -> tuple[bytes, socket.socket | None]:
    word, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    for extra in descriptors[1:]:
        os.close(extra)
    return word, socket.socket(fileno=descriptors[0]) if descriptors else None


def _readable(sockets: list[socket.socket], seconds: float | None = None) -> list[socket.socket]:
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll(None if seconds is None else seconds * 1000))
    return [each for each in sockets if each.fileno() in ready]
