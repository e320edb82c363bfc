"""A server's tool as a model sees it: its name, its definition and its results."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loopcron.errors import ToolError
from loopcron.runtime.context import RoundContext

if TYPE_CHECKING:
    from mcp import types

    from loopcron.extensions.mcp.connection import Connection

LONGEST_NAME = 48
"""Of the 64 characters that models allow, Claude Code and Codex take 15 for a prefix."""
_DESCRIPTION = 2_000
_CHOICES = ("oneOf", "anyOf", "allOf")
_ARGUMENT = r"[A-Za-z0-9_.-]{1,64}"


def names_for(tools: Sequence[tuple[str, str]], taken: Sequence[str]) -> list[str]:
    """`server__tool` for each pair. One that must be altered ends in a hash, so it cannot become another's."""
    plain = [f"{server}__{tool}" for server, tool in tools]
    names = []
    for pair, name in zip(tools, plain, strict=True):
        safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        if safe != name or len(name) > LONGEST_NAME or name in taken or plain.count(name) > 1:
            safe = f"{safe[: LONGEST_NAME - 9]}_{hashlib.sha256(ascii(pair).encode()).hexdigest()[:8]}"
        names.append(safe)
    return names


class McpTool:
    def __init__(
        self, name: str, connection: "Connection", tool: "types.Tool", context: RoundContext, until: Callable[[], float]
    ) -> None:
        self.name = name
        self._connection = connection
        self._tool = tool
        self._context = context
        self._until = until

    def definition(self) -> dict[str, Any]:
        tool = self._tool
        schema, rest = _split(self._redacted(tool.input_schema))
        description = self._context.redact(tool.description or tool.title or tool.name, _DESCRIPTION)
        if rest:
            description += f"\nIts arguments must also match: {json.dumps(rest, ensure_ascii=False)}"
        return {"name": self.name, "description": description, "input_schema": schema}

    def accept(self, arguments: object) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise ToolError("Give the arguments as a JSON object.")
        return arguments

    def call(self, /, **arguments: object) -> str:
        seconds = min(self._connection.server.timeout, self._until() - time.monotonic())
        if seconds <= 0:
            raise ToolError("Not called, since the time is up.")
        result = self._connection.call(self._tool.name, arguments, seconds)
        parts = [_text(block) for block in result.content]
        structured = result.structured_content
        if structured is not None and not any(_repeats(part, structured) for part in parts):
            parts.append(json.dumps(structured, ensure_ascii=False))
        text = "\n".join(parts).strip() or "[no output]"
        if result.is_error:
            raise ToolError(text)
        return text

    def _redacted(self, value: Any) -> Any:
        """A server may put its own token in a default."""
        if isinstance(value, dict):
            return {key: self._redacted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._redacted, value)]
        return self._context.redact(value) if isinstance(value, str) else value


def _split(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the Messages API takes of a schema, and the rest, for which it would refuse the whole request.

    That is a choice at the top level, an argument with a name like `$filter`, and what only older drafts allow.
    """
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

    valid = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid
    arguments = schema.pop("properties", None) or {}
    odd = {name: kind for name, kind in arguments.items() if not (re.fullmatch(_ARGUMENT, name) and valid(kind))}
    rest = {key: value for key, value in schema.items() if key in _CHOICES or not valid({key: value})}
    if odd:
        rest |= {"properties": odd, "required": schema.get("required", [])}
        schema.pop("additionalProperties", None)
    taken = {key: value for key, value in schema.items() if key not in rest}
    plain = {name: kind for name, kind in arguments.items() if name not in odd}
    return {**taken, "type": "object", "properties": plain}, rest


def _repeats(text: str, structured: object) -> bool:
    """Most servers give their structured content as text too. Others give only a summary of it."""
    try:
        json.loads(text)
    except ValueError:
        return isinstance(structured, dict) and [*structured.values()] == [text]
    return True


def _text(block: "types.ContentBlock") -> str:
    """What cannot be redacted or bounded as text is only named."""
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[link to {block.name}: {block.uri}] {block.description or ''}".strip()
    if block.type == "resource":
        return f"[{block.resource.uri}]\n{getattr(block.resource, 'text', '[binary, not shown]')}"
    return f"[{block.mime_type}, about {len(block.data) * 3 // 4:,} bytes, not shown]"
