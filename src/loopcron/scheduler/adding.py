"""`add`: everything that could stop a firing is found here, before anything is written or spent."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopcron import backend, config
from loopcron.alerts import preview, targets
from loopcron.backend import Preflight
from loopcron.config import starter
from loopcron.entry import Entry, Until
from loopcron.errors import LoopcronError
from loopcron.gate import consent
from loopcron.loop import CLIS, LoopConfig
from loopcron.scheduler import due, preflight, schedule, variables
from loopcron.state import entries, snapshot
from loopcron.state.files import Damaged
from loopcron.state.home import StateDir
from loopcron.state.home import default as default_home
from loopcron.state.store import store_of
from loopcron.util import installation
from loopcron.util.log import debug, ignoring
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, local, parse_duration, user_zone_name, zone_named

DEFAULT_MAX_RUNS = 3
EXPIRES_AFTER_LAST_RUN = 7 * DAY
_CENTURY = 36_525 * DAY


class AddOptions(NamedTuple):
    """A duration is in seconds, or as the user wrote it."""

    schedule: str
    until: Until
    backend: str | None = None
    timezone: str | None = None
    max_runs: int | None = None
    expires: float | str | None = None
    catch_up: float | str | None = None
    replace: bool = False


class Proposal(NamedTuple):
    folder: StateDir
    loop: LoopConfig
    options: AddOptions
    entry: Entry
    variables: dict[str, str]
    firings: list[float]
    """The next three."""
    rendered: str
    warnings: list[str]
    details: list[tuple[str, str]]
    """What else the user should know, with a label for each."""


class Added(NamedTuple):
    proposal: Proposal
    entry: Entry
    before: Entry | None = None
    """The live entry that the loop had."""
    preflight: Preflight = Preflight([], [])

    @property
    def warnings(self) -> list[str]:
        return [*self.preflight.warnings, *self.proposal.warnings]


def add(
    loop: LoopConfig,
    options: AddOptions,
    ask: Callable[[str], bool] | None,
    *,
    new_text: str | None = None,
    stop: Callable[[], Stop] = Stop,
    review: Callable[[Proposal], object] = lambda proposal: None,
    dry_run: bool = False,
) -> Added:
    """`add`, for the command line and the library. If it fails, nothing is left.

    `new_text` is written as the loop's file. `review` sees the proposal before anything is run or written.
    """
    folder = StateDir.of(default_home(), loop.path)
    if not dry_run:
        store_of(folder).refresh()  # an entry that has ended itself is no longer in the way
    proposal = propose(loop, options, folder.home, os.environ, time.time())
    entry = proposal.entry
    review(proposal)
    if dry_run:
        return Added(proposal, entry)
    grants = consent.gather(loop, consent.granted(folder), ask, entry.created)
    tried = None
    if store_of(folder, entry).fires_here:  # or else its backend runs the preflight
        preflight.require_start(entry, proposal.variables)
        first = local(proposal.firings[0], zone_named(entry.timezone))
        tried = preflight.preflight(loop, folder, proposal.variables, first, stop())
    with contextlib.ExitStack() as undo:
        if new_text:
            starter.write(loop.path, new_text)
            undo.callback(loop.path.unlink)
        added = _install(proposal, anew_if_over=True)
        undo.pop_all()
    if grants:
        consent.record(folder, grants)
        with store_of(folder).changing() as state:
            consent.record(state, grants)
    return added._replace(preflight=tried or added.preflight)


def draft(path: Path, goal: str, checks: Sequence[str], *, network: bool) -> tuple[LoopConfig, str | None]:
    """The loop that `--goal` describes, and the text of its file unless that is there already."""
    text = starter.from_options(goal, checks, network=network)
    loop = config.parse(text, path)
    if not path.exists():
        return loop, text
    if config.load(path) != loop:
        raise LoopcronError(
            f"{path} already holds another loop, and was left as it is. Drop --goal to schedule that one, or name a "
            "new file: loopcron add SCHEDULE other.toml --goal ..."
        )
    return loop, None


def propose(loop: LoopConfig, options: AddOptions, home: Path, environ: Mapping[str, str], now: float) -> Proposal:
    """Writes nothing and runs none of the user's commands."""
    if options.until not in ("settled", "forever") or (options.max_runs is not None and options.max_runs < 1):
        raise LoopcronError('`until` is "settled" or "forever", and `max_runs` is 1 or more.')
    catch_up = 0.0 if str(options.catch_up).lower() == "off" else _seconds("--catch-up", options.catch_up)
    expires = _seconds("--expires", options.expires)
    folder = StateDir.of(home, loop.path)
    parsed = schedule.parse(options.schedule)
    timezone = options.timezone or user_zone_name()
    zone = zone_named(timezone)
    assert zone
    max_runs = options.max_runs or (DEFAULT_MAX_RUNS if options.until == "settled" else None)
    firings = list(islice(parsed.times(now, zone), 3))
    expires_at = now + expires if expires else None
    if expires_at and expires_at < firings[0]:
        first = f"{local(firings[0], zone):%a %Y-%m-%d %H:%M}"
        raise LoopcronError(f"The entry would expire before it first fires, on {first}. Give a longer --expires.")
    if expires_at is None and max_runs and options.until == "settled":
        expires_at = _default_expiry(parsed.times(now, zone), max_runs, now)
    # The default depends on what is running now, so the same `add` again keeps the entry's backend.
    live = entries.live(folder)
    name = options.backend or (live.backend if live and not options.replace else backend.default())
    scheduler = backend.find(name)
    debug("adding %s to %s", folder.id, name)
    entry = Entry(
        id=folder.id,
        loop=str(loop.path),
        schedule=" ".join(options.schedule.split()),
        timezone=timezone,
        backend=name,
        until=options.until,
        created=now,
        # -P: a scheduler starts in the home folder, where a checkout named loopcron would be imported instead.
        command=[sys.executable, "-P", "-m", "loopcron", "run", "--entry", folder.id, "--home", str(home)],
        wakes=list(parsed.wakes(zone, scheduler.clock(zone), now)),
        scheduler=scheduler.program,
        max_runs=max_runs,
        expires=expires,
        expires_at=expires_at,
        catch_up=catch_up,
        place="remote" if name in backend.REMOTE else "local",
    )
    store = store_of(folder, entry)
    if store.fires_here:
        installation.require_lasting()
    entry = _beside(_unless_over(folder, live, now), entry, options)
    kept = variables.to_keep(loop, environ, entries.variables(folder) or {}, machine=store.fires_here)
    # Whether a program is installed can only be seen where it will run.
    roles = [role for role in loop.roles if store.fires_here or role.agent == "anthropic"]
    preflight.require_agents(loop, roles, folder, kept, local(now, zone))
    preview.validate(loop, kept, local(now, zone))
    details = store.describe(loop)
    details.insert(0, ("alerts", preview.describe(loop, name)))
    if any(role.agent in CLIS for role in loop.roles):
        from loopcron.agents.clis import account

        details.insert(0, ("billing", "\n".join(account.describe(loop, kept))))
    rendered = scheduler.render(entry)
    warnings = [*loop.warnings, *scheduler.warnings(entry)]
    return Proposal(folder, loop, options, entry, kept, firings, rendered, warnings, details)


