"""Durations as people write them, and instants as JSON shows them."""

import re
import time
from datetime import UTC, datetime, tzinfo

from loopcron.errors import LoopcronError

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST = 3650 * DAY
LOCALTIME = "/etc/localtime"

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,12})?)\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Seconds in "90s", "5m", "1h 30m" or "7 days"."""
    words = text.strip().lower()
    parts = re.findall(_PART, words) if re.fullmatch(f"(?:{_PART})+", words) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise LoopcronError(f'"{text}" is not a duration. Write a number and a unit, such as 90s, 5m, 2h or 7d.')
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not 0 < seconds <= LONGEST:
        raise LoopcronError(f'"{text}" is out of range. A duration is more than zero and at most 3650d.')
    return seconds


def duration(seconds: float) -> str:
    """The two largest units: "45s", "5m", "1h 30m"."""
    parts: list[str] = []
    left = round(seconds)
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", 1)):
        number, left = divmod(left, size)
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return " ".join(parts[:2]).strip() or f"{seconds:.1g}s"


def zone_named(name: str | None) -> tzinfo | None:
    """None stands for the machine's own zone."""
    if name is None:
        return None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        import difflib

        names = sorted(zoneinfo.available_timezones())
        known = {key.rpartition("/")[2].lower(): key for key in names} | {key.lower(): key for key in names}
        close = difflib.get_close_matches(name.lower(), known, n=1)
        hint = f'Did you mean "{known[close[0]]}"?' if close else "Use a name such as Europe/Berlin or UTC."
        raise LoopcronError(f'There is no time zone "{name}". {hint}') from None


def local(instant: float, zone: tzinfo | None = None) -> datetime:
    return datetime.fromtimestamp(instant, zone) if zone else datetime.fromtimestamp(instant).astimezone()


def iso(instant: float, zone: tzinfo | None = None) -> str:
    return local(instant, zone).isoformat(timespec="seconds")


def user_zone_name() -> str:
    """The zone that the user's own programs show, which `TZ` may set."""
    import warnings

    import tzlocal

    with warnings.catch_warnings(action="ignore"):
        try:
            name = tzlocal.get_localzone_name() or "UTC"
        except (LookupError, ValueError, OSError) as problem:
            raise LoopcronError(f"The machine's time zone is not clear ({problem}). Name one with --tz.") from None
    # A copied /etc/localtime, or a TZ such as CET-1CEST, has no name, and tzlocal then gives some other zone's.
    for instant in (time.time() + season * 91 * DAY for season in range(4)):
        shown = local(instant)
        if shown.utcoffset() != local(instant, zone_named(name)).utcoffset():
            raise LoopcronError(
                f"The machine's time zone ({shown:%Z, %z}) has no name that can be stored. Name one with --tz, such "
                "as Europe/Berlin."
            )
    return name


def machine_zone() -> tzinfo:
    """The zone that cron and launchd use, whatever `TZ` says in this shell."""
    import zoneinfo

    try:
        with open(LOCALTIME, "rb") as file:
            return zoneinfo.ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return UTC  # as the C library assumes
