"""Finds what would keep an entry from working, without spending. Each finding names the command that fixes it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

LEAST_ROOM = 100_000_000


class DoctorFinding(NamedTuple):
    level: Literal["fault", "note"]
    check: str
    text: str
    fix: str

    def as_json(self) -> dict[str, str]:
        """The documented key of `fix` is "mend"."""
        return {"level": self.level, "check": self.check, "text": self.text, "mend": self.fix}


def command_in(text: str, otherwise: str) -> str:
    """The last command that one of loopcron's own messages names."""
    named = re.findall(r"`((?:loopcron|sudo|loginctl|modal|systemctl|pipx|uv|\S+ -m pip) [^`]+)`", text)
    return named[-1] if named else otherwise


def editing(path: Path | str) -> str:
    return f"${{EDITOR:-vi}} {shlex.quote(str(path))}"


def disk(path: Path) -> Iterator[DoctorFinding]:
    there = next(each for each in (path, *path.parents) if each.exists())
    quoted = shlex.quote(str(there))
    free = shutil.disk_usage(there).free
    if free < LEAST_ROOM:
        yield DoctorFinding("fault", "disk", f"The disk of {there} has {free // 10**6} MB left.", f"du -xhd1 {quoted}")
    if not os.access(there, os.W_OK):
        yield DoctorFinding("fault", "disk", f"{there} cannot be written.", f"chmod u+rwx {quoted}")
