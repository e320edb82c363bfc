"""Nothing that a run starts outlives it."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from loopcron.errors import Cancelled
from loopcron.events import Checked
from loopcron.sandbox import process
from loopcron.util.stop import Stop
from support.api import say, use, verdict
from support.faults import disk_used, new_mark, survivors
from support.forks import Forks
from support.world import FULL, until

pytestmark = pytest.mark.durability

FAMILY = 4


def family(mark):
    """Children that hold stdout open: a plain one, one deaf to SIGTERM, an orphan, and a deaf one in a new session."""
    deaf = f"trap '' TERM HUP INT; exec sleep {mark}"
    return f'sleep {mark} & ({deaf}) & (sleep {mark} &); setsid sh -c "{deaf}" & '


@pytest.fixture(scope="module")
def forks():
    with Forks(sdk=True) as forks:
        yield forks


def loop_with(world, api, where, line, timeout):
    limits = f"[limits]\nrounds = 1\ntimeout = '{timeout}s'"
    if where == "tool":
        world.loop(f"goal = 'g'\n{limits}")
        api.worker = lambda request: [use("shell", command=line), say("Ran it.")][request.step]
        api.judge = lambda request: verdict(False)
        return []
    if where == "worker":
        world.chore(line, extra=limits)
        return []
    check = f"{{ run = {json.dumps(line)}, sandbox = {json.dumps(where == 'sandboxed check')} }}"
    world.loop(f"goal = 'g'\nverify = false\nchecks = [{check}]\nexecute.command = 'true'\n{limits}")
    return ["-n", "0"]


@pytest.mark.parametrize("ending", ["success", "timeout", "cancel", "death"])
@pytest.mark.parametrize("where", ["worker", "check", "sandboxed check", "tool"])
def test_the_whole_tree_ends(world, api, forks, sandbox, where, ending):
    mark = new_mark()
    # Where the ending does not wait for the test, the family is seen by counting it from within.
    count = f"until test $(pgrep -cfx 'sleep {mark}') = {FAMILY}; do sleep 0.01; done; echo all $((2 * 2)) born; "
    line = family(mark) + count + ("" if ending == "success" else "sleep 60")
    run = forks.start(world, "run", "--json", *loop_with(world, api, where, line, 2 if ending == "timeout" else 60))
    if ending in ("cancel", "death"):
        until(lambda: len(survivors(mark)) == FAMILY)
        os.kill(run.pid, signal.SIGTERM if ending == "cancel" else signal.SIGKILL)
    code = run.wait(30)
    assert code == {"cancel": 130, "death": -9}.get(ending, code)
    if ending == "success":
        assert "all 4 born" in run.output + "".join(request.text for request in api.requests)
    if ending == "timeout":
        assert "timed out after 2s" in run.output or "ran out of time (2s)" in run.output
    until(lambda: not survivors(mark), 10)


def test_the_tree_ends_when_its_supervisor_is_killed(world):
    mark = new_mark()
    world.chore(f"(trap '' TERM; exec sleep {mark}) & sleep {mark}", extra="[limits]\nrounds = 1")
    with world.start("run") as run:
        until(lambda: len(survivors(mark)) == 2)
        psutil.Process(run.pid).children()[0].kill()
    assert run.returncode == 1
    until(lambda: not survivors(mark), 10)


def test_a_shutdown_that_signals_the_worker_too_is_no_failure_of_the_workers(world):
    class Late(Stop):
        """The signal reaches us between two looks, as the command dies of its own."""

        def wait(self, seconds, event=None):
            event.wait()
            self.cancel("Ended by SIGTERM")
            return True

    with pytest.raises(Cancelled, match="Ended by SIGTERM"):
        process.run(["sh", "-c", "kill $$"], cwd=world.project, env=world.env, timeout=60, stop=Late())


def test_lines_are_passed_on_as_they_arrive_and_an_endless_one_in_pieces(world, monkeypatch):
    monkeypatch.setattr(process, "LONGEST_LINE", 6)
    lines, script = [], "echo one; until test -f seen; do sleep 0.01; done; printf 0123456789"

    def on_line(line):
        lines.append(line)
        world.write("seen", "")

    how = {"cwd": world.project, "env": world.env, "timeout": 30, "stop": Stop(), "on_line": on_line}
    assert process.run(["sh", "-c", script], **how) == (0, "", "")
    assert lines == [b"one\n", b"012345", b"6789"]


def test_a_check_has_its_own_timeout(world):
    world.loop("goal = 'g'\nverify = false\nexecute.command = 'true'\nchecks = [{run = 'sleep 60', timeout = '0.2s'}]")
    assert world.run(max_rounds=0).outcome == "yielded"
    assert [(check.ok, check.detail) for check in world.seen(Checked)] == [(False, "timed out after 0.2s")]


def test_a_worker_that_never_reads_its_long_prompt_holds_nothing_up(world):
    world.chore("touch done", extra=f"prompt = '{'word ' * 100_000}'")
    assert world.run().outcome == "met"


# A child's peak starts at that of the process that forked it, so a small process does the forking.
WEIGH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


@pytest.mark.parametrize("where", ["worker", "check"])
def test_gigabytes_of_output_cost_bounded_memory_and_disk(world, where):
    size = "5G" if FULL else "1G"
    flood = f"echo first; head -c {size} /dev/zero; echo last"
    world.chore(*((f"{flood}; touch done", "test -f done") if where == "worker" else ("true", flood)))
    argv = [sys.executable, "-c", WEIGH, sys.executable, "-m", "loopcron", "run", "--json"]
    run = subprocess.run(argv, env=world.env, cwd=world.project, capture_output=True, text=True, check=True)
    assert "first" in run.stdout and "last" in run.stdout and len(run.stdout) < 200_000
    assert disk_used(world.root) < 500_000
    assert int(run.stderr) * (1 if sys.platform == "darwin" else 1024) < 100e6
    print(f"{where}: {size} printed, {disk_used(world.state):,} bytes of state")
