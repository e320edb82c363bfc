"""Finds what agents may not see or change in a workspace: secret files, sockets, git's folders, loopcron's state."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.redact import contents
from loopcron.redact.redactor import Redactor
from loopcron.util import tree
from loopcron.util.paths import around, pointed_at, real, under
from loopcron.workspace import secret_files, walk
from loopcron.workspace.patterns import HIDDEN, Patterns
from loopcron.workspace.secret_files import SecretKind, Suspect

_MAX_SECRET_FILES = 1000
_STATE = ("loops", "locks", "watches")
_PACKAGES = walk.GENERATED | {"site-packages"}


class Matches(NamedTuple):
    paths: list[Path]
    git: list[Path]
    """Each .git that the search passed."""
    sockets: list[Path]
    """Likewise, with pipes and devices."""
    named: dict[Path, SecretKind]
    """Other files, whose names say that they may hold secrets."""

    @property
    def places(self) -> list[Path]:
        """Each .git, and each link with a hidden name, which hides its target from the checks and the judge too."""
        return [*self.git, *filter(Path.is_symlink, (*self.paths, *self.named))]


def search(root: Path, patterns: Patterns) -> Matches:
    """The outermost files and folders that match, ignored ones included.

    Installed packages and caches count only for a pattern that names their folder. The rest of a Python environment is
    searched, since one file that a worker can write makes any folder look like one.
    """
    found = Matches([], [], [], {})
    for folder, entries, enter in tree.walk(root, _unsorted):
        names = (folder + "/".join([entry.name for entry in entries])).lower()
        if secret_files.may_be_named(names):
            kinds = [(entry, kind) for entry in entries if (kind := secret_files.kind_of(folder + entry.name))]
            kinds = [(entry, kind) for entry, kind in kinds if entry.is_file() and not patterns(folder + entry.name)]
            found.named.update((Path(entry), kind) for entry, kind in kinds)
        may_match = patterns.may_match(names + "/")
        if not may_match and ".git" not in names:
            entries = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        for entry in entries:
            path = folder + entry.name
            if entry.name.lower() == ".git":
                found.git.append(Path(entry))
                continue
            matches = may_match and (patterns(path) or (os.path.isdir(entry) and patterns.covers(path)))
            if not (entry.is_file(follow_symlinks=False) or entry.is_symlink() or entry.is_dir()):
                found.sockets.append(Path(entry))
            elif entry.name in _PACKAGES or (matches and walk.generated(entry)):
                if patterns.names(path):
                    found.paths.append(Path(entry))
            elif matches:
                found.paths.append(Path(entry))
            else:
                enter.append(entry)
    return Matches(sorted(found.paths), sorted(found.git), sorted(found.sockets), dict(sorted(found.named.items())))


def _unsorted(folder: str) -> tree.Entries:
    """Sorting the few matches is faster than sorting every folder."""
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def matching(root: Path, patterns: Patterns) -> list[Path]:
    return search(root, patterns).paths


def files_in(paths: list[Path]) -> list[Path]:
    below = [Path(entry) for path in paths for _, entry in walk.files(path, ignore=False)]
    return [path for path in paths if path.is_symlink() or not path.is_dir()] + below


class WorkspaceScan:
    """Taken before each gate and each round, since the files may have changed."""

    def __init__(self, loop: LoopConfig, home: Path, commit: str = "HEAD") -> None:
        """A fixture is shown if `commit` has it."""
        self._loop = loop
        self._home = home
        self._patterns = Patterns(loop.redact, HIDDEN)
        found = search(loop.workspace, self._patterns)
        self.git = [*found.git, *_git_folders(loop.workspace)]
        self.places = found.places
        self._sockets = found.sockets
        self._suspects = self._read(found)
        self.shown = self._shown(commit)
        """Files that are not hidden although their names would suggest it."""
        self.secret = [path for path in dict.fromkeys((*found.paths, *found.named)) if path not in self.shown]
        """Files and folders, including those that the loop grants."""
        self._withheld = [path for path in self.secret if not self._granted(path)]
        self._files = files_in(self._withheld)[:_MAX_SECRET_FILES]
        self.hidden = self._hide(self._withheld, self._files)
        """Real paths, so a hidden link hides its target."""
        self._hidden = under(self.hidden)

    @cached_property
    def hidden_from_setup(self) -> list[Path]:
        """`hidden`, less the files in which package managers keep their logins."""
        names = {path: self._name(path) for path in self._withheld if path in self._suspects and not path.is_symlink()}
        logins = {path for path, name in names.items() if secret_files.is_for_registry(name)}
        others = [path for path in self._withheld if path not in logins]
        return self._hide(others, [file for file in self._files if file not in logins])

    def hides(self, path: Path) -> bool:
        """`path` is a real path."""
        if self._hidden(path):
            return True
        inside = path.is_relative_to(self._loop.workspace)
        return inside and self._patterns(self._name(path)) and not self._granted(path) and path not in self.shown

    def hidden_names(self) -> frozenset[str]:
        """Hidden paths relative to the workspace, for walks that cannot afford `hides` on every file."""
        workspace = self._loop.workspace
        near = (path for path in self.hidden if path.anchor == workspace.anchor)
        return frozenset(os.path.relpath(path, workspace).replace(os.sep, "/") for path in near)

    def teach(self, redact: Redactor) -> None:
        for file in self._files:
            suspect = self._suspects.get(file)
            name = self._name(file)
            if not suspect or suspect.kind is not SecretKind.SETTINGS:
                redact.learn_file(str(file), name, values_only=bool(suspect) and not self._patterns(name))
            if suspect:
                redact.learn_credentials(suspect.credentials, name, in_pieces=not suspect.has_key)
        for file, suspect in self._suspects.items():
            if file in self.shown and not self._granted(file):
                values = (value for value in suspect.credentials if _is_distinctive(value, suspect.name))
                redact.learn_credentials(values, suspect.name, in_pieces=not suspect.has_key)
        for git in self.git:
            redact.learn_urls(str(git / "config"), ".git/config")

    def _read(self, found: Matches) -> dict[Path, Suspect]:
        """The files whose contents decide. What the loop's own `redact` names is hidden whatever it holds."""
        kinds = dict(found.named)
        own = Patterns(self._loop.redact) if self._loop.redact else None
        for path in found.paths:
            name = self._name(path)
            if path.suffix == ".key" and not (own and own(name)):
                kinds[path] = SecretKind.KEY
            elif secret_files.is_fixture(name) and not (own and own(name)):
                kinds[path] = SecretKind.CREDENTIALS
        heads = {path: data for path in kinds if (data := contents.head(path)) is not None}
        return {path: Suspect(self._name(path), kinds[path], data) for path, data in heads.items()}

    def _shown(self, commit: str) -> set[Path]:
        suspects = self._suspects
        harmless = {path for path, suspect in suspects.items() if suspect.is_harmless()}
        unsure = [path for path, suspect in suspects.items() if path not in harmless and suspect.may_be_shown()]
        in_git = self._committed([*{real(path) for path in unsure}], commit)
        same = [path for path in unsure if (old := in_git.get(real(path))) and suspects[path].is_committed_as(old)]
        # A build copies fixtures, as Maven does to target/test-classes.
        public = {suspects[path].data for path in same}
        return harmless.union(same, (path for path in unsure if suspects[path].data in public))

    def _committed(self, files: list[Path], commit: str) -> dict[Path, bytes]:
        """Git is started only for a checkout that holds one of `files`. A submodule has commits of its own."""
        tops = {git.parent for git in self.git if git.name == ".git"}
        groups = defaultdict(list)
        for file in files:
            if top := next((folder for folder in file.parents if folder in tops), None):
                groups[top].append(file)
        found: dict[Path, bytes] = {}
        for top, group in groups.items():
            from loopcron.workspace import committed

            loop = self._loop
            its_commit = commit if loop.workspace.is_relative_to(top) else "HEAD"
            found |= committed.read(top, its_commit, group, (loop.workspace, *loop.writable))
        return found

    def _hide(self, secret: list[Path], files: list[Path]) -> list[Path]:
        workspace = self._loop.workspace
        targets = [path for path in map(real, secret) if not workspace.is_relative_to(path)]
        hard_links = _hard_links(files, workspace)
        return [*_state(self._home, workspace), *targets, *hard_links, *self._sockets, *self._loop.records]

    def _name(self, path: Path) -> str:
        return path.relative_to(self._loop.workspace).as_posix()

    def _granted(self, path: Path) -> bool:
        """Only naming it exactly lifts the hiding: granting a wider folder does not."""
        return path in self._loop.readable or path in self._loop.writable


def _is_distinctive(value: str, name: str) -> bool:
    """Whether a value in a file that is shown can be redacted everywhere, without garbling ordinary code."""
    has_digit = any(map(str.isdigit, value))
    if secret_files.is_fixture(name):
        return has_digit and len(value) >= 20
    return len(value) >= 8 and (has_digit or (len(value) >= 16 and " " not in value))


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
