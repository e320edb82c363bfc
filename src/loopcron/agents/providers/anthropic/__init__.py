"""Anthropic's Messages API: the format of its requests, replies and usage."""

import gc
import json
from collections.abc import Callable, Generator, Sequence
from functools import cache
from typing import TYPE_CHECKING, ClassVar

from loopcron.agents.access import Access, access_for
from loopcron.agents.meter import Prices, TokenUsage
from loopcron.agents.providers import Extend, Json, Reply, StopKind, StreamItem, ToolCall, Turn
from loopcron.loop import Role
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.util.gc_tuning import uncollected

if TYPE_CHECKING:
    from loopcron.agents.providers.anthropic.web import WebTools

_US_ONLY = 1.1
"""An organisation can have every request run in the US, which costs a tenth more."""
_FRAMING = 1_000
_WEB_FRAMING = 4_000
"""Tokens that the API adds around a request that has tools, and for its instructions on the web tools."""
_MOST_BYTES_A_TOKEN = 6
_STOPS: dict[str, StopKind] = {
    **dict.fromkeys(("tool_use", "end_turn", "stop_sequence"), "done"),
    "pause_turn": "paused",
    "max_tokens": "too_long",
    "refusal": "refused",
    "model_context_window_exceeded": "context_full",
}


@cache
def _import_sdk() -> None:
    """This takes longer than all the rest of a run."""
    with uncollected():
        import loopcron.agents.providers.anthropic.client  # noqa: F401

        gc.freeze()  # or every later collection would go through all of it


class Anthropic:
    """History only grows: the cache depends on that, and so do the signatures of thinking blocks."""

    keys: ClassVar[tuple[str, ...]] = MODEL_KEYS
    access = staticmethod(access_for)

    @staticmethod
    def prices(role: Role) -> Prices:
        return Prices(role, "anthropic", _US_ONLY)

    def __init__(self, role: Role, access: Access, system: str, tools: Sequence[Json]) -> None:
        _import_sdk()
        self._role = role
        self._access = access
        self._messages: list[Json] = []
        self._fixed: Json = {"system": system, "tools": list(tools), "cache_control": {"type": "ephemeral"}}
        if role.effort:
            self._fixed["output_config"] = {"effort": role.effort}
        self._bytes_sent = _size(self._fixed)
        self.tokens = self._bytes_sent + _FRAMING + (_WEB_FRAMING if role.web else 0)  # a token is at least a byte
        self._web: WebTools | None = None
        self._postponed: list[str] = []

    def add(self, turn: Turn) -> None:
        block: Json
        if not isinstance(turn, str):
            call, result = turn
            block = {"type": "tool_result", "tool_use_id": call.id, "content": result.text}
            if result.failed:
                block["is_error"] = True
        elif self._web and self._web.pending:  # the API refuses text while a call of its own is open
            self._postponed.append(turn)
            return
        else:
            block = {"type": "text", "text": turn}
        if not self._messages or self._messages[-1]["role"] != "user":
            self._messages.append({"role": "user", "content": []})
        self._messages[-1]["content"].append(block)
        size = _size(block)
        self.tokens += size
        self._bytes_sent += size

    def plan(self, output: int, covers: Callable[[TokenUsage], bool]) -> TokenUsage:
        if not self._role.web:
            return TokenUsage(self.tokens, output)
        if not self._web:
            from loopcron.agents.providers.anthropic.web import WebTools

            self._web = WebTools(self._role.web, covers, self.tokens, output)
            self._fixed["tools"] += self._web.definitions
            self._fixed["system"] += self._web.guide
        while self._postponed and not self._web.pending:
            self.add(self._postponed.pop(0))
        output, advice = self._web.plan(self.tokens, output)
        if advice:
            self.add(advice)
        return self._web.first_pass(self.tokens, output).usage

    def stream(self, max_tokens: int, stall: float, extend: Extend) -> Generator[StreamItem]:
        from loopcron.agents.providers.anthropic import client

        web = self._web.request(self.tokens, max_tokens, extend) if self._web else None
        body = {**self._fixed, "messages": self._messages}
        message, opening = yield from client.stream(self._access, self._role.model, max_tokens, body, stall, web)
        stop = str(message.stop_reason)
        content = [client.as_json(block) for block in message.content]
        calls = [ToolCall(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        if stop != "tool_use" and (calls or stop in ("max_tokens", "schema_enforcement_failed")):
            calls = []  # a cut call looks whole, with arguments missing, so the reply is dropped
        elif blocks := [block for block in content if block["type"] != "text" or block["text"].strip()]:
            self._keep(blocks, usage_from(message.usage.to_dict()), opening)
        yield Reply(_STOPS.get(stop, "malformed"), stop, _text(content), calls)

    def _keep(self, blocks: list[Json], usage: TokenUsage, opening: TokenUsage) -> None:
        self._messages.append({"role": "assistant", "content": blocks})
        # A count too low to be true is no bound on the next one, which may be true.
        read = usage.read if usage.read * _MOST_BYTES_A_TOKEN >= self._bytes_sent else self.tokens
        if self._web:
            read, blocks = self._web.keep(blocks, read, opening.read)
        self.tokens = read + max(usage.written, _size(blocks)) + 100


def usage_from(reported: Json) -> TokenUsage:
    """The API's `input_tokens` leaves out the cached ones."""
    cache_read = reported.get("cache_read_input_tokens") or 0
    cache_write = reported.get("cache_creation_input_tokens") or 0
    return TokenUsage(
        read=(reported.get("input_tokens") or 0) + cache_read + cache_write,
        written=reported["output_tokens"],
        searches=max(int((reported.get("server_tool_use") or {}).get("web_search_requests") or 0), 0),
        cache_read=cache_read,
        cache_write=cache_write,
        cache_write_1h=(reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        markup=_US_ONLY if reported.get("inference_geo") == "us" else 1.0,
    )


def _text(blocks: list[Json]) -> str:
    """A citation splits a sentence into blocks, and its address is not in the text."""
    end = "" if any(block["type"] == "text" and block.get("citations") for block in blocks) else "\n"
    parts = []
    for block in blocks:
        if block["type"] == "text":
            urls = dict.fromkeys(each["url"] for each in block.get("citations", ()) if each.get("url"))
            parts.append(block["text"] + (f" ({', '.join(urls)})" if urls else "") + end)
        elif parts and not parts[-1].endswith("\n"):
            parts.append("\n")
    return "".join(parts).strip()


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
