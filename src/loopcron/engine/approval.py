"""What a loop is waiting for, and a person's answer to it."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from loopcron.alerts import outbox
from loopcron.engine.runner import open_state
from loopcron.errors import LoopcronError
from loopcron.extensions import last_provider
from loopcron.gate import person
from loopcron.redact.shapes import masked
from loopcron.state import lock, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util.stop import Stop
from loopcron.workspace import guard
from loopcron.workspace.baseline import Baseline


class Asked:
    def __init__(self, folder: StateDir, state: Snapshot) -> None:
        self._folder = folder
        self._state = state
        self.changed = guard.changed_files(folder)
        """Protected files that changed while the worker ran. Nothing else is asked until they are dealt with."""
        self.question = None if self.changed else person.open_question(folder, state)
        self.note = state.report.note if state.report else ""

    def differences(self, path: Path | None) -> dict[str, str]:
        """A diff for each file that workers changed since the goal was last met. `path` is the loop's file."""
        if self.question and self.question.about:
            work = Baseline(self._folder, self._state).work(Path(self.question.workspace))
            diffs = {file.name: file.diff() for file in work if file.name in self.question.about}
        else:
            diffs = last_provider(self._folder).differences(self._folder, path, self._state)
        return {name: masked(diff) for name, diff in diffs.items()}

    def answer(self, *, approved: bool, note: str = "") -> None:
        if self.changed and not approved:
            raise LoopcronError("To refuse a change to protected files, restore them: `loopcron undo`.")
        if self.changed:
            guard.approve(self._folder)
        elif not self.question:
            return
        else:
            person.answer(self._folder, self._state, approved=approved, note=note)
            snapshot.save(self._folder, self._state)
        # The next question must be alerted even in the same words, or the person would believe the matter closed.
        box = outbox.load(self._folder)
        if box.trouble and box.trouble.kind == "waiting":
            trouble = box.trouble._replace(signature="", headline="It has your answer, and goes on at its next wake")
            outbox.save(self._folder, box._replace(trouble=trouble))


@contextlib.contextmanager
def asked(folder: StateDir) -> Iterator[Asked]:
    """No run can change the work between its being shown and the answer, since this holds the loop's lock."""
    with lock.own(folder, Stop()) as crashed:
        yield Asked(folder, open_state(folder, crashed, time.time()))
