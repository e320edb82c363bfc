"""Reading a run's log while it is written."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from loopcron.report.chores import Chore
from loopcron.state import history
from loopcron.state.home import StateDir
from loopcron.state.store import store_of


def follow(folder: StateDir, run: str | None) -> Iterator[dict[str, Any]]:
    """The records of `run`, or of the run that holds the loop, or else of the last. It ends when that run does."""
    shown = 0
    over = None
    seen = None
    while True:
        store = store_of(folder)
        with store.view(history=not run, logs_from=int(run or 0)) as state:
            chore = Chore(store, state)
            running = chore.running  # before the log is read, so that a run that is seen to be over is read whole
            newest = next(reversed(chore.logs), None)
            # A run takes the lock before it opens its log, so the newest may still be that of the run before.
            if run is None and running and (over is None or over == newest) and newest == history.last_run(state):
                over = newest or ""
            else:
                run = run or newest
            if log := chore.log(run):
                with contextlib.suppress(FileNotFoundError):  # a log is renamed when its run ends
                    size = log.stat().st_size
                    if seen != (log, size):
                        seen = log, size
                        for record in list(history.lines(log))[shown:]:
                            shown += 1
                            yield record
                            if record.get("type") == "exit":
                                return
            if not running or run not in (None, newest):
                return
        time.sleep(store.poll_interval)
