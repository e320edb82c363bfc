"""Files that a worker deleted and that git does not keep. Their names are stored until someone has been told."""

from collections.abc import Sequence
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.util.text import some

_FILE = "deleted.json"


class _Losses(NamedTuple):
    names: list[str]


def add(folder: StateDir, names: Sequence[str]) -> None:
    files.save(folder / _FILE, _Losses(sorted({*untold(folder), *names})))


def untold(folder: StateDir) -> list[str]:
    found = files.load_hint(folder / _FILE, _Losses)
    return found.names if found else []


def forget(folder: StateDir) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def describe(names: Sequence[str]) -> str:
    return (
        f"The worker deleted files that git does not keep: {some(names)}. "
        "`loopcron undo` brings back those that were saved. If this is the loop's job, name their folder in `writable`."
    )
