"""What a workspace holds that agents may not see or change."""

import itertools
import os
from pathlib import Path

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.redact.redactor import Redactor
from loopcron.sandbox.visible import around, pointed_at, under
from loopcron.workspace import walk
from loopcron.workspace.patterns import HIDDEN, Patterns

_MOST_SECRET_FILES = 1000
_STATE = ("loops", "locks", "watches")
_PACKAGES = walk.GENERATED | {"site-packages"}


def is_git(name: str) -> bool:
    return name.lower() == ".git"


def matching(root: Path, patterns: Patterns, *, special: list[Path] | None = None) -> list[Path]:
    """The outermost files and folders that match, ignored ones included. `special` collects each .git and socket.

    Installed packages and caches count only for a pattern that names their folder. The rest of a Python environment is
    searched, since one file that a worker can write makes any folder look like one.
    """
    found, pending = [], [""]
    while pending:
        folder = pending.pop()
        entries = walk.listing(os.path.join(root, folder))
        names = folder + "/".join([entry.name for entry in entries])
        if not patterns.may_match(names) and ".git" not in names.lower():
            entries = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        for entry in entries:
            path = folder + entry.name
            if is_git(entry.name) or not (entry.is_file(follow_symlinks=False) or entry.is_symlink() or entry.is_dir()):
                if special is not None:
                    special.append(Path(entry.path))
                continue
            matches = patterns(path) or (entry.is_dir() and patterns.covers(path))
            if entry.name in _PACKAGES or (matches and walk.generated(entry)):
                if patterns.names(path):
                    found.append(Path(entry.path))
            elif matches:
                found.append(Path(entry.path))
            elif walk.is_folder(entry):
                pending.append(path + "/")
    return found


def places(hidden: list[Path], special: list[Path]) -> list[Path]:
    """Each .git, and each link with a hidden name, which hides its target from the checks and the judge too."""
    return [*(path for path in special if is_git(path.name)), *(path for path in hidden if path.is_symlink())]


def files_in(paths: list[Path]) -> list[Path]:
    below = ((Path(entry.path) for _, entry in walk.files(path, ignore=False)) for path in paths)
    return [*(path for path in paths if path.is_symlink() or not path.is_dir()), *itertools.chain(*below)]


class WorkspaceScan:
    """Taken before each gate and each round, since the files may have changed."""

    def __init__(self, loop: LoopConfig, home: Path) -> None:
        self._loop = loop
        self._patterns = Patterns(loop.redact, HIDDEN)
        special: list[Path] = []
        found = matching(loop.workspace, self._patterns, special=special)
        self._secret = [path for path in found if not self._opened(path)]
        self.git = [path for path in special if is_git(path.name)]
        self.places = places(found, special)
        self.git += _git_folders(loop.workspace)
        sockets = [path for path in special if not is_git(path.name)]
        targets = [Path(os.path.realpath(path)) for path in self._secret]
        self._files = files_in(self._secret)[:_MOST_SECRET_FILES]
        secret = [path for path in targets if not loop.workspace.is_relative_to(path)]
        self.hidden = [*_state(home, loop.workspace), *secret, *_other_names(self._files, loop.workspace), *sockets]
        """Real paths, so a hidden link hides its target."""
        self.hidden += loop.records
        self._hidden = under(self.hidden)

    def hides(self, path: Path) -> bool:
        """`path` is a real path."""
        if self._hidden(path):
            return True
        workspace = self._loop.workspace
        inside = path.is_relative_to(workspace)
        return inside and self._patterns(path.relative_to(workspace).as_posix()) and not self._opened(path)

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

    def _opened(self, path: Path) -> bool:
        """Only naming it exactly lifts the hiding: opening a wider folder does not."""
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


def _other_names(files: list[Path], workspace: Path) -> list[Path]:
    """Hard links to `files`."""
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
