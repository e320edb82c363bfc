"""Schedules: a strict reading of Debian cron's five fields, and the due times they give in a zone."""

import re
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import takewhile
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.util.text import count
from loopcron.util.times import DAY, HOUR, MINUTE, parse_duration

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_EVERY_DAY = tuple(range(1, 32))
_NICKNAMES = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "midnight": "0 0 * * *",
    "weekly": "0 0 * * 0",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
    "annually": "0 0 1 1 *",
}
_FORMS = 'Write five cron fields such as "0 8 * * 1-5", or @hourly, "every 15m", "daily 08:00" or "weekdays 8am".'
_TIME = r"(?:at )?([0-9]{1,2})(?:[:.]([0-9]{2}))? ?(?:([ap])\.?m\.?)?"


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def value(self, word: str) -> int:
        if word in self.names:
            return self.low + self.names.index(word)
        if re.fullmatch(r"[0-9]{1,4}", word) and self.low <= int(word) <= self.high:
            return int(word)
        names = f" or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise ValueError(f'the {self.name} cannot be "{word}". Use {self.low} to {self.high}{names}.')

    def expand(self, text: str) -> tuple[int, ...]:
        values: set[int] = set()
        for item in text.split(","):
            span, slash, step = item.partition("/")
            first, dash, last = span.partition("-")
            low = self.low if span == "*" else self.value(first)
            high = self.high if span == "*" else self.value(last if dash else first)
            if low > high:
                raise ValueError(f'the {self.name} range "{span}" runs backwards. Split it in two, with a comma.')
            if slash and span != "*" and not dash:
                raise ValueError(f'the {self.name} "{item}" needs a range. Write {span}-{self.high}/{step}.')
            size = self.high - self.low + 1
            stride = _Field(f"{self.name} step", 1, size).value(step) if slash else 1
            values.update(range(low, high + 1, stride))
        return tuple(sorted(values))


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("day of the week", 0, 7, tuple(day[:3] for day in _DAYS)),
)


