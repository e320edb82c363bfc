"""`add`: everything that could stop a firing is found here, before anything is written or spent."""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import loopcron_backends
from loopcron import backend, config
from loopcron.alerts import preview, targets
from loopcron.backend import Preflight
from loopcron.config import starter
from loopcron.entry import Entry, Until
from loopcron.errors import LoopBusy, LoopcronError
from loopcron.gate import consent
from loopcron.loop import CLIS, LoopConfig
from loopcron.scheduler import due, preflight, schedule, variables
from loopcron.state import entries, owner, remote, snapshot
from loopcron.state.files import Damaged
from loopcron.state.home import StateDir
from loopcron.util import installation
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, local, user_zone_name, zone_named

DEFAULT_MAX_RUNS = 3
EXPIRES_AFTER_LAST_RUN = 7 * DAY
_CENTURY = 36_525 * DAY


class AddOptions(NamedTuple):
    schedule: str
    until: Until
    backend: str | None = None
    timezone: str | None = None
    max_runs: int | None = None
    expires: float | None = None
    catch_up: float | None = None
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
    entry: Entry
    before: Entry | None
    """The live entry that the loop had."""
    preflight: Preflight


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
    parsed, timezone = schedule.parse(options.schedule), options.timezone or user_zone_name()
    zone, folder = zone_named(timezone), StateDir.of(home, loop.path)
    assert zone
    max_runs = options.max_runs or (DEFAULT_MAX_RUNS if options.until == "settled" else None)
    firings = list(islice(parsed.times(now, zone), 3))
    expires_at = now + options.expires if options.expires else None
    if expires_at and expires_at < firings[0]:
        first = f"{local(firings[0], zone):%a %Y-%m-%d %H:%M}"
        raise LoopcronError(f"The entry would expire before it first fires, on {first}. Give a longer --expires.")
    if expires_at is None and max_runs and options.until == "settled":
        expires_at = _default_expiry(parsed.times(now, zone), max_runs, now)
    # The default depends on what is running now, so the same `add` again keeps the entry's backend.
    live = entries.live(folder)
    name = options.backend or (live.backend if live and not options.replace else loopcron_backends.default())
    scheduler = backend.find(name)
    if name not in backend.REMOTE:
        installation.require_lasting()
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
        expires=options.expires,
        expires_at=expires_at,
        catch_up=options.catch_up,
        place="remote" if name in backend.REMOTE else "local",
    )
    entry = _beside(_unless_over(folder, live, now), entry, options)
    away = entry.place == "remote"
    kept = variables.to_keep(loop, environ, entries.variables(folder) or {}, machine=not away)
    # Whether a program is installed can only be seen where it will run.
    roles = [role for role in loop.roles if not away or role.agent == "anthropic"]
    preflight.require_agents(loop, roles, folder, kept, local(now, zone))
    preview.validate(loop, kept, local(now, zone))
    details = backend.find_remote(name).describe(loop, home) if away else []
    details.insert(0, ("alerts", preview.describe(loop, name)))
    if any(role.agent in CLIS for role in loop.roles):
        from loopcron.agents.clis import account

        details.insert(0, ("billing", "\n".join(account.describe(loop, kept))))
    rendered, warnings = scheduler.render(entry), [*loop.warnings, *scheduler.warnings(entry)]
    return Proposal(folder, loop, options, entry, kept, firings[:3], rendered, warnings, details)


def _default_expiry(due_times: Iterator[float], max_runs: int, now: float) -> float:
    for last_run in islice(due_times, max_runs):
        if last_run > now + _CENTURY:  # thousands of yearly runs would pass the last year that a date can have
            break
    return last_run + EXPIRES_AFTER_LAST_RUN


def _unless_over(folder: StateDir, entry: Entry | None, now: float) -> Entry | None:
    """An entry can outlast its life, as when it is paused. To keep it would promise firings that never come."""
    if entry and entry.place == "local":
        with contextlib.suppress(Damaged):  # its firings report that
            progress = snapshot.load(folder).progress_of(entry)
            if progress.ending or due.expired(entry, progress, now):
                return None
    return entry


