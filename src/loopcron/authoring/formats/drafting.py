"""Writes a recipe as a loop file, and separates the settings that are only text from those that grant access."""

import json
import re
import tomllib
from typing import Any

import tomlkit

from loopcron.authoring.formats.recipe import Header, Recipe
from loopcron.config import syntax
from loopcron.util.text import printable

_ROLE = {"prompt": str, "name": str}
_STAGE = {
    "goal": str,
    "revisions": int,
    "agree": str,
    "execute": _ROLE,
    "verify": _ROLE,
    "reviewers": _ROLE,
    "checks": {"person": str, "judge": str},
}
_HARMLESS: dict[str, Any] = {
    **_STAGE,
    "protect": str,
    "redact": str,
    "on_impossible": str,
    "stages": {**_STAGE, "name": str},
    "limits": {"rounds": int, "steps": int, "tokens": int, "timeout": str, "time": str},
}
"""The keys that run nothing, open nothing, name no file to read, and leave the dollar caps at their defaults."""


def string(text: str) -> Any:
    text = printable(text)
    if "\n" not in text:
        return tomlkit.string(text)
    escaped = re.sub(r'\\|"(?="|\Z)', r"\\\g<0>", text)
    return tomlkit.value(f'"""\n{escaped}"""')


def dumps(values: dict[str, Any]) -> str:
    def item(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(item, value))
        return string(value) if isinstance(value, str) else value

    return tomlkit.dumps(item(values))


def non_empty(**values: Any) -> dict[str, Any]:
    """Without the empty ones, for which a loop file has defaults."""
    return {key: value for key, value in values.items() if value}


def body(recipe: Recipe) -> str:
    """Its loop file, without the header."""
    if recipe.toml:
        return Header(re.sub(r"\r\n?", "\n", recipe.toml)).rest.strip() + "\n"
    steps = "\n".join(f"{number}. {step}" for number, step in enumerate(recipe.steps, 1))
    work = "\n\n".join(filter(None, (recipe.prompt, steps and f"Steps:\n{steps}", recipe.notes)))
    # The judge is not shown the worker's prompt, so without criteria of its own it needs that as the goal.
    whole = "\n\n".join(dict.fromkeys(filter(None, (recipe.summary, work))))
    if recipe.knowledge or (recipe.proof and (recipe.goal or recipe.summary)):
        return dumps(non_empty(goal=recipe.goal or recipe.summary, execute=work, verify=recipe.proof))
    return dumps(non_empty(goal=whole, verify=recipe.proof))


def values_of(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as problem:
        raise syntax.invalid(f"The loop file of {name}", "TOML", text, problem) from None


def split_harmless(values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The harmless settings, and a line of TOML for each of the others."""
    left: list[str] = []

    def harmless(value: Any, allowed: Any, key: str) -> Any:
        if isinstance(value, list) and allowed:
            items = (harmless(item, allowed, f"{key}[{number}]") for number, item in enumerate(value, 1))
            return [item for item in items if item is not None] or None
        if isinstance(value, dict) and isinstance(allowed, dict) and "run" not in value:
            inner = {name: harmless(item, allowed.get(name), f"{key}.{_key(name)}") for name, item in value.items()}
            return {name: item for name, item in inner.items() if item is not None} or None
        if type(value) is (str if allowed is _ROLE else allowed):
            return value
        left.append(f"{key.removeprefix('.')} = {_shown(value)}")
        return None

    return harmless(values, _HARMLESS, "") or {}, left


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _shown(name)


def _shown(value: Any) -> str:
    """As TOML on one line. Nothing in it is hidden from a terminal or obeyed by one."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(name)} = {_shown(item)}" for name, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return json.dumps(value, ensure_ascii=not str(value).isprintable(), default=str)
