"""Real loopcron processes, forked from one that has done the imports, so that thousands of them are affordable.

Run as a script, this is that parent. It can also have a child kill itself at its nth change to the disk.
"""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

KILLED = -signal.SIGKILL
_LIGHT = (
    "__main__",
    "wake",
    "scheduler.firing",
    "diagnostics.program",
    "cli.run",
    "cli.progress",
    "cli.status",
    "cli.listing",
)
_CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "subprocess.Popen")


class Fork:
    def __init__(self, forks, pid, output):
        self._forks, self.pid, self._output, self.code = forks, pid, output, None

    def poll(self):
        if self.code is None:
            self.code = self._forks.ask(poll=self.pid)
        return self.code

    def wait(self, seconds=120):
        limit = time.monotonic() + seconds
        while self.poll() is None:
            assert time.monotonic() < limit, f"it never ended: {self.output}"
            time.sleep(0.005)
        assert "Traceback" not in self.output and "bug in loopcron" not in self.output, self.output
        return self.code

    def kill(self):
        """Its pid is not free for reuse until `poll` has seen it end."""
        if self.code is None:
            os.kill(self.pid, signal.SIGKILL)
        return self.wait()

    @property
    def output(self):
        return self._output.read_text()


class Forks:
    def __init__(self, *, sdk=False):
        self._outputs, self._started = tempfile.TemporaryDirectory(), []
        argv = [sys.executable, "-P", __file__, *(["sdk"] if sdk else [])]
        self._parent = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={})

    def ask(self, **request):
        print(json.dumps(request), file=self._parent.stdin, flush=True)
        return json.loads(self._parent.stdout.readline())

    def start(self, world, *arguments, kill_at=None, held=False):
        """A process that is `held` waits for `release`."""
        output = Path(self._outputs.name, str(len(self._started)))
        output.touch()
        job = {"arguments": list(map(str, arguments)), "env": world.env, "cwd": str(world.home / "project")}
        pid = self.ask(start={**job, "output": str(output), "kill_at": kill_at, "held": held})
        self._started.append(Fork(self, pid, output))
        return self._started[-1]

    def release(self):
        """Let all the held processes go in the same instant."""
        self.ask(release=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for fork in self._started:
            if fork.code is None:
                fork.kill()
        self._parent.communicate()
        self._outputs.cleanup()


def _die_at(number):
    """Before the nth call that opens for writing, syncs, renames, deletes, makes a folder or starts a program."""
    seen, sync = 0, os.fsync

    def reach():
        nonlocal seen
        if threading.current_thread() is threading.main_thread():
            seen += 1
            if seen == number:
                os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, details):
        if event in _CHANGES or (event == "open" and details[2] & os.O_CREAT and details[1] is not None):
            reach()

    sys.addaudithook(audit)
    os.fsync = lambda descriptor: (reach(), sync(descriptor))


def _become(gate, arguments, env, cwd, output, kill_at, held):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    os.chdir(cwd)
    os.environ.update(env)
    tempfile.tempdir, sys.argv, sys.dont_write_bytecode = None, ["loopcron", *arguments], True
    time.tzset()
    os.close(gate[1])
    if held:
        os.read(gate[0], 1)
    if kill_at:
        _die_at(kill_at)
    sys.modules["loopcron.__main__"].main()


def _warm_sdk():
    """The SDK builds its types at their first use."""
    sys.path.append(str(Path(__file__).parents[1]))
    from loopcron.agents.access import Access
    from loopcron.agents.providers.anthropic import Anthropic, client
    from loopcron.loop import Role
    from support.api import Api, say, use

    api = Api()
    api.worker = [say("Hello.") + use("now")]
    access = Access(api.url, "no-key", None)
    provider = Anthropic(Role(), access, "", [])
    provider.add("Hello.")
    list(provider.stream(1000, 60, None))
    client._client(access).close()
    client._client.cache_clear()
    api.close()
    Anthropic.prices(Role())
    importlib.import_module("loopcron.agents.builtin")
    importlib.import_module("loopcron.agents.conversation")


def _serve():
    for name in (*_LIGHT, "cli.add", "cli.entries", "agents.command", "scheduler.removal", "scheduler.adding"):
        importlib.import_module(f"loopcron.{name}")
    importlib.import_module("croniter")
    importlib.import_module("loopcron_backends.crontab")
    if "sdk" in sys.argv:
        _warm_sdk()
    gc.freeze()
    gate = os.pipe()
    for line in sys.stdin:
        request, answer = json.loads(line), None
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif "release" in request:
            os.close(gate[0]), os.close(gate[1])
            gate = os.pipe()
        elif not (answer := os.fork()):
            try:
                _become(gate, **request["start"])
            finally:
                os._exit(99)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
