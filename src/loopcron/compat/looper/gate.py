"""One round of a looper gate: programs and people first, then the reviewers, then whoever gives the verdict."""

from typing import Literal

from loopcron.compat.looper import prompts
from loopcron.compat.looper.answers import Answers
from loopcron.compat.looper.journal import LooperJournal
from loopcron.compat.looper.programs import Programs
from loopcron.compat.looper.spec import Member, Position
from loopcron.events import Reviewed, Verdict
from loopcron.gate import REASON_SIZE, REVIEWS_SIZE, Decision
from loopcron.runtime.context import RoundContext
from loopcron.util.failure_signature import failure_signature


class LooperGate:
    def __init__(
        self, context: RoundContext, at: Position, programs: Programs, answers: Answers, journal: LooperJournal
    ) -> None:
        self._context = context
        self._at = at
        self._programs = programs
        self._answers = answers
        self._journal = journal
        self._notes: list[str] = []
        self._failures: list[str] = []
        self._by: Literal["checks", "judge", "person"] = "checks"

    def decide(self, artifact: str) -> Decision:
        context, gate = self._context, self._at.gate
        outputs = []
        for id, check in gate.checks.items():
            checked = self._programs.check(context, id, check)
            title = f"{checked.command} {'passed' if checked.ok else 'failed'} ({checked.detail})"
            self._notes.append(prompts.quoted(title, checked.output.strip() or "(no output)"))
            if not checked.ok:
                self._failures.append(f"The check {id} failed ({checked.detail}).")
                outputs.append(checked.output)
        for id, question in gate.questions.items():
            self._person(id, question, artifact)
        for reviewer in gate.reviewers:
            self._review(reviewer, artifact)
        notes, replayed = "", False
        if gate.decider == "human" and not self._failures:
            self._person("verdict", "Does it pass?", artifact)
        elif gate.judge and not self._failures:
            notes, replayed = self._judge(gate.judge, artifact)
        reason = "\n".join(self._failures) or notes or f"{self._at.name} passed {gate.name}."
        reason = self._programs.redact(context, reason, "the verdict", REASON_SIZE)
        # A check that says something new has made progress, although it still fails.
        signature = failure_signature("\n".join([*sorted(self._failures), *outputs])) if self._failures else ""
        return Decision(Verdict(not self._failures, False, reason, self._by, replayed), signature)

    @property
    def review(self) -> str:
        blocking = "\n".join(f"- {failure}" for failure in self._failures) or "None."
        return "\n\n".join([f"# What blocks {self._at.name}\n{blocking}", *filter(None, self._notes)])

    def _person(self, id: str, question: str, artifact: str) -> None:
        answer = self._answers.of_person(self._context, self._at.path, artifact, question, self._failures)
        self._journal.log("human_check", gate=self._at.gate.name, criterion=id, passed=answer.approved)
        self._notes.append(prompts.quoted(f"A person's note on {id}", answer.note))
        if not self._failures:
            self._by = "person"
        if not answer.approved:
            self._failures.append(f'A person said no to "{question}" {answer.note}'.strip())

    def _review(self, reviewer: Member, artifact: str) -> None:
        context, name = self._context, reviewer.role.name
        note, replayed = self._answers.of_member(context, reviewer, prompts.for_reviewer(self._at, artifact))
        self._notes.append(prompts.quoted(f"Notes from {name}", note))
        if not replayed:
            self._journal.log("reviewer_notes", gate=self._at.gate.name, member=name)
            context.emit(Reviewed(name, self._programs.redact(context, note, f"the notes from {name}", REVIEWS_SIZE)))

    def _judge(self, judge: Member, artifact: str) -> tuple[str, bool]:
        name = judge.role.name
        self._by = "judge"
        answer, replayed = self._answers.of_member(self._context, judge, prompts.for_judge(self._at, artifact))
        ruling = prompts.ruling_from(answer)
        if ruling.flaw:
            self._journal.warn(f"The answer of {name} on {self._at.name} {ruling.flaw}, so it counts as revise.")
        word = "pass" if ruling.passed else "revise"
        self._journal.log("judge_verdict", gate=self._at.gate.name, member=name, verdict=word, replayed=replayed)
        self._notes.append(prompts.quoted(f"Notes from {name}, who said {word}", ruling.notes))
        if not ruling.passed:
            self._failures += list(filter(None, ruling.issues)) or [f"{name} asked for a revision."]
        return ruling.notes, replayed
