"""Which values are secret, and taking them out of text.

Taking out too much does harm as well: an agent that is shown `[secret:.env]` for every `postgres` cannot edit code.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping

from loopcron.loop import LoopConfig
from loopcron.redact import inline
from loopcron.redact.shapes import looks_secret
from loopcron.sandbox.visible import PASSED
from loopcron.util.text import printable

MARK = "[secret:"
MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

_A_PLACE = r"(?:PATH|_HOME|_MODULE|_TOOLCHAIN)$"
"""Variables that tell a tool where to look, with values that the project's own files spell out."""
_ASSIGNMENT = r"""[\s#]*(?:export\s+|-\s+)?["']?([\w.-]+)["']?\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|(.*?)(?:\s+#.*)?$)"""
_JSON_PAIR = r'"([\w.-]+)"\s*:\s*"([^"]+)"'
_URL_PASSWORD = r"://(?:[^/\s:@]*:)?([^/\s@]{6,})@"
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{10}"
_TEMPLATE = r"\.(?:example|sample|template|dist|defaults)$"
_COMMONPLACE = frozenset(
    (
        *("password", "passwd", "secret", "changeme", "example", "default", "testing", "development", "production"),
        *("postgres", "localhost", "disabled", "enabled", "required", "unused", "ollama", "no-key", "123456"),
        *("staging", "warning", "verbose", "127.0.0.1", "0.0.0.0"),
    )
)
_SHORTEST = 6
"""Anything shorter also occurs in innocent text. Up to _LONG, only a whole word counts."""
_LONG = 12
_PIECE = 20
_MAX_FILE = 200_000
_MOST_VALUES = 50_000


def private_variables(loop: LoopConfig) -> list[str]:
    """Those that loopcron itself uses for this loop. No command gets one unless the loop's `env` names it."""
    return [
        *_model_keys(loop),
        *(name for name in (*loop.notify.variables, *loop.server_variables) if name not in PASSED),
    ]


def _model_keys(loop: LoopConfig) -> list[str]:
    return [*MODEL_KEYS, *(role.api_key_env for role in loop.roles if role.api_key_env)]


class Redactor:
    """Replaces known secrets with a marker that names them. `caught` is told the first time that each is found."""

    def __init__(self, caught: Callable[[str], None] = lambda name: None, *, values_only: bool = False) -> None:
        """With `values_only`, a setting's whole line is no secret; only its value may be."""
        self._values_only = values_only
        self._names: dict[str, str] = {}
        self._by_start: dict[str, list[str]] = {}
        self._caught = caught
        self._reported: set[str] = set()

    def __call__(self, text: str, *, report: bool = True) -> str:
        text = self._replace(text, report)
        if self._names and not text.replace("\n", "").replace("\t", "").isprintable():
            # Colour codes in the middle of a secret would hide it here, and be dropped on the way to a terminal.
            plain = printable(text)
            if (clean := self._replace(plain, report)) != plain:
                return clean
        return text

    def markers_in(self, text: str) -> list[str]:
        """Those that stand for a known secret."""
        return [mark for mark in self._markers() if mark in text] if MARK in text else []

    def _markers(self) -> list[str]:
        return [f"{MARK}{name}]" for name in sorted({*self._names.values()})]

    def _replace(self, text: str, report: bool) -> str:
        candidates: Iterable[str] = self._names
        if len(self._names) > 200:  # then one pass over the text beats one search for each secret
            starts = {text[at : at + _SHORTEST] for at in range(len(text))} & self._by_start.keys()
            candidates = [value for start in starts for value in self._by_start[start]]
        found = sorted((value for value in candidates if value in text), key=lambda value: (-len(value), value))
        if not found:
            return text
        words = (re.escape(v) if len(v) >= _LONG else rf"(?<![^\W_]){re.escape(v)}(?![^\W_])" for v in found)
        marks = map(re.escape, self._markers())
        return re.sub("|".join((*marks, *words)), lambda match: self._mark(match, report), text)

    def _mark(self, match: re.Match[str], report: bool) -> str:
        if (name := self._names.get(match[0])) is None:
            return match[0]
        if report and name not in self._reported:
            self._reported.add(name)
            self._caught(name)
        return f"{MARK}{name}]"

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
        self.learn_values(inline.of(loop))
        self.learn_values(inline.recognised(loop))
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
            if looks_secret(name) or (name in named and len(value) >= _LONG and not re.search(_A_PLACE, name)):
                self._learn_value(name, value)
            self._learn_passwords(name, value)

    def learn_values(self, labelled: Iterable[tuple[str, str]]) -> None:
        for label, value in labelled:
            self._learn_value(label, value)

    def learn_file(self, path: str, label: str) -> None:
        """Its telling lines, and the values in them. A template holds placeholders, unless someone slipped."""
        if len(self._names) > _MOST_VALUES:
            return
        lines = [line.strip() for line in _head(path).splitlines()]
        template = re.search(_TEMPLATE, label)
        for line in lines:
            setting = _setting(line)
            for name, value in (*re.findall(_JSON_PAIR, line), *([setting] if setting else [])):
                if re.search(_RANDOM, value) or (looks_secret(name) and not template):
                    self._learn_value(label, value)
            comment = line.startswith("#") and not re.search(_RANDOM, line)
            if template or comment or not re.search(r"\w\w", line):
                continue
            self._learn_passwords(label, line)
            if setting and (self._values_only or _is_everyday(*setting)):
                continue
            # A short line of a longer file, such as `return result`, is as likely to be found anywhere else.
            alone = len(lines) <= 3 and not setting
            if len(line) >= (_SHORTEST + 2 if alone else _PIECE if " " in line else _LONG):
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
        for line in value.replace("\\n", "\n").splitlines():
            if len(line := line.strip()) >= _LONG:
                self._add(label, line)
        # A page, a search or `cut` may show only part of a long one.
        for at in range(0, len(value) - _PIECE + 1 if len(value) >= 2 * _PIECE else 0, _PIECE // 2):
            if re.search(_RANDOM, piece := value[at : at + _PIECE]):
                self._add(label, piece)

    def _learn_passwords(self, label: str, text: str) -> None:
        for password in re.findall(_URL_PASSWORD, text) if "@" in text else ():
            self._add(label, password)

    def _add(self, label: str, value: str) -> None:
        if len(value) >= _SHORTEST and value not in self._names and value.lower() not in _COMMONPLACE:
            self._names[value] = label
            self._by_start.setdefault(value[:_SHORTEST], []).append(value)


def _setting(line: str) -> tuple[str, str] | None:
    found = re.match(_ASSIGNMENT, line)
    return (found[1], found[2] or found[3] or found[4] or "") if found else None


def _is_everyday(name: str, value: str) -> bool:
    """Such as NODE_ENV=test, which a project's scripts and docs spell out too."""
    plain = len(value) < _SHORTEST or value.lower() in _COMMONPLACE
    is_variable = re.fullmatch(r"[A-Z][A-Z0-9_]*", name) and value.strip("=")  # base64 ends like a setting
    return bool(is_variable) and plain and not looks_secret(name)


def _head(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MAX_FILE)
    return "" if "\0" in text else text
