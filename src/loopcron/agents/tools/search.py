"""The glob and grep tools. Ignored files come second, and whatever was not searched is named."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from loopcron.agents.tools.decoding import open_text
from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.agents.tools.scope import MOST_NAMED, File, Scope
from loopcron.errors import ToolError
from loopcron.runtime.context import RoundContext
from loopcron.util.text import one_line, some

MOST_FILES = 200
MOST_MATCHES = 100
SECONDS = 30
LARGEST_PIECE = 1 << 24
"""Characters. A match cannot span two pieces."""
_CHUNK = 1 << 16
_WIDTH = 240
_NAMED_IN_FOLDER = 3

Find = Callable[[str, int], int | None]
"""Where the pattern first matches in a text, from an offset on."""
Results = Callable[[File], Iterator[str]]
"""The lines to show for one file."""


def glob(context: RoundContext, paths: PathPolicy, pattern: str) -> str:
    return _report(Scope(context, paths, pattern), lambda file: iter(file[:1]), MOST_FILES, "files")


def grep(context: RoundContext, paths: PathPolicy, pattern: str, glob: str = "**") -> str:
    scope = Scope(context, paths, glob)
    try:
        return _report(scope, _Grep(context, scope, pattern).matches, MOST_MATCHES, "matches")
    except TimeoutError:
        raise ToolError("The search took too long. Simplify the pattern or narrow the glob.") from None


def files(context: RoundContext, paths: PathPolicy, pattern: str, ignore: bool) -> Iterator[File]:
    scope = Scope(context, paths, pattern)
    yield from scope.files()
    for top in () if ignore else scope.ignored:
        yield from scope.ignored_files(top, bounded=False)


def _report(scope: Scope, results: Results, most: int, what: str) -> str:
    def first(among: Iterable[File]) -> list[str]:
        found = list(itertools.islice((line for file in among for line in results(file)), most + 1))
        return found if len(found) <= most else [*found[:most], f"[more {what} follow; narrow the search]"]

    if lines := first(scope.files()):
        if also := [name for top in scope.ignored for name in _matching(scope, top, results)]:
            lines.append(f"[ignored files match too; name one to see it: {some(also, MOST_NAMED)}]")
    elif lines := first(file for top in scope.ignored for file in scope.ignored_files(top)):
        lines.insert(0, "[only in ignored files]")
    notes = list(scope.notes())
    nothing = f"No {what} in what was searched." if notes else f"No {what}."
    return "\n".join([*(lines or [nothing]), *notes])


def _matching(scope: Scope, top: str, results: Results) -> list[str]:
    """The files at or below an ignored path that match, or just that path if they are many."""
    matching = (file[0] for file in scope.ignored_files(top) if any(results(file)))
    names = list(itertools.islice(matching, _NAMED_IN_FOLDER + 1))
    return names if len(names) <= _NAMED_IN_FOLDER else [top]


class _Grep:
    def __init__(self, context: RoundContext, scope: Scope, pattern: str) -> None:
        import regex  # unlike `re`, it can be given a timeout

        try:
            self._expression = regex.compile(pattern, regex.MULTILINE)
        except regex.error as problem:
            raise ToolError(f"Bad regular expression: {problem}.") from None
        self._context = context
        self._scope = scope
        self._limit = time.monotonic() + SECONDS
        self._across_lines = "\n" in pattern or "\\n" in pattern
        self._seeks_nuls = bool(re.search(r"\\(?:x00|u0000|0)", pattern))

    def matches(self, file: File) -> Iterator[str]:
        name, path = file
        try:
            text, kind = open_text(path, newline="\n", nuls=self._seeks_nuls)
            with text:
                if kind == "compressed":
                    self._scope.pass_over(name, "compressed")
                    return
                hits = _hits(self._chunks(text, name), self._find, across_lines=self._across_lines)
                for number, line, column in itertools.islice(hits, 1 if kind == "binary" else None):
                    shown = _excerpt(self._context, line, column, self._find)
                    yield f"{name}: binary file matches" if kind == "binary" else f"{name}:{number}: {shown}"
        except TimeoutError:
            raise
        except OSError:
            self._scope.pass_over(name, "unreadable")

    def _find(self, text: str, start: int) -> int | None:
        self._context.run.stop.check()
        seconds = self._limit - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        hit = self._expression.search(text, start, timeout=seconds, concurrent=True)
        return hit.start() if hit else None

    def _chunks(self, text: IO[str], name: str) -> Iterator[str]:
        """Pieces that end with a line."""
        while chunk := text.read(LARGEST_PIECE if self._across_lines else _CHUNK):
            rest = text.readline(LARGEST_PIECE)
            if len(rest) == LARGEST_PIECE or (rest and self._across_lines):
                self._scope.pass_over(name, "searched in pieces")
            chunk = (chunk + rest).replace("\r\n", "\n")
            yield chunk if self._seeks_nuls else chunk.replace("\0", "")


def _hits(chunks: Iterable[str], find: Find, *, across_lines: bool) -> Iterator[tuple[int, str, int]]:
    """Each matching line, with its number and the match's column. Whole chunks are searched, for speed."""
    number = 1
    for text in chunks:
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
