"""What each failure of the Messages API calls for."""

import re
import time
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import anthropic
import httpx2

from loopcron.agents.access import Access
from loopcron.errors import Blocked, LoopcronError
from loopcron.util.text import one_line
from loopcron.util.times import DAY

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


class ContextFull(Exception):
    pass


class Retryable(NamedTuple):
    """A fault that may be gone at the next try."""

    what: str
    wait: float | None = None
    soon: bool = True
    """False if the server asks that this request not be repeated."""


def was_sent(error: Exception) -> bool:
    """Whether the server may have begun to bill for a request that got no reply."""
    never_left = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
    refused = isinstance(error, anthropic.APIStatusError)
    return not refused and not isinstance(error.__cause__, (*never_left, httpx2.UnsupportedProtocol))


def was_refused(error: Exception) -> bool:
    return isinstance(error, anthropic.APIStatusError)


def classify(error: Exception, access: Access, model: str) -> Retryable:
    """Raises, unless another try could help."""
    host = httpx2.URL(access.base_url).host
    if isinstance(error, anthropic.APIConnectionError) and not was_sent(error):
        return Retryable(f"{host} cannot be reached ({one_line(str(error.__cause__))})")
    if not isinstance(error, anthropic.APIStatusError):
        return Retryable(f"The reply from {host} broke off ({one_line(str(error)) or type(error).__name__})")
    status = _STATUS_OF.get(error.type or "", 500) if error.status_code == 200 else error.status_code
    said = one_line(str(error.api_message or error.message), 300)
    told = said.rstrip(".") + "."
    if status == 402 or re.search(_NO_CREDIT, said) or (error.error_code or "").endswith("spend_limit_reached"):
        raise Blocked(f"{host} refuses to bill more: {told} Add credit or raise the account's limit.")
    if status in (401, 403):
        if access.variable is None:
            raise Blocked(f"{host} wants a key: {told} Name its variable in the loop file, with api_key_env.")
        raise Blocked(
            f"{host} refused the key in {access.variable}: {told} Export a valid one; for a scheduled loop, then run "
            f"`loopcron env set {access.variable}`."
        )
    if status == 404:
        raise Blocked(f"{host} does not serve the model {model}: {told} Correct `model` or `base_url`.")
    if status == 413 or (status != 429 and re.search(_TOO_LONG, said)):
        raise ContextFull
    headers = error.response.headers
    advice = headers.get("x-should-retry")
    if status in (408, 409, 429) or status >= 500 or advice == "true":
        what = "is rate limiting" if status == 429 else "is overloaded or failing"
        return Retryable(f"{host} {what} ({said})", _retry_after(headers), soon=advice != "false")
    raise LoopcronError(f"{host} rejected the request ({status}): {said}")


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
