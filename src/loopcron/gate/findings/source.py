"""Source code as statements, read alike in every language. It need not be valid, and its layout does not matter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from loopcron.gate.harness.files import is_test

LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"), "javascript"),
    **dict.fromkeys((".sh", ".bash", ".bats"), "shell"),
    ".go": "go",
    ".rs": "rust",
    ".java": "java",
}
_LONGEST = 2_000
"""No pattern is tried on more of a statement than this."""
_MOST_LINES = 60
_DEEPEST = 20

# No token can fail once it has begun, so an unclosed string or comment is read only once.
_DOUBLE = r'"(?:[^"\\\n]|\\.)*+"?'
_SINGLE = r"'(?:[^'\\\n]|\\.)*+'?"
_TRIPLE = r'"""(?:[^"\\]|\\.|"(?!""))*+(?:""")?'
_SLASHES = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_CHARACTER = r"'(?:[^'\\\n]|\\[^\n][^'\n]{0,8})'"
_REGEX = r"/(?:(?<=[(,=:!\[]/)|(?<=[,=:&|n] /))(?:[^/\\\n]|\\.)++/?"
_TOKENS = {
    "python": (r"#[^\n]*+", _TRIPLE, _TRIPLE.replace('"', "'"), _DOUBLE, _SINGLE),
    "javascript": (_SLASHES, _DOUBLE, _SINGLE, r"`(?:[^`\\]|\\.)*+`?", _REGEX),
    "go": (_SLASHES, _DOUBLE, _CHARACTER, r"`[^`]*+`?"),
    "rust": (_SLASHES, r'\br(#{0,9})".*?(?:"\1|\Z)', r'"(?:[^"\\]|\\.)*+"?', _CHARACTER),
    "java": (_SLASHES, _TRIPLE, _DOUBLE, _CHARACTER),
    "shell": (r"(?<!\S)#[^\n]*+", _DOUBLE, _SINGLE),
}
_LAYOUT = str.maketrans("'`", '""', " \t\r\0;,")
_BLOCK = re.compile(r"(?:\)|=>|\|) ?\{$|\bfunc\b")
_FUNCTION = re.compile(
    r"\b(?:def|fn|function|func(?: \([^()]{0,80}\))?) (\w+)"
    r"|^(?:(?:export )?(?:const|let|var) |(?:module\.)?exports\.)(\w+) ?= ?"
    r"(?:async )?(?:function\b|(?:\([^()]{0,200}\)|\w+) ?=>)"
    r"|^(?:[\w<>\[\],]{1,60} ){0,5}(?!(?:if|for|while|switch|catch|function|func)\b)(\w+) ?\([^()]{0,200}\)"
    r"(?:(?::| throws) [^{]{1,80})? ?\{"
)
_TITLED = re.compile(
    r"""(?:@test |(?:await )?(?:t\.)?[xf]?(?:it|test|describe|suite|context|Run)(?:\.\w+){0,3}\( ?)(["'`])(.*?)\1"""
)
_LITERAL = re.compile(r"""(["'`])((?:(?!\1)[^\\]|\\.)*+)\1?|(?<![\w.])(-?\d[\d_]*+(?:\.\d++)?(?:e-?\d++)?)""")


@dataclass(eq=False)
class Statement:
    line: int
    indent: int
    text: str
    """On one line, without comments."""
    code: str
    """The same, with every string empty."""
    parent: "Statement | None" = None
    children: list["Statement"] = field(default_factory=list)
    owner: "Statement | None" = None
    """The function or test that it is in, or that it decorates or begins."""
    name: str = ""
    """Of the function or test that it begins."""
    in_tests: bool = False

    @cached_property
    def key(self) -> str:
        """The same after a formatter has run."""
        return self.text.translate(_LAYOUT)

    @property
    def scope(self) -> str:
        return self.owner.name if self.owner else ""

    @cached_property
    def literals(self) -> frozenset[str]:
        return literals(self.text)

    def ancestors(self) -> Iterator["Statement"]:
        above = self.parent
        for _ in range(_DEEPEST):
            if above is None:
                return
            yield above
            above = above.parent


def literals(text: str) -> frozenset[str]:
    """The strings, without their quotes, and the numbers."""
    return frozenset(number.removesuffix(".0") or string for _, string, number in _LITERAL.findall(text))


def shape(text: str) -> str:
    """What is left without the literals."""
    return re.sub(r"\b(?:[Tt]rue|[Ff]alse)\b", "_", _LITERAL.sub("_", text)).translate(_LAYOUT)


def language_of(name: str) -> str:
    return LANGUAGES.get(PurePosixPath(name).suffix.lower(), "")


class SourceFile:
    """One version of a file. In a language that we do not know, it has text but no statements."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.language = language_of(name)
        self.is_test = is_test(name)
        encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        self.text = data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
        self.comments: list[tuple[int, str]] = []
        self.statements = list(self._join(*self._strip())) if self.language else []
        self._nest()
        self.scopes = {statement.name for statement in self.statements} | {""}

    def _strip(self) -> tuple[list[str], list[str]]:
        """The lines without comments, and without the contents of strings too. A string stays on its first line."""
        text, code = [], []
        end, line = 0, 1
        for token in re.finditer("|".join(_TOKENS[self.language]), self.text, re.DOTALL):
            between, found = self.text[end : token.start()], token[0]
            line += between.count("\n")
            breaks = found.count("\n")
            if found.startswith(("#", "//", "/*")):
                self.comments.append((line, found[:_LONGEST]))
                text += [between, "\n" * breaks]
                code += [between, "\n" * breaks]
            else:
                text += [between, found.replace("\n", "\\n"), "\n\0" * breaks]
                code += [between, '""', "\n\0" * breaks]
            end, line = token.end(), line + breaks
        rest = self.text[end:]
        return "".join([*text, rest]).split("\n"), "".join([*code, rest]).split("\n")

    def _join(self, texts: list[str], codes: list[str]) -> Iterator[Statement]:
        start, depth = None, 0
        for at, code in enumerate(codes):
            if start is None and not code.strip():
                continue
            start = at if start is None else start
            depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
            code = code.rstrip()[-200:]
            if code.endswith("{") and self.language != "python" and (depth <= 1 or _BLOCK.search(code)):
                depth = 0
            following = codes[at + 1].lstrip() if at + 1 < len(codes) else None
            goes_on = depth > 0 or code.endswith("\\") or (following or "").startswith((".", "\0"))
            if goes_on and following is not None and at - start < _MOST_LINES:
                continue
            indent = len(codes[start]) - len(codes[start].lstrip())
            yield Statement(start + 1, indent, _one_line(texts[start : at + 1]), _one_line(codes[start : at + 1]))
            start, depth = None, 0

    def _nest(self) -> None:
        """By indentation, which every language's formatter keeps true."""
        above: list[Statement] = []
        decorators: list[Statement] = []
        for statement in self.statements:
            while above and above[-1].indent >= statement.indent:
                above.pop()
            statement.in_tests = self.is_test
            if above:
                statement.parent = above[-1]
                statement.owner = above[-1].owner
                statement.in_tests = above[-1].in_tests
                above[-1].children.append(statement)
            above.append(statement)
            statement.name = self._name(statement)
            if statement.name:
                statement.owner = statement
            if statement.code.startswith(("@", "#[")) and not statement.name:
                decorators.append(statement)
                continue
            statement.in_tests |= any(
                each.key.startswith(("#[test]", "#[cfg(test)", "#[cfg(all(test")) for each in decorators
            )
            for decorator in decorators:
                decorator.owner = statement.owner
                decorator.in_tests = statement.in_tests
            decorators = []

    def _name(self, statement: Statement) -> str:
        if titled := statement.in_tests and _TITLED.match(statement.text):
            return titled[2]
        if self.language == "python":
            found = re.match(r"(?:async def|def|class) (\w+)", statement.code)
        else:
            found = _FUNCTION.search(statement.code[:400]) if "(" in statement.code or "=>" in statement.code else None
        return found[found.lastindex or 0] if found else ""


def _one_line(lines: list[str]) -> str:
    return " ".join(" ".join(lines).replace("\0", "").split())[:_LONGEST]
