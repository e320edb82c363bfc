"""The `undo` command: choosing a run, showing its changes, and reverting them."""

import sys
import time
from collections import Counter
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
_LEFT_ALONE = {
    "edited since": "",
    "not saved": "What was not saved is not restored. If it was installed or built, delete its folder and rebuild it.",
    "in use": "What is in use is written by another program too, whose work would be lost. Undo keeps its saved copy.",
}
_MOST_LISTED = 20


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
    from loopcron.workspace import losses, undo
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
                common.say("There is nothing to undo.")
            return 0
        run, changes, steps = chosen
        asking = not (yes or dry_run or as_json) and sys.stdin and sys.stdin.isatty()
        if (dry_run or asking) and not as_json:
            _show(run, changes, steps, _PLANNED)
        if asking and not common.confirm("Revert these?"):
            return 0
        if not dry_run:
            steps = undo.apply(store, run, changes)
            losses.forget(found.folder)
            reverted = count(sum(step.state == "reverted" for step in steps), "file")
            line = {"kind": "undo", "started": iso(time.time()), "reason": f"Reverted {reverted} of run {run}."}
            history.record(found.folder, line)
            if found.path:
                told = last_provider(found.folder).after_undo(found.folder, found.path, run, changes.workspace, steps)
    if as_json:
        common.print_json({"run": run, "files": [step._asdict() for step in steps], **({"git": told} if told else {})})
    elif not dry_run:
        _show(run, changes, steps, _DONE)
        if store.removed(run).is_dir():
            common.say(f"What was deleted or replaced is kept for now in {store.removed(run)}")
        if store.drafts(run).is_dir():
            common.say(f"Contents that were overwritten during the run, perhaps yours, are in {store.drafts(run)}")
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


def _show(run: str, changes: "Changes", steps: list["UndoStep"], verbs: dict[str, str]) -> None:
    from loopcron.workspace.versions import REBUILDABLE

    common.say(f"Run {run} changed {count(len(steps), 'file')} in {changes.workspace}:")
    built = Counter[str]()
    for step in steps:
        if step.state in _LEFT_ALONE:
            common.say(f"  {'left alone':<13}{step.path} ({step.state})")
            continue
        if changes.files[step.path].after == REBUILDABLE:
            top = step.path.partition("/")[0]
            built[top] += 1
            if built[top] > _MOST_LISTED:
                continue
        verb = "as before" if step.state == "reverted" and verbs is _PLANNED else verbs[step.change]
        common.say(f"  {verb:<13}{step.path}")
    for top, number in built.items():
        if number > _MOST_LISTED:
            common.say(f"  {verbs['added']:<13}{number - _MOST_LISTED} more in {top}")
    for state, advice in _LEFT_ALONE.items():
        if advice and any(step.state == state for step in steps):
            common.say(advice)
