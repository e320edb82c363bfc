"""kill -9 at any moment: nothing is lost, bought twice or left uncounted."""

import itertools
import random
import shutil
import time

import pytest

from loopcron import wake
from loopcron.agents import command
from loopcron.diagnostics import BUG
from loopcron.engine import cursor
from loopcron.engine.runner import run_file
from loopcron.scheduler import firing
from loopcron.state import entries, owner
from loopcron.state.status import status_of
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, HOUR, MINUTE
from loopcron.workspace.undo_store import UndoStore
from support.api import say, use, verdict
from support.faults import HOLD, add_due, billed, holding
from support.forks import KILLED, Forks
from support.world import FULL, at, ended, until

pytestmark = pytest.mark.durability

START = at("2027-03-01T07:00")


@pytest.fixture(scope="module")
def forks():
    with Forks(sdk=True) as forks:
        yield forks


class Chore:
    """An entry that is due, whose goal takes two rounds of one part each."""

    def __init__(self, world, api, forks, kind):
        self.world, self.api, self.forks, self.waste = world, api, forks, []
        world.env["LOOPCRON_SANDBOX"] = "none"
        if kind == "model":
            world.loop("goal = 'g'\nchecks = [{ run = 'test -f two', sandbox = false }]\nlimits.usd = 2")
            api.worker, api.judge = self._work, lambda r: [use("read", path="two"), verdict(True)][r.step]
        else:
            world.chore("test -f two && touch ../waste; test -f one && touch two || touch one", check="test -f two")
        self.firing = add_due(world, "settled" if kind == "model" else "forever", max_runs=2)
        self._saved = {path: path.read_bytes() for path in (world.crontab, *world.folder.path.iterdir())}

    def _work(self, request):
        if request.step:
            return say("Wrote a part.")
        parts = [name for name in ("one", "two") if not (self.world.project / name).exists()]
        self.waste += [] if parts else [request]
        return use("write", path=(parts or ["two"])[0], content="x").but(usage={"output_tokens": 2000})

    def reset(self):
        shutil.rmtree(self.world.state)
        self.world.folder.path.mkdir(parents=True)
        for path, data in self._saved.items():
            path.write_bytes(data)
        for name in ("one", "two"):
            (self.world.project / name).unlink(missing_ok=True)
        self.api.requests.clear()

    def fire(self, **options):
        return self.forks.start(self.world, *self.firing, **options)

    def check_wreck(self):
        world = self.world
        status = status_of(world.folder, time.time())
        assert not status["running"]
        assert min(status["usd_24h"], status["usd_total"]) >= billed(self.api.requests) - 1e-6

    def check_recovery(self):
        """The very next wake finishes the job."""
        world, run = self.world, self.fire()
        assert (run.wait(), run.output) == (0, "")
        self.check_wreck()
        state = world.snapshot
        assert (state.last.outcome, state.progress.runs, state.attempt.phase) == ("met", 1, "gate")
        assert state.attempt.rounds <= 2 and len(world.history("run")) <= 1 and not world.history("missed")
        assert (world.project / "two").exists() and not self.waste and not (world.home / "waste").exists()
        if world.entry.until == "settled":
            assert (world.table, world.entry.ended, entries.variables(world.folder)) == (b"", "settled: met", None)
        else:
            assert wake.quiet(str(world.state), world.folder.id, time.time())


@pytest.mark.parametrize("kind", ["model", "command"])
def test_a_kill_at_each_point_where_a_firing_writes(world, api, forks, kind):
    chore = Chore(world, api, forks, kind)
    for point in itertools.count(1, 1 if FULL else 3):
        chore.reset()
        if chore.fire(kill_at=point).wait() != KILLED:
            break
        chore.check_wreck()
        chore.check_recovery()
    assert point > 40
    print(f"{kind}: {point - 1} points")


@pytest.mark.parametrize("kind", ["model", "command"])
def test_kills_at_seeded_random_moments(world, api, forks, kind):
    chore, chance, kills = Chore(world, api, forks, kind), random.Random(3), 0
    began = time.monotonic()
    assert chore.fire().wait() == 0
    length = time.monotonic() - began
    while kills < (500 if FULL else 12):
        chore.reset()
        for _ in range(chance.randint(1, cursor.FREE_CUTS)):  # the run that recovers may be killed too
            run, limit = chore.fire(), time.monotonic() + chance.random() * length
            while time.monotonic() < limit and run.poll() is None:
                time.sleep(max(0, min(0.02, limit - time.monotonic())))
            kills += run.kill() == KILLED
            chore.check_wreck()
        chore.check_recovery()
    print(f"{kind}: {kills} kills within runs of {length:.2f} s")


