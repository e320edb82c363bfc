"""The usual workspace provider: a loop works in its own folder, and takes turns with others that share its files."""

import contextlib
import sys
import time
from pathlib import Path

from loopcron.errors import LoopBusy
from loopcron.events import Notice
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Rounds
from loopcron.state import lock
from loopcron.state.home import StateDir, id_of
from loopcron.util.times import DAY
from loopcron.util.tree import lstat
from loopcron.workspace.undo_store import SavedFile, UndoStore, Version, parse

_LARGEST_DIFFED = 1_000_000


class InPlace:
    def around_run(self, context: RoundContext, rounds: Rounds) -> Ending:
        """Waiting for a turn, and not skipping, is what keeps each loop's due time."""
        workspace = context.loop.workspace
        locks = context.run.folder.locks
        began: float | None = None

        def wait() -> None:
            nonlocal began
            if began is None:
                began = time.monotonic()
                context.emit(Notice("Another loop is working in this workspace. Waiting for it to finish."))
            if time.monotonic() - began > DAY:
                raise LoopBusy(f"Another loop has had {workspace} for a day.", "`loopcron list` shows which.")
            context.run.stop.wait(0.1)

        # The folders above are held in common, from the top down. On Windows a shared lock would need pywin32.
        with contextlib.ExitStack() as held:
            for above in reversed(workspace.parents) if sys.platform != "win32" else ():
                held.enter_context(lock.locked(locks / id_of(above), wait, shared=True))
            held.enter_context(lock.locked(locks / id_of(workspace), wait))
            return rounds.run(context, rounds.load)

    def trial(self, context: RoundContext) -> contextlib.AbstractContextManager[RoundContext]:
        return contextlib.nullcontext(context)

    def differences(self, folder: StateDir, path: Path | None, first_run: str | None) -> dict[str, str]:
        store = UndoStore(folder)
        before: dict[Path, tuple[str, Version]] = {}
        runs = [run for run in store.runs() if int(run) >= int(first_run)] if first_run else []
        for changes in filter(None, map(store.changes, runs)):
            for name, change in changes.files.items():
                before.setdefault(Path(changes.workspace, name), (name, change.before))
        now = {path: store.version(path, lstat(path)) for path in before}
        return {name: _diff(store, path, old, now[path]) for path, (name, old) in before.items() if old != now[path]}

    def after_undo(self, folder: StateDir, path: Path, run: str, workspace: str, steps: object) -> list[str]:
        return []

    def undelivered(self, folder: StateDir) -> None:
        return None


def _diff(store: UndoStore, path: Path, old: Version, new: Version) -> str:
    import difflib

    before = _lines(old, Path(store.blob(old)) if isinstance(parse(old), SavedFile) else None)
    after = _lines(new, path if isinstance(parse(new), SavedFile) else None)
    if before == after:
        if old and new:
            return "(only its mode or line ends)"
        return "(deleted)" if old else "(a new, empty file)"
    _, _, *hunks = difflib.unified_diff(before, after, lineterm="")
    return "\n".join(hunks)


def _lines(version: Version, file: Path | None) -> list[str]:
    """What is not a text of modest size is shown by its version."""
    if file and file.is_file() and file.stat().st_size <= _LARGEST_DIFFED:
        data = file.read_bytes()
        if b"\0" not in data:
            return data.decode(errors="replace").splitlines()
    return [f"({version})"] if version else []
