"""Which key goes to which server."""

from collections.abc import Mapping
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.loop import Role
from loopcron.redact.redactor import MODEL_KEYS

URL_VARIABLE = "ANTHROPIC_BASE_URL"
_OTHERWISE = ' On a subscription, write agent = "claude" or "codex" under [execute] and [verify] instead.'


class Access(NamedTuple):
    base_url: str
    key: str
    variable: str | None
    """Where the key came from."""
    foreign: bool = False
    """The loop file chose the server, so it gets nothing that was set up for the user's own."""


def access_for(role: Role, environ: Mapping[str, str]) -> Access:
    """A server named in the loop file gets a real key only if that file also names the key's variable."""
    base_url = role.base_url or environ.get(URL_VARIABLE) or "https://api.anthropic.com"
    if role.base_url and not role.api_key_env:
        return Access(base_url, "no-key", None, foreign=True)
    names = (role.api_key_env,) if role.api_key_env else MODEL_KEYS
    for name in names:
        if key := environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise Blocked(f"{name} holds characters that no key has. Copy the key again.")
            return Access(base_url, key, name, foreign=bool(role.base_url))
    raise Blocked(
        f"{names[0]} is not set, and {role.model} needs it. Export it; for a loop that is already scheduled, then run "
        f"`loopcron env set {names[0]}`.{'' if role.api_key_env else _OTHERWISE}"
    )
