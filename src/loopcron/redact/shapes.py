"""Secrets in a text, known by their shape or by the name that they stand under.

A replayed verdict runs this, and compiling a pattern is slow, so each is tried only on text that may match it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SECRET_NAME = (
    r"keys?(?![a-z])|token(?!iz)|secret|passw|passphrase|credential|webhook|custom_headers"
    r"|(?<![a-z0-9])(?:pass|pwd?|pat|pin|dsn|auth|salt|cookie)(?![a-z0-9])"
)
_ABOUT_A_SECRET = (
    *("file", "path", "dir", "name", "type", "mode", "limit", "ttl", "sock", "model", "backend", "header", "provider"),
    *("method", "strategy", "scheme", "algorithm", "hasher", "prefix", "length", "timeout", "expiry", "expires_in"),
    *("domain", "host", "port", "region", "issuer"),
)
"""Endings of names such as TOKEN_FILE, whose value is no secret itself."""
_PATH = r"([\w/:@-]{20,})"
_SHAPES = (  # the kind, the texts that one may start with, and a pattern for the rest
    ("an API key", ("sk-",), r"(?=[\w-]{0,60}\d)[\w-]{20,}"),
    ("an API key", ("sk_live_", "sk_test_", "rk_live_", "rk_test_"), r"\w{16,}"),
    ("an API key", ("AIza",), r"[\w-]{35}"),
    ("an API key", ("hf_",), r"[A-Za-z0-9]{30,}"),
    ("an access token", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"[A-Za-z0-9]{20,}"),
    ("an access token", ("github_pat_",), r"\w{20,}"),
    ("an access token", ("glpat-",), r"[\w-]{20,}"),
    ("an access token", ("xox",), r"[abeprs]-[\w-]{10,}"),
    ("an access token", ("npm_",), r"[A-Za-z0-9]{30,}"),
    ("an access token", ("pypi-AgE",), r"[\w-]{30,}"),
    ("an access token", ("eyJ",), r"[\w-]{10,300}\.eyJ[\w-]{10,}\.[\w-]+"),
    ("an AWS key", ("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    ("a private key", ("-----BEGIN ",), r"[A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"),
    ("a token in a header", ("Bearer ", "Basic "), r"((?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{12,})"),
    ("a token in an address", ("hooks.slack.com/services/", "slack://", "msteams://"), _PATH),
    ("a token in an address", ("discord.com/api/webhooks/", "discordapp.com/api/webhooks/", "discord://"), _PATH),
    ("a token in an address", ("tgram://", "pover://", "pbul://"), _PATH),
)
_NOT_MID_WORD = r"(?<!\w(?=\w))"
_URL_LOGIN = r"://([^/\s:@]*:)?([^/\s@]+)@"
_NAMED = r"""(?<![\w-])([\w-]{2,60})\\?["']?( ?[=:] *| is | +)\\?["']?(?=([\w.~+/=!@#%^&*-]{8,1000}))"""
_STAND_IN = r"(?i)x{4}|your[_-]|^[<{\[]|^(?:pass(?:word)?|secret|token|changeme)$"
_SHORTEST_PASSWORD = 4


class Leak(NamedTuple):
    offset: int
    what: str
    value: str


def looks_secret(name: str) -> bool:
    words = f"_{name.lower()}"
    if name == "PWD" or not re.search(_SECRET_NAME, words):
        return False
    counts = any(word in words for word in ("_max_", "_min_", "_num_"))
    return not counts and not any(words.endswith(f"_{ending}") for ending in _ABOUT_A_SECRET)


def names_credential(name: str) -> bool:
    """For the name of a header or an option."""
    return name.lower().endswith("authorization") or looks_secret(name.replace("-", "_"))


def leaks(text: str) -> Iterator[Leak]:
    """What is secret wherever it is written. A placeholder is not."""
    found = [
        Leak(match.start(), what, match[match.lastindex or 0])
        for what, starts, rest in _SHAPES
        for start in starts
        if start in text
        for match in re.finditer(_NOT_MID_WORD + re.escape(start) + rest, text)
    ]
    found += [leak for leak in url_passwords(text) if len(leak.value) >= _SHORTEST_PASSWORD]
    found += named_values(text)
    return (leak for leak in found if leak.what == "a private key" or not re.search(_STAND_IN, leak.value))


def url_passwords(text: str, *, expanded: bool = False) -> Iterator[Leak]:
    """In `expanded` text, such as a variable's value, $ starts no variable and a lone user name may be a token."""
    for match in re.finditer(_URL_LOGIN, text) if "@" in text and "://" in text else ():
        user, password = match.groups()
        if expanded or (user and "$" not in password):
            yield Leak(match.start(), "a password in an address", password)


def named_values(text: str, *, in_command: bool = False) -> Iterator[Leak]:
    """As in `api_key = VALUE` or `--token VALUE`. In prose, less counts than in a command or an address."""
    has_parts = any(digit in text for digit in "0123456789") and any(separator in text for separator in " =:")
    if not has_parts or not ("authorization" in text.lower() or re.search(_SECRET_NAME, text.lower())):
        return
    if in_command:
        text = re.sub(r"(?<=:) *(?:Bearer|Basic|token) ", " ", text)
    for match in re.finditer(_NAMED, text):
        name, separator, value = match.groups()
        assigned = name.startswith("--") or not separator.isspace()
        if not assigned or not names_credential(name):
            continue
        if in_command:
            value = re.split("[!@#%^&*]", value)[0]  # as where the next parameter of an address starts
        is_file = re.search(r"^\.{0,2}/|\.[a-z]{2,4}\.?$", value)
        if len(value) >= 8 and re.search(r"\d", value) and not is_file and (in_command or _in_prose(name, value)):
            yield Leak(match.start(), f"the value of {name}", value)


def _in_prose(name: str, value: str) -> bool:
    """A number, the name of a variable, a short `key` and an authorization are seldom secrets there."""
    name = name.lower()
    ordinary = name.endswith(("env", "authorization")) or (name in ("key", "keys") and len(value) < 16)
    return not ordinary and bool(re.search("[A-Za-z]", value))


def secret_in(text: str) -> str | None:
    """What kind of secret `text` holds, such as "an API key". Never the secret itself."""
    return next((leak.what for leak in leaks(text)), None)


def masked(text: str) -> str:
    for value in sorted({leak.value for leak in leaks(text)}, key=len, reverse=True):
        text = text.replace(value, "[secret]")
    return text
