"""Files that a running program writes to, such as a database or a log. Replacing one would lose what it wrote."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from loopcron.util import log

_SQLITE_ENDINGS = ("-wal", "-shm", "-journal")
_LSOF = "/usr/sbin/lsof"


def names(workspace: Path) -> set[str]:
    """What is open for writing there, as far as this user may know. A database counts with all its files."""
    top = os.path.join(workspace, "")
    paths = _from_proc(top) if sys.platform == "linux" else _from_lsof()
    return {name for path in paths if path.startswith(top) for name in family(path.removeprefix(top))}


def family(name: str) -> list[str]:
    """SQLite keeps one database in several files, which must be of the same moment. The main one comes first."""
    main = name.rpartition("-")[0] if name.endswith(_SQLITE_ENDINGS) else name
    return [main, *(main + ending for ending in _SQLITE_ENDINGS)]


def _from_proc(top: str) -> Iterator[str]:
    for process in filter(str.isdecimal, _entries("/proc")):
        for descriptor in _entries(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{descriptor}"
            try:
                path = os.readlink(link)
                if path.startswith(top) and os.lstat(link).st_mode & stat.S_IWUSR:  # the link has the access mode
                    yield path
            except OSError:
                continue  # it was closed meanwhile


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []  # the process has ended, or is another user's


def _from_lsof() -> list[str]:
    with log.ignoring(OSError, subprocess.TimeoutExpired):
        argv = [_LSOF, "-n", "-P", "-w", "-F", "an"]
        out = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30).stdout
        return re.findall(r"^a[wu]\nn(.+)$", os.fsdecode(out), re.MULTILINE)
    return []
