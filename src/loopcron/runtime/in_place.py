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
from loopcron.state.snapshot import Snapshot
from loopcron.util.times import DAY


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

    def differences(self, folder: StateDir, path: Path | None, state: Snapshot) -> dict[str, str]:
        from loopcron.workspace.baseline import Baseline

        assert state.question
        work = Baseline(folder, state).work(Path(state.question.workspace), with_later_edits=True)
        return {file.name: file.diff() for file in work if not file.ignored}

    def after_undo(self, folder: StateDir, path: Path, run: str, workspace: str, steps: object) -> list[str]:
        return []

    def undelivered(self, folder: StateDir) -> None:
        return None
