"""What the user was last told of an entry, and what has yet to reach them."""

from typing import Literal, NamedTuple

from loopcron.alerts import FLAGS
from loopcron.errors import LoopcronError
from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.state.snapshot import LastRun
from loopcron.util.log import ignoring

FILE = "told.json"
Kind = Literal["failure", "warning", "success", "result", "ping", "ping-fail", "push"]
"""A "push" is for nobody to read. It is a workspace provider's `Delivery`, which waits here to share the retries."""


class Message(NamedTuple):
    kind: Kind
    title: str
    body: str
    key: str
    """The same whenever the same thing is to be reported again."""
    reached: list[str]
    """A hash of each address that has it."""
    tries: int = 0
    problem: str = ""
    """Why the last try failed."""

    @property
    def is_ping(self) -> bool:
        return self.kind in ("ping", "ping-fail")


class Trouble(NamedTuple):
    kind: str
    signature: str
    """A hash that is the same for two failures that are alike."""
    headline: str
    since: float
    latest: float
    """When a firing last came upon it."""

    def fixed_by(self, run: LastRun | None) -> bool:
        """The next firing says so, but a run by hand may have shown it sooner."""
        return run is not None and run.outcome == "met" and run.started > self.latest and self.kind != "ended"


class Outbox(NamedTuple):
    """One file holds both, so that trouble is never noted as reported without being queued, or the other way round."""

    entry: float
    """When the entry was created. An earlier entry's trouble does not count for a later one."""
    trouble: Trouble | None
    pending: list[Message]
    delivered: str = ""
    """A hash of the last result that was queued."""
    tried_at: float = 0.0
    retry_at: float = 0.0
    """Between these two, what is pending waits."""

    @property
    def unsent(self) -> str | None:
        """Why something has not reached the user, if a try has failed."""
        return next((message.problem for message in self.pending if message.problem), None)


def load(folder: StateDir) -> Outbox:
    """One that cannot be read counts as empty: an alert is then repeated, which is better than never."""
    with ignoring(OSError, LoopcronError):
        if box := files.load_hint(folder / FILE, Outbox):
            return box
    return Outbox(0, None, [])


def save(folder: StateDir, box: Outbox) -> None:
    """The flag goes up first and comes down last, so no crash hides a pending message."""
    flag = folder.home / FLAGS / folder.id
    if needs_attention := box.trouble or box.pending:
        (private(flag.parent) / flag.name).touch(0o600)
    files.save(folder / FILE, box)
    if not needs_attention:
        flag.unlink(missing_ok=True)
    folder.commit()


def try_save(folder: StateDir, box: Outbox) -> bool:
    """For a firing, which sends its messages from memory if the disk is full."""
    with ignoring(OSError):
        save(folder, box)
        return True
    return False
