"""Front matter. Each key is read alone, so one line of bad YAML, such as `title: Fix: it`, costs no other key."""

import json
import re
from collections.abc import Mapping

import yaml

from loopcron.util import markdown

# Every value stays text: otherwise `title: no` would be False.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def _find(text: str, key: str) -> re.Match[str] | None:
    """The key with its value, which goes on through indented lines and list items."""
    start, end, _ = markdown.front(text)
    line = r"[^\r\n]*"
    entry = rf"""(?<=[\r\n])["']?{key}["']?[ \t]*:({line}(?:(?:[\r\n]+#{line})*[\r\n]+(?:[ \t]+\S|- ){line})*)"""
    return re.compile(entry, re.I).search(text, start, end)


def values(text: str, key: str) -> list[str]:
    """A list's items, or the one value."""
    if not (found := _find(text, key)):
        return []
    try:
        value = yaml.load(f"key: {found[1].lstrip(' ')}".replace("\t", " ").replace("\xa0", " "), _LOADER)["key"]
    except (yaml.YAMLError, UnicodeError, RecursionError):
        value = found[1]
    items = value if isinstance(value, list) else [value]
    return [" ".join(item.split()) for item in items if isinstance(item, str) and item.strip()]


def value(text: str, key: str) -> str:
    return " ".join(values(text, key))


def written(fields: Mapping[str, object]) -> str:
    text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, default_flow_style=None, width=999)
    return f"---\n{text}---\n"


def _with_key(text: str, line: str) -> str:
    _, end, body = markdown.front(text)
    ending = markdown.line_end(text)
    if body:
        return text[:end] + line + ending + text[end:]
    at = int(text.startswith(markdown.BOM))
    return text[:at] + ending.join(("---", line, "---", "")) + text[at:]


def with_number(text: str, key: str, number: int) -> str:
    """A value that is neither a number nor empty is left as it is."""
    if not (found := _find(text, key)):
        return _with_key(text, f"{key}: {number}")
    if digits := re.compile(r"""\s*["']?(\d+)""").match(text, *found.span(1)):
        return f"{text[: digits.start(1)]}{number}{text[digits.end(1) :]}"
    return text if values(text, key) else f"{text[: found.start(1)]} {number}{text[found.start(1) :]}"


def with_item(text: str, key: str, item: str) -> str:
    """Add to a list in the style that it has. One in a style that this cannot keep is left as it is."""
    word = item if re.fullmatch(r"[^\W\d][\w.-]*", item) and yaml.safe_load(item) == item else json.dumps(item)
    if not (found := _find(text, key)):
        return _with_key(text, f"{key}: [{word}]")
    had = values(text, key)
    old = found[1]
    addition = f", {word}" if had else word
    if flow := re.match(r"(\s*\[.*?)[\s,]*\]", old, re.S):
        new = flow[1] + addition + old[flow.end(1) :]
    elif block := re.search(r"[\r\n]([ \t]*- +)", old):
        new = old + markdown.line_end(text) + block[1] + word
    else:
        only, comment = re.split(r"(?=\s#|$)", old, maxsplit=1)
        new = f" [{only.strip()}{addition}]{comment}"
    edited = text[: found.start(1)] + new + text[found.end(1) :]
    return edited if values(edited, key) == [*had, item] else text
