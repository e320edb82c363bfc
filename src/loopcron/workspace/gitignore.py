"""Parses .gitignore files. As in git, a rule decides on one file or folder, never on what lies within a folder."""

import os
import re
from typing import NamedTuple

from loopcron.workspace.patterns import regexes


class Rule(NamedTuple):
    expression: re.Pattern[str]
    by_name: bool
    """It has no slash before its end, so it is matched against a name and not a path."""
    ignores: bool


class IgnoreFile(NamedTuple):
    strip: int
    prefix: str
    """With `strip`, turns a path in the workspace into one relative to the ignore file."""
    last_first: list[Rule]
    any_name: re.Pattern[str]
    any_path: re.Pattern[str]
    """Most files match no rule, and these two find that out in one search."""


def text_of(file: str) -> str:
    if not os.path.isfile(file) or os.path.islink(file) or not os.access(file, os.R_OK):
        return ""
    with open(file, encoding="utf-8-sig", errors="surrogateescape") as text:
        return text.read(1_000_000)


def parse(text: str, strip: int = 0, prefix: str = "") -> list[IgnoreFile]:
    """Empty if it has no rule."""
    found = [rule for line in reversed(text.split("\n")) for rule in _rule(line)]

    def any_of(by_name: bool) -> re.Pattern[str]:
        return re.compile("|".join(rule.expression.pattern for rule in found if rule.by_name == by_name), re.DOTALL)

    return [IgnoreFile(strip, prefix, found, any_of(True), any_of(False))] if found else []


def _rule(line: str) -> list[Rule]:
    """pathspec's expressions also match what lies within, unless they must match whole and end in a name."""
    line = line.rstrip(" ") if not line.rstrip(" ").endswith("\\") else line
    glob = line.removeprefix("!")
    if not glob.strip("/") or line.startswith("#"):
        return []
    by_name = "/" not in glob.rstrip("/")
    if end := re.search(r"(?<![^/])(\*+)(/?)$", glob):
        stars, slash = end.groups()
        any_name = "?*" if by_name or stars == "*" else "**/?*"
        glob = glob[: end.start()] + any_name + slash
    anchored = regexes([glob if glob.startswith("/") else "/" + glob])
    return [Rule(re.compile(expression, re.DOTALL), by_name, line[0] != "!") for expression in anchored]


def ignored(path: str, name: str, nearest_first: list[IgnoreFile]) -> bool:
    """A folder's `path` and `name` end with a slash."""
    for strip, prefix, last_first, any_name, any_path in nearest_first:
        seen = prefix + path[strip:]
        if any_name.fullmatch(name) or any_path.fullmatch(seen):
            return next(ignores for rule, by_name, ignores in last_first if rule.fullmatch(name if by_name else seen))
    return False
