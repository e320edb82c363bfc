import ctypes
import fcntl
import os
import socket
import struct
import sys

import pytest

from agents.clis.rig import Claude, Codex, Server
from support.world import require

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


@pytest.fixture
def server(world):
    """Moves this thread, and so all that it starts, into a network namespace that has only loopback."""
    require(sys.platform == "linux", "Linux, for a network namespace")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside:
        require(libc.unshare(_CLONE_NEWNET) == 0, "a network namespace: run as root, or under `unshare -rn`")
        try:
            with socket.socket() as probe:
                fcntl.ioctl(probe, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            server = Server()
            world.env.pop("ANTHROPIC_BASE_URL")
            os.environ.pop("ANTHROPIC_BASE_URL")
            yield server
            server.close()
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
    assert not server.faults


@pytest.fixture
def claude(world, server):
    return Claude(world, server)


@pytest.fixture
def codex(world, server):
    return Codex(world, server)


@pytest.fixture(params=["claude", "codex"])
def cli(request):
    return request.getfixturevalue(request.param)
