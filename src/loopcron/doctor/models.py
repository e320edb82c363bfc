"""Whether a key is accepted and a model is still served. The Models API is free, and nothing else is asked."""

from collections.abc import Iterator, Mapping
from urllib.parse import quote

import httpx2

from loopcron.agents.access import Access
from loopcron.doctor import DoctorFinding
from loopcron.util.log import debug

ANSWER_WITHIN = 4.0
API_VERSION = "2026-10-21"
"""The one that the SDK sends, whose reply has `lifecycle`."""


def examine(model: str, access: Access, environ: Mapping[str, str], edit: str) -> Iterator[DoctorFinding]:
    """Plain HTTP, as importing the SDK would take longer than all of `doctor`."""
    pairs = (line.partition(":") for line in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n") if ":" in line)
    bearer = access.variable == "ANTHROPIC_AUTH_TOKEN"
    headers = {
        "anthropic-version": API_VERSION,
        **({"authorization": f"Bearer {access.key}"} if bearer else {"x-api-key": access.key}),
        **{name.strip().lower(): value.strip() for name, _, value in pairs},
    }
    url = f"{access.base_url.rstrip('/')}/v1/models/{quote(model, safe='')}"
    debug("asking the Models API about %s", model)
    try:
        reply = httpx2.get(url, headers=headers, timeout=ANSWER_WITHIN)
        info = reply.json() if reply.is_success else {}
        lifecycle = info.get("lifecycle")
        retires = str(info.get("retires_at") or "")[:10]
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, AttributeError):
        yield _unknown("the API did not answer")
        return
    if reply.status_code == 401:
        fix = f"loopcron env set {access.variable}"
        yield DoctorFinding("fault", "key", f"The API refuses the key in {access.variable}.", fix)
    elif lifecycle == "retired":
        yield DoctorFinding("fault", "model", f"{model} is retired. Name another `model`.", edit)
    elif reply.status_code == 404 and f"model: {model}" in reply.text:  # a gateway may lack the whole endpoint
        yield DoctorFinding("fault", "model", f"The API does not serve {model}. Name another `model`.", edit)
    elif lifecycle == "deprecated":
        when = f", and retires on {retires}" if retires else ""
        yield DoctorFinding("note", "model", f"{model} is deprecated{when}.", edit)
    elif not reply.is_success:
        yield _unknown(f"the API answered {reply.status_code}")


def _unknown(why: str) -> DoctorFinding:
    """It names no model, so that a loop with several gets one note."""
    return DoctorFinding("note", "model", f"Whether a model is retired is not known: {why}.", "loopcron doctor")
