"""One try at reaching one address, through Apprise or healthchecks.io's protocol. Both are imported only for that."""

import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from loopcron.alerts.outbox import Message
from loopcron.alerts.targets import Target, Targets
from loopcron.errors import Blocked, LoopcronError
from loopcron.redact.redactor import Redactor
from loopcron.state.entries import LOGINS
from loopcron.state.home import StateDir
from loopcron.util.log import debug
from loopcron.util.text import one_line

if TYPE_CHECKING:
    from apprise import NotifyBase

SEND_WITHIN = 30.0
PING_WITHIN = 10.0
_MOST_PARTS = 4
_VERBATIM = r"(?i)(?:mailto|json|form|xml)s?://"
"""Mail and plain webhooks take a text of any length, and obey nothing in it."""
_LIVE_IN_CHAT = r"(?<!\w)@(?=[\w&!])|@(?=everyone|here)|<(?=[!#]|\w+:)|\](?=\()"
"""Mentions, and links that hide their address. Apprise passes these on even as plain text, and chats obey them."""


def validate(targets: Targets, environ: Mapping[str, str]) -> None:
    """Raise if an address could never work. Sends nothing."""
    for target in targets.urls:
        _service(target, target.address(environ))
    if targets.ping:
        _ping_url(targets.ping, environ, "")


def send(target: Target, message: Message, environ: Mapping[str, str], folder: StateDir) -> None:
    """Raises LoopcronError, whose text never holds the address."""
    if message.is_ping:
        ping(target, environ, "/fail" if message.kind == "ping-fail" else "", f"{message.title}\n{message.body}")
        return
    address = target.address(environ)
    service = _service(target, address, folder / LOGINS if folder.path.is_dir() else None)
    import apprise

    if "rto=" not in address:  # after Apprise's four seconds, a slow service would get the message at every retry
        service.socket_read_timeout = SEND_WITHIN
    title, body = message.title, message.body
    if not re.match(_VERBATIM, address):
        title, body = (re.sub(_LIVE_IN_CHAT, "\\g<0>\u200b", text) for text in (title, body))
        if "overflow=" not in address:  # by default Apprise leaves it to the service to refuse a long text
            service.overflow_mode = apprise.OverflowMode.SPLIT
            room = service.body_maxlen * (_MOST_PARTS if message.kind == "result" else 1) * 9 // 10 - len(title)
            body = body if len(body) <= room else f"{body[: max(room - 10, 50)]} [cut]"
    kind = apprise.NotifyType("info" if message.kind == "result" else message.kind)
    with apprise.Apprise(service).notify(body, title, kind, apprise.NotifyFormat.TEXT, timeout=SEND_WITHIN) as result:
        if result:
            return
        said = "no answer in time" if result.timeout_count else next((log.message for log in result.logs()), "refused")
    raise LoopcronError(f"{target.label}: {_without(address, said)}")


def ping(target: Target, environ: Mapping[str, str], signal: Literal["", "/start", "/fail"], text: str = "") -> None:
    url = _ping_url(target, environ, signal)
    problem = "no answer in time"

    def post() -> None:
        nonlocal problem
        import httpx2

        try:
            reply = httpx2.post(url, content=text.encode(), timeout=PING_WITHIN, follow_redirects=True)
        except Exception as error:
            problem = str(error) or type(error).__name__
        else:
            # By its UUID, a check that does not exist is answered 200 "OK (not found)".
            ignored = re.match(r"OK \((.*)\)", reply.text)
            remark = ignored[1] if ignored else ""
            problem = remark if reply.is_success else f"HTTP {reply.status_code}"

    debug("pinging %s %s", target.label, signal)
    # The client's own timeouts start anew with every byte, and do not cover looking up the name.
    posting = threading.Thread(target=post, daemon=True)
    posting.start()
    posting.join(PING_WITHIN)
    if problem:
        raise LoopcronError(f"{target.label}: {_without(url, problem)}")


def _service(target: Target, address: str, store: Path | None = None) -> "NotifyBase":
    try:
        import apprise
    except ImportError:
        from loopcron.util.installation import command_for

        raise Blocked(f"notify.urls needs Apprise. Install it: `{command_for('notify')}`") from None
    if re.search(r"[\s,]\w+://", address):  # Apprise would send the second to the first, as part of its path
        raise LoopcronError(f"{target.label} holds several addresses. Give each its own place in the list.")
    asset = apprise.AppriseAsset(
        app_id="loopcron",
        app_desc="loopcron",
        image_url_mask="",
        image_url_logo="",
        storage_path=str(store) if store else None,
        storage_mode=apprise.PersistentStoreMode.FLUSH,  # by default it is written by a finalizer, which may never run
    )
    service = apprise.Apprise.instantiate(address, asset)
    if service is not None:
        return service
    hint = " For a plain webhook, write json:// or jsons:// in place of http." if address.startswith("http") else ""
    fix = "`apprise --details` shows each service's."
    raise LoopcronError(f"{target.label} is not an address that Apprise can use.{hint} {fix}")


def _ping_url(target: Target, environ: Mapping[str, str], signal: str) -> str:
    try:
        parts = urlsplit(target.address(environ))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/") + signal if signal else parts.path).geturl()
    except ValueError:
        pass
    raise LoopcronError(f"{target.key} must be an http or https address, such as https://hc-ping.com/UUID.")


def _without(address: str, said: str) -> str:
    """What a library said, without any part of the address that might be a secret, however short."""
    redactor = Redactor()
    redactor.learn_address("address", address)
    parts = sorted(set(re.findall(r"[^/:@?&=#]{4,}", address.partition("://")[2])), key=len, reverse=True)
    said = re.sub("|".join(map(re.escape, parts)), "[address]", said) if parts else said
    return one_line(redactor(said), 200).rstrip(".") + "."
