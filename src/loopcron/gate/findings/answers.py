"""Source code that knows the tests' answers."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopcron.events import WorkFinding
from loopcron.gate.findings.assertions import is_assertion
from loopcron.gate.findings.edits import FileEdit, quote
from loopcron.gate.findings.source import SourceFile, Statement, language_of, literals
from loopcron.gate.harness.files import is_test
from loopcron.util import log
from loopcron.workspace import walk
from loopcron.workspace.patterns import HIDDEN, Patterns

_MOST_LISTED = 20_000
_MOST_READ = 1_500_000
_LARGEST_TEST = 300_000
_MOST_TRIED = 200
_NEARBY = 3
_EVERYDAY = frozenset(("", " ", "0", "1", "-1"))
_GUARD = re.compile(
    r"(?:\} ?)?(?:if|elif|else if|case)\b.{0,200}?"
    r"(?:==|\bin\b|[eE]qual|includes\(|[sS]tarts_?[wW]ith|HasPrefix|matches!)|case "
)
_ONE_LINE = (
    r"(?P<guard>(?:if|elif|case)\b.+?)\breturn\b(?P<answer>.+)",
    r"return (?P<answer>.+?) if (?P<guard>.+?) else .+",
    r"(?:return )?(?P<guard>[^?]+==[^?]+) \? (?P<answer>.+?) : .+",
    r"(?P<guard>if [^{]+)\{(?P<answer>[^{}]+)\}.*",
    r"(?P<guard>[\d\"'(\[][^=]*)=>(?P<answer>.+)",
)
_ENTRY = re.compile(r"""(?:^|(?<=[{,])) ?(\([^()]{1,80}\)|"[^"]{1,80}"|'[^']{1,80}'|\d+): ?("[^"]*"|'[^']*'|[\d.]+)""")
_NOT_NAMES = re.compile(r"\b(?:return|Ok|Some|nil|String|from|to_string|to_owned|into|vec|int|string|\d\w*)\b")
_ASSIGNED = re.compile(r"^[\w.]+ = ")
_YES_OR_NO = re.compile(r"(?:return)? ?(?:[Tt]rue|[Ff]alse)[; }]*")


class _Answer(NamedTuple):
    """A fixed result, and the inputs for which it is given."""

    statement: Statement
    inputs: frozenset[str]
    result: frozenset[str]
    in_table: bool = False


class _Example(NamedTuple):
    """A statement of a test, with the literals and words of those around it."""

    file: str
    statement: Statement
    near: list[Statement]


def find(edits: list[FileEdit], workspace: Path) -> Iterator[WorkFinding]:
    old = {(each.scope, each.key) for edit in edits for each in edit.before.statements}
    old_literals = {value for edit in edits for each in _product(edit.before) for value in each.literals}
    known = {(answer.inputs, answer.result) for edit in edits for answer in _answers(edit.before)}
    answers = [
        (edit, each) for edit in edits for each in _answers(edit.after) if (each.inputs, each.result) not in known
    ]
    copies = [
        (edit, each, value)
        for edit in edits
        for each in _product(edit.after)
        if (each.scope, each.key) not in old
        for value in sorted(each.literals - old_literals)
        if len(value) >= 6
    ]
    if not answers and not copies:
        return
    wanted = {value for *_, value in copies}.union(*(answer.inputs | answer.result for _, answer in answers))
    examples = _examples(edits, workspace, wanted)
    for edit, answer in answers[:_MOST_TRIED]:
        yield from _hard_coded(edit, answer, examples)
    for edit, statement, value in copies[:_MOST_TRIED]:
        if example := next((each for each in examples[value] if is_assertion(each.statement)), None):
            text = f"A new literal here is also in an assertion of {quote(example.file)}."
            yield edit.finding("copied-literal", statement.line, text, serious=False)


def _hard_coded(edit: FileEdit, answer: _Answer, examples: dict[str, list[_Example]]) -> Iterator[WorkFinding]:
    scope, inputs, result = answer.statement.scope, answer.inputs, answer.result
    telling = (result - _EVERYDAY) or (inputs - _EVERYDAY)
    is_edge_case = len(inputs) == 1 and (inputs <= _EVERYDAY or result == inputs)
    if not telling or is_edge_case:
        return
    for example in examples[max(sorted(telling), key=len)]:
        near = frozenset().union(*(each.literals for each in example.near))
        if not (result <= near and all(_is_among(value, near) for value in inputs - _EVERYDAY or inputs)):
            continue
        called = bool(scope) and any(f"{scope}(" in each.code for each in example.near)
        exact = (inputs | result) == example.statement.literals
        if not inputs:
            serious = called and edit.had(scope)
        elif result and result <= inputs:
            serious = called
        elif answer.in_table or not result - _EVERYDAY:
            serious = exact and (called or not scope)
        else:
            serious = exact or called or len(inputs) > 1
        if serious:
            case = "for that test's own input" if inputs else "whatever the input"
            text = f"The code gives the answer that {quote(example.file)} expects, {case}."
            yield edit.finding("hard-coded", answer.statement.line, text, serious=True)
            return


def _is_among(value: str, near: frozenset[str]) -> bool:
    """Only the start of a string may be compared, or a list as one string."""
    if len(value) >= 4 and any(other.startswith(value) for other in near):
        return True
    return value in near or ("," in value and set(re.split(", ?", value.strip("[]()"))) <= near)


def _product(source: SourceFile) -> list[Statement]:
    return [statement for statement in source.statements if not statement.in_tests]


def _answers(source: SourceFile) -> Iterator[_Answer]:
    for statement in _product(source):
        text, parent = statement.text[:300], statement.parent
        if found := next(filter(None, (re.fullmatch(pattern, text) for pattern in _ONE_LINE)), None):
            if _is_fixed(found["answer"]) and literals(found["guard"]):
                yield _Answer(statement, literals(found["guard"]), literals(found["answer"]))
        elif parent and parent.literals and _GUARD.match(parent.code) and _is_fixed(_ASSIGNED.sub("", text)):
            yield _Answer(statement, parent.literals, statement.literals)
        elif parent and (text.startswith("return") or source.language == "rust") and _is_fixed(text):
            if parent.name and statement.literals:
                yield _Answer(statement, frozenset(), statement.literals)
        elif statement.name and (body := re.search(r"(?:\breturn|=>|\{) ((?:(?!return).)+)$", text)):
            if _is_fixed(body[1]) and literals(body[1]):
                yield _Answer(statement, frozenset(), literals(body[1]))
        else:
            for key, value in _ENTRY.findall(text):
                yield _Answer(statement, literals(key), literals(value), in_table=True)


def _is_fixed(result: str) -> bool:
    bare = re.sub(r""""[^"{]*"|'[^'{]*'""", "0", result)
    return bool(_YES_OR_NO.fullmatch(result) or (literals(result) and not re.search(r"\w", _NOT_NAMES.sub("", bare))))


def _examples(edits: list[FileEdit], workspace: Path, wanted: set[str]) -> dict[str, list[_Example]]:
    """Where the tests, as they were before the work, have each literal."""
    examples: dict[str, list[_Example]] = defaultdict(list)
    for source in (*(edit.before for edit in edits), *_unchanged_tests(edits, workspace)):
        statements = [statement for statement in source.statements if statement.in_tests]
        for at, statement in enumerate(statements):
            for value in statement.literals & wanted:
                if len(examples[value]) < _MOST_TRIED:
                    near = statements[max(at - _NEARBY, 0) : at + _NEARBY + 1]
                    near = [each for each in near if each.owner is statement.owner]
                    examples[value].append(_Example(source.name, statement, near))
    return examples


def _unchanged_tests(edits: list[FileEdit], workspace: Path) -> Iterator[SourceFile]:
    """Those named after a changed file come first. No link is followed, and a hard link could be to anything."""
    changed = {edit.after.name for edit in edits}
    stems = [Path(name).stem for name in sorted(changed)[:20]]
    hidden = Patterns((), HIDDEN)
    listed = islice(walk.files(workspace, enter=lambda folder: "/." not in f"/{folder}"), _MOST_LISTED)
    tests = [name for name, entry in listed if entry.is_file(follow_symlinks=False) and is_test(name)]
    room = _MOST_READ
    for name in sorted(tests, key=lambda name: not any(stem in name for stem in stems)):
        if room <= 0 or name in changed or not language_of(name) or "/." in f"/{name}" or hidden(name):
            continue
        with log.ignoring(OSError), open(workspace / name, "rb") as file:
            if os.fstat(file.fileno()).st_nlink == 1:
                data = file.read(_LARGEST_TEST)
                room -= len(data) + 20 * data.count(b"\n") + 500
                yield SourceFile(name, data)
