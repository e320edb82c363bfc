"""The submodules of a worktree: copies of those that the user's checkout has, at the commits that the branch pins.

`git submodule` is not used: it takes addresses from .gitmodules, which a worker can write. Nor is a copy a worktree of
the user's submodule, which a `git submodule update` in the copy would point away from the user's files.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.extensions.git.repository import Repository
from loopcron.sandbox.box import remove_tree
from loopcron.workspace import walk

_SUBMODULE = "160000"
"""The mode of one in git's index."""


class GitCopy(NamedTuple):
    """The worktree, or a submodule within it."""

    repository: Repository
    original: Path
    """Its place in the user's checkout."""
    path: Path
    private: Path
    """Git's folder for it. The .git file is not asked, since a worker can rewrite that."""

    @property
    def _where(self) -> tuple[str, str]:
        return f"--git-dir={self.private}", f"--work-tree={self.path}"

    def git(self, *words: str, stdin: str = "") -> str:
        (self.private / "index.lock").unlink(missing_ok=True)  # a killed command's, since we own the loop
        return self.repository(*self._where, *words, stdin=stdin, cwd=self.path)

    def link(self) -> None:
        """Make its .git file what it should be."""
        link = self.path / ".git"
        text = os.fsencode(f"gitdir: {self.private.as_posix()}\n")
        if link.is_dir() and not link.is_symlink():
            remove_tree(link)
        if link.is_symlink() or not link.is_file() or link.read_bytes() != text:
            link.unlink(missing_ok=True)
            link.write_bytes(text)

    def submodules(self) -> Iterator[tuple["GitCopy", str]]:
        """Each that is in the index and is a real folder, with its commit."""
        if not any((folder / ".gitmodules").exists() for folder in (self.original, self.path)):
            return
        for line in self.git("ls-files", "-z", "--stage").split("\0"):
            if line.startswith(_SUBMODULE):
                about, _, name = line.partition("\t")
                copy = GitCopy(self.repository, self.original / name, self.path / name, self.private / "modules" / name)
                if copy.path.is_dir() and copy.path.resolve() == copy.path:
                    yield copy, about.split()[1]

    def check_out(self, commit: str) -> None:
        """Submodules are made anew, so nothing that a worker left in one is built on."""
        for copy, _ in self.submodules():
            remove_tree(copy.path)
        remove_tree(self.private / "modules")
        self.git("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        for copy, pinned in self.submodules():
            if (copy.original / ".git").exists():
                copy._fetch(pinned)
                copy.check_out(pinned)

    def _fetch(self, commit: str) -> None:
        """From the user's submodule or, if that is behind, from its remote."""
        git = self.repository
        source = str(self.original)
        hashing = git("rev-parse", "--show-object-format", cwd=self.original)
        git("init", "--quiet", "--bare", "--template=", f"--object-format={hashing}", str(self.private))
        self.git("config", "core.bare", "false")
        self.link()
        fix = f"Fetch commit {commit[:10]} in the submodule {self.original} yourself."
        if not git.confirms("cat-file", "-e", commit, cwd=self.original):
            if not git.settings.remote:
                raise Blocked(f"The loop's branch needs a newer submodule, and `git.remote` is false. {fix}")
            source = git("ls-remote", "--get-url", cwd=self.original)
        git.online(*self._where, "fetch", "--quiet", "--no-tags", "--depth=1", "--", source, commit, fix=fix)
        self.git("update-ref", "--no-deref", "HEAD", commit)

    def edited_in_submodules(self) -> Iterator[Path]:
        """Changes to the files that they track, and whatever lies in one that is not checked out."""
        for copy, pinned in self.submodules():
            if (copy.private / "index").exists():
                copy.git("read-tree", "--reset", pinned)
                yield from (copy.path / name for name in copy.git("ls-files", "-z", "--modified").split("\0")[:-1])
                yield from copy.edited_in_submodules()
            elif not (copy.path / ".git").exists():
                yield from (copy.path / name for name, _ in walk.files(copy.path))
