"""What a firing tells the user. It speaks only when something has changed, so every message is worth reading.

News is queued on disk before the snapshot says that it happened, and is sent afterwards. After a crash in between,
the next firing comes to the same news, and finds it queued.
"""

import contextlib
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loopcron.alerts import FLAGS, dedup, outbox, targets
from loopcron.alerts.dispatcher import Dispatcher, digest, record
from loopcron.alerts.outbox import Kind, Message, Outbox, Trouble
from loopcron.entry import Entry
from loopcron.errors import LoopcronError, explain
from loopcron.events import Exit
from loopcron.loop import LoopConfig, name_of
from loopcron.outcomes import POSTPONED
from loopcron.redact.redactor import Redactor
from loopcron.state import entries
from loopcron.state.home import StateDir
from loopcron.state.snapshot import EntryEnd, Snapshot
from loopcron.util.text import clip, naming, one_line, printable
from loopcron.util.times import local, zone_named

if TYPE_CHECKING:
    from loopcron.runtime.context import RoundContext

LAST_TRIES = 6
"""How often an entry that is over tries a message before it removes itself."""
_MOST_PENDING = 20
_BODY_SIZE = 3_000
_NEEDS_A_PERSON = ("waiting", "budget", "ended", "clock")


class LoopAccess(NamedTuple):
    """What only a firing that holds the loop can do."""

    load: Callable[[], LoopConfig]
    push: Callable[[], None]


def _cannot_push() -> None:
    raise LoopcronError("The firing could not take its loop.")


