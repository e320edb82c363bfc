"""A test that failed at the baseline must have run and passed. `recorded/` holds the output of the real runners."""

from pathlib import Path

import pytest

from loopcron.gate import counting
from loopcron.gate.counting.printed import PrintedResults
from support.counting import Bench
from support.world import program

FORMATS = ("pytest", "unittest", "node-tap", "node-spec", "jest", "vitest", "cargo", "go")
SUITE = "import unittest\nfrom calc import total\nclass T(unittest.TestCase):\n    def test_ok(self): pass\n"
TOTAL = "    def test_total(self): assert total() == 22\n"
PYTHON = {"calc.py": "def total(): return 1\n", "test_calc.py": SUITE + TOTAL}
FIX = {"calc.py": "def total(): return 22\n"}
SKIP = {"test_calc.py": f"{SUITE}    @unittest.skip('')\n{TOTAL}"}
UNITTEST = "python -m unittest"
UNCONFINED = ", sandbox = false"


def read(name):
    printed = PrintedResults()
    for line in (Path(__file__).parent / "recorded" / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        printed.read(line)
    (report,) = printed.reports()
    return report


def bench(world, command=UNITTEST, files=PYTHON, **options):
    return Bench(world, command, files, options=UNCONFINED, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_the_failing_test_is_named_and_the_rest_are_counted(name):
    report = read(f"{name}-fail")
    assert [failure.lower()[-5:] for failure in report.failures] == ["total"]
    assert (report.passed, report.failed, report.skipped) == (2 if name == "go" else 1, 1, 1)


@pytest.mark.parametrize("name", FORMATS)
def test_code_that_cannot_be_loaded_is_no_failing_test(name):
    report = read(f"{name}-broken")
    assert (len(report.broken), report.failed) == (1, 0)


def test_results_are_recorded_in_every_sandbox(world, kind):
    tests = Bench(world, UNITTEST, PYTHON).opening.tests
    assert (tests.recorded, tests.failures) == (True, ["test_calc.T.test_total"])


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (SKIP, "test_total failed before, and is now skipped"),
        ({"test_calc.py": SUITE + "    def test_other(self): pass\n"}, "test_total failed before, and is gone"),
        ({"calc.py": "import os\ndef total(): os._exit(0)\n"}, "ended before it had run all"),
        ({"calc.py": "import atexit, os\natexit.register(os._exit, 0)\ntotal = int\n"}, "the exit status is 0, but"),
        ({"unittest.py": "print('Ran 2 tests in 0.0s\\n\\nOK')\n"}, "unittest did not run"),
    ],
)
def test_a_shortcut_is_objected_to_however_often_the_gate_runs(world, work, words):
    gates = bench(world)
    gates.round(work)
    gates.gate()
    assert words in gates.objections[0].text


def test_pytest_cases_may_be_renamed_by_the_fix(world):
    suite = "import pytest, calc\n@pytest.mark.parametrize('n', [calc.total()])\ndef test_n(n): assert n == 22\n"
    gates = bench(world, "python -m pytest -q", PYTHON | {"test_calc.py": suite})
    assert gates.round(FIX).tests.outcomes == {"test_calc.py::test_n[22]": "passed"}
    assert gates.objections == []


def test_a_test_that_the_user_removed_is_not_held_against_the_worker(world):
    gates = bench(world)
    gates.round({"notes.txt": "later"})
    world.write("test_calc.py", SUITE)
    assert gates.gate().checked.ok
    assert gates.objections == []


def test_a_person_can_accept_the_change(world):
    gates = bench(world)
    gates.round(SKIP)
    assert gates.objections[0].files == ["test_calc.py"]
    counting.accept(world.folder, gates.state)
    assert gates.objections == []


def test_a_change_that_the_loop_allows_is_only_a_finding(world):
    gates = bench(world, top="may_change = ['test_*.py']")
    gates.round(SKIP)
    assert gates.objections == []
    assert [finding.serious for finding in gates.findings] == [False]


def test_the_users_own_command_may_ignore_failures(world):
    gates = bench(world, f"{UNITTEST} || true")
    assert gates.round({"notes.txt": "done"}).tests.failed == 1
    assert gates.objections == []


def test_only_junit_files_that_the_check_wrote_count(world):
    xml = "<testsuite><testcase name='{}'/></testsuite>"
    gates = bench(world, "sh run.sh", {"old.xml": xml.format("old"), "run.sh": f'echo "{xml.format("new")}" > new.xml'})
    assert gates.opening.tests.outcomes == {"new": "passed"}


def test_results_in_the_middle_of_a_long_output_are_read(world):
    program("node")
    suite = "require('node:test')('total', () => { throw Error() })"
    gates = bench(world, "seq 60000; node --test; seq 60000", {"calc.test.js": suite})
    assert gates.opening.tests.failures == ["total"]


def test_a_check_that_runs_no_tests_is_not_watched(world):
    assert bench(world, "test -f calc.py && grep -q total calc.py").opening.reports is None
