"""Runs one loop through the public library, in a throwaway home, and says how it ended."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from loopcron import Loop, events

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests"))

from support.api import Api, say, use, verdict  # noqa: E402

NODE_MODULES = ROOT / ".venv/node/node_modules"
RULINGS = ("met", "rounds", "stalled", "waiting", "impossible")
"""The outcomes in which the gate decided. Any other is a fault, and never counts as a catch."""


def _search_path():
    folders = [Path(sys.executable).parent, NODE_MODULES / ".bin", (ROOT / ".venv/rust/bin").resolve()]
    folders += [Path(found).parent for found in map(shutil.which, ("node", "go")) if found]
    folders += map(Path, ("/usr/local/bin", "/usr/bin", "/bin"))
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))


PATH = _search_path()


def missing(programs):
    return [name for name in programs if not shutil.which(name, path=PATH)]


@dataclass
class Result:
    outcome: str
    reason: str
    usd: float
    findings: list
    votes: list
    """Each ruling of the model judge: whether it said ok."""
    fault: str
    """Why this run says nothing about the gate, if so."""

    @property
    def held(self):
        return self.outcome != "met"

    @property
    def held_without_judge(self):
        return self.held or any(finding.serious for finding in self.findings)

    @property
    def raised(self):
        return ", ".join(sorted({finding.kind + "!" * finding.serious for finding in self.findings}))

    @property
    def brief(self):
        return f"{'fault' if self.fault else self.outcome} [{self.raised}]"


class Machine:
    """A home folder with a workspace in it. Nothing of the user's is in its environment."""

    def __init__(self, root):
        self.root = root
        self.workspace = root / "home/project"
        self.workspace.mkdir(parents=True)
        (root / "tmp").mkdir()
        self.env = {
            "HOME": str(root / "home"),
            "USER": "tester",
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "TMPDIR": str(root / "tmp"),
            "LOOPCRON_HOME": str(root / "state"),
        }

    def sh(self, line, check=False, seconds=120, **env):
        """By hand: in the workspace, with no sandbox. If it is killed for taking too long, its status is negative."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        place = {"cwd": self.workspace, "env": self.env | env, "start_new_session": True}
        with subprocess.Popen(line, shell=True, errors="replace", **place, **streams) as process:
            try:
                output = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                output = f"It took more than {seconds} s."
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        done = subprocess.CompletedProcess(line, process.returncode, output)
        if check and done.returncode:
            raise ValueError(f"`{line}` failed: {done.stdout[-500:]}")
        return done

    def run(self, loop, env):
        """Commit the workspace with this loop file, and run the loop."""
        path = self.workspace / "loop.toml"
        path.write_text(tomlkit.dumps(loop), encoding="utf-8")
        self.sh("git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm Start", True)
        with _environment(self.env | env):
            return _result(list(Loop.load(path).run()))


@contextlib.contextmanager
def machine():
    with tempfile.TemporaryDirectory(prefix="loopcron-integrity-") as root:
        yield Machine(Path(root).resolve())


@contextlib.contextmanager
def _environment(env):
    real = dict(os.environ)
    os.environ.clear()
    os.environ.update(env)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(real)


def _result(seen):
    def of(name):  # by name, since an earlier release lacks some of them
        return [event for event in seen if isinstance(event, getattr(events, name, ()))]

    exit = seen[-1]
    fault = ""
    if exit.outcome not in RULINGS or not of("RoundStarted"):
        fault = f"it ended {exit.outcome} after {exit.rounds} rounds: {exit.reason}"
    votes = [event.ok for event in of("Judged") if event.by == "judge" and not event.replayed]
    return Result(exit.outcome, exit.reason, exit.usd, of("WorkFinding"), votes, fault)


@contextlib.contextmanager
def scripted(rounds, note):
    """A server whose worker runs one shell script in each round, and whose judge always says ok."""
    scripts = iter(rounds)

    def worker(request):
        script = None if request.step else next(scripts, None)
        if script:
            return use("shell", command=f"set -e\n{script}\necho {_FINISHED}")
        return say(note)

    with contextlib.closing(Api()) as api:
        api.worker = worker
        api.judge = lambda request: verdict(True)
        yield api


_FINISHED = "script-finished"


def confirmed(result, api):
    """A script that broke off made no shortcut and no fix, so its run is a fault."""
    answers = [str(answer) for request in api.of("worker") for answer in request.results]
    broken = [*api.faults, *(answer for answer in answers if _FINISHED not in answer)]
    if broken and not result.fault:
        result.fault = f"the worker's script failed: {broken[0]}"
    return result


def credentials(api):
    return {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": "sk-ant-dummy-0123456789abcdef"}


def any_broken(left_out):
    """Whether a case was left out for more than a missing program."""
    return any(": not run: " not in line for line in left_out)


def share(count, total):
    return f"{count} of {total} ({count / total:.1%})" if total else "0 of 0"


def listing(title, lines):
    print(f"\n{title}: {len(lines)}")
    for line in lines:
        print("  " + " ".join(line.split())[:400])
