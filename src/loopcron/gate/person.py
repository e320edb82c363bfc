"""Asking a person. No run waits for the answer: it ends, and `loopcron approve` records one for the next."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from loopcron.agents import prompts
from loopcron.errors import LoopcronError, Waiting
from loopcron.events import Verdict
from loopcron.gate import counting
from loopcron.runtime.context import RoundContext
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Question, Snapshot
from loopcron.util.text import clip, one_line, some


def question(
    by: Literal["gate", "worker", "change", "dispute"], text: str, context: RoundContext, state: Snapshot, evidence: str
) -> Question:
    """A question about the work as it stands now."""
    loop = context.loop
    without = context.scan.hidden_names() | loop.shared_names
    files = _fingerprint(context.run.folder, loop.workspace, without)
    # The count of rounds is part of it, because a round can change ignored files, which the fingerprint leaves out.
    subject = hashlib.sha256(
        ascii((loop.definition_hash, state.attempt.stage, state.rounds_total)).encode()
    ).hexdigest()[:16]
    due, evidence = context.run.due.timestamp(), clip(evidence, 2000)
    return Question(by, text, subject, str(loop.workspace), sorted(without), files, evidence, context.run.clock(), due)


def _fingerprint(folder: StateDir, workspace: Path, without: frozenset[str]) -> str:
    from loopcron.workspace.undo_store import UndoStore

    return UndoStore(folder).fingerprint(workspace, without)


def standing(context: RoundContext, state: Snapshot) -> Question | None:
    """The gate's last question, if the work is still what it was about. Raises Waiting while it has no answer."""
    asked = state.question
    if asked is None or asked.by == "worker":
        return None
    now = question(asked.by, asked.text, context, state, "")
    if (now.subject, now.files) != (asked.subject, asked.files):
        state.question = None
    elif asked.approved is None and asked.by != "dispute":
        raise waiting(asked)
    return state.question if asked.by == "gate" else None


def about_change(names: Collection[str], why: str, context: RoundContext, state: Snapshot, *, wait: bool) -> None:
    """Let a person accept the change to these files. With `wait`, raises Waiting, unless they have said no to it."""
    if refusal_of_change(state):
        return
    claim = f" The worker says: {state.report.gave_up.rstrip('.')}." if state.report and state.report.gave_up else ""
    text = f"May the change to {some(sorted(names))} stand?{claim}"
    asked = question("change" if wait else "dispute", context.redact(text), context, state, why)
    state.question = asked._replace(about=sorted(names))
    if wait:
        raise waiting(asked)


def refusal_of_change(state: Snapshot) -> Verdict | None:
    """`standing` has dropped an answer that was about other work."""
    asked = state.question
    return verdict_of(asked) if asked and asked.about and asked.approved is False else None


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
    if asked.by != "worker" and _fingerprint(folder, Path(asked.workspace), frozenset(asked.without)) != asked.files:
        raise LoopcronError(
            f"Files in {asked.workspace} have changed since you were asked, and an answer holds only for the work "
            "that was checked. Run `loopcron run`, which checks it and asks again."
        )
    return asked


def answer(folder: StateDir, state: Snapshot, *, approved: bool, note: str) -> None:
    assert state.question
    state.question = answered = state.question._replace(approved=approved, note=clip(note.strip(), 1000))
    if answered.by == "worker":
        line = f'The worker asked: "{one_line(answered.text, 600)}" A person {_word(answered)} that. {answered.note}'
        state.attempt.notes, state.question = prompts.with_note(state.attempt.notes, line.strip()), None
    elif answered.about and approved:
        accept_change(folder, state, answered)
    elif answered.note:  # the verdict alone would reach neither the next stage nor a worker that a command sends back
        state.attempt.notes = prompts.with_note(state.attempt.notes, verdict_of(answered).reason)
    state.progress.answered_for = answered.due if state.progress.waiting_since is not None else None
    state.not_before = state.progress.quiet_until = state.setbacks = 0


def accept_change(folder: StateDir, state: Snapshot, answered: Question) -> None:
    """Those files become part of the baseline. The rest of the work is still to be judged."""
    from loopcron.workspace.baseline import Baseline

    counting.accept(folder, state)
    Baseline(folder, state).accept(Path(answered.workspace), answered.about or ())
    state.question = None
    if state.report:
        state.report = state.report._replace(gave_up="")
