"""A spec's JSON or YAML as typed fields, which fail with their path."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from loopcron.config.table import MAX_BYTES, Table, read_text
from loopcron.errors import LoopcronError
from loopcron.util.text import nearest

_Word = TypeVar("_Word", bound=str)
_LARGEST = 1e9


class Fields(Table):
    """A mapping. A key whose value is null counts as absent, as YAML's `criteria:` with nothing under it means."""

    def __init__(self, values: dict[Any, Any], path: Path, prefix: str = "", top: "Fields | None" = None) -> None:
        super().__init__({str(key): value for key, value in values.items() if value is not None}, path, prefix, top)
        self.nulls = [key for key, value in values.items() if value is None]
        self.warnings: list[str] = top.warnings if top else []
        self.compiled = path.suffix.lower() == ".json"

    def need(self, *keys: str) -> None:
        for key in keys:
            if key not in self.values:
                self.fail(key, "is missing, and a looper spec must give it.")

    def warn(self, key: str, problem: str) -> None:
        self.warnings.append(f"`{self.prefix}{key}` {problem}")

    def expect(self, *keys: str) -> None:
        """The format allows any other key, but a misspelt one must not pass in silence."""
        for key in self.values:
            if key not in keys:
                self.warn(key, f"is not a key of looper's, so it is ignored. {nearest(key, keys)}")

    def part(self, key: str) -> "Fields":
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            self.wrong(key, "a mapping of keys to values")
        return Fields(values, self.path, f"{self.prefix}{key}.", self)

    def parts(self, key: str) -> list["Fields"]:
        items = self.values.get(key, [])
        if not isinstance(items, list):
            self.wrong(key, "a list")
        named = Fields({f"{key}[{at}]": item for at, item in enumerate(items)}, self.path, self.prefix, self)
        return [named.part(name) for name in named.values]

    def words(self, key: str) -> str:
        self.need(key)
        return (self.text(key) or "").strip()

    def one_of(self, key: str, choices: Sequence[_Word]) -> _Word:
        self.need(key)
        return self.choice(key, choices, choices[0])

    def count(self, key: str, default: int, *, least: int = 1) -> int:
        value = self.values.get(key, default)
        if type(value) not in (int, float) or not least <= value < _LARGEST or value % 1:
            self.wrong(key, f"a whole number, {least} or more")
        return int(value)

    def amount(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 < value < 1e15):
            self.wrong(key, "a number above 0, without quotes")
        return value and float(value)

    def argv(self, key: str) -> tuple[str, ...]:
        """No shell ever sees it. YAML may give it as one line, which is split as looper's compiler would."""
        self.need(key)
        words = self.values[key]
        if isinstance(words, str) and not self.compiled:
            try:
                words = shlex.split(words, posix=sys.platform != "win32")
            except ValueError as problem:
                self.fail(key, f"cannot be split into words: {str(problem).lower()}.")
        texts = isinstance(words, list) and all(isinstance(word, str) and "\0" not in word for word in words)
        if not texts or not words or not words[0].strip():
            self.wrong(key, 'a list of texts, such as ["claude", "-p"]')
        return tuple(words)


def read(path: Path) -> Fields:
    text = read_text(path)
    kind = "JSON" if path.suffix.lower() == ".json" else "YAML"
    try:
        values = json.loads(text) if kind == "JSON" else _yaml(text)
    except RecursionError:
        raise LoopcronError(f"{path} is nested too deeply, or refers to itself.") from None
    except ValueError as problem:
        from loopcron.config import syntax

        raise syntax.invalid(path, kind, text, problem) from None
    if not isinstance(values, dict) or not {"version", "host", "gates"} & values.keys():
        raise LoopcronError(f"{path} is not a looper spec. A loop of loopcron's own goes in a .toml file.")
    return Fields(values, path)


def _yaml(text: str) -> object:
    import yaml

    sizes: dict[int, int] = {}

    def size(node: yaml.Node) -> int:
        """With every alias written out, since a few lines of them can stand for gigabytes."""
        if id(node) not in sizes:
            inner = [each for pair in node.value for each in pair] if isinstance(node, yaml.MappingNode) else node.value
            sizes[id(node)] = 1 + (len(inner) if isinstance(inner, str) else sum(map(size, inner)))
        return sizes[id(node)]

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if root and size(root) > 2 * MAX_BYTES:
            raise ValueError("its aliases stand for far more text than a spec can hold")
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as problem:  # its own message quotes the line, which may hold a secret
        mark = problem.problem_mark
        raise ValueError(f"{problem.problem}" + (f", on line {mark.line + 1}" if mark else "")) from None
    except (yaml.YAMLError, KeyError, AttributeError) as problem:  # a value that does not fit its !!tag
        raise ValueError(str(problem)) from None
