"""Where state lives: one private folder for each loop file."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Host(NamedTuple):
    """A container that runs one loop from a copy of its files."""

    id: str
    """The loop's id where it was added. Here its file has another path."""
    commit: Callable[[], None]
    """Sends the copy back. Raises OSError if it cannot, or may no longer."""


hosts: dict[Path, Host] = {}
"""By state folder."""


def default() -> Path:
    if chosen := os.environ.get("LOOPCRON_HOME"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_state_path("loopcron", appauthor=False).resolve()


class LoopId(NamedTuple):
    """Which loop is meant: its file and, where one file is run for many items, the item."""

    path: Path
    instance: str = ""

    @property
    def key(self) -> str:
        """The id of its entry, and the name of its state folder."""
        return id_of(self.path, f"\0{self.instance}" if self.instance else "")


def id_of(path: Path, suffix: str = "") -> str:
    import hashlib

    name = os.path.normcase(path)
    if sys.platform == "darwin":  # its disks ignore case and composition, but paths stay as they were typed
        import unicodedata

        name = unicodedata.normalize("NFC", name).casefold()
    return hashlib.sha256(os.fsencode(name + suffix)).hexdigest()[:10]


def private(folder: Path) -> Path:
    """Create `folder`, and any missing parent, for this user alone."""
    if not folder.is_dir():
        private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class StateDir:
    """One loop's state. Naming it creates nothing."""

    def __init__(self, home: Path, id: str) -> None:
        self.home = home
        self.id = id
        self.path = home.joinpath("loops", id)

    @classmethod
    def of(cls, home: Path, loop_file: Path) -> "StateDir":
        return cls(home, hosts[home].id if home in hosts else LoopId(loop_file).key)

    @classmethod
    def all(cls, home: Path) -> list["StateDir"]:
        loops = home / "loops"
        return [cls(home, id) for id in sorted(os.listdir(loops)) if "." not in id] if loops.is_dir() else []

    @property
    def locks(self) -> Path:
        """Where the locks that loops share are kept."""
        return self.home / "locks"

    def commit(self) -> None:
        """Make what was written durable. On a local disk it already is."""
        if host := hosts.get(self.home):
            host.commit()

    def __truediv__(self, name: str) -> Path:
        return self.path / name
