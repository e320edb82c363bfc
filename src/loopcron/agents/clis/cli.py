"""What loopcron needs to know of one vendor's CLI: how to start it, and how to read what it reports."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from loopcron.agents.meter import Prices, TokenUsage
from loopcron.agents.providers import Json, WebCall
from loopcron.errors import Blocked, Deferred, LoopcronError
from loopcron.loop import Limits, Role
from loopcron.outcomes import Cutoff
from loopcron.sandbox.process import ProcessResult
from loopcron.util.text import one_line

Login = Literal["subscription", "stored-key"]
Ask = Callable[..., ProcessResult]
"""Runs the CLI with these arguments, for an answer that costs nothing."""

SERVER = "loopcron"
"""The name under which a CLI knows loopcron's tools."""
RATE_LIMIT_WAIT = 60.0
_UNKNOWN_RESET_WAIT = 3600.0


class FailurePatterns(NamedTuple):
    """Patterns by which each kind of failure is known, in the order in which they are tried."""

    usage_limit: str
    no_credit: str
    refused: str
    no_model: str
    transient: str


class Job(NamedTuple):
    folder: Path
    """Private and empty. The CLI starts in it."""
    system: str
    schema: Json | None
    """For a judge's answer."""
    url: str
    token: str
    """With `url`, for loopcron's tool server."""
    usd: float
    most_output: int
    """The tokens for one reply."""
    limits: Limits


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


Report = str | WebCall | TokenUsage | Retrying | Ended
"""What a CLI reports: what the model said, a use of its own web tools, one reply's usage, a retry, or its end."""


class Cli(ABC):
    """An instance follows one run of the program."""

    title: ClassVar[str]
    install: ClassVar[str]
    log_in: ClassVar[str]
    home: ClassVar[str]
    """The variable that moves its folder, ~/.NAME."""
    login_variables: ClassVar[tuple[str, ...]]
    keys: ClassVar[tuple[str, ...]]
    server_variables: ClassVar[tuple[str, ...]]
    """These go with a key from the environment, and never with a login."""
    failures: ClassVar[FailurePatterns]
    lingers: ClassVar[bool] = False
    """It does not exit soon after its last message."""
    reports_searches_late: ClassVar[bool] = False
    """The cost of its web calls is only in its closing total."""
    began = False
    """It got far enough to call the model."""

    def __init__(self, role: Role, env: Mapping[str, str], ask: Ask) -> None:
        self.role = role
        self.env = env
        self.ask = ask

    @staticmethod
    def login_advice(kept: Mapping[str, str]) -> list[str]:
        """For `add`, given the variables that the entry keeps."""
        return []

    @abstractmethod
    def prices(self) -> Prices: ...

    @abstractmethod
    def login(self) -> Login | None: ...

    @abstractmethod
    def key_variables(self, name: str, key: str) -> dict[str, str]:
        """How it is given the key that came from the variable `name`."""

    @abstractmethod
    def start(self, job: Job) -> tuple[list[str], dict[str, str]]:
        """The arguments, and further variables. The prompt goes to stdin."""

    @abstractmethod
    def read(self, event: Json) -> Iterator[Report]:
        """For a line of its output, or a document that it posted. Raises if it must not go on."""

    def failure(self, said: str, *, codes: str = "", resets: float | None = None) -> LoopcronError:
        """`codes` is what else it reported of the failure, and `resets` when a usage limit that it has hit ends."""
        title = self.title
        words = one_line(said, 300).rstrip(".")

        def shows(pattern: str) -> bool:
            return bool(re.search(pattern, f"{said}\n{codes}", re.IGNORECASE))

        if resets or shows(self.failures.usage_limit):
            wait = resets - time.time() if resets else _UNKNOWN_RESET_WAIT
            return Deferred(f"{title} is at its usage limit: {words}.", max(wait, RATE_LIMIT_WAIT))
        if shows(self.failures.no_credit):
            return Blocked(f"{title} cannot bill more: {words}. Add credit or raise the account's limit.")
        if shows(self.failures.refused):
            return Blocked(
                f"{title} was refused: {words}. Log in again with {self.log_in} or, if the loop runs on an API key, "
                "export a valid one; for a scheduled loop, then run `loopcron env set` with its name."
            )
        if shows(self.failures.no_model):
            return Blocked(f"{title} cannot use the model {self.role.model}: {words}. Correct `model`.")
        if shows(self.failures.transient):
            return Deferred(f"{title} got no reply: {words}.", RATE_LIMIT_WAIT)
        return LoopcronError(f"{title} failed: {words}.")
