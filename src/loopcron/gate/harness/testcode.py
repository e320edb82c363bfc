"""Telling new tests from edits to what was there, and hooks from ordinary test code."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_STARTS = re.compile(
    r"""^[ \t]*(?:
      func[ ](?:\([^)]*\)[ ])?(?P<go>(?:Test(?!Main\b)|Example|Fuzz|Benchmark)\w*)
    | (?:\#\[.*\]\s*)*\#\[(?:\w+::)?test\b.*?\]\s*(?:\#\[.*\]\s*)*(?:pub[ ])?(?:async[ ])?fn[ ](?P<rust>\w+)
    | @(?:Parameterized)?Test\b[^{]*?void[ ](?P<java>\w+)
    | (?:await[ ])?(?:test|it)(?=\(\s*(?P<quote>['"`])(?P<js>.*?)(?P=quote))
    )""",
    re.M | re.X,
)
_TOKEN = re.compile(r"""//.*|"(?:\\.|[^"\\\n])*"|`[^`]*`|'(?:\\.|[^'\\\n])*'|[(){}]""")
_IMPORT = re.compile(
    r"^[ \t]*(?:import\s*\([^)]*\)|import\s[^;'\"]*from\s*['\"].*|import [\w.\" /]+;?$|use [^;]*;|package \w+"
    r"|(?:const|let|var) [^=]*= require\([^)]*\);?$)",
    re.M,
)
_GROUP = re.compile(r"(?:describe|suite)\((['\"`]).*?\1,\s*(?:\(\)\s*=>|function\s*\(\))\s*\{\s*\}\);?")
_RUST_TESTS = re.compile(r"^[ \t]*#\[cfg\(test\)\]\s*(?:#\[.*\]\s*)*(?:pub )?mod \w+\s*(?=\{)", re.M)
_GO_HOOK = re.compile(r"^func (?:TestMain|init)\b", re.M)
_PYTEST_HOOK = re.compile(r"pytest_\w+|collect_ignore\w*")
_IMPLICIT = re.compile(r"pytestmark|load_tests|(?:set_?up|tear_?down)\w*|run|__\w+__|assert\w*|fail\w*", re.I)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class _Parts(NamedTuple):
    tests: dict[str, str]
    """The code of each test, by its name. A method's name comes after its class and a dot."""
    named: dict[str, str]
    """Helpers, fixtures, constants and imports. A new one does nothing until something uses it."""
    active: list[str]
    """Whatever takes effect just by being there."""


def edited_tests(name: str, old: str, new: str) -> set[str] | None:
    """The old tests in a file that were changed or removed. None: something changed that any test may rest on."""
    try:
        before, after = (_python(text) if name.endswith(".py") else _braced(text) for text in (old, new))
    except (SyntaxError, ValueError, RecursionError):
        return None
    if before.active != after.active or any(after.named.get(key) != code for key, code in before.named.items()):
        return None
    if patches_others(name, new) and not patches_others(name, old):
        return None
    if any(_is_used(key, old) for key in after.named.keys() - before.named.keys()):
        return None  # it hides a built-in, or a fixture from elsewhere
    return {
        key.rpartition(".")[2] if name.endswith(".py") else key for key, _ in before.tests.items() - after.tests.items()
    }


def patches_others(name: str, text: str) -> bool:
    """Whether it may change, for good, a module that other tests share."""
    if name.endswith("_test.go"):
        return re.search(r"(?m)^var _\w* = |^\s*\w+ = func\(", text) is not None
    if not name.endswith(".py"):
        return re.search(r"(?m)^\s*(?:assert|expect|global\w*|require\(.*\)|\w+\.prototype)\.\w+ = ", text) is not None
    imported = "|".join(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*(?:from \S+ )?import (.*)", text))))
    return (
        re.search(rf"(?m)^\s*(?:{imported})\.[\w.]+(?:\[.*\])? *= |(?<![.\w])setattr\(|\.start\(\)|_exit\(", text)
        is not None
    )


def _is_used(key: str, text: str) -> bool:
    return re.search(rf"(?<![\w'\"]){re.escape(key.rpartition('.')[2])}\s*[(),.:]", text) is not None


def fixtures(text: str) -> set[str]:
    return set(re.findall(r"@[\w.]*fixture\b[^@]*?def (\w+)", text))


def conftest(old: str, new: str) -> str:
    """With its hooks as they were, and its ordinary fixtures and helpers as they are."""
    before, after = _parse(old).body, _parse(new).body
    hooks = [[node for node in body if _is_active(node)] for body in (before, after)]
    used = {node.id for hook in hooks[0] for node in ast.walk(hook) if isinstance(node, ast.Name)}
    old_parts, new_parts = (
        [ast.dump(node) for node in body if _is_active(node) or used & {*_bound(node)}] for body in (before, after)
    )
    if old_parts == new_parts:
        return new
    kept = [node for node in after if not _is_active(node) and not used & {*_bound(node)}]
    future = [node for node in kept if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return "\n".join([*map(ast.unparse, future), old, *(ast.unparse(node) for node in kept if node not in future), ""])


def go_hooks(old: str, new: str) -> str:
    """The whole file as it was, if TestMain or init changed."""
    before, after = ([text[at.start() : _end(text, at.end())] for at in _GO_HOOK.finditer(text)] for text in (old, new))
    return new if before == after else old


def rust_tests(old: str, new: str) -> str:
    """The source as it is, with the tests inside it as they were."""
    return _without_rust_tests(new)[0] + _without_rust_tests(old)[1]


def rust_test_code(text: str) -> str:
    return _without_rust_tests(text)[1]


def _without_rust_tests(text: str) -> tuple[str, str]:
    tests = ""
    while start := _RUST_TESTS.search(text):
        end = _end(text, start.end())
        tests += text[start.start() : end] + "\n"
        text = text[: start.start()] + text[end:]
    return text, tests


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text.removeprefix("\ufeff"))


def _python(text: str) -> _Parts:
    parts = _Parts({}, {}, [])
    for prefix, node in _statements(_parse(text).body, ""):
        code = ast.dump(node)
        if _is_active(node) or (not prefix and any(map(_IMPLICIT.fullmatch, _bound(node)))):
            parts.active.append(code)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.level}{node.module}" if isinstance(node, ast.ImportFrom) else ""
            for name, alias in zip(_bound(node), node.names, strict=True):
                parts.named[name] = f"{origin} {alias.name if origin or alias.asname else name}"
        else:
            for name in _bound(node):
                is_test = name.startswith("test") and "'fixture'" not in code
                table = parts.tests if is_test else parts.named
                key = prefix[:-1] if _IMPLICIT.fullmatch(name) else prefix + name  # setUp is part of its class
                table[key] = table.get(key, "") + code
    return parts


def _statements(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    """A class comes without its body, and then each statement in it."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            inner, node.body = node.body, []
            yield prefix, node
            yield from _statements(inner, f"{prefix}{node.name}.")
        else:
            yield prefix, node


def _bound(node: ast.stmt) -> list[str]:
    if isinstance(node, _Definition):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _is_active(node: ast.stmt) -> bool:
    """Whether it can affect a test that does not name it."""
    names = _bound(node)
    if not names:
        docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        guarded = isinstance(node, ast.If) and re.search(r"__main__|TYPE_CHECKING", ast.unparse(node.test))
        return not (docstring or guarded or isinstance(node, ast.Pass))
    if "*" in names or any(map(_PYTEST_HOOK.fullmatch, names)):
        return True
    if isinstance(node, _Definition):
        return any("autouse" in ast.unparse(decorator) for decorator in node.decorator_list)
    return re.search(r"\b(?:setattr|exec|_?exit|start|sys\.modules)\b[(.]", ast.unparse(node)) is not None


def _braced(text: str) -> _Parts:
    """For languages with braces. In any other file, all of the text is active."""
    tests: dict[str, str] = {}
    rest, at = [], 0
    while start := _STARTS.search(text, at):
        end = _end(text, start.end(), ")" if start["quote"] else "}")
        name = start["go"] or start["rust"] or start["java"] or start["js"]
        tests[name] = tests.get(name, "") + text[start.start() : end]
        rest.append(text[at : start.start()])
        at = end + text.startswith(";", end)
    other = "".join([*rest, text[at:]])
    sources = re.findall(r"(\w+)[^;'\"]*?(?:from|require\()\s*['\"](.+?)['\"]", "\n".join(_IMPORT.findall(other)))
    other = re.sub(r"(?m)^[ \t]*//(?!go:| ?\+build).*|['\"]use strict['\"];?", "", _IMPORT.sub("", other))
    other = re.sub(r"#\[cfg\(test\)\]\s*mod \w+\s*\{\s*\}", "", _GROUP.sub("", other))
    return _Parts(tests, {f"from {source}": "" for _, source in sources}, other.split())


def _end(text: str, at: int, closing: str = "}") -> int:
    """Just after the first bracket of that kind which leaves none open."""
    depth = 0
    for token in _TOKEN.finditer(text, at):
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth <= 0 and token[0] == closing:
            return token.end()
    return len(text)
