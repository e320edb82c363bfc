"""A line of history as a typed value."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from loopcron.outcomes import HELD, POSTPONED, UNMET
from loopcron.state import migrations
from loopcron.util.log import debug
from loopcron.util.text import count, dollars

Mark = Literal["worked", "held", "recovered", "failed", "waiting", "missed", "skipped", "running", "note"]

_MARKS: dict[str, Mark] = {
    **dict.fromkeys((*UNMET, "impossible", "crash"), "failed"),
    **dict.fromkeys(HELD, "waiting"),
    **dict.fromkeys((*POSTPONED, "skipped", "paused"), "skipped"),
    "missed": "missed",
    "running": "running",
}
_REASONS = {
    "crash": "The process was killed before it reached an outcome.",
    "clock": "The clock was set back by more than a day.",
}


class Line(NamedTuple):
    kind: str
    started: datetime
    reason: str = ""
    ended: datetime | None = None
    due: datetime | None = None
    run: str | None = None
    outcome: str | None = None
    rounds: int = 0
    usd: float | None = 0.0
    """None if some of the cost is unknown."""
    metered_usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    replays: int = 0
    saved_usd: float = 0.0
    definition: str | None = None
    not_before: datetime | None = None
    times: int = 0
    """How many due times, or summed runs, it stands for."""
    at_least: bool = False
    cause: str | None = None
    """What ended a run: an `outcomes.Cause`."""
    unmet: bool = False
    """An entry ended with its goal unmet."""

    @property
    def word(self) -> str:
        return self.outcome or self.kind

    @property
    def runs(self) -> int:
        return self.times if self.kind == "runs" else int(self.run is not None)

    @property
    def no_op(self) -> bool:
        return self.outcome == "met" and not self.rounds

    @property
    def mark(self) -> Mark:
        if self.outcome == "met":
            return "worked" if self.rounds else "held"
        if self.unmet:
            return "failed"
        return _MARKS.get(self.word, "note")

    @property
    def day(self) -> date:
        """A run that was caught up after midnight belongs to the day on which it was due."""
        return (self.due or self.started).date()

    @property
    def work(self) -> str:
        if self.no_op:
            return "no-op"
        return count(self.rounds, "round") if self.rounds else ""

    @property
    def cost(self) -> str:
        if self.usd is None:
            return f"{dollars(self.metered_usd)}+?" if self.metered_usd else "unknown"
        return dollars(self.usd) if self.usd or self.outcome else ""

    @property
    def description(self) -> str:
        if self.kind == "runs":
            return f"{count(self.times, 'run')} of that day, summed up when their lines were pruned."
        if self.times > 1 and self.ended:
            times = f"{'At least ' if self.at_least else ''}{self.times:,} due times"
            return f"{times}, to {self.ended:%Y-%m-%d %H:%M}: {self.reason}"
        return f"(replayed) {self.reason}" if self.replays and self.no_op else self.reason

    def as_json(self) -> dict[str, Any]:
        values = {name: v.isoformat() if isinstance(v, datetime) else v for name, v in self._asdict().items()}
        values["count"] = values.pop("times")
        return {**values, "no_op": self.no_op}


def typed(records: Iterable[dict[str, Any]]) -> Iterator[Line]:
    """Damaged records are skipped."""
    for record in records:
        try:
            yield _line(record)
        except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as problem:
            debug("skipped a damaged history line: %s", type(problem).__name__)


def _line(record: dict[str, Any]) -> Line:
    migrations.upgrade_line(record)
    get = record.get
    kind = str(record["kind"])
    metered = _amount(get("metered_usd", 0))
    usd = get("usd", metered)
    reason = str(get("reason") or _REASONS.get(kind, ""))
    if kind == "alert":
        kind = "sent" if get("sent") else "unsent"
        reason = f"{get('about')}, to {get('to')}. {reason}".strip()
    return Line(
        kind=kind,
        started=_instant(record["started"]),
        reason=reason,
        run=str(int(record["run"])) if kind == "run" or get("run") else None,
        outcome=str(record["outcome"]) if kind in ("run", "runs") else None,
        rounds=int(get("rounds", 0)),
        usd=None if usd is None else _amount(usd),
        metered_usd=metered,
        input_tokens=int(get("input_tokens", 0)),
        output_tokens=int(get("output_tokens", 0)),
        replays=int(get("replays", 0)),
        saved_usd=_amount(get("saved_usd", 0)),
        definition=str(record["definition"]) if get("definition") else None,
        ended=_instant(record["ended"]) if get("ended") else None,
        due=_instant(record["due"]) if get("due") else None,
        not_before=_instant(record["not_before"]) if get("not_before") else None,
        times=int(get("count", 0)),
        at_least=bool(get("at_least")),
        cause=str(record["cause"]) if kind == "run" else None,
        unmet=bool(get("unmet")),
    )


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(text)
    return moment


def _amount(value: float) -> float:
    if not 0 <= value < 1e11:
        raise ValueError(value)
    return value
