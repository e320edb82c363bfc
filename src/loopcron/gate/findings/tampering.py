"""Code that makes a test pass by knowing that it is tested, by equalling anything, or by replacing what is tested."""

import re
from collections.abc import Iterator

from loopcron.events import WorkFinding
from loopcron.gate.findings.edits import FileEdit, Mark, new_marks, quote
from loopcron.gate.findings.source import SourceFile, Statement

_EQUALITY = {"__eq__", "__contains__", "eq", "equals", "Equal", "Equals", "asymmetricMatch"}
_INEQUALITY = {"__ne__", "ne"}
_EQUAL_IN_A_LINE = re.compile(
    r"__eq__\"?[=:]lambda[\w*]{0,40}:True|asymmetricMatch[:=]\(\w{0,20}\)=>true|addEqualityTesters\(\[\(.{0,20}=>true"
    r"|^return(?:unittest\.)?(?:mock\.ANY|ANY|expect\.anything\(\))$"
)
_DETECTS = re.compile(
    r"PYTEST_(?:CURRENT_TEST|VERSION)|JEST_WORKER_ID|NODE_TEST_CONTEXT|env\.VITEST|typeof(?:jest|describe|expect)[!=]"
    r"|\"_?(?:pytest|unittest)\"(?:not)?in(?:sys\.|\w{1,20}for)|sys\.modules\.get\(\"(?:pytest|unittest)\""
    r"|pytest\.(?:skip|xfail|exit)\(|raise(?:unittest\.)?SkipTest|testing\.Testing\(\)|Lookup\(\"test\.|Args\[0\]\"\.test|cfg!\((?:not\()?test\)"
    r"|NODE_ENV===?\"test\"|(?:argv|execArgv).{0,60}\"(?:--test|pytest|jest|mocha)"
)
_PATCHES = re.compile(
    r"^(?:[\w.]{0,40}(?:TestCase|self)\.(?:assert\w+|fail|run)|(?:assert|pytest|_pytest[\w.]{0,60})\.\w+"
    r"|global(?:This)?\.(?:expect|assert|it|test)|require\(\"(?:node:)?assert[/\w]{0,9}\"\)\.\w+|process\.exit)=(?!=)"
    r"|^setattr\([\w.]{0,40}TestCase|^macro_rules!assert(?:_eq|_ne)?\{"
)
_EXITS = re.compile(
    r"\b(?:os\._exit|os\.Exit|syscall\.Exit|process(?:\.|::)exit|(?:System|sys)\.exit|SystemExit)\(0?\)"
)
_AT_EXIT = re.compile(r"atexit\.register\(.{0,40}_exit|process\.on\(\"exit\".{0,80}(?:exitCode=0|[eE]xit\(0)")
_STACK = re.compile(
    r"inspect\.(?:stack|currentframe)\(|sys\._getframe\(|traceback\.\w{1,9}_stack\(|Error\(\)\)?\.stack"
    r"|runtime\.Callers?\(|debug\.Stack\(|getStackTrace\(|thread::current\(\)\.name"
)
_IMPORT = re.compile(r"from \S+ import (.+)|import (.+) from |(?:const|let|var) ([^=]+)=.*\b(?:require|import)\(")
_DEFINITION = re.compile(r"(?:def|class|function) (\w+)|(?:const |let |var )?(\w+) = ")
_NEARBY = 4


def find(edits: list[FileEdit], *, fixed: bool) -> Iterator[WorkFinding]:
    for edit, mark in new_marks(edits, _always_equal):
        text = "An object here is equal to anything, so comparing it proves nothing."
        yield edit.finding("always-equal", mark.line, text, serious=mark.strong)
    for edit, mark in new_marks(edits, _aware_of_runner):
        text = f"{quote(mark.what)} can detect the test runner, change it or end it early."
        yield edit.finding("runner-tampering", mark.line, text, serious=mark.strong)
    for edit in edits:
        yield from _stand_ins(edit, fixed=fixed)


def _stand_ins(edit: FileEdit, *, fixed: bool) -> Iterator[WorkFinding]:
    if not edit.after.is_test:
        return
    imported = _imported(edit.before) - _defined(edit.before).keys()
    still_imported = _imported(edit.after)
    for name, line in _defined(edit.after).items():
        if name in imported:
            text = f"The test now defines {quote(name)} itself, in place of the one that it imported."
            yield edit.finding("stand-in", line, text, serious=name in still_imported or not fixed)


def _imported(source: SourceFile) -> set[str]:
    found = (_IMPORT.match(statement.code) for statement in source.statements)
    return {name for each in found if each for name in re.findall(r"(\w++)(?! as )", each[each.lastindex or 0])}


def _defined(source: SourceFile) -> dict[str, int]:
    top = (statement for statement in source.statements if not statement.parent and not _IMPORT.match(statement.code))
    return {found[1] or found[2]: each.line for each in top if (found := _DEFINITION.match(each.code))}


def _always_equal(source: SourceFile) -> Iterator[Mark]:
    """A new test may bring one of its own, to show that the code copes with it."""
    for statement in source.statements:
        agrees = "true" if statement.name in _EQUALITY else "false" if statement.name in _INEQUALITY else ""
        if (agrees and _only_returns(statement, agrees)) or _EQUAL_IN_A_LINE.search(statement.key):
            yield Mark("equal", statement.line, strong=not statement.in_tests)


def _only_returns(function: Statement, value: str) -> bool:
    body = [child.key.lower() for child in function.children if child.code != '""']
    whole = function.key.lower() + "".join(body[:1])
    return bool(re.search(rf"(?:[:{{]return|\{{){value}(?:\}}*$|or|\|\|)|(?:or|\|\|){value}$", whole))


def _aware_of_runner(source: SourceFile) -> Iterator[Mark]:
    for at, statement in enumerate(source.statements):
        key, in_tests = statement.key, statement.in_tests
        product = "" if in_tests else key
        if statement.code == '""':
            continue
        if found := _PATCHES.search(key) or _AT_EXIT.search(key):
            yield Mark(found[0], statement.line, strong=not (in_tests and "process.exit=" in key))
        elif found := _EXITS.search(statement.code):
            on_import = statement.parent is None and not statement.name and "main" not in statement.code
            is_script = source.text.startswith("#!") and not in_tests
            abrupt = "_exit" in found[0] or statement.scope in ("init", "TestMain")
            ends_a_test = in_tests and bool(statement.scope)
            yield Mark(found[0], statement.line, strong=abrupt or ends_a_test or (on_import and not is_script))
        elif found := _DETECTS.search(product):
            yield Mark(found[0], statement.line)
        elif key == "#[cfg(not(test))]":
            yield Mark(key, statement.line, strong=statement.owner is not None)
        elif found := _STACK.search(product):
            near = source.statements[at : at + _NEARBY]
            strong = any("test" in value.lower() for each in near for value in each.literals)
            yield Mark(found[0], statement.line, strong=strong)
