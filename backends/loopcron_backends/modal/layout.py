"""What things are called on Modal, and where they lie."""

from pathlib import PurePath, PurePosixPath

PREFIX = "loopcron-"
MOUNT = "/mnt/loopcron"
"""Where the container has the Volume."""
ROOT = "/loopcron"
"""Where it has its working copy of the Volume."""
STATE, FILES = "state", "files"

ID_VARIABLE = "LOOPCRON_ENTRY"
TIMEOUT_VARIABLE = "LOOPCRON_TIMEOUT"
KEPT_VARIABLE = "LOOPCRON_KEPT"
"""In the Secret: the names of the entry's variables. The client can blank a key, but cannot delete one."""
SPARE = 600
"""Seconds of a function's timeout that are kept for copying files and ending in good order."""


def name_for(id: str) -> str:
    """Of the entry's app, Volume, Secret and Dict."""
    return PREFIX + id


def state_of(id: str) -> str:
    return f"{STATE}/loops/{id}"


def on_volume(path: PurePath) -> str:
    """A file keeps its whole path, so relative paths in a loop file hold, and no later `add` moves it."""
    return PurePosixPath(FILES, *filter(str.isalnum, path.anchor[:1]), *path.parts[1:]).as_posix()


def in_container(path: PurePath) -> str:
    return f"{ROOT}/{on_volume(path)}"
