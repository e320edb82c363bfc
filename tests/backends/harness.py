"""What the contract suite needs to know of a scheduler. Each `harness_NAME.py` beside this has a `Harness`."""

import contextlib
import shlex
import subprocess
import sys
import time
from pathlib import Path

from loopcron import config
from loopcron.scheduler import adding
from loopcron.state import entries
from loopcron.state.home import StateDir


class Base:
    """The scheduler's side of things. Nothing here asks loopcron's backend, which is what is being tested."""

    name = ""

    def __init__(self, world):
        self.world = world

    def close(self):
        pass

    def held(self):
        """The ids that the scheduler would fire."""
        raise NotImplementedError

    def contents(self):
        """All that it has been given, in a form that can be compared."""
        raise NotImplementedError

    def start(self, id):
        """Start what was installed for `id`, as the scheduler would. Returns the process."""
        raise NotImplementedError

    def drop(self, id):
        """Delete the entry behind loopcron's back."""
        raise NotImplementedError

    def refusing(self):
        """A context in which the next install fails, as late as it can."""
        return self._flag("refuse")

    def unreachable(self):
        """A context in which the scheduler answers nothing but errors."""
        return self._flag("down")

    def make_due(self, id):
        """Date the entry back, so that `* * * * *` has a due time to handle."""
        folder = StateDir(self.world.state, id)
        entry = entries.load(folder)
        entries.save(folder, entry._replace(created=entry.created - 60))

    def workspace(self, id):
        """The folder in which its firings work."""
        return self.world.project

    def add(self, schedule="* * * * *", timezone="UTC", now=None):
        """In this process, which is quicker than the command line and can be told the time."""
        world, wish = self.world, adding.AddOptions(schedule, "forever", self.name, timezone, replace=True)
        proposal = adding.propose(config.load(world.path), wish, world.state, world.env, now or time.time())
        return adding.install(proposal).id

    def wake(self, id):
        """One firing, to its end. Returns what it printed."""
        with self.start(id) as firing:
            try:
                said = firing.communicate(timeout=120)[0] or b""
            finally:
                firing.kill()
        assert b"Traceback" not in said, said.decode()
        return said.decode()

    def spawn(self, argv, env, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, env=env, cwd=self.world.home, start_new_session=True, **(streams | options))

    @contextlib.contextmanager
    def _flag(self, what):
        flag = self.world.root / f"{self.name}.{what}"
        flag.touch()
        try:
            yield
        finally:
            flag.unlink(missing_ok=True)


class StandIn(Base):
    """A scheduler played by a program in standins/. A call that it does not understand fails the test."""

    program = ""

    def __init__(self, world):
        super().__init__(world)
        self.state, self._faults = world.root / self.name, world.root / f"{self.name}.faults"
        self.state.mkdir()
        self.env = {"HOME": str(world.home), "PATH": "/usr/bin:/bin"}
        script = Path(__file__).parent / "standins" / f"{self.program}.py"
        # `-c` and not the script itself, to hear of its failed assertions even where loopcron ignores the status.
        hook = f"sys.excepthook = lambda *e: traceback.print_exception(*e, file=open({str(self._faults)!r}, 'a'))"
        code = f"import sys, traceback; {hook}; exec(open({str(script)!r}, encoding='utf-8').read())"
        argv = [sys.executable, "-I", "-S", "-c", code, str(self.state)]
        world.script(world.bin / self.program, f'exec {shlex.join(argv)} "$@"\n')

    def close(self):
        assert not self._faults.exists(), self._faults.read_text()

    def logged(self, id):
        """What firings printed since the last call, where the scheduler has no mail or journal."""
        log = StateDir(self.world.state, id) / "firings.log"
        said = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        assert "Traceback" not in said, said
        return said

    def files(self, folder, *patterns):
        paths = (path for pattern in patterns for path in folder.glob(pattern) if not path.is_dir())
        return {path: path.read_bytes() if path.exists() else "a dead link" for path in paths}
