"""The base of the local backends, which each drive a scheduler through its control program."""

import os
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import files
from loopcron.util.log import debug, ignoring
from loopcron.util.text import one_line

Reply = subprocess.CompletedProcess[bytes]
_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class LocalBackend(ABC):
    """A subclass adds the methods of `loopcron.backend.Backend` that are not here."""

    COMMAND: tuple[str, ...]
    """The control program's name, and the arguments that every call begins with."""
    IF_MISSING: str
    """What to advise if that program is not installed."""

    def __init__(self, program: str = "") -> None:
        """Not `shutil.which`, which on Windows looks first in the current folder, where a worker may have written."""
        name = self.COMMAND[0]
        file = f"{name}.exe" if sys.platform == "win32" else name
        for path in (program, *(os.path.join(folder, file) for folder in os.get_exec_path())):
            if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
                self.program = path
                return
        raise LoopcronError(f"There is no `{name}` program. {self.IF_MISSING}, or choose another --backend.")

    @abstractmethod
    def installed(self, home: Path) -> set[str]: ...

    def clock(self, zone: tzinfo) -> tzinfo:
        """UTC, so that neither daylight saving nor travel moves or skips a wake."""
        return UTC

    def require_manager(self) -> None:  # noqa: B027 (Task Scheduler always runs)
        """Raise, with the fix, if the process that starts the firings is not running."""

    def usable(self) -> bool:
        """Whether an entry installed here would fire."""
        with ignoring(LoopcronError):
            self.require_manager()
            self.installed(Path())  # fails for a user who is denied it, as by cron.deny
            return True
        return False

    def warnings(self, entry: Entry) -> list[str]:
        try:
            self.require_manager()
        except LoopcronError as problem:
            return [str(problem)]
        return []

    def call(self, *arguments: str, stdin: Any = subprocess.DEVNULL, env: dict[str, str] | None = None) -> Reply:
        argv = (self.program, *self.COMMAND[1:], *arguments)
        debug("running %s", argv)
        try:
            return subprocess.run(argv, stdin=stdin, env=env, capture_output=True, timeout=60, creationflags=_NO_WINDOW)
        except subprocess.TimeoutExpired:
            raise LoopcronError(f"`{_spelled(argv)}` did not answer in a minute. Try it by hand.") from None
        except OSError as problem:
            raise LoopcronError(f"{self.program} cannot be run: {problem.strerror}.") from None

    def must(self, *arguments: str, fix: str = "") -> Reply:
        reply = self.call(*arguments)
        if reply.returncode:
            raise failure(reply, fix)
        return reply


class FileBackend(LocalBackend):
    """For a scheduler that loads each entry from files in one folder."""

    FOLDER: str
    """Relative to the user's home."""
    PATTERN: str
    """Matches one file of each entry. The `*` stands for the id."""

    @abstractmethod
    def load(self, id: str, contents: dict[Path, bytes]) -> None:
        """Write the files, and make the scheduler use them."""

    @abstractmethod
    def remove(self, id: str) -> None:
        """Delete the files, and make the scheduler forget them. Also undoes a first `load` that failed."""

    @abstractmethod
    def belongs_to(self, home: Path, path: Path) -> bool:
        """Whether a file that matches PATTERN is for this state folder."""

    @abstractmethod
    def active(self, id: str) -> bool:
        """Whether the scheduler will fire the entry. Raises if it cannot be asked."""

    def path(self, name: str) -> Path:
        return Path.home() / self.FOLDER / name

    def installed(self, home: Path) -> set[str]:
        prefix, suffix = self.PATTERN.split("*")
        paths = (path for path in self.path("").glob(self.PATTERN) if self.belongs_to(home, path))
        return set(filter(self.active, (path.name.removeprefix(prefix).removesuffix(suffix) for path in paths)))

    def load_or_roll_back(self, id: str, contents: dict[Path, bytes]) -> None:
        before = {path: data for path in contents if (data := read(path))}
        try:
            self.load(id, contents)
        except BaseException:
            with ignoring(LoopcronError, OSError):
                if before:
                    write(before)  # `load` may fail before it writes
                    self.load(id, before)
                else:
                    self.remove(id)
            raise


def failure(reply: Reply, fix: str = "") -> LoopcronError:
    """What the program said may be in any language, so it is only ever shown."""
    said = (reply.stderr or reply.stdout).decode("oem" if sys.platform == "win32" else "utf-8", "replace")
    why = one_line(said, 300).rstrip(".") or f"exit status {reply.returncode}"
    return LoopcronError(f"`{_spelled(reply.args)}` failed: {why}. {fix}".strip())


def title(entry: Entry) -> str:
    """The loop's name, with no character that means anything to a scheduler."""
    return re.sub(r"[^\w .+-]", "_", name_of(Path(entry.loop))[:60])


def refuse_paths(entry: Entry, scheduler: str) -> None:
    """Units, plists and task XML are all Unicode text without control characters."""
    for word in entry.command:
        if re.search("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", word):
            raise unfit(scheduler, word, "it is not plain text")


def unfit(scheduler: str, path: str, why: str) -> LoopcronError:
    return LoopcronError(
        f"{scheduler} cannot be given the path {path!r}, as {why}. Install loopcron, and set LOOPCRON_HOME, in "
        "plainer folders."
    )


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def write(contents: dict[Path, bytes]) -> None:
    for path, data in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, data)


def _spelled(argv: tuple[str, ...]) -> str:
    return " ".join((Path(argv[0]).stem, *argv[1:]))
