"""Where things stand in a loop's file. tomllib and tomlkit both forget line numbers."""

import bisect
import re
import tomllib
from pathlib import Path

Key = tuple[str | int, ...]

_TOKEN = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{},=]|[^][{},=\s#"']+'''


class Places:
    def __init__(self, path: Path, text: str) -> None:
        """`text` must be valid, since it has been loaded."""
        self.path, self.text = path, text
        self._ends = [match.start() for match in re.finditer("\n", text)]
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
            if (found := self.text.find(wanted, start)) >= 0:
                return self.line_at(found)
        return self.line_at(start)

    def line_at(self, offset: int) -> int:
        return bisect.bisect_left(self._ends, offset) + 1

    def _read(self) -> None:
        table: Key = ()
        counts: dict[Key, int] = {}
        while self._tokens:
            offset = self._tokens[-1].start()
            if not self._take("["):
                self._value(self._note(table, self._names("="), offset))
                continue
            listed, table = self._take("["), ()
            *outer, last = self._names("]")
            for name in outer:
                table = (*table, name)
                table += (counts[table],) if table in counts else ()
            table = (*table, last)
            if listed and self._take("]"):
                counts[table] = counts.get(table, -1) + 1
                table = (*table, counts[table])
            self._note((), table, offset)

    def _value(self, key: Key) -> None:
        number = 0
        if self._take("["):
            while not self._take("]"):
                self._value(self._note(key, (number,), self._tokens[-1].start()))
                number += self._take(",")
        elif self._take("{"):
            while not self._take("}"):
                offset = self._tokens[-1].start()
                self._value(self._note(key, self._names("="), offset))
                self._take(",")
        else:
            self._tokens.pop()

    def _names(self, end: str) -> Key:
        names: list[str] = []
        while not self._take(end):
            word = self._tokens.pop()[0]
            names += tomllib.loads(f"{word} = 0") if word[0] in "\"'" else filter(None, word.split("."))
        return tuple(names)

    def _note(self, within: Key, names: Key, offset: int) -> Key:
        for end in range(1, len(names) + 1):
            self._offsets.setdefault((*within, *names[:end]), offset)
        return (*within, *names)

    def _take(self, mark: str) -> bool:
        return self._tokens[-1][0] == mark and bool(self._tokens.pop())
