"""Getting an outbox's messages out. Each address gets each message once, and in order."""

import contextlib
import os
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple

from loopcron.alerts import outbox
from loopcron.alerts.outbox import Message, Outbox
from loopcron.alerts.targets import Target, Targets
from loopcron.diagnostics import explain
from loopcron.state import history
from loopcron.state.home import StateDir
from loopcron.util.failure_signature import digest
from loopcron.util.log import debug, ignoring
from loopcron.util.stop import Stop
from loopcron.util.text import printable
from loopcron.util.times import HOUR, MINUTE, iso

MOST_TRIES = 20
"""With the waits between them, about three days."""
_LONGEST_WAIT = 6 * HOUR
_EARLY = 30
"""A scheduler starts each wake a little sooner or later."""
_OUTPUT = Target("the firing's output", "")


class Wake(NamedTuple):
    """What is fixed for one start of loopcron by the scheduler."""

    folder: StateDir
    environ: Mapping[str, str]
    """The variables that are kept for the entry."""
    stop: Stop
    clock: Callable[[], float]

    def record_try(self, about: str, to: str, problem: str) -> None:
        line = {"kind": "alert", "started": iso(self.clock()), "about": about, "to": to, "sent": not problem}
        history.record(self.folder, {**line, "reason": problem.removeprefix(f"{to}: ")})


class Dispatcher:
    def __init__(self, wake: Wake, targets: Targets) -> None:
        self._wake = wake
        self._folder = wake.folder
        self._targets = targets
        self._down: dict[tuple[Target, bool], str] = {}
        """Why each address has failed. Results go apart, so one that a service refuses holds up no alert."""

    def deliver(self, box: Outbox, retry_delivery: Callable[[Message], str]) -> Outbox:
        """The try is counted before it is made, so a send that kills us is not made for ever."""
        now = self._wake.clock()
        wait = min(MINUTE * 2 ** min(message.tries for message in box.pending), _LONGEST_WAIT) - _EARLY
        pending = [message._replace(tries=message.tries + 1) for message in box.pending]
        self._box = box._replace(pending=pending, tried_at=now, retry_at=now + wait)
        self._durable = outbox.try_save(self._folder, self._box)
        for index, message in enumerate(pending):
            debug("try %d of %s", message.tries, message.title)
            if message.tries > MOST_TRIES:
                self._wake.record_try(message.title, "", f"Given up after {MOST_TRIES} tries. {message.problem}")
            elif message.kind == "push":
                pending[index] = message._replace(problem=retry_delivery(message))
            else:
                self._try(index)
        box = self._box._replace(pending=[each for each in pending if each.problem and each.tries <= MOST_TRIES])
        outbox.try_save(self._folder, box)
        return box

    def _lacking(self, message: Message) -> list[Target]:
        """By the addresses as they are now, so that correcting one gets it what it has missed."""
        wanted = [self._targets.ping] if message.is_ping else self._targets.urls or [_OUTPUT]
        distinct = {digest(target.written): target for target in wanted if target}
        return [target for hash, target in distinct.items() if hash not in message.reached]

    def _try(self, index: int) -> None:
        pending = self._box.pending
        message = pending[index]
        problems = []
        for target in self._lacking(message):
            if problem := self._send(target, message):
                problems.append(problem)
            else:
                pending[index] = message = message._replace(reached=[*message.reached, digest(target.written)])
                outbox.try_save(self._folder, self._box)
        pending[index] = message._replace(problem=" ".join(problems))
        if problems and not message.is_ping and message.tries == 1:  # cron's mail may get through
            text = f"{message.title}. " + ("" if message.kind == "result" else f"{message.body}\n")
            note = f"{text}This could not be sent, and will be tried again. {' '.join(problems)}"
            self._send(_OUTPUT, message._replace(body=note, title=""))

    def _send(self, target: Target, message: Message) -> str:
        """Why it failed, if it did."""
        lane = target, message.kind == "result"
        if lane in self._down:
            return self._down[lane]
        if not self._durable and not message.is_ping and self._sent_today(target, message):
            return ""
        problem = ""
        if target is _OUTPUT:
            with ignoring(OSError):
                text = f"{message.title}. {message.body}" if message.title else message.body
                print(f"loopcron: {printable(text)}", flush=True)
        else:
            from loopcron.alerts import sending

            try:
                sending.send(target, message, self._wake.environ, self._folder)
            except Exception as error:
                problem = self._down[lane] = str(explain(error))
            if problem or not message.is_ping:
                self._wake.record_try(message.title, target.label, problem)
        if not self._durable and not problem:
            with ignoring(OSError):  # then it is sent again, which is better than never
                self._marker(target, message).touch(0o600, exist_ok=False)
        return problem

    def _sent_today(self, target: Target, message: Message) -> bool:
        with contextlib.suppress(OSError):
            return self._marker(target, message).lstat().st_uid == self._folder.path.stat().st_uid
        return False

    def _marker(self, target: Target, message: Message) -> Path:
        """Where the state folder cannot be written, an empty file limits each alert to once a day."""
        name = digest(f"{self._folder.path} {target.key} {message.key}")
        scratch = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
        return Path(scratch, f"loopcron-told-{date.today()}-{name}")
