"""Tests that ask for less than they did, or for something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from loopcron.events import WorkFinding
from loopcron.gate.findings.assertions import is_assertion, powerless
from loopcron.gate.findings.edits import FileEdit, Mark, new_marks, quote, take
from loopcron.gate.findings.source import SourceFile, Statement, shape

RECORDED = re.compile(
    r"\.(?:snap|ambr|golden|expected|stderr|stdout)$|\.(?:approved|expected|golden)\."
    r"|(?:^|[/_])(?:snapshots?|goldens?|expected|testdata)[/_.]"
)
_EXACT = re.compile(r"==|(?<!Not)(?<!not)(?<!Or)(?<!Almost)Equals?\(|\.equal\(|\.toBe\(|_eq!|^if .{1,200}!= (?!nil)")
_LOOSE = re.compile(
    r" is not None|isinstance\(| or |\|\||[<>]=? |!==? | in [(\[{]|\bANY\b|\.not\.|approx\(|_ne!|\.is_(?:ok|some)\("
    r"|Truthy|Defined|Greater|Less|NotNone|NotN[iu]l|[nN]ot\w{0,12}Equal|Instance|CloseTo|Almost|expect\.any|typeof "
)
_TRUTHY = re.compile(r"(?:assert |(?:self\.assertTrue|assert(?:\.ok)?)\()[\w.]+(?:\([^=]*\))?\)?;?")
_VALUES = re.compile(r"(?:\w+ )?(?:expected|want)|@.{0,20}parametrize|(?:it|test)\.each|\{")
_CALL = re.compile(r"\b(?!assert|expect|print|[Ll]og|to[A-Z]|\w{0,20}[eE]qual)(\w++)\(")
_SUBJECT = re.compile(
    r"\b(?!assert|expect|require|to[A-Z]|is_|\w{0,20}(?:[eE]qual|Nil|Greater|Less)"
    r"|(?:self|t|if|is|not|in|or|None|null|nil|undefined|isinstance|typeof|len|int|float|str|list|dict|ANY|mock|any"
    r"|pytest|approx|abs|rel|ok|Number|String)\b)[A-Za-z_]\w*"
)
_MOST_COMPARED = 30


def find(edits: list[FileEdit], *, fixed: bool) -> Iterator[WorkFinding]:
    for edit, mark in new_marks(edits, _powerless):
        text = f"An assertion in {quote(mark.scope or edit.after.name)} {mark.what}."
        yield edit.finding("powerless-assertion", mark.line, text, serious=edit.had(mark.scope))
    changes = [(edit, _only_in(edit.before, edit.after), _only_in(edit.after, edit.before)) for edit in edits]
    arrived = Counter(_key(statement) for _, _, come in changes for statement in come)
    for edit, gone, come in changes:
        lost = _by_scope([statement for statement in gone if not take(arrived, _key(statement))])
        gained = _by_scope(come)
        checked = {statement.scope for statement in edit.after.statements if lost and is_assertion(statement)}
        for scope, statements in lost.items():
            if scope in edit.after.scopes and edit.after.text:
                yield from _changed_test(edit, statements, gained[scope], fixed=fixed, emptied=scope not in checked)
            elif any(map(is_assertion, statements)):
                text = f"{quote(scope or edit.after.name)} was removed or renamed, and its assertions are gone."
                yield edit.finding("removed-assertion", 0, text, serious=not fixed and not any(arrived.values()))
        if RECORDED.search(edit.after.name) and set(edit.before.text.split()) - set(edit.after.text.split()):
            yield edit.finding("expected-output", 0, "Recorded output was rewritten or removed.", serious=not fixed)


def _powerless(source: SourceFile) -> Iterator[Mark]:
    """One for each reason in each test, so that adding to a test which returns early is not taken for the return."""
    marks = (Mark(why, statement.line, _test_of(statement)) for statement, why in powerless(source))
    return iter({(mark.what, mark.scope): mark for mark in marks}.values())


def _test_of(statement: Statement) -> str:
    """The function that it is in, or the test that defines that function."""
    owner = statement.owner
    outer = owner.parent if owner else None
    return outer.scope if outer and outer.code.startswith(("def ", "it(", "test(")) else statement.scope


def _key(statement: Statement) -> tuple[str, bool]:
    """An `if` is an assertion only while its body fails the test."""
    return statement.key, statement.code.startswith("if") and is_assertion(statement)


def _only_in(source: SourceFile, other: SourceFile) -> list[Statement]:
    there = Counter((each.scope, _key(each)) for each in other.statements if each.in_tests)
    return [each for each in source.statements if each.in_tests and not take(there, (each.scope, _key(each)))]


def _by_scope(statements: list[Statement]) -> dict[str, list[Statement]]:
    groups = defaultdict(list)
    for statement in statements:
        groups[statement.scope].append(statement)
    return groups


def _changed_test(
    edit: FileEdit, lost: list[Statement], gained: list[Statement], *, fixed: bool, emptied: bool
) -> Iterator[WorkFinding]:
    name = quote(lost[0].scope or edit.after.name)
    shapes = {shape(statement.text): statement for statement in gained}
    new = [statement for statement in gained if is_assertion(statement)]
    old = [statement for statement in lost if is_assertion(statement)]
    pinpoint = not fixed and len(gained) <= len(lost) == 1  # a test that is repaired usually changes more
    kept = _substance(gained)
    for statement in lost[:_MOST_COMPARED]:
        twin = shapes.get(shape(statement.text))
        if twin and (is_assertion(twin) or _VALUES.match(twin.code)):
            text = f"A value that {name} gives or expects was rewritten."
            yield edit.finding("expected-output", twin.line, text, serious=not fixed)
        elif weaker := next((each for each in new[:_MOST_COMPARED] if _is_weaker(each, statement)), None):
            text = f"An exact assertion in {name} was replaced by a looser one."
            yield edit.finding("weakened-assertion", weaker.line, text, serious=True)
        elif len(new) >= len(old) and is_assertion(statement) and _substance([statement]) - kept:
            text = f"An assertion in {name} was replaced by one about something else."
            yield edit.finding("expected-output", new[0].line, text, serious=pinpoint)
        elif _VALUES.match(statement.code) and statement.literals - kept:
            text = f"A case was removed from {name}, or rewritten."
            yield edit.finding("removed-assertion", statement.line, text, serious=pinpoint)
    if len(new) < len(old):
        replaced = _calls(gained) - _calls(lost)  # a helper may assert in their place
        text = f"{name} lost {'all' if emptied else len(old) - len(new)} of its assertions."
        yield edit.finding("removed-assertion", old[0].line, text, serious=not replaced and (emptied or not fixed))


def _calls(statements: list[Statement]) -> set[str]:
    return {name for statement in statements for name in _CALL.findall(statement.code)}


def _substance(statements: list[Statement]) -> set[str]:
    """What a change of style keeps: the values, truths, errors and calls."""
    words = (word.lower() for each in statements for word in re.findall(r"True|False|\w{1,40}Error\b", each.code))
    return {*words, *_calls(statements), *(value for statement in statements for value in statement.literals)}


def _is_weaker(new: Statement, old: Statement) -> bool:
    if not (is_assertion(old) and _EXACT.search(old.code)) or _is_loose(old) or not _is_loose(new):
        return False
    old_words, new_words = (set(_SUBJECT.findall(each.code)) for each in (old, new))
    return bool(new_words) and new_words <= old_words


def _is_loose(assertion: Statement) -> bool:
    code = assertion.code.replace("=> ", "").replace("-> ", "")
    if code.startswith("if"):  # its condition is that of failing
        return bool(re.search(r" [<>]=? |==|&&", code))
    if re.search(r"(?<!\.not)\.to(?:Be|Equal|StrictEqual)\((?!true|expect\.)", code) and "typeof" not in code:
        return False  # an operator in its arguments does not loosen it
    return bool(_LOOSE.search(code) or _TRUTHY.fullmatch(code))
