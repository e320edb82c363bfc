"""The values that the parts of a gate exchange."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from loopcron.events import Checked
from loopcron.loop import Check


class TestReport(NamedTuple):
    """What a test runner says that it ran."""

    runner: str
    outcomes: dict[str, Literal["passed", "failed", "skipped"]]
    """By test. Some runners name only the tests that fail."""
    passed: int
    failed: int
    skipped: int
    """An expected failure counts as skipped, and an error as failed."""


class CheckResult(NamedTuple):
    check: Check
    checked: Checked
    tests: TestReport | None = None


class Objection(NamedTuple):
    """Why a check that exited well is not a pass."""

    text: str
    files: Sequence[str] = ()
    """The changed tests and settings that are to blame. If there are none, no person can accept it."""
