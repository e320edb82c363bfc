"""What the council and people have said of the present round, so that a run which resumes asks nobody twice."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.agents import evidence
from loopcron.compat.looper.programs import Programs
from loopcron.compat.looper.spec import Member
from loopcron.errors import Waiting
from loopcron.gate import person
from loopcron.runtime.context import RoundContext
from loopcron.state import files
from loopcron.state.home import private
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import clip

_YES = ("y", "yes", "pass", "continue")
_NO = ("n", "no")


class Answer(NamedTuple):
    approved: bool
    note: str


class _Record(NamedTuple):
    round: str
    members: dict[str, str]
    people: dict[str, Answer]
    failures: dict[str, str]
    """How each round of the stage failed, by its number."""


class Answers:
    """Kept with the judges' evidence, which `--rejudge` and `--fresh` clear."""

    def __init__(self, context: RoundContext, state: Snapshot, programs: Programs) -> None:
        self._state = state
        self._programs = programs
        self._path = context.run.folder / evidence.FOLDER / "looper.json"
        attempt = state.attempt
        round = f"{attempt.definition_hash} {attempt.first_run} {attempt.stage} {attempt.rounds}"
        record = files.load_hint(self._path, _Record) or _Record("", {}, {}, {})
        self._record = record if record.round == round else _Record(round, {}, {}, record.failures)
        try:
            person.standing(context, state)
        except Waiting:
            if not context.run.person.ask:  # or else someone may be there to answer it now
                raise
        if state.question is None and self._record.people:
            self._record.people.clear()
            self._save()  # or a run that ends by asking again would leave the old answer to outlast the new one

    def of_member(self, context: RoundContext, member: Member, prompt: str) -> tuple[str, bool]:
        """Its answer, and whether that is one from before."""
        role = member.role
        key = evidence.digest((role.name, role.command, prompt))
        if key in self._record.members:
            return self._record.members[key], True
        answer = self._programs.send(context, member, prompt)
        self._record.members[key] = self._programs.redact(context, answer, f"the record of what {role.name} said")
        self._save()
        return answer, False

    def of_person(
        self, context: RoundContext, path: Path, work: str, text: str, failures: Sequence[str] = ()
    ) -> Answer:
        """From `loopcron approve`, or else typed now. Raises Waiting if there is nobody to ask."""
        state, ask = self._state, context.run.person.ask
        shown = self._programs.redact(context, "\n".join([*failures, work]), "the question for a person")
        text = f"{path.parent.name}/{path.name}: {text}"
        key = evidence.digest(text, work)
        if key in self._record.people:
            return self._record.people[key]
        # An ignored file is not in the question's own fingerprint, and workspaces are often ignored.
        mark = f"Version {key[:12]}"
        if not state.question or state.question.approved is None or not state.question.evidence.startswith(mark):
            text = context.redact(text)
            state.question = person.question("gate", text, context, state, f"{mark}\n{clip(shown, 1800)}")
            typed = ask(f"{text} [yes, or what should change]") if ask else None
            if not typed:
                raise person.waiting(state.question)
            self._programs.files_may_change()
            plain = typed.lower() in (*_YES, *_NO)
            state.question = state.question._replace(approved=typed.lower() in _YES, note="" if plain else typed)
        self._record.people[key] = answer = Answer(bool(state.question.approved), state.question.note)
        self._save()
        return answer

    def withdraw_question(self) -> None:
        """So that the next run asks again."""
        self._state.question = None

    def accept_own_changes(self, context: RoundContext) -> None:
        """What the gate itself wrote after a person answered is no change to the work that was approved."""
        if asked := self._state.question:
            now = person.question(asked.by, asked.text, context, self._state, "")
            self._state.question = asked._replace(files=now.files)

    def note_failure(self, round: int, signature: str) -> None:
        self._record.failures[str(round)] = signature
        self._save()

    def repeats(self, round: int) -> int:
        """How many rounds in a row, up to this one, have failed alike."""
        failures = self._record.failures
        first = round
        while failures.get(str(first)) and failures[str(first)] == failures[str(round)]:
            first -= 1
        return round - first

    def _save(self) -> None:
        files.save(private(self._path.parent) / self._path.name, self._record, sync=False)
