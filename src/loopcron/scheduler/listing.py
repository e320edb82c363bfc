"""`list`: loopcron's records, compared with what each scheduler holds."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loopcron import backend
from loopcron.alerts import outbox
from loopcron.entry import Entry, Pause
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.outcomes import POSTPONED
from loopcron.scheduler import due, schedule
from loopcron.state import entries, owner, remote, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import naming, one_line, some
from loopcron.util.times import HOUR, iso, zone_named

State = Literal[
    "ok", "failing", "overdue", "paused", "waiting", "missing", "stale", "hung", "ended", "stray", "unknown"
]
Finding = tuple[State, str | None]
Held = set[str] | LoopcronError
_UNTROUBLED = ("met", *POSTPONED)


class EntryRow(NamedTuple):
    id: str
    state: State
    detail: str | None
    """Why it is in that state, and what to do about it."""
    backend: str | None = None
    entry: Entry | None = None
    next: float | None = None
    snapshot: Snapshot | None = None
    unsent: str | None = None
    """Why an alert has not reached the user."""

    @property
    def name(self) -> str:
        return _name(self.entry.loop) if self.entry else self.id

    def as_json(self, now: float) -> dict[str, Any]:
        entry, last = self.entry, self.snapshot.last if self.snapshot else None
        zone = zone_named(entry.timezone) if entry else None
        waited = self.snapshot.progress_of(entry).waited if self.snapshot and entry else 0
        return {
            "id": self.id,
            "name": self.name,
            **{key: getattr(entry, key, None) for key in ("loop", "schedule", "timezone", "until", "max_runs")},
            "backend": self.backend,
            "state": self.state,
            "detail": self.detail,
            "unsent": self.unsent,
            "next": iso(self.next, zone) if self.next else None,
            "expires": iso(entry.expires_at + waited, zone) if entry and entry.expires_at else None,
            "last_outcome": last.outcome if last else None,
            "last_run": iso(last.ended, zone) if last else None,
            "usd_24h": round(self.snapshot.usd_today(now), 6) if self.snapshot else None,
        }


def rows(
    home: Path, now: float, *, ended: bool = False, only: str | None = None, id: str | None = None
) -> list[EntryRow]:
    """A remote backend is asked only if it has a live entry, or is the `only` one wanted."""
    held: dict[tuple[str, str], Held] = {}

    def ask(name: str, program: str = "") -> Held:
        if (name, program) not in held:
            held[name, program] = backend.held_by(name, home, program)
        return held[name, program]

    def holds(entry: Entry) -> Held:
        if entry.place == "local":
            return ask(entry.backend)
        return set() if entry.ended and not only else ask(entry.backend, entry.scheduler)

    for name in [only] if only else backend.LOCAL:
        if isinstance(problem := ask(name), LoopcronError) and only:
            raise problem
    found = [
        row
        for folder in ([StateDir(home, id)] if id else StateDir.all(home))
        if (row := row_of(folder, holds, now, only))
    ]
    known = {(row.backend, row.id) for row in found}
    damaged = {row.id for row in found if row.backend is None}
    installed = {(name, each) for (name, _), ids in held.items() if isinstance(ids, set) for each in ids - damaged}
    for name, stray in installed - known:
        if id in (None, stray):
            why = f"{name} holds it, but has no record for it. `loopcron remove {stray}`"
            found.append(EntryRow(stray, "stray", why, name))
    return sorted((row for row in found if ended or row.state != "ended"), key=lambda row: (row.name, row.id))


def row_of(folder: StateDir, holds: Callable[[Entry], Held], now: float, only: str | None = None) -> EntryRow | None:
    try:
        entry = entries.load(folder)
    except LoopcronError as problem:
        return EntryRow(folder.id, "failing", str(problem))
    if entry is None or only not in (None, entry.backend):
        return None
    try:
        if entry.place != "remote":
            return _row(_Facts(folder, folder, entry, now), holds(entry))
        with remote.view(folder) as state:
            entry = entries.load(folder) or entry  # looking may have shown that it has ended
            return _row(_Facts(folder, state, entry, now), holds(entry))
    except LoopcronError as problem:
        unreachable = entry.place == "remote" and isinstance(holds(entry), LoopcronError)
        return EntryRow(entry.id, "unknown" if unreachable else "failing", str(problem), entry.backend, entry)


class _Facts:
    def __init__(self, folder: StateDir, state: StateDir, entry: Entry, now: float) -> None:
        self.folder, self.state, self.entry, self.now = folder, state, entry, now
        self.snapshot: Snapshot = snapshot.load(state)
        self.pause: Pause = entries.pause_of(state)
        box = outbox.load(state)
        self.trouble = box.trouble if box.entry == entry.created else None
        self.unsent = f"A message could not be sent. {box.unsent}" if box.unsent and not entry.ended else None
        self.progress = self.snapshot.progress_of(entry)
        self.progress.handled = max(self.progress.handled, self.pause.since)

    def due_after(self, instant: float) -> float:
        known = (each for each in self.progress.upcoming if each > instant)
        return next(known, None) or _worked_out(self.entry.schedule, self.entry.timezone, instant // 60 * 60)


def _row(facts: _Facts, held: Held) -> EntryRow:
    entry = facts.entry
    state, why = _ended(entry, held) or _missing(entry, held) or _paused(facts) or _stale(facts) or _health(facts)
    following = None if entry.ended or facts.progress.ending or facts.pause.paused else facts.due_after(facts.now)
    if following and due.expired(entry, facts.progress, following):
        following = None
    detail = why and naming(why, entry.id)
    return EntryRow(entry.id, state, detail, entry.backend, entry, following, facts.snapshot, facts.unsent)


def _ended(entry: Entry, held: Held) -> Finding | None:
    if entry.ended and isinstance(held, set) and entry.id in held:
        return "stray", f"It has ended, but is installed. `loopcron remove {entry.id}`"
    return ("ended", entry.ended) if entry.ended else None


def _missing(entry: Entry, held: Held) -> Finding | None:
    if isinstance(held, LoopcronError):
        return "unknown", str(held)
    if entry.place == "local" and not os.path.exists(entry.loop):
        return "missing", f"{entry.loop} is gone. If it moved, add it there. Then `loopcron remove {entry.id}`"
    if entry.place == "local" and not os.path.exists(entry.command[0]):
        return "missing", f"{entry.command[0]}, which its firings run, is gone. `loopcron doctor --fix`"
    if entry.id not in held:
        return "missing", f"It is no longer in {entry.backend}. `loopcron doctor --fix`"
    return None


def _paused(facts: _Facts) -> Finding | None:
    return ("paused", f"{facts.pause.reason}. `loopcron resume {facts.entry.id}`") if facts.pause.paused else None


def _stale(facts: _Facts) -> Finding | None:
    why = facts.entry.place == "remote" and staleness(facts.folder, facts.entry)
    if not why:
        return None
    state, trouble = _health(facts)
    return "stale", why + (f" It is also {state}: {trouble}" if trouble else "")


def staleness(folder: StateDir, entry: Entry) -> str | None:
    """How a remote entry differs from the files here."""
    from loopcron import config

    try:
        loop = config.load(Path(entry.loop))
        edited = remote.backend_of(entry).edited(folder, loop)
    except (LoopcronError, OSError) as problem:
        return f"{entry.backend} runs the loop as it was added, but here: {problem}"
    names = some(os.path.relpath(path, loop.workspace) for path in edited)
    return f"{entry.backend} lacks your edits to {names}. Run the same `loopcron add` again." if edited else None


def _health(facts: _Facts) -> Finding:
    entry, last = facts.entry, facts.snapshot.last
    if last and last.ended < entry.created and last.outcome in ("blocked", "error"):
        last = None  # `add` has since tried the keys, the programs and the file
    if isinstance(facts.state, remote.RemoteCopy):
        running = bool(facts.state.holder and facts.state.holder.alive)
    elif (holder := owner.current(facts.state)) and holder.hung:
        return "hung", f"Process {holder.pid} has no heartbeat. `loopcron stop {entry.id}`"
    else:
        running = holder is not None
    if facts.progress.ending:
        why = facts.progress.ending.text
        return "waiting", f"It is over ({why}), and removes itself once its last messages are out."
    explained = running or (last and last.outcome in ("waiting", "blocked"))
    if not explained and facts.due_after(facts.progress.handled) < facts.now - HOUR - due.GRACE:
        why = last.why.full() if last and last.outcome == "deferred" else f"Is {entry.backend} running?"
        return "overdue", f"A due time passed over an hour ago and has not been handled. {why}"
    if last and last.outcome not in _UNTROUBLED:
        return "waiting" if last.outcome == "waiting" else "failing", one_line(last.why.verdict_first(), 400)
    if facts.trouble and not facts.trouble.fixed_by(last):  # a miss, say, or a failure before any run began
        return "waiting" if facts.trouble.kind == "waiting" else "failing", facts.trouble.headline
    return ("failing", facts.unsent) if facts.unsent else ("ok", None)


@cache
def _name(loop: str) -> str:
    return name_of(Path(loop))


@cache
def _worked_out(text: str, timezone: str, after: float) -> float:
    zone = zone_named(timezone)
    assert zone
    return next(schedule.parse(text).times(after, zone))
