"""Secrets that are written into a loop itself, where no variable or hidden file gives them away."""

import re
from collections.abc import Iterator
from typing import Any

from loopcron.loop import LoopConfig
from loopcron.redact.shapes import leaks, looks_secret
from loopcron.state.files import plain

_COMMANDS = ("command", "run", "setup")
_ADDRESSES = ("url", "base_url")
_GIVEN = r"""(?<![\w-])(?:--([\w-]+)\s+|([\w-]+)(?:=|:\s*(?:Bearer |Basic |token )?))["']?(?=([\w.~+/=-]{8,}))"""
_PLAIN_PATH = 16
"""An address's path up to this long, such as /v1/mcp, is too short to hold a token."""


def of(loop: LoopConfig) -> Iterator[tuple[str, str]]:
    """Each with the key that it stands under."""
    for key, text in _texts("", plain(loop)):
        if key == "headers":
            name, *_, value = text.split(" ")  # without a scheme such as Bearer
            if "$" not in value and (_names_a_secret(name) or re.search(r"[A-Za-z]\d|\d[A-Za-z]", value)):
                yield key, value
        elif key in _ADDRESSES and len(tail := "".join(text.split("/", 3)[3:])) > _PLAIN_PATH:
            yield key, tail
        if "@" in text:
            yield from ((key, password) for password in re.findall(r"://[^/\s:@]*:([^/\s@$]+)@", text))
        if key in (*_COMMANDS, *_ADDRESSES) and re.search(r"\d", text):
            for option, name, value in re.findall(_GIVEN, text):
                telling = re.search(r"\d", value) and not re.search(r"^\.?/|\.[a-z]{2,4}$", value)
                if telling and _names_a_secret(option or name):
                    yield key, value


def recognised(loop: LoopConfig) -> Iterator[tuple[str, str]]:
    """What `lint` would call a secret, in any of its texts: the goal, a prompt, a command or a charter."""
    return ((key, leak.value) for key, text in _texts("", plain(loop)) for leak in leaks(text))


def _names_a_secret(name: str) -> bool:
    return name.lower().endswith("authorization") or looks_secret(name.replace("-", "_"))


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(name, item)
    elif isinstance(value, list):
        if value and key in (*_COMMANDS, "headers") and all(isinstance(word, str) for word in value):
            value = [" ".join(value)]  # a name and its value are two words
        for item in value:
            yield from _texts(key, item)
