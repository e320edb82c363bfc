"""A loop that has state, and its history up to this moment."""

import contextlib
import shlex
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from itertools import chain
from pathlib import Path

from loopcron.entry import Pause
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.report import lines
from loopcron.report.lines import Line
from loopcron.state import entries, files, history
from loopcron.state.home import StateDir
from loopcron.state.store import LoopStore, store_of
from loopcron.util.text import naming
from loopcron.util.times import local, zone_named

_TRACES = (history.FILE, entries.FILE)
"""A folder with neither is only left from a command that looked."""


class Chore:
    def __init__(self, store: LoopStore, state: StateDir | None = None, path: Path | None = None) -> None:
        """`state` is a view from the store, with its history."""
        self.store = store
        self.id = store.folder.id
        self.entry = store.record
        self.state = state or store.folder
        self._path = path
        self.zone = zone_named(self.entry.timezone if self.entry else None)

    @cached_property
    def logs(self) -> dict[str, str]:
        return history.logs(self.state)

    @cached_property
    def undoable(self) -> list[str]:
        """The runs whose changes are still on record."""
        from loopcron.workspace.undo_store import UndoStore

        return UndoStore(self.state).runs()

    def log(self, run: str | None) -> Path | None:
        return self.state / "runs" / self.logs[run] if run in self.logs else None

    @cached_property
    def path(self) -> Path | None:
        if known := Path(self.entry.loop) if self.entry else self._path:
            return known
        events = history.lines(*(self.state / "runs" / name for name in reversed(self.logs.values())))
        return next((Path(str(event.get("loop"))) for event in events if event.get("type") == "start"), None)

    @property
    def name(self) -> str:
        return name_of(self.path) if self.path else self.id

    @property
    def _word(self) -> str:
        return self.id if self.entry or not self.path else str(self.path)

    @property
    def handle(self) -> str:
        """What names it in any command, from any folder."""
        return shlex.quote(self._word)

    def named(self, reason: str) -> str:
        """With the commands that it advises made to act on this loop, wherever they are typed."""
        return naming(reason, self._word) if "`loopcron " in reason else reason

    @property
    def running(self) -> bool:
        return self.store.running(self.state) is not None

    def lines(self) -> Iterator[Line]:
        """Newest first, beginning with what is so now but not yet written down."""
        return chain(self._unfinished(), self._pause(), self._with_ending(lines.typed(history.latest(self.state))))

    def _unfinished(self) -> Iterator[Line]:
        run = next(reversed(self.logs), None)
        log = self.log(run)
        if not log or run == history.last_run(self.state):
            return
        running = self.running  # first, so that a run that ends meanwhile is not taken for a crash
        events = list(history.lines(log))
        if not running and (not log.exists() or any(event.get("type") == "exit" for event in events)):
            return
        kind = "running" if running else "crash"
        record = {"kind": kind, "run": run, "started": events[0].get("at") if events else None}
        spent = (event.get("run_usd") for event in reversed(events) if event.get("type") == "spend")
        for line in lines.typed([{**record, "metered_usd": next(spent, 0)}]):
            yield line._replace(started=line.started.astimezone(self.zone))

    def _pause(self) -> Iterator[Line]:
        pause = files.load_hint(self.state / entries.PAUSE_FILE, Pause)
        if pause and pause.paused and not (self.entry and self.entry.ended):
            yield Line("paused", self.moment(pause.since), f"{pause.reason}. Due times are skipped until `resume`.")

    def _with_ending(self, recorded: Iterator[Line]) -> Iterator[Line]:
        """A firing that ends its entry says so in history. `remove` does not own the loop, so it cannot."""
        if self.entry and self.entry.ended and self.entry.ended_at:
            ending = Line("ended", self.moment(self.entry.ended_at), self.entry.ended)
            for line in recorded:
                if (line.kind, line.reason) == (ending.kind, ending.reason):
                    yield line
                    break
                if line.run and line.started <= ending.started:
                    yield from (ending, line)
                    break
                yield line
            else:
                yield ending
        yield from recorded

    def moment(self, instant: float) -> datetime:
        return local(int(instant), self.zone)


@contextlib.contextmanager
def opened(folders: list[StateDir], problems: dict[str, str]) -> Iterator[list[Chore]]:
    """One that cannot be fetched hides no other: it has no history, and `problems` gets the reason under its id."""
    with contextlib.ExitStack() as copies:
        found = []
        for folder in folders:
            store = store_of(folder)
            try:
                state = copies.enter_context(store.view(history=True))
            except LoopcronError as problem:
                state = StateDir(folder / "unfetched", folder.id)
                problems[folder.id] = str(problem)
            found.append(Chore(store, state))
        yield [chore for chore in found if chore.path or any((chore.state / name).exists() for name in _TRACES)]
