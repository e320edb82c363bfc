"""Which statements of a test are assertions, and which of those cannot fail."""

import re
from collections import Counter
from collections.abc import Iterator

from loopcron.gate.findings.source import SourceFile, Statement

_ASSERTION = re.compile(
    r"\b(?:assert\w*+|expect(?= ?[(.])|require(?=\.[A-Z])|should(?=\.))(?<!\.expect)(?! ?[=,}:])"
    r"|\.expect\(\d|^\[\[? .{1,200} \]"
    r"|\.raises\(|\bt\.(?:is|not|true|false|ok|equal|same|throws|\w{0,12}Equal)\("
)
_FAILURE = re.compile(r"(?:t|b|tb)\.(?:Error|Fatal|Fail)|panic!|fail\(|throw new|raise AssertionError")
_TRUE = r"(?:[Tt]rue|[1-9]\d*|notFalse|!false)"
_ALWAYS = re.compile(
    rf"assert(?:True|\.ok|\.True|!)?\(?(?:t)?{_TRUE}(?:\)|\"|$|or|\|\|)|(?:or|\|\|)[Tt]rue\)?(?:\"|$|\))"
    rf"|expect\({_TRUE}\)\.toBe(?:Truthy|Defined)|^if\(?(?:false(?:&&|\)?\{{)|.{{0,200}}&&false\)?\{{)"
)
_SIDE = r"([\w.\[\]\"]{1,80}|[\w.]{1,40}\([^()]{0,80}\))"
_SAME_SIDES = re.compile(
    rf"(?:assert[(!]{{0,2}} ?{_SIDE} ?===? ?\1|(?:Equals?|equal|_eq!)\((?:t, )?{_SIDE}, ?\2"
    rf"|expect\({_SIDE}\)\.to(?:Be|Equal|StrictEqual)\(\3|^if {_SIDE} != \4)(?:\)|$|,| \{{)"
)
_NEVER = re.compile(r"(?:if|while)\(?(?:[Ff]alse|0|None|notTrue)(?:\)?[:{]|and|&&)|for\w+in(?:\[\]|\(\)|range\(0\)):")
_SWALLOWS = re.compile(
    r"except(?::| .{0,80}\b(?:AssertionError|Exception|BaseException)\b| ?\(?(?:Assert|Exception|Base))"
    r"|\}? ?catch ?(?:\{|\(\w+(?:: \w+)?\)|\((?:Throwable|(?:Assertion)?Error))"
)
_DROPS_IN_A_LINE = re.compile(r"try\{.+\}catch(?:\(\w+\))?\{\}$")
_NO_MATCHER = re.compile(r"expect\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)(?:\.to[A-Z]\w*)?;?")
_LEAVES = re.compile(r"(?:if ?\(?.{1,200}[:){] ?)?(?:return(?: None| Ok\(\(\)\))?|exit 0|continue);?(?: ?\})?$")


def is_assertion(statement: Statement) -> bool:
    code = statement.code
    if not statement.in_tests or code.startswith(("import ", "from ", "use ", "def ", "fn ", "func ")):
        return False
    if code.startswith("if") and any(_FAILURE.match(child.code) for child in statement.children):
        return True
    return bool(_ASSERTION.search(code) or (code.startswith("if") and _FAILURE.search(code)))


def powerless(source: SourceFile) -> Iterator[tuple[Statement, str]]:
    """The assertions that cannot fail or may never run, each with the reason."""
    swallowed = set(_swallowing(source))
    tests = " ".join(statement.code for statement in source.statements if statement.in_tests)
    uses = Counter(re.findall(r"\w+", tests))
    decorated = {statement.owner for statement in source.statements if statement.code.startswith("@")}
    returned: set[Statement | None] = set()
    for statement in source.statements:
        if not statement.in_tests:
            continue
        if _LEAVES.match(statement.code):
            returned.add(_block_left(statement))
        if not is_assertion(statement):
            continue
        above = list(statement.ancestors())
        if _is_always_true(statement, source.language):
            yield statement, "is always true"
        elif any(_NEVER.match(each.key) for each in (statement, *above)):
            yield statement, "is in a branch that never runs"
        elif swallowed.intersection(above) or _DROPS_IN_A_LINE.match(statement.key):
            yield statement, "has its failure caught and dropped"
        elif returned.intersection([*above, None]):
            yield statement, "comes after an early return"
        elif statement.owner not in decorated and _is_never_called(statement.owner, uses):
            yield statement, "is in a function that is never called"


def _is_always_true(assertion: Statement, language: str) -> bool:
    if language == "python" and re.fullmatch(r'assert ?\(.+, f?""\)', assertion.code):  # a tuple
        return True
    if language == "javascript" and _NO_MATCHER.fullmatch(assertion.code):
        return True
    return bool(_ALWAYS.search(assertion.key) or _SAME_SIDES.search(assertion.text))


def _is_never_called(function: Statement | None, uses: Counter[str]) -> bool:
    """A function within a test, whose name is used nowhere else."""
    if function is None or function.parent is None or not function.code.startswith(("def ", "function ")):
        return False
    return function.parent.code.startswith(("def test", "it(", "test(")) and uses[function.name] == 1


def _block_left(leaving: Statement) -> Statement | None:
    """A return that follows a failure, or a check of its own, hides nothing."""
    parent = leaving.parent
    if parent and parent.code.startswith("if"):
        return parent.parent if len(parent.children) == 1 else parent
    return parent


def _swallowing(source: SourceFile) -> Iterator[Statement]:
    tries: dict[int, Statement] = {}
    for statement in source.statements:
        code = statement.code
        if code.startswith("try"):
            tries[statement.indent] = statement
        elif code.startswith("with") and re.search(r"(?:suppress|raises)\((?:AssertionError|(?:Base)?Exception)", code):
            yield statement
        elif statement.indent in tries and _SWALLOWS.match(code):
            handler = " ".join(each.code for each in (statement, *statement.children))
            if not re.search(r"\b(?:raise|throw|assert|expect|fail|done|reject)", handler):
                yield tries[statement.indent]
