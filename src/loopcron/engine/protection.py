"""What is done around each round, so that it can be undone and cannot change how it is judged."""

from pathlib import Path

from loopcron import config
from loopcron.agents.tools.toolbox import RECORDS
from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import Role
from loopcron.runtime.context import RoundContext
from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util import log
from loopcron.workspace import guard, scripts
from loopcron.workspace.baseline import Baseline
from loopcron.workspace.undo_store import Change, UndoStore

MOST_FROZEN = 500


class Protection:
    """One for each run. Only a run with a round imports this."""

    def __init__(self, folder: StateDir, state: Snapshot) -> None:
        self._folder = folder
        self._state = state
        self._undo = UndoStore(folder)

    def before_round(self, context: RoundContext, worker: Role) -> RoundContext:
        """Returns the worker's context, which says what is read-only."""
        run, loop, state = context.run, context.loop, self._state
        state.made = [str(path) for path in scripts.named_by(loop) if str(path) in state.made or not path.exists()]
        if not state.has_new_work:
            for name in RECORDS.values():
                (run.folder / name).unlink(missing_ok=True)
        unsaved = self._undo.save(run.id, loop.workspace, context.scan.hidden_names() | loop.shared_names, run.stop)
        unsaved = [path for path in unsaved if path not in loop.writable]
        if worker.permissions == "auto" and len(unsaved) > MOST_FROZEN:
            raise Blocked(
                f"{loop.workspace} holds more than can be saved for undo, such as {unsaved[0]}. Free some disk space, "
                "list bulk data in .gitignore, or use a smaller workspace."
            )
        definitions = [*guard.own_files(loop, state.made), *others_files(run.folder)]
        protected = guard.protected(loop.workspace, loop.protect)
        read_only = [*definitions, *protected] if len(protected) <= MOST_FROZEN else definitions
        sealed = None if worker.permissions == "bypass" else read_only
        guard.watch(run.folder, loop, [*definitions, *protected], sealed, context.scan.places)
        return context._replace(made=state.made, frozen=[*read_only, *unsaved, *loop.shared, *guard.installation()])

    def after_round(self, killed_at: float | None = None) -> dict[str, Change]:
        """What the round changed, which joins the work since the baseline."""
        changes = self._undo.compare(killed_at)
        if workspace := self._undo.last_workspace():
            Baseline(self._folder, self._state).record(workspace, changes)
        return changes


def others_files(folder: StateDir) -> list[Path]:
    """What other scheduled loops will later run, perhaps unconfined."""
    found = []
    for other in StateDir.all(folder.home):
        with log.ignoring(LoopcronError, OSError):  # that loop's own firing reports it
            if other.id != folder.id and (entry := entries.live(other)):
                found += [Path(entry.loop), Path(entry.command[0])]
                if not entry.loop.lower().endswith(".py"):  # reading one of those would run it, with this loop's keys
                    found += guard.own_files(config.load(Path(entry.loop)), snapshot.load(other).made)
    return found
