"""What is done before each round, so that it can be undone and cannot move the bar."""

from pathlib import Path

from loopcron import config
from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import Role
from loopcron.runtime.context import Context
from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.workspace import guard, scripts
from loopcron.workspace.undo_store import UndoStore

MOST_FROZEN = 500


def protect(run: str, worker: Role, context: Context, state: Snapshot, store: UndoStore) -> None:
    loop = context.loop
    state.made = [str(path) for path in scripts.named_by(loop) if str(path) in state.made or not path.exists()]
    context.made = state.made
    if loop.knowledge:
        from loopcron.extensions.knowledge import keeping

        keeping.before_round(run, worker, context, state)
    unsaved = store.save(run, loop.workspace, context.scan.hidden_names() | loop.shared_names, context.stop)
    unsaved = [path for path in unsaved if path not in loop.writable]
    if worker.permissions == "auto" and len(unsaved) > MOST_FROZEN:
        raise Blocked(
            f"{loop.workspace} holds more than can be saved for undo, such as {unsaved[0]}. Free some disk space, "
            "list bulk data in .gitignore, or use a smaller workspace."
        )
    bar = [*guard.own_files(loop, state.made), *others_files(context.folder)]
    protected = guard.protected(loop.workspace, loop.protect)
    mounted = protected if len(protected) <= MOST_FROZEN else []
    context.frozen = [*bar, *mounted, *unsaved, *loop.shared, *guard.installation()]
    frozen = None if worker.permissions == "bypass" else [*bar, *mounted]
    guard.watch(context.folder, loop, [*bar, *protected], frozen, context.scan.places)


def others_files(folder: StateDir) -> list[Path]:
    """What other scheduled loops will later run, perhaps unconfined."""
    found = []
    for other in StateDir.all(folder.home):
        try:
            if other.id != folder.id and (entry := entries.live(other)):
                found += [Path(entry.loop), Path(entry.command[0])]
                if not entry.loop.lower().endswith(".py"):  # reading one of those would run it, with this loop's keys
                    found += guard.own_files(config.load(Path(entry.loop)), snapshot.load(other).made)
        except (LoopcronError, OSError):
            continue  # that loop's own firing reports it
    return found
