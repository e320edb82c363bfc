"""The glob and grep tools. Both skip ignored files, unless only those match."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.errors import ToolError
from loopcron.runtime.context import RoundContext
from loopcron.util.text import one_line
from loopcron.workspace import walk
from loopcron.workspace.patterns import Patterns

MOST_FILES = 200
MOST_MATCHES = 100
SECONDS = 30
_CHUNK = 1 << 16
_WIDTH = 240

Find = Callable[[str, int], int | None]
"""Where the pattern first matches in a text, from an offset on."""


def glob(context: RoundContext, paths: PathPolicy, pattern: str) -> str:
    def names(ignore: bool) -> Iterator[str]:
        return (name for name, _ in files(context, paths, pattern, ignore))

    return _first(names, MOST_FILES, "files")


def grep(context: RoundContext, paths: PathPolicy, pattern: str, glob: str = "**") -> str:
    import regex  # unlike `re`, it can be given a timeout

    try:
        expression = regex.compile(pattern, regex.MULTILINE)
    except regex.error as problem:
        raise ToolError(f"Bad regular expression: {problem}.") from None
    limit = time.monotonic() + SECONDS
    searched: set[str] = set()

    def find(text: str, start: int) -> int | None:
        context.run.stop.check()
        hit = expression.search(text, start, timeout=max(limit - time.monotonic(), 1e-6), concurrent=True)
        return hit.start() if hit else None

    def matches(ignore: bool) -> Iterator[str]:
        for name, path in files(context, paths, glob, ignore):
            if name not in searched:
                searched.add(name)
                for number, line, column in _hits(path, find, across_lines="\n" in pattern or "\\n" in pattern):
                    yield f"{name}:{number}: {_excerpt(context, line, column, find)}"

    try:
        return _first(matches, MOST_MATCHES, "matches")
    except TimeoutError:
        raise ToolError("The search took too long. Simplify the pattern or narrow the glob.") from None


def _hits(path: str, find: Find, *, across_lines: bool) -> Iterator[tuple[int, str, int]]:
    """Each matching line, with its number and the match's column. Whole chunks are searched, for speed."""
    number = 1
    for text in _chunks(path):
        done = 0
        while done < len(text) and (at := find(text, done)) is not None:
            start = text.rfind("\n", 0, at) + 1
            if start == len(text):
                break  # no line follows the last line's end
            end = text.find("\n", at) + 1 or len(text)
            number += text.count("\n", done, start)
            line = text[start:end].removesuffix("\n")
            # In a chunk, `\s` and `[^x]` also match a line's end, so the line has to match by itself too.
            column = find(line, 0)
            if column is not None or across_lines:
                yield number, line, column or at - start
            number += text.count("\n", start, end)
            done = end
        number += text.count("\n", done)


def _excerpt(context: RoundContext, line: str, column: int, find: Find) -> str:
    """A long line is shown from shortly before the match. It is redacted first, so that no cut halves a secret."""
    clean = context.redact(line[max(column - 2000, 0) : column + 2000])
    at = find(clean, 0) or 0
    before = re.sub(r"\s+", " ", clean[:at])
    return one_line((before if len(before) < _WIDTH - 60 else "..." + before[-60:]) + clean[at:], _WIDTH)


def _first(results: Callable[[bool], Iterator[str]], most: int, what: str) -> str:
    for ignore in (True, False):
        if found := list(itertools.islice(results(ignore), most + 1)):
            more = [f"[more {what} follow; narrow the search]"] if len(found) > most else []
            return "\n".join([*([] if ignore else ["[only in ignored files]"]), *found[:most], *more])
    return f"No {what}."


def files(context: RoundContext, paths: PathPolicy, pattern: str, ignore: bool) -> Iterator[tuple[str, str]]:
    """The name to show and the real path of each match."""
    workspace = context.loop.workspace
    named, rest = _split(workspace, pattern)
    start = paths.readable(named or ".")
    if start.is_file() and not rest:
        yield named, str(start)
        return
    if "/" not in named and not rest and not start.is_dir():  # a bare name is looked for at any depth
        named, rest = "", named
        start = workspace
    anchor = "/" if named or "/" in rest else "**/"
    match = Patterns((anchor + (rest or "**"),))
    # The walk begins at the workspace where it can, since the ignore rules on the way count.
    root = workspace if start.is_relative_to(workspace) and ignore else start
    below = "" if start == root else start.relative_to(root).as_posix() + "/"
    shown = "" if root == workspace else (os.path.relpath(root, workspace).replace(os.sep, "/") + "/")
    hidden = context.scan.hidden_names()

    def enter(folder: str) -> bool:
        on_the_way = f"{folder}/".startswith(below) or below.startswith(f"{folder}/")
        return on_the_way and shown + folder not in hidden and not context.scan.hides(root / folder)

    for name, entry in walk.files(root, ignore=ignore, enter=enter):
        if entry.is_file() and name.startswith(below) and match(name[len(below) :]) and shown + name not in hidden:
            try:
                yield shown + name, str(paths.readable(entry.path)) if entry.is_symlink() else entry.path
            except ToolError:
                continue


def _split(workspace: Path, pattern: str) -> tuple[str, str]:
    """The path that a pattern begins with, and the glob after it. A name that exists, such as `[slug]`, is no glob."""
    if pattern.startswith("!") and not os.path.lexists(workspace / pattern):
        raise ToolError("A pattern cannot exclude. Name the files to include.")
    parts = pattern.removeprefix("./").rstrip("/").split("/")
    for at, part in enumerate(parts):
        if re.search(r"[*?[{]", part) and not os.path.lexists(workspace / "/".join(parts[: at + 1])):
            return "/".join(parts[:at]), "/".join(parts[at:])
    return "/".join(parts), ""


def _chunks(path: str) -> Iterator[str]:
    """A text file in pieces that end with a line."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        rest = b""
        while (chunk := file.read(_CHUNK)) and b"\0" not in chunk[:8000]:
            end = chunk.rfind(b"\n") + 1 or len(chunk)
            yield (rest + chunk[:end]).decode("utf-8-sig", "replace").replace("\r\n", "\n")
            rest = chunk[end:]
        if rest:
            yield rest.decode("utf-8-sig", "replace")
