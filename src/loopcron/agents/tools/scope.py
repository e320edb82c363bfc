"""The files that a glob selects, and a record of everything that was passed over on the way."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.errors import ToolError
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.visible import CACHES
from loopcron.util import tree
from loopcron.util.text import some
from loopcron.workspace import walk
from loopcron.workspace.patterns import Patterns

MOST_IGNORED_FILES = 2_000
MOST_IGNORED_BYTES = 100_000_000
"""An ignored folder with more than either, such as a build's output, is searched only if the glob names it."""
MOST_NAMED = 20

File = tuple[str, str]
"""The name to show, and the real path."""
Reason = Literal["ignored and large", "generated", "hidden", "links", "unreadable", "compressed", "searched in pieces"]
_SEARCHED_IF_NAMED = ("ignored and large", "generated")


class Scope:
    def __init__(self, context: RoundContext, paths: PathPolicy, pattern: str) -> None:
        self._context = context
        self._paths = paths
        self._hidden = context.scan.hidden_names()
        self._passed_over: dict[Reason, set[str]] = {}
        self.ignored: list[str] = []
        """The outermost ignored files and folders that `files` has met."""
        workspace = context.loop.workspace
        named, rest = _split(workspace, pattern)
        start = paths.readable(named or ".")
        self._one_file = (named, str(start)) if start.is_file() and not rest else None
        if "/" not in named and not rest and not start.is_dir():  # a bare name is looked for at any depth
            named, rest = "", named
            start = workspace
        anchor = "/" if named or "/" in rest else "**/"
        self._match = Patterns((anchor + (rest or "**"),))
        # The walk begins at the workspace where it can, since the ignore rules on the way count.
        self._root = root = workspace if start.is_relative_to(workspace) else start
        self._below = "" if start == root else start.relative_to(root).as_posix() + "/"
        self._shown = "" if root == workspace else os.path.relpath(root, workspace).replace(os.sep, "/") + "/"

    def files(self) -> Iterator[File]:
        """Those that are not ignored."""
        return iter([self._one_file]) if self._one_file else self._walk("", ignore=True)

    def ignored_files(self, top: str, *, bounded: bool = True) -> list[File]:
        """Those at or below one of `ignored`."""
        if not top.endswith("/"):
            found = self._file(top, str(self._root / top), link=(self._root / top).is_symlink())
        else:
            found = self._walk(top, ignore=False) if self._may_enter(top[:-1]) else iter(())
        if not bounded or top == self._below:
            return list(found)
        listed = list(itertools.islice(found, MOST_IGNORED_FILES + 1))
        size = sum(info.st_size for _, path in listed if (info := tree.lstat(path)))
        if len(listed) <= MOST_IGNORED_FILES and size <= MOST_IGNORED_BYTES:
            return listed
        self.pass_over(self._shown + top, "ignored and large")
        return []

    def pass_over(self, name: str, reason: Reason) -> None:
        self._passed_over.setdefault(reason, set()).add(name)

    def notes(self) -> Iterator[str]:
        """They hold no size or time, so that the same search reads the same twice."""
        for reason, names in sorted(self._passed_over.items()):
            how = "; start the glob with one to search it" if reason in _SEARCHED_IF_NAMED else ""
            what = (
                "searched in pieces, so a match may be missed"
                if reason == "searched in pieces"
                else f"not searched, {reason}"
            )
            yield f"[{what}: {some(sorted(names), MOST_NAMED)}{how}]"

    def _walk(self, prefix: str, *, ignore: bool) -> Iterator[File]:
        if not prefix and self._root.is_dir() and not self._is_open(""):
            return
        entries = walk.files(
            self._root / prefix,
            ignore=ignore,
            enter=lambda folder: self._may_enter(prefix + folder),
            skipped=lambda name: self._skip(prefix + name),
        )
        for name, entry in entries:
            yield from self._file(prefix + name, entry.path, link=not entry.is_file(follow_symlinks=False))

    def _file(self, name: str, path: str, *, link: bool) -> Iterator[File]:
        """The file, if it is selected and may be read. `link` is true for anything but a plain file."""
        shown = self._shown + name
        if not name.startswith(self._below):
            return
        if link and os.path.isdir(path):
            self.pass_over(shown + "/", "links")
        elif not self._match(name[len(self._below) :]):
            return
        elif shown in self._hidden:
            self.pass_over(shown, "hidden")
        elif target := self._target(path) if link else path:
            yield shown, target
        else:
            self.pass_over(shown, "links" if os.path.islink(path) else "unreadable")

    def _target(self, link: str) -> str | None:
        try:
            return str(self._paths.readable(link)) if os.path.isfile(link) else None
        except ToolError:
            return None

    def _may_enter(self, folder: str) -> bool:
        if not (f"{folder}/".startswith(self._below) or self._below.startswith(f"{folder}/")):
            return False
        if self._shown + folder in self._hidden or self._context.scan.hides(self._root / folder):
            self.pass_over(f"{self._shown}{folder}/", "hidden")
            return False
        return self._is_open(f"{folder}/")

    def _is_open(self, prefix: str) -> bool:
        readable = os.access(self._root / prefix, os.R_OK | os.X_OK)
        if not readable:
            self.pass_over(self._shown + prefix or "./", "unreadable")
        return readable

    def _skip(self, name: str) -> None:
        """The walk has met something that is ignored or generated."""
        path = self._root / name
        if self._below.startswith(f"{name}/"):  # the glob names it, or something within it
            self.ignored.append(self._below)
        elif not name.startswith(self._below):
            return
        elif path.name in CACHES:  # these come and go with every test run
            self.pass_over("caches such as __pycache__", "generated")
        elif path.name in (".git", *walk.GENERATED) or ("env" in path.name and os.path.exists(path / "pyvenv.cfg")):
            self.pass_over(self._shown + name, "generated")
        elif os.path.islink(path) or os.path.isfile(path):
            self.ignored.append(name)
        elif os.path.isdir(path):
            self.ignored.append(f"{name}/")


def _split(workspace: Path, pattern: str) -> tuple[str, str]:
    """The path that a pattern begins with, and the glob after it. A name that exists, such as `[slug]`, is no glob."""
    if pattern.startswith("!") and not os.path.lexists(workspace / pattern):
        raise ToolError("A pattern cannot exclude. Name the files to include.")
    parts = pattern.removeprefix("./").rstrip("/").split("/")
    for at, part in enumerate(parts):
        if re.search(r"[*?[{]", part) and not os.path.lexists(workspace / "/".join(parts[: at + 1])):
            return "/".join(parts[:at]), "/".join(parts[at:])
    return "/".join(parts), ""
