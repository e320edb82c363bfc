"""One round of a looper gate: programs and people first, then the reviewers, then whoever gives the verdict."""

from typing import Literal

from loopcron.compat.looper import prompts
from loopcron.compat.looper.answers import Answer, Answers
from loopcron.compat.looper.journal import LooperJournal
from loopcron.compat.looper.programs import Programs
from loopcron.compat.looper.spec import Member, Spec, SpecGate
from loopcron.events import Reviewed, Verdict
from loopcron.gate import REASON_SIZE, REVIEWS_SIZE
from loopcron.runtime.context import RoundContext
from loopcron.util.text import clip


class LooperGate:
    def __init__(
        self,
        spec: Spec,
        gate: SpecGate,
        name: str,
        context: RoundContext,
        programs: Programs,
        answers: Answers,
        journal: LooperJournal,
    ) -> None:
        self._spec, self._gate, self._name, self._context = spec, gate, name, context
        self._programs, self._answers, self._journal = programs, answers, journal
        self._parts: list[str] = []
        self._outputs: list[str] = []
        self.failures: list[str] = []
        self.by: Literal["checks", "judge", "person"] = "checks"

    def hold(self, artifact: str) -> Verdict:
        gate, reason, replayed = self._gate, "", False
        self._programs.require(gate.checks)
        for id, check in gate.checks.items():
            checked = self._programs.check(id, check)
            title = f"{checked.command} {'passed' if checked.ok else 'failed'} ({checked.detail})"
            self._parts.append(prompts.quoted(title, checked.output.strip() or "(no output)"))
            if not checked.ok:
                self.failures.append(f"The check {id} failed ({checked.detail}).")
                self._outputs.append(checked.output)
        for id, question in gate.questions.items():
            self._person(id, question, artifact)
        for reviewer in gate.reviewers:
            self._review(reviewer, artifact)
        if gate.decider == "human" and not self.failures:
            self._person("verdict", "Does it pass?", artifact)
        elif gate.judge and not self.failures:
            reason, replayed = self._judge(gate.judge, artifact)
        reason = "\n".join(self.failures) or reason or f"{self._name} passed {gate.name}."
        reason = self._programs.redact(reason, "the verdict", REASON_SIZE)
        return Verdict(not self.failures, False, reason, self.by, replayed)

    @property
    def signature(self) -> str:
        """A check that says something new has made progress, although it still fails."""
        return "\n".join([*sorted(self.failures), *self._outputs])

    @property
    def review(self) -> str:
        blocking = "\n".join(f"- {failure}" for failure in self.failures) or "None."
        return "\n\n".join([f"# What blocks {self._name}\n{blocking}", *filter(None, self._parts)])

    def _person(self, id: str, question: str, artifact: str) -> None:
        answer = ask_about(self._spec, self._name, artifact, question, self._programs, self._answers, self.failures)
        self._journal.log("human_check", gate=self._gate.name, criterion=id, passed=answer.approved)
        self._parts.append(prompts.quoted(f"A person's note on {id}", answer.note))
        if not self.failures:
            self.by = "person"
        if not answer.approved:
            self.failures.append(f'A person said no to "{question}" {answer.note}'.strip())

    def _review(self, reviewer: Member, artifact: str) -> None:
        name = reviewer.role.name
        note, replayed = self._ask(reviewer, prompts.for_reviewer(self._spec, self._gate, self._name, artifact))
        self._parts.append(prompts.quoted(f"Notes from {name}", note))
        if not replayed:
            self._journal.log("reviewer_notes", gate=self._gate.name, member=name)
            self._context.emit(Reviewed(name, self._programs.redact(note, f"the notes from {name}", REVIEWS_SIZE)))

    def _judge(self, judge: Member, artifact: str) -> tuple[str, bool]:
        name, self.by = judge.role.name, "judge"
        answer, replayed = self._ask(judge, prompts.for_judge(self._spec, self._gate, self._name, artifact))
        ruling = prompts.ruling_from(answer)
        if ruling.flaw:
            self._journal.warn(f"The answer of {name} on {self._name} {ruling.flaw}, so it counts as revise.")
        word = "pass" if ruling.passed else "revise"
        self._journal.log("judge_verdict", gate=self._gate.name, member=name, verdict=word, replayed=replayed)
        self._parts.append(prompts.quoted(f"Notes from {name}, who said {word}", ruling.notes))
        if not ruling.passed:
            self.failures += list(filter(None, ruling.issues)) or [f"{name} asked for a revision."]
        return ruling.notes, replayed

    def _ask(self, member: Member, prompt: str) -> tuple[str, bool]:
        role, programs = member.role, self._programs
        return self._answers.of_member(
            (role.name, role.command, prompt),
            lambda: programs.send(member, prompt),
            lambda answer: programs.redact(answer, f"the record of what {role.name} said"),
        )


def ask_about(
    spec: Spec, name: str, artifact: str, question: str, programs: Programs, answers: Answers, failures: list[str]
) -> Answer:
    shown = programs.redact("\n".join([*failures, artifact]), "the question for a person")
    return answers.of_person(f"{spec.workspace.name}/{name}: {question}", artifact, clip(shown, 1800))
