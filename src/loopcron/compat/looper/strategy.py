"""looper's runner contract, as far as it differs from how the engine conducts any other loop.

The cursor counts a stage's rounds, and all else follows from that number: with `max_revisions` R, each artifact has
R + 1 rounds, of which the first drafts it and the others revise it.
"""

from collections.abc import Callable
from functools import cached_property

from loopcron.agents import AgentDriver, Handoff, evidence
from loopcron.compat.looper import prompts
from loopcron.compat.looper.answers import Answers
from loopcron.compat.looper.gate import LooperGate, ask_about
from loopcron.compat.looper.journal import LooperJournal, write
from loopcron.compat.looper.programs import Programs
from loopcron.compat.looper.spec import CHECKPOINT, CONTEXT_FILE, Spec, SpecGate
from loopcron.engine import cursor
from loopcron.engine.strategy import RunStrategy
from loopcron.errors import Blocked, LoopcronError, Yielded, explain
from loopcron.events import Verdict
from loopcron.gate import Decision, failure_signature
from loopcron.loop import Stage
from loopcron.outcomes import RETRIED, Ending, Outcome
from loopcron.runtime.context import RoundContext
from loopcron.state import snapshot
from loopcron.util.text import count

_FAILURES: dict[Outcome, str] = {"budget": "wall_clock_budget_exceeded", "stalled": "no_progress_detected"}


