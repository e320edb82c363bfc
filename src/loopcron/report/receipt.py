"""A run's receipt: its line in history, with its log sorted into rounds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, cast

from loopcron import events
from loopcron.errors import LoopcronError
from loopcron.events import Event
from loopcron.outcomes import Cause, Explanation
from loopcron.report.chores import Chore
from loopcron.report.lines import Line
from loopcron.state import definitions, files, history, migrations

_KINDS = {name: kind for kind, name in events.TYPES.items()}
_OPENS_A_GATE = (events.Checked, events.ToolUsed, events.ToolAnswered, events.Voted, events.Judged, events.Spent)
_NEXT = {
    "error": "Mend what the reason names, then `{again}`. `loopcron doctor` checks the set-up.",
    "impossible": "Change the goal, or remove what stands in its way, then `loopcron run {loop} --fresh`.",
    "budget": "Do what the reason says. A raised limit applies at once, so you can then `{again}`.",
    "rounds": "Read the last verdict. Sharpen the prompts, or raise limits.rounds, then `loopcron run {loop}`.",
    "stalled": "Change the goal or the prompts, or try again: `loopcron run {loop} --fresh`.",
    "waiting": "It goes on once you have looked: `loopcron approve {loop}`.",
    "blocked": "Supply what the reason names, then `{again}`. `loopcron doctor` checks the set-up.",
    "running": "`loopcron logs {loop} --follow` shows it live, and `loopcron stop {loop}` ends it.",
    "crash": "The next run judges what this one left, and resumes. To start it now: `loopcron run {loop}`.",
}
_RESUMES = "The next run resumes. To start it now: `loopcron run {loop}`."


@dataclass
class ReceiptCall:
    tool: str
    subject: str
    failed: bool = False
    result: str | None = None


@dataclass
class ReceiptRound:
    """A worker's turn and the gate after it. Round 0 is a gate alone."""

    round: int = 0
    stage: str | None = None
    actions: list[ReceiptCall] = field(default_factory=list)
    note: str = ""
    cut: str | None = None
    cut_by: Cause = "other"
    gave_up: str = ""
    changes: list[str] | None = None
    checks: list[events.Checked] = field(default_factory=list)
    findings: list[events.WorkFinding] = field(default_factory=list)
    evidence: list[ReceiptCall] = field(default_factory=list)
    votes: list[events.Voted] = field(default_factory=list)
    reviews: list[events.Reviewed] = field(default_factory=list)
    verdict: events.Judged | None = None
    notices: list[str] = field(default_factory=list)
    usd: float = 0.0


@dataclass
class Usage:
    who: str
    model: str
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    estimated: bool = False


class Receipt(NamedTuple):
    chore: Chore
    line: Line
    rounds: list[ReceiptRound]
    usage: list[Usage]
    definitions: dict[str, dict[str, Any] | None]
    """By hash, in the order in which the run had them."""
    pruned: bool
    why: Explanation | None = None
    """From the run's log."""

    @property
    def limits(self) -> dict[str, Any] | None:
        definition = next(reversed(self.definitions.values()), None)
        return definition["limits"] if definition else None

    @property
    def advice(self) -> str:
        line = self.line
        loop = self.chore.handle
        changed = any(each.changes for each in self.rounds) and line.run in self.chore.undoable
        undo = f" `loopcron undo {loop} --run {line.run}` reverts its changes." if changed else ""
        if line.outcome == "met":
            return "Nothing. The goal held, so no worker was started." if line.no_op else "Nothing is needed." + undo
        later = f"A firing tries again after {line.not_before:%Y-%m-%d %H:%M}. " if line.not_before and line.due else ""
        # A plain run has this shell's key and PATH, so it could pass where the next firing still fails.
        scheduled = line.due and self.chore.entry and not self.chore.entry.ended
        again = f"loopcron run --entry {loop} --now" if scheduled else f"loopcron run {loop}"
        return later + _NEXT.get(line.word, _RESUMES).format(loop=loop, again=again) + undo

    def as_json(self) -> dict[str, Any]:
        earlier = dict(self.definitions)
        digest, definition = earlier.popitem() if earlier else (None, None)
        return {
            **row_json(self.chore, self.line),
            "log_pruned": self.pruned,
            "next": self.advice,
            "definition_hash": digest,
            "definition": definition,
            "earlier_definitions": earlier,
            "limits": self.limits,
            "by_round": files.plain(self.rounds),
            "usage": files.plain(self.usage),
        }


