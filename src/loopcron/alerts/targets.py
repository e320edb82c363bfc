"""Where alerts go. The last good addresses are kept with the state, for the day that the loop file cannot be read."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import VARIABLE, LoopConfig, Notify
from loopcron.state import files
from loopcron.state.entries import TARGETS_FILE
from loopcron.state.home import StateDir
from loopcron.util.log import ignoring


class Target(NamedTuple):
    key: str
    """Its place in the loop file."""
    written: str

    @property
    def label(self) -> str:
        """All that is ever shown of it."""
        hint = re.match(r"[a-zA-Z][a-zA-Z0-9]*(?=://)", self.written) or re.fullmatch(VARIABLE, self.written)
        return f"{self.key} ({hint[0]})" if hint else self.key

    def address(self, environ: Mapping[str, str]) -> str:
        """A value within `user:password@` is escaped so that it stays there. Elsewhere it may be a whole URL."""
        login = re.match(r"\w+://[^/?]*@", self.written)

        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if not (text := environ.get(name, "").strip()):
                raise Blocked(f"{self.key} needs the variable {name}. Export it, then run `loopcron env set {name}`.")
            if login and match.start() < login.end():
                return re.sub(r"[@/?# ]", lambda odd: f"%{ord(odd[0]):02X}", text)
            return text

        return re.sub(VARIABLE, value, self.written)


class Targets(NamedTuple):
    urls: list[Target]
    ping: Target | None

    @property
    def all(self) -> list[Target]:
        return [*self.urls, self.ping] if self.ping else self.urls


def of(notify: Notify) -> Targets:
    urls = [Target(f"notify.urls[{number}]", url) for number, url in enumerate(notify.urls, 1)]
    return Targets(urls, Target("notify.ping", notify.ping) if notify.ping else None)


def remembered(folder: StateDir) -> Targets:
    with ignoring(OSError, LoopcronError):
        if targets := files.load_hint(folder / TARGETS_FILE, Targets):
            return targets
    return Targets([], None)


def remember(folder: StateDir, loop: LoopConfig) -> Targets:
    """Raises Waiting if a worker has changed the loop file, as it could then choose who is told."""
    targets = of(loop.notify)
    if targets != remembered(folder):
        from loopcron.workspace import guard

        guard.review_others(folder, loop)
        guard.require_approved(folder)
        with ignoring(OSError):  # the caller has them all the same
            files.save(folder / TARGETS_FILE, targets)
    return targets
