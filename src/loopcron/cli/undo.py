"""The `undo` command: choosing a run, showing its changes, and reverting them."""

import sys
import time
from typing import TYPE_CHECKING

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.state import entries, history
from loopcron.util.stop import Stop
from loopcron.util.text import count
from loopcron.util.times import iso

if TYPE_CHECKING:
    from loopcron.workspace.undo import UndoStep
    from loopcron.workspace.undo_store import Changes, UndoStore

_PLANNED = {"added": "delete", "changed": "restore", "deleted": "bring back"}
_DONE = {"added": "deleted", "changed": "restored", "deleted": "brought back"}


@click.command("undo", epilog="Example: loopcron undo --dry-run")
@common.loop_argument
@click.option("--run", metavar="RUN", help="The run's number. Default: the last one with something to undo.")
@click.option("--dry-run", is_flag=True, help="Only show what would be reverted.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@common.json_option
def undo_command(loop: str | None, run: str | None, dry_run: bool, yes: bool, as_json: bool) -> int:
    """Revert what a run changed. Files edited since are left alone."""
    from loopcron.engine.runner import open_state
    from loopcron.extensions import last_provider
    from loopcron.state import lock
    from loopcron.workspace import undo
    from loopcron.workspace.undo_store import UndoStore

    found = common.known(loop)
    store = UndoStore(found.folder)
    told = []
    with lock.own(found.folder, Stop()) as crashed:
        open_state(found.folder, crashed, time.time())
        if not (chosen := _choose(store, run)):
            if as_json:
                common.print_json({"run": None, "files": []})
            else:
                common.say("There is nothing to undo. Ignored files are not saved.")
            return 0
        run, changes, steps = chosen
        asking = not (yes or dry_run or as_json) and sys.stdin and sys.stdin.isatty()
        if (dry_run or asking) and not as_json:
            _show(run, changes.workspace, steps, _PLANNED)
        if asking and not common.confirm("Revert these?"):
            return 0
        if not dry_run:
            steps = undo.apply(store, run, changes)
            reverted = count(sum(step.state == "reverted" for step in steps), "file")
            line = {"kind": "undo", "started": iso(time.time()), "reason": f"Reverted {reverted} of run {run}."}
            history.record(found.folder, line)
            if found.path:
                told = last_provider(found.folder).after_undo(found.folder, found.path, run, changes.workspace, steps)
    if as_json:
        common.print_json({"run": run, "files": [step._asdict() for step in steps], **({"git": told} if told else {})})
    elif not dry_run:
        _show(run, changes.workspace, steps, _DONE)
        if store.removed(run).is_dir():
            common.say(f"What was deleted or replaced is kept for now in {store.removed(run)}")
        for sentence in told:
            common.say(sentence)
        entry = entries.live(found.folder)
        if entry and not entries.pause_of(found.folder).paused:
            common.say(f"A firing may do the work again. `loopcron pause {entry.id}` holds the entry.")
    return 0


def _choose(store: "UndoStore", run: str | None) -> tuple[str, "Changes", list["UndoStep"]] | None:
    """That run, or else the last one with something left to revert."""
    from loopcron.workspace import undo

    runs = store.runs()
    if run and run not in runs:
        raise LoopcronError(f"Run {run} has no changes on record. These do: {', '.join(runs) or 'none'}.")
    for number in [run] if run else reversed(runs):
        changes = store.changes(number)
        steps = undo.plan(store, changes) if changes else []
        if changes and (run or (not changes.undone and any(step.state != "reverted" for step in steps))):
            return number, changes, steps
    return None


def _show(run: str, workspace: str, steps: list["UndoStep"], verbs: dict[str, str]) -> None:
    common.say(f"Run {run} changed {count(len(steps), 'file')} in {workspace}:")
    for step in steps:
        if step.state in ("edited since", "not saved"):
            common.say(f"  {'left alone':<13}{step.path} ({step.state})")
        else:
            verb = "as before" if step.state == "reverted" and verbs is _PLANNED else verbs[step.change]
            common.say(f"  {verb:<13}{step.path}")
