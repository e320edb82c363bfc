"""What a CLI reports as it runs, in terms that are the same for each."""

from typing import Any, NamedTuple

from loopcron.errors import LoopcronError
from loopcron.outcomes import Cutoff


class Said(NamedTuple):
    text: str


class Browsed(NamedTuple):
    """A use of one of the CLI's own web tools."""

    tool: str
    subject: str


class Billed(NamedTuple):
    """One reply, with its usage in the form of the Messages API."""

    usage: dict[str, Any]


class Retrying(NamedTuple):
    """A call failed, and it will try again."""

    why: str
    wait: float = 0.0


class Ended(NamedTuple):
    text: str = ""
    answer: object = None
    cut: Cutoff | None = None
    error: LoopcronError | None = None
    usd: float = 0.0
    """What the CLI says that all of it cost, if it does."""


Report = Said | Browsed | Billed | Retrying | Ended
