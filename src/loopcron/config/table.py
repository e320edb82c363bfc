"""Typed access to the values of a loop file, with errors that name the key."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from loopcron.config.keys import FILE, PLACES, TOP, Keys
from loopcron.errors import LoopcronError
from loopcron.loop import VARIABLE, Command, NetworkPolicy
from loopcron.redact.shapes import masked
from loopcron.util.pycode import Code
from loopcron.util.text import nearest
from loopcron.util.times import parse_duration

MAX_BYTES = 1_000_000

_NOT_IN_A_REF = r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(?:^|/)\.|\.lock(?:/|$)|^(?:@|HEAD)$|^refs/"
"""The rules of git-check-ref-format for a branch, and no full name of a ref."""
_NEEDS_PYTHON = "takes Python functions, so it needs a loop.py. See docs/library.md."

_Word = TypeVar("_Word", bound=str)
_Record = TypeVar("_Record", bound=NamedTuple)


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
    """One table of a loop file. `table[key]` is a value, checked and converted as its row in `keys` says."""

    def __init__(self, values: dict[str, Any], path: Path, prefix: str = "", top: "Table | None" = None) -> None:
        self.values = values
        self.path = path
        self.prefix = prefix
        self.top: Table = top or self
        self.keys: Keys = {}
        self.defining_files: list[Path] = []

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __getitem__(self, key: str) -> Any:
        row = self.keys[key]
        if key in self:
            return getattr(self, row.type.partition("|")[0])(key)
        return self.fail(key, row.missing) if row.missing else row.default

    def fill(self, record: _Record, **given: Any) -> _Record:
        """`record` with the `given` fields, and with each other optional field taken from the plain key of its name."""
        for key, row in self.keys.items():
            if key in record._field_defaults and key not in given and not row.keys:
                value = self[key]
                given[key] = getattr(record, key) if value is None else value
        return record._replace(**given)

    def fail(self, key: str, problem: str) -> NoReturn:
        raise LoopcronError(f"{self.path}: " + masked(f"`{self.prefix}{key}` {problem}"))

    def wrong(self, key: str, wanted: str) -> NoReturn:
        self.fail(key, f"must be {wanted}, not {masked(repr(self.values[key]))[:60]}.")

    def refuse(self, keys: Iterable[str], problem: str) -> None:
        for key in keys:
            if key in self:
                self.fail(key, problem)

    def only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key in keys:
                continue
            if key in PLACES and self.top.keys is TOP:
                where = (
                    f"Put it under [{PLACES[key]}]" if PLACES[key] else "Move it to the top, above the first [table]"
                )
                self.fail(key, f"is not a key here. {where}.")
            if key.lower() in ("schedule", "cron"):
                self.fail(key, 'is not a key. A schedule is given to `loopcron add`, as in `add "daily 8am"`.')
            self.fail(key, f"is not a known key. {nearest(key, keys)}")

    def table(self, key: str, names: Collection[str] | None = None) -> "Table":
        """The table under `key`, which is empty if absent. It may hold `names`, or else the keys that its row has."""
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            self.wrong(key, "a table")
        return self.child(key, values, self.keys[key].keys if names is None else dict.fromkeys(names))

    def tables(self, key: str) -> list["Table"]:
        row = self.keys[key]
        items = self.values.get(key, [])
        if not isinstance(items, list):
            self.wrong(key, "a list, in square brackets")
        tables = (item if isinstance(item, dict) else {row.short: item} for item in items)
        return [self.child(f"{key}[{number}]", values, row.keys) for number, values in enumerate(tables, 1)]

    def child(self, name: str, values: dict[str, Any], keys: Mapping[str, Any]) -> "Table":
        table = Table(values, self.path, f"{self.prefix}{name}.", self.top)
        table.keys = keys
        table.only(keys)
        return table

    def beside(self, name: str) -> Path:
        return self.path.parent / os.path.expanduser(name)

    # The types of plain values

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return value if value is None or _is_text(value) else self.wrong(key, "some text in quotes")

    def name(self, key: str) -> str:
        return (self.text(key) or "").strip()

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

    def network(self, key: str) -> NetworkPolicy | None:
        value = self.values[key]
        if value is None or isinstance(value, bool):
            return value
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            self.wrong(key, 'true or false, without quotes, or a list of hosts, such as ["api.example.com"]')
        if not value:
            self.fail(key, "is an empty list. Name some hosts, or write network = false.")
        return tuple(dict.fromkeys(self._host(key, entry.strip()) for entry in value))

    def _host(self, key: str, entry: str) -> str:
        from loopcron.network.hosts import parse_entry

        try:
            return str(parse_entry(entry))
        except ValueError as problem:
            without_login = re.sub(r"(?s).*@", "...@", entry)
            self.fail(key, f"has {without_login[:100]!r}. {problem}")

    def choice(self, key: str, choices: Sequence[_Word], default: _Word) -> _Word:
        word = (self.text(key) or default).strip()
        chosen = [choice for choice in choices if choice == word.lower()]
        return chosen[0] if chosen else self.fail(key, f'cannot be "{word}". {nearest(word, choices)}')

    def word(self, key: str) -> str:
        return self.choice(key, self.keys[key].choices, "")

    def whole(self, key: str) -> int:
        value = self.values[key]
        return value if type(value) is int and 1 <= value < 1e15 else self.wrong(key, "a whole number, 1 or more")

    def natural(self, key: str) -> int:
        value = self.values[key]
        return value if type(value) is int and value >= 0 else self.wrong(key, "a whole number, 0 or more")

    def dollars(self, key: str, *, free: bool = False) -> float:
        value = self.values[key]
        if type(value) not in (int, float) or not 0 <= value < 1e12 or not (value or free):
            self.wrong(key, f"a number of dollars, {'0 or more' if free else 'more than 0'}, without quotes")
        return float(value)

    def rate(self, key: str) -> float:
        return self.dollars(key, free=True)

    def duration(self, key: str) -> float:
        if not isinstance(self.values[key], str):
            self.wrong(key, 'a duration with its unit, such as "90s" or "5m"')
        try:
            return parse_duration(self.values[key])
        except LoopcronError as problem:
            self.fail(key, f"is wrong: {problem}")

    def variable(self, key: str, name: str = "") -> str:
        name = name or self.text(key) or ""
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            self.fail(key, 'takes names of variables, such as "BROKER_TOKEN". Their values come from your shell.')
        return name

    def variables(self, key: str) -> tuple[str, ...]:
        return tuple(self.variable(key, name) for name in self.texts(key))

    def ref(self, key: str) -> str | None:
        name = self.text(key)
        if name and re.search(_NOT_IN_A_REF, name):
            self.wrong(key, 'a plain name that git accepts, such as "chore/deps" or "origin"')
        return name

    def address(self, key: str) -> str | None:
        value = self.values[key]
        return None if value is None else self._address(key, value, "https://hc-ping.com/UUID")

    def addresses(self, key: str) -> tuple[str, ...]:
        urls = self.values[key]
        if not isinstance(urls, list):
            self.fail(key, 'must be a list, in square brackets, such as ["ntfy://my-topic"].')
        return tuple(self._address(f"{key}[{number}]", url, "ntfy://my-topic") for number, url in enumerate(urls, 1))

    def _address(self, key: str, value: object, example: str) -> str:
        """An address may hold a secret, so no message repeats it."""
        text = value.strip() if isinstance(value, str) else ""
        if not text.isprintable() or not re.match(rf"\w+://|{VARIABLE}", text):
            self.fail(key, f'must be an address in quotes, such as "{example}", or a variable, such as "$ALERT_URL".')
        if "${" in re.sub(VARIABLE, "", text):
            self.fail(key, "has a ${ that starts no variable. Write ${NAME}, or %24 for a dollar sign.")
        return text

    def headers(self, key: str) -> tuple[tuple[str, str], ...]:
        """A header may hold a secret, so the message does not repeat it."""
        headers = self.values[key]
        if not isinstance(headers, dict) or not all(_is_header(*header) for header in headers.items()):
            self.fail(key, 'must be a table of plain ASCII texts, such as { Authorization = "Bearer $TOKEN" }.')
        return tuple((name, value.strip()) for name, value in headers.items())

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

    def prompt(self, key: str) -> str:
        value = self.values[key]
        return value if isinstance(value, Code) else self.prose(key)

    def prose(self, key: str) -> str:
        """Text, or the name of a file that holds it."""
        if isinstance(self.values[key], Code):
            self.fail(key, "must be text, not a function.")
        if not isinstance(self.values[key], dict):
            return self.name(key)
        name = self.table(key, FILE).text("file") or self.wrong(key, 'text or { file = "name.md" }')
        file = self.beside(name)
        if not file.exists():
            self.fail(key, f"names {file}, which does not exist. Paths are relative to the loop file.")
        self.top.defining_files.append(file)
        return read_text(file).strip() or self.fail(key, f"names {file}, which is empty.")

    def function(self, key: str) -> object:
        value = self.values[key]
        return value if not value or isinstance(value, Code) else self.fail(key, _NEEDS_PYTHON)

    def functions(self, key: str) -> tuple[Code, ...]:
        value = self.values[key]
        if not isinstance(value, list) or not all(isinstance(code, Code) for code in value):
            self.fail(key, _NEEDS_PYTHON)
        return tuple(value)


def _is_header(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[ -~]+", value))


def _is_text(value: object) -> bool:
    """JSON can spell half of a character, which no file name or command can hold."""
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        return False
    return value.isascii() or not re.search(r"[\ud800-\udc7f\udd00-\udfff]", value)
