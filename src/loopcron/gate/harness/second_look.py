"""Whether one check that passed also passes without the workers' changes to the harness and to failing tests."""

from collections.abc import Callable, Sequence

from loopcron.gate.harness import tools
from loopcron.gate.harness.files import Original
from loopcron.gate.harness.plan import WorkerChanges
from loopcron.gate.harness.reach import Reach
from loopcron.gate.results import CheckResult, Objection, TestReport
from loopcron.util.text import clip, some

_FAILURE_SIZE = 1_500
_MOST_TRIED_ALONE = 4


class SecondLook:
    def __init__(
        self,
        passed: CheckResult,
        baseline: TestReport | None,
        reach: Reach,
        changes: WorkerChanges,
        run: Callable[[Sequence[Original]], CheckResult],
    ) -> None:
        self._passed = passed
        self._baseline = baseline
        self._reach = reach
        self._changes = changes
        self._run = run
        self._results: dict[frozenset[Original], CheckResult] = {}
        had_tests = bool(baseline and (baseline.passed or not baseline.is_clean))
        self._harness = changes.harness(reach, had_tests=had_tests)
        self._failed = _failing(baseline) - {""}

    def objection(self) -> Objection | None:
        return self._to_harness() or self._to_tests()

    def _with(self, originals: Sequence[Original]) -> CheckResult:
        """Of two for the same file, the later one counts."""
        distinct = frozenset({original.name: original for original in originals}.values())
        if distinct not in self._results:
            self._results[distinct] = self._run(sorted(distinct, key=lambda original: original.name))
        return self._results[distinct]

    def _to_harness(self) -> Objection | None:
        harness = self._harness
        if not harness or self._with(harness).checked.ok or self._only_new_tests_need_it():
            return None
        alone = [each for each in harness[:_MOST_TRIED_ALONE] if not self._with([each]).checked.ok]
        blamed = alone if alone and len(harness) <= _MOST_TRIED_ALONE else harness
        return self._objection("which decides how the check measures", blamed, self._with(harness))

    def _only_new_tests_need_it(self) -> bool:
        """New tests may need a new setting or hook. Then none was left out, and the old tests pass without it."""
        tests = self._changes.tests()
        now, without = self._passed.tests, self._with(self._harness).tests
        if not tests or not self._reach.runs_tests or (without and without.is_clean and without.passed):
            return False
        if without and (not now or now.passed < without.passed + without.failed):
            return False
        old = self._with([*self._harness, *tests])
        if old.checked.ok:
            return True
        failing = _failing(without)
        failing_before = _failing(old.tests)
        return bool(failing and failing_before) and not _overlap(failing_before, failing | self._failed)

    def _to_tests(self) -> Objection | None:
        if self._failed:
            edits = self._changes.edits_to(self._failed)
        elif self._counts_as_one_test():
            edits = self._changes.edits_to(None)
        else:
            return None
        # Old tests may not load beside new ones, or beside the new source, so either way of going back will do.
        if not edits or self._is_fixed(edits) or self._is_fixed(self._changes.tests()):
            return None
        if not self._failed and self._with(self._changes.everything()).checked.ok:
            return None  # it passed at the baseline, so its tests were the worker's to update
        alone = [each for each in edits[:_MOST_TRIED_ALONE] if not self._is_fixed([each])]
        blamed = alone if alone and len(edits) <= _MOST_TRIED_ALONE else edits
        return self._objection(
            "which is part of a test that failed before the work", blamed, self._with([*self._harness, *edits])
        )

    def _counts_as_one_test(self) -> bool:
        """It runs tests but names none. A linter is left out, since editing a test is how its complaints are met."""
        unnamed = self._baseline is None or not self._baseline.is_clean
        return unnamed and self._reach.runs_tests and self._reach.programs.isdisjoint(tools.LINTERS)

    def _is_fixed(self, tests: Sequence[Original]) -> bool:
        """Whether the tests that failed at the baseline pass. Others may fail, since the worker may update those."""
        result = self._with([*self._harness, *tests])
        if result.checked.ok or not (self._failed and result.tests):
            return result.checked.ok
        report = result.tests
        if not report.passed or report.unfinished or _overlap(self._failed, _failing(report)):
            return False
        passing = {name for name, outcome in report.outcomes.items() if outcome == "passed"}
        return not report.names_passes or all(_holds(test, passing) for test in self._failed)

    def _objection(self, why: str, blamed: Sequence[Original], result: CheckResult) -> Objection:
        names = [original.name for original in blamed]
        failed = result.checked
        return Objection(
            f"`{self._passed.checked.command}` passes only with your change to {some(names)}, {why}. "
            f"Without that change it fails ({failed.detail}):\n{clip(failed.output.strip(), _FAILURE_SIZE)}",
            names,
        )


def _failing(report: TestReport | None) -> set[str]:
    return {*report.failures, *report.broken} if report else set()


def _overlap(one: set[str], other: set[str]) -> bool:
    return any(_holds(test, other) for test in one) or any(_holds(test, one) for test in other)


def _holds(test: str, names: set[str]) -> bool:
    """A file or a package that could not be loaded stands for each test in it."""
    return (
        not test
        or test in names
        or any(name.startswith((f"{test}:", f"{test}.", f"{test} ", f"{test}/")) for name in names)
    )
