"""Adds up what one runner reports, over all of its runs within one check."""

from collections import Counter

from loopcron.gate.results import TestOutcome, TestReport

_RANK = {"skipped": 0, "passed": 1, "failed": 2}


class Tally:
    def __init__(self, runner: str, *, recorded: bool = False) -> None:
        self.runner = runner
        self.seen = False
        self.unfinished = False
        self.broken: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.outcomes: dict[str, TestOutcome] = {}
        self._recorded = recorded
        self._named_passes = 0

    def name(self, test: str, outcome: TestOutcome) -> None:
        """Of several results for one test, a failure wins, and then a pass."""
        self.seen = True
        self._named_passes += outcome == "passed"
        self.outcomes[test] = max(outcome, self.outcomes.get(test, outcome), key=_RANK.__getitem__)

    def add(self, test: str, outcome: TestOutcome) -> None:
        self.name(test, outcome)
        self.counts[outcome] += 1

    def count(self, passed: int, failed: int, skipped: int) -> None:
        self.seen = True
        self.counts.update(passed=max(passed, 0), failed=max(failed, 0), skipped=skipped)

    def not_loaded(self, unit: str = "") -> None:
        self.seen = True
        self.broken.add(unit)

    def report(self) -> TestReport:
        return TestReport(
            self.runner,
            dict(sorted(self.outcomes.items())),
            self.counts["passed"],
            self.counts["failed"],
            self.counts["skipped"],
            broken=sorted(self.broken),
            names_passes=self._named_passes >= self.counts["passed"],
            recorded=self._recorded,
            unfinished=self.unfinished,
        )
