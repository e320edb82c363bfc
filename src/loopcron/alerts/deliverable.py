"""The file that `deliver` names. A worker wrote it, so it may be a link to anything."""

import hashlib
import os
import stat
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.runtime.context import RoundContext
from loopcron.util.text import printable

MOST_CHARACTERS = 100_000
_MOST_BYTES = 10 * MOST_CHARACTERS
"""Far more than is sent, so that the end of what is read never leaves half a secret in it."""


class Deliverable(NamedTuple):
    name: str
    path: Path
    data: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(os.fsencode(self.name) + b"\0" + self.data).hexdigest()[:16]

    def text(self, context: RoundContext) -> str:
        """As it is sent. Raises if it may not be."""
        if context.scan.hides(self.path):
            raise LoopcronError(f"{self.name} is hidden, as it may hold secrets, so it was not sent.")
        if b"\0" in self.data:
            raise LoopcronError(f"{self.name} is not text, so it was not sent.")
        text = printable(context.redact(self.data.decode("utf-8-sig", errors="replace")))
        return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}\n[The rest is in {self.name}.]"


def name_of(loop: LoopConfig, due: datetime) -> str:
    """Relative to the workspace. Where the loop file lies elsewhere, both readings of the path are tried."""
    written = (loop.notify.deliver or "").replace("{date}", due.date().isoformat())
    for base in (loop.path.parent, loop.workspace):
        if (path := Path(os.path.normpath(base / os.path.expanduser(written)))).is_relative_to(loop.workspace):
            return path.relative_to(loop.workspace).as_posix()
    raise LoopcronError(f"{loop.path}: `notify.deliver` is outside the workspace. Name a file within {loop.workspace}.")


def read(workspace: Path, name: str) -> Deliverable:
    path = Path(os.path.realpath(workspace / name))
    if not path.is_relative_to(workspace):
        raise LoopcronError(f"{name} is a link out of the workspace, so it was not sent.")
    if any(part.startswith(".") for part in {*path.relative_to(workspace).parts} - {*name.split("/")}):
        raise LoopcronError(f"{name} is a link to a hidden file, so it was not sent.")
    if not path.exists():
        raise LoopcronError(f"The goal holds, but there is no {name} to deliver. Correct notify.deliver, or the goal.")
    info = path.lstat()
    if not stat.S_ISREG(info.st_mode) or info.st_nlink > 1:
        raise LoopcronError(f"{name} is not a plain file with one name, so it was not sent.")
    with open(path, "rb") as file:
        if not os.path.samestat(info, os.fstat(file.fileno())) or os.path.realpath(path) != str(path):
            raise LoopcronError(f"{name} was replaced while it was read, so it was not sent.")
        return Deliverable(name, path, file.read(_MOST_BYTES))
