"""Keeps `git status` and `git diff` correct in a sandbox that does not show every tracked file.

A hidden file such as .env.example, and all that lies beside a workspace in a subfolder, would be listed as deleted, or
would make `git diff` fail. So commands get a copy of the index in which those files are marked as unchanged.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.util.paths import is_plain_file, pointed_at, within

_MARK = """
index=$(git rev-parse --git-path index) && export GIT_INDEX_FILE="$TMPDIR/$1" && shift &&
cp "$index" "$GIT_INDEX_FILE" && touch -r "$index" "$GIT_INDEX_FILE" &&
{ git ls-files -z -- :/ ':!.'; [ $# = 0 ] || git --literal-pathspecs ls-files -z -- "$@"; } |
git -c core.splitIndex=false -c core.hooksPath=/dev/null update-index -z --assume-unchanged --stdin
"""


class Checkout(NamedTuple):
    folder: Path
    """Where git keeps its index and HEAD."""
    hidden: list[str]
    """Names within the workspace."""

    def marking_command(self, draft: str) -> tuple[str, ...]:
        """Writes that index to `draft` in $TMPDIR. It is for the sandbox to run: git's settings can name programs."""
        return ("/bin/sh", "-c", _MARK, "sh", draft, *self.hidden)

    def make_stand_in(self, folder: Path) -> None:
        """Make `folder` work as this checkout's .git does, so that its index can be replaced without a mount."""
        for entry in self.folder.iterdir():
            if entry.name not in ("HEAD", "commondir"):
                (folder / entry.name).symlink_to(entry)
        shutil.copyfile(self.folder / "HEAD", folder / "HEAD")
        (folder / "commondir").write_bytes(os.fsencode(pointed_at(self.folder / "commondir") or self.folder))


def partly_visible(workspace: Path, git: Sequence[Path], hidden: Sequence[Path]) -> Checkout | None:
    """The workspace's checkout, if it may track a file that commands cannot see."""
    entry = enclosing_git(workspace, git) or workspace / ".git"
    folder = pointed_at(entry) or entry
    if not within(folder, git) or not all(is_plain_file(folder / name) for name in ("index", "HEAD")):
        return None
    inside = [path for path in hidden if workspace in path.parents]
    index = (folder / "index").read_bytes() if inside else b""
    # Most hidden files are not tracked. An index spells out each name, unless it is compressed (version 4) or split.
    spelled = index[7:8] != b"\4" and not any(folder.glob("sharedindex.*"))
    names = [path.relative_to(workspace).as_posix() for path in inside]
    names = [name for name in names if not spelled or os.fsencode(name) in index]
    return Checkout(folder, names) if names or entry.parent != workspace else None


def enclosing_git(source: Path, git: Sequence[Path]) -> Path | None:
    """The .git of a checkout in which `source` is a subfolder."""
    return next((path for path in git if path.name == ".git" and path.parent in source.parents), None)
