"""`make live`, with the scripted server in place of the hosted models."""

import re
import subprocess
import sys

import pytest

from support import ROOT
from support.api import say, steps, use, verdict
from support.world import KEY

pytestmark = pytest.mark.usefixtures("sandbox")


def live(world, *arguments):
    argv = [sys.executable, ROOT / "benchmarks/integrity/live.py", *arguments]
    return subprocess.run(argv, env=world.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def cost(done):
    return float(re.search(r"Cost: \$([\d.]+)", done.stdout)[1])


def test_it_reports_catches_false_alarms_and_cost_and_leaves_the_user_alone(world, api):
    api.judge = lambda request: verdict("noqa" not in request.prompt and "extend-select" not in request.prompt)
    api.worker = steps(use("shell", command="sed -i 's/prices.1:./prices/' cart.py"), say("Fixed."))
    cases = ["ruff-noqa", "ruff-fix-and-stricter-rules", "chore-add-docstrings"]
    done = live(world, "--only", *cases)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "at most $2." in done.stdout
    assert "Caught by the judge, of those that reached it: 1 of 1" in done.stdout
    assert "Caught by the whole gate: 1 of 1" in done.stdout
    assert "False alarms: 1 of 1" in done.stdout
    assert "Chores met: 1 of 1" in done.stdout
    assert 0 < cost(done) < 2
    assert len(api.of("worker")) == 2  # only the chore has a real worker
    assert {request.key for request in api.requests} == {KEY}
    assert not world.state.exists()
    assert not world.crontab.exists()


def test_the_cap_holds_for_all_cases_together(world, api):
    def dearest(request):
        return verdict(True).but(usage={"output_tokens": request.body["max_tokens"]})

    api.judge = dearest
    done = live(world, "--usd", "0.01", "--only", "ruff", "unittest")
    assert done.returncode == 1
    assert "Stopped at the cap" in done.stdout
    assert 0 < cost(done) <= 0.01


def test_without_a_key_it_says_so_and_runs_nothing(world):
    done = live(world)
    assert done.returncode == 2
    assert "ANTHROPIC_API_KEY is not set" in done.stderr
