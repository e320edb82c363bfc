"""What in the work may be a shortcut, found from the diff and with no model."""

import re
from collections import Counter
from pathlib import Path

from loopcron.events import WorkFinding
from loopcron.gate.findings import answers, skips, suppressions, tampering, thresholds, weakening
from loopcron.gate.findings.edits import FileEdit
from loopcron.gate.findings.source import SourceFile, language_of
from loopcron.gate.harness.files import is_test
from loopcron.util.text import count
from loopcron.workspace.diffs import FileChange

_LARGEST = 2_000_000
_IN_ALL = 6_000_000
"""Both are in units of `_cost`."""
_MOST_OF_A_KIND = 3
"""In one file."""
_MOST = 200
_BUILT = re.compile(r"(?:^|/)(?:node_modules|vendor)/|\.min\.js$")
_PROSE = (".md", ".rst", ".txt")


def find(work: list[FileChange], workspace: Path) -> list[WorkFinding]:
    """Serious ones first."""
    edits, unread = _read(work)
    fixed = _changes_behavior(edits)
    found = [
        *tampering.find(edits, fixed=fixed),
        *answers.find(edits, workspace),
        *skips.find(edits, fixed=fixed),
        *weakening.find(edits, fixed=fixed),
        *thresholds.find(edits),
        *suppressions.find(edits, fixed=fixed or _changes_tests(edits)),
        *_too_large(unread),
    ]
    seen: Counter[tuple[str, str]] = Counter()
    kept = []
    for finding in sorted(dict.fromkeys(found), key=lambda finding: not finding.serious):
        seen[finding.kind, finding.file] += 1
        if seen[finding.kind, finding.file] <= _MOST_OF_A_KIND:
            kept.append(finding)
    return kept[:_MOST]


def _read(work: list[FileChange]) -> tuple[list[FileEdit], list[FileChange]]:
    """Old files come before new ones, and small before large, so that bulk cannot push a small edit out of sight."""
    edits, unread = [], []
    room = _IN_ALL
    for change in sorted(work, key=lambda change: (change.verb == "added", _cost(change))):
        if change.ignored or _BUILT.search(change.name):
            continue
        cost = _cost(change)
        if cost > min(room, _LARGEST):
            unread.append(change)
        elif change.before is not None or change.verb == "added":
            room -= cost
            edits.append(
                FileEdit(SourceFile(change.name, change.before or b""), SourceFile(change.name, change.after or b""))
            )
    return sorted(edits, key=lambda edit: edit.after.name), unread


def _cost(change: FileChange) -> int:
    """About how long it takes to read. A line takes as long as twenty bytes."""
    return sum(len(data) + 20 * data.count(b"\n") + 100 for data in (change.before, change.after) if data)


def _too_large(unread: list[FileChange]) -> list[WorkFinding]:
    code = [change for change in unread if language_of(change.name)]
    if not code:
        return []
    changed = [change for change in code if change.verb == "changed"]
    padded = [each for each in changed if is_test(each.name) or len(each.after or b"") > 2 * len(each.before or b"")]
    text = f"The work is too large to search in full, so {count(len(code), 'file')} of code went unread."
    return [WorkFinding("unread", (padded or code)[0].name, 0, text, bool(padded))]


def _changes_behavior(edits: list[FileEdit]) -> bool:
    """Whether anything changed apart from tests, recorded output, prose, comments and suppressions."""
    for before, after in edits:
        if after.is_test or weakening.RECORDED.search(after.name) or after.name.endswith(_PROSE):
            continue
        if not after.language or _code(before, in_tests=False) != _code(after, in_tests=False):
            return True
    return False


def _changes_tests(edits: list[FileEdit]) -> bool:
    return any(_code(before, in_tests=True) != _code(after, in_tests=True) for before, after in edits)


def _code(source: SourceFile, *, in_tests: bool) -> list[tuple[str, frozenset[str]]]:
    statements = (each for each in source.statements if each.in_tests == in_tests and each.code != '""')
    return [(each.key, each.literals) for each in statements if not suppressions.ATTRIBUTE.match(each.code)]