class Schedule(NamedTuple):
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    either_day: bool
    """Debian: unless one of the two day fields begins with `*`, a match in either is enough."""
    fixed_time: bool
    """Debian: unless the minute or hour begins with `*`, a time runs once when clocks skip or repeat it."""

    def times(self, after: float, zone: tzinfo) -> Iterator[float]:
        """Every due time later than `after`, in order."""
        for instant in self._instants(after, zone):
            if instant > after:
                after = instant
                yield instant

    def latest(self, now: float, zone: tzinfo) -> float | None:
        """The last due time up to `now`."""
        for span in (HOUR, DAY, 32 * DAY, 367 * DAY, 41 * 366 * DAY):
            times = self.times(max(now - span, DAY), zone)
            if last := deque(takewhile(lambda due: due <= now, times), maxlen=1):
                return last[0]
        return None

    def wakes(self, zone: tzinfo, machine: tzinfo, now: float) -> tuple[int, ...]:
        """The minutes of every hour at which a scheduler on `machine`'s clock must wake to meet each due time.

        Waking every hour catches up after sleep and crashes, and leaves days, zones and daylight saving to `times`.
        """
        weeks = [int(now) + week * 7 * DAY for week in range(106)]
        shifts = {(_offset(week, machine) - _offset(week, zone)) // MINUTE for week in weeks}
        minutes = {(minute + shift) % 60 for minute in self.minutes for shift in shifts}
        for week in weeks:
            skipped = _offset(week + 7 * DAY, zone) - _offset(week, zone) if self.fixed_time else 0
            if skipped > 0:
                change = _clock_change(week, week + 7 * DAY, zone)
                gap = [_wall(change, zone) - timedelta(seconds=back) for back in range(MINUTE, skipped + 1, MINUTE)]
                if any(wall.hour in self.hours and wall.minute in self.minutes for wall in gap):
                    minutes.add(_wall(change, machine).minute)
        return tuple(sorted(minutes))

    def _instants(self, after: float, zone: tzinfo) -> Iterator[float]:
        from croniter import croniter

        # croniter gets whole lists, because it reads "5-5" as "*", and no zone, because it runs a repeated time twice.
        fields = (self.minutes, self.hours, self.days, self.months, self.weekdays)
        expression = " ".join(",".join(map(str, field)) for field in fields)
        start = min(_wall(after, zone), _wall(after + 3 * HOUR, zone) - timedelta(hours=3))
        walls = croniter(expression, start, day_or=self.either_day)
        repeats: deque[float] = deque()
        while True:
            wall = walls.get_next(datetime)
            first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
            if first > second:  # the clocks skipped this time
                if not self.fixed_time:
                    continue
                first = second = float(_clock_change(int(second), int(first), zone))
            while repeats and repeats[0] < first:
                yield repeats.popleft()
            yield first
            if first < second and not self.fixed_time:
                repeats.append(second)


def _wall(instant: float, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None, fold=0)


def _offset(instant: float, zone: tzinfo) -> int:
    return int((datetime.fromtimestamp(instant, zone).utcoffset() or timedelta()).total_seconds())


def _clock_change(before: int, after: int, zone: tzinfo) -> int:
    import bisect

    old = _offset(before, zone)
    return before + bisect.bisect_left(range(before, after), True, key=lambda second: _offset(second, zone) != old)


def parse(text: str) -> Schedule:
    try:
        words = " ".join(re.sub("[\u2010-\u2015\u2212]", "-", text).lower().split())  # typographic dashes
        return _expand(_five_fields(words).split())
    except (ValueError, LoopcronError) as problem:
        raise LoopcronError(f'Bad schedule "{text}": {problem}') from None


def _expand(words: list[str]) -> Schedule:
    if len(words) != len(_FIELDS):
        raise ValueError(f"it has {count(len(words), 'field')}, not 5. {_FORMS}")
    minutes, hours, days, months, weekdays = (field.expand(word) for field, word in zip(_FIELDS, words, strict=True))
    weekdays = tuple(sorted({day % 7 for day in weekdays}))
    either_day = not (words[2].startswith("*") or words[4].startswith("*"))
    if either_day and (len(days) == 31 or len(weekdays) == 7):
        days, weekdays = _EVERY_DAY, tuple(range(7))
        either_day = False
    if all(days[0] > _MONTH_LENGTHS[month - 1] for month in months):
        if not either_day:
            raise ValueError(f"it never fires, since none of its months has a day {days[0]}. Choose another day.")
        days = _EVERY_DAY
        either_day = False
    fixed_time = not (words[0].startswith("*") or words[1].startswith("*"))
    return Schedule(minutes, hours, days, months, weekdays, either_day, fixed_time)


def _five_fields(text: str) -> str:
    if nickname := _NICKNAMES.get(text.removeprefix("@")):
        return nickname
    if re.search(r"tz=| (?:utc|gmt|ces?t|[bcemp][sd]t|[a-z]{4,}/[a-z_/]{4,})$", text):
        raise ValueError("it names a time zone. Give that to `loopcron add` with --tz.")
    if re.fullmatch(rf"{_TIME}(?: [a-z][a-z, -]*)?", text):
        raise ValueError(f"the days must come before the time. {_FORMS}")
    if re.match(r"[0-9*]", text):
        return text
    if every := re.fullmatch(r"every (?:([0-9][0-9a-z. ]*)|(minute|hour|day|week))", text):
        return _interval(parse_duration(every[1] or f"1 {every[2]}"))
    if at := re.fullmatch(rf"(?:every )?([a-z][a-z, -]*?),? {_TIME}", text):
        days, hour, minute, half = at.groups()
        if half:
            hour = _Field(f"hour before {half}m", 1, 12).value(hour) % 12 + (12 if half == "p" else 0)
        return f"{int(minute or 0)} {int(hour)} * * {_weekdays(days)}"
    if re.fullmatch(r"@reboot|[a-z][a-z, -]*", text):
        raise ValueError(f"it names no time. {_FORMS}")
    raise ValueError(f"it is in none of the known forms. {_FORMS}")


def _interval(seconds: float) -> str:
    if seconds % MINUTE == 0 and HOUR % seconds == 0 and seconds < HOUR:
        return f"*/{int(seconds // MINUTE)} * * * *"
    if seconds % HOUR == 0 and DAY % seconds == 0 and seconds < DAY:
        return f"0 */{int(seconds // HOUR)} * * *"
    if seconds in (DAY, 7 * DAY):
        return _NICKNAMES["daily" if seconds == DAY else "weekly"]
    raise ValueError(
        "cron cannot keep that interval even. "
        "Use 1, 2, 3, 4, 5, 6, 10, 12, 15, 20 or 30m, 1, 2, 3, 4, 6, 8 or 12h, 1d or 1w."
    )


def _weekdays(text: str) -> str:
    if group := {"daily": "*", "day": "*", "weekday": "1-5", "weekend": "0,6"}.get(text.removesuffix("s")):
        return group
    days: list[int] = []
    for span in re.split(r",? and |, ?| ", re.sub(r" to | ?- ?", "-", text)):
        first, dash, last = span.partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        days += [(start + later) % 7 for later in range((end - start) % 7 + 1)]
    return ",".join(map(str, days))


def _weekday(word: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 3 and f"{day}s".startswith(word):
            return number
    raise ValueError(f'"{word}" is not a day. {_FORMS}')
