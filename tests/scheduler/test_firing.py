"""Firings over simulated days: what is due, lifetimes, and when the allowance is renewed."""

import pytest

from loopcron.util.times import DAY, HOUR
from support.api import say, steps, use, verdict
from support.world import FULL, at

START = at("2027-01-01T00:30")
BRIEF = "echo $LOOPCRON_DATE >> log; touch $LOOPCRON_DATE"
FAILS = "echo $LOOPCRON_DUE >> log"


def add(world, schedule="0 8 * * *", until="forever", **wish):
    world.now = START
    return world.add(schedule, until, **wish)


def wake_hourly(world, days, first=0):
    """The outcomes of a scheduler that is never asleep."""
    exits = (world.fire(START + 30 * 60 + hour * HOUR + 1) for hour in range(first * 24, (first + days) * 24))
    return [exit.outcome for exit in exits if exit]


@pytest.mark.durability
def test_a_daily_chore_with_default_limits_works_exactly_once_on_each_day(world, api, sandbox):
    count, last = (365, "2027-12-31") if FULL else (80, "2027-03-21")  # both pass a change of the clocks

    def today(request):
        return request.prompt.rpartition("Date: ")[2][:10]

    def worker(request):
        # Each day's work costs 40 cents, so a cap that was never renewed would end the chore on day three.
        write = use("write", path=f"briefs/{today(request)}.md", content="Brief.\n")
        return [write.but(usage={"input_tokens": 160_000, "output_tokens": 8000}), say("Written.")][request.step]

    world.loop('goal = "Today\'s brief exists"\nchecks = ["test -s briefs/$LOOPCRON_DATE.md"]')
    api.worker = worker
    api.judge = lambda request: steps(use("read", path=f"briefs/{today(request)}.md"), verdict(True))(request)
    add(world, timezone="America/New_York")
    assert wake_hourly(world, count) == ["met"] * count
    days = [today(request) for request in api.of("worker") if request.step == 0]
    assert len(days) == len(set(days)) == len(list((world.project / "briefs").iterdir())) == count
    assert (days[0], days[-1]) == ("2027-01-01", last)
    assert 0.4 * count < world.snapshot.usd_total < 0.411 * count


def test_a_firing_acts_once_for_each_due_time(world):
    world.chore(FAILS, check="test -f log && rm log")
    add(world)
    times = ["07:00:01", "07:59:59", "08:00:00", "08:00:30", "09:00:01"]
    assert [bool(world.fire(f"2027-01-01T{time}")) for time in times] == [False, False, True, False, False]


def test_the_date_is_the_due_times_in_the_entrys_zone_for_manual_runs_too(world):
    world.chore(BRIEF, check="test -f $LOOPCRON_DATE")
    add(world, "30 23 * * *", timezone="Pacific/Kiritimati")
    world.fire("2027-01-02T01:00+14:00")
    world.now = at("2027-01-05T12:00")
    world.run()
    assert world.lines("log") == ["2027-01-01", "2027-01-06"]


def test_a_settled_entry_removes_itself_and_its_key_but_not_its_record(world, capsys):
    world.chore("touch done")
    add(world, until="settled")
    assert wake_hourly(world, 2) == ["met"]
    assert (world.table, world.entry.ended, capsys.readouterr().out) == (b"", "settled: met", "")
    assert not (world.folder / "env.json").exists()
    assert world.json("list") == []
    assert [(row["state"], row["detail"]) for row in world.json("list", "--all")] == [("ended", "settled: met")]


def test_a_settled_entry_gets_three_runs_each_with_a_new_allowance(world, capsys):
    world.chore(FAILS)
    add(world, until="settled")
    assert wake_hourly(world, 6) == ["rounds"] * 3
    assert (len(world.lines("log")), world.table) == (9, b"")
    assert "used its 3 runs with the goal unmet" in capsys.readouterr().out


def test_only_runs_that_start_a_worker_count(world):
    world.chore("test -f ready && touch done || exit 75")
    add(world, until="settled", max_runs=1)
    assert set(wake_hourly(world, 3)) == {"deferred"}
    world.write("ready", "")
    assert wake_hourly(world, 1, first=3) == ["met"]


@pytest.mark.parametrize(
    ("schedule", "wish", "expiry"),
    [
        ("0 8 * * 1", {}, "2027-01-25T08:00"),
        ("0 8 1 * *", {"max_runs": 2}, "2027-02-08T08:00"),
        ("0 8 * * *", {"expires": 2 * DAY}, "2027-01-03T00:30"),
    ],
)
def test_an_entry_expires_seven_days_after_its_last_allowed_run_was_due(world, capsys, schedule, wish, expiry):
    world.chore("exit 75")
    add(world, schedule, "settled", **wish)
    world.fire(at(expiry) - 1)
    assert world.table
    world.fire(at(expiry) + 1)
    assert (world.table, world.entry.ended) == (b"", "expired with the goal unmet")
    assert "expired with the goal unmet" in capsys.readouterr().out


def test_after_three_unmet_attempts_a_standing_chore_gets_one_a_day(world):
    world.chore(FAILS, extra="[limits]\nrounds = 1")
    add(world, "0 * * * *")
    assert set(wake_hourly(world, 2)) == {"rounds"}
    due = ["01T01", "01T02", "01T03", "02T00", "03T00"]
    assert world.lines("log") == [f"2027-01-{each}:00:00+00:00" for each in due]
    world.write("done", "")
    assert world.fire("2027-01-03T01:00:01").outcome == "met"
    (world.project / "done").unlink()
    assert [world.fire(f"2027-01-03T0{hour}:00:01").rounds for hour in range(2, 7)] == [1, 1, 1, 0, 0]


def test_a_firing_speaks_only_when_something_changes(world, capsys):
    world.chore("true", check="cat mode; test $(cat mode) = fine")
    add(world)
    spoke = []
    for day, mode in enumerate(["fine", *["broken"] * 5, "worse", "fine", "fine"]):
        world.write("mode", mode)
        wake_hourly(world, 1, first=day)
        spoke.append(capsys.readouterr().out.split(".")[0])
    stalled = "loopcron: project: stalled"
    assert spoke == ["", stalled, "", "", "", "", stalled, "loopcron: project: met again", ""]


def test_resuming_does_not_replay_what_was_skipped(world):
    world.chore(BRIEF, check="test -f $LOOPCRON_DATE")
    world.now = world.clock() - 3 * DAY
    world.add("0 */6 * * *")
    world.cli("pause", "project")
    assert world.fire(world.now + DAY) is None
    world.cli("resume", world.entry.id[:4])
    world.now = None
    assert (world.fire(), [line["kind"] for line in world.history()]) == (None, ["skipped"])
    assert world.fire(world.snapshot.progress.upcoming[0]).outcome == "met"