@pytest.mark.parametrize("verb", ["add", "replace", "remove"])
def test_a_killed_add_or_remove_converges_when_repeated(world, forks, verb):
    world.chore("touch done")
    mine = b"# mine\n0 1 * * * backup\n"
    add = ["add", "0 8 * * *", "--until", "forever", "--backend", "crontab", "--tz", "UTC"]
    arguments = {"add": add, "replace": [*add, "--replace"], "remove": ["remove", world.folder.id]}[verb]
    for point in itertools.count(1, 1 if FULL or verb == "remove" else 2):
        shutil.rmtree(world.state, ignore_errors=True)
        world.crontab.write_bytes(mine)
        if verb != "add":
            world.add("30 9 * * *")
        if forks.start(world, *arguments, kill_at=point).wait() != KILLED:
            break
        assert world.table.startswith(mine)
        again = forks.start(world, *arguments)
        assert again.wait() == 0, again.output
        if verb == "remove":
            assert (world.table, world.entry.ended, entries.variables(world.folder)) == (mine, "removed", None)
        else:
            assert [line[:4] for line in world.table.removeprefix(mine).splitlines()] == [b"0 * "]
            assert world.entry.schedule == "0 8 * * *" and entries.variables(world.folder)
    assert point > 8
    print(f"{verb}: {point - 1} points")


def test_a_kill_during_judging_does_not_buy_the_worker_again(world, api, forks):
    world.loop("goal = 'g'\nexecute.command = 'echo x >> log; echo Did it.'")
    api.judge = [verdict(False), say("Let me").but(ending="hang"), verdict(True)]
    run = forks.start(world, "run")
    until(lambda: len(api.requests) == 2 and api.requests[1].usage)
    run.kill()
    assert world.snapshot.usd_total > api.requests[1].body["max_tokens"] * 0.5e-6
    assert forks.start(world, "run").wait() == 0
    assert world.lines("log") == ["x"] and "Did it." in api.requests[2].prompt


def test_what_a_killed_worker_left_is_judged_and_the_next_is_told(world):
    world.chore(f"cat > prompt; {HOLD}")
    with holding(world) as process:
        process.kill()
    assert world.json("status")["crashed"]
    world.write("go", "")
    assert ended(world.run()) == ("met", 1, None)
    assert "was cut off: its process was killed" in world.read("prompt")
    assert [line["kind"] for line in world.history()] == ["crash", "run"]


def test_a_killed_round_that_did_the_work_counts_as_one_of_the_entrys_runs(world):
    world.chore(f"touch done; {HOLD}")
    arguments = add_due(world, max_runs=1)
    with holding(world, *arguments) as process:
        process.kill()
    assert ended(world.fire()) == ("met", 0, None)
    assert world.entry.ended == "used its 1 run"


def test_a_second_crash_during_recovery_does_not_pass_the_users_edits_off_as_the_workers(world, forks, monkeypatch):
    world.chore(HOLD)
    with holding(world) as process:
        process.kill()
    first = owner.last(world.folder)
    for point in itertools.count(1):
        assert forks.start(world, "run", kill_at=point).wait() == KILLED
        if owner.last(world.folder) != first:
            break
    limits = []
    monkeypatch.setattr(UndoStore, "compare", lambda self, until=None: limits.append(until) or {})
    world.run(max_rounds=0)
    assert limits == [first.beat + owner.BEAT + 1]


def kill_owner(world):
    return f"""kill -9 $(sed 's/.*"pid":\\([0-9]*\\).*/\\1/' {world.folder / owner.FILE}); sleep 60"""


def test_a_worker_that_crashes_the_run_every_time_runs_out_of_rounds(world, forks):
    world.chore(f"echo x >> log; {kill_owner(world)}")
    assert [forks.start(world, "run").wait() for _ in range(7)] == [KILLED] * 5 + [4] * 2
    assert len(world.lines("log")) == 5


def test_an_entry_whose_judge_crashes_every_run_is_paused_and_says_so_each_time(world, forks):
    world.loop(f"goal = 'g'\nexecute.command = 'true'\nverify.command = '''echo x >> log; {kill_owner(world)}'''")
    arguments = add_due(world)
    for times in (1, 2):
        assert [forks.start(world, *arguments).wait() for _ in range(firing.MOST_DEATHS)] == [KILLED] * 5
        last = forks.start(world, *arguments)
        assert last.wait() == 1 and "so the entry is paused" in last.output
        after = forks.start(world, *arguments)
        assert (after.wait(), after.output) == (0, "")
        assert (len(world.lines("log")), world.json("list")[0]["state"]) == (5 * times, "paused")
        (world.folder / entries.PAUSE_FILE).unlink()


