"""Reading a file that may hold credentials, and telling those from its ordinary settings."""

import codecs
import os
import re
from collections.abc import Iterator

from loopcron.redact import tokens
from loopcron.redact.shapes import looks_secret, url_passwords

MAX_FILE = 200_000
COMMONPLACE = frozenset(
    (
        *("password", "passwd", "secret", "changeme", "example", "default", "testing", "development", "production"),
        *("postgres", "localhost", "disabled", "enabled", "required", "unused", "ollama", "no-key", "123456"),
        *("staging", "warning", "verbose", "127.0.0.1", "0.0.0.0"),
    )
)

_VALUE = r"""(?:"([^"\n]*)"|'([^'\n]*)'|([^\s"',;]\S*))"""
_PAIRS = (  # a text that every match holds, and a pattern for a name and its value
    ("", rf"""(?<![\w.-])([\w.-]++)["']?[ \t]*[=:][ \t]*(?={_VALUE})"""),
    ("password", rf"(?m)(?:^[ \t]*|login \S+ +|machine \S+ +)(password)[ \t]+(?![=:]){_VALUE}"),  # .netrc
    ('" "', rf"(?m)^([\w.-]+|\"[^\"\n]+\") {_VALUE}$"),  # .yarnrc
    ("</", r"<([\w.-]+)>([^<>\n]+)</"),
    ('value="', r'key="([\w.-]+)"\s+value="([^"\n]+)"'),  # NuGet
)
_PGPASS = r"(?m)^[\w.*-]+:(?:\d{4,5}|\*):[\w*-]+:[\w.*@-]+:(\S{4,})"
_NOT_A_VALUE = (
    r"(?i)^(?:[$<{\[(`|>]|~?/\w+/|\.\.?/|%\w+%|ENC[\[(]|(?:var|local|data|env|os|process)\.|arn:|\w+://)"
    r"|\$[{(]|x{4}|your[_-]|change.?me|replace.?me|^(?:true|false|none|null|todo|\d{1,5}|\W*)$|\.(?:json|pem|key|pub)$"
)
"""A reference, a path, a placeholder or a switch."""
_ABOUT = r"(?i)public|(?:id|arn|ref|url|uri|version|sha\d*|hash|digest|checksum|commit|fingerprint|enabled|days)s?$"
_PLAIN_KEY = r"(?i)(?<!api.)(?<!api)(?<!access.)(?<!master.)(?<!private.)(?<!secret.)keys?$"
"""Such as `sort_key`, which counts only with a random value, or as a variable with a long one."""
_RANDOM = r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9]{16})[\w+/=.-]{20,}|[a-f0-9]{32,}"


def head(path: str | os.PathLike[str]) -> bytes | None:
    """The start of a regular file. None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE)
    except OSError:
        return None


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with a byte order mark or without, or else Latin-1. Empty for a binary file."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif b"\0" not in data:
        text = data.decode("utf-8-sig", "surrogateescape")
        return text if text.isascii() else re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), text)
    elif data.count(0) > len(data) / 4:  # UTF-16 with no mark, or what PowerShell's >> has added to a UTF-8 file
        text = data.replace(b"\0", b"").decode("latin-1")
        return text if "".join(text.split()).isprintable() else ""
    else:
        return ""
    return "" if "\0" in text else text


def credentials(text: str) -> set[str]:
    """The passwords, tokens and private keys in a file of settings."""
    found = {token.value for token in tokens.find(text)}
    for name, value in _settings(text):
        if len(value) >= 4 and _is_credential(name, value):
            found.add(value)
    found.update(re.findall(_PGPASS, text) if text.count(":") >= 4 else ())
    for leak in url_passwords(text):
        if not re.search(_NOT_A_VALUE, leak.value):
            found.add(leak.value)
    return {value for value in found if value.lower() not in COMMONPLACE}


def _settings(text: str) -> Iterator[tuple[str, str]]:
    for sign, pattern in _PAIRS:
        for name, *values in re.findall(pattern, text) if sign in text else ():
            yield name.strip('"'), "".join(values).strip()


def _is_credential(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name)
    if not looks_secret(words) and len(value) < 20:
        return False
    if re.search(_ABOUT, name) or re.search(_NOT_A_VALUE, value):
        return False
    if re.fullmatch(_RANDOM, value):
        return not value.startswith(("sha", "LS0tLS1CRUdJTiBDRVJU"))  # a hash, or a certificate in base64
    if re.search(_PLAIN_KEY, name):
        is_variable = name.isupper() and len(value) >= 12
        is_random = re.search(r"(?i)(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{8}", value)
        return bool(is_variable or is_random) and looks_secret(words) and not re.search("[ /]", value)
    return looks_secret(words)
