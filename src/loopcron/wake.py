"""The start of a firing. Most find nothing to do, so this learns that before it imports anything more."""

import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

    from loopcron.events import Emit, Exit
    from loopcron.state.home import StateDir
    from loopcron.util.stop import Stop

NEWEST = {"state.json": 2, "told.json": 2}
"""As in `state/migrations.py`, which is too slow to import here."""


def quiet(home: str, id: str, now: float) -> bool:
    """Whether the entry is paused or not due, with nothing to send. Any doubt is left to the full firing."""

    def read(name: str) -> "Any":
        with open(os.path.join(home, "loops", id, name), "rb") as file:
            record = json.loads(file.read())
        return record if record["version"] <= NEWEST.get(name, 1) else {}

    try:
        entry = read("entry.json")
        if entry["ended"]:
            return False
        if os.path.exists(os.path.join(home, "attention", id)):
            told = read("told.json")
            if told["pending"] and not told["tried_at"] <= now < told["retry_at"]:
                return False
        if os.path.exists(os.path.join(home, "loops", id, "pause.json")) and read("pause.json")["paused"]:
            return True
        progress = read("state.json")["progress"]
        return bool(progress["entry"] == entry["created"] and progress["quiet_from"] <= now < progress["quiet_until"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def fire(
    home: "Path",
    id: str,
    stop: "Stop",
    emit: "Emit" = lambda event: None,
    *,
    now: bool = False,
    clock: "Callable[[], float]" = time.time,
) -> "Exit | None":
    """None: there was nothing to do."""
    from loopcron.diagnostics import start_log
    from loopcron.errors import LoopBusy, LoopcronError
    from loopcron.state import entries, lock
    from loopcron.state.home import StateDir
    from loopcron.util.log import ignoring

    folder = StateDir(home, id)
    if not (folder / entries.FILE).exists():
        raise LoopcronError(f"There is no entry {id} in {home}. `loopcron remove {id}` takes it out of the scheduler.")
    # The one place where a firing takes its entry's variables. Libraries read proxies and PATH from os.environ.
    environ = {}
    with ignoring(OSError, LoopcronError):  # a run reports that, and alerts go out without them
        environ = entries.variables(folder) or {}
    os.environ.update(environ)
    start_log(echo=False)  # a scheduler would mail every line
    try:
        with lock.own(folder, stop) as crashed:
            from loopcron.alerts.dispatcher import Wake
            from loopcron.scheduler.firing import Firing

            entry = entries.load(folder)
            return Firing(Wake(folder, environ, stop, clock), entry, emit).fire(crashed, now=now) if entry else None
    except (LoopcronError, OSError) as problem:
        busy = isinstance(problem, LoopBusy)
        if busy and now:
            raise
        if busy and not _is_hung(folder):
            return None
        from loopcron.alerts.dispatcher import Wake
        from loopcron.alerts.notifier import Notifier

        entry = None
        with ignoring(OSError, LoopcronError):
            entry = entries.load(folder)
        notifier = Notifier(Wake(folder, environ, stop, clock), entry)
        exit = None
        if busy:
            notifier.trouble("hung", str(problem))
        else:
            exit = notifier.failure(problem)
            emit(exit)
        notifier.send()
        return exit


def _is_hung(folder: "StateDir") -> bool:
    from loopcron.state import owner

    holder = owner.current(folder)
    if holder and holder.hung:
        time.sleep(2 * owner.BEAT)  # an owner that was only just woken beats again within this
        holder = owner.current(folder)
    return bool(holder and holder.hung)
