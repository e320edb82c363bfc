"""`list`: loopcron's records, compared with what each scheduler holds."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loopcron import backend
from loopcron.alerts import outbox
from loopcron.backend import Held
from loopcron.entry import BY_PERSON, Entry
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.outcomes import POSTPONED
from loopcron.scheduler import due, schedule
from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.state.store import LoopStore, store_of
from loopcron.util.text import naming, one_line
from loopcron.util.times import HOUR, iso, zone_named

State = Literal[
    "ok", "failing", "overdue", "paused", "waiting", "missing", "stale", "hung", "ended", "stray", "unknown"
]
_UNTROUBLED = ("met", *POSTPONED)


class Health(NamedTuple):
    state: State
    why: str = ""
    advice: str = ""
    harmless: bool = False
    """It is worth knowing, but nothing has gone wrong."""


class EntryRow(NamedTuple):
    id: str
    health: Health
    backend: str | None = None
    entry: Entry | None = None
    next: float | None = None
    snapshot: Snapshot | None = None
    unsent: str | None = None
    """Why an alert has not reached the user."""

    @property
    def state(self) -> State:
        return self.health.state

    @property
    def detail(self) -> str | None:
        """Why it is in that state, and what to do about it."""
        text = " ".join(filter(None, (self.health.why, self.health.advice)))
        return naming(text, self.id) if text else None

    @property
    def name(self) -> str:
        return _name(self.entry.loop) if self.entry else self.id

    def as_json(self, now: float) -> dict[str, Any]:
        entry = self.entry
        last = self.snapshot.last if self.snapshot else None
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

    for name in [only] if only else backend.LOCAL:
        answer = ask(name)
        if only and isinstance(answer, LoopcronError):
            raise answer
    folders = [StateDir(home, id)] if id else StateDir.all(home)
    found = list(filter(None, (row_of(folder, now, ask, only) for folder in folders)))
    known = {(row.backend, row.id) for row in found}
    damaged = {row.id for row in found if row.backend is None}
    installed = {(name, each) for (name, _), ids in held.items() if isinstance(ids, set) for each in ids - damaged}
    for name, stray in installed - known:
        if id in (None, stray):
            health = Health("stray", f"{name} holds it, but has no record for it.", f"`loopcron remove {stray}`")
            found.append(EntryRow(stray, health, name))
    return sorted((row for row in found if ended or row.state != "ended"), key=lambda row: (row.name, row.id))


def row_of(
    folder: StateDir, now: float, ask: Callable[[str, str], Held] | None = None, only: str | None = None
) -> EntryRow | None:
    """Without `ask`, its scheduler is taken to hold it."""
    try:
        entry = entries.load(folder)
    except LoopcronError as problem:
        return EntryRow(folder.id, Health("failing", problem.why.summary, problem.why.advice))
    if entry is None or only not in (None, entry.backend):
        return None
    store = store_of(folder, entry)

    def held() -> Held:
        return store.held(ask, insist=bool(only)) if ask else {folder.id}

    try:
        with store.view() as state:
            return _Examination(store, state, now).row(held())
    except LoopcronError as problem:
        unreachable = not store.fires_here and isinstance(held(), LoopcronError)
        return EntryRow(entry.id, Health("unknown" if unreachable else "failing", str(problem)), entry.backend, entry)


class _Examination:
    def __init__(self, store: LoopStore, state: StateDir, now: float) -> None:
        self.store = store
        self.state = state
        self.now = now
        self.entry = entry = store.entry
        self.snapshot = snapshot.load(state)
        self.pause = entries.pause_of(state)
        box = outbox.load(state)
        self.trouble = box.trouble if box.entry == entry.created else None
        self.unsent = f"A message could not be sent. {box.unsent}" if box.unsent and not entry.ended else None
        self.progress = self.snapshot.progress_of(entry)
        self.progress.handled = max(self.progress.handled, self.pause.since)

    def row(self, held: Held) -> EntryRow:
        entry = self.entry
        health = self._health(held)
        following = None if entry.ended or self.progress.ending or self.pause.paused else self._due_after(self.now)
        if following and due.expired(entry, self.progress, following):
            following = None
        return EntryRow(entry.id, health, entry.backend, entry, following, self.snapshot, self.unsent)

    def _health(self, held: Held) -> Health:
        entry = self.entry
        if entry.ended and isinstance(held, set) and entry.id in held:
            return Health("stray", "It has ended, but is installed.", f"`loopcron remove {entry.id}`")
        if entry.ended:
            return Health("ended", entry.ended)
        if isinstance(held, LoopcronError):
            return Health("unknown", str(held))
        if gone := self.store.missing():
            return Health("missing", gone.summary, gone.advice)
        if entry.id not in held:
            return Health("missing", f"It is no longer in {entry.backend}.", "`loopcron doctor --fix`")
        if self.pause.paused:
            reason = self.pause.reason
            return Health("paused", f"{reason}.", f"`loopcron resume {entry.id}`", harmless=reason == BY_PERSON)
        runs = self._health_of_runs()
        if stale := self.store.staleness():
            also = f"It is also {runs.state}: {runs.why}" if runs.why else ""
            return Health("stale", stale, also, harmless=not also)
        return runs

    def _health_of_runs(self) -> Health:
        entry = self.entry
        last = self.snapshot.last
        if last and last.ended < entry.created and last.outcome in ("blocked", "error"):
            last = None  # `add` has since tried the keys, the programs and the file
        running = self.store.running(self.state)
        if running and running.hung:
            return Health("hung", f"Process {running.pid} has no heartbeat.", f"`loopcron stop {entry.id}`")
        if ending := self.progress.ending:
            return Health("waiting", f"It is over ({ending.text}), and removes itself once its last messages are out.")
        explained = running or (last and last.outcome in ("waiting", "blocked"))
        if not explained and self._due_after(self.progress.handled) < self.now - HOUR - due.GRACE:
            why = last.why.full() if last and last.outcome == "deferred" else f"Is {entry.backend} running?"
            return Health("overdue", f"A due time passed over an hour ago and has not been handled. {why}")
        if last and last.outcome not in _UNTROUBLED:
            state: State = "waiting" if last.outcome == "waiting" else "failing"
            return Health(state, one_line(last.why.verdict_first(), 400))
        if self.trouble and not self.trouble.fixed_by(last):  # a miss, say, or a failure before any run began
            return Health("waiting" if self.trouble.kind == "waiting" else "failing", self.trouble.headline)
        return Health("failing", self.unsent) if self.unsent else Health("ok")

    def _due_after(self, instant: float) -> float:
        known = (each for each in self.progress.upcoming if each > instant)
        return next(known, None) or _next_due(self.entry.schedule, self.entry.timezone, instant // 60 * 60)


@cache
def _name(loop: str) -> str:
    return name_of(Path(loop))


@cache
def _next_due(text: str, timezone: str, after: float) -> float:
    zone = zone_named(timezone)
    assert zone
    return next(schedule.parse(text).times(after, zone))
