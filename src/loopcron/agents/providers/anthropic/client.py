"""One streamed request through Anthropic's SDK: what to charge for it, and what each failure calls for."""

import os
import re
import time
from collections.abc import Generator
from email.utils import parsedate_to_datetime
from functools import cache
from typing import TYPE_CHECKING

import anthropic
import httpx2
from anthropic.types import Message

from loopcron.agents import CONTEXT_FULL, AgentStopped
from loopcron.agents.access import Access
from loopcron.agents.meter import TokenUsage
from loopcron.agents.providers import Json, Retryable, StreamItem
from loopcron.agents.providers.anthropic import usage_from
from loopcron.errors import Blocked, LoopcronError, OutOfBudget
from loopcron.util.text import one_line
from loopcron.util.times import DAY

if TYPE_CHECKING:
    from loopcron.agents.providers.anthropic.web import WebRequest

_MOST_TOKENS = 100_000_000
_WEB_BLOCKS = ("server_tool_use", "web_search_tool_result", "web_fetch_tool_result")
_NO_CREDIT = r"credit balance is too low|reached your specified"
_TOO_LONG = r"prompt is too long|context (?:window|size|length|limit)"
_NUMBER = r"[0-9]+(?:\.[0-9]*)?"
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}
"""For an error that arrives within a stream, whose HTTP status is 200."""


def stream(
    access: Access, model: str, max_tokens: int, body: Json, stall: float, web: "WebRequest | None"
) -> Generator[StreamItem, None, tuple[Message, TokenUsage]]:
    """Returns the whole message, and the usage that it opened with."""
    opening = None
    writing = False
    try:
        # The body goes as `extra_body` because it is plain JSON already. The SDK would walk the whole history
        # against its types on every call, which makes a long round quadratic.
        timeout = anthropic.Timeout(stall, connect=10)
        request = _client(access).messages.stream(
            model=model, max_tokens=max_tokens, messages=[], extra_body=body, timeout=timeout
        )
        with request as events:
            for event in events:
                yield event.text if event.type == "text" else ""
                if event.type == "message_start":
                    opening = _usage(event.message)
                    # After a break the output count is stale and thinking is hidden, so all that was allowed is due.
                    yield opening._replace(written=max_tokens, estimated=True)
                elif event.type == "content_block_start":
                    writing = True
                    if web:
                        web.block_began(event.content_block.type, getattr(event.content_block, "name", ""))
                elif web and event.type == "content_block_stop" and event.content_block.type in _WEB_BLOCKS:
                    yield from web.block_ended(as_json(event.content_block))
            if opening is None or events.current_message_snapshot.stop_reason is None:
                raise EOFError("it ended early")
            yield _usage(events.current_message_snapshot)
            return events.current_message_snapshot, opening
    except OutOfBudget:
        raise
    except Exception as error:
        if not (writing and opening) and not _was_sent(error):
            yield opening or TokenUsage(0, 0)
        raise _fault(error, access, model) from error


@cache
def _client(access: Access) -> anthropic.Anthropic:
    headers: Json = {}
    if access.foreign:  # the SDK adds these by itself, and they are meant for the user's own gateway
        lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
        headers = {line.partition(":")[0].strip(): anthropic.omit for line in lines if ":" in line}
    key: Json = {"auth_token" if access.variable == "ANTHROPIC_AUTH_TOKEN" else "api_key": access.key}
    # Retries are ours: the SDK's know no deadline, and obey a retry-after of weeks.
    return anthropic.Anthropic(
        base_url=access.base_url, max_retries=0, default_headers=headers, open_telemetry=False, **key
    )


def _usage(message: Message) -> TokenUsage:
    usage = message.usage.to_dict()
    cached = (usage.get(name) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    counts = (usage.get("input_tokens"), usage.get("output_tokens"), *cached)
    if not all(type(count) is int and 0 <= count <= _MOST_TOKENS for count in counts):
        raise ValueError("it did not say how many tokens it used")
    return usage_from(usage)


def as_json(block: anthropic.BaseModel) -> Json:
    return {key: value for key, value in block.to_dict(mode="json").items() if value is not None}


def _was_sent(error: Exception) -> bool:
    """Whether the server may have begun to bill for a request that got no reply."""
    never_left = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
    refused = isinstance(error, anthropic.APIStatusError)
    return not refused and not isinstance(error.__cause__, (*never_left, httpx2.UnsupportedProtocol))


def _fault(error: Exception, access: Access, model: str) -> Exception:
    host = httpx2.URL(access.base_url).host
    if isinstance(error, anthropic.APIConnectionError) and not _was_sent(error):
        return Retryable(f"{host} cannot be reached ({one_line(str(error.__cause__))})")
    if not isinstance(error, anthropic.APIStatusError):
        return Retryable(f"The reply from {host} broke off ({one_line(str(error)) or type(error).__name__})")
    status = _STATUS_OF.get(error.type or "", 500) if error.status_code == 200 else error.status_code
    said = one_line(str(error.api_message or error.message), 300)
    told = said.rstrip(".") + "."
    if status == 402 or re.search(_NO_CREDIT, said) or (error.error_code or "").endswith("spend_limit_reached"):
        return Blocked(f"{host} refuses to bill more: {told} Add credit or raise the account's limit.")
    if status in (401, 403):
        if access.variable is None:
            return Blocked(f"{host} wants a key: {told} Name its variable in the loop file, with api_key_env.")
        return Blocked(
            f"{host} refused the key in {access.variable}: {told} Export a valid one; for a scheduled loop, then run "
            f"`loopcron env set {access.variable}`."
        )
    if status == 404:
        return Blocked(f"{host} does not serve the model {model}: {told} Correct `model` or `base_url`.")
    if status == 413 or (status != 429 and re.search(_TOO_LONG, said)):
        return AgentStopped(CONTEXT_FULL)
    headers = error.response.headers
    advice = headers.get("x-should-retry")
    if status in (408, 409, 429) or status >= 500 or advice == "true":
        what = "is rate limiting" if status == 429 else "is overloaded or failing"
        return Retryable(f"{host} {what} ({said})", _retry_after(headers), soon=advice != "false")
    return LoopcronError(f"{host} rejected the request ({status}): {said}")


def _retry_after(headers: httpx2.Headers) -> float | None:
    """In seconds. The SDK reads the same three forms, in this order."""
    millis, header = headers.get("retry-after-ms", ""), headers.get("retry-after", "")
    if re.fullmatch(_NUMBER, millis):
        seconds = float(millis) / 1000
    elif re.fullmatch(_NUMBER, header):
        seconds = float(header)
    else:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return min(max(seconds, 0), 7 * DAY)
