"""What a backend wrote, read back as its scheduler reads it, wakes at every due time and at least hourly."""

import random
from datetime import datetime
from importlib.resources import files
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest

from loopcron.scheduler import schedule
from loopcron.util import times
from loopcron.util.times import DAY, HOUR
from support.world import FULL, at

ZONES = (
    *("UTC", "America/New_York", "Europe/Berlin", "America/Santiago", "Africa/Casablanca", "Antarctica/Troll"),
    *("Asia/Kolkata", "Asia/Kathmandu", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Chatham"),
)
ADDED = int(at("2027-01-01T00:00"))
AWKWARD = [
    ("30 2 * * *", "America/New_York", "Asia/Kathmandu"),  # the skipped time is due at 03:00, not at half past
    ("15 2 * * *", "Australia/Lord_Howe", "UTC"),  # the clocks change by half an hour
    ("0 8 * * *", "UTC", "Australia/Lord_Howe"),
    ("30 * * * *", "America/New_York", "America/New_York"),  # due twice in the repeated hour
    ("1-59 * * * *", "Asia/Kolkata", "UTC"),
    ("*/7 * */2 * 1", "Europe/Berlin", "Pacific/Chatham"),  # both day fields must match
    ("0 0 29 2 *", "Pacific/Chatham", "America/St_Johns"),
]


def cases(count):
    dice = random.Random(5)

    def field(low, high, plain):
        first, last = sorted(dice.choices(range(low, high + 1), k=2))
        some = ",".join(map(str, dice.sample(range(low, high + 1), dice.randint(1, high - low))))
        forms = [str(first), some, f"{first}-{last}", f"*/{dice.randint(2, high)}", f"{first}-{last}/2"]
        return dice.choice([*forms, *plain])

    yield from AWKWARD
    for _ in range(count):
        days = (field(low, high, ["*"] * 12) for low, high in ((1, 28), (1, 12), (0, 7)))
        text = " ".join((field(0, 59, [str(dice.randrange(60))] * 3), field(0, 23, ["*", "0-3", "2"]), *days))
        yield text, dice.choice(ZONES), dice.choice(ZONES)


def clock_changes(zone):
    days = range(ADDED, ADDED + 365 * DAY, DAY)
    offsets = [(day, datetime.fromtimestamp(day, zone).utcoffset()) for day in days]
    return [day for (day, before), (_, after) in pairwise(offsets) if before != after]


@pytest.mark.parametrize("name", ["crontab", "systemd", "launchd", "schtasks"])
def test_what_is_installed_wakes_at_every_due_time_and_every_hour(harness, monkeypatch, name):
    scheduler, checked = harness(name), 0
    for case in cases(300 if FULL else 15):
        parsed, zone, machine = schedule.parse(case[0]), ZoneInfo(case[1]), ZoneInfo(case[2])
        monkeypatch.setattr(times, "LOCALTIME", files("tzdata") / "zoneinfo" / machine.key)
        id = scheduler.add(case[0], zone.key, ADDED)
        # On a clock that jumps by half an hour, one hour of the year is an hour and a half long.
        longest = 1.5 * HOUR if machine.key == "Australia/Lord_Howe" and name in ("crontab", "launchd") else HOUR
        for day in {int(next(parsed.times(ADDED, zone))), *clock_changes(zone), *clock_changes(machine)}:
            start, end = day - 3 * HOUR, day + DAY + 3 * HOUR
            wakes = scheduler.wakes(id, start, end, machine)
            due = list(takewhile(end.__ge__, map(int, parsed.times(start, zone))))
            assert not set(due) - set(wakes), case
            gaps = [later - earlier for earlier, later in pairwise(wakes)]
            assert min(gaps) >= 60 and max(wakes[0] - start, *gaps, end - wakes[-1]) <= longest, case
            checked += len(due)
    assert checked > 1000
