"""The read, write and edit tools."""

import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from loopcron.agents.tools.decoding import open_text
from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.errors import ToolError
from loopcron.redact.redactor import MARK
from loopcron.runtime.context import RoundContext

PAGE_LINES = 500
PAGE_SIZE = 24_000
LONGEST_LINE = 4_000
LARGEST_EDIT = 20_000_000
_WORD = "".join(chr(code) for code in range(33, 127) if chr(code) not in "\"',")


def read(paths: PathPolicy, path: str, offset: int = 1, limit: int = PAGE_LINES) -> str:
    file = paths.readable(path)
    if file.is_dir():
        raise ToolError(f"{path} is a folder. List it with glob.")
    return page(_regular(file, path), offset, limit)


def page(file: Path, offset: int = 1, limit: int = PAGE_LINES) -> str:
    text, kind = open_text(file)
    with text:
        if kind in ("binary", "compressed"):
            return f"[{kind} file, {file.stat().st_size} bytes]"
        shown = _page(text, max(offset, 1), limit)
    return shown if kind == "text" else f"[its NUL bytes are not shown]\n{shown}"


def _page(text: IO[str], offset: int, limit: int) -> str:
    shown: list[str] = []
    size = 0
    for line in itertools.islice(lines(text), offset - 1, None):
        if shown and (len(shown) >= limit or size + len(line) > PAGE_SIZE):
            return "".join(shown) + f"[more follows: offset={offset + len(shown)}]"
        shown.append(line)
        size += len(line)
    return "".join(shown) or ("[empty file]" if offset == 1 else f"[the file ends before line {offset}]")


def lines(text: IO[str]) -> Iterator[str]:
    """Overlong lines are cut without being held in memory, and at a word's end, so that half a secret is not left."""
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE and not line.endswith("\n"):
            while (rest := text.readline(1 << 20)) and not rest.endswith("\n"):
                pass
            line = line[:-200] + line[-200:].rstrip(_WORD) + "[... line cut]\n"
        yield line


def write(context: RoundContext, paths: PathPolicy, path: str, content: str) -> str:
    file = paths.writable(path)
    if file.exists():
        _regular(file, path)
    if MARK in content:
        context.refuse_markers(content, unless_in=_whole(file, path) if file.exists() else b"")
    _replace(file, content.encode(errors="replace"))
    return f"Wrote {path}."


def edit(context: RoundContext, paths: PathPolicy, path: str, old: str, new: str, all: bool = False) -> str:
    file = _regular(paths.writable(path), path)
    data = _whole(file, path)
    context.refuse_markers(f"{old}\n{new}", unless_in=data)
    before = old.encode(errors="replace")
    after = new.encode(errors="replace")
    if b"\r\n" in data and b"\r" not in before + after and (b"\n" not in before or before not in data):
        before = before.replace(b"\n", b"\r\n")
        after = after.replace(b"\n", b"\r\n")
    found = data.count(before) if before else 0
    if not found:
        raise ToolError(f"`old` is not in {path}. It must match exactly, white space included. Read the file again.")
    if found > 1 and not all:
        raise ToolError(f"`old` is in {path} {found} times. Add surrounding lines, or set all=true.")
    _replace(file, data.replace(before, after))
    return f"Edited {path}" + (f" in {found} places." if found > 1 else ".")


def _regular(file: Path, name: str) -> Path:
    if not file.is_file():
        raise ToolError(f"{name} is not a regular file." if file.exists() else f"{name} does not exist.")
    return file


def _whole(file: Path, name: str) -> bytes:
    if file.stat().st_size > LARGEST_EDIT:
        raise ToolError(f"{name} is too large for this tool.")
    return file.read_bytes()


def _replace(file: Path, data: bytes) -> None:
    """A crash or a full disk leaves the old contents, and a hard link's other name is not written through."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".loopcron-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        if file.exists():
            shutil.copymode(file, draft)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