def test_work_whose_due_time_is_then_missed_counts_towards_the_cap_on_runs(world):
    world.chore("echo x >> log", check="test -f log && ! test -f back && exit 75; false")
    world.now = START
    world.add("0 8 * * *", "settled", max_runs=1)
    assert ended(world.fire(START + HOUR)) == ("deferred", 1, "2027-03-01T08:00:30+00:00")
    world.write("back", "")
    world.fire(START + DAY + HOUR)
    assert (world.lines("log"), world.entry.ended) == (["x"], "used its 1 run with the goal unmet")


def test_a_manual_runs_work_never_counts_as_one_of_the_entrys_runs(world):
    world.chore("touch done")
    world.now = START
    world.add("0 8 * * *", max_runs=1)
    world.now = START + DAY
    world.run()
    world.fire(START + 3 * DAY)
    assert (world.snapshot.progress.runs, world.entry.ended) == (0, None)


@pytest.mark.parametrize(("ending", "outcome"), [("exit 75", "deferred"), ("no-such-program", "blocked")])
def test_a_command_whose_rounds_are_given_back_is_tried_ever_more_rarely(world, ending, outcome):
    world.chore(f"echo x >> log; test -f mended && touch done || {ending}")
    world.now = START
    world.add("*/5 * * * *")
    exits = [world.fire(START + wake * 5 * MINUTE) for wake in range(1, 2 * 288)]
    assert {exit.outcome for exit in exits if exit} == {outcome}
    assert sum(exit is not None for exit in exits[288:]) == 4
    assert (world.snapshot.attempt.rounds, world.snapshot.progress.runs) == (0, 0)
    world.write("mended", "")
    assert world.run().outcome == "met"
    assert world.fire(world.now + 5 * MINUTE).outcome == "met", "a run by hand ends the wait"


def test_a_command_that_a_deadline_cuts_every_time_runs_out_of_rounds(world):
    class Cutting(Stop):
        def check(self):
            if len(world.lines("log")) > started:
                Stop(-1).check()

    world.chore("echo x >> log; sleep 60")
    outcomes = []
    for started in range(6):  # noqa: B007
        outcomes.append(world.run(stop=Cutting()).outcome)
    assert outcomes == ["yielded"] * 5 + ["rounds"]


def test_a_bug_ends_in_a_recorded_error_and_is_not_retried_at_every_wake(world, monkeypatch, capsys):
    calls = []
    monkeypatch.setattr(command.CommandAgent, "work", lambda *_: calls.append(1) or {}["oops"])
    world.chore("true")
    world.now = START
    world.add("0 8 * * *")
    exits = [wake.fire(world.state, world.folder.id, Stop(), clock=lambda t=t: START + t * HOUR) for t in (1, 2, 3)]
    assert (exits[0].outcome, exits[1:], calls) == ("error", [None, None], [1])
    assert all(BUG in text and "KeyError" in text for text in (capsys.readouterr().out, world.history()[0]["reason"]))
    state = world.snapshot
    assert (state.attempt.phase, state.attempt.rounds, state.died) == ("gate", 1, 0)


def test_a_bug_outside_the_run_is_reported_once(world, monkeypatch, capsys):
    world.chore("true")
    add_due(world)
    monkeypatch.setattr(firing.due, "plan", lambda *_: 1 / 0)
    assert [wake.fire(world.state, world.folder.id, Stop()).outcome for _ in range(3)] == ["error"] * 3
    assert capsys.readouterr().out.count("ZeroDivisionError at test_crashes.py:") == 1


def test_impossible_is_on_disk_before_it_is_announced(world):
    answer = '{"ok": false, "impossible": true, "reason": "The limit was breached."}'
    world.write("answer", answer)
    world.loop("goal = 'g'\nexecute.command = 'true'\nverify.command = 'cat answer'")
    world.now, on_disk = START, {}

    def emit(event):
        on_disk[type(event).__name__] = world.snapshot.impossible_on

    run_file(world.path, world.state, world.env, stop=Stop(), emit=emit, clock=world.clock)
    assert on_disk["Judged"] == "2027-03-01"
