"""What is seen from the user's shell: the scheduler, the entry's record, and how its runs have gone."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from loopcron import backend, config
from loopcron.doctor import DoctorFinding, command_in, editing
from loopcron.entry import BY_PERSON, Entry
from loopcron.errors import LoopBusy, LoopcronError, explain
from loopcron.scheduler import adding, preflight, variables
from loopcron.scheduler.listing import EntryRow
from loopcron.state import entries, remote
from loopcron.state.home import StateDir
from loopcron.util.text import naming, one_line
from loopcron.util.times import duration
from loopcron.workspace import guard

FIX = "loopcron doctor --fix"
_ANSWER_WITHIN = 180


def examine(row: EntryRow, home: Path, *, test_alerts: bool) -> list[DoctorFinding]:
    found, entry = list(_standing(row)), row.entry
    if entry is None or entry.ended:
        return found
    if row.state != "unknown" and not guard.held(StateDir(home, entry.id)):  # launchd's warnings load the loop
        found += _scheduler(entry)
    if _can_start(row, entry):
        try:
            inner = _inside(entry, StateDir(home, entry.id), ["--test-alerts"] * test_alerts)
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
    guard.require_approved(folder := StateDir(home, entry.id))
    kept = entries.variables(folder)
    proposal = adding.propose(config.load(Path(entry.loop)), options, home, os.environ if kept is None else kept, now)
    if entry.place == "local":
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
    if not finding.fix.endswith("--test-alerts"):
        return finding
    text = "The test message was sent. The one that failed is tried again at a later wake."
    return DoctorFinding("note", "alerts", text, f"loopcron history {entry.id}")


def _standing(row: EntryRow) -> Iterator[DoctorFinding]:
    id, entry, detail = row.id, row.entry, naming(row.detail or "", row.id)
    text = detail.rpartition(" `loopcron")[0] or detail
    if row.state == "stray" or entry is None:
        yield DoctorFinding("fault", "entry", text, f"loopcron remove {id}")
    elif can_reinstall(row):
        yield DoctorFinding("fault", "entry", text, FIX)
    elif row.state == "missing":
        yield DoctorFinding(
            "fault", "loop", f"{entry.loop} is gone. If it moved, add it there.", f"loopcron remove {id}"
        )
    elif row.state == "unknown":
        yield DoctorFinding("fault", "scheduler", detail, command_in(detail, add_command(entry)))
    elif row.state == "paused":
        yield DoctorFinding(
            "note" if detail.startswith(BY_PERSON) else "fault", "paused", text, f"loopcron resume {id}"
        )
    elif row.state == "stale":
        yield DoctorFinding("fault" if "It is also" in detail else "note", "stale", detail, add_command(entry))
    elif row.state == "hung":
        yield DoctorFinding("fault", "hung", text, f"loopcron stop {id}")
    elif row.state == "overdue":
        yield DoctorFinding("fault", "overdue", detail, f"loopcron run --entry {id}")
    elif row.snapshot is None:
        yield DoctorFinding("fault", "state", detail, f"loopcron run {id} --fresh")
    elif row.state == "waiting" and row.next is None:
        yield DoctorFinding("note", "ending", detail, f"loopcron remove {id}")
    elif row.state == "waiting":
        yield DoctorFinding("fault", "waiting", detail, f"loopcron approve {id}")
    elif row.state == "failing" and row.detail != row.unsent:
        yield DoctorFinding("fault", "failing", detail, f"loopcron run --entry {id} --now")
    if row.unsent:
        fix = f"loopcron doctor {id} --test-alerts"
        if entry and "notify.ping" in row.unsent:  # that is not tested, since a signal would count as a run
            fix = editing(entry.loop)
        elif "notify.urls" not in row.unsent:  # a push waits among the messages
            fix = f"loopcron run {id}"
        yield DoctorFinding("fault", "alerts", row.unsent, fix)


def _scheduler(entry: Entry) -> Iterator[DoctorFinding]:
    """Only cron can be read while it is not running. The others then fail to answer, so their warnings are lesser."""
    for warning in backend.find(entry.backend, entry.scheduler).warnings(entry):
        fix = command_in(warning, add_command(entry))
        yield DoctorFinding("fault" if entry.backend == "crontab" else "note", "scheduler", warning, fix)


def _can_start(row: EntryRow, entry: Entry) -> bool:
    if entry.place == "remote":
        return row.state not in ("unknown", "missing")
    return os.path.exists(entry.loop) and os.path.exists(entry.command[0])


def _inside(entry: Entry, folder: StateDir, options: list[str]) -> list[DoctorFinding]:
    """Ask the entry's own loopcron, started as its scheduler would start it."""
    arguments = ["doctor", entry.id, "--inside", *options]
    said = {False: "", True: ""}
    if entry.place == "remote":

        def write(text: str, error: bool) -> None:
            said[error] += text

        remote.backend_of(entry).command(entry.id, arguments, write)
    else:
        env = {**variables.bare(entries.variables(folder) or {}), "LOOPCRON_HOME": str(folder.home)}
        try:
            done = subprocess.run(
                [*entry.command[:4], *arguments],
                env=env,
                cwd=os.sep,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_ANSWER_WITHIN,
            )
        except subprocess.TimeoutExpired:
            raise LoopcronError(f"{entry.command[0]} gave no answer in {duration(_ANSWER_WITHIN)}.") from None
        said = {False: done.stdout, True: done.stderr}
    try:
        found = [DoctorFinding(*each) for each in json.loads(said[False])]
    except (ValueError, TypeError):
        raise LoopcronError(f"Its firings cannot start: {one_line(said[True][-300:], 300)}") from None
    return [f._replace(text=naming(f.text, entry.id), fix=naming(f"`{f.fix}`", entry.id)[1:-1]) for f in found]
