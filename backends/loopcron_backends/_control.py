"""What the local backends share: a control program, and files of plain text."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import files
from loopcron.util.text import one_line

Reply = subprocess.CompletedProcess[bytes]
_PATIENCE = 60


def locate(name: str, known: str, fix: str) -> str:
    """Not `shutil.which`, which on Windows looks first in the current folder, where a worker may have written."""
    file = f"{name}.exe" if sys.platform == "win32" else name
    for path in (known, *(os.path.join(folder, file) for folder in os.get_exec_path())):
        if os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise LoopcronError(f"There is no `{name}` program. {fix}, or choose another --backend.")


def call(*argv: str, stdin: IO[bytes] | int = subprocess.DEVNULL, env: Mapping[str, str] | None = None) -> Reply:
    hidden = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    try:
        return subprocess.run(argv, stdin=stdin, env=env, capture_output=True, timeout=_PATIENCE, creationflags=hidden)
    except subprocess.TimeoutExpired:
        raise LoopcronError(f"`{_spelled(argv)}` did not answer in a minute. Try it by hand.") from None
    except OSError as problem:
        raise LoopcronError(f"{argv[0]} cannot be run: {problem.strerror}.") from None


def must(*argv: str) -> Reply:
    reply = call(*argv)
    if reply.returncode:
        raise failure(reply)
    return reply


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


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def write(path: Path, data: bytes | None) -> None:
    """Undoes any change when it is given what `read` gave before."""
    if data is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, data)


def _spelled(argv: tuple[str, ...]) -> str:
    return " ".join((Path(argv[0]).stem, *argv[1:]))
