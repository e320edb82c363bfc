"""The `doctor` command: examining every entry, reinstalling lost ones, and printing the findings."""

import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from loopcron.cli import common
from loopcron.diagnostics import explain
from loopcron.errors import LoopcronError
from loopcron.outcomes import EXIT_CODES
from loopcron.state import entries, home
from loopcron.util.text import count

if TYPE_CHECKING:
    from loopcron.doctor import DoctorFinding
    from loopcron.scheduler.listing import EntryRow


class _Subject(NamedTuple):
    id: str | None
    name: str
    findings: list["DoctorFinding"]


@click.command("doctor", epilog="Example: loopcron doctor --fix")
@common.loop_argument
@click.option("--fix", is_flag=True, help="Reinstall entries that their scheduler has lost, or whose Python is gone.")
@click.option("--test-alerts", is_flag=True, help="Also send a test message to each of [notify] urls.")
@click.option("--inside", is_flag=True, hidden=True)
@common.json_option
def doctor_command(loop: str | None, fix: bool, test_alerts: bool, inside: bool, as_json: bool) -> int:
    """Find what would keep an entry from working. Spends nothing.

    It looks at every entry, or at the one named. Exit status 1 means that it found a fault.
    """
    from concurrent.futures import ThreadPoolExecutor

    from loopcron.doctor import command_in, disk

    named = common.known(loop) if loop else None
    if inside and named:
        return _answer(named, test_alerts)
    from loopcron.doctor import outside

    state = home.default()
    rows = _rows(named)
    fixed = []
    failures = {}
    for row in rows:
        if fix and row.entry and outside.can_reinstall(row):
            try:
                outside.reinstall(row.entry, state, time.time())
                fixed.append(row)
            except (LoopcronError, OSError) as problem:
                why = f" It could not be reinstalled: {explain(problem)}"
                failures[row.id] = why, command_in(why, outside.add_command(row.entry))

    def examine(row: "EntryRow") -> _Subject:
        found = outside.examine(row, state, test_alerts=test_alerts)
        if row.id in failures:
            why, fix = failures[row.id]
            found = [f._replace(text=f.text + why, fix=fix) if f.fix == outside.FIX else f for f in found]
        # The last run and the look inside may find the same. The second knows the better fix.
        return _Subject(row.id, row.name, list({finding.text: finding for finding in found}.values()))

    with ThreadPoolExecutor(4) as pool:
        subjects = list(pool.map(examine, _rows(named) if fixed else rows))
    here = None if rows else named or common.target(None)
    if here and here.path and here.path.is_file():
        subjects.append(_unscheduled(here, here.path, test_alerts))
    if full := list(disk(state)):
        subjects.insert(0, _Subject(None, "this machine", full))
    return _report(subjects, fixed, as_json)


def _rows(named: common.LoopRef | None) -> list["EntryRow"]:
    from loopcron.scheduler import listing

    return listing.rows(home.default(), time.time(), id=named.folder.id if named else None)


def _answer(found: common.LoopRef, test_alerts: bool) -> int:
    """To the `doctor` that started this one as a firing."""
    from loopcron.doctor import inside

    entry = entries.load(found.folder)
    kept = entries.variables(found.folder)
    if entry is None or kept is None:
        raise LoopcronError("The variables kept for this entry are gone.")
    os.environ.update(kept)
    common.print_json(inside.examine(Path(entry.loop), found.folder, kept, test_alerts=test_alerts))
    return 0


def _unscheduled(found: common.LoopRef, path: Path, test_alerts: bool) -> _Subject:
    """It runs by hand, so this shell is its environment."""
    from loopcron.doctor import inside

    findings = inside.examine(path, found.folder, os.environ, test_alerts=test_alerts)
    exported = [f._replace(fix=re.sub(r"loopcron env set (\w+).*", r"export \1=...", f.fix)) for f in findings]
    return _Subject(None, f"{found.name} (not scheduled)", exported)


def _report(subjects: list[_Subject], fixed: list["EntryRow"], as_json: bool) -> int:
    found = [
        {"entry": id, "name": name, "level": each.level, "check": each.check, "text": each.text, "mend": each.fix}
        for id, name, findings in subjects
        for each in findings
    ]
    faults = sum(finding["level"] == "fault" for finding in found)
    if as_json:
        checked = [subject.id for subject in subjects if subject.id]
        common.print_json({"ok": not faults, "entries": checked, "fixed": [row.id for row in fixed], "findings": found})
        return EXIT_CODES["error"] if faults else 0
    for row in fixed:
        common.say(f"Reinstalled {row.name} ({row.id}) in {row.backend}.")
    for id, name, findings in subjects:
        label = f"{name} ({id})" if id and id != name else name
        common.say(f"{label}:" if findings else f"{label}: ok")
        for finding in findings:
            common.field(finding.level, f"{common.wrapped(finding.text, 12)}\n$ {finding.fix}")
    no_faults = "No faults found." if subjects else "No entries."
    common.say(f"{count(faults, 'fault')} found." if faults else no_faults)
    return EXIT_CODES["error"] if faults else 0
