"""Which values are secret, and taking them out of text.

Taking out too much does harm as well: an agent that is shown `[secret:.env]` for every `postgres` cannot edit code.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple
from weakref import WeakSet

from loopcron.loop import LoopConfig
from loopcron.redact import contents, inline, tokens
from loopcron.redact.shapes import looks_secret, url_passwords
from loopcron.sandbox.visible import PASSED
from loopcron.util.text import printable

MARK = "[secret:"
MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

_A_PLACE = ("PATH", "_HOME", "_MODULE", "_TOOLCHAIN")
"""Endings of variables that tell a tool where to look, with values that the project's own files spell out."""
_ASSIGNMENT = r"""[\s#]*(?:export\s+|-\s+)?["']?([\w.-]+)["']?\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|(.*?)(?:\s+#.*)?$)"""
_JSON_PAIR = r'"([\w.-]+)"\s*:\s*"([^"]+)"'
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{10}"
_TEMPLATE = (".example", ".sample", ".template", ".dist", ".defaults")
_SHORTEST = 6
"""Anything shorter also occurs in innocent text. Up to _LONG, only a whole word counts."""
_LONG = 12
_PIECE = 20
_MOST_VALUES = 50_000
_MAX_STRICT_FILE = 1_000_000
_SHORTEST_STRICT_FILE = 4
_SHORTEST_LINE = 8


def private_variables(loop: LoopConfig) -> list[str]:
    """Those that loopcron itself uses for this loop. No command gets one unless the loop's `env` names it."""
    named = (*loop.notify.variables, *loop.server_variables)
    return [*_model_keys(loop), *(name for name in named if name not in PASSED)]


def _model_keys(loop: LoopConfig) -> list[str]:
    return [*MODEL_KEYS, *(role.api_key_env for role in loop.roles if role.api_key_env)]


class Hit(NamedTuple):
    offset: int
    value: str
    label: str
    """Where it was learned, or else its kind."""
    learned: bool

    @property
    def marker(self) -> str:
        """A token's has a checksum, so that a diff or a failed test still shows that two of them differ."""
        if self.learned or self.label in (tokens.PRIVATE_KEY, tokens.PASSWORD, tokens.HEADER):
            return f"{MARK}{self.label}]"
        return f"{MARK}{self.label} {zlib.crc32(self.value.encode()) & 0xFFFF:04x}]"


