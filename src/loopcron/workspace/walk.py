"""Lists a workspace as git would. Git itself is not asked, since a worker could have changed its settings."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from loopcron.sandbox.visible import CACHES
from loopcron.util import tree
from loopcron.util.tree import is_folder
from loopcron.workspace import gitignore
from loopcron.workspace.gitignore import IgnoreFile, ignored

GENERATED = CACHES | {"node_modules"}


def generated(entry: os.DirEntry[str]) -> bool:
    """Installed packages and caches: large, and nobody's own work."""
    name = entry.name
    if name in GENERATED:
        return True
    return "env" in name and entry.is_dir() and os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))


def repository(workspace: Path) -> Path | None:
    """The checkout that holds `workspace`. One that spans the home folder holds dotfiles, not a project."""
    for folder in (workspace, *workspace.parents):
        if Path.home().is_relative_to(folder):
            break
        if (folder / ".git").exists():
            return folder
    return None


def _inherited(root: Path, read: Callable[[str], str]) -> list[IgnoreFile]:
    """The enclosing checkout's rules, unless they ignore the workspace itself, or whatever is in it."""
    top = repository(root)
    if top is None:
        return []
    files = [(folder / ".gitignore", folder) for folder in root.parents if folder.is_relative_to(top)]
    found = []
    for file, base in (*files, (top / ".git/info/exclude", top)):
        prefix = "" if base == root else root.relative_to(base).as_posix() + "/"
        found += gitignore.parse(read(str(file)), prefix=prefix)
    whole = top != root and (ignored("", root.name + "/", found) or ignored("\0", "\0", found))
    return [] if whole else found


def files(
    root: Path,
    *,
    ignore: bool = True,
    enter: Callable[[str], bool] = lambda folder: True,
    skipped: Callable[[str], object] = lambda path: None,
    read: Callable[[str], str] = gitignore.text_of,
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files and links, in order. Links are never followed. `skipped` is called for what is ignored or generated.

    `read` gives the text of an ignore file.
    """
    rules_above = {"": _inherited(root, read) if ignore else []}
    for folder, entries, to_enter in tree.walk(root):
        rules = rules_above.pop(folder)
        if ignore:
            rules = gitignore.parse(read(os.path.join(root, folder + ".gitignore")), strip=len(folder)) + rules
        for entry in entries:
            name = entry.name
            path = folder + name
            slash = "/" if is_folder(entry) else ""
            if name == ".git" or generated(entry) or (rules and ignored(path + slash, name + slash, rules)):
                skipped(path)
            elif not slash:
                yield path, entry
            elif enter(path):
                rules_above[path + slash] = rules
                to_enter.append(entry)
