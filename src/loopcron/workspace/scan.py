"""Finds what agents may not see or change in a workspace: secret files, sockets, git's folders, loopcron's state."""

import os
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.redact.redactor import Redactor
from loopcron.util import tree
from loopcron.util.paths import around, pointed_at, real, under
from loopcron.workspace import walk
from loopcron.workspace.patterns import HIDDEN, Patterns

_MAX_SECRET_FILES = 1000
_STATE = ("loops", "locks", "watches")
_PACKAGES = walk.GENERATED | {"site-packages"}


class Matches(NamedTuple):
    paths: list[Path]
    git: list[Path]
    """Each .git that the search passed."""
    sockets: list[Path]
    """Likewise, with pipes and devices."""

    @property
    def places(self) -> list[Path]:
        """Each .git, and each link with a hidden name, which hides its target from the checks and the judge too."""
        return [*self.git, *filter(Path.is_symlink, self.paths)]


def search(root: Path, patterns: Patterns) -> Matches:
    """The outermost files and folders that match, ignored ones included.

    Installed packages and caches count only for a pattern that names their folder. The rest of a Python environment is
    searched, since one file that a worker can write makes any folder look like one.
    """
    found = Matches([], [], [])
    for folder, entries, enter in tree.walk(root):
        names = folder + "/".join([entry.name for entry in entries])
        if not patterns.may_match(names) and ".git" not in names.lower():
            entries = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        for entry in entries:
            path = folder + entry.name
            if entry.name.lower() == ".git":
                found.git.append(Path(entry))
                continue
            matches = patterns(path) or (entry.is_dir() and patterns.covers(path))
            if not (entry.is_file(follow_symlinks=False) or entry.is_symlink() or entry.is_dir()):
                found.sockets.append(Path(entry))
            elif entry.name in _PACKAGES or (matches and walk.generated(entry)):
                if patterns.names(path):
                    found.paths.append(Path(entry))
            elif matches:
                found.paths.append(Path(entry))
            else:
                enter.append(entry)
    return found


def matching(root: Path, patterns: Patterns) -> list[Path]:
    return search(root, patterns).paths


def files_in(paths: list[Path]) -> list[Path]:
    below = [Path(entry) for path in paths for _, entry in walk.files(path, ignore=False)]
    return [path for path in paths if path.is_symlink() or not path.is_dir()] + below


class WorkspaceScan:
    """Taken before each gate and each round, since the files may have changed."""

    def __init__(self, loop: LoopConfig, home: Path) -> None:
        self._loop = loop
        self._patterns = Patterns(loop.redact, HIDDEN)
        found = search(loop.workspace, self._patterns)
        self.git = [*found.git, *_git_folders(loop.workspace)]
        self.places = found.places
        secret = [path for path in found.paths if not self._granted(path)]
        self._files = files_in(secret)[:_MAX_SECRET_FILES]
        targets = [path for path in map(real, secret) if not loop.workspace.is_relative_to(path)]
        hard_links = _hard_links(self._files, loop.workspace)
        self.hidden = [*_state(home, loop.workspace), *targets, *hard_links, *found.sockets, *loop.records]
        """Real paths, so a hidden link hides its target."""
        self._hidden = under(self.hidden)

    def hides(self, path: Path) -> bool:
        """`path` is a real path."""
        if self._hidden(path):
            return True
        workspace = self._loop.workspace
        inside = path.is_relative_to(workspace)
        return inside and self._patterns(path.relative_to(workspace).as_posix()) and not self._granted(path)

    def hidden_names(self) -> frozenset[str]:
        """Hidden paths relative to the workspace, for walks that cannot afford `hides` on every file."""
        workspace = self._loop.workspace
        near = (path for path in self.hidden if path.anchor == workspace.anchor)
        return frozenset(os.path.relpath(path, workspace).replace(os.sep, "/") for path in near)

    def teach(self, redact: Redactor) -> None:
        for file in self._files:
            redact.learn_file(str(file), file.relative_to(self._loop.workspace).as_posix())
        for git in self.git:
            redact.learn_urls(str(git / "config"), ".git/config")

    def _granted(self, path: Path) -> bool:
        """Only naming it exactly lifts the hiding: granting a wider folder does not."""
        return path in self._loop.readable or path in self._loop.writable


def _state(home: Path, workspace: Path) -> list[Path]:
    """All of LOOPCRON_HOME, apart from a workspace that lies within it."""
    if not workspace.is_relative_to(home):
        return [home]
    if workspace == home or workspace.relative_to(home).parts[0] in _STATE:
        raise LoopcronError(
            f"The workspace {workspace} holds loopcron's own state, which a worker must not reach. Move the loop, or "
            "point LOOPCRON_HOME elsewhere."
        )
    top = walk.repository(workspace)
    shown = top if top and top.is_relative_to(home / "worktrees") else workspace  # a worktree's .git lies at its top
    return [*around(home, [shown])[0], *(home / name for name in _STATE)]


def _hard_links(files: list[Path], workspace: Path) -> list[Path]:
    infos = [os.stat(file) for file in files if os.path.isfile(file)]
    shared = {info.st_ino: info for info in infos if info.st_nlink > 1}
    entries = (entry for _, entry in walk.files(workspace, ignore=False) if entry.inode() in shared) if shared else ()
    return [Path(entry) for entry in entries if os.path.samestat(os.lstat(entry), shared[entry.inode()])]


def _git_folders(workspace: Path) -> list[Path]:
    """Where git keeps the workspace's history, when that is above it or it is a linked worktree."""
    top = walk.repository(workspace)
    if top is None:
        return []
    git = top / ".git"
    linked = pointed_at(git)
    if linked is None or git.is_symlink():
        return [git]
    # A worker could write this file where there was none, so it counts only if the repository points back at it.
    if pointed_at(linked / "gitdir") == git:
        return [git, linked.parent.parent]
    parent = walk.repository(top.parent)
    return [git, linked] if parent and linked.is_relative_to(parent / ".git" / "modules") else [git]
