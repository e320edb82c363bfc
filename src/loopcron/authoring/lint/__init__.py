"""Finds faults in a loop's design, without a model and without running anything."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.authoring.lint import rules
from loopcron.authoring.lint.places import Places, line_at
from loopcron.config.table import read_text
from loopcron.loop import LoopConfig
from loopcron.redact import inline
from loopcron.redact.shapes import Leak, leaks, masked
from loopcron.scheduler.schedule import parse

_IGNORE = r"#[ \t]*lint:[ \t]*ignore[ \t]+([\w, -]+)"


class Finding(NamedTuple):
    code: str
    level: rules.Level
    file: str
    line: int
    message: str
    fix: str

    @property
    def place(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"

    def as_json(self) -> dict[str, object]:
        return {"mend" if name == "fix" else name: value for name, value in self._asdict().items()}


def findings(loop: LoopConfig, text: str | None = None, schedule: str | None = None) -> list[Finding]:
    """Warnings first. `text` stands in for the loop's file."""
    places = Places(loop.path, read_text(loop.path) if text is None else text)
    texts = {loop.path: places.text, **{path: read_text(path) for path in loop.defining_files}}
    found = list(_secrets(loop, texts))
    if text is None:
        found += _changed_source(loop.path, places.text)
    for fault in rules.faults(loop, places, parse(schedule) if schedule else None):
        file = loop.path
        if fault.code == "placeholder":  # it may be in a prompt file
            file = next((path for path in texts if fault.hint in texts[path]), file)
        if file == loop.path:
            line = places.line(fault.key, fault.hint)
        else:
            line = line_at(texts[file], texts[file].index(fault.hint))
        found.append(Finding(fault.code, fault.level, str(file), line, masked(fault.message), fault.fix))
    ignored = re.findall(r"[\w-]+", " ".join(re.findall(_IGNORE, places.text)))
    kept = (finding for finding in dict.fromkeys(found) if finding.code not in ignored)
    return sorted(kept, key=lambda finding: (finding.level != "warning", finding.file, finding.line))


def _secrets(loop: LoopConfig, texts: dict[Path, str]) -> Iterator[Finding]:
    # A long path in an address is redacted in case it is a token, but that is too uncertain for a warning.
    written = [(key, value) for key, value in inline.of(loop) if not key.endswith("url")]
    fix = "Put it in a variable, and write $NAME here. A command gets it through `env`. If it was shared, replace it."
    for path, text in texts.items():
        known = [Leak(text.index(value), f"a secret in `{key}`", value) for key, value in written if value in text]
        lines = {line_at(text, leak.offset): leak for leak in reversed([*leaks(text), *known][:100])}
        for line, leak in lines.items():
            yield Finding("secret", "warning", str(path), line, f"This line seems to hold {leak.what}.", fix)


def _changed_source(path: Path, text: str) -> Iterator[Finding]:
    if header := re.search(r"(?im)^# source:", text):
        from loopcron.authoring.catalog.lineage import provenance

        found = provenance(path)
        if found and found.state == "changed":
            message = f"It was adapted from {found.name}, which has changed since."
            fix = "Compare the two. If there is nothing to take over, delete this line."
            yield Finding("source", "advice", str(path), line_at(text, header.start()), message, fix)
