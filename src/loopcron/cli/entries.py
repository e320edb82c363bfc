"""The commands that control an entry: `remove`, `pause`, `resume` and `stop`."""

import re
import time

import click

from loopcron.cli import common
from loopcron.entry import BY_PERSON, Pause
from loopcron.errors import LoopcronError
from loopcron.state import entries, home, owner
from loopcron.state.files import Damaged
from loopcron.state.home import StateDir
from loopcron.state.store import store_of
from loopcron.util.text import naming

_entry_argument = click.argument("entry", metavar="[ID]", required=False)


@click.command("remove", epilog="Example: loopcron remove brief")
@click.argument("entry", metavar="ID")
@click.option("--forget", is_flag=True, help="Only end loopcron's record, for a scheduler that is gone for good.")
@common.json_option
def remove_command(entry: str, forget: bool, as_json: bool) -> None:
    """Take an entry out of its scheduler. Its files and history stay."""
    from loopcron import backend
    from loopcron.scheduler import removal

    try:
        found = common.target(entry)
        if not (found.folder / entries.FILE).exists():
            raise LoopcronError(f"{found.path} has no entry. `loopcron list` shows the entries.")
    except LoopcronError:
        if not (re.fullmatch(r"[0-9a-f]{10}", entry) and backend.holding(entry, home.default())):
            raise
        found = common.LoopRef(StateDir(home.default(), entry), None)
    end = removal.forget if forget else removal.remove
    end(found.folder, time.time())
    text = f"Removed {found.name} ({found.folder.id})."
    if forget:
        text = f"Forgot {found.name} ({found.folder.id}). Its scheduler was not asked, and may still hold it."
    elif owner.current(found.folder):
        text += f" A run is still going: `loopcron stop {found.folder.id}` ends it."
    elif notice := store_of(found.folder).removal_notice:
        text += f" {notice}"
    elif (found.folder / "git.json").exists():
        text += " Its branch and its worktree stay: `git worktree list` shows where."
    _report(found, "removed", text, as_json)


@click.command("pause", epilog="Example: loopcron pause brief")
@_entry_argument
@common.json_option
def pause_command(entry: str | None, as_json: bool) -> None:
    """Let an entry's due times pass until `resume`."""
    found = common.known(entry)
    with store_of(found.folder).changing() as state:
        if not entries.live(state):
            raise LoopcronError(f"{found.name} has no entry to pause. `loopcron list` shows the entries.")
        if not entries.pause_of(state).paused:
            entries.set_pause(state, Pause(True, time.time(), BY_PERSON))
    _report(found, "paused", naming(f"Paused {found.name}. `loopcron resume` goes on.", entry), as_json)


@click.command("resume", epilog="Example: loopcron resume brief")
@_entry_argument
@common.json_option
def resume_command(entry: str | None, as_json: bool) -> None:
    """Go on from the next due time. What was skipped is not made up."""
    from loopcron.agents import evidence

    found = common.known(entry)
    with store_of(found.folder).changing(history=True) as state:
        try:
            paused = entries.pause_of(state).paused
        except Damaged:
            paused = True
        if paused:
            evidence.forget(state)  # or a replayed `impossible` would pause it again unseen
            entries.set_pause(state, Pause(False, time.time()))
    _report(found, "resumed", f"Resumed {found.name}." if paused else f"{found.name} was not paused.", as_json)


@click.command("stop", epilog="Example: loopcron stop brief")
@common.loop_argument
@common.json_option
def stop_command(loop: str | None, as_json: bool) -> None:
    """End the run that is going on. The next one resumes."""
    found = common.known(loop)
    store = store_of(found.folder)
    stopped = store.stop()
    if as_json:
        common.print_json({"stopped": stopped is not None, "pid": stopped and stopped.pid})
    elif stopped:
        where = f"process {stopped.pid}" if stopped.pid else f"on {store.entry.backend}"
        common.say(f"Stopped {found.name} ({where}).")
    else:
        common.say(f"{found.name} is not running.")


def _report(found: common.LoopRef, state: str, text: str, as_json: bool) -> None:
    if as_json:
        common.print_json({"id": found.folder.id, "loop": found.path and str(found.path), "state": state})
    else:
        common.say(text)
