"""Numbers that a check compares with, moved the easy way."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from loopcron.events import WorkFinding
from loopcron.gate.findings.edits import FileEdit, quote
from loopcron.gate.findings.source import SourceFile

_NUMBER = r"""["']?[ =:(>]{1,4}["']?(?P<number>\d{1,12}(?:\.\d{1,20})?(?:e-?\d{1,2})?)"""


class _Limit(NamedTuple):
    names: str
    is_floor: bool
    serious: bool
    only_in_tests: bool = False
    only_beside: str = ""
    """The names are everyday words, so they count only in a file that has this pattern too."""


_LIMITS = (
    _Limit(r"fail[-_]under(?:[-_]lines)?|min(?:imum)?[-_]?coverage|coverage[-_]?(?:min|threshold)", True, True),
    _Limit("branches|lines|functions|statements|minimum|threshold|target", True, True, only_beside="coverage|nyc|c8"),
    _Limit(r"max[-_]?(?:warnings|errors|complexity)|complexity[-_]threshold", False, True),
    _Limit(r"(?:max[-_])?line[-_]length|max[-_](?:len|args|branches|statements)", False, False),
    _Limit("rel|abs|[ar]tol|(?:rel_|abs_)?tol|tolerance|delta|eps|epsilon", False, True, only_in_tests=True),
    _Limit("places|decimal|max_examples|numruns", True, False, only_in_tests=True),
    _Limit(r"(?:test|set)?timeout|deadline|retries|retrytimes|reruns", False, False, only_in_tests=True),
)


def find(edits: list[FileEdit]) -> Iterator[WorkFinding]:
    for edit in edits:
        if edit.before.text and edit.after.text and not edit.after.name.endswith((".md", ".rst", ".txt", ".lock")):
            for limit in _LIMITS:
                yield from _loosened(edit, limit)


def _loosened(edit: FileEdit, limit: _Limit) -> Iterator[WorkFinding]:
    before = _values(edit.before, limit)
    for name, places in _values(edit.after, limit).items() if before else ():
        old, new = (Counter(value for value, _ in each) for each in (before.get(name, []), places))
        gone, come = old - new, new - old
        if not gone or not come:
            continue
        loosest = min if limit.is_floor else max
        was, now = loosest(gone), loosest(come)
        if loosest(was, now) == now:
            text = f"{quote(name)} was loosened from {was:g} to {now:g}."
            yield edit.finding("threshold", dict(places)[now], text, serious=limit.serious)


def _values(source: SourceFile, limit: _Limit) -> dict[str, list[tuple[float, int]]]:
    """For each name, its values and their lines."""
    values: dict[str, list[tuple[float, int]]] = defaultdict(list)
    is_settings = not source.language or source.language == "shell" or "conf" in source.name
    if not (source.is_test if limit.only_in_tests else is_settings):
        return values
    text = source.text.lower()
    if not re.search(limit.only_beside, source.name + text):
        return values
    line, end = 1, 0
    for found in re.finditer(rf"\b({limit.names}){_NUMBER}", text):
        line += text.count("\n", end, found.start())
        end = found.start()
        values[found[1]].append((float(found["number"]), line))
    return values
