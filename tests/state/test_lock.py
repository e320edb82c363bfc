"""One owner at a time, whatever else is going on."""

import contextlib
import os
import signal
import subprocess

import pytest

from loopcron.state import files, lock, owner, snapshot
from loopcron.state.home import StateDir, private
from loopcron.util.stop import Stop
from support.faults import HOLD, add_due, holding
from support.forks import Forks
from support.world import FULL, until

pytestmark = pytest.mark.durability


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def age_heartbeat(world, *, wall=0, awake=0):
    """What the heartbeat of a frozen owner would look like that many seconds on."""
    beat = owner.last(world.folder)
    files.save(world.folder / owner.FILE, beat._replace(beat=beat.beat - wall, awake=beat.awake - awake))


def test_fifty_simultaneous_starts_give_one_owner(world):
    world.chore(HOLD)
    trials = 200 if FULL else 3
    with Forks() as forks:
        for _ in range(trials):
            starts = [forks.start(world, "run", held=True) for _ in range(50)]
            forks.release()
            until(lambda: sum(start.poll() is None for start in starts) <= len(world.lines("owners")) > 0, 120)  # noqa: B023
            world.write("go", "")
            assert sorted(start.wait() for start in starts) == [0] + [75] * 49
            assert len(world.lines("owners")) == 1
            for name in ("go", "done", "owners"):
                (world.project / name).unlink()
    print(f"one owner in {trials} of {trials} trials")


def test_fifty_simultaneous_firings_handle_the_due_time_once_and_in_silence(world):
    world.chore("echo x >> log", check="test -f log && rm log")
    firing = add_due(world)
    with Forks() as forks:
        starts = [forks.start(world, *firing, held=True) for _ in range(50)]
        forks.release()
        assert {(start.wait(), start.output) for start in starts} == {(0, "")}
    assert [line["rounds"] for line in world.history()] == [1]


def test_busy_firings_use_up_no_run_and_leave_the_due_time_due(world):
    world.chore(HOLD)
    firing = add_due(world, "settled", max_runs=1)
    with holding(world) as manual:
        assert [world.cli(*firing).stdout for _ in range(4)] == [""] * 4
        manual.terminate()
    world.write("go", "")
    world.cli(*firing)
    assert (world.entry.ended, len(world.lines("owners"))) == ("settled: met", 2)


def test_an_owner_that_slept_keeps_the_lock_and_is_not_hung(world):
    world.chore(HOLD)
    with holding(world) as process:
        with frozen(process):
            age_heartbeat(world, wall=86400)
            assert f"Process {process.pid} is running" in world.cli("run", code=75).stderr
            status = world.json("status")
            assert (status["running"], status["pid"], status["hung"]) == (True, process.pid, False)
        world.write("go", "")
    assert (process.returncode, len(world.lines("owners"))) == (0, 1)


def test_the_heartbeat_goes_on_while_a_worker_runs(world):
    world.chore(HOLD)
    with holding(world):
        first = owner.last(world.folder)
        until(lambda: owner.last(world.folder).awake > first.awake)
        world.write("go", "")
    assert owner.last(world.folder) is None


@pytest.mark.parametrize("fix", [["stop"], ["run", "--force"]])
def test_a_hung_owner_is_shown_and_can_be_ended(world, fix):
    world.chore(f"test -f owners && touch done || {{ {HOLD}; }}")
    add_due(world)
    with holding(world) as process, frozen(process):
        age_heartbeat(world, wall=31, awake=31)
        assert world.json("status")["hung"] and world.json("list")[0]["state"] == "hung"
        assert "is hung" in world.cli("run", code=75).stderr
        world.cli(*fix)
        assert process.wait(30) == -signal.SIGKILL
    assert world.json("run")["outcome"] == "met"


def test_a_firing_reports_a_hung_owner_once(world, capsys, monkeypatch):
    world.chore(HOLD)
    add_due(world)
    monkeypatch.setattr(owner, "BEAT", 0.01)
    with holding(world) as process:
        with frozen(process):
            age_heartbeat(world, awake=31)
            assert [world.fire(), world.fire()] == [None, None]
        process.terminate()
    assert capsys.readouterr().out.count("is hung") == 1


def test_force_asks_a_healthy_owner_to_stop_and_takes_over(world):
    world.chore(f"test -f owners && touch done || {{ {HOLD}; }}")
    with holding(world) as process:
        assert world.json("run", "--force")["outcome"] == "met"
    assert process.returncode == 130


