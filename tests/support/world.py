"""A user's machine in a folder: a home, a project, a crontab and a dummy key, none of them the real ones."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from datetime import datetime
from pathlib import Path

import pytest

from loopcron import config, wake
from loopcron.diagnostics import BUG
from loopcron.engine.rounds import RunOptions
from loopcron.engine.runner import run_file
from loopcron.scheduler import adding
from loopcron.state import entries, history, snapshot
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop

KEY = "sk-ant-dummy-0123456789abcdef"
IN_CI = bool(os.environ.get("CI"))
FULL = bool(os.environ.get("LOOPCRON_FULL"))
"""Run the full counts, as `make soak` does, not the quick ones."""
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

_CRONTAB = """#!/bin/sh
table="$(dirname "$0")/../crontab"
case "$1" in
-l) [ -f "$table" ] && exec cat "$table"; echo "no crontab for tester" >&2; exit 1;;
-) cat > "$table.$$" && mv "$table.$$" "$table";;
*) echo "usage: crontab -l | -" >&2; exit 2;;
esac
"""


def require(present, what):
    """Skip for want of `what`, except in CI, where everything must run."""
    if not present:
        (pytest.fail if IN_CI else pytest.skip)(f"needs {what}")


def program(name):
    found = shutil.which(name, path=SYSTEM_PATH)
    require(found, f"the program {name}")
    return found


def at(text):
    """An instant from ISO text, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else datetime.fromisoformat(text + "+00:00")).timestamp()


def until(condition, seconds=30):
    """Wait for something that another process is about to do."""
    limit = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.01)
    return result


def ended(exit):
    """A run's outcome, its rounds, and when it may be retried."""
    return exit.outcome, exit.rounds, exit.not_before


def _no_bug(exit):
    assert not exit or BUG not in exit.reason, exit.reason
    return exit


class World:
    def __init__(self, root, project="project"):
        self.root = root = Path(root).resolve()
        self.home, self.bin, self.tmp, self.crontab = root / "home", root / "bin", root / "tmp", root / "crontab"
        self.project, self.state = self.home / project, self.home / "state"
        for folder in (self.project, self.bin, self.tmp):
            folder.mkdir(parents=True, exist_ok=True)
        self.script(self.bin / "crontab", _CRONTAB)
        self.path = self.project / "loop.toml"
        self.env = {
            "HOME": str(self.home),
            "USER": "tester",
            "PATH": f"{self.bin}:{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "TMPDIR": str(self.tmp),
            "LOOPCRON_HOME": str(self.state),
            # Nothing listens here, so no test can reach the real API by accident.
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
        }
        self.events = []
        self.now = None
        """The time that in-process runs see. None: the real one."""

    def serve(self, api):
        self.env |= {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": KEY}

    def clock(self):
        return time.time() if self.now is None else self.now

    # Files

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def script(self, name, text):
        path = self.write(name, text if text.startswith("#!") else "#!/bin/sh\n" + textwrap.dedent(text))
        path.chmod(0o755)
        return path

    def read(self, name):
        return (self.project / name).read_text(encoding="utf-8")

    def lines(self, name):
        return self.read(name).splitlines() if (self.project / name).exists() else []

    def loop(self, text):
        return self.write("loop.toml", text)

    def chore(self, worker, check="test -f done", extra="", top=""):
        """A loop with a shell line for its worker, one check and no judge."""
        head = f"goal = 'It is done'\nchecks = [{json.dumps(check)}]\nverify = false\n{top}\n"
        return self.loop(f"{head}[execute]\ncommand = {json.dumps(worker)}\n{extra}\n")

    # The real program, in a process of its own

    def start(self, *arguments, env=None, cwd=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [sys.executable, "-P", "-m", "loopcron", *map(str, arguments)]
        merged = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        return subprocess.Popen(argv, env=merged, cwd=cwd or self.project, text=True, **(streams | options))

    def cli(self, *arguments, code=0, input=None, **options):
        with self.start(*arguments, **options, **({} if input is None else {"stdin": subprocess.PIPE})) as process:
            try:
                out, err = process.communicate(input, timeout=120)
            finally:
                process.kill()
        assert "Traceback" not in err and BUG not in out + err, out + err
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout.splitlines()[-1])

    # The same engine in this process, which is quicker and can be told the time

    def run(self, path=None, stop=None, **options):
        self.events = []
        how = {"stop": stop or Stop(), "emit": self.events.append, "clock": self.clock}
        return _no_bug(run_file(path or self.path, self.state, self.env, options=RunOptions(**options), **how))

    def add(self, schedule, until="forever", path=None, timezone="UTC", **wish):
        loop, wish = config.load(path or self.path), adding.AddOptions(schedule, until, "crontab", timezone, **wish)
        return adding.install(adding.propose(loop, wish, self.state, self.env, self.clock()))

    def fire(self, when=None, path=None):
        """One wake of the scheduler. None if it had nothing to do."""
        self.now = self.now if when is None else at(when) if isinstance(when, str) else when
        self.events, id = [], StateDir.of(self.state, path or self.path).id
        if wake.quiet(str(self.state), id, self.clock()):
            return None
        return _no_bug(wake.fire(self.state, id, Stop(), self.events.append, clock=self.clock))

    # What was recorded

    @property
    def folder(self):
        return StateDir.of(self.state, self.path)

    @property
    def snapshot(self):
        return snapshot.load(self.folder)

    @property
    def entry(self):
        return entries.load(self.folder)

    @property
    def table(self):
        return self.crontab.read_bytes() if self.crontab.exists() else b""

    def history(self, kind=None):
        return [line for line in history.read(self.folder) if kind in (None, line["kind"])]

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