class Redactor:
    """Replaces secrets with a marker that names them. `caught` is told the first time that each is found."""

    instances: ClassVar["WeakSet[Redactor]"] = WeakSet()
    """All that are in use, so that the debug log can redact whatever any run knows."""

    def __init__(
        self, caught: Callable[[str], None] = lambda name: None, *, values_only: bool = False, by_shape: bool = True
    ) -> None:
        """With `values_only`, a setting's whole line is no secret; only its value may be.

        With `by_shape`, tokens and private keys are replaced even if they were never learned.
        """
        self._by_shape = by_shape
        self.instances.add(self)
        self._values_only = values_only
        self._labels: dict[str, list[str]] = {}
        """For each secret, every source that holds it. Its marker names the first."""
        self._by_start: dict[str, list[str]] = {}
        self._within_words: set[str] = set()
        """Short secrets that count even as a part of a longer word."""
        self._caught = caught
        self._reported: set[str] = set()

    def __call__(self, text: str, *, report: bool = True) -> str:
        text = self._replace(text, report)
        if not text.replace("\n", "").replace("\t", "").isprintable():
            # Colour codes in the middle of a secret would hide it here, and be dropped on the way to a terminal.
            plain = printable(text)
            clean = self._replace(plain, report)
            if clean != plain:
                return clean
        return text

    def markers_in(self, text: str) -> list[str]:
        """Those that stand for a known secret."""
        if MARK not in text:
            return []
        markers = {f"{MARK}{labels[0]}]" for labels in self._labels.values()}
        markers.update(re.findall(rf"{re.escape(MARK)}(?:{'|'.join(tokens.KINDS)})(?: [0-9a-f]{{4}})?\]", text))
        return sorted(marker for marker in markers if marker in text)

    def hits(self, text: str) -> list[Hit]:
        """Every secret in `text`, in order. They may overlap."""
        found = [Hit(at, value, self._labels[value][0], True) for at, value in self._find(text)]
        if self._by_shape:
            found += [Hit(*token, learned=False) for token in tokens.find(text)]
        return sorted(found, key=lambda hit: (hit.offset, -len(hit.value)))

    def sources_in(self, text: str) -> list[str]:
        """The label of every source whose secret is in `text`."""
        found = {value for form in {text, printable(text)} for _, value in self._find(form)}
        return sorted({label for value in found for label in self._labels[value]})

    def _find(self, text: str) -> list[tuple[int, str]]:
        """Each secret with its offset. One that is only a part of a marker does not count."""
        candidates: Iterable[str] = self._labels
        if len(self._labels) > 200:  # then one pass over the text beats one search for each secret
            starts = {text[at : at + _SHORTEST] for at in range(len(text))} & self._by_start.keys()
            candidates = self._within_words.union(*(self._by_start[start] for start in starts))
        present = [value for value in candidates if value in text]
        if not present:
            return []
        found = [(at, value) for value in present for at in _offsets(value, text) if self._counts(value, text, at)]
        marked = {at + i for mark in self.markers_in(text) for at in _offsets(mark, text) for i in range(len(mark))}
        return [(at, value) for at, value in found if at not in marked or at + len(value) - 1 not in marked]

    def _counts(self, value: str, text: str, at: int) -> bool:
        end = at + len(value)
        in_word = text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()
        return len(value) >= _LONG or value in self._within_words or not in_word

    def _replace(self, text: str, report: bool) -> str:
        """Secrets that overlap become one marker, which names where one of them was learned if it can."""
        groups: list[tuple[int, int, Hit]] = []
        for hit in self.hits(text):
            start, end, named = hit.offset, hit.offset + len(hit.value), hit
            if groups and start < groups[-1][1]:
                start, reached, first = groups.pop()
                end = max(end, reached)
                named = hit if hit.learned and not first.learned else first
            groups.append((start, end, named))
        kept: list[str] = []
        done = 0
        for start, end, named in groups:
            kept += [text[done:start], named.marker]
            done = end
            if report and named.label not in self._reported:
                self._reported.add(named.label)
                self._caught(named.label)
        return "".join([*kept, text[done:]])

    @classmethod
    def for_loop(cls, loop: LoopConfig, environ: Mapping[str, str], *, values_only: bool = False) -> "Redactor":
        """It has yet to learn the workspace's hidden files, which `WorkspaceScan.teach` does."""
        redactor = cls(values_only=values_only)
        redactor.learn_loop(loop, environ)
        return redactor

    def learn_loop(self, loop: LoopConfig, environ: Mapping[str, str]) -> None:
        """The secrets in its variables, in its addresses, and in its own text."""
        servers = [name for name in loop.server_variables if name not in PASSED]
        self.learn_variables(environ, (*loop.env, *_model_keys(loop), *servers))
        self.learn_values(inline.of(loop, by_shape=True))
        sent = [name for server in loop.servers if server.url for name in server.variables]
        for name in (*loop.notify.variables, *sent):
            if name not in PASSED:
                self.learn_address(name, environ.get(name, ""))
        for address in loop.notify.addresses:
            if "://" in address:
                self.learn_address("notify", address)

    def learn_variables(self, environ: Mapping[str, str], named: Iterable[str]) -> None:
        """Variables with a secret's name, the long values among those that the loop names, and passwords in any."""
        named = set(named)
        for name, value in sorted(environ.items()):
            if looks_secret(name) or (name in named and len(value) >= _LONG and not name.endswith(_A_PLACE)):
                self._learn_value(name, value)
            self._learn_passwords(name, value)

    def learn_values(self, labelled: Iterable[tuple[str, str]]) -> None:
        """Values that were found within text, where a sentence's last mark may have been taken for a part of one."""
        for label, value in labelled:
            self._learn_value(label, value)
            self._learn_value(label, value.rstrip(".!*"))
            # One that is too short to look for alone is still found in an address, unless it is a word such as `test`.
            if len(value) < _SHORTEST and not value.isalpha():
                self._store(label, f":{value}@", within_words=True)

    def learn_file(self, path: str, label: str, *, values_only: bool = False) -> None:
        if len(self._labels) > _MOST_VALUES:
            return
        text = _head(path)
        for form in {text, _garbled(text)}:
            self._learn_text(form, label, values_only or self._values_only)

    def learn_credentials(self, values: Iterable[str], label: str, *, in_pieces: bool) -> None:
        """Those that `contents.credentials` found in a file. A key's pieces also occur in certificates."""
        for value in values if len(self._labels) <= _MOST_VALUES else ():
            for form in {value, _garbled(value)}:
                if in_pieces:
                    self._learn_value(label, form)
                else:
                    self._add(label, form)

    def learn_file_strictly(self, path: str, label: str) -> str | None:
        """Also its whole text and all but its shortest lines, however ordinary. Returns why not, if it cannot."""
        try:
            with open(path, "rb") as file:
                data = file.read(_MAX_STRICT_FILE + 1)
        except OSError as problem:
            return f"cannot be read ({problem.strerror})"
        text = data.decode("utf-8-sig", "replace").strip()
        if len(data) > _MAX_STRICT_FILE:
            return f"is larger than {_MAX_STRICT_FILE:,} bytes"
        if "\0" in text or "\ufffd" in text:
            return "is not UTF-8 text"
        if len(text) < _SHORTEST_STRICT_FILE:
            return "is too short to tell from other text" if text else None
        lines = (line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE)
        for piece in (text, text.replace("\r\n", "\n"), *lines):
            self._store(label, piece, within_words=True)
        self._learn_text(text[: contents.MAX_FILE], label, self._values_only)
        return None

    def _learn_text(self, text: str, label: str, values_only: bool) -> None:
        """A file's distinctive lines, and the values in them. A template holds placeholders, unless someone slipped."""
        lines = [line.strip() for line in text.splitlines()]
        template = label.endswith(_TEMPLATE)
        for line in lines:
            setting = _setting(line)
            for name, value in (*re.findall(_JSON_PAIR, line), *([setting] if setting else [])):
                if re.search(_RANDOM, value) or (looks_secret(name) and not template):
                    self._learn_value(label, value)
            comment = line.startswith("#") and not re.search(_RANDOM, line)
            heading = line.startswith("[") and line.endswith("]") and line[1:-1].isalpha()
            if template or comment or heading or not re.search(r"\w\w", line):
                continue
            self._learn_passwords(label, line)
            if setting and (values_only or _is_everyday(*setting)):
                continue
            # A short line of a longer file, such as `return result`, is as likely to be found anywhere else.
            shortest = _PIECE if " " in line else _LONG
            if len(lines) <= 3 and not setting:
                shortest = _SHORTEST_LINE
            if len(line) >= shortest:
                self._add(label, line)

    def learn_urls(self, path: str, label: str) -> None:
        """Only the passwords within addresses and headers, as in git's settings."""
        text = _head(path)
        self._learn_passwords(label, text)
        for token in re.findall(r"(?i)authorization: \w+ (\S+)", text):
            self._add(label, token)

    def learn_address(self, label: str, address: str) -> None:
        """All of it, and each part that may be a token by itself. With Apprise even the host may be one."""
        self._learn_value(label, address)
        self._learn_passwords(label, address)
        for name, part in re.findall(r"(?:(\w+)=)?([^/:@?&=#]+)", address):
            if not part.startswith("$") and (looks_secret(name) or re.search(_RANDOM, part)):
                self._add(label, part)

    def _learn_value(self, label: str, value: str) -> None:
        value = value.strip()
        if os.path.isabs(value) and os.path.exists(value):
            return
        self._add(label, value)
        self._add(label, json.dumps(value)[1:-1])
        self._add(label, re.sub(r"[^\w.~-]", lambda odd: f"%{ord(odd[0]):02X}", value))
        for line in map(str.strip, value.replace("\\n", "\n").splitlines()):
            if len(line) >= _LONG:
                self._add(label, line)
        # A page, a search or `cut` may show only part of a long one.
        if len(value) >= 2 * _PIECE:
            for at in range(0, len(value) - _PIECE + 1, _PIECE // 2):
                piece = value[at : at + _PIECE]
                if re.search(_RANDOM, piece):
                    self._add(label, piece)

    def _learn_passwords(self, label: str, text: str) -> None:
        for leak in url_passwords(text, expanded=True):
            self._add(label, leak.value)

    def _add(self, label: str, value: str) -> None:
        if len(value) >= _SHORTEST and value.lower() not in contents.COMMONPLACE and not _is_frame(value):
            self._store(label, value)

    def _store(self, label: str, value: str, *, within_words: bool = False) -> None:
        labels = self._labels.setdefault(value, [])
        if not labels:
            self._by_start.setdefault(value[:_SHORTEST], []).append(value)
        if label not in labels:
            labels.append(label)
        if within_words and len(value) < _LONG:
            self._within_words.add(value)


def _offsets(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _setting(line: str) -> tuple[str, str] | None:
    found = re.match(_ASSIGNMENT, line)
    return (found[1], found[2] or found[3] or found[4] or "") if found else None


def _is_everyday(name: str, value: str) -> bool:
    """Such as NODE_ENV=test, which a project's scripts and docs spell out too."""
    plain = len(value) < _SHORTEST or value.lower() in contents.COMMONPLACE
    is_variable = re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and value.strip("=")  # base64 ends like a setting
    return bool(is_variable) and plain and not looks_secret(name)


def _is_frame(line: str) -> bool:
    """The first or last line of a key, which any code that reads keys spells out."""
    return line.startswith(("-----BEGIN ", "-----END ")) and line.endswith("-----") and line.count("-----") == 2


def _garbled(text: str) -> str:
    """How Latin-1 or UTF-16 looks in a command's output, which is read as UTF-8."""
    return text if text.isascii() else text.encode("latin-1", "replace").decode(errors="replace")


def _head(path: str) -> str:
    return contents.decode(contents.head(path) or b"")