def add(proposal: Proposal, new_text: str | None, stop: Callable[[], Stop], ask: Callable[[str], bool] | None) -> Added:
    """Rehearse and install, having written the loop file if `new_text` is given. If that fails, nothing is left."""
    loop, entry, tried = proposal.loop, proposal.entry, None
    grants = consent.gather(loop, consent.granted(proposal.folder), ask, entry.created)
    if entry.place == "local":
        preflight.require_start(entry, proposal.variables)
        first = local(proposal.firings[0], zone_named(entry.timezone))
        tried = preflight.preflight(loop, proposal.folder, proposal.variables, first, stop())
    with contextlib.ExitStack() as undo:
        if new_text:
            starter.write(loop.path, new_text)
            undo.callback(loop.path.unlink)
        added = _install(proposal, anew_if_over=True)
        undo.pop_all()
    if grants:
        consent.record(proposal.folder, grants)
        with remote.steering(proposal.folder) as state:
            consent.record(state, grants)
    return added._replace(preflight=tried or added.preflight)


def install(proposal: Proposal) -> Entry:
    """As a repair: no rehearsal unless the backend holds its own, and no new life for an entry that is over."""
    return _install(proposal, anew_if_over=False).entry


def _install(proposal: Proposal, *, anew_if_over: bool) -> Added:
    """The record goes first and the scheduler last, so that repeating a killed `add` finishes it."""
    folder = proposal.folder
    with entries.editing(folder), contextlib.ExitStack() as undo:
        before = entries.live(folder)
        standing = _unless_over(folder, before, proposal.entry.created) if anew_if_over else before
        entry = _beside(standing, proposal.entry, proposal.options)
        stays = before is not None and before.backend == entry.backend
        if entry.place == "remote":
            account = backend.find_remote(entry.backend, before.scheduler if before and stays else "")
            account.connect()
            entry = entry._replace(scheduler=account.program)
        scheduler = backend.find(entry.backend, entry.scheduler)
        undo.callback(_restore, folder, folder.path.is_dir(), entries.load(folder), entries.variables(folder))
        entries.keep_variables(folder, proposal.variables)
        if before and before.place == "remote":
            # If its app has gone, the new one starts from the spend and the pause that are recorded here.
            remote.take_back(folder, before, history=False)
        if not (before and before.place == "remote" and not stays):  # until it has left there, nothing may run here
            entries.save(folder, entry)
        if entry.place == "remote" and (holder := owner.current(folder)):
            stop = shlex.join(["loopcron", "stop", entry.loop])
            raise LoopBusy(f"Process {holder.pid} is running this loop here. Add it afterwards, or `{stop}`.")
        tried = scheduler.install(entry)
        if before and not stays:
            undo.callback(scheduler.remove, entry.id)
            backend.find(before.backend, before.scheduler).remove(before.id)
            if before.place == "remote":
                remote.take_back(folder, before)
                entries.save(folder, entry)
        undo.pop_all()
    with remote.steering(folder) as state:
        targets.remember(state, proposal.loop)
        if (not before or before.created != entry.created) and not entries.pause_of(state).holds_worker:
            (state / entries.PAUSE_FILE).unlink(missing_ok=True)
    return Added(entry, before, tried or Preflight([], []))


def _restore(folder: StateDir, existed: bool, entry: Entry | None, kept: Mapping[str, str] | None) -> None:
    with contextlib.suppress(OSError):  # the first error is the one to report
        entries.forget_variables(folder)
        if kept is not None:
            entries.keep_variables(folder, kept)
        if entry:
            entries.save(folder, entry)
        else:
            (folder / entries.FILE).unlink(missing_ok=True)
        if not existed and not (folder / "lock").exists():  # a run may have begun meanwhile
            shutil.rmtree(folder.path)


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
