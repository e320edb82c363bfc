"""Files that an ignore rule covers: which of them undo saves, and which folders it leaves out as a whole."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from loopcron.sandbox.visible import CACHES
from loopcron.util import tree
from loopcron.util.git import GitMissing, GitRunner
from loopcron.util.paths import is_real
from loopcron.workspace import rebuildable, walk

FOLDER_FILES = 10_000
FOLDER_BYTES = 500_000_000
"""An ignored folder with more than either is not saved."""
ALL_FILES = 30_000
ALL_BYTES = 1_000_000_000
"""Nor are the largest ones, once all together have more."""
_ALWAYS_SAVED = 10_000_000
_MOST_HUGE = 20
_PLACEHOLDERS = (".gitignore", ".gitkeep", ".keep", "README", "README.md")

FileInfo = tuple[str, os.stat_result]


class IgnoredFiles(NamedTuple):
    to_save: list[FileInfo]
    folders: list[str]
    """Those that are saved."""
    rebuildable: list[str]
    bulk: list[str]
    """Too large to save, and not known to be rebuildable."""


class _Group(NamedTuple):
    """Ignored files that are saved together or not at all."""

    size: int
    folder: str
    files: list[FileInfo]
    folders: list[str]
    rebuildable: list[str]


def sort_out(
    workspace: Path, skipped: list[str], hidden: frozenset[str], others: Iterable[str], largest: int
) -> IgnoredFiles:
    """`others` are the files that are not ignored. A file over `largest` takes no room, since it is never saved."""
    found = IgnoredFiles([], [], [], [])
    tops = _by_folder([name for name in skipped if is_work(name, hidden)], others)
    size = 0
    for group in sorted((_group(workspace, names, hidden, largest) for names in tops), key=lambda group: group.size):
        fits = len(group.files) <= min(FOLDER_FILES, ALL_FILES - len(found.to_save))
        fits = fits and group.size <= min(FOLDER_BYTES, ALL_BYTES - size)
        if fits or (len(group.files) <= 1 and group.size <= _ALWAYS_SAVED):
            size += group.size
            found.to_save.extend(group.files)
            found.folders.extend(group.folders)
            found.rebuildable.extend(group.rebuildable)
        else:
            (found.rebuildable if rebuildable.looks_built(group.folder) else found.bulk).append(group.folder)
    return found


def _by_folder(ignored: list[str], others: Iterable[str]) -> list[list[str]]:
    """Rules such as `data/*` ignore a folder file by file. What shares a folder with no other work is put together."""
    in_use = {""}
    for name in others if ignored else ():
        folder, _, base = name.rpartition("/")
        while folder not in in_use and base not in _PLACEHOLDERS:
            in_use.add(folder)
            folder = posixpath.dirname(folder)
    groups = defaultdict(list)
    for name in ignored:
        top = name
        while posixpath.dirname(top) not in in_use:
            top = posixpath.dirname(top)
        groups[top].append(name)
    return list(groups.values())


def _group(workspace: Path, names: list[str], hidden: frozenset[str], largest: int) -> _Group:
    folders: list[str] = []
    left_out: list[str] = []

    def enter(folder: str) -> bool:
        found = rebuildable.is_rebuildable(f"{workspace}/{folder}")
        (left_out if found else folders).append(folder)
        return not found

    below = chain.from_iterable(files_at(workspace, name, hidden, enter) for name in names)
    files = list(islice(below, FOLDER_FILES + 1))
    size = sum(info.st_size if info.st_size <= largest else FOLDER_BYTES // _MOST_HUGE for _, info in files)
    return _Group(size, posixpath.commonpath(names), files, folders, left_out)


def files_at(workspace: Path, top: str, without: frozenset[str], enter: Callable[[str], bool]) -> Iterator[FileInfo]:
    """The files and links at or below `top`, apart from caches."""
    info = tree.lstat(f"{workspace}/{top}") if is_work(top, without) else None
    if info and (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
        yield top, info
    elif info and stat.S_ISDIR(info.st_mode) and is_real(workspace / top) and enter(top):
        for folder, entries, to_enter in tree.walk(workspace / top):
            for entry in entries:
                name = f"{top}/{folder}{entry.name}"
                if not is_work(name, without):
                    continue
                if tree.is_folder(entry):
                    to_enter += [entry] if enter(name) else []
                elif (entry.is_symlink() or entry.is_file()) and (info := tree.lstat(entry.path)):
                    yield name, info


def tracked(workspace: Path, skipped: list[str], hidden: frozenset[str]) -> list[str]:
    """The files at or below the `skipped` paths that are in git's index, as after `git add --force`."""
    tops = {name for name in skipped if is_work(name, hidden)}
    if not tops or not walk.repository(workspace):
        return []
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environ["PATH"] = os.defpath + os.pathsep + environ.get("PATH", "")  # the system's git comes first
    try:
        index = GitRunner(environ, [workspace]).run("ls-files", "-z", cwd=workspace).out
    except GitMissing:
        return []
    folders = tuple(f"{name}/" for name in tops)
    closed = tuple(f"{name}/" for name in hidden)
    found = (name for name in os.fsdecode(index).split("\0") if name in tops or name.startswith(folders))
    return [name for name in found if not f"{name}/".startswith(closed)]


def is_work(name: str, hidden: frozenset[str]) -> bool:
    """Merely running the tests writes caches, so a change to one says nothing."""
    return name not in hidden and name.rpartition("/")[2] not in (".git", *CACHES)


def top_finder(tops: Iterable[str]) -> Callable[[str], str]:
    """Tells which of `tops` a name is, or lies in. Empty if none."""
    known = frozenset(tops)

    def top_of(name: str) -> str:
        while name and name not in known:
            name = name.rpartition("/")[0]
        return name

    return top_of
