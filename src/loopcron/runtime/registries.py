"""What the user's settings for cargo, Go, Maven and Gradle say about where packages come from, without any login."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from loopcron.redact import tokens

_LOGIN_IN_ADDRESS = r"(?<=://)[^/\s\"']*@"
_SECRET_WORD = r"(?i)passw|passphrase|token|secret|credential|auth|api.?key"
_ADDRESS = r"\s*(?:https?|file)://[^\s?]+\s*"

_CARGO_TABLES = ("source", "registries", "registry", "net", "http")
_CARGO_PATHS = ("directory", "local-registry", "cainfo")
_GO_NAMES = ("GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE")
_MAVEN_PARTS = ("mirrors", "proxies", "profiles", "activeProfiles", "pluginGroups", "offline")
_GRADLE_NAMES = r"systemProp\.https?\.(?:proxyHost|proxyPort|nonProxyHosts)|org\.gradle\.jvmargs"


def read(file: Path) -> str:
    """Empty if the file cannot be read."""
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def may_hold_login(text: str) -> bool:
    return bool(re.search(_SECRET_WORD, text) or re.search(_LOGIN_IN_ADDRESS, text) or any(tokens.find(text)))


def assignments(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*=[ \t]*(.*?)\s*?$", text))


def _without_logins(text: str) -> str:
    """An address for ssh keeps its user, which is a part of the registry's name and no secret."""
    return re.sub(r"(?<!ssh://)" + _LOGIN_IN_ADDRESS, "", text)


def cargo(file: Path, *, logins: bool) -> str:
    try:
        settings = tomllib.loads(read(file))
    except tomllib.TOMLDecodeError:
        return ""
    lines = []
    for keys, value in _flattened({name: settings[name] for name in _CARGO_TABLES if name in settings}):
        if logins or not re.search(_SECRET_WORD, keys[-1]):
            spelled = str(file.parent.parent / str(value)) if keys[-1] in _CARGO_PATHS else value
            lines.append(f"{'.'.join(map(_toml, keys))} = {_toml(spelled)}\n")
    return "".join(lines) if logins else _without_logins("".join(lines))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _flattened(table: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, *above, key)
        else:
            yield (*above, key), value


def go(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: _without_logins(settings[name]) for name in _GO_NAMES if settings.get(name)}


def maven_repository(file: Path) -> str:
    """Empty unless the settings move it."""
    return _maven_settings(file).findtext("localRepository", "").strip()


def maven(file: Path, *, logins: bool) -> str:
    settings = _maven_settings(file)
    settings[:] = [part for part in settings if part.tag in _MAVEN_PARTS or (logins and part.tag == "servers")]
    if logins:
        return ElementTree.tostring(settings, encoding="unicode")
    for proxy in settings.iter("proxy"):
        proxy[:] = [part for part in proxy if part.tag not in ("username", "password")]
    for properties in settings.iter("properties"):
        properties[:] = [each for each in properties if _is_plain_address(each.tag, each.text or "")]
    return _without_logins(ElementTree.tostring(settings, encoding="unicode"))


def _maven_settings(file: Path) -> ElementTree.Element:
    try:
        settings = ElementTree.fromstring(read(file).strip())
    except ElementTree.ParseError:
        return ElementTree.Element("settings")
    settings.attrib.clear()
    for element in settings.iter():
        element.tag = element.tag.rpartition("}")[2]
    return settings


def gradle(file: Path, *, logins: bool) -> str:
    if logins:
        return read(file)
    lines = [
        f"{name}={value}\n"
        for name, value in assignments(read(file)).items()
        if _is_plain_address(name, value) or (re.fullmatch(_GRADLE_NAMES, name) and not may_hold_login(value))
    ]
    return _without_logins("".join(lines))


def _is_plain_address(name: str, value: str) -> bool:
    """A property may be a login under any name, so only those that could name a repository are kept."""
    for_packages = re.search(r"(?i)repo|mirror|maven|nexus|artifactory|registry", name)
    return bool(for_packages and re.fullmatch(_ADDRESS, value)) and not may_hold_login(name)
