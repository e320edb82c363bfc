"""Tests are counted, and not only exit statuses: a test that failed at the baseline must now have run and passed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopcron.events import WorkFinding
from loopcron.gate.results import CheckResult, Objection, TestReport, combined
from loopcron.loop import Check
from loopcron.runtime.context import RoundContext
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.workspace.patterns import Patterns

if TYPE_CHECKING:
    from loopcron.gate.counting.compare import Difference
    from loopcron.workspace.diffs import FileChange


def observe(context: RoundContext, state: Snapshot, results: Sequence[CheckResult]) -> None:
    """After the checks of every gate. It writes only if something has changed."""
    watched = [result for result in results if result.reports is not None]
    if not watched or context.run.trial:
        return
    from loopcron.gate.counting import record

    stored = record.load(context.run.folder, state)
    checks = dict(stored)
    pending = state.report is not None and state.report.pending
    for result in watched:
        key = record.key(result.check)
        reports = list(result.reports or ())
        now = record.CheckRun(result.checked.ok, result.code == 0, reports, state.rounds_total, not state.has_new_work)
        baseline = now
        if state.has_new_work and key in stored:
            baseline = stored[key].baseline
            latest = stored[key].latest or baseline
            if not pending and latest.rounds == state.rounds_total:
                baseline = record.with_users_changes(baseline, latest, now)
        checks[key] = record.CheckHistory(baseline, None if now == baseline else now)
    if checks != stored:
        record.save(context.run.folder, state, checks)


def baseline_of(context: RoundContext, state: Snapshot, check: Check) -> TestReport | None:
    from loopcron.gate.counting import record

    history = record.load(context.run.folder, state).get(record.key(check))
    return combined(history.baseline.reports) if history else None


def objections(
    context: RoundContext, state: Snapshot, results: Sequence[CheckResult], work: "Sequence[FileChange]"
) -> list[Objection]:
    """Why checks that all exited well are no pass."""
    found = _differences(context, state, results, work)
    return [Objection(each.text, each.files) for each in found if each.objection and not _allowed(context, each)]


def findings(
    context: RoundContext, state: Snapshot, results: Sequence[CheckResult], work: "Sequence[FileChange]"
) -> list[WorkFinding]:
    """The other tests that are gone or skipped, and what the loop lets the worker change."""
    found = []
    for each in _differences(context, state, results, work):
        allowed = _allowed(context, each)
        if allowed or not each.objection:
            file = each.files[0] if each.files else ""
            found.append(WorkFinding("tests", file, 0, each.text, each.serious and bool(file) and not allowed))
    return found


def accept(folder: StateDir, state: Snapshot) -> None:
    """A person has approved the change, so the latest reports become the baseline."""
    from loopcron.gate.counting import record

    latest = {key: history.latest or history.baseline for key, history in record.load(folder, state).items()}
    if latest:
        accepted = {key: record.CheckHistory(run._replace(trusted=True), None) for key, run in latest.items()}
        record.save(folder, state, accepted)


def _differences(
    context: RoundContext, state: Snapshot, results: Sequence[CheckResult], work: "Sequence[FileChange]"
) -> "list[Difference]":
    passed = [result for result in results if result.checked.ok and result.reports is not None]
    if not passed:
        return []
    from loopcron.gate.counting import compare, record
    from loopcron.gate.counting.edits import TestEdits

    stored = record.load(context.run.folder, state)
    edits = TestEdits(work)
    known = [(stored[key].baseline, result) for result in passed if (key := record.key(result.check)) in stored]
    return [each for baseline, result in known for each in compare.differences(baseline, result, edits)]


def _allowed(context: RoundContext, difference: "Difference") -> bool:
    return bool(difference.files) and all(map(Patterns(context.loop.may_change), difference.files))
