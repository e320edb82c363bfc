"""The values that the parts of a gate exchange."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from loopcron.events import Checked
from loopcron.loop import Check

JUNIT = "JUnit XML"
TestOutcome = Literal["passed", "failed", "skipped"]


class TestReport(NamedTuple):
    """What a test runner says that it ran."""

    runner: str
    outcomes: dict[str, TestOutcome]
    """By test. Some runners name only the tests that fail."""
    passed: int
    failed: int
    skipped: int
    """An expected failure counts as skipped, and an error as failed."""
    broken: list[str] = []  # noqa: RUF012 - never changed in place
    """Files or packages whose tests could not be collected or compiled. An empty name: it is not known which."""
    names_passes: bool = True
    recorded: bool = False
    """It comes from a file that the runner wrote, and not from printed text."""
    unfinished: bool = False

    @property
    def failures(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome == "failed"]

    @property
    def is_clean(self) -> bool:
        return not (self.failed or self.broken or self.unfinished)


def combined(reports: Sequence[TestReport]) -> TestReport | None:
    """The reports of several runners as one. A JUnit file most likely repeats another report, so it comes last."""
    reports = [report for report in reports if report.runner != JUNIT] or reports
    if not reports:
        return None
    return TestReport(
        " and ".join(report.runner for report in reports),
        {name: outcome for report in reports for name, outcome in report.outcomes.items()},
        sum(report.passed for report in reports),
        sum(report.failed for report in reports),
        sum(report.skipped for report in reports),
        [unit for report in reports for unit in report.broken],
        all(report.names_passes for report in reports),
        all(report.recorded for report in reports),
        any(report.unfinished for report in reports),
    )


class CheckResult(NamedTuple):
    check: Check
    checked: Checked
    tests: TestReport | None = None
    reports: Sequence[TestReport] | None = None
    """The parts of `tests`, one for each runner. None: the check is of a kind that runs no tests."""
    code: int | None = None


class Objection(NamedTuple):
    """Why a check that exited well is not a pass."""

    text: str
    files: Sequence[str] = ()
    """The changed tests and settings that are to blame. If there are none, no person can accept it."""
