"""`make docs`: writes the command reference, and everything that comes from the table of loop-file keys."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from loopcron import cli
from loopcron.config import keys
from loopcron.config.keys import Key, Keys
from loopcron.util.times import duration

ROOT = Path(__file__).parent.parent
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
PROMPT, COMMAND, DURATION, ROLE = ({"$ref": f"#/definitions/{n}"} for n in ("prompt", "command", "duration", "role"))


class Forms(NamedTuple):
    """A type of key, as each generated file spells it."""

    words: str
    python: str
    schema: dict | None = None


TYPES = {
    **dict.fromkeys(("text", "name", "variable", "ref", "address"), Forms("text", "str", TEXT)),
    **dict.fromkeys(("texts", "paths", "variables", "addresses"), Forms("list of texts", "Sequence[str]", TEXTS)),
    "word": Forms("", "str", TEXT),
    "flag": Forms("true or false", "bool", {"type": "boolean"}),
    "network": Forms(
        "true, false or list of hosts",
        "bool | Sequence[str]",
        {"anyOf": [{"type": "boolean"}, TEXTS | {"minItems": 1}]},
    ),
    "false": Forms("false", "Literal[False]", {"const": False}),
    "whole": Forms("whole number", "int", {"type": "integer", "minimum": 1}),
    "natural": Forms("whole number", "int", {"type": "integer", "minimum": 0}),
    "dollars": Forms("dollars", "float", {"type": "number", "exclusiveMinimum": 0}),
    "rate": Forms("dollars", "float", {"type": "number", "minimum": 0}),
    "duration": Forms("duration", "str", DURATION),
    "command": Forms("command", "str | Sequence[str]", COMMAND),
    "prompt": Forms("prompt", "Prompt", PROMPT),
    "prose": Forms("prompt", "str | Mapping[str, str]", PROMPT),
    "headers": Forms("table of texts", "Mapping[str, str]", {"type": "object", "additionalProperties": TEXT}),
    "role": Forms("prompt or table", "Member", {"anyOf": [PROMPT, ROLE]}),
    "roles": Forms("list of tables", "Sequence[Member]", {"type": "array", "items": {"anyOf": [TEXT, ROLE]}}),
    "checks": Forms("list of tables", '"Sequence[str | Sequence[str] | Mapping[str, Any] | Predicate]"'),
    "table": Forms("table", "Mapping[str, Any]"),
    "tables": Forms("list of tables", "Sequence[Mapping[str, Any]]"),
    "named": Forms("tables, by name", "Mapping[str, Mapping[str, Any]]"),
    "functions": Forms("", '"Sequence[Tool | Callable[..., object]]"'),
}
ANNOTATIONS = {
    "agent": '"str | Worker | Judge"',
    "effort": "str",
    "limits": "LimitKeys",
    "price": "Mapping[str, float]",
    "web": "bool | Mapping[str, Sequence[str]]",
    "modal": "Mapping[str, Sequence[str]]",
    "workspace": "StrPath",
    "context": "Sequence[StrPath | Mapping[str, Any]]",
    "knowledge": "StrPath | Mapping[str, StrPath]",
    **dict.fromkeys(("readable", "writable"), "Sequence[StrPath]"),
}
"""The keywords whose annotations do not follow from their types."""
SHARED = {"stages": keys.STEP, "checks": keys.AGENT.keys() - keys.COMMAND.keys()}


def commands() -> str:
    root = click.Context(cli.commands, info_name="loopcron", terminal_width=100, **cli.commands.context_settings)
    parts = [
        "# Commands",
        "This is each command's `--help`. `make docs` writes it from the code. The exit codes are in "
        "[the loop file's page](loop-file.md#how-a-run-goes).",
    ]
    for title, names in cli.SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            parts += _help(cli.commands, name, root)
    return "\n\n".join(parts) + "\n"


def _help(group: click.Group, name: str, parent: click.Context) -> list[str]:
    command = group.get_command(parent, name)
    context = click.Context(command, info_name=name, parent=parent)
    parts = [f"### `{context.command_path}`", f"```text\n{command.get_help(context)}\n```"]
    if isinstance(command, click.Group):
        parts += [part for below in command.list_commands(context) for part in _help(command, below, context)]
    return parts


def _in_files(rows: Keys) -> Keys:
    return {name: key for name, key in rows.items() if key.type not in ("function", "functions")}


def _default(key: Key) -> object:
    return duration(key.default) if key.type == "duration" and key.default else key.default


def schema() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A loopcron loop file"}
    definitions = {
        "prompt": {"anyOf": [TEXT, _object(keys.FILE)]},
        "command": {"anyOf": [TEXT, TEXTS | {"minItems": 1}]},
        "duration": TEXT | {"pattern": r"^\s*([0-9]+(\.[0-9]+)?\s*[A-Za-z]+\s*)+$", "examples": ["90s", "1h 30m"]},
        "role": _object(keys.ROLE),
        "check": {"anyOf": [_object(kind) for kind in (keys.COMMAND, keys.RUBRIC, keys.QUESTION)]},
    }
    return json.dumps(head | _object(keys.TOP) | {"definitions": definitions}, indent=1) + "\n"


def _object(rows: Keys) -> dict:
    properties = {name: _property(key) for name, key in _in_files(rows).items()}
    required = [name for name, key in rows.items() if key.missing]
    return {"type": "object", "properties": properties, "additionalProperties": False, "required": required}


def _property(key: Key) -> dict:
    shapes = [_shape(type, key) for type in key.type.split("|")]
    # Draft 7 ignores whatever stands beside a $ref.
    shape = {"anyOf": shapes} if len(shapes) > 1 or "$ref" in shapes[0] else shapes[0]
    unlinked = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", key.about)
    notes = {"description": unlinked, "enum": key.choices, "default": _default(key)}
    return {name: note for name, note in notes.items() if note not in (None, ())} | shape


def _shape(type: str, key: Key) -> dict:
    if type == "table":
        return _object(key.keys)
    if type == "named":
        return {"type": "object", "additionalProperties": _object(key.keys)}
    if type in ("tables", "checks"):
        item = {"$ref": "#/definitions/check"} if type == "checks" else _object(key.keys)
        return {"type": "array", "items": {"anyOf": [COMMAND if key.short == "run" else TEXT, item]}}
    return TYPES[type].schema


def keywords() -> str:
    """`goal` is `Loop`'s first argument, and `until` is one of `Agent.run`."""
    classes = []
    for title, rows in {"AgentKeys": keys.ROLE, "LimitKeys": keys.LIMITS, "LoopKeys": keys.TOP}.items():
        fields = [f"{name}: {_annotation(name, key)}" for name, key in rows.items() if name not in ("goal", "until")]
        classes.append("\n    ".join([f"class {title}(TypedDict, total=False):", *fields]))
    return "\n\n\n".join(classes) + "\n\n\n"


