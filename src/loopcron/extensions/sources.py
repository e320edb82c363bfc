"""`context`: the files and command output that a prompt starts with."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.agents.tools import search
from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.errors import Blocked, ToolError
from loopcron.events import Notice, Who
from loopcron.gate.checks import run_commands
from loopcron.loop import Check, Source, Stage
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Extension
from loopcron.util.normalize_output import normalize_output
from loopcron.util.text import clip, count, data, escaped, fair_share, one_line

SIZE = 40_000
"""Characters that all sources share."""
MOST_FILES = 50
_END = 4 * SIZE
"""Bytes read from each end of a file. That is more than is ever shown, so a secret that this cuts in two is not."""


class _Excerpt(NamedTuple):
    title: str
    text: str = ""


class ContextSources(Extension):
    def preflight(self, context: RoundContext, stage: Stage) -> None:
        self.prompt(context, stage, "worker")

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        sources = [source for source in context.loop.context if source.verify or who == "worker"]
        return _section(sources, stage, context, judging=who == "judge") if sources else ""


def _section(sources: list[Source], stage: Stage, context: RoundContext, *, judging: bool) -> str:
    checks = [Check(source.run, source.network, source.sandbox, source.timeout) for source in sources if source.run]
    results = iter(run_commands(checks, stage, context, "context command", 2 * _END))
    pieces: list[_Excerpt] = []
    seen: set[str] = set()
    for source in sources:
        if source.file is None:
            result = next(results)
            title = f"$ {result.command}" + ("" if result.ok else f" ({result.detail})")
            pieces.append(_Excerpt(title, normalize_output(result.output) if judging else result.output))
            if not result.ok:
                context.emit(Notice(f"The context command `{result.command}` failed ({result.detail})."))
            continue
        found = [(name, path) for name, path in _matches(source.file, context) if name not in seen]
        room = max(MOST_FILES - len(seen), 0)
        seen.update(name for name, _ in found)
        pieces += [_read(name, path, context) for name, path in found[:room]]
        if len(found) > room:
            pieces.append(_Excerpt(f"{source.file}: {count(len(found) - room, 'more file')}, not shown"))
    return "\n".join(["# Context", *_fitted(pieces, context), "\n"])


def _matches(name: str, context: RoundContext) -> list[tuple[str, str | None]]:
    """The name and real path of each file. What a glob matches but may not be read is left out."""
    reach = PathPolicy(context)
    try:
        path = reach.readable(name)
        found = [(name, str(path))] if path.is_file() else []
        if not found and (path.is_dir() or set(name) & set("*?[")):
            found = sorted(search.files(context, reach, name, True))
            found = found or sorted(search.files(context, reach, name, False))  # ignored files, if no others match
    except ToolError as problem:
        raise Blocked(f"`context` cannot be read: {problem} Drop it, or add its path to `readable`.") from None
    if not found:
        context.emit(Notice(f'`context` names "{name}", but there is no such file.'))
    return [*found] or [(name, None)]


def _read(name: str, path: str | None, context: RoundContext) -> _Excerpt:
    if path is None:
        return _Excerpt(f"{name} (no such file)")
    size = Path(path).stat().st_size
    with open(path, "rb") as file:
        ends = file.read(_END if size > 2 * _END else 2 * _END)
        if b"\0" in ends[:8000]:
            return _Excerpt(f"{name} (binary, {size:,} bytes)")
        if size > 2 * _END:
            file.seek(-_END, os.SEEK_END)
            ends += b"\n" + file.read(_END)
            name = f"{name} (the two ends of {size:,} bytes)"
    return _Excerpt(name, context.redact(ends.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")))


def _fitted(pieces: Sequence[_Excerpt], context: RoundContext) -> Iterator[str]:
    texts = [escaped(piece.text) for piece in pieces]
    share = fair_share(map(len, texts), SIZE)
    for piece, text in zip(pieces, texts, strict=True):
        yield data("context", f"{one_line(context.redact(piece.title), 300)}\n{clip(text, share)}")
