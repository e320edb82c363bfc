"""One run from lock to outcome. A manual run and a firing both come through here."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from loopcron import config
from loopcron.engine import cursor
from loopcron.engine.rounds import Engine, RunOptions
from loopcron.engine.strategy import Ending
from loopcron.errors import LoopBusy, Outcome, explain
from loopcron.events import Emit, Event, Exit, Notice, Spent, Started
from loopcron.loop import LoopConfig
from loopcron.runtime.context import Context
from loopcron.sandbox.box import sweep
from loopcron.state import entries, history, lock, owner, snapshot
from loopcron.state.files import Damaged
from loopcron.state.home import JOURNAL, StateDir, id_of
from loopcron.state.salvage import salvage
from loopcron.state.snapshot import LastRun, Snapshot
from loopcron.util.stop import Stop
from loopcron.util.text import clip, one_line
from loopcron.util.times import DAY, iso, local, zone_named
from loopcron.workspace import guard
from loopcron.workspace.undo_store import UndoStore

_TURN = DAY
"""How long a loop waits for another that has its workspace."""

Closing = Callable[[Exit, Context | None], None]


class RunRequest(NamedTuple):
    folder: StateDir
    load: Callable[[], LoopConfig]
    environ: Mapping[str, str]
    due: datetime
    stop: Stop
    options: RunOptions = RunOptions()
    emit: Emit = lambda event: None
    clock: Callable[[], float] = time.time


def run_file(
    path: Path,
    home: Path,
    environ: Mapping[str, str],
    *,
    stop: Stop,
    emit: Emit,
    options: RunOptions = RunOptions(),  # noqa: B008 - immutable
    force: bool = False,
    clock: Callable[[], float] = time.time,
    load: Callable[[], LoopConfig] | None = None,
    owned: Callable[[], None] = lambda: None,
) -> Exit:
    """A manual run. Raises, having written nothing, if the file is bad or the loop is busy.

    `load` gives a loop that is not read from `path`. `owned` is called once the lock is held.
    """
    load = load or (lambda: config.load(path))
    folder = StateDir.of(home, path)
    if not guard.held(folder):  # if the worker broke the file, that is what the run must report
        load()
    entry = entries.live(folder)
    due = local(clock(), zone_named(entry.timezone if entry else None))
    with lock.own(folder, stop, force=force) as crashed:
        try:
            state = open_state(folder, crashed, clock())
        except Damaged:
            if not options.fresh:
                raise
            salvage(folder, clock(), load().limits.usd if crashed else 0)  # no run spends more than that
            state = open_state(folder, crashed, clock())
        owned()
        return execute(RunRequest(folder, load, environ, due, stop, options, emit, clock), state)


def open_state(folder: StateDir, crashed: owner.Owner | None, now: float) -> Snapshot:
    """The snapshot, with whatever a crash left open put in order. The caller owns the loop."""
    entries.require_here(folder)
    state = snapshot.load(folder)
    state.meet_clock(now)
    if crashed and state.removed_itself(crashed.since, entries.load(folder)):
        crashed = None
    cut = state.attempt.phase == "work"
    if cut:
        cursor.close_crashed_round(state, UndoStore(folder).compare(crashed.beat + owner.BEAT + 1 if crashed else None))
    if crashed:
        sweep(folder / "sandbox")
        cursor.count_crashed_time(state, crashed.since, crashed.beat)
        state.stuck_since = state.stuck_since or now
    if crashed or cut:
        snapshot.save(folder, state)
    if crashed:
        line = {"kind": "crash", "started": iso(crashed.since), "ended": iso(crashed.beat)}
        history.record(folder, {**line, **history.cut_short(folder, state.usd_total), "usd_total": state.usd_total})
    (folder / owner.CRASHED_FILE).unlink(missing_ok=True)
    return state


def execute(request: RunRequest, state: Snapshot, closing: Closing = lambda *_: None) -> Exit:
    """Run the engine and record the outcome. What `closing` changes in the snapshot is saved in the same write."""
    return _Run(request, state).execute(closing)


class _Run:
    def __init__(self, request: RunRequest, state: Snapshot) -> None:
        self._request, self._state = request, state
        self._log, self._started = history.RunLog(request.folder), request.clock()
        # Both are None if the run ends before its engine is made, as when the loop's file is bad.
        self._engine: Engine | None = None
        self._context: Context | None = None

    def execute(self, closing: Closing) -> Exit:
        state, folder = self._state, self._request.folder
        if state.not_before:
            state.not_before = state.progress.quiet_until = 0
        before = state.last
        exit = self._conclude(*self._work())
        try:
            closing(exit, self._context)
            snapshot.save(folder, state)
        except Exception as problem:
            state.progress.ending = None
            exit = exit._replace(outcome="error", reason=str(explain(problem)))
        if self._context and (folder / JOURNAL).exists():
            from loopcron.extensions.knowledge import keeping

            keeping.after_run(self._log.run, exit, self._context, state)
        self._record(exit)
        self._emit(exit)
        self._log.close(idle=not exit.rounds and exit.outcome in ("met", before and before.outcome))
        return exit

    def _work(self) -> tuple[Outcome, str, float]:
        """The outcome, its reason, and how long to wait if the fault was not the loop's."""
        try:
            return *self._run_engine(), 0
        except Exception as problem:
            error = explain(problem)
            return error.outcome, self._context.redact_known(str(error)) if self._context else str(error), error.wait

    def _run_engine(self) -> Ending:
        folder, load, environ, due, stop, options, _, clock = self._request
        guard.review(folder)
        loop = load()
        self._emit(Started(self._log.run, str(loop.path), due.date().isoformat()))
        context = Context(loop, folder, environ, due, stop=stop, emit=self._emit, clock=clock)
        if loop.git:  # it works in a worktree that no other loop shares
            from loopcron.extensions.git.run import BranchRun

            on_branch = BranchRun(self._log.run, load, context, self._state, options)
            return on_branch.around(self._make_engine(on_branch.load, context))
        with _turn_in_workspace(context):
            return self._make_engine(load, context).run()

    def _make_engine(self, load: Callable[[], LoopConfig], context: Context) -> Engine:
        self._engine = Engine(self._log.run, load, context, self._state, self._request.options)
        self._context = context
        return self._engine

    def _conclude(self, outcome: Outcome, reason: str, wait: float) -> Exit:
        """Put the outcome in the snapshot, which is yet to be saved."""
        state, due, now = self._state, self._request.due, self._request.clock()
        rounds, usd, unmetered = 0, 0.0, False
        if engine := self._engine:
            engine.budget.count_time()
            rounds, usd, unmetered = engine.rounds, engine.budget.run_usd, engine.budget.unmetered
        cursor.put_off(state, outcome, wait, now, costly=unmetered or usd > 0)
        if not wait:
            cursor.end_attempt(state, outcome, due.timestamp())
        not_before = iso(state.not_before, due.tzinfo) if state.not_before else None
        exit = Exit(outcome, reason, rounds, None if unmetered else usd, not_before)
        state.last, state.died = LastRun(self._started, now, outcome, clip(reason, 1000), rounds, exit.usd), 0
        return exit

    def _record(self, exit: Exit) -> None:
        request, state, zone = self._request, self._state, self._request.due.tzinfo
        fired = {"due": request.due.isoformat(timespec="seconds"), "entry_runs": state.progress.runs}
        line = {
            "kind": "run",
            "run": self._log.run,
            "started": iso(self._started, zone),
            "ended": iso(request.clock(), zone),
            **exit._replace(reason=one_line(exit.reason))._asdict(),
            "metered_usd": self._engine.budget.run_usd if self._engine else 0.0,
            "usd_total": state.usd_total,
            **(fired if request.options.until else {}),
            **self._log.totals,
        }
        history.record(request.folder, line)

    def _emit(self, event: Event) -> None:
        if self._engine and isinstance(event, Spent):
            self._engine.budget.count_tokens(event.input_tokens + event.output_tokens)
        self._log.write(event)
        self._request.emit(event)


@contextlib.contextmanager
def _turn_in_workspace(context: Context) -> Iterator[None]:
    """Loops that share files take turns. Waiting, not skipping, is what keeps each one's due time."""
    workspace, locks = context.loop.workspace, context.folder.locks
    began: list[float] = []

    def wait() -> None:
        if not began:
            began.append(time.monotonic())
            context.emit(Notice("Another loop is working in this workspace. Waiting for it to finish."))
        if time.monotonic() - began[0] > _TURN:
            raise LoopBusy(f"Another loop has had {workspace} for a day. `loopcron list` shows which.")
        context.stop.wait(0.1)

    # The folders above are held in common, from the top down. On Windows a shared lock would need pywin32.
    with contextlib.ExitStack() as held:
        for above in reversed(workspace.parents) if sys.platform != "win32" else ():
            held.enter_context(lock.locked(locks / id_of(above), wait, shared=True))
        held.enter_context(lock.locked(locks / id_of(workspace), wait))
        yield