class LooperStrategy(RunStrategy):
    _answers: Answers

    _journal: LooperJournal
    _review = ""

    def _enter(self, context: RoundContext) -> None:
        self.context = context
        self._programs = Programs(context, self.state, self.budget, self._journal)

    @property
    def _spec(self) -> Spec:
        assert self.context.loop.strategy
        spec: Spec = self.context.loop.strategy.value.spec
        return spec

    @property
    def _gate(self) -> SpecGate:
        last = self.state.attempt.stage + 1 == len(self.context.loop.stages)
        return self._spec.delivery if last else self._spec.plan

    @property
    def _round(self) -> int:
        """Within the stage."""
        return self.state.attempt.rounds - self.state.attempt.stage_began

    @property
    def _place(self) -> tuple[int, int]:
        """The round's iteration, from 1, and its revision, from 0."""
        earlier, revision = divmod(max(self._round - 1, 0), self._gate.revisions + 1)
        return earlier + 1, revision

    @property
    def _name(self) -> str:
        return self._gate.artifact(self._place[0])

    def around(self, context: RoundContext, rounds: Callable[[], Ending]) -> Ending:
        self.context = context
        self._records, self._journal = context.loop.records, LooperJournal(self._spec, context, self.state)
        self._enter(context)
        journal, loop = self._journal, self.context.loop
        if not journal.ours or self._plan_lapsed():
            self._start_over()
        with journal.running():
            try:
                journal.log("run_start", spec=str(loop.path))
                for warning in loop.warnings:
                    journal.warn(warning)
                ending = rounds()
            except Exception as problem:
                error = explain(problem)
                self._end(error.outcome, self.context.run.redactor(str(error)))
                raise
            self._end(ending.outcome, ending.why.full())
        return ending

    def _plan_lapsed(self) -> bool:
        """It has passed, but is gone, or was changed before any delivery began."""
        if not self.state.attempt.stage:
            return False
        status, plan = self._programs.read(self._spec.workspace / "plan.md")
        return status == "missing" or (not self._round and evidence.digest(plan) != self._journal.values["plan"])

    def _start_over(self) -> None:
        """Deleting the workspace is how looper's users start again. Time that another runner spent in it counts."""
        context, state = self.context, self.state
        cursor.start_afresh(state, context.loop.definition_hash, context.run.date)
        state.attempt.seconds = self._journal.seconds_before
        evidence.forget(context.run.folder)
        snapshot.save(context.run.folder, state)

    def _end(self, outcome: Outcome, reason: str) -> None:
        journal = self._journal
        self.budget.count_time()
        if outcome == "met":
            status, more = "passed", {"final_delivery": str(self._spec.workspace / self._name)}
        else:
            status = "blocked" if outcome in RETRIED else "failed"
            more = {"failure": journal.values.get("failure") or _FAILURES.get(outcome, outcome)}
        journal.update(status=status, outcome=outcome, reason=reason, pid=None, completed_at=journal.now(), **more)
        journal.log("stop", status=status, **more, reason=reason)

    def decide(self, context: RoundContext, stage: Stage) -> Decision:
        self._enter(context)
        if self.context.loop.records != self._records:
            raise Yielded("The spec's workspace changed. The next run works in the new one.")
        self._programs.seconds_left()
        self._answers, self._review = Answers(self.context, self.state), ""
        if self._plan_lapsed():
            raise Yielded("plan.md has changed since it passed. The next run takes it back to its gate.")
        if stage.name == CHECKPOINT:
            return self._checkpoint()
        gate, name, journal = self._gate, self._name, self._journal
        iteration, revision = self._place
        journal.update(gate=gate.name, iteration=iteration if gate is self._spec.delivery else 0, revision=revision)
        if not self._round or (artifact := self._text(name)) is None:
            for each in (self._spec.plan, self._spec.delivery):
                self._programs.require(each.checks)
            return self._decided(Verdict(False, False, f"{name} has yet to be put before {gate.name}.", "checks"), "")
        journal.log("gate_start", gate=gate.name, artifact=name, revision=revision)
        looper_gate = LooperGate(self._spec, gate, name, self.context, self._programs, self._answers, journal)
        verdict = looper_gate.hold(artifact)
        another_pass = verdict.ok and gate.decider == "passes" and revision < gate.revisions
        review = f"review-{gate.name}-{self._round}.md"
        if not verdict.ok or another_pass or gate.reviewers:
            self._review = looper_gate.review
            write(self._spec.workspace / review, self._programs.redact(self._review, review))
        self._answers.settle()
        if another_pass:
            journal.log("review_pass", gate=gate.name, review=review, number=revision + 1, of=gate.revisions)
            reason = f"Nothing failed. {name} is revised for review pass {revision + 1} of {gate.revisions}."
            return self._decided(Verdict(False, False, reason, "checks"), "")
        if verdict.ok:
            journal.log("gate_passed", gate=gate.name, artifact=name)
            if gate is self._spec.plan:  # as the gate left it, since a check may have formatted it
                journal.update(plan=evidence.digest(self._text(name)))
        else:
            journal.log("gate_blocked", gate=gate.name, review=review, failures=verdict.reason)
        if cursor.renew_if_rejected(self.state, verdict, context.run.date):  # as if this delivery had just been drafted
            self.state.attempt.rounds = (iteration - 1) * (gate.revisions + 1) + 1
        return self._decided(verdict, "" if verdict.ok else failure_signature(looper_gate.signature))

    def _decided(self, verdict: Verdict, signature: str) -> Decision:
        report = self.state.report
        unrevised = report is not None and report.cut is not None and report.counted  # the host failed, not the work
        self._answers.note_failure(self._round, "" if unrevised else signature)
        return Decision(verdict, signature)

    def _checkpoint(self) -> Decision:
        if not self._confirmed("plan.md", "It has passed its gate. Go on to the delivery?"):
            self.state.question = None  # so that the next run asks again
            self._journal.update(failure=f"human_checkpoint:{CHECKPOINT}")
            raise Blocked("A person stopped the run after the plan. Edit plan.md, or delete it for a new one.")
        self._journal.log("human_checkpoint_passed", checkpoint=CHECKPOINT)
        return Decision(Verdict(True, False, "A person approved the plan.", "person"), "")

    def _confirmed(self, name: str, question: str) -> bool:
        return ask_about(self._spec, name, self._text(name) or "", question, self._programs, self._answers, []).approved

    def limit(self, context: RoundContext, rounds_in_run: int) -> Ending | None:
        self._enter(context)
        spec, gate, journal = self._spec, self._gate, self._journal
        self._programs.seconds_left()
        self.state.attempt.idle_rounds = 0  # here a round stalls by how it fails, whatever it changed
        capped = super().limit(context, rounds_in_run)
        if (repeats := self._answers.repeats(self._round)) >= spec.patience:
            stalled = f"{gate.name} failed in the same way in {count(repeats, 'round')} in a row."
            journal.log("no_progress_detected", gate=gate.name, count=repeats)
            if capped or not spec.asks_when_stalled or not self._confirmed(self._name, f"{stalled} Go on?"):
                return cursor.limit_reached("stalled", "no_progress", stalled, f"Change the spec or {self._name}")
            journal.log("no_progress_override", gate=gate.name)
            self._answers.note_failure(self._round, "")
        if not capped:
            return None
        if gate is spec.plan:
            journal.update(failure="plan_gate_max_revisions_reached")
            used = count(gate.revisions, "revision")
            return cursor.limit_reached(
                "rounds", "revisions", f"plan.md does not pass after {used}.", "Raise gates.plan_gate.max_revisions"
            )
        journal.update(failure="max_iterations_reached")
        used = count(spec.iterations, "iteration")
        return cursor.limit_reached(
            "rounds", "rounds", f"No delivery passed in {used}.", "Raise loop_control.max_iterations"
        )

    def work(self, context: RoundContext, worker: AgentDriver, prompt: str) -> Handoff:
        """The host prints the artifact, and is told only what that takes, so the engine's prompt goes unused."""
        self._enter(context)
        spec, gate, name, journal = self._spec, self._gate, self._name, self._journal
        iteration, revision = self._place
        if iteration > 1 and not revision:
            journal.log("stop", artifact=gate.artifact(iteration - 1), failure=f"{gate.name}_max_revisions_reached")
        journal.update(iteration=iteration if gate is spec.delivery else 0, revision=revision)
        given, artifact = self._given, self._text(name)
        if artifact is not None and not revision:
            return Handoff(f"{name} was there already, and goes to the gate as it is.")
        plan = self._text("plan.md") or "" if gate is spec.delivery else None
        if artifact is None:
            phase, prompt = gate.stage, prompts.for_draft(spec, name, given, plan, self._review)
        else:
            phase, prompt = "revise", prompts.for_revision(spec, name, given, plan, artifact, self._review)
        journal.log("host_start", phase=phase, target=name)
        # A host that prints nothing may have written the file itself, and must not wipe what was there.
        if (output := self._programs.send(spec.host, prompt)) or not (spec.workspace / name).exists():
            write(spec.workspace / name, output)
        journal.log("host_done", phase=phase, target=name)
        if artifact is not None:
            journal.log("revision", gate=gate.name, artifact=name, revision=revision)
        return Handoff(f"{'Drafted' if artifact is None else 'Revised'} {name}.")

    @cached_property
    def _given(self) -> str:
        """The context sources, gathered before a run's first round."""
        text = "\n\n".join(filter(None, map(self._programs.context_from, self._spec.sources)))
        if text:
            write(self._spec.workspace / CONTEXT_FILE, self._programs.redact(text, CONTEXT_FILE))
        return text

    def _text(self, name: str) -> str | None:
        status, text = self._programs.read(path := self._spec.workspace / name)
        if status not in ("read", "missing"):
            raise LoopcronError(f"{path} cannot go into a prompt ({status}). Delete it, or correct `redact`.")
        return text if status == "read" else None
