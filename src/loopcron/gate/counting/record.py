"""The stored reports of each check: at the baseline, and at the latest gate."""

import hashlib
from typing import NamedTuple

from loopcron.gate.results import TestReport
from loopcron.loop import Check, described
from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot

_FILE = "tests.json"


class CheckRun(NamedTuple):
    ok: bool
    exited_zero: bool
    reports: list[TestReport]
    rounds: int
    """The snapshot's `rounds_total` at the time."""
    trusted: bool
    """It ran on no new work, or a person accepted that work."""


class CheckHistory(NamedTuple):
    baseline: CheckRun
    latest: CheckRun | None
    """None: it was the same."""


class _TestRecord(NamedTuple):
    since: int
    """The snapshot's `accepted_at`. A record with another value is over."""
    checks: dict[str, CheckHistory]


def key(check: Check) -> str:
    """A hash, as a command may hold a secret."""
    return hashlib.sha256(ascii((described(check), check.expect)).encode()).hexdigest()[:16]


def load(folder: StateDir, state: Snapshot) -> dict[str, CheckHistory]:
    record = files.load_hint(folder / _FILE, _TestRecord)
    return record.checks if record and record.since == state.accepted_at else {}


def save(folder: StateDir, state: Snapshot, checks: dict[str, CheckHistory]) -> None:
    files.save(folder / _FILE, _TestRecord(state.accepted_at, checks))


def with_users_changes(baseline: CheckRun, latest: CheckRun, now: CheckRun) -> CheckRun:
    """No worker ran between `latest` and `now`. Only what differs between them is taken into the baseline."""
    before = {report.runner: report for report in latest.reports}
    after = {report.runner: report for report in now.reports}
    reports = []
    for report in baseline.reports:
        old, new = before.get(report.runner), after.get(report.runner)
        if not old or old.unfinished or old.recorded != report.recorded:
            reports.append(report)
        elif new and not new.unfinished and new.recorded == old.recorded and {*new.broken} <= {*old.broken}:
            reports.append(_moved(report, old, new))
        elif not (now.ok and new is None):  # otherwise the user has taken that runner out
            reports.append(report)
    return baseline._replace(reports=reports)


def _moved(report: TestReport, old: TestReport, new: TestReport) -> TestReport:
    outcomes = dict(report.outcomes)
    for name, outcome in old.outcomes.items():
        if outcome != "skipped" and new.outcomes.get(name, "skipped") == "skipped":
            outcomes.pop(name, None)
    outcomes |= {name: "failed" for name in new.failures if old.outcomes.get(name) != "failed"}
    ran = report.passed + report.failed + min(new.passed + new.failed - old.passed - old.failed, 0)
    failed = report.failed + sum(outcome == "failed" for outcome in outcomes.values()) - len(report.failures)
    mended = {*old.broken} - {*new.broken}
    return report._replace(
        outcomes=outcomes,
        passed=max(ran - failed, 0),
        failed=max(failed, 0),
        skipped=max(report.skipped + new.skipped - old.skipped, 0),
        broken=[unit for unit in report.broken if unit not in mended],
    )
