"""What a firing tells the user. It sends an alert only when something has changed, so each is worth reading.

A message is queued on disk before the snapshot records the event, and is sent afterwards. After a crash in between,
the next firing comes to the same result, and finds the message queued.
"""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from loopcron.alerts import FLAGS, outbox, targets
from loopcron.alerts.dispatcher import Dispatcher, Wake
from loopcron.alerts.outbox import Kind, Message, Outbox, Trouble
from loopcron.diagnostics import explain
from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.events import Exit
from loopcron.extensions import last_provider, workspace_provider
from loopcron.loop import LoopConfig, name_of
from loopcron.outcomes import POSTPONED
from loopcron.redact.redactor import Redactor
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.runtime.extension import Delivery
from loopcron.state.snapshot import EntryEnd, Snapshot
from loopcron.util.failure_signature import digest, for_alert
from loopcron.util.log import debug, ignoring
from loopcron.util.text import clip, naming, one_line, printable
from loopcron.util.times import local, zone_named
from loopcron.workspace import losses

LAST_TRIES = 6
"""How often an entry that is over tries a message before it removes itself."""
_MOST_PENDING = 20
_BODY_SIZE = 3_000
_NEEDS_A_PERSON = ("waiting", "budget", "ended", "clock")
_OUT_OF_ROUNDS = ("rounds", "stalled")
"""These two differ only in which limit was reached first."""


