"""looper's runner contract, as far as it differs from how the engine runs any other loop."""

from collections.abc import Callable
from pathlib import Path

from loopcron.agents import AgentDriver, Handoff, evidence
from loopcron.compat.looper import prompts
from loopcron.compat.looper.answers import Answers
from loopcron.compat.looper.gate import LooperGate
from loopcron.compat.looper.journal import LooperJournal, write
from loopcron.compat.looper.programs import Programs, require_installed
from loopcron.compat.looper.spec import CHECKPOINT, CONTEXT_FILE, Position, Spec
from loopcron.diagnostics import explain
from loopcron.engine import cursor
from loopcron.engine.strategy import RunStrategy
from loopcron.errors import Blocked, LoopcronError, Yielded
from loopcron.events import Verdict
from loopcron.gate import Decision
from loopcron.loop import Stage
from loopcron.outcomes import RETRIED, Ending, Outcome
from loopcron.runtime.context import RoundContext
from loopcron.state import snapshot
from loopcron.util.text import count

_FAILURES: dict[Outcome, str] = {"budget": "wall_clock_budget_exceeded", "stalled": "no_progress_detected"}


class LooperStrategy(RunStrategy):
    _at: Position
    _answers: Answers
    _review = ""
    """These three are from the last gate."""
    _sources: str | None = None
    """The context sources, which are gathered before a run's first round."""

    def _position(self, context: RoundContext) -> Position:
        """With `max_revisions` R, each artifact has R + 1 rounds: the first drafts it and the others revise it."""
        assert context.loop.strategy
        spec: Spec = context.loop.strategy.value.spec
        attempt = self.state.attempt
        gate = spec.delivery if attempt.stage + 1 == len(context.loop.stages) else spec.plan
        round = attempt.rounds - attempt.stage_began
        earlier, revision = divmod(max(round - 1, 0), gate.revisions + 1)
        iteration = earlier + 1 if gate is spec.delivery else 0
        name = gate.artifact(iteration)
        return Position(spec, gate, round, iteration, revision, name, spec.workspace / name)

    def around(self, context: RoundContext, rounds: Callable[[], Ending]) -> Ending:
        self._records = context.loop.records
        self._journal = journal = LooperJournal(context, self.state)
        self._programs = Programs(self.budget, journal)
        if not journal.ours or self._plan_lapsed(context):
            # Deleting the workspace is how looper's users start again. Time that another runner spent in it counts.
            cursor.start_afresh(self.state, context.loop.definition_hash, context.run.date, journal.seconds_before)
            evidence.forget(context.run.folder)
            snapshot.save(context.run.folder, self.state)
        with journal.running():
            try:
                journal.log("run_start", spec=str(context.loop.path))
                for warning in context.loop.warnings:
                    journal.warn(warning)
                ending = rounds()
            except Exception as problem:
                self._end(context, explain(problem).ending)
                raise
            self._end(context, ending)
        return ending

    def _plan_lapsed(self, context: RoundContext) -> bool:
        """It has passed, but is gone, or was changed before any delivery began."""
        if not self.state.attempt.stage:
            return False
        at = self._position(context)
        status, plan = self._programs.read(context, at.spec.workspace / "plan.md")
        return status == "missing" or (not at.round and evidence.digest(plan) != self._journal.values["plan"])

    def _end(self, context: RoundContext, ending: Ending) -> None:
        journal, outcome = self._journal, ending.outcome
        self.budget.count_time()
        if outcome == "met":
            status = "passed"
            more = {"final_delivery": str(self._at.path)}
        else:
            status = "blocked" if outcome in RETRIED else "failed"
            more = {"failure": journal.values.get("failure") or _FAILURES.get(outcome, outcome)}
        reason = context.run.redactor(ending.why.full())
        journal.update(status=status, outcome=outcome, reason=reason, pid=None, completed_at=journal.now(), **more)
        journal.log("stop", status=status, **more, reason=reason)

    def decide(self, context: RoundContext, stage: Stage) -> Decision:
        if context.loop.records != self._records:
            raise Yielded("The spec's workspace changed.", "The next run works in the new one.")
        self._programs.seconds_left()
        self._at = at = self._position(context)
        self._answers = Answers(context, self.state, self._programs)
        self._review = ""
        if self._plan_lapsed(context):
            raise Yielded("plan.md has changed since it passed.", "The next run takes it back to its gate.")
        if stage.name == CHECKPOINT:
            return self._checkpoint(context, at)
        self._journal.update(gate=at.gate.name, iteration=at.iteration, revision=at.revision)
        artifact = self._text(context, at.path) if at.round else None
        if artifact is None:
            require_installed(context, at.spec)
            decision = _not_yet(f"{at.name} has yet to be put before {at.gate.name}.")
        else:
            decision = self._gate(context, at, artifact)
        report = self.state.report
        host_failed = report and report.cut and report.counted  # then the work was not revised, so that is no stall
        self._answers.note_failure(self._position(context).round, "" if host_failed else decision.signature)
        # `limit` finds stalls by looper's rule. The cursor has another, so it is shown no two rounds that fail alike.
        return decision._replace(signature=f"round {self.state.rounds_total}")

    def _gate(self, context: RoundContext, at: Position, artifact: str) -> Decision:
        gate, journal = at.gate, self._journal
        journal.log("gate_start", gate=gate.name, artifact=at.name, revision=at.revision)
        looper_gate = LooperGate(context, at, self._programs, self._answers, journal)
        decision = looper_gate.decide(artifact)
        verdict = decision.verdict
        another_pass = verdict.ok and gate.decider == "passes" and at.revision < gate.revisions
        review = f"review-{gate.name}-{at.round}.md"
        if not verdict.ok or another_pass or gate.reviewers:
            self._review = looper_gate.review
            write(at.spec.workspace / review, self._programs.redact(context, self._review, review))
        self._answers.accept_own_changes(context)
        if another_pass:
            number = at.revision + 1
            journal.log("review_pass", gate=gate.name, review=review, number=number, of=gate.revisions)
            return _not_yet(f"Nothing failed. {at.name} is revised for review pass {number} of {gate.revisions}.")
        if verdict.ok:
            journal.log("gate_passed", gate=gate.name, artifact=at.name)
            if gate is at.spec.plan:  # as the gate left it, since a check may have formatted it
                journal.update(plan=evidence.digest(self._text(context, at.path)))
        else:
            journal.log("gate_blocked", gate=gate.name, review=review, failures=verdict.reason)
        drafted = at.round - at.revision  # as if this delivery had just been drafted
        cursor.renew_if_rejected(self.state, verdict, context.run.date, drafted)
        return decision

    def _checkpoint(self, context: RoundContext, at: Position) -> Decision:
        if not self._confirmed(context, at, "It has passed its gate. Go on to the delivery?"):
            self._answers.withdraw_question()
            self._journal.update(failure=f"human_checkpoint:{CHECKPOINT}")
            raise Blocked("A person stopped the run after the plan.", "Edit plan.md, or delete it for a new one.")
        self._journal.log("human_checkpoint_passed", checkpoint=CHECKPOINT)
        return Decision(Verdict(True, False, "A person approved the plan.", "person"), "")

    def _confirmed(self, context: RoundContext, at: Position, question: str) -> bool:
        return self._answers.of_person(context, at.path, self._text(context, at.path) or "", question).approved

    def limit(self, context: RoundContext, rounds_in_run: int) -> Ending | None:
        at, journal = self._position(context), self._journal
        self._programs.seconds_left()
        capped = super().limit(context, rounds_in_run)
        repeats = self._answers.repeats(at.round)
        if repeats >= at.spec.patience:
            stalled = f"{at.gate.name} failed in the same way in {count(repeats, 'round')} in a row."
            journal.log("no_progress_detected", gate=at.gate.name, count=repeats)
            if capped or not at.spec.asks_when_stalled or not self._confirmed(context, at, f"{stalled} Go on?"):
                return cursor.limit_reached("stalled", "no_progress", stalled, f"Change the spec or {at.name}")
            journal.log("no_progress_override", gate=at.gate.name)
            self._answers.note_failure(at.round, "")
        if not capped:
            return None
        if at.gate is at.spec.plan:
            journal.update(failure="plan_gate_max_revisions_reached")
            why = f"plan.md does not pass after {count(at.gate.revisions, 'revision')}."
            return cursor.limit_reached("rounds", "revisions", why, "Raise gates.plan_gate.max_revisions")
        journal.update(failure="max_iterations_reached")
        why = f"No delivery passed in {count(at.spec.iterations, 'iteration')}."
        return cursor.limit_reached("rounds", "rounds", why, "Raise loop_control.max_iterations")

    def work(self, context: RoundContext, worker: AgentDriver, prompt: str) -> Handoff:
        """The host prints the artifact, and is told only what that takes, so the engine's prompt goes unused."""
        at, journal = self._position(context), self._journal
        gate = at.gate
        if at.iteration > 1 and not at.revision:
            journal.log("stop", artifact=gate.artifact(at.iteration - 1), failure=f"{gate.name}_max_revisions_reached")
        journal.update(iteration=at.iteration, revision=at.revision)
        sources = self._gathered(context, at.spec)
        artifact = self._text(context, at.path)
        if artifact is not None and not at.revision:
            return Handoff(f"{at.name} was there already, and goes to the gate as it is.")
        plan = None if gate is at.spec.plan else self._text(context, at.spec.workspace / "plan.md")
        prompt = prompts.for_host(at, sources, plan or "", artifact, self._review)
        phase = gate.stage if artifact is None else "revise"
        journal.log("host_start", phase=phase, target=at.name)
        output = self._programs.send(context, at.spec.host, prompt)
        if output or not at.path.exists():  # a host that prints nothing may have written the file itself
            write(at.path, output)
        journal.log("host_done", phase=phase, target=at.name)
        if artifact is None:
            return Handoff(f"Drafted {at.name}.")
        journal.log("revision", gate=gate.name, artifact=at.name, revision=at.revision)
        return Handoff(f"Revised {at.name}.")

    def _gathered(self, context: RoundContext, spec: Spec) -> str:
        if self._sources is None:
            texts = [self._programs.context_from(context, source) for source in spec.sources]
            self._sources = "\n\n".join(filter(None, texts))
            if self._sources:
                write(spec.workspace / CONTEXT_FILE, self._programs.redact(context, self._sources, CONTEXT_FILE))
        return self._sources

    def _text(self, context: RoundContext, path: Path) -> str | None:
        status, text = self._programs.read(context, path)
        if status not in ("read", "missing"):
            raise LoopcronError(f"{path} cannot go into a prompt ({status}).", "Delete it, or correct `redact`.")
        return text if status == "read" else None


def _not_yet(reason: str) -> Decision:
    """Another round is needed, although nothing has failed."""
    return Decision(Verdict(False, False, reason, "checks"), "")
