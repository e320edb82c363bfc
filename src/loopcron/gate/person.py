"""Asking a person. No run waits for the answer: it ends, and `loopcron approve` records one for the next."""

import hashlib
from pathlib import Path
from typing import Literal

from loopcron.agents import prompts
from loopcron.errors import LoopcronError, Waiting
from loopcron.events import Verdict
from loopcron.runtime.context import RoundContext
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Question, Snapshot
from loopcron.util.text import clip, one_line
from loopcron.workspace.undo_store import UndoStore


def question(
    by: Literal["gate", "worker"], text: str, context: RoundContext, state: Snapshot, evidence: str
) -> Question:
    """A question about the work as it stands now."""
    loop = context.loop
    without = context.scan.hidden_names() | loop.shared_names
    files = UndoStore(context.run.folder).fingerprint(loop.workspace, without)
    # The count of rounds is part of it, because a round can change ignored files, which the fingerprint leaves out.
    subject = hashlib.sha256(
        ascii((loop.definition_hash, state.attempt.stage, state.rounds_total)).encode()
    ).hexdigest()[:16]
    due, evidence = context.run.due.timestamp(), clip(evidence, 2000)
    return Question(by, text, subject, str(loop.workspace), sorted(without), files, evidence, context.run.clock(), due)


def standing(context: RoundContext, state: Snapshot) -> Question | None:
    """The gate's last question, if the work is still what it was about. Raises Waiting while it has no answer."""
    asked = state.question
    if asked is None or asked.by != "gate":
        return None
    now = question(asked.by, asked.text, context, state, "")
    if (now.subject, now.files) != (asked.subject, asked.files):
        state.question = None
    elif asked.approved is None:
        raise waiting(asked)
    return state.question


def waiting(asked: Question) -> Waiting:
    who = "The worker asks" if asked.by == "worker" else "The work needs your approval"
    return Waiting(f"{who}: {one_line(asked.text, 600)}", "Look and answer with `loopcron approve`.", "question")


def verdict_of(answered: Question) -> Verdict:
    said = f": {answered.note}" if answered.note else "."
    return Verdict(bool(answered.approved), False, f"A person {_word(answered)} it{said}", "person")


def _word(answered: Question) -> str:
    return "approved" if answered.approved else "rejected"


def open_question(folder: StateDir, state: Snapshot) -> Question | None:
    """The question that awaits an answer. Raises if the work is no longer what was put up for approval."""
    asked = state.question
    if asked is None or asked.approved is not None:
        return None
    if (
        asked.by == "gate"
        and UndoStore(folder).fingerprint(Path(asked.workspace), frozenset(asked.without)) != asked.files
    ):
        raise LoopcronError(
            f"Files in {asked.workspace} have changed since you were asked, and an answer holds only for the work "
            "that was checked. Run `loopcron run`, which checks it and asks again."
        )
    return asked


def answer(state: Snapshot, *, approved: bool, note: str) -> None:
    assert state.question
    state.question = answered = state.question._replace(approved=approved, note=clip(note.strip(), 1000))
    if answered.by == "worker":
        line = f'The worker asked: "{one_line(answered.text, 600)}" A person {_word(answered)} that. {answered.note}'
        state.attempt.notes, state.question = prompts.with_note(state.attempt.notes, line.strip()), None
    elif answered.note:  # the verdict alone would reach neither the next stage nor a worker that a command sends back
        state.attempt.notes = prompts.with_note(state.attempt.notes, verdict_of(answered).reason)
    state.progress.answered_for = answered.due if state.progress.waiting_since is not None else None
    state.not_before = state.progress.quiet_until = state.setbacks = 0
