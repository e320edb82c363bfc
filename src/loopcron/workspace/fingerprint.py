"""One hash of every file in a workspace that is not ignored: its name, its mode and its contents, but not its times."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.util import log, tree
from loopcron.util.paths import is_real
from loopcron.util.stop import Stop
from loopcron.workspace import ignored, walk

FILE = "hashes.json"
LARGEST_READ = 1_000_000_000
"""A larger file counts by its stamp, so touching it is a change."""


class _KnownFiles(NamedTuple):
    hashes: dict[str, str]
    """By stamp, so that a file is read only once after it changes."""
    logs: dict[str, int]
    """The inode of each file that loopcron's own output was sent to, by name."""


def take(folder: StateDir, workspace: Path, without: frozenset[str], stop: Stop) -> str:
    """`without` names the files and folders to leave out."""
    before = files.load_hint(folder / FILE, _KnownFiles) or _KnownFiles({}, {})
    known = _KnownFiles({}, {})
    streams = _own_streams()
    now = time.time_ns()
    lines = []
    for name, info in _files(workspace, without):
        if (info.st_dev, info.st_ino) in streams or before.logs.get(name) == info.st_ino:
            known.logs[name] = info.st_ino
            continue
        stamp = tree.settled_stamp(info, now)
        contents = before.hashes.get(stamp)
        if contents is None:
            stop.check()
            contents = _contents(os.path.join(workspace, name), info)
        if stamp and info.st_ino:  # where a file system gives no inodes, two files can have one stamp
            known.hashes[stamp] = contents
        lines.append(f"{name}\0{info.st_mode}\0{contents}\0")
    if known != before:
        files.save(folder / FILE, known, sync=False)
    return hashlib.sha256("".join(lines).encode(errors="surrogatepass")).hexdigest()


def _files(workspace: Path, without: frozenset[str]) -> Iterator[tuple[str, os.stat_result]]:
    """A file that git tracks is not ignored, whatever rule matches it."""
    skipped: list[str] = []
    for name, entry in walk.files(workspace, enter=lambda folder: folder not in without, skipped=skipped.append):
        if name not in without and (info := tree.lstat(entry.path)):
            yield name, info
    for name in ignored.tracked(workspace, skipped, without):
        path = workspace / name
        if is_real(path.parent) and (info := tree.lstat(path)) and not stat.S_ISDIR(info.st_mode):
            yield name, info


def _contents(path: str, info: os.stat_result) -> str:
    try:
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        if stat.S_ISREG(info.st_mode) and info.st_size <= LARGEST_READ:
            digest = hashlib.sha256()
            with open(path, "rb", buffering=0) as file:
                while chunk := file.read(1 << 16):
                    digest.update(chunk)
            return digest.hexdigest()[:32]
    except OSError as problem:
        log.debug("%s counts by its stamp: %s", path, problem)
    return tree.stamp(info)


def _own_streams() -> set[tuple[int, int]]:
    """The files that grow in every run, after `loopcron run > run.log` or under nohup."""
    streams = []
    for descriptor in (1, 2):
        with log.ignoring(OSError):
            streams.append(os.fstat(descriptor))
    return {(info.st_dev, info.st_ino) for info in streams if stat.S_ISREG(info.st_mode) and info.st_ino}
