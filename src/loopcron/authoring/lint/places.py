"""Finds the line of each key in a loop file. Neither tomllib nor tomlkit keeps line numbers."""

import re
import tomllib
from pathlib import Path

Key = tuple[str | int, ...]

_TOKEN = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{},=]|[^][{},=\s#"']+'''


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


class Places:
    def __init__(self, path: Path, text: str) -> None:
        """`text` must be valid, since it has been loaded."""
        self.text = text
        self._offsets: dict[Key, int] = {}
        if path.suffix.lower() not in (".py", ".json", ".yaml", ".yml"):
            self._tokens = [token for token in re.finditer(_TOKEN, text, re.S) if token[0][0] != "#"][::-1]
            self._read()

    def __contains__(self, key: Key) -> bool:
        return key in self._offsets

    def line(self, key: Key, hint: str = "") -> int:
        """The line of `key`, or of the nearest table above it. `hint` is text to look for within the key's value."""
        known = next((key[:end] for end in range(len(key), 0, -1) if key[:end] in self), ())
        start = self._offsets.get(known, 0)
        names = [] if self._offsets else [name for name in reversed(key) if isinstance(name, str)]
        for wanted in filter(None, (hint.partition("\n")[0][:40], *names)):
            found = self.text.find(wanted, start)
            if found >= 0:
                return line_at(self.text, found)
        return line_at(self.text, start)

    def _read(self) -> None:
        table: Key = ()
        counts: dict[Key, int] = {}
        while self._tokens:
            offset = self._tokens[-1].start()
            if not self._take("["):
                self._value((*table, *self._names("=")), offset)
                continue
            listed = self._take("[")
            *outer, last = self._names("]")
            table = ()
            for name in outer:
                table = (*table, name)
                if table in counts:
                    table = (*table, counts[table])
            table = (*table, last)
            if listed and self._take("]"):
                counts[table] = counts.get(table, -1) + 1
                table = (*table, counts[table])
            self._note(table, offset)

    def _value(self, key: Key, offset: int) -> None:
        self._note(key, offset)
        number = 0
        if self._take("["):
            while not self._take("]"):
                self._value((*key, number), self._tokens[-1].start())
                number += self._take(",")
        elif self._take("{"):
            while not self._take("}"):
                offset = self._tokens[-1].start()
                self._value((*key, *self._names("=")), offset)
                self._take(",")
        else:
            self._tokens.pop()

    def _names(self, end: str) -> Key:
        names: list[str] = []
        while not self._take(end):
            word = self._tokens.pop()[0]
            names += tomllib.loads(f"{word} = 0") if word[0] in "\"'" else filter(None, word.split("."))
        return tuple(names)

    def _note(self, key: Key, offset: int) -> None:
        """A table that has no header of its own stands where its first key does."""
        for end in range(1, len(key) + 1):
            self._offsets.setdefault(key[:end], offset)

    def _take(self, mark: str) -> bool:
        return self._tokens[-1][0] == mark and bool(self._tokens.pop())
