"""What the council and people have said of the present round, so that a run which resumes asks nobody twice."""

from collections.abc import Callable
from typing import NamedTuple

from loopcron.agents import evidence
from loopcron.errors import Waiting
from loopcron.gate import person
from loopcron.runtime.context import RoundContext
from loopcron.state import files
from loopcron.state.home import private
from loopcron.state.snapshot import Snapshot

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

    def __init__(self, context: RoundContext, state: Snapshot) -> None:
        self._context, self._state = context, state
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

    def of_member(self, question: object, ask: Callable[[], str], redact: Callable[[str], str]) -> tuple[str, bool]:
        """Its answer, and whether that is one from before."""
        if (key := evidence.digest(question)) in self._record.members:
            return self._record.members[key], True
        self._record.members[key] = redact(answer := ask())
        self._save()
        return answer, False

    def of_person(self, text: str, work: str, shown: str) -> Answer:
        """From `loopcron approve`, or else typed now. Raises Waiting if there is nobody to ask."""
        context, state = self._context, self._state
        if (key := evidence.digest(text, work)) in self._record.people:
            return self._record.people[key]
        # An ignored file is not in the question's own fingerprint, and workspaces are often ignored.
        mark = f"Version {key[:12]}"
        if not state.question or state.question.approved is None or not state.question.evidence.startswith(mark):
            state.question = person.question("gate", text, context, state, f"{mark}\n{shown}")
            typed = context.run.person.ask(f"{text} [yes, or what should change]") if context.run.person.ask else None
            if not typed:
                raise person.waiting(state.question)
            plain = typed.lower() in (*_YES, *_NO)
            state.question = state.question._replace(approved=typed.lower() in _YES, note="" if plain else typed)
        self._record.people[key] = answer = Answer(bool(state.question.approved), state.question.note)
        self._save()
        return answer

    def settle(self) -> None:
        """What the gate itself wrote after a person answered is no change to the work that was approved."""
        if asked := self._state.question:
            now = person.question(asked.by, asked.text, self._context, self._state, "")
            self._state.question = asked._replace(files=now.files)

    def note_failure(self, round: int, signature: str) -> None:
        self._record.failures[str(round)] = signature
        self._save()

    def repeats(self, round: int) -> int:
        """How many rounds in a row, up to this one, have failed alike."""
        failures, first = self._record.failures, round
        while failures.get(str(first)) and failures[str(first)] == failures[str(round)]:
            first -= 1
        return round - first

    def _save(self) -> None:
        files.save(private(self._path.parent) / self._path.name, self._record, sync=False)
