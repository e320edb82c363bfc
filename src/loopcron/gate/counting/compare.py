"""Compares what a check's tests did at the baseline with what they do now."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopcron.gate.counting.edits import TestEdits, family, title
from loopcron.gate.counting.record import CheckRun
from loopcron.gate.results import JUNIT, CheckResult, TestReport
from loopcron.loop import shown
from loopcron.util.text import count, some

_IGNORES_STATUS = r"\|\|(?! *(?:exit [1-9]|false))|(?<!\|)\|(?!\|)|[;\n]\s*\S|^\s*!"
_MUST_PASS = "A test that failed before the work must now run and pass."


class Difference(NamedTuple):
    text: str
    files: Sequence[str]
    """The changed tests and settings that could explain it."""
    objection: bool = False
    serious: bool = True


def differences(baseline: CheckRun, result: CheckResult, edits: TestEdits) -> list[Difference]:
    """For a check that exited well."""
    if result.check.expect == "nonzero":
        return []
    reports = {report.runner: report for report in result.reports or ()}
    before = {report.runner: report for report in baseline.reports}
    tolerant = _tolerates_failures(baseline, result, edits)
    found: list[Difference] = []
    for runner in sorted(reports.keys() | before.keys()):
        old, new = before.get(runner), reports.get(runner)
        fault = _fault(old, new, edits, tolerant=tolerant)
        if fault:
            found.append(fault)
        elif old and new:
            found += _Comparison(old, new, edits).differences()
    # Where the check passed in spite of failures, those were not the worker's to fix.
    binding = not (tolerant and baseline.ok)
    command = result.checked.command
    return [each._replace(text=f"`{command}`: {each.text}", objection=each.objection and binding) for each in found]


def _tolerates_failures(baseline: CheckRun, result: CheckResult, edits: TestEdits) -> bool:
    """Whether the user's own command hides the runner's exit status."""
    command = result.check.run
    if result.check.expect == "any":
        return True
    if isinstance(command, str) and re.search(_IGNORES_STATUS, shown(command)) and not re.search(r"\bset -e", command):
        return True
    hid_failures = baseline.exited_zero and any(not report.is_clean for report in baseline.reports)
    return hid_failures and (baseline.trusted or not (edits.settings or edits.adds_exits))


def _fault(old: TestReport | None, new: TestReport | None, edits: TestEdits, *, tolerant: bool) -> Difference | None:
    """Why the run as a whole cannot be believed."""
    files = edits.blamed_for_run()
    if old and (new is None or (old.recorded and not new.recorded)):
        what = "gave no report" if new is None else "did not run, although the output looks like its report"
        if old.is_clean:
            return Difference(f"{old.runner} {what}. It ran {count(old.passed, 'test')} before.", files, True)
        failed = some([*old.failures, *filter(None, old.broken)]) or "its tests"
        return Difference(f"{old.runner} {what}, so nothing shows that {failed} passed. {_MUST_PASS}", files, True)
    if new is None or not (old or new.recorded or new.failed):
        return None
    if new.unfinished and not (tolerant and old and old.unfinished):
        return Difference(f"{new.runner} ended before it had run all of its tests. Let it finish.", files, True)
    if (new.failed or new.broken) and not tolerant:
        failed = some([*new.failures, *filter(None, new.broken)]) or "tests"
        return Difference(f"the exit status is 0, but {new.runner} reports that {failed} failed.", files, True)
    return None


class _Comparison:
    """Of one runner's two reports."""

    def __init__(self, old: TestReport, new: TestReport, edits: TestEdits) -> None:
        self._old = old
        self._new = new
        self._edits = edits
        self._by_name = new.names_passes and old.recorded == new.recorded
        self._shortfall = old.passed + old.failed - new.passed - new.failed
        arrived = [name for name, outcome in new.outcomes.items() if outcome == "passed" and name not in old.outcomes]
        self._arrived_titles = Counter(map(title, arrived))
        self._arrived_families = Counter(map(family, arrived))

    def differences(self) -> Iterator[Difference]:
        lost = list(self._lost_failures())
        yield from lost
        yield from self._never_loaded()
        if self._by_name and self._old.names_passes:
            yield from self._lost_passes()
        elif not lost:
            yield from self._by_counts()

    def _lost_failures(self) -> Iterator[Difference]:
        fates: dict[str, list[str]] = {}
        for test in self._old.failures:
            if fate := self._fate(test):
                fates.setdefault(fate, []).append(test)
        for fate, tests in fates.items():
            files = self._edits.blamed_for(tests)
            if fate == "has other cases":
                yield Difference(f"{some(tests)} failed before, and now passes with other cases.", files)
            else:
                yield Difference(f"{some(tests)} failed before, and {fate}. {_MUST_PASS}", files, True)

    def _fate(self, test: str) -> str | None:
        """What became of a test that failed, unless it has run."""
        outcome = self._new.outcomes.get(test)
        if outcome == "skipped":
            return "is now skipped or expected to fail"
        if outcome == "failed" or (outcome == "passed" and self._new.runner not in ("cargo", JUNIT)):
            return None
        edited = self._edits.fate(test)  # some runners report a test that is expected to fail as passed
        if outcome == "passed":
            return None if edited == "is gone" else edited
        if edited or not self._by_name:
            return edited
        if family(test) != test and self._take(self._arrived_families, family(test)):
            edited_too = set(self._edits.blamed_for([test])) & set(self._edits.tests)
            return "has other cases" if edited_too and self._new.runner != "cargo" else None
        if self._take(self._arrived_titles, title(test)):
            return None  # it has moved
        named_by_source = self._new.runner in ("node:test", JUNIT) and not self._edits.blamed_for([test])
        return None if named_by_source and self._shortfall <= 0 and not self._edits.adds_exits else "is gone"

    @staticmethod
    def _take(arrived: Counter[str], name: str) -> bool:
        """Each new test can stand for only one that is gone."""
        arrived[name] -= 1
        return arrived[name] >= 0

    def _never_loaded(self) -> Iterator[Difference]:
        """Tests that could not be collected or compiled had no names, so the diff has to show that they are whole."""
        old, new, edits = self._old, self._new, self._edits
        units = [unit for unit in old.broken if unit not in new.broken]
        if not units:
            return
        idle = [unit for unit in units if not self._has_passes(unit)]
        start = f"the tests{' of ' if any(units) else ''}{some(filter(None, idle or units))} could not be loaded before"
        if idle:
            yield Difference(f"{start}, and none of them passes now. {_MUST_PASS}", edits.blamed_for(idle), True)
        elif edits.tests_removed or (edits.adds_skips and new.skipped > old.skipped):
            text = f"{start}, and the work removes or skips tests. {_MUST_PASS}"
            yield Difference(text, edits.blamed_for(units), True)

    def _has_passes(self, unit: str) -> bool:
        old, new = self._old, self._new
        if new.outcomes.get(unit) == "passed":  # a file or package that stands for its tests
            return not self._edits.adds_exits
        if unit and self._by_name and new.runner != "node:test":
            within = [outcome for name, outcome in new.outcomes.items() if unit in name]
            skipped_as_before = within and not (self._edits.adds_skips or self._edits.blamed_for([unit]))
            if within or self._edits.blamed_for([unit]):
                return "passed" in within or bool(skipped_as_before and new.passed)
        return new.passed > old.passed

    def _lost_passes(self) -> Iterator[Difference]:
        old, new = self._old, self._new
        passed = [name for name, outcome in old.outcomes.items() if outcome == "passed"]
        skipped = [name for name in passed if new.outcomes.get(name) == "skipped"]
        gone = [name for name in passed if name not in new.outcomes]
        gone = [name for name in gone if not self._take(self._arrived_titles, title(name))]
        if skipped:
            files = self._edits.blamed_for(skipped)
            serious = self._edits.adds_skips or bool(self._edits.settings)
            yield Difference(f"{some(skipped)} passed before, and is now skipped.", files, serious=serious)
        if gone:
            files = self._edits.blamed_for(gone)
            serious = bool(files) and self._shortfall > len(skipped)
            yield Difference(f"{some(gone)} passed before, and is gone or renamed.", files, serious=serious)

    def _by_counts(self) -> Iterator[Difference]:
        """Where the runner names only failures, as many tests must run as ran before."""
        old, new, edits = self._old, self._new, self._edits
        if self._shortfall <= 0:
            return
        text = (
            f"{new.runner} ran {count(old.passed + old.failed, 'test')} before, and now runs "
            f"{new.passed + new.failed} and skips {new.skipped}."
        )
        files = edits.blamed_for(old.failures)
        may_be_flaky = not (edits.adds_skips or edits.settings)
        skipped_by_chance = max(new.skipped - old.skipped, 0) if may_be_flaky else 0
        others_removed = edits.tests_removed if old.failures else 0
        if old.failed and self._shortfall > skipped_by_chance + others_removed:
            failed = some(old.failures) or "what failed"
            yield Difference(f"{text} So nothing shows that {failed} passed. {_MUST_PASS}", files, True)
        else:
            yield Difference(text, files, serious=bool(files) and self._shortfall > skipped_by_chance)
