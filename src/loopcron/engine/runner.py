"""One run from lock to outcome. A manual run and a firing both come through here."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loopcron import config
from loopcron.diagnostics import explain, start_log
from loopcron.engine import cursor
from loopcron.engine.rounds import Engine, RunOptions
from loopcron.errors import LoopcronError
from loopcron.events import Emit, Event, Exit, Started
from loopcron.extensions import workspace_provider
from loopcron.loop import LoopConfig
from loopcron.outcomes import Ending
from loopcron.runtime.context import Person, RoundContext, RunContext
from loopcron.sandbox.box import remove_stale_scratch
from loopcron.state import entries, history, lock, owner, snapshot
from loopcron.state.files import Damaged
from loopcron.state.home import StateDir
from loopcron.state.snapshot import LastRun, Snapshot
from loopcron.util import log
from loopcron.util.stop import Stop
from loopcron.util.text import clip, one_line
from loopcron.util.times import iso, local, zone_named
from loopcron.workspace import guard

Closing = Callable[[Exit, RoundContext | None], None]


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
    start_log()
    load = load or (lambda: config.load(path))
    folder = StateDir.of(home, path)
    if not guard.changed_files(folder):  # if the worker broke the file, that is what the run must report
        load()
    entry = entries.live(folder)
    due = local(clock(), zone_named(entry.timezone if entry else None))
    with lock.own(folder, stop, force=force) as crashed:
        try:
            state = open_state(folder, crashed, clock())
        except Damaged:
            if not options.fresh:
                raise
            from loopcron.state.salvage import salvage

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
        from loopcron.engine.protection import Protection

        log.debug("closing a round that was left open by %s", crashed)
        killed_at = crashed.beat + owner.BEAT + 1 if crashed else None
        cursor.close_crashed_round(state, Protection(folder, state).after_round(killed_at))
    if crashed:
        remove_stale_scratch(folder / "sandbox")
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
        self._request = request
        self._state = state
        self._log = history.RunLog(request.folder)
        self._started = request.clock()
        self._engine: Engine | None = None
        """None if the run ends before it has read its loop."""

    def execute(self, closing: Closing) -> Exit:
        state = self._state
        if state.not_before:
            state.not_before = state.progress.quiet_until = 0
        before = state.last
        ending = self._work()
        log.debug("run %s of %s ends %s (%s)", self._log.run, self._request.folder.id, ending.outcome, ending.why.cause)
        exit = self._conclude(ending)
        context = self._engine.context if self._engine else None
        try:
            closing(exit, context)
            snapshot.save(self._request.folder, state)
        except Exception as problem:
            state.progress.ending = None
            ending = Ending("error", explain(problem).why)
            exit = exit._replace(outcome="error", reason=ending.why.full(), why=ending.why)
        if context:
            for extension in context.extensions:
                extension.after_run(context, ending, state)
        self._record(exit)
        self._emit(exit)
        self._log.close(idle=not exit.rounds and exit.outcome in ("met", before and before.outcome))
        return exit

    def _work(self) -> Ending:
        try:
            self._engine = engine = self._make_engine()
            ending = workspace_provider(engine.context).around_run(engine.context, engine)
        except Exception as problem:
            ending = explain(problem).ending
        return ending._replace(why=ending.why.mapped(self._engine.context.run.redactor)) if self._engine else ending

    def _make_engine(self) -> Engine:
        folder, _, environ, due, stop, options, _, clock = self._request
        guard.review(folder)
        loop = self._load()
        self._emit(Started(self._log.run, str(loop.path), due.date().isoformat()))
        person = Person(options.ask and cache(options.ask), options.listen)  # a no is not asked again for each judge
        run = RunContext.create(
            folder, environ, due, id=self._log.run, stop=stop, emit=self._emit, clock=clock, person=person
        )
        return Engine(run, loop, self._load, self._state, options)

    def _load(self) -> LoopConfig:
        try:
            return self._request.load()
        except LoopcronError as error:
            if error.outcome == "error" and not error.wait:
                error.why = error.why._replace(cause="loop_file")
            raise

    def _conclude(self, ending: Ending) -> Exit:
        """Put the outcome in the snapshot, which is yet to be saved."""
        state, due, now = self._state, self._request.due, self._request.clock()
        exit = Exit.of(ending.outcome, ending.why)
        if engine := self._engine:
            engine.budget.count_time()
            exit = exit._replace(rounds=engine.rounds, usd=None if engine.budget.unmetered else engine.budget.run_usd)
        cursor.postpone(state, ending.outcome, ending.wait, now, costly=exit.usd is None or exit.usd > 0)
        if not ending.wait:
            cursor.end_attempt(state, ending.outcome, due.timestamp())
        why = ending.why.mapped(lambda text: clip(text, 1000))
        state.last = LastRun(self._started, now, ending.outcome, why, exit.rounds, exit.usd)
        state.died = 0
        return exit._replace(not_before=iso(state.not_before, due.tzinfo) if state.not_before else None)

    def _record(self, exit: Exit) -> None:
        request, state, zone = self._request, self._state, self._request.due.tzinfo
        fired = {"due": request.due.isoformat(timespec="seconds"), "entry_runs": state.progress.runs}
        line = {
            "kind": "run",
            "run": self._log.run,
            "started": iso(self._started, zone),
            "ended": iso(request.clock(), zone),
            **exit._asdict(),
            "reason": one_line(exit.reason),
            "cause": exit.why.cause,
            "metered_usd": self._engine.budget.run_usd if self._engine else 0.0,
            "usd_total": state.usd_total,
            **(fired if request.options.firing else {}),
            **self._log.totals,
        }
        del line["why"]  # the run's log has it
        history.record(request.folder, line)

    def _emit(self, event: Event) -> None:
        self._log.write(event)
        self._request.emit(event)
