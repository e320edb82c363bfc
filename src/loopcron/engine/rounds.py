"""The round loop: gate, worker, gate, until a verdict settles the loop or a limit ends the attempt."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from loopcron.agents import AgentDriver, Handoff, agent_for, evidence, prompts
from loopcron.diagnostics import explain
from loopcron.engine import cursor
from loopcron.engine.cursor import Occurrence
from loopcron.engine.strategy import RunStrategy
from loopcron.entry import Pause
from loopcron.errors import LoopcronError, Yielded
from loopcron.events import Defined, HandedOff, Judged, Notice, RoundStarted, StageStarted, Verdict
from loopcron.extensions import Extensions
from loopcron.gate import person
from loopcron.loop import LoopConfig, Role, Stage
from loopcron.outcomes import SETTLED, Cutoff, Ending, Explanation
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.runtime.extension import Start
from loopcron.state import definitions, entries, snapshot
from loopcron.state.snapshot import Snapshot
from loopcron.util import log
from loopcron.util.pycode import Code
from loopcron.util.text import count, one_line
from loopcron.workspace import guard

if TYPE_CHECKING:
    from loopcron.engine.protection import Protection


class RunOptions(NamedTuple):
    max_rounds: int | None = None
    fresh: bool = False
    rejudge: bool = False
    firing: Occurrence | None = None
    """None for a run by hand."""
    ask: Callable[[str], bool] | None = None
    """Puts a yes-or-no question to the person who started the run, if there is one."""
    listen: Callable[[str], str | None] | None = None
    """Puts an open question to that person. None: no answer came."""


class Engine:
    """A workspace provider calls `run`, once or more. It sees this class as `runtime.extension.Rounds`."""

    def __init__(
        self, run: RunContext, loop: LoopConfig, load: Callable[[], LoopConfig], state: Snapshot, options: RunOptions
    ) -> None:
        self.load = load
        self.state = state
        self.budget = Budget(state, loop.limits, self._save, run.clock)
        self.rounds = 0
        """How many rounds this run has used up."""
        self.ends_entry = options.firing is not None and options.firing.until == "settled"
        self._options = options
        self._folder = run.folder
        self._extensions = Extensions()
        self._logged: LoopConfig | None = None
        """The loop as it was last written to the run's log."""
        self._ready: tuple[Role, ...] = ()
        """The roles whose agents have been found able to work."""
        self.context = self._context_for(run, loop)
        """For the loop as it was last read."""

    def run(self, context: RoundContext, load: Callable[[], LoopConfig]) -> Ending:
        self.context = self._attached(context)
        strategy = context.loop.strategy.value if context.loop.strategy else RunStrategy
        self._strategy: RunStrategy = strategy(self.state, self.budget)
        with context.run.cleanup:
            ending = self._strategy.around(self.context, partial(self._rounds, load))
        return self._with_workers_reason(ending)

    def _with_workers_reason(self, ending: Ending) -> Ending:
        report = self.state.report
        if ending.outcome in ("met", "waiting") or not (report and report.gave_up and self.state.has_new_work):
            return ending
        summary = f'{ending.why.summary} The worker gave up: "{one_line(report.gave_up, 600)}"'
        return ending._replace(why=ending.why._replace(summary=summary))

    def _rounds(self, load: Callable[[], LoopConfig]) -> Ending:
        self._resume()
        if self.context.loop.setup:
            from loopcron.engine import setup

            self.context = setup.prepare(self.context, self.state)
        regated = False
        while True:
            verdict = self._gate()
            if verdict.ok and self._next_stage():
                continue
            if verdict.ok or verdict.impossible:
                return Ending("met" if verdict.ok else "impossible", Explanation(verdict.reason))
            if ending := self._held():
                return ending
            judged = self._place()
            self._reopen_if_settled()
            self._reread(load)
            if self._place() != judged and not regated:
                # A new attempt starts at its own gate. Only once, or a check that rewrites a prompt would never end.
                regated = True
                self._announce_stage()
                continue
            self._renew_if_spent()
            if ending := self._limit():
                return ending._replace(why=ending.why._replace(verdict=verdict.reason))
            self._round(verdict)
            self._reread(load)
            regated = False

    # Attempts, and the user's edits

    def start(self, loop: LoopConfig) -> Start:
        attempt = self.state.attempt
        if self._options.fresh or attempt.definition_hash != loop.definition_hash or attempt.ended in SETTLED:
            return "new"
        return "renewed" if self._renews() else "resumed"

    def forget_work(self, note: str) -> None:
        cursor.forget_work(self.state, note)

    def _resume(self) -> None:
        attempt = self.state.attempt
        log.debug("the attempt has used %s rounds and $%s; it ended %s", attempt.rounds, attempt.usd, attempt.ended)
        self._adopt()
        if self._options.fresh:
            cursor.start_afresh(self.state, self.context.loop.definition_hash, self.context.run.date)
        elif self._renews():
            cursor.renew(self.state, self.context.run.date)
        if self._options.fresh or self._options.rejudge:
            evidence.forget(self._folder)
        self._announce_stage()

    def _reopen_if_settled(self) -> None:
        if self.state.attempt.ended in SETTLED:
            self.context.emit(Notice("The goal no longer holds, so a new attempt starts."))
            cursor.reopen(self.state, self.context.run.date, self.budget.run_usd)

    def _renews(self) -> bool:
        firing = self._options.firing
        return firing is not None and cursor.renews(self.state, firing, self.context.run.date)

    def _renew_if_spent(self) -> None:
        if firing := self._options.firing:
            cursor.end_if_spent(self.state, self.context.loop, firing.time)
        if self._renews():
            cursor.renew(self.state, self.context.run.date)

    def _reread(self, load: Callable[[], LoopConfig]) -> None:
        """The user may edit the loop and its prompt files at any time. The worker may not."""
        guard.review(self._folder)
        loop = load()
        if loop.workspace != self.context.loop.workspace:
            raise Yielded("The loop's workspace changed.", "The next run works in the new one.")
        self.context = self._context_for(self.context.run, loop)
        self._adopt()

    def _context_for(self, run: RunContext, loop: LoopConfig) -> RoundContext:
        return self._attached(run.context_for(loop))

    def _attached(self, context: RoundContext) -> RoundContext:
        return self._extensions.attach(context)._replace(made=self.state.made, require_ready=self._require_ready)

    def _adopt(self) -> None:
        """Go by the loop as it was last read."""
        context, loop, state = self.context, self.context.loop, self.state
        guard.review_others(self._folder, loop)
        if loop != self._logged:
            self._logged = loop
            redact = partial(context.redact, report=False)  # that the loop holds its own addresses is no news
            context.emit(Defined(definitions.keep(self._folder, loop, redact)))
        self.budget.limits = loop.limits
        if state.attempt.definition_hash != loop.definition_hash:
            if state.attempt.definition_hash and not self._options.fresh:
                context.emit(Notice("The goal, a prompt or a check changed, so a new attempt starts."))
            cursor.start_over(state, loop.definition_hash, context.run.date)
            state.unmet = 0

    # The gate, and what follows from its verdict

    def _place(self) -> tuple[str, int]:
        """Which gate the cursor is at."""
        return self.state.attempt.definition_hash, self.state.attempt.stage

    def _at(self, number: int, feedback: str = "") -> tuple[RoundContext, Stage]:
        """A round's context, and the cursor's stage with its prompts as they read in that round."""
        attempt = self.state.attempt
        stage = self.context.loop.stages[attempt.stage]
        context = self.context._replace(number=number, stage=stage.name, notes=attempt.notes, feedback=feedback)
        if any(isinstance(role.prompt, Code) for role in stage.roles):
            from loopcron.runtime.callbacks import with_prompts

            stage = with_prompts(stage, context)
        return context, stage

    def _gate(self) -> Verdict:
        attempt = self.state.attempt
        context, stage = self._at(0 if attempt.ended in SETTLED else attempt.rounds)
        verdict, signature, hopeless = self._strategy.decide(context, stage)
        recorded = cursor.record_verdict(self.state, verdict, signature, context.run.date, context.run.clock())
        log.debug(
            "gate of stage %s, by %s: ok=%s, impossible=%s", stage.name, verdict.by, verdict.ok, verdict.impossible
        )
        if hopeless:
            cursor.accept_giving_up(self.state)
        if verdict.impossible:  # on disk before anyone is told, so that no crash lets a worker try again
            self._hold(verdict)
        context.emit(Judged(recorded.round, *verdict))
        return verdict

    def _hold(self, verdict: Verdict) -> None:
        if self.context.loop.on_impossible == "pause":
            pause = Pause(True, self.context.run.clock(), f"impossible: {one_line(verdict.reason)}", holds_worker=True)
            entries.set_pause(self._folder, pause)
            self.state.progress.note_waiting(True, pause.since)
            self.state.impossible_on = None  # the pause holds the worker instead, so that `resume` frees it at once
        self._save()

    def _next_stage(self) -> bool:
        if self.state.attempt.stage + 1 == len(self.context.loop.stages):
            return False
        cursor.next_stage(self.state)
        self._save()
        self._announce_stage()
        return True

    def _announce_stage(self) -> None:
        stages, at = self.context.loop.stages, self.state.attempt.stage
        if len(stages) > 1:
            self.context.emit(StageStarted(stages[at].name, at + 1, len(stages)))

    def _held(self) -> Ending | None:
        """What keeps a worker from starting, whatever allowance is left."""
        pause, question = entries.pause_of(self._folder), self.state.question
        if pause.holds_worker:
            why = f"No worker starts until you run `loopcron resume`. The goal was judged {pause.reason}"
            return Ending("impossible", Explanation(why))
        if self.state.impossible_on == self.context.run.date:
            why = "The goal was judged impossible, so no worker starts again today."
            return Ending("impossible", Explanation(why, "`--fresh` overrides."))
        return person.waiting(question).ending if question and question.by == "worker" else None

    def _limit(self) -> Ending | None:
        most = self._options.max_rounds
        self.budget.count_time()
        if ending := self._strategy.limit(self.context, self.rounds):
            return ending
        if most is not None and self.rounds >= most:
            why = f"Stopped after {count(self.rounds, 'round')}, as asked."
            return Ending("yielded", Explanation(why, "The next run resumes."))
        return None

    # One round

    def _round(self, verdict: Verdict) -> None:
        state, budget = self.state, self.budget
        context, stage = self._at(state.attempt.rounds + 1, verdict.reason)
        context = context._replace(work_likely=True)
        context.before_spending()
        budget.keep_for_judges(sum(agent_for(role, context, budget).judging_cost() for role in stage.roles[1:]))
        for extension in context.extensions:
            extension.before_round(context, stage, state)
        prompt = prompts.for_worker(context, stage, verdict, state.report if state.attempt.rounds else None)
        context = self._with_time_left(self._protection.before_round(context, stage.worker))
        worker = agent_for(stage.worker, context, budget)
        ended_before, replies_before = state.attempt.ended, budget.replies
        self._open_round(worker)
        context.emit(RoundStarted(state.attempt.rounds, context.loop.limits.rounds, stage.name))
        try:
            handoff = self._strategy.work(context, worker, prompt)
        except Exception as problem:
            error = explain(problem)
            counted = self._uses_up_round(error, worker)
            log.debug("the round ended %s, and %s", error.outcome, "counts" if counted else "is given back")
            never_acted = worker.metered and budget.replies == replies_before
            if never_acted and not counted:
                cursor.withdraw_round(state, ended_before)
            else:
                self._hand_off(context, stage, Handoff("", Cutoff(f"the run ended {error.outcome}")), counted=counted)
            guard.review(self._folder)
            raise
        # A round that ends with a question is given back, or the answer might find no round left.
        self._hand_off(context, stage, handoff, counted=not handoff.question)

    @cached_property
    def _protection(self) -> "Protection":
        from loopcron.engine.protection import Protection

        return Protection(self._folder, self.state)

    def _with_time_left(self, context: RoundContext) -> RoundContext:
        """A round ends with the attempt's time, if that comes first."""
        self.budget.count_time()
        limits = context.loop.limits
        limits = limits._replace(timeout=min(limits.timeout, self.budget.seconds_left()))
        return context._replace(loop=context.loop._replace(limits=limits))

    def _open_round(self, worker: AgentDriver) -> None:
        ended, firing = self.state.attempt.ended, self._options.firing
        cursor.open_round(self.state, self.context.run.id, firing.time if firing else 0)
        if not worker.metered:
            self.budget.note_unmetered()
        try:
            self._save()
        except Exception:
            cursor.withdraw_round(self.state, ended)
            raise
        self.budget.at_opening_gate = False

    def _uses_up_round(self, error: LoopcronError, worker: AgentDriver) -> bool:
        """Only the worker's own failure does: not a stop, a rate limit or a missing key."""
        if error.outcome in ("cancelled", "yielded") and not worker.metered and not self.context.run.stop.by_person:
            return cursor.count_cut(self.state)  # no dollar cap would end a worker that is cut every time
        return error.outcome == "error" and not error.wait

    def _hand_off(self, context: RoundContext, stage: Stage, handoff: Handoff, *, counted: bool) -> None:
        handoff = handoff._replace(note=context.redact(handoff.note), gave_up=context.redact(handoff.gave_up))
        for extension in context.extensions:
            extension.after_round(context, stage, handoff.note)
        changes = {context.run.redactor(name): change for name, change in self._protection.after_round().items()}
        report = cursor.close_round(self.state, context.run.date, handoff, changes, counted=counted)
        if handoff.question:
            question = context.redact(handoff.question, 2000)
            self.state.question = person.question("worker", question, context, self.state, "")
        if counted:
            self.rounds += 1
        self._save()
        if counted or report.changed:
            cut, cut_by = report.cut or (None, "other")
            context.emit(HandedOff(context.number, report.note, cut, report.changes, cut_by, report.gave_up))

    # Used by both rounds and gates

    def _require_ready(self, context: RoundContext) -> None:
        """Buy nothing unless every agent can do its part: work that cannot be judged is wasted."""
        if self._ready != context.loop.roles:
            from loopcron.gate import consent

            for role in context.loop.roles:
                agent_for(role, context, self.budget).ready()
            consent.require(context.loop, self._folder, context.run.person.confirm, context.run.clock())
            if not self._ready:
                self.state.died += 1  # taken back when the run reaches an outcome
            self._ready = context.loop.roles
            self._save()
        for extension in context.extensions if context.work_likely else ():
            extension.before_spending(context)

    def _save(self) -> None:
        self.budget.count_time()
        snapshot.save(self._folder, self.state)
