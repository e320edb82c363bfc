"""Zones, clock changes, sleep and catch-up, through firings that are told the time."""

import signal

import pytest

from loopcron.errors import LoopcronError
from loopcron.scheduler import due
from loopcron.util import times
from loopcron.util.times import DAY, HOUR, MINUTE
from support.world import at, until

LOGS_EACH_DUE_TIME = {"worker": "echo $LOOPCRON_DUE >> log", "check": 'test "$(tail -n 1 log)" = $LOOPCRON_DUE'}


def add(world, when, schedule="0 8 * * *", **wish):
    if not world.path.exists():
        world.chore(**LOGS_EACH_DUE_TIME)
    world.now = at(when)
    return world.add(schedule, **wish)


def stay_awake(world, hours):
    """Fire at each minute that was installed, on a machine that keeps UTC. Returns when work was done."""
    first = int(world.now // HOUR * HOUR)
    wakes = [
        hour + minute * MINUTE for hour in range(first, first + hours * HOUR, HOUR) for minute in world.entry.wakes
    ]
    return [times.iso(wake)[5:16] for wake in wakes if wake > world.now and world.fire(wake + 1)]


def misses(world):
    return [(line["started"][5:16], line["ended"][5:16], line["count"]) for line in world.history("missed")]


@pytest.fixture(autouse=True)
def machine_keeps_utc(monkeypatch, tmp_path):
    monkeypatch.setattr(times, "LOCALTIME", tmp_path / "none")


@pytest.mark.parametrize(
    ("zone", "utc", "offset"),
    [
        ("Asia/Kolkata", "01-02T02:30", "+05:30"),
        ("Asia/Kathmandu", "01-02T02:15", "+05:45"),
        ("America/St_Johns", "01-01T11:30", "-03:30"),
        ("Pacific/Kiritimati", "01-01T18:00", "+14:00"),
    ],
)
def test_a_time_is_kept_to_the_minute_in_the_entrys_zone(world, zone, utc, offset):
    add(world, "2027-01-01T06:00", timezone=zone)
    assert stay_awake(world, 24) == [utc]
    assert [line[10:] for line in world.lines("log")] == [f"T08:00:00{offset}"]


@pytest.mark.parametrize(
    ("zone", "schedule", "added", "utc"),
    [
        ("America/New_York", "30 2 * * *", "2027-03-13", ["03-13T07:30", "03-14T07:00", "03-15T06:30"]),
        ("America/New_York", "15,45 2 * * 0", "2027-03-13", ["03-14T07:00"]),
        ("America/New_York", "30 1 * * *", "2027-11-06", ["11-06T05:30", "11-07T05:30", "11-08T06:30"]),
        ("Australia/Lord_Howe", "15 2 * * *", "2027-10-01", ["10-01T15:45", "10-02T15:30", "10-03T15:15"]),
        ("Australia/Lord_Howe", "45 1 * * *", "2027-04-02", ["04-02T14:45", "04-03T14:45", "04-04T15:15"]),
        ("America/Santiago", "0 0 * * *", "2027-09-04", ["09-04T04:00", "09-05T04:00", "09-06T03:00"]),
    ],
)
def test_a_daily_time_that_the_clocks_skip_or_repeat_runs_exactly_once(world, zone, schedule, added, utc):
    add(world, f"{added}T00:00", schedule, timezone=zone)
    assert (stay_awake(world, 72), len(world.lines("log")), misses(world)) == (utc, len(utc), [])


def test_an_entry_added_in_the_repeated_hour_does_not_run_for_the_first_pass(world):
    add(world, "2027-11-07T01:10-05:00", "30 1 * * *", timezone="America/New_York")
    assert stay_awake(world, 25) == ["11-08T06:30"]


def test_an_hourly_chore_keeps_its_pace_through_the_repeated_hour(world):
    add(world, "2027-11-07T04:00", "30 * * * *", timezone="America/New_York")
    stay_awake(world, 4)
    assert [line[11:] for line in world.lines("log")] == [
        *("00:30:00-04:00", "01:30:00-04:00", "01:30:00-05:00", "02:30:00-05:00")
    ]


def test_the_zone_is_stored_at_add_and_a_later_change_of_the_machines_does_not_move_it(world):
    world.chore("true")
    assert world.json("add", "daily 08:00", "--until", "forever", env={"TZ": "Asia/Tokyo"})["timezone"] == "Asia/Tokyo"
    assert world.json("list", env={"TZ": "Europe/Paris"})[0]["next"].endswith("T08:00:00+09:00")


@pytest.mark.parametrize("setting", ["XYZ-5:17", "AAA0BBB-0:20,M3.5.0,M10.5.0"])
def test_a_machine_zone_without_a_name_is_not_taken_for_another(world, setting):
    world.chore("true")
    arguments = "add", "daily 08:00", "--until", "forever", "--dry-run"
    assert "Name one with --tz" in world.cli(*arguments, env={"TZ": setting}, code=1).stderr
    world.cli(*arguments, "--tz", "Asia/Kolkata", env={"TZ": setting})


@pytest.mark.parametrize(
    ("name", "hint"),
    [("berlin", "Europe/Berlin"), ("America/NewYork", "America/New_York"), ("+05:30", "UTC"), ("../zone", "UTC")],
)
def test_an_unknown_zone_is_answered_with_a_real_one(name, hint):
    with pytest.raises(LoopcronError, match=hint):
        times.zone_named(name)


def test_after_three_days_asleep_there_is_one_run_and_the_misses_are_recorded(world):
    add(world, "2027-01-01T07:00")
    assert stay_awake(world, 2) == ["01-01T08:00"]
    world.now = at("2027-01-04T10:20")
    assert stay_awake(world, 24) == ["01-04T11:00", "01-05T08:00"]
    assert [line[5:16] for line in world.lines("log")] == ["01-01T08:00", "01-04T08:00", "01-05T08:00"]
    assert misses(world) == [("01-02T08:00", "01-03T08:00", 2)]


@pytest.mark.parametrize(
    ("schedule", "catch_up", "last_chance"),
    [
        ("0 8 * * *", None, "01-01T20:03"),
        ("0 8 * * 5", None, "01-04T20:03"),
        ("0 8,10 * * *", None, "01-01T09:03"),
        ("0 8 * * *", 2 * HOUR, "01-01T10:03"),
        ("0 8 * * *", 20 * HOUR, "01-02T04:03"),
        ("0 8 * * *", 0, "01-01T08:03"),
    ],
)
@pytest.mark.parametrize("beyond", [0, 1])
def test_catch_up_has_a_bound_and_a_time_beyond_it_is_reported(world, capsys, schedule, catch_up, last_chance, beyond):
    add(world, "2027-01-01T07:00", schedule, catch_up=catch_up)
    world.fire(at(f"2027-{last_chance}") + beyond)
    assert world.lines("log") == ([] if beyond else ["2027-01-01T08:00:00+00:00"])
    assert misses(world) == [("01-01T08:00", "01-01T08:00", 1)] * beyond
    assert ("too long ago to make up" in capsys.readouterr().out) == bool(beyond)


@pytest.mark.parametrize(("text", "seconds"), [("off", 0), ("OFF", 0), ("2h", 7200), ("1d 12h", 129_600)])
def test_the_catch_up_option_reaches_the_entry(world, text, seconds):
    world.chore("true")
    world.cli("add", "@daily", "--until", "forever", "--catch-up", text)
    assert world.entry.catch_up == seconds


def test_a_long_sleep_on_a_busy_schedule_still_records_when_the_misses_ended(world):
    add(world, "2027-01-01T00:00", "* * * * *")
    assert world.fire("2027-06-01T12:00:30").outcome == "met"
    assert world.lines("log") == ["2027-06-01T12:00:00+00:00"]
    assert misses(world) == [("01-01T00:01", "06-01T11:59", due.MOST_COUNTED + 1)]
    assert world.history("missed")[0]["at_least"]


@pytest.mark.parametrize("catch_up", [None, HOUR])
def test_a_deferred_run_is_taken_up_at_the_next_wake_for_its_own_due_time(world, catch_up):
    world.chore("test -f online || exit 75; echo $LOOPCRON_DUE >> log", check="test -s log")
    add(world, "2027-01-01T22:30", "0 23 * * *", catch_up=catch_up)
    assert world.fire("2027-01-01T23:00:01").outcome == "deferred"
    world.write("online", "")
    assert (stay_awake(world, 12), world.lines("log")) == (["01-02T00:00"], ["2027-01-01T23:00:00+00:00"])


def test_a_crashed_run_is_taken_up_at_the_next_wake(world):
    world.chore("echo $LOOPCRON_DUE >> log; test -f again && touch done || sleep 60")
    now = world.clock()
    world.now = now - 2 * HOUR
    entry = world.add(f"{times.local(now):%M %H} * * *")
    with world.start("run", "--entry", entry.id) as firing:
        until(lambda: world.lines("log"))
        firing.send_signal(signal.SIGKILL)
    world.write("again", "")
    assert world.fire(now + HOUR).outcome == "met"
    first, second = world.lines("log")
    assert (first, len(world.history("crash")), misses(world)) == (second, 1, [])


def test_a_clock_that_is_set_back_does_not_repeat_a_due_time(world):
    add(world, "2027-01-01T07:30")
    assert stay_awake(world, 2) == ["01-01T08:00"]
    world.now = at("2027-01-01T05:00")
    assert stay_awake(world, 28) == ["01-02T08:00"]


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h 30m", 5400), (" 7 Days ", 7 * DAY), ("1.5h", 5400)])
def test_durations(text, seconds):
    assert times.parse_duration(text) == times.parse_duration(times.duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "5", "0s", "-1h", "1 fortnight", "1e3s", "9999d"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(LoopcronError, match="duration"):
        times.parse_duration(text)
