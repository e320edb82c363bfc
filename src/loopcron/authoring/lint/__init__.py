"""Faults in a loop's design that can be found without a model, and without running anything."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron import config
from loopcron.authoring.lint import rules
from loopcron.authoring.lint.places import Places
from loopcron.authoring.lint.rules import Level
from loopcron.config.table import read_text
from loopcron.loop import LoopConfig
from loopcron.redact import inline
from loopcron.redact.shapes import Leak, leaks, masked, secret_in
from loopcron.scheduler.schedule import parse

__all__ = ["Finding", "findings", "lint_text", "masked", "secret_in"]

_IGNORE = r"#[ \t]*lint:[ \t]*ignore[ \t]+([\w, -]+)"


class Finding(NamedTuple):
    code: str
    level: Level
    file: str
    line: int
    message: str
    fix: str

    @property
    def place(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"


def lint_text(text: str, path: Path, schedule: str | None = None) -> list[Finding]:
    """For the loop that `text` would define if it were saved at `path`."""
    return findings(config.parse(text, path), text, schedule)


def findings(loop: LoopConfig, text: str | None = None, schedule: str | None = None) -> list[Finding]:
    """Warnings first. `text` stands in for the loop's file."""
    own = Places(loop.path, read_text(loop.path) if text is None else text)
    texts = {loop.path: own.text, **{path: read_text(path) for path in loop.defining_files}}
    found = [*_secrets(loop, texts), *(_source(own) if text is None else ())]
    for fault in rules.faults(loop, own, parse(schedule) if schedule else None):
        file, line = loop.path, own.line(fault.key, fault.hint)
        if fault.code == "placeholder" and (holder := next((p for p in texts if fault.hint in texts[p]), file)) != file:
            file, line = holder, _line(texts[holder], texts[holder].index(fault.hint))
        found.append(Finding(fault.code, fault.level, str(file), line, masked(fault.message), fault.fix))
    ignored = re.findall(r"[\w-]+", " ".join(re.findall(_IGNORE, own.text)))
    kept = (finding for finding in dict.fromkeys(found) if finding.code not in ignored)
    return sorted(kept, key=lambda finding: (finding.level != "warning", finding.file, finding.line))


def _secrets(loop: LoopConfig, texts: dict[Path, str]) -> Iterator[Finding]:
    # A long path in an address is scrubbed in case it is a token, which is too little to accuse it.
    written = [(key, value) for key, value in inline.of(loop) if not key.endswith("url")]
    fix = "Put it in a variable, and write $NAME here. A command gets it through `env`. If it was shared, replace it."
    for path, text in texts.items():
        known = [Leak(text.index(value), f"a secret in `{key}`", value) for key, value in written if value in text]
        lines = {_line(text, leak.offset): leak for leak in reversed([*leaks(text), *known][:100])}
        for line, leak in lines.items():
            yield Finding("secret", "warning", str(path), line, f"This line seems to hold {leak.what}.", fix)


def _source(own: Places) -> Iterator[Finding]:
    if header := re.search(r"(?im)^# source:", own.text):
        from loopcron.authoring.catalog.lineage import descent

        if (found := descent(own.path)) and found.state == "changed":
            message = f"It was adapted from {found.name}, which has changed since."
            fix = "Compare the two. If there is nothing to take over, delete this line."
            yield Finding("source", "advice", str(own.path), own.line_at(header.start()), message, fix)


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
