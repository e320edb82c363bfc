"""Secrets in a text, known by their shape or by the name that they stand under."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SECRET_NAME = (
    r"keys?(?![a-z])|token(?!iz)|secret|passw|passphrase|credential|webhook|custom_headers"
    r"|[_.-](?:pass|pwd?|pat|pin|dsn|auth|salt|cookie)(?:[_.-]|$)"
)
_ABOUT_A_SECRET = (
    *("file", "path", "dir", "name", "type", "mode", "limit", "ttl", "sock", "model", "backend", "header", "provider"),
    *("method", "strategy", "scheme", "algorithm", "hasher", "prefix", "length", "timeout", "expiry", "expires_in"),
    *("domain", "host", "port", "region", "issuer"),
)
"""Endings of names such as TOKEN_FILE, whose value is no secret itself."""
_SHAPES = {  # for each kind: text that any match holds, which saves compiling its pattern, and the pattern
    "an API key": (
        ("sk-", "k_live_", "k_test_", "AIza", "hf_"),
        r"\b(?:sk-(?=[\w-]{0,60}\d)[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})",
    ),
    "an access token": (
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "glpat-", "xox", "npm_", "pypi-", "eyJ"),
        r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{10,}"
        r"|npm_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}|eyJ[\w-]{10,300}\.eyJ[\w-]{10,}\.[\w-]+)",
    ),
    "an AWS key": (("AKIA", "ASIA"), r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    "a private key": (("PRIVATE KEY",), r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)"),
    "a password in an address": (("@",), r"://[^/\s:@]{0,200}:([^/\s@$]{4,200})@"),
    "a token in a header": (("Bearer ", "Basic "), r"\b(?:Bearer|Basic) ((?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{12,})"),
    "a token in an address": (
        ("://", ".com/"),
        r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/"
        r"|\b(?:slack|discord|tgram|pover|pbul|msteams)://)([\w/:@-]{20,})",
    ),
}
_NAMED = r"""(?<![\w-])([\w-]{3,60})\\?["']?(?: ?[=:] ?| is | )\\?["']?(?=([\w.~+/=!@#%^&*-]{8,200}))"""
_STAND_IN = r"(?i)x{4}|your[_-]|^[<{\[]|^(?:pass(?:word)?|secret|token|changeme)$"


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


def leaks(text: str) -> Iterator[Leak]:
    for what, (signs, shape) in _SHAPES.items():
        for match in re.finditer(shape, text) if any(sign in text for sign in signs) else ():
            value = match[match.lastindex or 0]
            if what == "a private key" or not re.search(_STAND_IN, value):
                yield Leak(match.start(), what, value)
    may_hold_one = re.search(r"\d", text) and any(separator in text for separator in " =:")
    for match in re.finditer(_NAMED, text) if may_hold_one else ():
        name, value = match[1], match[2]
        assigned = name.startswith("--") or re.search("[=:]", match[0]) or " is " in match[0]
        mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
        a_name = re.search(r"^\.{0,2}/|\.[a-z]{2,4}\.?$", value) or name.lower().endswith("env")
        a_name = a_name or (name.lower() in ("key", "keys") and len(value) < 16)
        real = mixed and not a_name and not re.search(_STAND_IN, value)
        if assigned and real and looks_secret(name.replace("-", "_")):
            yield Leak(match.start(), f"the value of {name}", value)


def secret_in(text: str) -> str | None:
    """What kind of secret `text` holds, such as "an API key". Never the secret itself."""
    return next((leak.what for leak in leaks(text)), None)


def masked(text: str) -> str:
    for value in sorted({leak.value for leak in leaks(text)}, key=len, reverse=True):
        text = text.replace(value, "[secret]")
    return text
