"""The loop's own worktree. Its HEAD is detached, so the user can check the branch out at any time."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from loopcron.errors import Blocked
from loopcron.extensions.git.repository import Repository, first_line
from loopcron.extensions.git.submodules import GitCopy
from loopcron.loop import LoopConfig
from loopcron.sandbox.box import remove_tree
from loopcron.state.home import private
from loopcron.util.paths import is_real
from loopcron.util.tree import listing
from loopcron.workspace import scripts, walk


class Worktree:
    def __init__(self, repository: Repository, parent: Path) -> None:
        self._repository = repository
        self.path = parent / repository.top.name
        self._private = self._find()

    def _find(self) -> Path | None:
        """Git's folder for it, found from the repository's side: a worker can rewrite the worktree's .git file."""
        for pointer in self._repository.common.glob("worktrees/*/gitdir"):
            if os.path.normpath(pointer.parent / first_line(pointer)) == str(self.path / ".git"):
                return pointer.parent
        return None

    @property
    def _copy(self) -> GitCopy:
        assert self._private
        return GitCopy(self._repository, self._repository.top, self.path, self._private)

    @property
    def exists(self) -> bool:
        return self._private is not None and self.path.is_dir() and not self.path.is_symlink()

    def create(self, commit: str) -> None:
        self._repository.require_version()
        self.remove()
        private(self.path.parent)
        self._repository("worktree", "add", "--quiet", "--detach", "--no-checkout", str(self.path), commit)
        self._private = self._find()
        self.check_out(commit)

    def remove(self) -> None:
        if self.path.is_symlink():
            self.path.unlink()
        for folder in filter(None, (self._private, self.path)):
            remove_tree(folder)
        self._private = None

    def check_out(self, commit: str) -> None:
        self._copy.check_out(commit)
        self.point_at(commit)

    def point_at(self, commit: str) -> None:
        """Take back whatever a worker staged, committed or did to the .git file. Its files stay as they are."""
        self._copy.link()
        if first_line(self._copy.private / "HEAD") != commit:
            (self._copy.private / "HEAD.lock").unlink(missing_ok=True)
            self._copy.git("update-ref", "--no-deref", "HEAD", commit)
        self._copy.git("read-tree", "--reset", commit)

    def changes(self, commit: str) -> dict[str, str]:
        """A hash of each file that differs from `commit`, ignored files, installed packages and caches aside.

        `git status` and `git add` would run git within each submodule, with settings that a worker may have written.
        """
        self.point_at(commit)

        @cache
        def generated(folder: Path) -> set[str]:
            return {entry.name for entry in listing(folder) if walk.generated(entry)}

        names = []
        listed = self._copy.git("ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard")
        for line in listed.split("\0")[:-1]:
            status, name = line.rstrip("/").split(" ", 1)
            parts = name.split("/")
            steps = (part in generated(self.path.joinpath(*parts[:at])) for at, part in enumerate(parts))
            if status != "?" or not any(steps):
                names.append(name)
        names += (path.relative_to(self.path).as_posix() for path in self._copy.edited_in_submodules())
        return {name: self._hash(name) for name in names}

    def in_submodules(self, names: Iterable[str]) -> set[str]:
        folders = {copy.path for copy, _ in self._copy.submodules()}
        return {name for name in names if folders.intersection((self.path / name).parents)}

    def _hash(self, name: str) -> str:
        if not (path := self.file(name)):
            return "gone"
        if path.is_symlink():
            return f"link {os.readlink(path)}"
        if not path.is_file():
            return "other"
        with open(path, "rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {path.stat().st_mode & 0o100}"

    def file(self, name: str) -> Path | None:
        """None if it is not there, or is only reached through a link."""
        path = self.path / name
        return path if os.path.lexists(path) and is_real(path.parent) else None

    def filtered(self, names: Iterable[str]) -> set[str]:
        """Those that the user's git would pass through a program, such as git-lfs or git-crypt, to store them."""
        settings = (re.fullmatch(r"filter\.(.+)\.(?:clean|process)", key) for key in self._repository.config)
        if not (filters := {setting[1] for setting in settings if setting}):
            return set()
        words = self._copy.git("check-attr", "-z", "--stdin", "filter", stdin=_listed(names)).split("\0")
        return {name for name, value in zip(words[::3], words[2::3], strict=False) if value in filters}

    def tree(self, commit: str, names: Sequence[str]) -> str:
        """The tree of `commit`, with these files as they now are."""
        self._copy.git("read-tree", "--reset", commit)
        ours = set(names) - self.in_submodules(names)
        there = {name for name in ours if self.has_content(name)}
        for flag, listed in (("--force-remove", ours - there), ("--add", there)):
            if listed:
                self._copy.git("update-index", flag, "--replace", "-z", "--stdin", stdin=_listed(sorted(listed)))
        return self._copy.git("write-tree")

    def has_content(self, name: str) -> bool:
        """Whether it is a file or a link, which are all that git stores."""
        path = self.file(name)
        return path is not None and (path.is_symlink() or path.is_file())

    def copy_of(self, path: Path) -> Path:
        """The worktree's own version of a path in the user's checkout. Any other path stands for itself."""
        top = self._repository.top
        path = Path(os.path.normpath(path))
        return self.path / path.relative_to(top) if path.is_relative_to(top) else path

    def take(self, loop: LoopConfig) -> LoopConfig:
        """The same loop, working here. Its files are still read from the user's checkout; their copies are guarded."""
        workspace = self.copy_of(loop.workspace)
        if workspace == loop.workspace or workspace.resolve() != workspace:
            raise Blocked(f"The workspace {loop.workspace} is not a folder of the checkout on the loop's branch.")
        workspace.mkdir(parents=True, exist_ok=True)
        inside = loop._replace(workspace=workspace, writable=tuple(map(self.copy_of, loop.writable)))
        outside = [path for path in scripts.named_by(inside) if not path.is_relative_to(self.path)]
        copies = [self.copy_of(path) for path in (loop.path, *loop.defining_files, *outside)]
        granted = [copy for copy in map(self.copy_of, (*loop.readable, *loop.writable)) if copy.resolve() == copy]
        return inside._replace(
            defining_files=tuple(dict.fromkeys((*loop.defining_files, *copies))),
            # On the branch one of these may be a link, which must not widen the sandbox.
            readable=(*loop.readable, *(copy for copy in map(self.copy_of, loop.readable) if copy in granted)),
            writable=tuple(copy for copy in inside.writable if copy in granted),
            granted=(*loop.granted, *map(self.copy_of, loop.granted)),
        )


def without(changes: Mapping[str, str], incidental: Mapping[str, str]) -> list[str]:
    return [name for name, hash in changes.items() if incidental.get(name) != hash]


def _listed(names: Iterable[str]) -> str:
    return "".join(f"{name}\0" for name in names)
