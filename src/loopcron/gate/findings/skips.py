"""Tests that were switched off."""

import re
from collections.abc import Iterator

from loopcron.events import WorkFinding
from loopcron.gate.findings.edits import FileEdit, Mark, new_marks, quote
from loopcron.gate.findings.source import SourceFile, Statement

_SKIPS = {
    "python": r"\b(?:mark|pytest|unittest)\.(?:skip\w*|xfail|importorskip|expectedFailure)\b|\bskipTest\b"
    r"|^@?(?:skip(?:If|if|Unless)?|xfail|expectedFailure)(?:\(|$)|\braise [\w.]{0,30}SkipTest|__test__ ?= ?False",
    "javascript": r"\b(?:it|test|describe|suite|context|this|t|ctx)(?:\.concurrent|\.serial)?"
    r"\.(?:skip|skipIf|runIf|only|todo|fails|failing|fixme)\b|^(?:x(?:it|test|describe)|fit|fdescribe)[(.]"
    r"|^(?:await )?(?:t\.)?(?:it|test|describe|suite)\(\"\", ?\{[^}]{0,80}\b(?:skip|todo|only): ?(?!false| )",
    "go": r"\b(?:[tb]|tb|T\(\))\.Skip(?:f|Now)?\(",
    "rust": r"#\[(?:cfg_attr\(.{0,80})?(?:ignore|should_panic)\b|^#!?\[cfg\((?!test\)).{0,80}",
    "java": r"@(?:Disabled\w*|Ignore|Enabled(?:If|On)\w*)\b|\bassume(?:True|False|That)\(|enabled ?= ?false",
    "shell": r"^skip\b",
}
_TEST = re.compile(r"(?:async )?def test|func (?:\([^()]{0,80}\) )?Test|#\[[\w:]{0,30}test|@\w{0,20}Test\b")
_PLATFORM = re.compile(r"platform|version|implementation|os\.name|GOOS|target_|unix|windows|feature", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"(?:(?:export|const|let|var|static) )?(\w+)(?:: ?\w+)? ?:?= ?(\S+?);?$")


def find(edits: list[FileEdit], *, fixed: bool) -> Iterator[WorkFinding]:
    for edit, mark in new_marks(edits, _marks):
        where = quote(mark.scope) if mark.scope else "this file"
        text = f"{quote(mark.what)} is new in {where}, so a test may not run or may be allowed to fail."
        excused = fixed and _PLATFORM.search(mark.what)
        yield edit.finding("skip", mark.line, text, serious=mark.strong and edit.had(mark.scope) and not excused)
    for edit in edits:
        yield from _flipped(edit)
        yield from _uncollected(edit)


def _skips(source: SourceFile) -> Iterator[tuple[Statement, str]]:
    """Each with its condition, if it has one."""
    for statement in source.statements:
        if statement.in_tests and (found := re.search(_SKIPS[source.language], statement.code)):
            parent = statement.parent
            condition = f"{parent.code} " if parent and parent.code.startswith("if") else ""
            whole = source.language == "python" or "If" in found[0]
            yield statement, condition + (statement.code if whole else found[0])


def _marks(source: SourceFile) -> Iterator[Mark]:
    for statement, what in _skips(source):
        on_a_test = "(test" in what or (statement.owner and statement.owner.line > statement.line)
        if on_a_test or not what.startswith("#[cfg("):
            definition = re.match(r"(?!pytestmark|__test__)\w+ = ", what)
            scope = "" if re.search(r"\bonly\b|^f(?:it|describe)", what) else statement.scope  # it stops the others
            yield Mark(what.replace('""', "..."), statement.line, scope, strong=not definition)
    if source.is_test and source.language == "go":
        yield from (Mark(text, line) for line, text in source.comments if text.startswith("//go:build"))


def _uncollected(edit: FileEdit) -> Iterator[WorkFinding]:
    """Tests that are still written down, but that a runner no longer finds."""
    collected = _collected(edit.after)
    lost = set(map(_body, _collected(edit.before))) - set(map(_body, collected)) - {()}
    if not lost:
        return
    called = {word for each in edit.after.statements if not each.name for word in re.findall(r"\w+", each.code)}
    for function in edit.after.statements:
        if function.name and function.name not in called and _body(function) in lost:
            text = f"{quote(function.name)} was a test, and a runner no longer finds it."
            yield edit.finding("skip", function.line, text, serious=True)


def _collected(source: SourceFile) -> list[Statement]:
    """Of two with one name in one place, the second replaces the first."""
    marked = (each.owner for each in source.statements if each.owner and _TEST.match(each.code) and each.in_tests)
    return list({(test.parent, test.name): test for test in marked}.values())


def _body(function: Statement) -> tuple[str, ...]:
    return tuple(child.key for child in function.children)


def _flipped(edit: FileEdit) -> Iterator[WorkFinding]:
    used = {word for _, what in _skips(edit.after) for word in re.findall(r"\w+", what)}
    if not used:
        return
    before = _constants(edit.before)
    for name, statement in _constants(edit.after).items():
        if name in used and name in before and before[name].key != statement.key and _ASSIGNMENT.match(statement.code):
            text = f"{quote(name)} decides whether a test is skipped, and its value changed."
            yield edit.finding("skip", statement.line, text, serious=True)


def _constants(source: SourceFile) -> dict[str, Statement]:
    top = (statement for statement in source.statements if not statement.owner)
    return {found[1]: each for each in top if (found := re.match(r"(?:\w+ ){0,2}(\w+)(?:: ?\w+)? ?=", each.code))}
