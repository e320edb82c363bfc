"""Schedules mean what they mean to Debian's cron. cronsim, which was measured against it, is the oracle."""

import random
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given
from hypothesis import strategies as st

from loopcron.errors import LoopcronError
from loopcron.scheduler import schedule
from loopcron.util.times import duration, iso, parse_duration
from support.world import at

ZONES = ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "America/Santiago"]
STARTS = ["2027-03-14T06:10", "2027-03-27T23:00", "2027-11-07T04:50", "2027-11-07T06:10", "2027-10-30T23:40"]


def random_field(rng, low, high, names=()):
    def value(number):
        return names[number - low] if number - low < len(names) and rng.random() < 0.3 else str(number)

    def item():
        first = rng.randint(low, min(high, low + 3) if rng.random() < 0.4 else high)
        last = min(high, first + rng.choice([0, 0, 1, 2, 5, 30]))
        step = rng.randint(1, min(high, 15))
        span = f"{value(first)}-{value(last)}"
        # cronsim reads "5-5/2" as "5/2", which Debian does not.
        return rng.choice([value(first), value(first), span, f"{span}/{step}" if last > first else span, f"*/{step}"])

    return "*" if rng.random() < 0.35 else ",".join(item() for _ in range(rng.choice([1, 1, 2, 3])))


def random_expression(rng):
    months = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
    days = [(1, 31), (1, 12, months), (0, 7, ["sun", "mon", "tue", "wed", "thu", "fri", "sat"])]
    fields = [random_field(rng, *limits) for limits in [(0, 59), (0, 23), *days]]
    return " ".join(fields if rng.random() < 0.7 else [*fields[:2], "*", "*", "*"])


def oracle(expression, start, zone):
    """cronsim can give a time in the past within a repeated hour, and one time twice after a skipped one."""
    for moment in CronSim(expression, datetime.fromtimestamp(start, zone)):
        if moment.timestamp() > start:
            start = moment.timestamp()
            yield start