def _seconds(option: str, duration: float | str | None) -> float | None:
    try:
        return parse_duration(duration) if isinstance(duration, str) else duration
    except LoopcronError as problem:
        raise LoopcronError(f"{option}: {problem}") from None


def _default_expiry(due_times: Iterator[float], max_runs: int, now: float) -> float:
    for last_run in islice(due_times, max_runs):
        if last_run > now + _CENTURY:  # thousands of yearly runs would pass the last year that a date can have
            break
    return last_run + EXPIRES_AFTER_LAST_RUN


def _unless_over(folder: StateDir, entry: Entry | None, now: float) -> Entry | None:
    """An entry can outlast its life, as when it is paused. To keep it would promise firings that never come."""
    if entry and store_of(folder, entry).fires_here:
        with ignoring(Damaged):  # its firings report that
            progress = snapshot.load(folder).progress_of(entry)
            if progress.ending or due.expired(entry, progress, now):
                return None
    return entry


def install(proposal: Proposal) -> Entry:
    """As a repair: no preflight unless the backend runs its own, and no new life for an entry that is over."""
    return _install(proposal, anew_if_over=False).entry


def _install(proposal: Proposal, *, anew_if_over: bool) -> Added:
    folder = proposal.folder
    with entries.editing(folder):
        before = entries.live(folder)
        standing = _unless_over(folder, before, proposal.entry.created) if anew_if_over else before
        store = store_of(folder, _beside(standing, proposal.entry, proposal.options))
        tried = store.install(proposal.variables, before)
    entry = store.entry
    with store.changing() as state:
        targets.remember(state, proposal.loop)
        if (not before or before.created != entry.created) and not entries.pause_of(state).holds_worker:
            (state / entries.PAUSE_FILE).unlink(missing_ok=True)
    return Added(proposal, entry, before, tried or Preflight([], []))


def _beside(existing: Entry | None, entry: Entry, options: AddOptions) -> Entry:
    """The same entry again keeps its age and progress. A different one must be asked to replace it."""

    def terms(entry: Entry) -> tuple[object, ...]:
        lifetime = entry.until, entry.max_runs, entry.expires, entry.catch_up
        return schedule.parse(entry.schedule), entry.timezone, entry.backend, lifetime

    if existing and terms(existing) == terms(entry):
        return entry._replace(created=existing.created, expires_at=existing.expires_at)
    if existing and not options.replace:
        raise LoopcronError(
            f'{existing.loop} already has the entry {existing.id}: "{existing.schedule}" in {existing.timezone} on '
            f"{existing.backend}, until {existing.until}. Add --replace to swap it for this one."
        )
    return entry
