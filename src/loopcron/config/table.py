"""Typed access to the values of a loop file, which fails in the user's terms."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from loopcron.errors import LoopcronError
from loopcron.loop import Command
from loopcron.util.pycode import Code
from loopcron.util.text import nearest
from loopcron.util.times import parse_duration

MAX_BYTES = 1_000_000

_Word = TypeVar("_Word", bound=str)


def read_text(path: Path) -> str:
    if not path.is_file():
        raise LoopcronError(f"{path} is not a file.")
    if path.stat().st_size > MAX_BYTES:
        raise LoopcronError(f"{path} is larger than {MAX_BYTES:,} bytes. Keep bulk text in files that the agent reads.")
    return decoded(path.read_bytes(), path)


def decoded(data: bytes, origin: object) -> str:
    """With no byte-order mark, and with \\n for every line end."""
    try:
        text = data.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as problem:
        line = data.count(b"\n", 0, problem.start) + 1
        raise LoopcronError(f"{origin} is not UTF-8 text, at line {line}. Save it as UTF-8.") from None
    if "\0" in text:
        raise LoopcronError(f"{origin} holds NUL characters, as UTF-16 does. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Table:
    """One TOML table, with typed access that fails in the user's terms."""

    def __init__(self, values: dict[str, Any], path: Path, prefix: str = "", top: "Table | None" = None) -> None:
        self.values, self.path, self.prefix = values, path, prefix
        self.top: Table = top or self
        self.defining_files: list[Path] = []
        self.places: dict[str, str] = {}
        """The table in which each key belongs, for telling a misplaced key from a misspelt one."""

    def fail(self, key: str, problem: str) -> NoReturn:
        raise LoopcronError(f"{self.path}: `{self.prefix}{key}` {problem}")

    def wrong(self, key: str, wanted: str) -> NoReturn:
        self.fail(key, f"must be {wanted}, not {repr(self.values[key])[:60]}.")

    def only(self, keys: Sequence[str]) -> None:
        for key in self.values:
            if key in keys:
                continue
            if (place := self.top.places.get(key)) is not None:
                where = f"Put it under [{place}]" if place else "Move it to the top, above the first [table]"
                self.fail(key, f"is not a key here. {where}.")
            if key.lower() in ("schedule", "cron"):
                self.fail(key, 'is not a key. A schedule is given to `loopcron add`, as in `add "daily 8am"`.')
            self.fail(key, f"is not a known key. {nearest(key, keys)}")

    def child(self, name: str, values: dict[str, Any], keys: Sequence[str]) -> "Table":
        table = Table(values, self.path, f"{self.prefix}{name}.", self.top)
        table.only(keys)
        return table

    def table(self, key: str, keys: Sequence[str]) -> "Table":
        values = self.values.get(key, {})
        return self.child(key, values, keys) if isinstance(values, dict) else self.wrong(key, "a table")

    def items(self, key: str, keys: Sequence[str], *, short: str) -> list["Table"]:
        """A list of tables. An item that is not one stands for the table `{ short = item }`."""
        items = self.values.get(key, [])
        if not isinstance(items, list):
            self.wrong(key, "a list, in square brackets")
        tables = (item if isinstance(item, dict) else {short: item} for item in items)
        return [self.child(f"{key}[{number}]", values, keys) for number, values in enumerate(tables, 1)]

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return value if value is None or _is_text(value) else self.wrong(key, "some text in quotes")

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        if not isinstance(value, list) or not all(map(_is_text, value)):
            self.wrong(key, 'a list of texts, such as ["a", "b"]')
        return tuple(value)

    def paths(self, key: str) -> tuple[str, ...]:
        """In "tests\\new", TOML reads a line end. Such a path would match nothing, and nobody would notice."""
        for name in self.texts(key):
            if re.search(r"[\x00-\x1f]", name):
                self.fail(key, f"has {name!r}, in which a backslash became a control character. Use / in paths.")
        return tuple(name.strip() for name in self.texts(key))

    def flag(self, key: str) -> bool | None:
        value = self.values.get(key)
        return value if value is None or isinstance(value, bool) else self.wrong(key, "true or false, without quotes")

    def choice(self, key: str, choices: Sequence[_Word], default: _Word) -> _Word:
        word = (self.text(key) or default).strip().lower()
        chosen = [choice for choice in choices if choice == word]
        return chosen[0] if chosen else self.fail(key, f'cannot be "{word}". {nearest(word, choices)}')

    def whole(self, key: str, default: int) -> int:
        value = self.values.get(key, default)
        return value if type(value) is int and 1 <= value < 1e15 else self.wrong(key, "a whole number, 1 or more")

    def dollars(self, key: str, default: float | None = None, *, free: bool = False) -> float:
        value = self.values.get(key, default)
        if value is None:
            self.fail(key, "is missing.")
        if type(value) not in (int, float) or not 0 <= value < 1e12 or not (value or free):
            self.wrong(key, f"a number of dollars, {'0 or more' if free else 'more than 0'}, without quotes")
        return float(value)

    def duration(self, key: str) -> float | None:
        if key not in self.values:
            return None
        if not isinstance(self.values[key], str):
            self.wrong(key, 'a duration with its unit, such as "90s" or "5m"')
        try:
            return parse_duration(self.values[key])
        except LoopcronError as problem:
            self.fail(key, f"is wrong: {problem}")

    def variable(self, key: str, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            self.fail(key, 'takes names of variables, such as "BROKER_TOKEN". Their values come from your shell.')
        return name

    def command(self, key: str) -> Command:
        value = self.values[key]
        if isinstance(value, Code):
            return value
        if isinstance(value, list) and value and _is_text(value[0]):
            if all(isinstance(word, str) and "\0" not in word for word in value):
                beside = self.path.parent / value[0]
                apart = "/" in value[0] and self.top.values.get("workspace", ".") != "." and beside.is_file()
                return (os.path.normpath(beside), *value[1:]) if apart else tuple(value)
        elif _is_text(value):
            return str(value)
        self.wrong(key, 'a shell line in quotes, or a list such as ["pytest", "-q"]')

    def beside(self, name: str) -> Path:
        return self.path.parent / os.path.expanduser(name)

    def prompt(self, key: str) -> str:
        if isinstance(code := self.values.get(key), Code):
            return code if key not in ("goal", "person") else self.fail(key, "must be text, not a function.")
        if not isinstance(self.values.get(key), dict):
            return (self.text(key) or "").strip()
        name = self.table(key, ("file",)).text("file") or self.wrong(key, 'text or { file = "name.md" }')
        file = self.beside(name)
        if not file.exists():
            self.fail(key, f"names {file}, which does not exist. Paths are relative to the loop file.")
        self.top.defining_files.append(file)
        return read_text(file).strip() or self.fail(key, f"names {file}, which is empty.")


def _is_text(value: object) -> bool:
    """JSON can spell half of a character, which no file name or command can hold."""
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        return False
    return value.isascii() or not re.search(r"[\ud800-\udc7f\udd00-\udfff]", value)
