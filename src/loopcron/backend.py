"""What a backend does: install, read back and remove. When to run and when to end are decided by the firing."""

import importlib
import sys
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.util.log import ignoring
from loopcron.util.text import nearest

if TYPE_CHECKING:
    from loopcron.events import Checked

LOCAL = ("crontab", "systemd", "launchd", "schtasks")
"""To add a backend, name its module of `loopcron_backends` here or in REMOTE."""
REMOTE = ("modal",)
"""Backends that keep a loop's files and state. They are slow to import and to ask, so none is asked without cause."""
NAMES = (*LOCAL, *REMOTE)

Held = set[str] | LoopcronError
"""The ids that a scheduler holds, or why it could not be asked, so that one that fails hides no other."""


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
        """Add the entry, or replace the one with its id. A remote backend also runs the preflight."""

    def remove(self, id: str) -> None:
        """Does nothing if it is not there. The calling firing may not survive this."""

    def installed(self, home: Path) -> set[str]:
        """The ids that it holds for this state folder."""

    def warnings(self, entry: Entry) -> list[str]:
        """Why the entry might not fire, each with its fix."""


def find(name: str, program: str = "") -> Backend:
    """Backends are imported only when they are named."""
    if name in NAMES:
        return cast(Backend, importlib.import_module(f"loopcron_backends.{name}").Backend(program))
    from importlib.metadata import entry_points

    others = entry_points(group="loopcron.backends")
    if name not in others.names:
        raise LoopcronError(f'There is no backend "{name}". {nearest(name, (*NAMES, *sorted(others.names)))}')
    return cast(Backend, others[name].load()(program))


def default() -> str:
    """The scheduler that this system has."""
    if native := {"darwin": "launchd", "win32": "schtasks"}.get(sys.platform):
        return native
    for name in ("crontab", "systemd"):
        with ignoring(LoopcronError):
            if cast(Any, find(name)).usable():  # only these two have that method
                return name
    return "crontab"  # its own errors and warnings say what to install or start


def held_by(name: str, home: Path, program: str = "") -> Held:
    try:
        return find(name, program).installed(home)
    except LoopcronError as problem:
        return problem


def holding(id: str, home: Path, *, remote: bool = True) -> list[str]:
    """The schedulers that hold an id. Remote ones are asked only if no local one does."""
    for names in (LOCAL, REMOTE if remote else ()):
        held = {name: held_by(name, home) for name in names}
        if found := [name for name, ids in held.items() if isinstance(ids, set) and id in ids]:
            return found
    return []