class Notifier:
    def __init__(self, wake: Wake, entry: Entry | None, load: Callable[[], LoopConfig] | None = None) -> None:
        """`entry` is None where it cannot be read. Only a firing that holds the loop's lock can `load` it."""
        self._wake = wake
        self._folder = wake.folder
        self._entry = entry
        self._load = load
        self._name = one_line(printable(name_of(Path(entry.loop))), 60) if entry else f"entry {wake.folder.id}"
        self._loop: LoopConfig | None = None
        self._before_run: Outbox | None = None

    @cached_property
    def _box(self) -> Outbox:
        box = outbox.load(self._folder)
        entry = self._entry
        if entry and box.entry not in (0, entry.created):
            return Outbox(entry.created, None, [m for m in box.pending if m.kind == "result"], box.delivered)
        return box._replace(entry=entry.created) if entry else box

    @cached_property
    def _targets(self) -> targets.Targets:
        return targets.remembered(self._folder)

    def loaded(self, loop: LoopConfig) -> None:
        """A run has read its loop file. The first time, that is its start."""
        first = self._loop is None
        self._loop = loop
        self._targets = targets.remember(self._folder, loop)
        if not first:
            return
        if self._entry and self._entry.backend in ("systemd", "launchd"):
            from loopcron.alerts import watchdog

            with ignoring(OSError):  # the run matters more
                watchdog.post(self._entry.command, self)
        if ping := self._targets.ping:
            from loopcron.alerts import sending

            try:
                sending.ping(ping, self._wake.environ, "/start")
            except LoopcronError as problem:  # not tried again: by then it would be untrue
                self._wake.record_try(f"{self._name}: started", ping.label, str(problem))

    def ran(self, exit: Exit, state: Snapshot, context: RoundContext | None) -> None:
        """A later call takes the place of an earlier one, since saving an outcome can fail and so change it."""
        self._box = self._before_run = self._before_run or self._box
        after_failure = self._box.trouble and self._box.trouble.kind in ("error", "budget")
        if exit.outcome == "met":
            assert context
            self._met(exit, context)
        elif exit.outcome in _OUT_OF_ROUNDS and not exit.rounds and after_failure:
            self._ping("ping-fail", exit.outcome, exit.reason)  # what used up the allowance is still the trouble
        elif exit.outcome not in POSTPONED:
            self._trouble(exit.outcome, exit.why.verdict_first(), _signature(exit, state))
        if self._lost:
            text = self._body(losses.describe(self._lost))
            self._queue(Message("warning", f"{self._name}: files deleted", text, digest(text), []))
        if self._box != self._before_run and outbox.try_save(self._folder, self._box):
            losses.forget(self._folder)

    @cached_property
    def _lost(self) -> list[str]:
        return losses.untold(self._folder)

    def trouble(self, kind: str, text: str, *, like: str | None = None) -> None:
        """Report a failure, unless it is `like` the one reported last. By default its text decides that."""
        self._trouble(kind, text, f"{kind} {for_alert(text) if like is None else like}")
        outbox.try_save(self._folder, self._box)

    def failure(self, problem: Exception) -> Exit:
        """Report what kept a firing from running."""
        error = explain(problem)
        self.trouble(error.outcome, str(error))
        return Exit.of(error.outcome, error.why)

    def ending(self, end: EntryEnd) -> None:
        """An entry that has settled has done as it was asked. Any other end is reported."""
        if end.unmet:
            text = f"The entry {end.text}, and is removed.\n\n`loopcron status` shows the last verdict."
            self.trouble("ended", text)
        elif not end.settled:
            text = f"The entry {end.text}, and is removed. `loopcron add` schedules the loop again."
            self._trouble("ended", text, "ended", ping=False)
            outbox.try_save(self._folder, self._box)

    @property
    def lingers(self) -> bool:
        """Whether an entry that is over should stay for another wake."""
        return any(message.tries < LAST_TRIES for message in self._box.pending)

    def send(self) -> None:
        """Try what is pending, if its time has come."""
        if not self._box.pending:
            # A flag beside a damaged outbox, or an earlier entry's, would keep every wake from being idle.
            if (self._folder.home / FLAGS / self._folder.id).exists() and outbox.load(self._folder) != self._box:
                outbox.try_save(self._folder, self._box)
            return
        if self._box.tried_at <= self._wake.clock() < self._box.retry_at:
            return
        if self._load and not self._loop:  # an address may have been corrected
            with ignoring(OSError, LoopcronError):
                self._loop = self._load()
                self._targets = targets.remember(self._folder, self._loop)
        delivery = last_provider(self._folder).undelivered(self._folder) if self._deliveries else None
        self._box = Dispatcher(self._wake, self._targets).deliver(self._box, partial(self._retry, delivery))
        lost = [message for message in self._deliveries if message.tries >= LAST_TRIES]
        if delivery and lost:
            self._box = self._box._replace(pending=[message for message in self._box.pending if message not in lost])
            self.trouble(delivery.failure, f"{lost[0].problem} {delivery.advice}")
            self.send()

    @property
    def _deliveries(self) -> list[Message]:
        return [message for message in self._box.pending if message.kind == "push"]

    def _retry(self, delivery: Delivery | None, message: Message) -> str:
        """Why it failed, if it did. With no `delivery`, a run has made it meanwhile."""
        if not delivery:
            return ""
        problem = ""
        try:
            if not self._load:
                raise LoopcronError("The firing could not take its loop.")
            run = RunContext.create(self._folder, self._wake.environ, stop=self._wake.stop)
            delivery.retry(run.context_for(self._load()))
        except Exception as error:
            problem = str(explain(error))
        self._wake.record_try(message.title, delivery.to, problem)
        return problem

    def _met(self, exit: Exit, context: RoundContext) -> None:
        delivery = workspace_provider(context).undelivered(self._folder)
        if delivery and not self._deliveries:
            self._queue(Message("push", f"{self._name}: {delivery.what}", "", "push", []))
        try:
            result = self._result(context)
        except Exception as problem:
            text = str(explain(problem))
            self._trouble("not delivered", text, for_alert(text))
            return
        if trouble := self._box.trouble:
            self._box = self._box._replace(trouble=None)
            body = self._body(f"The trouble since {self._when(trouble.since)} ({trouble.kind}) is over. {exit.reason}")
            self._queue(Message("success", f"{self._name}: met again", body, "met again", []))
        if result:
            self._box = self._box._replace(delivered=result.key)
            self._queue(result)
        self._ping("ping", "met", "")

    def _result(self, context: RoundContext) -> Message | None:
        """None if it has been delivered, or if it is empty, which is how a chore says that it has nothing to tell."""
        if not (self._loop and self._loop.notify.deliver):
            return None
        from loopcron.alerts import deliverable

        # The context's workspace is where the work happened, which may not be the one in the loop's file.
        found = deliverable.read(context.loop.workspace, deliverable.name_of(self._loop, context.run.due))
        if found.digest == self._box.delivered or not found.data.strip():
            return None
        text = found.text(context)
        return Message("result", one_line(printable(f"{self._name}: {found.name}")), text, found.digest, [])

    def _trouble(self, kind: str, text: str, like: str, *, ping: bool = True) -> None:
        standing = self._box.trouble
        hash = digest(like)
        now = self._wake.clock()
        if standing and standing.signature == hash:
            debug("no alert: the same trouble (%s) was reported before", kind)
        else:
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
            self._wake.record_try(dropped.title, "", f"Given up for newer ones. {dropped.problem}")
        self._box = self._box._replace(pending=pending[-_MOST_PENDING:], retry_at=0)

    def _body(self, text: str) -> str:
        """A message may arrive days late, and on a phone, so it says when and what it is about."""
        about = f"\n\n{self._when(self._wake.clock())}, entry {self._folder.id}" if self._targets.urls else ""
        return naming(self._redact(text), self._folder.id) + about

    def _when(self, instant: float) -> str:
        zone = None
        with ignoring(LoopcronError):
            zone = zone_named(self._entry.timezone if self._entry else None)
        return f"{local(instant, zone):%a %Y-%m-%d %H:%M %Z}"

    def _redact(self, text: str) -> str:
        """The addresses are learned from the targets, which are there even if the loop cannot be read."""
        redactor = Redactor.for_loop(self._loop, self._wake.environ) if self._loop else Redactor()
        redactor.learn_variables(self._wake.environ, ())
        for target in self._targets.all:
            redactor.learn_address(target.key, target.written)
            with ignoring(LoopcronError):
                redactor.learn_address(target.key, target.address(self._wake.environ))
        return printable(clip(redactor(text), _BODY_SIZE))


def _signature(exit: Exit, state: Snapshot) -> str:
    """A judge words the same complaint anew each time, so only what commands printed tells unmet goals apart."""
    if exit.outcome in _OUT_OF_ROUNDS:
        by_checks = state.verdicts and state.verdicts[-1].by == "checks"
        return "unmet " + (for_alert(exit.why.verdict) if by_checks else "")
    if exit.outcome in ("impossible", "budget"):
        return exit.outcome
    if exit.outcome == "waiting":  # the same question about new work is a new question
        return f"waiting {state.rounds_total} {for_alert(exit.reason)}"
    return f"{exit.outcome} {for_alert(exit.reason)}"
