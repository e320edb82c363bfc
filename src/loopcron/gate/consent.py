"""Nothing goes to a second vendor's model unless the user has agreed. No record means no."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.loop import LOOPBACK, LoopConfig, Role, shown
from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util.text import some

Ask = Callable[[str], bool]

FILE = "consent.json"
SENDS = "the goal, check output, the worker's notes, and any file in the workspace that is not hidden"
_VENDORS = {"anthropic": "Anthropic", "claude": "Anthropic", "codex": "OpenAI"}


class Grant(NamedTuple):
    at: float
    sends: str
    redactions: list[str]
    written: bool
    """It was given in the loop file, and holds only while it stands there."""

    def covers(self, needed: "Grant") -> bool:
        """Consent is given on certain terms, such as which files are hidden, and ends if they change."""
        withdrawn = self.written and not needed.written
        return self.sends == needed.sends and set(self.redactions) <= set(needed.redactions) and not withdrawn


class _Grants(NamedTuple):
    vendors: dict[str, Grant]


def vendor_of(role: Role) -> str | None:
    """None for a model on this machine, and for the user's own program."""
    if role.vendor:
        return role.vendor
    if not role.base_url:
        return _VENDORS.get(role.agent)
    if re.match(LOOPBACK, role.base_url):
        return None
    from urllib.parse import urlsplit

    host = urlsplit(role.base_url).hostname
    return "Anthropic" if host == "api.anthropic.com" else host


def second_vendors(loop: LoopConfig) -> dict[str, list[Role]]:
    """Those that judge or review without also working. If no worker has a vendor, the first judge's is the first."""
    named = [(vendor, role) for role in loop.roles if (vendor := vendor_of(role))]
    workers = [vendor_of(stage.worker) for stage in loop.stages]
    first = {vendor.lower() for vendor in workers if vendor} or {vendor.lower() for vendor, _ in named[:1]}
    found: dict[str, list[Role]] = {}
    for vendor, role in named:
        if vendor.lower() not in first:
            found.setdefault(vendor, []).append(role)
    return found


def granted(folder: StateDir) -> dict[str, Grant]:
    return (files.load_hint(folder / FILE, _Grants) or _Grants({})).vendors


def member(role: Role) -> str:
    """Whom the consent of a role with `sends` is given to. Another program under the same name has none."""
    return f"{role.name} (`{shown(role.command)}`)"


def gather(loop: LoopConfig, known: dict[str, Grant], ask: Ask | None, now: float) -> dict[str, Grant]:
    """`known`, with every grant that the loop will need. Raises Blocked if one is refused."""
    members = {member(role): [role] for role in loop.roles if role.sends}
    return _gather({**second_vendors(loop), **members}, loop, known, ask, now)


def _gather(
    recipients: Mapping[str, Sequence[Role]], loop: LoopConfig, known: dict[str, Grant], ask: Ask | None, now: float
) -> dict[str, Grant]:
    grants = dict(known)
    for whom, roles in recipients.items():
        needed = Grant(now, roles[0].sends or SENDS, list(loop.redact), written=all(role.consent for role in roles))
        if whom in grants and grants[whom].covers(needed):
            continue
        if not needed.written:
            _ask_about(whom, roles, loop, ask)
        grants[whom] = needed
    return grants


def _ask_about(whom: str, roles: Sequence[Role], loop: LoopConfig, ask: Ask | None) -> None:
    names = some(dict.fromkeys(role.name for role in roles))
    fix = "Answer yes when `loopcron run` or `loopcron add` asks in a terminal"
    if roles[0].sends:
        question = f"{whom} would be sent {roles[0].sends}, without what is in {', '.join(loop.redact)}."
        refusal = f"Nothing was sent to {names}, since that needs your consent. {fix}."
    else:
        question = f"{names} runs at {whom}, a second vendor, and would be sent {SENDS}."
        refusal = (
            f"Nothing was sent to {names}, since that needs your consent to share the work with {whom}. {fix}, or "
            "write consent = true in its table."
        )
    if not (ask and ask(f"{question} Allow that for this loop?")):
        raise Blocked(refusal)


def record(folder: StateDir, grants: dict[str, Grant]) -> None:
    if grants != granted(folder):
        private(folder.path)
        files.save(folder / FILE, _Grants(grants))


def require(loop: LoopConfig, folder: StateDir, ask: Ask | None, now: float) -> None:
    if vendors := second_vendors(loop):
        record(folder, _gather(vendors, loop, granted(folder), ask, now))


def require_for(role: Role, loop: LoopConfig, folder: StateDir, ask: Ask | None, now: float) -> Grant:
    """For a role with `sends`. It is asked for once the prompt is redacted, so that any leak is known by then."""
    grants = _gather({member(role): [role]}, loop, granted(folder), ask, now)
    record(folder, grants)
    return grants[member(role)]
