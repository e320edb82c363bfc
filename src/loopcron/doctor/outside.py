"""What is seen from the user's shell: the scheduler, the entry's record, and how its runs have gone."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from loopcron import config
from loopcron.diagnostics import explain
from loopcron.doctor import DoctorFinding, command_in, editing
from loopcron.entry import Entry
from loopcron.errors import LoopBusy, LoopcronError
from loopcron.scheduler import adding, preflight, variables
from loopcron.scheduler.listing import EntryRow
from loopcron.state import entries
from loopcron.state.home import StateDir
from loopcron.state.store import LoopStore, store_of
from loopcron.util.text import naming, one_line
from loopcron.workspace import guard

FIX = "loopcron doctor --fix"
_TEST_ALERTS = "loopcron doctor {} --test-alerts"


def examine(row: EntryRow, home: Path, *, test_alerts: bool) -> list[DoctorFinding]:
    found = list(_standing(row))
    entry = row.entry
    if entry is None or entry.ended:
        return found
    store = store_of(StateDir(home, entry.id), entry)
    if row.state != "unknown" and not guard.changed_files(store.folder):  # launchd's warnings load the loop
        # Only cron can be read while it is not running. The others then fail to answer, so their warnings are lesser.
        level: Literal["fault", "note"] = "fault" if entry.backend == "crontab" else "note"
        for warning in store.scheduler.warnings(entry):
            found.append(DoctorFinding(level, "scheduler", warning, command_in(warning, add_command(entry))))
    can_start = not store.missing() if store.fires_here else row.state not in ("unknown", "missing")
    if can_start:
        try:
            inner = _inside(store, ["--test-alerts"] if test_alerts else [])
            if test_alerts and not any(finding.check in ("alerts", "loop", "key") for finding in inner):
                found = [_tested(finding, entry) for finding in found]
            found += [new for new in inner if all(new.text != old.text for old in found)]
        except LoopBusy:
            found.append(DoctorFinding("note", "start", "It is running, so it was not looked into.", "loopcron doctor"))
        except (LoopcronError, OSError) as problem:
            found.append(DoctorFinding("fault", "start", str(explain(problem)), add_command(entry)))
    return found


def can_reinstall(row: EntryRow) -> bool:
    return row.state == "missing" and row.entry is not None and os.path.exists(row.entry.loop)


def reinstall(entry: Entry, home: Path, now: float) -> None:
    """As the same `add` would, but with the variables that the entry keeps. Its age and progress stay."""
    options = adding.AddOptions(
        entry.schedule, entry.until, entry.backend, entry.timezone, entry.max_runs, entry.expires, entry.catch_up
    )
    folder = StateDir(home, entry.id)
    guard.require_approved(folder)
    kept = entries.variables(folder)
    proposal = adding.propose(config.load(Path(entry.loop)), options, home, os.environ if kept is None else kept, now)
    if store_of(folder, entry).fires_here:
        preflight.require_start(proposal.entry, proposal.variables)
    adding.install(proposal)


def add_command(entry: Entry) -> str:
    """The `add` that made it."""
    words = ["loopcron", "add", entry.schedule, entry.loop, "--until", entry.until]
    words += ["--backend", entry.backend, "--tz", entry.timezone]
    words += ["--max-runs", str(entry.max_runs)] if entry.max_runs else []
    for option, seconds in (("--expires", entry.expires), ("--catch-up", entry.catch_up)):
        if seconds is not None:
            words += [option, f"{seconds:f}".rstrip("0").rstrip(".") + "s" if seconds else "off"]
    return shlex.join(words)


def _tested(finding: DoctorFinding, entry: Entry) -> DoctorFinding:
    """The test has got through, so there is no point in advising another."""
    if finding.fix != _TEST_ALERTS.format(entry.id):
        return finding
    text = "The test message was sent. The one that failed is tried again at a later wake."
    return DoctorFinding("note", "alerts", text, f"loopcron history {entry.id}")


def _standing(row: EntryRow) -> Iterator[DoctorFinding]:
    id = row.id
    entry = row.entry
    text = naming(row.health.why, id)
    detail = row.detail or ""
    level: Literal["fault", "note"] = "note" if row.health.harmless else "fault"
    if row.state == "stray" or entry is None:
        yield DoctorFinding("fault", "entry", text, f"loopcron remove {id}")
    elif can_reinstall(row):
        yield DoctorFinding("fault", "entry", text, FIX)
    elif row.state == "missing":
        text = f"{entry.loop} is gone. If it moved, add it there."
        yield DoctorFinding("fault", "loop", text, f"loopcron remove {id}")
    elif row.state == "unknown":
        yield DoctorFinding("fault", "scheduler", detail, command_in(detail, add_command(entry)))
    elif row.state == "stale":
        yield DoctorFinding(level, "stale", detail, add_command(entry))
    elif command := {"paused": "resume", "hung": "stop", "overdue": "run --entry"}.get(row.state):
        yield DoctorFinding(level, row.state, text, f"loopcron {command} {id}")
    elif row.snapshot is None:
        yield DoctorFinding("fault", "state", detail, f"loopcron run {id} --fresh")
    elif row.state == "waiting" and row.next is None:
        yield DoctorFinding("note", "ending", detail, f"loopcron remove {id}")
    elif row.state == "waiting":
        yield DoctorFinding("fault", "waiting", detail, f"loopcron approve {id}")
    elif row.state == "failing" and row.detail != row.unsent:
        yield DoctorFinding("fault", "failing", detail, f"loopcron run --entry {id} --now")
    if row.unsent:
        fix = _TEST_ALERTS.format(id)
        if entry and "notify.ping" in row.unsent:  # that is not tested, since a signal would count as a run
            fix = editing(entry.loop)
        elif "notify.urls" not in row.unsent:  # a push waits among the messages
            fix = f"loopcron run {id}"
        yield DoctorFinding("fault", "alerts", row.unsent, fix)


def _inside(store: LoopStore, options: list[str]) -> list[DoctorFinding]:
    """Ask the entry's own loopcron, started as its scheduler would start it."""
    id = store.entry.id
    environ = variables.bare(entries.variables(store.folder) or {})
    stdout, stderr = store.capture(["doctor", id, "--inside", *options], environ)
    try:
        found = [DoctorFinding(*each) for each in json.loads(stdout)]
    except (ValueError, TypeError):
        raise LoopcronError(f"Its firings cannot start: {one_line(stderr[-300:], 300)}") from None
    return [f._replace(text=naming(f.text, id), fix=naming(f"`{f.fix}`", id)[1:-1]) for f in found]