class Notifier:
    def __init__(
        self, folder: StateDir, entry: Entry | None, clock: Callable[[], float], owner: LoopAccess | None = None
    ) -> None:
        """`entry` is None where it cannot be read."""
        self._owner = owner
        self._folder, self._entry, self._clock = folder, entry, clock
        self._name = one_line(printable(name_of(Path(entry.loop))), 60) if entry else f"entry {folder.id}"
        self._loop: LoopConfig | None = None
        self._before_run: Outbox | None = None

    @cached_property
    def _box(self) -> Outbox:
        box, entry = outbox.load(self._folder), self._entry
        if entry and box.entry not in (0, entry.created):
            return Outbox(entry.created, None, [m for m in box.pending if m.kind == "result"], box.delivered)
        return box._replace(entry=entry.created) if entry else box

    @cached_property
    def _targets(self) -> targets.Targets:
        return targets.remembered(self._folder)

    @cached_property
    def _environ(self) -> Mapping[str, str]:
        with contextlib.suppress(OSError, LoopcronError):
            if kept := entries.variables(self._folder):
                os.environ.update(kept)  # proxies and certificates are read from there
                return kept
        return {}

    def loaded(self, loop: LoopConfig) -> None:
        """A run has read its loop file. The first time, that is its start."""
        first, self._loop = self._loop is None, loop
        self._targets = targets.remember(self._folder, loop)
        if first:
            self._started()

    def _started(self) -> None:
        if self._entry and self._entry.backend in ("systemd", "launchd"):
            from loopcron.alerts import watchdog

            with contextlib.suppress(OSError):  # the run matters more
                watchdog.post(self._entry.command, self)
        if ping := self._targets.ping:
            from loopcron.alerts import sending

            try:
                sending.ping(ping, self._environ, "/start")
            except LoopcronError as problem:  # not tried again: by then it would be untrue
                record(self._folder, self._clock(), f"{self._name}: started", ping.label, str(problem))

    def ran(self, exit: Exit, state: Snapshot, context: "RoundContext | None") -> None:
        """A later call takes the place of an earlier one, since saving an outcome can fail and so change it."""
        self._box = self._before_run = self._before_run or self._box
        standing = self._box.trouble
        if exit.outcome == "met":
            assert context
            self._met(exit, context)
        elif (
            exit.outcome in dedup.OUT_OF_ROUNDS
            and not exit.rounds
            and standing
            and standing.kind in ("error", "budget")
        ):
            self._ping("ping-fail", exit.outcome, exit.reason)  # what used up the allowance is still the trouble
        elif exit.outcome not in POSTPONED:
            self._trouble(exit.outcome, exit.why.verdict_first(), dedup.of_exit(exit, state))
        if self._box != self._before_run:
            self._save()

    def trouble(self, kind: str, text: str, *, like: str | None = None) -> None:
        """Report a failure, unless it is `like` the one reported last. By default its text decides that."""
        self._trouble(kind, text, f"{kind} {dedup.of_text(text) if like is None else like}")
        self._save()

    def failure(self, problem: Exception) -> Exit:
        """Report what kept a firing from running."""
        error = explain(problem)
        self.trouble(error.outcome, str(error))
        return Exit.of(error.outcome, error.why)

    def ending(self, end: EntryEnd) -> None:
        """An entry that has settled has done as it was asked. Any other end is news."""
        if end.unmet:
            text = f"The entry {end.text}, and is removed.\n\n`loopcron status` shows the last verdict."
            self.trouble("ended", text)
        elif not end.settled:
            text = f"The entry {end.text}, and is removed. `loopcron add` schedules the loop again."
            self._trouble("ended", text, "ended", ping=False)
            self._save()

    @property
    def lingers(self) -> bool:
        """Whether an entry that is over should stay for another wake."""
        return any(message.tries < LAST_TRIES for message in self._box.pending)

    def send(self) -> None:
        """Try what is pending, if its time has come."""
        if not self._box.pending:
            # A flag beside a damaged outbox, or an earlier entry's, would keep every wake from being idle.
            if (self._folder.home / FLAGS / self._folder.id).exists() and outbox.load(self._folder) != self._box:
                self._save()
            return
        if self._box.tried_at <= self._clock() < self._box.retry_at:
            return
        if self._owner and not self._loop:  # an address may have been corrected
            with contextlib.suppress(OSError, LoopcronError):
                self._targets = targets.remember(self._folder, self._owner.load())
        push = self._owner.push if self._owner else _cannot_push
        self._box = Dispatcher(self._folder, self._targets, self._environ, self._clock, push).deliver(self._box)
        if lost := [message for message in self._box.pending if message.kind == "push" and message.tries >= LAST_TRIES]:
            self._box = self._box._replace(pending=[message for message in self._box.pending if message not in lost])
            self.trouble(
                "not pushed", f"{lost[0].problem} The commit is on the local branch. `loopcron run` pushes it."
            )
            self.send()

    def _met(self, exit: Exit, context: "RoundContext") -> None:
        if context.loop.git:
            self._owe_push()
        try:
            result = self._result(context)
        except Exception as problem:
            text = str(explain(problem))
            return self._trouble("not delivered", text, dedup.of_text(text))
        if trouble := self._box.trouble:
            self._box = self._box._replace(trouble=None)
            body = self._body(f"The trouble since {self._when(trouble.since)} ({trouble.kind}) is over. {exit.reason}")
            self._queue(Message("success", f"{self._name}: met again", body, "met again", []))
        if result:
            self._box = self._box._replace(delivered=result.key)
            self._queue(result)
        self._ping("ping", "met", "")

    def _owe_push(self) -> None:
        from loopcron.extensions.git.record import UNPUSHED_FILE

        if (self._folder / UNPUSHED_FILE).exists() and all(message.kind != "push" for message in self._box.pending):
            self._queue(Message("push", f"{self._name}: its commit", "", "push", []))

    def _result(self, context: "RoundContext") -> Message | None:
        """None if it has been delivered, or if it is empty, which is how a chore says that it has nothing to tell."""
        if not (self._loop and self._loop.notify.deliver):
            return None
        from loopcron.alerts import deliverable

        found = deliverable.read(
            context.loop.workspace, deliverable.name_of(self._loop, context.run.due)
        )  # with [git], a worktree
        if found.digest == self._box.delivered or not found.data.strip():
            return None
        text = found.text(context)
        return Message("result", one_line(printable(f"{self._name}: {found.name}")), text, found.digest, [])

    def _trouble(self, kind: str, text: str, like: str, *, ping: bool = True) -> None:
        standing, hash, now = self._box.trouble, digest(like), self._clock()
        if not standing or standing.signature != hash:
            headline = one_line(self._redact(text.partition("\n\n")[0]))
            standing = Trouble(kind, hash, headline, standing.since if standing else now, now)
            level: Kind = "warning" if kind in _NEEDS_A_PERSON else "failure"
            self._queue(Message(level, f"{self._name}: {kind}", self._body(text), hash, []))
        self._box = self._box._replace(trouble=standing._replace(latest=now))
        if ping:
            self._ping("ping-fail", kind, text)

    def _ping(self, kind: Kind, outcome: str, text: str) -> None:
        """Every outcome is signalled, changed or not, and only the latest is worth another try."""
        if self._targets.ping:
            self._box = self._box._replace(pending=[message for message in self._box.pending if not message.is_ping])
            self._queue(Message(kind, f"{self._name}: {outcome}", self._redact(text), kind, []))

    def _queue(self, message: Message) -> None:
        pending = [*self._box.pending, message]
        for dropped in pending[:-_MOST_PENDING]:
            record(self._folder, self._clock(), dropped.title, "", f"Given up for newer ones. {dropped.problem}")
        self._box = self._box._replace(pending=pending[-_MOST_PENDING:], retry_at=0)

    def _body(self, text: str) -> str:
        """A message may arrive days late, and on a phone, so it says when and what it is about."""
        about = f"\n\n{self._when(self._clock())}, entry {self._folder.id}" if self._targets.urls else ""
        return naming(self._redact(text), self._folder.id) + about

    def _when(self, instant: float) -> str:
        zone = None
        with contextlib.suppress(LoopcronError):
            zone = zone_named(self._entry.timezone if self._entry else None)
        return f"{local(instant, zone):%a %Y-%m-%d %H:%M %Z}"

    def _redact(self, text: str) -> str:
        redactor = Redactor()
        redactor.learn_variables(self._environ, ())
        for target in self._targets.all:
            redactor.learn_address(target.key, target.written)
            with contextlib.suppress(LoopcronError):
                redactor.learn_address(target.key, target.address(self._environ))
        return printable(clip(redactor(text), _BODY_SIZE))

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # it is sent from memory all the same
            outbox.save(self._folder, self._box)