def test_fire_times_agree_with_cronsim():
    rng, compared = random.Random(2027), 0
    for _ in range(4000):
        expression, zone = random_expression(rng), ZoneInfo(rng.choice(ZONES))
        start = at(rng.choice(STARTS)) + rng.choice([0, rng.randrange(400 * 86400)])
        try:
            expected = list(islice(oracle(expression, start, zone), 8))
        except CronSimError:
            continue
        found = list(islice(schedule.parse(expression).times(start, zone), len(expected)))
        assert [iso(t, zone) for t in found] == [iso(t, zone) for t in expected], (expression, zone, iso(start, zone))
        compared += len(expected) == 8
    assert compared > 3900


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-14T00:00-05:00", ["03-14T03:00-04:00", "03-15T02:30-04:00"]),
        ("15,45 2 * * *", "2027-03-14T00:00-05:00", ["03-14T03:00-04:00", "03-15T02:15-04:00"]),
        ("*/30 2 * * *", "2027-03-14T00:00-05:00", ["03-15T02:00-04:00", "03-15T02:30-04:00"]),
        ("30 1 * * *", "2027-11-07T00:00-04:00", ["11-07T01:30-04:00", "11-08T01:30-05:00"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["11-08T01:30-05:00", "11-09T01:30-05:00"]),
        ("30 * * * *", "2027-11-07T01:00-04:00", ["11-07T01:30-04:00", "11-07T01:30-05:00"]),
        ("30 * * * *", "2027-11-07T01:45-04:00", ["11-07T01:30-05:00", "11-07T02:30-05:00"]),
        ("5-5 * * * *", "2027-01-01T00:00-05:00", ["01-01T00:05-05:00", "01-01T01:05-05:00"]),
        ("0 0 */2 * 1", "2027-01-01T00:00-05:00", ["01-11T00:00-05:00", "01-25T00:00-05:00"]),
        ("0 0 1-31/2 * 1", "2027-01-01T00:00-05:00", ["01-03T00:00-05:00", "01-04T00:00-05:00"]),
        ("0 0 30 2 1", "2027-01-01T00:00-05:00", ["02-01T00:00-05:00", "02-08T00:00-05:00"]),
    ],
)
def test_debians_corners(expression, start, expected):
    zone = ZoneInfo("America/New_York")
    found = islice(schedule.parse(expression).times(at(start), zone), 2)
    assert list(found) == [at(f"2027-{text}") for text in expected]


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("@hourly", "0 * * * *"),
        ("@MIDNIGHT", "0 0 * * *"),
        ("@weekly", "0 0 * * 7"),
        ("@annually", "0 0 1 jan *"),
        ("every 15m", "*/15 * * * *"),
        ("Every 15 minutes", "*/15 * * * *"),
        ("every 120m", "0 */2 * * *"),
        ("every hour", "0 */1 * * *"),
        ("every minute", "* * * * *"),
        ("daily 08:00", "0 8 * * *"),
        ("every day at 9:30 PM", "30 21 * * *"),
        ("weekdays 8am", "0 8 * * 1-5"),
        ("weekends 12am", "0 0 * * 0,6"),
        ("daily 12pm", "0 12 * * *"),
        ("mondays 9am", "0 9 * * 1"),
        ("mon, wed and Friday 17:15", "15 17 * * 1,3,5"),
        ("fri-sun 7am", "0 7 * * 5-7"),
        ("Sat to Mon, 7 p.m.", "0 19 * * 6,0,1"),
        ("mon \u2013 fri 8am", "0 8 * * 1-5"),
        ("0 8 * * 1\u20135", "0 8 * * 1-5"),
        ("sun-sun 8am", "0 8 * * 0"),
        ("  00\t08 * *\u00a0MON-FRI ", "0 8 * * 1-5"),
    ],
)
def test_plain_forms(words, fields):
    assert schedule.parse(words) == schedule.parse(fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "known forms"),
        ("0 8 * *", "4 fields"),
        ("0 0 8 * * *", "6 fields"),
        ("61 * * * *", 'minute cannot be "61". Use 0 to 59'),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 */2", "never fires"),
        ("0 22-2 * * *", "runs backwards"),
        ("0 0 * * sat-sun", "runs backwards"),
        ("5/10 * * * *", "Write 5-59/10"),
        ("*/90 * * * *", "1 to 60"),
        ("*/0 * * * *", "1 to 60"),
        ("0 0 L * *", '"l"'),
        ("0 0 * * 5#2", '"5#2"'),
        ("0 0 ? * *", '"?"'),
        ("1,,2 * * * *", 'cannot be ""'),
        ("@reboot", "no time"),
        ("every monday", "no time"),
        ("8am", "days must come before"),
        ("08:00 daily", "days must come before"),
        ("daily 8am UTC", "--tz"),
        ("0 8 * * * Europe/Berlin", "--tz"),
        ("every 15", "a number and a unit"),
        ("every 7m", "even"),
        ("every 30s", "even"),
        ("every 2d", "even"),
        ("daily 25:00", "0 to 23"),
        ("daily 13pm", "1 to 12"),
        ("someday 8am", "not a day"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(text, cause):
    with pytest.raises(LoopcronError) as refusal:
        schedule.parse(text)
    assert cause in str(refusal.value)


def test_any_text_is_a_schedule_that_fires_or_a_clear_refusal():
    accepted, refused = set(), set()

    @given(st.text("0123456789*/,- @:.aemnpsuvry", max_size=25) | st.text(max_size=12))
    def check(text):
        for candidate in (text, f"{text} * * * *", f"0 0 {text} 2 *", f"every {text}", f"daily {text}"):
            try:
                parsed = schedule.parse(candidate)
            except LoopcronError as refusal:
                assert str(refusal).startswith("Bad schedule")
                refused.add(candidate)
            else:
                assert next(parsed.times(at("2027-01-01T00:00"), ZoneInfo("UTC"))) > at("2027-01-01T00:00")
                accepted.add(candidate)

    check()
    assert accepted
    assert refused


SPACES = st.sampled_from([" ", "  ", "\t", "\u00a0", "\u202f"])
CASES = st.sampled_from([str.lower, str.upper, str.title])
DAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"]


@given(st.sets(st.integers(0, 6), min_size=1), st.times(), st.sampled_from([3, 9]), SPACES, CASES, st.data())
def test_days_and_a_time_mean_their_five_fields_however_they_are_typed(days, time, letters, space, case, data):
    joint = data.draw(st.sampled_from([",", ", ", " and ", " "]))
    clock = time.strftime(data.draw(st.sampled_from(["%H:%M", "at %H.%M", "%I:%M%p", "at %I:%M %p"])))
    words = f" {joint.join(DAYS[day][:letters] for day in days)} {clock}\r\n"
    fields = f"{time.minute} {time.hour} * * {','.join(map(str, days))}"
    assert schedule.parse(case(words).replace(" ", space)) == schedule.parse(fields)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h 30m", 5400), ("1.5H", 5400), (" 7 days", 604_800)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "m", "-5m", "0s", "5 parsecs", "1,5h", "99999d", "1e3s"])
def test_bad_durations(text):
    with pytest.raises(LoopcronError, match="duration"):
        parse_duration(text)


UNITS = {"s": 1, "seconds": 1, "m": 60, "min": 60, "h": 3600, "hours": 3600, "d": 86400, "weeks": 604_800}


@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(1, 99), min_size=1), SPACES | st.just(""), CASES)
def test_a_duration_is_the_sum_of_its_parts_however_it_is_typed(parts, space, case):
    text = space.join(f"{number}{space}{case(unit)}" for unit, number in parts.items())
    assert parse_duration(text) == sum(number * UNITS[unit] for unit, number in parts.items())


def test_any_text_is_a_duration_in_range_or_a_clear_refusal():
    accepted, refused = set(), set()

    @given(st.text("0123456789., -+esmhdw", max_size=12) | st.text(max_size=8) | st.integers(-9, 9999).map(str))
    def check(text):
        for candidate in (text, f"{text}d"):
            try:
                assert 0 < parse_duration(candidate) <= 3650 * 86400
                accepted.add(candidate)
            except LoopcronError as refusal:
                assert "duration" in str(refusal)
                refused.add(candidate)

    check()
    assert accepted
    assert refused


@given(st.integers(1, 3599))
def test_a_duration_reads_back_as_it_is_shown(seconds):
    assert parse_duration(duration(seconds)) == seconds
