"""A firing that owns its loop: is something due? Then run it, and end the entry if its life is over.

This does the reading, writing and telling. `due.py` has the arithmetic.
"""

from pathlib import Path

from loopcron import config
from loopcron.alerts.dispatcher import Wake
from loopcron.alerts.notifier import Notifier
from loopcron.engine import cursor, runner
from loopcron.engine.cursor import Occurrence
from loopcron.engine.rounds import RunOptions
from loopcron.entry import Entry, Pause
from loopcron.errors import Blocked, Unreachable
from loopcron.events import Emit, Exit
from loopcron.loop import LoopConfig
from loopcron.outcomes import POSTPONED, SETTLED, Explanation
from loopcron.runtime.context import RoundContext
from loopcron.scheduler import due
from loopcron.state import entries, history, owner, snapshot
from loopcron.state.snapshot import EntryEnd, Progress, Snapshot
from loopcron.util.log import debug
from loopcron.util.text import count
from loopcron.util.times import DAY, iso, local, zone_named
from loopcron.workspace import guard

MOST_DEATHS = 5
DOUBTFUL_EXPIRY = 90 * DAY
"""An expiry first seen this long after it passed may be a wrong clock. Removal waits a day to find out."""


class Firing:
    _state: Snapshot
    """Read by `_open`."""

    def __init__(self, wake: Wake, entry: Entry, emit: Emit) -> None:
        self._wake = wake
        self._folder = wake.folder
        self._entry = entry
        self._emit = emit
        self._notifier = Notifier(wake, entry, self._load_approved)
        self._more_due = False
        """It finished an old due time that a person had answered for, and a newer one waits."""

    def fire(self, crashed: owner.Owner | None, *, now: bool = False) -> Exit | None:
        """None: there was nothing to do. `now` runs whether or not anything is due."""
        try:
            exit = self._fire(crashed, now)
        except Exception as problem:
            exit = self._notifier.failure(problem)
            self._emit(exit)
        self._notifier.send()
        if self._more_due:
            return Firing(self._wake, self._entry, self._emit).fire(None) or exit
        return exit

    def _fire(self, crashed: owner.Owner | None, regardless: bool) -> Exit | None:
        if self._entry.ended:  # killed while removing itself
            self._remove(self._entry.ended)
            return None
        now = self._wake.clock()
        pause = self._open(crashed, now)
        exit = None if self._progress.ending else self._act(pause, now, regardless)
        if self._progress.ending:
            self._end(self._progress.ending)
        return exit

    def _act(self, pause: Pause, now: float, regardless: bool) -> Exit | None:
        if regardless:
            return self._run(local(now).timestamp(), None)
        if pause.paused:
            debug("nothing is run: the entry is paused")
            return None
        if due.expired(self._entry, self._progress, now):
            self._expire(now)
            return None
        self._progress.lapsed = None
        return self._run_what_is_due(now)

    def _run_what_is_due(self, now: float) -> Exit | None:
        state = self._state
        progress = state.progress
        plan = due.plan(self._entry, progress, now)
        progress.upcoming = [plan.due, *plan.upcoming] if plan.due else plan.upcoming
        if plan.missed:
            self._record_misses(plan, now)
        if progress.ending:
            return None
        due_at = progress.answered_for or plan.due  # what a person has answered goes on first, however late
        if due_at is None or now < state.not_before:
            debug("nothing is run: due at %s, not before %s", due_at, state.not_before)
            due.note_quiet(self._entry, state, now)
            self._save()
            return None
        if state.died >= MOST_DEATHS:
            return self._give_up(now)
        if due_at == plan.due:
            return self._run(due_at, plan)
        exit = self._run(due_at, None)
        self._more_due = plan.due is not None and not progress.ending and not cursor.will_retry(state)
        return exit

    # Catching up with what happened since the last firing

    def _open(self, crashed: owner.Owner | None, now: float) -> Pause:
        self._zone = zone_named(self._entry.timezone)
        if crashed:  # or the cut round would seem to have deleted every file
            self._require(Path(self._entry.loop).parent)
        self._state = state = runner.open_state(self._folder, crashed, now)
        progress = state.progress_of(self._entry)
        if progress is not state.progress:  # a new entry does not wait for what the last one postponed
            state.progress = progress
            state.not_before = 0
        self._follow_clock(now)
        pause = entries.pause_of(self._folder)
        if not pause.paused and progress.handled < pause.since <= now:
            # Resuming does not replay the due times that passed during the pause.
            plan = due.plan(self._entry, progress, pause.since)
            progress.handled = pause.since
            if plan.passed:
                self._pass_over("skipped", plan.passed, "the entry was paused", at_least=plan.uncounted)
        return pause

    def _follow_clock(self, now: float) -> None:
        progress = self._progress
        if progress.handled > now + DAY:
            # The clock was far ahead. Waiting for it to get there again would mean silence until then.
            history.record(self._folder, {"kind": "clock", "started": iso(now), "was": iso(progress.handled)})
            back_to = max(progress.before_jump, now - DAY) if 0 < progress.before_jump <= now else now - due.GRACE
            progress.before_jump = progress.handled
            progress.handled = back_to
            progress.upcoming = []
        elif progress.handled + DAY < progress.before_jump <= now:  # it was the setting back that was wrong
            progress.handled = progress.before_jump
            progress.before_jump = 0

    def _record_misses(self, plan: due.Plan, now: float) -> None:
        progress = self._progress
        last = self._state.last
        reason = self._why_missed(plan.missed[0])
        if self._misses_need_alert(plan, now):
            latest = local(plan.missed[-1], self._zone)
            message = f"The due time {latest:%a %Y-%m-%d %H:%M} is too long ago to make up: {reason}."
            cause = f" {last.why.full()}" if last and last.outcome == "deferred" else ""
            self._notifier.trouble("missed", message + cause, like="")
        if now > progress.handled + DAY:
            progress.before_jump = progress.handled
        progress.handled = plan.missed[-1]
        self._pass_over("missed", plan.missed, reason, at_least=plan.uncounted)

    def _why_missed(self, due_at: float) -> str:
        last = self._state.last
        if last and last.started < due_at <= last.ended:
            return "an earlier run was still going"
        if last and last.ended >= due_at and cursor.will_retry(self._state):
            return f"its run ended {last.outcome}"
        return "the machine was asleep or off, or the run was killed"

    def _misses_need_alert(self, plan: due.Plan, now: float) -> bool:
        state = self._state
        if state.last and state.last.outcome not in POSTPONED and cursor.will_retry(state):
            return False  # the user has been told what is in the way
        # With frequent due times there is always a newer one to try, so being stuck needs an alert of its own.
        stuck = state.stuck_since is not None and now - state.stuck_since > DAY
        return plan.due is None or stuck

    def _pass_over(self, kind: str, due_times: list[float], reason: str, *, at_least: bool) -> None:
        """Record due times that are given up. One for which work was bought counts as a run all the same."""
        progress = self._progress
        if self._state.worked_for in due_times:
            progress.runs += 1
            if progress.waiting_since is None:  # or the person's answer would find no entry to act on it
                progress.ending = due.ending(self._entry, progress)
        self._save()
        span = {"started": iso(due_times[0], self._zone), "ended": iso(due_times[-1], self._zone)}
        counts = {"count": len(due_times), "at_least": at_least}
        history.record(self._folder, {"kind": kind, **span, **counts, "reason": reason})

    # The run

    def _run(self, due_at: float, plan: due.Plan | None) -> Exit:
        """`plan` is given if `due_at` is its due time, and not one that is run out of turn."""
        environ = self._wake.environ or entries.variables(self._folder)  # which raises if their file is damaged
        if environ is None:
            raise Blocked("The variables kept for this entry are gone. Run the same `loopcron add` again.")
        # An entry that stays only for a person's answer still judges at each due time, but buys no new work.
        gate_only = due.out_of_runs(self._entry, self._progress) and self._progress.answered_for is None
        options = RunOptions(max_rounds=0 if gate_only else None, firing=Occurrence(due_at, self._entry.until))
        told: Exit | None = None

        def load() -> LoopConfig:
            loop = self._load()
            self._notifier.loaded(loop)
            return loop

        def close(exit: Exit, context: RoundContext | None) -> None:
            nonlocal told
            self._close(exit, due_at, plan, gate_only=gate_only)
            self._notifier.ran(exit, self._state, context)
            told = exit

        when = local(due_at, self._zone)
        wake = self._wake
        request = runner.RunRequest(wake.folder, load, environ, when, wake.stop, options, self._emit, wake.clock)
        with config.beside(Path(self._entry.loop)):
            exit = runner.execute(request, self._state, close)
        if exit != told:  # that outcome could not be saved
            self._notifier.ran(exit, self._state, None)
        return exit

    def _close(self, exit: Exit, due_at: float, plan: due.Plan | None, *, gate_only: bool) -> None:
        state = self._state
        progress = state.progress
        now = self._wake.clock()
        held = entries.pause_of(self._folder).holds_worker
        progress.note_waiting(held or exit.outcome == "waiting", now)
        given_up = self._wake.stop.by_person if exit.outcome == "cancelled" else gate_only and exit.outcome == "yielded"
        done = given_up or not cursor.will_retry(state)
        if done or exit.outcome == "waiting":
            progress.answered_for = None
        if done:
            if state.worked_for == due_at and due_at > progress.handled:  # one that was passed over has been counted
                progress.runs += 1
            if plan:
                progress.handled = due_at
                progress.upcoming = plan.upcoming
            settled = exit.outcome if exit.outcome in SETTLED and not held else None
            progress.ending = due.ending(self._entry, progress, settled)
        due.note_quiet(self._entry, state, now)

    def _give_up(self, now: float) -> Exit:
        reason = f"{count(self._state.died, 'run')} in a row were killed before they reached an outcome"
        message = f"{reason}, so the entry is paused. Try `loopcron run` by hand, then `loopcron resume`."
        self._notifier.trouble("paused", message, like=str(now))  # first: no later firing would report it
        entries.set_pause(self._folder, Pause(True, now, reason))
        self._state.died = 0
        self._progress.note_waiting(True, now)
        self._save()
        exit = Exit.of("error", Explanation(message))
        self._emit(exit)
        return exit

    # The end of the entry

    def _expire(self, now: float) -> None:
        progress = self._progress
        doubted_for = now - progress.lapsed if progress.lapsed is not None and progress.lapsed <= now else None
        if doubted_for is None and due.expired(self._entry, progress, now - DOUBTFUL_EXPIRY):
            doubt = f"Long after the entry expired, the clock says {local(now, self._zone):%Y-%m-%d}."
            self._notifier.trouble("clock", f"{doubt} If it still does tomorrow, the entry is removed.")
            progress.lapsed = now
        elif doubted_for is None or doubted_for >= DAY:
            progress.ending = due.ended_by("expired", unmet=self._entry.until == "settled")
        self._save()

    def _end(self, end: EntryEnd) -> None:
        self._notifier.ending(end)
        self._notifier.send()
        if not self._notifier.lingers:
            now = iso(self._wake.clock(), self._zone)
            history.record(self._folder, {"kind": "ended", "started": now, "reason": end.text, "unmet": end.unmet})
            self._remove(end.text)

    def _remove(self, why: str) -> None:
        from loopcron import sandbox
        from loopcron.scheduler import removal

        sandbox.free_space(self._folder)
        removal.end(self._folder, self._entry, why, self._wake.clock())

    # The loop's files

    @property
    def _progress(self) -> Progress:
        return self._state.progress

    def _save(self) -> None:
        snapshot.save(self._folder, self._state)

    def _load(self) -> LoopConfig:
        path = Path(self._entry.loop)
        self._require(path)
        return config.load(path)

    def _load_approved(self) -> LoopConfig:
        """Outside a run. To load a loop.py is to run it, so a worker's change must be caught first."""
        guard.require_approved(self._folder)
        return self._load()

    def _require(self, path: Path) -> None:
        if not path.exists():
            raise Unreachable(
                f"{self._entry.loop} is gone. If the project moved, add it there, and run "
                f"`loopcron remove {self._entry.id}`."
            )
