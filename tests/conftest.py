import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time

import pytest
from hypothesis import settings

from loopcron.util import log
from support.api import Api
from support.cage import KINDS, Cage
from support.world import SYSTEM_PATH, World, require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would hand "ignore" down to every child


@pytest.fixture(autouse=True)
def world(tmp_path):
    """Every test runs in a clean environment, with a home, a state folder and a crontab of its own."""
    real, world = dict(os.environ), World(tmp_path)

    def enter(environ):
        os.environ.clear()
        os.environ.update(environ)
        tempfile.tempdir = None
        time.tzset()

    enter(world.env)
    yield world
    log.handlers.clear()
    enter(real)


@pytest.fixture
def api(world):
    api = Api()
    world.serve(api)
    yield api
    api.close()
    assert not api.faults


@functools.cache
def _bubblewrap_works():
    found = shutil.which("bwrap", path=SYSTEM_PATH)
    probe = ["--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
    return found and subprocess.run([found, *probe], capture_output=True).returncode == 0


@pytest.fixture
def sandbox():
    require(_bubblewrap_works(), "a working bubblewrap")


@pytest.fixture(params=[f"{kind} {user}" for kind in KINDS for user in ("root", "user")])
def cage(request, world):
    """Each sandbox, as root and as an ordinary user."""
    kind, user = request.param.split()
    if user == "root":
        require(os.getuid() == 0, "root")
    return Cage(world, kind, root=user == "root")


@pytest.fixture(params=KINDS)
def kind(request, world):
    """Each sandbox, for runs in this process."""
    return Cage(world, request.param, root=os.getuid() == 0).kind
