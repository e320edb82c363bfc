"""When two failures are the same one, so that it is alerted once."""

import re

from loopcron.events import Exit
from loopcron.outcomes import Outcome
from loopcron.state.snapshot import Snapshot

OUT_OF_ROUNDS: tuple[Outcome, ...] = ("rounds", "stalled")
"""These two differ only in which limit was reached first."""

_A_MODELS_WORDS = r"(?s)(?:\nThe judge adds:|It printed:).*"
_STATUS = r"(?i:\b(?:exit|status|code|error|errno|http)\W{1,3}\d{1,3}\b)"
_INCIDENTAL = (
    r"/tmp/\S+|\b(?=[a-f-]*\d)[0-9a-f-]{7,}\b|\b0x[0-9a-f]+|\d+|\[\.\.\. .*? cut \.\.\.\]|\s+"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\b"
)


def of_text(text: str) -> str:
    """Without dates, counts, ids and timings, which differ each time that one fault recurs. A status is kept."""
    return re.sub(f"({_STATUS})|{_INCIDENTAL}", r"\1", re.sub(_A_MODELS_WORDS, "", text))


def of_exit(exit: Exit, state: Snapshot) -> str:
    """A judge words the same complaint anew each time, so only what commands printed tells unmet goals apart."""
    if exit.outcome in OUT_OF_ROUNDS:
        by_checks = state.verdicts and state.verdicts[-1].by == "checks"
        return "unmet " + (of_text(exit.why.verdict) if by_checks else "")
    if exit.outcome in ("impossible", "budget"):
        return exit.outcome
    if exit.outcome == "waiting":  # the same question about new work is a new question
        return f"waiting {state.rounds_total} {of_text(exit.reason)}"
    return f"{exit.outcome} {of_text(exit.reason)}"