def test_force_waits_for_a_lock_that_outlasts_its_heartbeat(world):
    world.chore("touch done")
    with lock.locked(world.folder / "lock", None):
        process = world.start("run", "--force")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
    with process:
        assert process.wait() == 0


def test_a_reused_pid_is_never_taken_for_the_owner(world):
    world.chore(HOLD)
    with holding(world) as process:
        process.kill()
    with subprocess.Popen(["sleep", "60"]) as stranger:
        files.save(world.folder / owner.FILE, owner.last(world.folder)._replace(pid=stranger.pid, awake=0))
        status = world.json("status")
        assert (status["running"], status["pid"], status["crashed"]) == (False, None, True)
        assert world.json("stop") == {"stopped": False, "pid": None}
        world.write("go", "")
        world.cli("run", "--force")
        assert stranger.poll() is None
        stranger.kill()


def test_a_stop_meant_for_one_owner_never_stops_the_next(world):
    with lock.own(world.folder, Stop()):
        earlier = owner.current(world.folder)
    with lock.own(world.folder, stop := Stop()):
        (world.folder / owner.STOP_FILE).write_bytes(earlier.name)
        stop.wait(0.6)
        (world.folder / owner.STOP_FILE).write_bytes(owner.current(world.folder).name)
        until(lambda: stop.by_person)


@pytest.mark.parametrize(("how", "starts"), [("stop", 1), ("signal", 2)])
def test_a_person_gives_the_due_time_up_but_a_shutdown_does_not(world, how, starts):
    world.chore(HOLD)
    firing = add_due(world)
    with holding(world, *firing) as process:
        world.cli("stop") if how == "stop" else process.terminate()
    assert process.returncode == 130
    world.write("go", "")
    world.cli(*firing)
    assert len(world.lines("owners")) == starts


def test_status_and_list_never_touch_the_lock_so_no_firing_skips(world):
    """Opening a FIFO waits for ever, so they could not finish if they so much as opened the lock's file."""
    world.chore("touch done")
    add_due(world)
    os.mkfifo(private(world.folder.path) / "lock")
    assert world.json("status")["running"] is False and len(world.json("list")) == 1


def test_firings_go_ahead_among_a_crowd_of_readers(world):
    world.chore("echo x >> log; touch $LOOPCRON_DATE", check="test -f $LOOPCRON_DATE")
    world.now = start = world.clock() // 86400 * 86400 + 1
    world.add("0 8 * * *")
    with Forks() as forks:
        for day in range(1, 11):
            readers = [forks.start(world, command) for command in ("status", "list") * 3]
            assert world.fire(start + day * 86400 + 8 * 3600).outcome == "met"
            assert {reader.wait() for reader in readers} == {0}
    assert len(world.lines("log")) == 10


@pytest.mark.parametrize(
    ("first", "second", "waits"), [(".", "sub", True), ("sub/deep", ".", True), ("sub", "beside", False)]
)
def test_a_workspace_within_another_takes_turns_with_it_but_not_with_one_beside_it(world, first, second, waits):
    world.write(f"{first}/.keep", "")
    other = world.write(f"{second}/other.toml", world.chore("true", "true").read_text())
    world.chore(f"cd {world.project}; {HOLD}", f"test -f {world.project}/done", top=f"workspace = '{first}'")
    with holding(world) as working:
        assert world.run(other, stop=Stop(deadline=1 if waits else None)).outcome == ("yielded" if waits else "met")
        world.write("go", "")
        assert working.wait() == 0


def test_two_loops_with_one_workspace_take_turns_and_keep_their_due_times(world):
    other = world.chore("test -f done && touch after || touch during", check="test -f after").read_text()
    other = world.write("other.toml", other)
    world.chore(HOLD)
    first, second = add_due(world), add_due(world, path=other, catch_up=3 * 3600)
    with holding(world, *first) as working, world.start(*second, "--json") as waiting:
        assert any("Waiting for it to finish" in line for line in waiting.stdout)
        world.write("go", "")
        assert (working.wait(), waiting.wait()) == (0, 0)
    assert not (world.project / "during").exists()
    for path in (world.path, other):
        state = snapshot.load(StateDir.of(world.state, path))
        assert (state.last.outcome, state.last.rounds, state.progress.runs) == ("met", 1, 1)
