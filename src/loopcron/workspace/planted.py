"""What a sandboxed worker can create that has power later. No sandbox can forbid a name that does not exist yet."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from loopcron.workspace import scan, walk
from loopcron.workspace.patterns import HIDDEN, Patterns

_PLAIN_KEYS = (
    "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat|"
    "refstorage|url|fetch|tagopt|remote|merge|name|email"
)
_PLAIN_LINE = rf'\s*(?:\[\w+(?: "[\w./-]+")?\]|(?:{_PLAIN_KEYS}) = [^\\]*)?'
"""What `git init`, `git clone` and setting an author write. Many other settings name a program."""


def places(workspace: Path, redact: Iterable[str]) -> list[Path]:
    special: list[Path] = []
    return scan.places(scan.matching(workspace, Patterns(tuple(redact), HIDDEN), special=special), special)


def powers(place: Path) -> list[Path]:
    """The files of a new place that a person should see first: git runs hooks and settings unconfined."""
    if place.is_symlink() or not place.is_dir():
        return [place] if place.lstat().st_size else []
    found = [place / name for name in ("commondir", "config.worktree", "modules") if os.path.lexists(place / name)]
    hooks, config = place / "hooks", place / "config"
    found += [Path(hook) for hook in walk.listing(hooks) if not hook.name.endswith(".sample")]
    found += [path for path in (place, hooks) if path.is_symlink() or (path.exists() and not os.access(path, os.R_OK))]
    return [*found, config] if os.path.lexists(config) and not _plain(config) else found


def _plain(config: Path) -> bool:
    if config.is_symlink() or not config.is_file() or not os.access(config, os.R_OK) or config.stat().st_size > 100_000:
        return False
    return all(re.fullmatch(_PLAIN_LINE, line) for line in config.read_text(errors="replace").splitlines())
