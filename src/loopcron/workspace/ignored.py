"""Files that an ignore rule covers. Undo saves those that git tracks. Changes to the rest are found by their times."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from loopcron.sandbox.visible import CACHES
from loopcron.util import tree
from loopcron.util.git import GitMissing, GitRunner
from loopcron.workspace import walk

_MAX_NAMED = 3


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


def touched(workspace: Path, name: str, hidden: frozenset[str], in_round: Callable[[str], bool]) -> list[str]:
    """The files at or below the ignored `name` that changed, or just that folder if they are many."""
    if not is_work(name, hidden):
        return []
    path = workspace / name
    if path.is_symlink() or not path.is_dir():
        return [name] if in_round(str(path)) else []
    found = sorted(islice(_touched(workspace, name, hidden, in_round), _MAX_NAMED + 1))
    return found if len(found) <= _MAX_NAMED else [name + "/"]


def is_work(name: str, hidden: frozenset[str]) -> bool:
    """Merely running the tests writes caches, so a change to one says nothing."""
    return name not in hidden and name.rpartition("/")[2] not in (".git", *CACHES)


def _touched(workspace: Path, top: str, hidden: frozenset[str], in_round: Callable[[str], bool]) -> Iterator[str]:
    for folder, entries, enter in tree.walk(workspace / top):
        prefix = f"{top}/{folder}"
        work = [entry for entry in entries if is_work(prefix + entry.name, hidden)]
        # A folder that changed, with nothing new in it, has lost a file.
        if in_round(f"{workspace}/{prefix}") and work == entries and not any(in_round(e.path) for e in entries):
            yield prefix
        for entry in work:
            if tree.is_folder(entry):
                enter.append(entry)
            elif in_round(entry.path):
                yield prefix + entry.name
