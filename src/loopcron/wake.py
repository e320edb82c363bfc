"""The start of a firing. Most find nothing to do, so this learns that before it imports anything more."""

import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

    from loopcron.alerts.notifier import Notifier
    from loopcron.events import Emit, Exit
    from loopcron.state.home import StateDir
    from loopcron.util.stop import Stop


def quiet(home: str, id: str, now: float) -> bool:
    """Whether the entry is paused or not due, with nothing to send. Any doubt is left to the full firing."""

    def read(name: str, newest_version: int = 1) -> "Any":
        with open(os.path.join(home, "loops", id, name), "rb") as file:
            record = json.loads(file.read())
        return record if record["version"] <= newest_version else {}

    try:
        entry = read("entry.json")
        if entry["ended"]:
            return False
        if os.path.exists(os.path.join(home, "attention", id)):
            told = read("told.json", 2)
            if told["pending"] and not told["tried_at"] <= now < told["retry_at"]:
                return False
        if os.path.exists(os.path.join(home, "loops", id, "pause.json")) and read("pause.json")["paused"]:
            return True
        progress = read("state.json", 2)["progress"]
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
    from loopcron.errors import LoopBusy, LoopcronError
    from loopcron.state import lock, owner
    from loopcron.state.home import StateDir

    folder = StateDir(home, id)
    if not (folder / "entry.json").exists():
        raise LoopcronError(f"There is no entry {id} in {home}. `loopcron remove {id}` takes it out of the scheduler.")
    try:
        with lock.own(folder, stop) as crashed:
            from loopcron.scheduler.firing import Firing
            from loopcron.state import entries

            entry = entries.load(folder)
            return Firing(folder, entry, stop, emit, clock).fire(crashed, now=now) if entry else None
    except LoopBusy as busy:
        if now:
            raise
        if (holder := owner.current(folder)) and holder.hung:
            time.sleep(2 * owner.BEAT)  # an owner that was only just woken beats again within this
            if (holder := owner.current(folder)) and holder.hung:
                notifier = _notifier(folder, clock)
                notifier.trouble("hung", str(busy))
                notifier.send()
        return None
    except (LoopcronError, OSError) as problem:
        notifier = _notifier(folder, clock)
        emit(exit := notifier.failure(problem))
        notifier.send()
        return exit


def _notifier(folder: "StateDir", clock: "Callable[[], float]") -> "Notifier":
    """For a firing that could not take its loop."""
    from loopcron.alerts.notifier import Notifier
    from loopcron.errors import LoopcronError
    from loopcron.state import entries

    try:
        return Notifier(folder, entries.load(folder), clock)
    except (LoopcronError, OSError):
        return Notifier(folder, None, clock)
