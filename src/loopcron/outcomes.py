"""How a run can end: the one table of outcomes, and the one place where an ending is put into words."""

from collections.abc import Callable
from typing import Literal, NamedTuple

Outcome = Literal[
    "met",
    "error",
    "impossible",
    "budget",
    "rounds",
    "stalled",
    "waiting",
    "blocked",
    "busy",
    "deferred",
    "yielded",
    "cancelled",
]

_TABLE: dict[Outcome, tuple[int, str]] = {  # the exit code, and the group
    "met": (0, "settled"),
    "impossible": (2, "settled"),
    "error": (1, "unmet"),
    "budget": (3, "unmet"),
    "rounds": (4, "unmet"),
    "stalled": (5, "unmet"),
    "waiting": (6, "held"),
    "blocked": (6, "held"),
    "busy": (75, "postponed"),
    "deferred": (75, "postponed"),
    "yielded": (75, "postponed"),
    "cancelled": (130, "postponed"),
}


def _in_group(name: str) -> tuple[Outcome, ...]:
    return tuple(outcome for outcome, (_, group) in _TABLE.items() if group == name)


EXIT_CODES = {outcome: code for outcome, (code, _) in _TABLE.items()}
SETTLED = _in_group("settled")
"""The gate gave its final verdict."""
UNMET = _in_group("unmet")
"""The attempt is over, and the goal does not hold."""
HELD = _in_group("held")
"""A person has to act before the run can go on."""
POSTPONED = _in_group("postponed")
"""The run goes on later by itself, so nobody is alerted."""
RETRIED = (*HELD, *POSTPONED)
"""The next wake tries the same due time again."""

Limit = Literal["rounds", "revisions", "usd", "usd_per_day", "tokens", "time", "timeout", "steps"]
Cause = Literal[Limit, "no_progress", "gave_up", "question", "protected_files", "loop_file", "agent", "other"]
"""What ended a run or a round. A limit is named by its key in the loop file."""


class Explanation(NamedTuple):
    """Why a run ended. Code decides by `cause`; the other fields are sentences for people."""

    summary: str
    advice: str = ""
    cause: Cause = "other"
    verdict: str = ""
    """The gate's last objection, if a limit ended the run."""

    def brief(self) -> str:
        """For a place that shows the verdict by itself."""
        return f"{self.summary} {self.advice}".strip()

    def full(self) -> str:
        return f"{self.brief()} Last verdict: {self.verdict}" if self.verdict else self.brief()

    def verdict_first(self) -> str:
        """For an alert or a table, where only the start may be read."""
        return f"{self.verdict.rstrip('.')}.\n\n{self.brief()}" if self.verdict else self.brief()

    def mapped(self, change: Callable[[str], str]) -> "Explanation":
        """With `change` applied to each of its texts."""
        return Explanation(change(self.summary), change(self.advice), self.cause, change(self.verdict))


class Ending(NamedTuple):
    outcome: Outcome
    why: Explanation
    wait: float = 0
    """If set, the fault is not the loop's, and the due time is tried again after this many seconds."""


class Cutoff(NamedTuple):
    """Why an agent did not finish its round."""

    text: str
    """Completes the sentence "It was cut off: ..."."""
    cause: Cause = "other"


OUT_OF_BUDGET = Cutoff("it reached the spending limit", "usd")


def verdict_word(*, ok: bool, impossible: bool) -> str:
    if ok:
        return "ok"
    return "impossible" if impossible else "not yet"
