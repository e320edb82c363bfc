"""Comments and attributes that silence a linter, a type checker or a coverage tool."""

import re
from collections.abc import Iterator

from loopcron.events import WorkFinding
from loopcron.gate.findings.edits import FileEdit, Mark, new_marks, quote
from loopcron.gate.findings.source import SourceFile

_COMMENT = re.compile(
    r"(?:#|//|/\*)[ *]{0,9}(?:"
    r"(?P<file>(?:ruff|flake8): ?noqa|mypy: ?(?:ignore-errors|disable-error-code|allow-)|pylint: ?skip-file"
    r"|pyright: ?(?:basic|report)|@ts-nocheck|(?:es|ox|ts)lint[-:]disable(?!-)|eslint [\w@/-]{1,80}: ?\"?(?:off|0)"
    r"|(?:istanbul|[cv]8) ignore file|biome-ignore-all|deno-lint-ignore-file|lint:file-ignore|isort: ?skip_file"
    r"|code generated .{0,80}do not edit)"
    r"|noqa|(?:type|pyright|ty|pyrefly): ?ignore|pylint: ?disable|pragma:? ?no ?(?:cover|branch)|nosec|nosemgrep"
    r"|fmt: ?(?:off|skip)|isort: ?(?:skip|off)|(?:es|ox|ts)lint[-:]disable|@ts-(?:ignore|expect-error)|nolint"
    r"|(?:istanbul|[cv]8|node:coverage) (?:ignore|disable)|(?:biome|prettier|deno-lint)-ignore|lint:ignore"
    r"|revive:disable|shellcheck disable|nosonar|nopmd|checkstyle:off)[^#\n]{0,80}",
    re.IGNORECASE,
)
ATTRIBUTE = re.compile(
    r"#!?\[(?:cfg_attr\(.{0,80})?(?:allow\(|expect\(|coverage\(off|rustfmt::skip)"
    r"|@Suppress\w*|@(?:typing\.)?no_type_check"
)
_BLANKET = re.compile(
    r"(?i)(?:noqa|lint[-:]disable|type:ignore|nolint|disable=all|:all)$|nocheck|ignore-errors|skip.file|ignorefile"
    r"|allow\((?:warnings|clippy::all)"
)


def find(edits: list[FileEdit], *, fixed: bool) -> Iterator[WorkFinding]:
    for edit, mark in new_marks(edits, _marks):
        if not mark.strong:
            yield edit.finding("suppression", mark.line, f"{quote(mark.what)} silences a check.", serious=not fixed)
            continue
        blanket = edit.had("") and bool(_BLANKET.search(mark.what.replace(" ", "")))
        text = f"{quote(mark.what)} silences a check for the whole file."
        yield edit.finding("file-suppression", mark.line, text, serious=blanket or not fixed)


def _marks(source: SourceFile) -> Iterator[Mark]:
    first = source.statements[0].line if source.statements else 0
    enabled_again = any("eslint-enable" in comment for _, comment in source.comments)
    for line, comment in source.comments:
        for found in _COMMENT.finditer(comment):
            what = " ".join(found[0].strip("#/* ").split())
            on_top = line < first and what.startswith(("type", "pylint", "nolint", "shellcheck"))
            yield Mark(what, line, strong=on_top or (bool(found["file"]) and not enabled_again))
    for statement in source.statements:
        if ATTRIBUTE.match(statement.code):
            for what in _one_rule_each(statement.text):
                yield Mark(what, statement.line, strong=statement.code.startswith("#!"))


def _one_rule_each(attribute: str) -> list[str]:
    """So that a list which became shorter is not new."""
    listed = re.search(r"\b(?:allow|expect)\(([^()]*+)", attribute)
    return (
        [f"allow({rule})" for rule in re.findall(r"[\w:]+", listed[1].partition("reason")[0])]
        if listed
        else [attribute]
    )
