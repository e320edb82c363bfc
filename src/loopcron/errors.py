"""The exceptions that end a run early. Each carries its outcome."""

from loopcron.outcomes import Cause, Ending, Explanation, Outcome

TRY_LATER = 75
"""The exit status with which a check or a command agent defers the run (EX_TEMPFAIL)."""


class LoopcronError(Exception):
    """Its message is for the user: what is wrong, where, and what to do next."""

    outcome: Outcome = "error"
    wait: float = 0
    """If set, the fault is not the loop's: it uses up no round, and the due time is tried again after this long."""

    def __init__(self, summary: str, advice: str = "", cause: Cause = "other") -> None:
        super().__init__(summary)
        self.why = Explanation(summary, advice, cause)

    def __str__(self) -> str:
        return self.why.full()

    @property
    def ending(self) -> Ending:
        return Ending(self.outcome, self.why, self.wait)


class Unreachable(LoopcronError):
    """The disk is full or read-only, or the project is not where it was."""

    wait = 30


class Blocked(LoopcronError):
    """A key, credit or a program is missing. More work would not help."""

    outcome = "blocked"


class Waiting(LoopcronError):
    outcome = "waiting"


class OutOfBudget(LoopcronError):
    outcome = "budget"


class LoopBusy(LoopcronError):
    outcome = "busy"


class Yielded(LoopcronError):
    outcome = "yielded"


class Cancelled(LoopcronError):
    outcome = "cancelled"


class Deferred(LoopcronError):
    """Worth trying again, but not for `wait` seconds."""

    outcome = "deferred"

    def __init__(self, message: str, wait: float = 30) -> None:
        super().__init__(message)
        self.wait = wait


class ToolError(Exception):
    """Shown to the model, which can try something else."""