def row_json(chore: Chore, line: Line) -> dict[str, Any]:
    values = {"id": chore.id, "name": chore.name, "loop": chore.path and str(chore.path), **line.as_json()}
    values["definition_hash"] = values.pop("definition")
    return values


def event_from(record: dict[str, Any]) -> Event | None:
    """None if it is damaged."""
    try:
        migrations.upgrade_line(record)
        return cast(Event, files.decoder(_KINDS[record["type"]])(record))
    except (KeyError, TypeError, AttributeError):
        return None


def line_of(chore: Chore, run: str) -> Line:
    """`run` is a number, or "last"."""
    runs = (line for line in chore.lines() if line.run)
    last = next(runs, None)
    if not last:
        raise LoopcronError(f"{chore.name} has not run yet.")
    for line in chain([last], runs):
        if run in ("last", line.run):
            return line
    pruned = int(run) < int(last.run or 0)
    problem = f"Run {run} of {chore.name} is no longer in its history" if pruned else f"{chore.name} has no run {run}"
    raise LoopcronError(f"{problem}. The last is {last.run}; `loopcron history {chore.handle}` lists them.")


def receipt_of(chore: Chore, line: Line) -> Receipt:
    log = chore.log(line.run)
    logged = list(filter(None, map(event_from, history.lines(log)))) if log else []
    hashes = [event.hash for event in logged if isinstance(event, events.Defined)] or filter(None, [line.definition])
    why = next((event.why.mapped(chore.named) for event in logged if isinstance(event, events.Exit)), None)
    line = line._replace(reason=why.full() if why else chore.named(line.reason))
    defined = {digest: definitions.load(chore.state, digest) for digest in hashes}
    return Receipt(chore, line, list(_rounds(logged)), _usage(logged), defined, log is None, why)


def _rounds(logged: list[Event]) -> Iterator[ReceiptRound]:
    current = ReceiptRound()
    stage = None
    for event in logged:
        if isinstance(event, events.RoundStarted):
            yield current
            current = ReceiptRound(event.round, stage)
        elif current.verdict and isinstance(event, _OPENS_A_GATE):
            yield current
            current = ReceiptRound(0, stage)
        elif isinstance(event, events.StageStarted):
            stage = event.stage
            if not current.verdict:
                current.stage = stage
        _add(event, current)
    if current != ReceiptRound():
        yield current


def _add(event: Event, into: ReceiptRound) -> None:
    match event:
        case events.ToolUsed() | events.ToolAnswered():
            _add_call(event, into.actions if event.who == "worker" else into.evidence)
        case events.HandedOff():
            into.note = event.note
            into.changes = event.changes
            into.cut = event.cut
            into.cut_by = event.cut_by
            into.gave_up = event.gave_up
        case events.WorkFinding():
            into.findings.append(event)
        case events.Checked():
            into.checks.append(event)
        case events.Voted():
            into.votes.append(event)
        case events.Reviewed():
            into.reviews.append(event)
        case events.Judged():
            into.verdict = event
        case events.Spent():
            into.usd = round(into.usd + event.usd, 9)
        case events.Notice():
            into.notices.append(event.text)
        case events.Scrubbed():
            into.notices.append(f"The secret {event.name} was removed from text on its way out.")


def _add_call(event: events.ToolUsed | events.ToolAnswered, calls: list[ReceiptCall]) -> None:
    """An answer goes to the last such call that has none. A replayed verdict logs answers without their calls."""
    call = ReceiptCall(event.tool, event.subject)
    if isinstance(event, events.ToolUsed) or call not in reversed(calls):
        calls.append(call)
    if isinstance(event, events.ToolAnswered):
        call = next(each for each in reversed(calls) if each == call)
        call.failed = event.failed
        call.result = event.result


def _usage(logged: list[Event]) -> list[Usage]:
    found: dict[tuple[str, str], Usage] = {}
    for event in logged:
        if isinstance(event, events.Spent):
            usage = found.setdefault((event.who, event.model), Usage(event.who, event.model))
            usage.calls += 1
            usage.input_tokens += event.input_tokens
            usage.output_tokens += event.output_tokens
            usage.usd = round(usage.usd + event.usd, 9)
            usage.estimated |= event.estimated
    return list(found.values())
