"""The round loop: gate, worker, gate, until a verdict settles the loop or a limit ends the attempt."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from loopcron.agents import AgentDriver, Handoff, evidence, prompts
from loopcron.engine import cursor
from loopcron.engine.protection import protect
from loopcron.engine.strategy import Ending, RunStrategy
from loopcron.entry import Pause, Until
from loopcron.errors import LoopcronError, Yielded, explain
from loopcron.events import Defined, HandedOff, Judged, Notice, RoundStarted, StageStarted, Verdict
from loopcron.gate import consent, person
from loopcron.loop import LoopConfig, Role, Stage
from loopcron.runtime.budget import Budget
from loopcron.runtime.callbacks import with_prompts
from loopcron.runtime.context import Context
from loopcron.state import definitions, entries, snapshot
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import count, one_line
from loopcron.workspace import guard
from loopcron.workspace.undo_store import UndoStore


class RunOptions(NamedTuple):
    max_rounds: int | None = None
    fresh: bool = False
    rejudge: bool = False
    until: Until | None = None
    """Set for a firing."""
    ask: Callable[[str], bool] | None = None
    """Puts a yes-or-no question to the person who started the run, if there is one."""
    listen: Callable[[str], str | None] | None = None
    """Puts an open question to that person. None: no answer came."""


class Engine:
    def __init__(
        self, run: str, load: Callable[[], LoopConfig], context: Context, state: Snapshot, options: RunOptions
    ) -> None:
        self._run, self._load, self._context, self._state, self._options = run, load, context, state, options
        self._folder = context.folder
        self._store = UndoStore(context.folder)
        self._defined: LoopConfig | None = None
        """The loop as it was last written to the run's log."""
        self._ready_for: tuple[Role, ...] = ()
        """The roles whose agents have been found able to work."""
        self.budget = Budget(state, context.loop.limits, self._save, context.clock)
        self.rounds = 0
        """How many rounds this run has used up."""
        context.before_spending, context.listen = self._before_spending, options.listen
        context.ask = cache(options.ask) if options.ask else None  # a no is not asked again for each judge
        strategy = context.loop.strategy.value if context.loop.strategy else RunStrategy
        self._strategy: RunStrategy = strategy(context, state, self.budget)

    def run(self) -> Ending:
        with self._context.cleanup:
            return self._strategy.around(self._rounds)

    def _rounds(self) -> Ending:
        self._resume()
        gated_again = False
        while True:
            verdict = self._gate()
            if verdict.ok and self._next_stage():
                continue
            if verdict.ok:
                return "met", verdict.reason
            if verdict.impossible:
                return "impossible", verdict.reason
            if ending := self._held():
                return ending
            judged = self._place()
            self._reopen_if_settled()
            self._reread()
            if self._place() != judged and not gated_again:
                # A new attempt starts at its own gate. Only once, or a check that rewrites a prompt would never end.
                gated_again = True
                self._announce_stage()
                continue
            self._renew_if_spent()
            if ending := self._limit():
                outcome, reason = ending
                return outcome, f"{reason} Last verdict: {verdict.reason}"
            self._round(verdict)
            self._reread()
            gated_again = False

    # Attempts, and the user's edits

    def _resume(self) -> None:
        context, state, options = self._context, self._state, self._options
        self._adopt(context.loop)
        if options.fresh:
            cursor.start_over(state, context.loop.bar, context.date, 0)
            state.report, state.unmet = None, 0
        else:
            self._renew_if_due()
        if options.fresh or options.rejudge:
            evidence.forget(self._folder)
        self._announce_stage()

    def _reopen_if_settled(self) -> None:
        if self._state.attempt.ended in cursor.SETTLED:
            self._context.emit(Notice("The goal no longer holds, so a new attempt starts."))
            cursor.reopen(self._state, self._context.date, self.budget.run_usd)

    def _renew_if_due(self) -> None:
        context, until = self._context, self._options.until
        if until and cursor.renews(self._state, until, context.due.timestamp(), context.date):
            cursor.renew(self._state, context.loop.bar, context.date)

    def _renew_if_spent(self) -> None:
        loop, state = self._context.loop, self._state
        if self._options.until:
            cursor.end_if_spent(state, loop.stages[state.attempt.stage], loop.limits, self._context.due.timestamp())
            self._renew_if_due()

    def _reread(self) -> None:
        """The user may edit the loop and its prompt files at any time. The worker may not."""
        guard.review(self._folder)
        loop = self._load()
        if loop.workspace != self._context.loop.workspace:
            raise Yielded("The loop's workspace changed. The next run works in the new one.")
        self._context.adopt(loop)
        self._adopt(loop)

    def _adopt(self, loop: LoopConfig) -> None:
        guard.review_others(self._folder, loop)
        if loop != self._defined:
            self._defined = loop
            redact = partial(self._context.redact, report=False)  # that the loop holds its own addresses is no catch
            self._context.emit(Defined(definitions.keep(self._folder, loop, redact)))
        self.budget.limits = loop.limits
        self._context.made = self._state.made
        if self._state.attempt.bar != loop.bar:
            if self._state.attempt.bar:
                self._context.emit(Notice("The goal, a prompt or a check changed, so a new attempt starts."))
            cursor.start_over(self._state, loop.bar, self._context.date, 0)
            self._state.unmet = 0

    # The gate, and what follows from its verdict

    def _place(self) -> tuple[str, int]:
        """Which gate the cursor is at."""
        return self._state.attempt.bar, self._state.attempt.stage

    def _stage(self, round: int, feedback: str = "") -> Stage:
        """The stage that the cursor is at, with its prompts as they read in this round."""
        context, attempt = self._context, self._state.attempt
        stage = context.loop.stages[attempt.stage]
        context.round, context.stage, context.notes, context.feedback = round, stage.name, attempt.notes, feedback
        return with_prompts(stage, context)

    def _gate(self) -> Verdict:
        context, state = self._context, self._state
        stage = self._stage(0 if state.attempt.ended in cursor.SETTLED else state.attempt.rounds)
        verdict, likeness = self._strategy.decide(stage)
        ruling = cursor.record_verdict(state, verdict, likeness, context.date, context.clock())
        if verdict.impossible:  # on disk before anyone is told, so that no crash lets a worker try again
            self._hold(verdict)
        context.emit(Judged(ruling.round, *verdict))
        return verdict

    def _hold(self, verdict: Verdict) -> None:
        if self._context.loop.on_impossible == "pause":
            pause = Pause(True, self._context.clock(), f"impossible: {one_line(verdict.reason)}", holds_worker=True)
            entries.set_pause(self._folder, pause)
            self._state.progress.note_waiting(True, pause.since)
            self._state.impossible_on = None  # the pause holds the worker instead, so that `resume` frees it at once
        self._save()

    def _next_stage(self) -> bool:
        if self._state.attempt.stage + 1 == len(self._context.loop.stages):
            return False
        cursor.next_stage(self._state)
        self._save()
        self._announce_stage()
        return True

    def _announce_stage(self) -> None:
        stages, at = self._context.loop.stages, self._state.attempt.stage
        if len(stages) > 1:
            self._context.emit(StageStarted(stages[at].name, at + 1, len(stages)))

    def _held(self) -> Ending | None:
        """What keeps a worker from starting, whatever allowance is left."""
        if (pause := entries.pause_of(self._folder)).holds_worker:
            return "impossible", f"No worker starts until you run `loopcron resume`. The goal was judged {pause.reason}"
        if self._state.impossible_on == self._context.date:
            return "impossible", "The goal was judged impossible, so no worker starts again today. `--fresh` overrides."
        if (asked := self._state.question) and asked.by == "worker":
            return "waiting", str(person.waiting(asked))
        return None

    def _limit(self) -> Ending | None:
        most = self._options.max_rounds
        self.budget.count_time()
        if ending := self._strategy.limit(self.rounds):
            return ending
        if most is not None and self.rounds >= most:
            return "yielded", f"Stopped after {count(self.rounds, 'round')}, as asked. The next run resumes."
        return None

    # One round

    def _round(self, verdict: Verdict) -> None:
        context, state = self._context, self._state
        stage = self._stage(state.attempt.rounds + 1, verdict.reason)
        worker = self._strategy.agent(stage.worker)
        context.work_ahead = True
        self._before_spending()
        self.budget.keep_for_judges(sum(self._strategy.agent(role).judging_cost() for role in stage.roles[1:]))
        given = self._given(stage)  # before the workspace is recorded, as its commands are no part of the work
        protect(self._run, stage.worker, context, state, self._store)
        prompt = self._recalled(stage) + given + self._task(stage, verdict)

        ended_before, replies_before = state.attempt.ended, self.budget.replies
        self._open_round(worker)
        context.emit(RoundStarted(state.attempt.rounds, context.loop.limits.rounds, stage.name))
        self._shorten_to_time_left()
        try:
            handoff = self._strategy.work(worker, prompt)
        except Exception as problem:
            error = explain(problem)
            counted = self._uses_up_round(error, worker)
            never_acted = worker.metered and self.budget.replies == replies_before
            if never_acted and not counted:
                cursor.withdraw_round(state, ended_before)
            else:
                self._hand_off(Handoff("", f"the run ended {error.outcome}"), counted=counted)
            guard.review(self._folder)
            raise
        self._hand_off(handoff, counted=not handoff.question)  # or the answer might find no round left

    def _given(self, stage: Stage) -> str:
        if not self._context.loop.context:
            return ""
        from loopcron.extensions import sources

        return sources.section(stage, self._context)

    def _recalled(self, stage: Stage) -> str:
        if not self._context.loop.knowledge:
            return ""
        from loopcron.extensions.knowledge import recall

        return recall.for_worker(self._context, stage)

    def _task(self, stage: Stage, verdict: Verdict) -> str:
        context, attempt, report = self._context, self._state.attempt, self._state.report
        reviews = report.reviews if report and attempt.rounds else None
        return prompts.for_worker(
            context.loop, stage, context.date, context.round, attempt.notes, verdict, reviews or ()
        )

    def _open_round(self, worker: AgentDriver) -> None:
        state, ended = self._state, self._state.attempt.ended
        cursor.open_round(state, self._run, self._context.due.timestamp() if self._options.until else 0)
        if not worker.metered:
            self.budget.note_unmetered()
        try:
            self._save()
        except Exception:
            cursor.withdraw_round(state, ended)
            raise
        self.budget.opening = False

    def _shorten_to_time_left(self) -> None:
        """A round ends with the attempt's time, if that comes first. Reading the loop again undoes this."""
        loop = self._context.loop
        timeout = min(loop.limits.timeout, self.budget.seconds_left())
        self._context.loop = loop._replace(limits=loop.limits._replace(timeout=timeout))

    def _uses_up_round(self, error: LoopcronError, worker: AgentDriver) -> bool:
        """Only the worker's own failure does: not a stop, a rate limit or a missing key."""
        if error.outcome in ("cancelled", "yielded") and not worker.metered and not self._context.stop.by_person:
            return cursor.count_cut(self._state)  # no dollar cap would end a worker that is cut every time
        return error.outcome == "error" and not error.wait

    def _hand_off(self, handoff: Handoff, *, counted: bool) -> None:
        context, state = self._context, self._state
        handoff = handoff._replace(note=context.redact(handoff.note))
        if context.loop.knowledge:
            from loopcron.extensions.knowledge import keeping

            keeping.after_round(context.loop.stages[state.attempt.stage].worker, handoff.note, context)
        changes = {context.redact_known(name): change for name, change in self._store.compare().items()}
        cursor.close_round(state, context.date, handoff, changes, counted=counted)
        if handoff.question:
            state.question = person.question("worker", context.redact(handoff.question, 2000), context, state, "")
        context.frozen = ()
        if counted:
            self.rounds += 1
        self._save()
        assert state.report
        if counted or state.report.changed:
            context.emit(HandedOff(context.round, state.report.note, handoff.cut, state.report.changes))

    # Used by both rounds and gates

    def _before_spending(self) -> None:
        """Buy nothing unless every agent can do its part: work that cannot be judged is wasted."""
        context = self._context
        if self._ready_for != context.loop.roles:
            for role in context.loop.roles:
                self._strategy.agent(role).ready()
            consent.require(context.loop, self._folder, context.ask, context.clock())
            if not self._ready_for:
                self._state.died += 1  # taken back when the run reaches an outcome
            self._ready_for = context.loop.roles
            self._save()
        if context.loop.servers and context.work_ahead:
            from loopcron.extensions import mcp

            mcp.connect(context.loop.servers, context)

    def _save(self) -> None:
        self.budget.count_time()
        snapshot.save(self._folder, self._state)
