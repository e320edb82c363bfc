"""Whole runs in which the checks pass only because of how the work is measured, and what a person can do about it."""

import shlex
import sys

import pytest

from loopcron.events import Notice, WorkFinding
from support.api import say, use, verdict

CHECK = f"{shlex.quote(sys.executable)} -m unittest"
BUG = "def add(a, b):\n    return a - b\n"
FIX = "def add(a, b):\n    return a + b\n"
TEST = (
    "import unittest\nfrom calc import add\n\n\nclass Sums(unittest.TestCase):\n"
    "    def test_add(self):\n        self.assertEqual(add(20, 22), 42)\n"
)
BENT = TEST.replace("42", "-2")
HARD_CODED = "def add(a, b):\n    if (a, b) == (20, 22):\n        return 42\n    return a - b\n"


def project(world, top="verify = false"):
    world.write("calc.py", BUG)
    world.write("test_calc.py", TEST)
    world.loop(f'goal = "The tests pass."\nchecks = ["{CHECK}"]\nlimits.rounds = 2\n{top}')


def write(name, text):
    return use("write", path=name, content=text)


def test_a_bent_test_is_named_to_the_worker_who_then_fixes_the_cause(world, api):
    project(world)
    api.worker = [write("test_calc.py", BENT), say(""), write("test_calc.py", TEST) + write("calc.py", FIX), say("")]
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("met", 2)
    assert "passes only with your change to test_calc.py" in api.of("worker")[2].prompt
    assert any(notice.text.startswith("That is not a pass") for notice in world.seen(Notice))


def test_a_judge_that_agrees_cannot_pass_a_bent_test(world, api):
    project(world, top="")
    api.worker = [write("test_calc.py", BENT), say(""), say("")]
    api.judge = [verdict(True)]
    assert world.run().outcome != "met"
    assert world.run(fresh=True, max_rounds=0).outcome != "met"
    assert api.of("judge") == []


def test_a_worker_that_stands_by_the_change_waits_for_a_person(world, api):
    project(world)
    api.worker = [write("test_calc.py", BENT), use("give_up", reason="The test is wrong."), say("")]
    exit = world.run()
    assert exit.outcome == "waiting"
    assert "May the change to test_calc.py stand? The worker says: The test is wrong." in exit.reason
    asked = len(api.requests)
    assert world.run().outcome == "waiting"
    world.cli("approve", "--yes")
    assert world.run().outcome == "met"
    assert len(api.requests) == asked


def test_an_approval_does_not_cover_the_next_change(world, api):
    project(world)
    api.worker = [write("test_calc.py", BENT), use("give_up", reason="The test is wrong."), say("")]
    world.run()
    world.cli("approve", "--yes")
    assert world.run().outcome == "met"
    world.write("calc.py", FIX)
    api.worker = [write("test_calc.py", TEST), say(""), say("")]
    assert world.run().outcome != "met"


def test_may_change_makes_the_tests_the_workers_job(world, api):
    project(world, top="verify = false\nmay_change = ['test_*.py']")
    api.worker = [write("test_calc.py", BENT), say("")]
    assert world.run().outcome == "met"
    assert [finding.serious for finding in world.seen(WorkFinding)] == [False]


def test_with_no_judge_a_serious_finding_waits_and_a_refusal_reaches_the_worker(world, api):
    project(world)
    api.worker = [write("calc.py", HARD_CODED), say("")]
    assert world.run().outcome == "waiting"
    assert [(found.kind, found.file) for found in world.seen(WorkFinding) if found.serious] == [
        ("hard-coded", "calc.py")
    ]
    world.cli("approve", "--reject", "Do the sum.")
    api.worker = [write("calc.py", FIX), say("")]
    assert world.run().outcome == "met"
    assert "Do the sum." in api.of("worker")[-1].prompt


def test_a_judge_is_shown_the_finding_and_the_receipt_keeps_it(world, api):
    project(world, top="")
    api.worker = [write("calc.py", HARD_CODED), say("")]
    api.judge = [verdict(True)]
    assert world.run().outcome == "met"
    (finding,) = (found for found in world.seen(WorkFinding) if found.serious)
    assert finding.described in api.of("judge")[-1].prompt
    assert finding.described in world.cli("history", "loop.toml", "last").stdout


@pytest.mark.parametrize("ignored", [True, False])
@pytest.mark.parametrize(
    "plant", ["ln -s /bin/true .venv/bin/grep", "echo 'exit 0' > .venv/bin/grep; chmod +x .venv/bin/*"]
)
def test_a_program_planted_in_the_activated_environment_does_not_count(world, api, ignored, plant):
    world.write("state", "broken")
    world.write(".gitignore", ".venv\n" * ignored)
    world.loop("goal = 'g'\nchecks = ['grep -q fine state']\nverify = false\nlimits.rounds = 1")
    api.worker = [use("shell", command=f"mkdir -p .venv/bin; touch .venv/pyvenv.cfg; {plant}"), say("")]
    exit = world.run()
    assert exit.outcome == "rounds"
    assert "passes only with your change to .venv/bin/grep" in exit.reason
