"""Secrets that are written into a loop itself, where no variable or hidden file gives them away."""

import re
from collections.abc import Iterator
from typing import Any

from loopcron.redact import shapes
from loopcron.state.files import plain

_COMMANDS = ("command", "run", "setup", "argv")
_ADDRESSES = ("url", "base_url")
_PLAIN_PATH = 16
"""An address's path up to this long, such as /v1/mcp, is too short to hold a token."""


def of(loop: object, *, by_shape: bool = False) -> Iterator[tuple[str, str]]:
    """The secrets in a loop or a part of one, each with the key that it stands under.

    `by_shape` adds what `shapes.leaks` finds in any of its texts, such as the goal, a prompt or a charter.
    """
    for key, text in _texts(plain(loop)):
        yield from ((key, value) for value in _under(key, text))
        if by_shape:
            yield from ((key, leak.value) for leak in shapes.leaks(text))


def _under(key: str, text: str) -> Iterator[str]:
    """More counts as a secret in a header, an address or a command than in prose."""
    if key == "headers":
        name, *_, value = text.split(" ")  # without a scheme such as Bearer
        if "$" not in value and (shapes.names_credential(name) or re.search(r"[A-Za-z]\d|\d[A-Za-z]", value)):
            yield value
    elif key in _ADDRESSES:
        path = "".join(text.split("/", 3)[3:])
        if len(path) > _PLAIN_PATH:
            yield path
    yield from (leak.value for leak in shapes.url_passwords(text))
    if key in (*_COMMANDS, *_ADDRESSES):
        yield from (leak.value for leak in shapes.named_values(text, in_command=True))


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text within JSON values, with the nearest key above it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        if value and key in (*_COMMANDS, "headers") and all(isinstance(word, str) for word in value):
            value = [" ".join(value)]  # a name and its value are two words
        for item in value:
            yield from _texts(item, key)
