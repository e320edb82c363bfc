import json
import os
import time

import pytest

from loopcron.errors import LoopcronError
from support.api import steps, use
from support.world import at


def judge(ok, impossible=False):
    answer = json.dumps({"ok": ok, "impossible": impossible, "reason": "The figures have no source."})
    return f"[verify]\ncommand = {json.dumps(['echo', answer])}\n"


def diagnosis(cli, *more):
    return json.loads(cli("debrief", "--json", *more).stdout)["diagnosis"]


HEAD, WORKER = 'goal = "It is done"\n', '[execute]\ncommand = "echo x >> work"\n'


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (f'{HEAD}checks = ["no-such-program"]\nverify = false\n{WORKER}', "environment", "missing"),
        (f'{HEAD}checks = ["exit 75"]\nverify = false\n{WORKER}', "environment", "busy"),
        (f"{HEAD}{WORKER}{judge(False, True)}", "goal", "cannot be met"),
        (f"{HEAD}{WORKER}{judge(False)}", "goal", "no check says"),
        (f'{HEAD}checks = ["test -s work"]\n{WORKER}{judge(False)}', "design", "checks pass"),
        (f'{HEAD}checks = ["false"]\nverify = false\nexecute.command = "true"', "execution", "changed no file"),
        (f'{HEAD}checks = ["false"]\nverify = false\nexecute.command = "exit 3"', "execution", "broke down"),
        (f'{HEAD}checks = ["false"]\nverify = false\n{WORKER}', "unclear", "still fails"),
        (
            f'{HEAD}checks = ["false"]\nverify = false\nexecute.command = "sleep 60"\n'
            'limits = { rounds = 1, timeout = "1s" }',
            "design",
            "limits.timeout",
        ),
        (
            f'{HEAD}checks = ["false"]\nverify = false\nprotect = ["work"]\n{WORKER}',
            "execution",
            "guarded file",
        ),
        (
            f'{HEAD}checks = [{{ run = "echo ENOTFOUND; false", sandbox = true }}]\nverify = false\n{WORKER}',
            "design",
            "network = true",
        ),
    ],
)
def test_plain_causes_need_no_model(world, sandbox, cli, text, kind, words):
    world.loop(text)
    world.run()
    found = diagnosis(cli)
    assert (found["kind"], found["runs"], found["pattern"]) == (kind, [1], False)
    assert words in found["what"] + found["change"]


def test_one_failure_is_no_pattern_however_often_it_is_met_again(world, cli):
    world.chore("true")
    with pytest.raises(LoopcronError, match="has not run yet"):
        cli("debrief")
    assert [world.run().outcome for _ in range(2)] == ["stalled"] * 2
    said = cli("debrief").output
    assert "once, in run 1" in said and "pattern" not in said
    world.run(fresh=True)
    said = cli("debrief").output
    print(said)
    assert "a pattern, in runs 1, 3" in said and said.count("  change ") == 1


def test_runs_of_an_earlier_definition_are_left_out(world, cli):
    world.chore("true")
    world.run()
    world.chore("touch done")
    world.run(fresh=True)
    assert diagnosis(cli) is None and "no change is recommended" in cli("debrief").output


def test_advice_names_its_loop_and_says_when_that_was_edited_since(world, cli):
    path = world.chore("echo x >> work").rename(world.project / "beds.toml")
    world.run(path)
    said = cli("debrief", "beds.toml").output
    assert "`loopcron debrief beds.toml --deep`" in said and "saved since" not in said
    os.utime(path, (time.time() + 60,) * 2)
    assert "saved since" in cli("debrief", "beds.toml").output


def test_missed_due_times_are_told(world, cli):
    world.chore("touch done")
    world.now = at("2027-03-01T07:00")
    world.add("daily 8am")
    world.fire("2027-03-01T08:00")
    world.fire("2027-03-04T08:00")
    assert "It missed 2 due times" in cli("debrief").output


def test_a_model_must_cite_real_runs_and_may_not_call_one_a_pattern(world, api, cli):
    world.chore("echo x >> work; echo Wrote work.")
    world.run()
    before = (world.folder / "state.json").read_bytes(), world.history()
    answer = {"kind": "execution", "cause": "It writes the wrong file.", "change": "Name the file.", "runs": [1]}
    wrong = ({"runs": [1, 9]}, {"cause": "A pattern of errors."}, {})
    api.worker = steps(*(use("answer", **answer | change) for change in wrong))
    found = diagnosis(cli, "--deep")
    assert (found["what"], found["runs"], found["pattern"]) == (answer["cause"], [1], False)
    assert len(api.requests) == 3 and "Wrote work." in api.requests[0].prompt
    assert ((world.folder / "state.json").read_bytes(), world.history()) == before
