"""`add`, `list` and `remove` mean the same on every backend."""

import shutil
from pathlib import Path

import pytest

from loopcron.backend import NAMES
from support.world import until

HARNESSES = sorted(path.stem.removeprefix("harness_") for path in Path(__file__).parent.glob("harness_*.py"))
EVERY_MINUTE = "* * * * *"


@pytest.fixture(params=HARNESSES)
def scheduler(request, harness):
    return harness(request.param)


def add(scheduler, schedule=EVERY_MINUTE, *more, until="forever"):
    return scheduler.world.json("add", schedule, *more, "--until", until, "--backend", scheduler.name)["id"]


def refused(scheduler, schedule, *more):
    arguments = "add", schedule, *more, "--until", "forever", "--backend", scheduler.name
    return scheduler.world.cli(*arguments, code=None)


def listed(world, *keys):
    return [tuple(row[key] for key in keys) for row in world.json("list")]


def test_every_backend_is_held_to_this_contract():
    assert sorted(NAMES) == HARNESSES


def test_an_entry_is_added_listed_and_removed_without_a_trace(world, scheduler):
    before = scheduler.contents()
    id = add(scheduler, "30 8 * * 1-5", "--tz", "Asia/Kathmandu")
    assert scheduler.held() == {id}
    (row,) = world.json("list")
    assert (row["id"], row["backend"], row["state"], row["until"]) == (id, scheduler.name, "ok", "forever")
    assert (row["schedule"], row["timezone"], row["next"][10:]) == ("30 8 * * 1-5", "Asia/Kathmandu", "T08:30:00+05:45")
    world.cli("remove", id)
    assert (scheduler.contents(), world.json("list")) == (before, [])


def test_a_dry_run_installs_nothing(world, scheduler):
    before = scheduler.contents()
    add(scheduler, "@daily", "--dry-run")
    assert (scheduler.contents(), world.state.exists()) == (before, False)


def test_adding_again_or_replacing_leaves_one_entry_and_the_others_alone(world, scheduler):
    shutil.copy(world.path, world.project / "other.toml")
    other, id = add(scheduler, "@daily", "other.toml"), add(scheduler, "5 8 * * *")
    assert add(scheduler, "5 8 * * *") == add(scheduler, "10 9 * * *", "--replace") == id
    assert scheduler.held() == {id, other}
    assert set(listed(world, "id", "schedule", "state")) == {(id, "10 9 * * *", "ok"), (other, "@daily", "ok")}
    world.cli("remove", id)
    assert scheduler.held() == {other}


def test_a_standing_chore_fires_and_stays(world, scheduler):
    id = add(scheduler)
    scheduler.make_due(id)
    assert scheduler.wake(id) == ""
    scheduler.wake(id)
    assert (scheduler.workspace(id) / "log").read_text() == "worked\n"
    assert (scheduler.held(), listed(world, "state", "last_outcome")) == ({id}, [("ok", "met")])


def test_a_settled_entry_removes_itself(world, scheduler):
    before = scheduler.contents()
    id = add(scheduler, until="settled")
    scheduler.make_due(id)
    scheduler.wake(id)
    assert (scheduler.workspace(id) / "done").exists()
    until(lambda: not scheduler.held())
    assert [(row["state"], row["detail"]) for row in world.json("list", "--all")] == [("ended", "settled: met")]
    assert scheduler.contents() == before
    status = world.json("status")
    assert (status["outcome"], status["running"], status["crashed"]) == ("met", False, False)


def test_what_a_firing_has_to_say_is_not_lost(world, scheduler):
    world.chore("echo broken >&2; exit 9")
    id = add(scheduler)
    scheduler.make_due(id)
    assert "failed with exit status 9: broken" in scheduler.wake(id)
    assert listed(world, "state", "last_outcome") == [("failing", "error")]


def test_a_failed_add_leaves_nothing_behind(world, scheduler):
    before = scheduler.contents()
    with scheduler.refusing():
        failed = refused(scheduler, EVERY_MINUTE)
    assert failed.returncode and failed.stderr.startswith("loopcron: ")
    assert (scheduler.contents(), world.json("list", "--all")) == (before, [])
    assert not list(world.state.glob("loops/*"))


def test_a_failed_replacement_leaves_the_old_entry_working(world, scheduler):
    id = add(scheduler)
    before = scheduler.contents()
    with scheduler.refusing():
        assert refused(scheduler, "7 8 * * *", "--replace").returncode
    assert (scheduler.contents(), listed(world, "schedule", "state")) == (before, [(EVERY_MINUTE, "ok")])
    scheduler.make_due(id)
    scheduler.wake(id)
    assert (scheduler.workspace(id) / "done").exists()


def test_an_entry_deleted_behind_our_back_is_missing_until_it_is_added_again(world, scheduler):
    id = add(scheduler)
    scheduler.drop(id)
    assert listed(world, "id", "state") == [(id, "missing")]
    add(scheduler)
    assert (scheduler.held(), listed(world, "state")) == ({id}, [("ok",)])
    scheduler.drop(id)
    world.cli("remove", id)
    assert world.json("list") == []


def test_a_stray_is_shown_and_can_be_removed(world, scheduler):
    before = scheduler.contents()
    id = add(scheduler)
    shutil.rmtree(world.state / "loops")
    # With no record to point there, `list` calls a remote scheduler only when it is named.
    named = ("--backend", scheduler.name) if scheduler.name == "modal" else ()
    rows = world.json("list", *named)
    assert [(row["id"], row["state"], row["backend"]) for row in rows] == [(id, "stray", scheduler.name)]
    assert world.json("list", *named, env={"LOOPCRON_HOME": str(world.home / "another")}) == []
    world.cli("remove", id)
    assert (scheduler.contents(), world.json("list")) == (before, [])


def test_a_scheduler_that_cannot_be_reached_is_not_taken_for_empty(world, scheduler):
    id = add(scheduler)
    with scheduler.unreachable():
        ((state, detail),) = listed(world, "state", "detail")
        assert state == "unknown" and detail
        assert world.cli("remove", id, code=None).returncode
    world.cli("remove", id)
    assert (scheduler.held(), world.json("list")) == (set(), [])


def test_adding_again_does_not_end_a_running_firing(world, scheduler):
    world.chore("touch started; until test -f go; do sleep 0.05; done; touch done")
    id = add(scheduler)
    scheduler.make_due(id)
    with scheduler.start(id) as firing:
        try:
            until((scheduler.workspace(id) / "started").exists)
            add(scheduler)
        finally:
            (scheduler.workspace(id) / "go").touch()
        firing.communicate(timeout=120)
    assert listed(world, "state", "last_outcome") == [("ok", "met")]