def _annotation(name: str, key: Key) -> str:
    literal = key.choices and f"Literal{json.dumps(key.choices)}"
    return ANNOTATIONS.get(name) or literal or " | ".join(TYPES[type].python for type in key.type.split("|"))


def reference() -> str:
    return "\n".join(["", *_tables(keys.TOP, "The top of the file"), ""])


def _tables(rows: Keys, title: str) -> Iterator[str]:
    """A Markdown table of `rows`, and then one for each table that is nested in it."""
    yield f"### {title}\n\n| Key | Type | Default | |\n|---|---|---|---|"
    for name, key in _in_files(rows).items():
        words = [f"`{word}`" for word in key.choices] or [TYPES[type].words for type in key.type.split("|")]
        default = f"`{json.dumps(_default(key))}`" if key.default not in (None, ()) else ""
        yield f"| `{name}` | {', '.join(words)} | {default} | {key.about} |"
    yield ""
    for name, key in rows.items():
        if not key.keys or (key.keys is keys.ROLE and name != "execute"):
            continue
        # What a stage shares with the top of the file, or a rubric with `execute`, is listed once.
        own = {inner: row for inner, row in key.keys.items() if inner not in SHARED.get(name, ())}
        yield from _tables(own, f"`{name}`")


def _between_markers(name: str, text: str) -> str:
    region = r"(?s)(`make docs` writes from here[^\n]*\n).*?(?=[^\n]*`make docs` writes to here)"
    return re.sub(region, lambda found: found[1] + text, (ROOT / name).read_text(encoding="utf-8"))


def files() -> dict[str, str]:
    regions = {"docs/loop-file.md": reference(), "src/loopcron/library/loops.py": keywords()}
    whole = {"docs/commands.md": commands(), "src/loopcron/config/loop.schema.json": schema()}
    return whole | {name: _between_markers(name, text) for name, text in regions.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (ROOT / name).write_text(text, encoding="utf-8", newline="\n")
