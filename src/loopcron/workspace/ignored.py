"""Files that an ignore rule covers. Those that git tracks are saved all the same; of the rest, only times tell."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from loopcron.sandbox.visible import CACHES
from loopcron.util.git import GitMissing, GitRunner
from loopcron.workspace import walk

_NAMED = 3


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
    folders, closed = tuple(f"{name}/" for name in tops), tuple(f"{name}/" for name in hidden)
    found = (name for name in os.fsdecode(index).split("\0") if name in tops or name.startswith(folders))
    return [name for name in found if not f"{name}/".startswith(closed)]


def touched(workspace: Path, name: str, hidden: frozenset[str], in_round: Callable[[str], bool]) -> list[str]:
    """The files at or below the ignored `name` that changed, or just that folder if they are many."""
    found = list(islice(_touched(workspace, name, hidden, in_round), _NAMED + 1))
    return found if len(found) <= _NAMED else [name + "/"]


def is_work(name: str, hidden: frozenset[str]) -> bool:
    """Merely running the tests writes caches, so a change to one says nothing."""
    return name not in hidden and name.rpartition("/")[2] not in (".git", *CACHES)


def _touched(workspace: Path, top: str, hidden: frozenset[str], in_round: Callable[[str], bool]) -> Iterator[str]:
    start = workspace / top
    pending = [(top, start.is_dir() and not start.is_symlink())] if is_work(top, hidden) else []
    while pending:
        name, is_folder = pending.pop()
        path = f"{workspace}/{name}"
        if not is_folder:
            if in_round(path):
                yield name
            continue
        entries = walk.listing(path)
        work = [entry for entry in entries if is_work(f"{name}/{entry.name}", hidden)]
        # A folder that changed, with nothing new in it, has lost a file.
        if in_round(path) and len(work) == len(entries) and not any(in_round(e.path) for e in entries):
            yield name + "/"
        pending += [(f"{name}/{entry.name}", walk.is_folder(entry)) for entry in reversed(work)]
