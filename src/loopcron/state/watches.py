"""The record of what a worker must leave as it is. `workspace.guard` writes and reviews it."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import Waiting
from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.util.text import some

ABSENT = ""


class Watch(NamedTuple):
    loop: str
    workspace: str
    protect: list[str]
    """A new file that matches one of these is a change too."""
    files: dict[str, str]
    """`ABSENT`; or where the path leads; or that, a NUL and a hash, if nothing kept the worker from editing it."""
    sealed: list[str]
    """What a sandbox made read-only, so that a change within it is the user's own."""
    sites: list[str]
    """Python's folders, where a new .pth file is code that loopcron would run."""
    redact: list[str]
    known: list[str] | None
    """Each .git and hidden link that was there before a sandboxed worker began. None if it had no sandbox."""


def waiting(found: Watch, changed: Iterable[str]) -> Waiting:
    names = some(sorted(name.removeprefix(found.workspace + os.sep) for name in changed))
    return Waiting(
        f"Protected files changed while the worker of {found.loop} ran: {names}.",
        "Nothing runs until they are restored (`loopcron undo`) or you accept the change (`loopcron approve`).",
        "protected_files",
    )


def path_of(folder: StateDir) -> Path:
    return folder.home / "watches" / f"{folder.id}.json"


def load(path: Path) -> Watch | None:
    return files.load(path, Watch, "Check that the loop's files are as you want them, then delete it.")


def require_unchanged(home: Path, paths: Iterable[Path]) -> None:
    """Raise Waiting if any loop's worker has changed one of these files."""
    names = [*map(str, paths)]
    for record in (home / "watches").glob("*.json"):
        if found := load(record):
            changed = [name for name in names if name in found.files and not is_unchanged(name, found.files[name])]
            if changed:
                raise waiting(found, changed)


def is_unchanged(name: str, state: str) -> bool:
    """Where a path leads is always compared, since no mount can keep a link from being replaced."""
    return state == (content_state(name) if state == ABSENT or "\0" in state else os.path.realpath(name))


def content_state(name: str) -> str:
    if not os.path.lexists(name):
        return ABSENT
    if not os.path.isfile(name) or not os.access(name, os.R_OK):
        return f"{os.path.realpath(name)}\0"
    with open(name, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        executable = "x" if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else ""
    return f"{os.path.realpath(name)}\0{digest}{executable}"
