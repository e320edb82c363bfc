"""What a loop is waiting for, and a person's answer to it."""

import contextlib
import difflib
import time
from collections.abc import Iterator
from pathlib import Path

from loopcron import config
from loopcron.alerts import outbox
from loopcron.engine.runner import open_state
from loopcron.errors import LoopcronError
from loopcron.gate import person
from loopcron.state import lock, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util.stop import Stop
from loopcron.workspace import guard
from loopcron.workspace.undo_store import UndoStore, Version, lstat

_LARGEST_DIFFED = 1_000_000


class Asked:
    def __init__(self, folder: StateDir, state: Snapshot) -> None:
        self._folder, self._state = folder, state
        self.changed = guard.held(folder)
        """Protected files that changed while the worker ran. Nothing else is asked until they are dealt with."""
        self.question = None if self.changed else person.open_question(folder, state)
        self.note = state.report.note if state.report else ""

    def differences(self, path: Path | None) -> dict[str, str]:
        """A diff for each file that workers changed since the goal was last met. `path` is the loop's file."""
        if path and path.is_file() and (self._folder / "git.json").exists() and (loop := config.load(path)).git:
            from loopcron.extensions.git import diff

            return diff.differences(self._folder, loop)
        store, first = UndoStore(self._folder), self._state.attempt.first_run
        before: dict[Path, tuple[str, Version]] = {}
        for run in store.runs() if first else ():
            if int(run) >= int(first or 0) and (changes := store.changes(run)):
                for name, change in changes.files.items():
                    before.setdefault(Path(changes.workspace, name), (name, change.before))
        now = {path: store.version(path, lstat(path)) for path in before}
        return {name: _diff(store, path, old, now[path]) for path, (name, old) in before.items() if old != now[path]}

    def answer(self, *, approved: bool, note: str = "") -> None:
        if self.changed and not approved:
            raise LoopcronError("To refuse a change to protected files, restore them: `loopcron undo`.")
        if self.changed:
            guard.approve(self._folder)
        elif not self.question:
            return
        else:
            person.answer(self._state, approved=approved, note=note)
            snapshot.save(self._folder, self._state)
        # The next question is news, even in the same words. Or the person would believe the matter closed.
        if (box := outbox.load(self._folder)).trouble and box.trouble.kind == "waiting":
            trouble = box.trouble._replace(signature="", headline="It has your answer, and goes on at its next wake")
            outbox.save(self._folder, box._replace(trouble=trouble))


@contextlib.contextmanager
def asked(folder: StateDir) -> Iterator[Asked]:
    """No run can change the work between its being shown and the answer, since this holds the loop's lock."""
    with lock.own(folder, Stop()) as crashed:
        yield Asked(folder, open_state(folder, crashed, time.time()))


def _diff(store: UndoStore, path: Path, old: Version, new: Version) -> str:
    before = _lines(old, Path(store.blob(old)) if old.startswith("file ") else None)
    after = _lines(new, path if new.startswith("file ") else None)
    if before == after:
        return "(a new, empty file)" if not old else "(deleted)" if not new else "(only its mode or line ends)"
    _, _, *hunks = difflib.unified_diff(before, after, lineterm="")
    return "\n".join(hunks)


def _lines(version: Version, file: Path | None) -> list[str]:
    """What is not a text of modest size is shown by its version."""
    if file and file.is_file() and file.stat().st_size <= _LARGEST_DIFFED and b"\0" not in (data := file.read_bytes()):
        return data.decode(errors="replace").splitlines()
    return [f"({version})"] if version else []
