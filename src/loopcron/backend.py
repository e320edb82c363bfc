"""What a backend does: install, read back and remove. When to run and when to end are decided by the firing."""

import importlib
from collections.abc import Callable, Mapping
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, cast

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.util.text import nearest
from loopcron_backends import NAMES

if TYPE_CHECKING:
    from loopcron.events import Checked
    from loopcron.loop import LoopConfig
    from loopcron.state.home import StateDir

REMOTE = ("modal",)
"""Backends that keep a loop's files and state. They are slow to import and to ask, so none is asked without cause."""
LOCAL = tuple(name for name in NAMES if name not in REMOTE)


class Holder(NamedTuple):
    """The run that has a remote loop's lock."""

    name: str
    alive: bool


class Pulled(NamedTuple):
    path: str
    change: Literal["added", "changed", "deleted", "kept", "skipped"]
    why: str | None = None


class Preflight(NamedTuple):
    """What came of trying a loop's sandbox and checks where its firings will run."""

    checks: list["Checked"]
    warnings: list[str]


class Backend(Protocol):
    program: str
    """The scheduler's own program, by its full path."""

    def clock(self, zone: tzinfo) -> tzinfo:
        """The zone in which it counts an entry's wake minutes."""

    def render(self, entry: Entry) -> str:
        """What `install` would write. Raises if the entry cannot be stated in this scheduler."""

    def install(self, entry: Entry) -> Preflight | None:
        """Add the entry, or replace the one with its id. A remote backend rehearses it too, as nothing else can."""

    def remove(self, id: str) -> None:
        """Does nothing if it is not there. The calling firing may not survive this."""

    def installed(self, home: Path) -> set[str]:
        """The ids that it holds for this state folder."""

    def warnings(self, entry: Entry) -> list[str]:
        """Why the entry might not fire, each with its mend."""


class Remote(Backend, Protocol):
    """Commands use these through `loopcron.state.remote`."""

    def connect(self) -> None:
        """Fail soon if it cannot be reached. Afterwards `program` says which account was."""

    def describe(self, loop: "LoopConfig", home: Path) -> list[tuple[str, str]]:
        """Labelled lines for `add`: what travels and what does not. Raises if the loop cannot."""

    def fetch(self, id: str, *, history: bool, logs_from: int = 0) -> dict[str, bytes]:
        """The loop's records by name; with `history`, that and all logs too; or else the logs from a run on."""

    def send(self, id: str, contents: Mapping[str, bytes | None]) -> None:
        """Replace files in that folder or, with None, delete them."""

    def keep_variables(self, folder: "StateDir", values: Mapping[str, str]) -> None: ...

    def holder(self, id: str) -> Holder | None: ...

    def stop(self, id: str) -> bool:
        """End the run that is going on. Returns whether there was one."""

    def command(self, id: str, arguments: list[str], write: Callable[[str, bool], None]) -> int:
        """Run a loopcron command there, and return its exit status. `write` is told whether its text is stderr's."""

    def edited(self, folder: "StateDir", loop: "LoopConfig") -> list[Path]:
        """The files that have changed here since they were sent."""

    def pull(self, folder: "StateDir", loop: "LoopConfig", *, dry_run: bool) -> list[Pulled]: ...


def find(name: str, program: str = "") -> Backend:
    """Backends are imported only when they are named."""
    if name in NAMES:
        return cast(Backend, importlib.import_module(f"loopcron_backends.{name}").Backend(program))
    from importlib.metadata import entry_points

    others = entry_points(group="loopcron.backends")
    if name not in others.names:
        raise LoopcronError(f'There is no backend "{name}". {nearest(name, (*NAMES, *sorted(others.names)))}')
    return cast(Backend, others[name].load()(program))


def find_remote(name: str, program: str = "") -> Remote:
    return cast(Remote, find(name, program))


def held_by(name: str, home: Path, program: str = "") -> set[str] | LoopcronError:
    """The ids that a scheduler holds, or why it could not be asked, so that one that fails hides no other."""
    try:
        return find(name, program).installed(home)
    except LoopcronError as problem:
        return problem


def holding(id: str, home: Path, *, remote: bool = True) -> list[str]:
    """The schedulers that hold an id. Remote ones are asked only if no local one does."""
    for names in (LOCAL, REMOTE if remote else ()):
        if found := [name for name in names if isinstance(ids := held_by(name, home), set) and id in ids]:
            return found
    return []
