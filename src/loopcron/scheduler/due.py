"""Whether a firing has a due time to handle, and when an entry's life ends. Decisions only: the time is given."""

from itertools import islice, takewhile
from typing import NamedTuple

from loopcron.entry import Entry
from loopcron.outcomes import Outcome
from loopcron.state.snapshot import EntryEnd, Progress, Snapshot
from loopcron.util.text import count
from loopcron.util.times import DAY, HOUR, MINUTE, zone_named

GRACE = 3 * MINUTE
"""A scheduler may start this late and still be on time."""
MOST_COUNTED = 5000
_KEPT_AHEAD = 50


class Plan(NamedTuple):
    missed: list[float]
    """Due times that will not be caught up: of more than MOST_COUNTED, the first ones and the last."""
    due: float | None
    upcoming: list[float]

    @property
    def passed(self) -> list[float]:
        return [*self.missed, self.due] if self.due else self.missed

    @property
    def uncounted(self) -> bool:
        """More may have been missed than `missed` holds."""
        return len(self.missed) > MOST_COUNTED


def plan(entry: Entry, progress: Progress, now: float) -> Plan:
    known = [due for due in progress.upcoming if due > progress.handled]
    if not known or known[-1] <= now:
        known = _due_times(entry, progress.handled, now)
    passed = [due for due in known if due <= now]
    upcoming = known[len(passed) :]
    if passed and now - passed[-1] <= lateness_allowed(entry, passed[-1], upcoming[0]):
        return Plan(passed[:-1], passed[-1], upcoming)
    return Plan(passed, None, upcoming)


def lateness_allowed(entry: Entry, due: float, following: float) -> float:
    """GRACE comes on top, or the wake an hour later would be a second too late for `--catch-up 1h`."""
    return GRACE + (max((following - due) / 2, HOUR) if entry.catch_up is None else entry.catch_up)


def _due_times(entry: Entry, handled: float, now: float) -> list[float]:
    from loopcron.scheduler import schedule  # most firings know their next due times already

    parsed = schedule.parse(entry.schedule)
    zone = zone_named(entry.timezone)
    assert zone
    passed = list(islice(takewhile(lambda due: due <= now, parsed.times(handled, zone)), MOST_COUNTED + 2))
    latest = parsed.latest(now, zone) if len(passed) == MOST_COUNTED + 2 else None
    if latest:
        passed[-2:] = parsed.latest(latest - 1, zone) or passed[-2], latest
    ahead = parsed.times(max(now, handled), zone)
    # No further than a few weeks, so that new time zone rules are soon picked up.
    return [*passed, next(ahead), *takewhile(lambda due: due < now + 21 * DAY, islice(ahead, _KEPT_AHEAD))]


def expiry(entry: Entry, progress: Progress) -> float | None:
    """None while it waits for a person."""
    if entry.expires_at is None or progress.waiting_since is not None:
        return None
    return entry.expires_at + progress.waited


def expired(entry: Entry, progress: Progress, now: float) -> bool:
    end = expiry(entry, progress)
    return end is not None and now > end


def out_of_runs(entry: Entry, progress: Progress) -> bool:
    return entry.max_runs is not None and progress.runs >= entry.max_runs


def ending(entry: Entry, progress: Progress, settled: Outcome | None = None) -> EntryEnd | None:
    """Why the entry is over, if it is. `settled` is the outcome of a run that has just settled the loop."""
    if settled and entry.until == "settled":
        return EntryEnd(f"settled: {settled}", settled=True)
    if entry.max_runs and out_of_runs(entry, progress):
        return ended_by(f"used its {count(entry.max_runs, 'run')}", unmet=settled != "met")
    return None


def ended_by(limit: str, *, unmet: bool) -> EntryEnd:
    return EntryEnd(f"{limit} with the goal unmet" if unmet else limit, unmet=unmet)


def note_quiet(entry: Entry, state: Snapshot, now: float) -> None:
    """Note until when a firing can end at once, which `wake.quiet` reads."""
    progress = state.progress
    not_before = min(state.not_before, now + HOUR)  # the due times that a long wait costs are reported as they pass
    if progress.answered_for is not None:
        until = not_before
    elif progress.upcoming and not progress.ending:
        until = max(progress.upcoming[0], not_before)
    else:
        until = 0
    progress.quiet_from = now - GRACE
    progress.quiet_until = min(until, expiry(entry, progress) or until)
