"""The files in the state folder's `logs`. Everything that is written there is redacted first."""

import contextlib
import os
import re
import sys
import time
from pathlib import Path

from loopcron.redact.redactor import Redactor
from loopcron.redact.shapes import masked
from loopcron.state import home
from loopcron.util.text import encodable, printable
from loopcron.util.times import iso

MAX_BYTES = 5_000_000
"""At this size debug.log becomes debug.1.log, and the one before goes."""
KEEP_CRASHES = 20


def redacted(text: str) -> str:
    """Without the secrets that any run in this process knows, or that are known by their name or shape."""
    of_variables = Redactor()
    of_variables.learn_variables(os.environ, ())
    for redactor in (*Redactor.instances, of_variables):
        text = redactor(text, report=False)
    return encodable(masked(text))


def save_crash(name: str, report: str) -> Path:
    """A crash that recurs has the same `name`, so it replaces its own report and pushes no other out."""
    path = _folder() / f"crash-{re.sub(r'[^A-Za-z0-9_.-]', '', name)}.txt"
    _put(path, "wb", f"{iso(time.time())}\n{redacted(report)}")
    for old in sorted(path.parent.glob("crash-*.txt"), key=os.path.getmtime)[:-KEEP_CRASHES]:
        old.unlink(missing_ok=True)
    return path


def write(text: str) -> None:
    with contextlib.suppress(OSError):  # the log never fails a run
        path = _folder() / "debug.log"
        if path.exists() and path.stat().st_size > MAX_BYTES:
            os.replace(path, path.with_name("debug.1.log"))
        _put(path, "ab", f"{iso(time.time())} [{os.getpid()}] {printable(redacted(text))}\n")


def echo(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"debug: {printable(redacted(text))}", file=sys.stderr)


def _folder() -> Path:
    return home.private(home.default() / "logs")


def _put(path: Path, mode: str, text: str) -> None:
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text.encode())
