"""One streamed request to the Messages API, and what it is to be charged."""

import os
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

import anthropic
from anthropic.types import Message

from loopcron.agents import faults
from loopcron.agents.access import Access

if TYPE_CHECKING:
    from loopcron.agents.web import WebBudget

Block = dict[str, Any]

_MOST_TOKENS = 100_000_000
_WEB_BLOCKS = ("server_tool_use", "web_search_tool_result", "web_fetch_tool_result")


class HungUp(Exception):
    """The model began a web call that the purse does not cover."""


class Exchange:
    """It runs on a thread of its own so that a silent server cannot hold up a timeout or a stop."""

    def __init__(
        self, access: Access, model: str, max_tokens: int, body: Block, stall: float, tab: "WebBudget | None"
    ) -> None:
        self.web_blocks: list[Block] = []
        self._tab = tab
        self.done = threading.Event()
        self.abandoned = False
        self.pieces: list[str] = []
        self.relayed = 0
        self.message: Message | None = None
        self.error: Exception | None = None
        self._max_tokens = max_tokens
        self.opening: Block | None = None
        self._writing = False
        threading.Thread(target=self._stream, args=(access, model, body, stall), daemon=True).start()

    def billed(self) -> tuple[Block | None, bool]:
        """The usage to charge (None: the whole reservation), and whether that is an estimate."""
        if self.message:
            return self.message.usage.to_dict(), False
        if self.opening is None:
            never_began = self.error is not None and not faults.was_sent(self.error)
            return ({"input_tokens": 0, "output_tokens": 0}, False) if never_began else (None, True)
        # After a break the output count is stale, and thinking is not shown, so all that was allowed is charged.
        wrote = self._writing or not (self.error and faults.was_refused(self.error))
        return ({**self.opening, "output_tokens": self._max_tokens}, True) if wrote else (self.opening, False)

    def _stream(self, access: Access, model: str, body: Block, stall: float) -> None:
        try:
            # The body goes as `extra_body` because it is plain JSON already. The SDK would walk the whole history
            # against its types on every call, which makes a long round quadratic.
            timeout = anthropic.Timeout(stall, connect=10)
            request = _client(access).messages.stream(
                model=model, max_tokens=self._max_tokens, messages=[], extra_body=body, timeout=timeout
            )
            with request as stream:
                for event in stream:
                    if self.abandoned:
                        return
                    if event.type == "message_start":
                        self.opening = _usage(event.message)
                    elif event.type == "content_block_start":
                        self._writing, block = True, event.content_block
                        if self._tab and not self._tab.admit(block.type, getattr(block, "name", "")):
                            raise HungUp
                    elif event.type == "content_block_stop" and event.content_block.type in _WEB_BLOCKS:
                        self.web_blocks.append(whole := as_block(event.content_block))
                        if self._tab and not self._tab.weigh(whole):
                            raise HungUp
                    elif event.type == "text":
                        self.pieces.append(event.text)
                if self.opening is None or stream.current_message_snapshot.stop_reason is None:
                    raise EOFError("it ended early")
                _usage(stream.current_message_snapshot)
                self.message = stream.current_message_snapshot
        except Exception as error:
            self.error = error
        finally:
            self.done.set()


@cache
def _client(access: Access) -> anthropic.Anthropic:
    headers: Block = {}
    if access.foreign:  # the SDK adds these by itself, and they are meant for the user's own gateway
        lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
        headers = {line.partition(":")[0].strip(): anthropic.omit for line in lines if ":" in line}
    key: Block = {"auth_token" if access.variable == "ANTHROPIC_AUTH_TOKEN" else "api_key": access.key}
    # Retries are ours: the SDK's know no deadline, and obey a retry-after of weeks.
    return anthropic.Anthropic(
        base_url=access.base_url, max_retries=0, default_headers=headers, open_telemetry=False, **key
    )


def _usage(message: Message) -> Block:
    usage = message.usage.to_dict()
    cached = (usage.get(name) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    counts = (usage.get("input_tokens"), usage.get("output_tokens"), *cached)
    if not all(type(count) is int and 0 <= count <= _MOST_TOKENS for count in counts):
        raise ValueError("it did not say how many tokens it used")
    return usage


def as_block(block: anthropic.BaseModel) -> Block:
    return {key: value for key, value in block.to_dict(mode="json").items() if value is not None}
