"""What a run reports as it goes. `run --json` prints these, and the run's log keeps them."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from loopcron.outcomes import Cause, Explanation, Outcome

Who = Literal["worker", "judge"]


class Verdict(NamedTuple):
    ok: bool
    impossible: bool
    reason: str
    by: Literal["checks", "judge", "person"] = "judge"
    replayed: bool = False


class Started(NamedTuple):
    run: str
    loop: str
    date: str


class Defined(NamedTuple):
    """The hash of the loop as the run has it. Another follows if the user edits the loop meanwhile."""

    hash: str


class StageStarted(NamedTuple):
    """Only in a loop with several."""

    stage: str
    number: int
    of: int


class RoundStarted(NamedTuple):
    round: int
    of: int
    stage: str


class Text(NamedTuple):
    """A piece of what a model is saying."""

    who: Who
    text: str


class ToolUsed(NamedTuple):
    who: Who
    tool: str
    subject: str


class ToolAnswered(NamedTuple):
    """The start of a tool's result. For a replayed verdict these come with no `ToolUsed` before them."""

    who: Who
    tool: str
    subject: str
    failed: bool
    result: str


class Replayed(NamedTuple):
    """A verdict stands without a model being asked."""

    saved_usd: float
    """What it cost when the model gave it."""


class Spent(NamedTuple):
    who: Who
    model: str
    usd: float
    run_usd: float
    input_tokens: int
    output_tokens: int
    estimated: bool
    """The reply broke off, so the worst case was charged."""


class HandedOff(NamedTuple):
    round: int
    note: str
    cut: str | None
    changes: list[str]
    cut_by: Cause = "other"
    gave_up: str = ""
    """The worker's reason, if it did."""


class Checked(NamedTuple):
    command: str
    ok: bool
    detail: str
    output: str
    timed_out: bool = False
    offline: bool = False
    """It failed in a sandbox without a network."""


class WorkFinding(NamedTuple):
    """Something in the work that may be a shortcut. It was found without a model."""

    kind: str
    file: str
    line: int
    """0 if it is about no one line."""
    text: str
    serious: bool

    @property
    def described(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.text}" if place else self.text


class Voted(NamedTuple):
    """One judge of several. The gate's own verdict follows."""

    judge: str
    ok: bool
    impossible: bool
    reason: str
    replayed: bool


class Reviewed(NamedTuple):
    """A reviewer's note, which decides nothing."""

    reviewer: str
    note: str


class Judged(NamedTuple):
    round: int
    ok: bool
    impossible: bool
    reason: str
    by: str
    replayed: bool


class Scrubbed(NamedTuple):
    """A secret was caught on its way out. `name` says which, never its value."""

    name: str


class Notice(NamedTuple):
    text: str


class Exit(NamedTuple):
    outcome: Outcome
    reason: str
    rounds: int = 0
    usd: float | None = 0.0
    """None when a command agent ran, since its cost is unknown."""
    not_before: str | None = None
    why: Explanation = Explanation("")
    """The parts from which `reason` is worded."""

    @classmethod
    def of(cls, outcome: Outcome, why: Explanation) -> "Exit":
        return cls(outcome, why.full(), why=why)

    def reworded(self, change: Callable[[str], str]) -> "Exit":
        why = self.why.mapped(change)
        return self._replace(reason=why.full(), why=why)


Event = (
    Started
    | Defined
    | StageStarted
    | RoundStarted
    | Text
    | ToolUsed
    | ToolAnswered
    | Replayed
    | Spent
    | HandedOff
    | Checked
    | WorkFinding
    | Voted
    | Reviewed
    | Judged
    | Scrubbed
    | Notice
    | Exit
)
Emit = Callable[[Event], None]

TYPES: dict[type, str] = {
    Started: "start",
    Defined: "definition",
    StageStarted: "stage",
    RoundStarted: "round",
    Text: "text",
    ToolUsed: "tool",
    ToolAnswered: "result",
    Replayed: "replay",
    Spent: "spend",
    HandedOff: "handoff",
    Checked: "check",
    WorkFinding: "finding",
    Voted: "vote",
    Reviewed: "review",
    Judged: "verdict",
    Scrubbed: "scrubbed",
    Notice: "notice",
    Exit: "exit",
}


def as_json(event: Event) -> dict[str, Any]:
    values = {"type": TYPES[type(event)], **event._asdict()}
    return values | {"why": event.why._asdict()} if isinstance(event, Exit) else values
