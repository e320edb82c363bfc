"""The gate: commands, then judges, then a person. Each costs more than the last, and the first to fail ends it."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from loopcron.agents import JudgePrompt, agent_for, prompts
from loopcron.errors import Blocked, Deferred, LoopcronError, OutOfBudget
from loopcron.events import Checked, Notice, Reviewed, Verdict
from loopcron.gate import council, counting, person
from loopcron.gate.checks import run_checks
from loopcron.loop import Role, Stage
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.state.snapshot import PastObjection, Question, Snapshot
from loopcron.util.failure_signature import failure_signature
from loopcron.util.text import clip, count
from loopcron.util.times import local

if TYPE_CHECKING:
    from loopcron.gate.integrity import Inspection

REASON_SIZE = 4_000
REVIEWS_SIZE = 3_000
_OBJECTIONS_KEPT = 3
_IF_IT_IS_RIGHT = (
    "Undo that change and fix the cause. If the change is the right fix, keep it and give up, saying why. "
    "A person can accept it with `loopcron approve`."
)


class Decision(NamedTuple):
    verdict: Verdict
    signature: str
    """The same for two failures that are alike."""
    hopeless: bool = False
    """The worker gave up, and no judge has said what else it could do."""


class Gate:
    def __init__(self, stage: Stage, context: RoundContext, state: Snapshot, budget: Budget) -> None:
        self._stage = stage
        self._context = context
        self._state = state
        self._budget = budget
        self._has_judges = bool(stage.judges or stage.rubrics)
        self._only_a_person = not (stage.checks or self._has_judges)
        self._inspection: Inspection | None = None
        self._checks: list[Checked] = []

    def decide(self) -> Decision:
        """Raises Waiting if it is a person's turn."""
        stage, state = self._stage, self._state
        answered = self._answer()
        results = run_checks(stage, self._context)
        self._checks = [result.checked for result in results]
        counting.observe(self._context, state, results)
        if state.has_new_work:
            from loopcron.gate.integrity import Inspection

            self._inspection = Inspection(stage, self._context, state, results)
        decision = self._by_checks()
        if decision.verdict.ok and self._inspection:
            decision = self._by_inspection(self._inspection) or decision
        checks_hold = decision.verdict.ok
        work_likely = not checks_hold if self._checks else state.attempt.ended != "met"
        self._context = self._context._replace(work_likely=work_likely)
        # Judges that passed this very work, for this date, before the person was asked are not paid to do so again.
        judged = answered and not answered.heard and checks_hold and self._is_today(answered.due)
        # Judges get their say after a failure too if the worker gave up, or could do harm by trying again.
        if self._has_judges and not judged and (checks_hold or self._gave_up or stage.worker.acts_on_world):
            decision = self._by_judges(decision)
        elif self._gave_up and not checks_hold:
            decision = decision._replace(hopeless=True)
        if checks_hold and not decision.verdict.impossible:
            self._review()
        if stage.questions and decision.verdict.ok:
            return self._by_person(answered, decision.verdict)
        return decision

    @property
    def _gave_up(self) -> str:
        """The reason, if the round that is to be judged ended that way."""
        report = self._state.report
        return report.gave_up if report and report.pending else ""

    def _by_inspection(self, inspection: "Inspection") -> Decision | None:
        """A failure if the checks passed only because of how the work is measured."""
        stage, context, state = self._stage, self._context, self._state
        if objections := inspection.objections():
            reason = context.redact("\n".join(objection.text for objection in objections), REASON_SIZE)
            headline = reason.partition("\n")[0].rstrip(":")
            context.emit(Notice(f"That is not a pass: {headline}"))
            if all(objection.files for objection in objections):
                names = {name for objection in objections for name in objection.files}
                person.about_change(names, reason, context, state, wait=bool(self._gave_up))
                reason += f"\n{_IF_IT_IS_RIGHT}"
            return Decision(Verdict(False, False, reason, "checks"), failure_signature(reason))
        serious = [finding for finding in inspection.findings if finding.serious]
        nobody_looks = stage.name == context.loop.stages[-1].name and not (self._has_judges or stage.questions)
        if serious and nobody_looks:
            reason = "\n".join(finding.described for finding in serious)
            if refusal := person.refusal_of_change(state):
                return Decision(refusal._replace(reason=f"{refusal.reason}\n{reason}"), failure_signature(reason))
            person.about_change({finding.file for finding in serious}, reason, context, state, wait=True)
        return None

    def _answer(self) -> Question | None:
        """A person's answer that still holds."""
        answered = person.standing(self._context, self._state)
        # With no command and no judge, only the person can tell whether yesterday's work meets today's goal.
        if (
            self._only_a_person
            and answered
            and answered.approved
            and answered.heard
            and not self._is_today(answered.due)
        ):
            return None
        return answered

    def _by_checks(self) -> Decision:
        failed = [check for check in self._checks if not check.ok]
        if not failed:
            return Decision(Verdict(True, False, f"{count(len(self._checks), 'check')} passed.", "checks"), "")
        share = max(REASON_SIZE // len(failed), 400)
        lines = [f"`{c.command}` failed ({c.detail}).\n{clip(c.output.strip(), share)}".strip() for c in failed]
        alike = "\n".join(f"{check.command} {check.detail} {check.output}" for check in failed)
        return Decision(Verdict(False, False, "\n".join(lines), "checks"), failure_signature(alike))

    def _by_person(self, answered: Question | None, so_far: Verdict) -> Decision:
        stage, context, state = self._stage, self._context, self._state
        if answered is None:
            found = [*([] if self._only_a_person else [so_far.reason]), *state.findings]
            evidence = "\n".join([*found, *(state.report.reviews or () if state.report else ())])
            state.question = person.question(
                "gate", context.redact("\n".join(stage.questions)), context, state, evidence
            )
            raise person.waiting(state.question)
        state.question = answered._replace(heard=True, due=context.run.due.timestamp())
        return Decision(person.verdict_of(answered), failure_signature(answered.note))

    def _is_today(self, instant: float) -> bool:
        return local(instant, self._context.run.due.tzinfo).date() == self._context.run.due.date()

    @cached_property
    def _case(self) -> prompts.Case:
        context, stage = self._context, self._stage
        preface = "".join(extension.prompt(context, stage, "judge") for extension in context.extensions)
        work = self._inspection.for_judges() if self._inspection else None
        return prompts.Case(context.loop, stage, context.run.date, self._checks, work, preface)

    def _by_judges(self, by_checks: Decision) -> Decision:
        stage = self._stage
        verdict = council.decide(stage, self._ask, self._context.emit)
        if not by_checks.verdict.ok and not verdict.impossible:
            hopeless = bool(self._gave_up) and verdict.ok
            reason = by_checks.verdict.reason + ("" if verdict.ok else f"\nThe judge adds: {verdict.reason}")
            return Decision(verdict._replace(ok=False, reason=reason, by="checks"), by_checks.signature, hopeless)
        # A model words the same complaint anew each time. That matters only if the worker can change things elsewhere.
        elsewhere = stage.worker.acts_on_world or stage.worker.permissions == "bypass" or self._context.loop.writable
        models = all(agent_for(judge, self._context, self._budget).metered for judge in (*stage.rubrics, *stage.judges))
        return Decision(verdict, "judge" if models and not elsewhere else failure_signature(verdict.reason))

    def _ask(self, judge: Role, *, reviewing: bool = False) -> Verdict:
        context = self._context
        agent = agent_for(judge, context, self._budget)
        prompt = prompts.for_judge(self._case, judge)
        if not agent.metered:
            context.before_spending()
            self._budget.note_unmetered()
        if reviewing and not agent.metered:  # a program's review is whatever it prints
            return Verdict(True, False, agent.work(f"{prompts.REVIEWER}\n\n{prompt.text}").note.strip())
        if reviewing:
            prompt = JudgePrompt(*(f"{text}\n\n{prompts.REVIEWER_BY_VERDICT}" for text in prompt))
        verdict = agent.judge(prompt)
        if agent.metered and not verdict.replayed:
            self._state.model_looked = context.run.clock()
        verdict = verdict._replace(reason=context.redact(verdict.reason, REASON_SIZE))
        if not (verdict.ok or reviewing):
            self._keep_objection(PastObjection(judge.name, self._state.rounds_total, clip(verdict.reason, 600)))
        return verdict

    def _keep_objection(self, new: PastObjection) -> None:
        """A judge's last few, and one for each round, so that judging the same work again reads the same."""
        others = [each for each in self._state.objections if each.judge != new.judge]
        own = [
            each for each in self._state.objections if each.judge == new.judge and each.after_round < new.after_round
        ]
        self._state.objections = [*others, *own[-_OBJECTIONS_KEPT:], new]

    def _review(self) -> None:
        """Once for each round. A review decides nothing, so one that cannot be had stops nothing."""
        context, reviewers, report = self._context, self._stage.reviewers, self._state.report
        if not reviewers or not report or not report.pending or report.reviews is not None:
            return
        notes = []
        for reviewer in reviewers:
            try:
                note = context.redact(self._ask(reviewer, reviewing=True).reason, REVIEWS_SIZE // len(reviewers))
            except LoopcronError as problem:
                if not isinstance(problem, Deferred | Blocked | OutOfBudget) and problem.outcome != "error":
                    raise
                context.emit(Notice(f"The reviewer {reviewer.name} left no note: {problem}"))
                continue
            context.emit(Reviewed(reviewer.name, note))
            notes.append(f"{reviewer.name}: {note}")
        self._state.report = report._replace(reviews=notes)
