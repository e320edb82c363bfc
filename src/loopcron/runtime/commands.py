"""Running a loop's commands, in a sandbox or as the user, and what their exit status means for the run."""

import contextlib
from typing import NamedTuple, NoReturn

from loopcron.errors import TRY_LATER, Blocked, Deferred, LoopcronError
from loopcron.loop import Check, Command, NetworkPolicy, Permissions, shown
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.box import Box, Watcher
from loopcron.sandbox.selection import NoSandbox
from loopcron.util.times import duration

NOT_RUN = (126, 127)
"""The exit statuses for a program that is not executable, and for one that is not found."""


class Finished(NamedTuple):
    """A command that has ended. In its methods, `who` starts the message, and `said` is its redacted output."""

    code: int | None
    """None: it timed out."""
    out: str
    err: str
    timeout: float
    confined: bool = False

    @property
    def status(self) -> str:
        return f"timed out after {duration(self.timeout)}" if self.code is None else f"exit {self.code}"

    def defer_if_asked(self, who: str, said: str, separator: str = ". ") -> None:
        if self.code == TRY_LATER:
            raise Deferred(f"{who} asked to be tried later" + (separator + said if said else "."))

    def fail(self, who: str, said: str) -> NoReturn:
        """For an agent's program whose exit status is not 0."""
        self.defer_if_asked(who, said, ": ")
        said = f": {said}" if said else "."
        if self.code in NOT_RUN:
            raise Blocked(f"{who} needs a program that cannot be run{said}")
        raise LoopcronError(f"{who} failed with exit status {self.code}{said}", cause="agent")


class CommandRunner(contextlib.ExitStack):
    """Until it is closed, commands with the same permissions share one sandbox."""

    def __init__(self, context: RoundContext, *, as_user: bool) -> None:
        """`as_user`: the worker is the user's own program, so what runs outside a sandbox has the user's variables."""
        super().__init__()
        self._context = context
        self._as_user = as_user
        self._boxes: dict[Permissions, Box] = {}

    def run(
        self,
        command: Command,
        permissions: Permissions,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None = None,
        watcher: Watcher | None = None,
    ) -> Finished:
        """Raises NoSandbox if `permissions` calls for one and none works."""
        if permissions not in self._boxes:
            opened = self._context.box(permissions, as_user=self._as_user and permissions == "bypass", probe=False)
            if opened is None:
                raise NoSandbox("No sandbox works here.")
            self._boxes[permissions] = self.enter_context(opened)
        box = self._boxes[permissions]
        return Finished(
            *box.run(command, timeout, network=network, stdin=stdin, watcher=watcher), timeout, box.confined
        )

    def confines(self, check: Check) -> bool:
        return not self._as_user if check.sandbox is None else check.sandbox

    def run_check(
        self, noun: str, check: Check, permissions: Permissions, timeout: float, watcher: Watcher | None = None
    ) -> Finished:
        """It runs a model's code, so it has `permissions` unless it or the worker does without a sandbox."""
        sandboxed = self.confines(check)
        try:
            return self.run(
                check.run, permissions if sandboxed else "bypass", timeout, network=check.network, watcher=watcher
            )
        except NoSandbox:
            raise Blocked(
                f"The {noun} `{shown(check.run)}` would run a model's code unconfined. "
                f"{self._context.run.sandboxes.explain()}, "
                'or accept that by writing it as { run = "...", sandbox = false }.'
            ) from None
