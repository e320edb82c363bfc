"""Reading a run's log while it is written."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from loopcron.report.chores import Chore
from loopcron.state import history, remote
from loopcron.state.home import StateDir

LOCAL_POLL, REMOTE_POLL = 0.1, 3.0


def follow(folder: StateDir, run: str | None) -> Iterator[dict[str, Any]]:
    """The records of `run`, or of the run that holds the loop, or else of the last. It ends when that run does."""
    shown, over = 0, None
    seen: object = None
    while True:
        with remote.view(folder, history=not run, logs_from=int(run or 0)) as state:
            chore = Chore(folder, state)
            running = chore.running  # before the log is read, so that a run that is seen to be over is read whole
            newest = next(reversed(chore.logs), None)
            # A run takes the lock before it opens its log, so the newest may still be that of the run before.
            if run is None and running and (over is None or over == newest) and newest == history.last_run(state):
                over = newest or ""
            else:
                run = run or newest
            if log := chore.log(run):
                with contextlib.suppress(FileNotFoundError):  # a log is renamed when its run ends
                    if seen != (seen := (log, log.stat().st_size)):
                        for record in list(history.lines(log))[shown:]:
                            shown += 1
                            yield record
                            if record.get("type") == "exit":
                                return
            if not running or run not in (None, newest):
                return
        time.sleep(LOCAL_POLL if state is folder else REMOTE_POLL)
