"""A clock that is set back, or far forward, and then put right."""

import pytest

from loopcron.state.snapshot import Snapshot
from loopcron.util.times import DAY, HOUR, MINUTE
from support.world import at

pytestmark = pytest.mark.durability

START = at("2027-03-01T08:00")
YEAR = 365 * DAY
LOG = "echo $LOOPCRON_DATE >> log; touch done"
ONCE = "test -f done && rm done"
"""Never holds at the opening gate, so a due time that was handled twice shows in the log."""


def add(world, until="forever", worker=LOG, check=ONCE):
    world.chore(worker, check=check)
    world.now = START - HOUR
    world.add("0 8 * * *", until)


def wake_hourly(world, start, hours):
    for hour in range(hours):
        world.fire(start + hour * HOUR)


@pytest.mark.parametrize("back", [MINUTE, 3 * HOUR, 23 * HOUR])
def test_a_clock_set_back_repeats_no_due_time(world, back):
    add(world)
    world.fire(START)
    wake_hourly(world, START - back, 48)
    assert world.lines("log") == ["2027-03-01", "2027-03-02"]


def test_a_clock_that_was_years_behind_for_a_while_repeats_and_misses_nothing(world, capsys):
    add(world)
    world.fire(START)
    wake_hourly(world, at("2000-01-01T00:00"), 3)
    wake_hourly(world, START + 4 * HOUR, 24)
    assert world.lines("log") == ["2027-03-01", "2027-03-02"]
    assert (world.history("missed"), capsys.readouterr().out) == ([], "")


def test_a_clock_that_was_far_ahead_silences_nothing_and_loses_no_due_time(world):
    add(world)
    world.fire(START)
    wake_hourly(world, START + 10 * YEAR, 2)
    wake_hourly(world, START + DAY + HOUR, 25)
    assert world.lines("log") == ["2027-03-01", "2037-02-26", "2027-03-02", "2027-03-03"]
    assert len(world.history("clock")) == 1


def test_a_not_before_time_from_a_clock_far_ahead_silences_nothing(world):
    add(world, check=f"test $LOOPCRON_DATE = 2028-02-29 && exit 75; {ONCE}")
    world.fire(START)
    assert world.fire(START + YEAR).outcome == "deferred"
    wake_hourly(world, START + HOUR, 25)
    assert world.lines("log") == ["2027-03-01", "2027-03-02"]


def test_a_clock_far_ahead_does_not_remove_an_entry(world, capsys):
    add(world, "settled")
    wake_hourly(world, START + 10 * YEAR, 5)
    assert capsys.readouterr().out.count("the clock says 2037-02-26") == 1
    assert world.table and not world.lines("log")
    assert world.fire(START).outcome == "met"


def test_an_entry_that_really_expired_long_ago_goes_a_day_later_without_running(world):
    add(world, "settled")
    wake_hourly(world, START + YEAR, 25)
    assert (world.table, world.entry.ended, world.lines("log")) == (b"", "expired with the goal unmet", [])


def spent_daily(days):
    state = Snapshot()
    for day in range(days):
        state.charge(1, START - (days - 1 - day) * (DAY + 1))
    return state


@pytest.mark.parametrize("back", [HOUR, 3 * DAY, 30 * YEAR])
def test_a_clock_set_back_neither_frees_the_days_spend_nor_piles_up_older_days(back):
    state, now = spent_daily(200), START - back
    assert 1 <= state.usd_today(now) <= 2
    state.meet_clock(now)
    assert 1 <= state.usd_today(now + DAY - 1) <= 2
    assert state.usd_today(START + HOUR) == 1, "the clock is put right"
    assert state.usd_today(START + DAY) == 0 and state.usd_total == 200


def test_spend_under_a_clock_far_ahead_counts_for_one_day_once_it_is_put_right():
    state = spent_daily(3)
    state.charge(2, START + YEAR)
    state.meet_clock(START + HOUR)
    assert [state.usd_today(START + hours * HOUR) for hours in (1, 24.5, 25.5)] == [3, 2, 0]
