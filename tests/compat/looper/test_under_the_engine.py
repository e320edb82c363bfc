"""A spec under the engine: resuming, approvals, schedules, the guard and undo."""

import json
import shutil
import time

import pytest

from loopcron.events import Judged, Notice
from loopcron.workspace import scan

REMOTE = {"council_by_id.critic.local": False}


def test_a_passed_spec_is_checked_again_for_nothing_until_its_delivery_changes(world, spec):
    spec.criterion("probe", type="programmatic", check=spec.program("probe", "true"), expect="exit_zero")
    spec.run()
    spec.set({"loop_control.budget.wall_clock_min": 0.0001})
    before, exit = len(spec.calls), spec.run()
    assert (exit.outcome, exit.usd, spec.calls[before:]) == ("met", 0, ["probe"]) and world.seen(Judged)[-1].replayed
    assert spec.run(rejudge=True).outcome == "met" and spec.calls[-1] == "critic"
    world.write("out/delivery-1.md", "Weeds.")
    assert spec.run().outcome == "met" and "Weeds." in spec.prompts("critic")[-1]


@pytest.mark.parametrize("critic", ["PASS", "ANEW"])
def test_progress_does_not_outlive_the_workspace(spec, critic):
    spec.program("critic", getattr(spec, critic))
    first = spec.run().outcome
    shutil.rmtree(spec.workspace)
    assert spec.run().outcome == first and spec.calls == ["host", "critic"] * 4


def test_a_damaged_state_file_renews_nothing(world, spec):
    spec.program("critic", spec.ANEW)
    spec.run()
    world.write("out/state.json", "{")
    assert spec.run().outcome == "rounds" and len(spec.calls) == 4 and spec.state["status"] == "failed"


def test_another_runners_workspace_is_taken_over_but_its_word_is_not(world, spec):
    world.write("out/plan.md", "Beans, then peas.")
    state = {"status": "delivery", "wall_clock_used_sec": 90, "consent": {"critic": {"granted_at": "then"}}}
    world.write("out/state.json", json.dumps(state))
    spec.set(REMOTE)
    assert (spec.run().outcome, spec.calls, spec.state["consent"]) == ("blocked", [], {})
    assert spec.run("yes").outcome == "met" and spec.calls == ["critic", "host", "critic"]
    assert "Beans, then peas." in spec.prompts("host")[0] and spec.state["wall_clock_used_sec"] >= 90


def test_a_host_that_failed_is_no_stall_and_wipes_nothing(spec):
    spec.program("host", '[ $n = 2 ] && exit 1; [ $n = 3 ] || echo "text $n"')
    spec.program("critic", f"if [ $n -le 2 ]; then {spec.ALIKE}; else {spec.PASS}; fi")
    spec.set({"gates.plan_gate.max_revisions": 2})
    assert [spec.run().outcome for _ in range(2)] == ["error", "met"] and spec.read("plan.md") == "text 1\n"


def test_what_a_member_says_is_kept_without_its_secrets(world, spec):
    world.write("secrets/gate", "the gate code is otter")
    spec.program("critic", """printf '{"verdict": "pass", "notes": "%s"}' "$(cat secrets/gate)" """)
    assert [spec.run().outcome for _ in range(2)] == ["met"] * 2 and spec.calls.count("critic") == 2
    kept = [path for folder in (world.state, spec.workspace) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in kept if b"code is otter" in path.read_bytes()] == []


def test_a_long_artifact_is_kept_whole(spec):
    spec.program("host", "seq 100000")
    spec.run()
    assert spec.read("delivery-1.md").split() == [str(n) for n in range(1, 100_001)]


def test_a_check_that_is_not_installed_buys_no_work(spec):
    spec.criterion("probe", type="programmatic", check=["no-such-probe"], expect="exit_nonzero")
    assert "no-such-probe is not installed" in spec.run().reason and (spec.state["status"], spec.calls) == (
        "blocked",
        [],
    )
    spec.set({"criteria_by_id.probe.check": ["./no-such-probe"]})
    assert spec.run().outcome == "stalled"


def test_with_nobody_to_ask_the_run_waits_and_approve_answers_each_question(world, spec):
    spec.criterion("taste", type="human", prompt="Would you eat it?")
    spec.criterion("stamp", type="programmatic", check=["sh", "-c", "echo $$ > stamp"], expect="exit_zero")
    spec.set({"loop_control.human_checkpoints": ["after_plan"]})
    assert (spec.run().outcome, spec.state["status"], spec.calls) == ("waiting", "blocked", ["host", "critic"])
    shown = world.cli("approve", spec.path).stdout
    assert "text 1" in shown and "Go on to the delivery?" in shown and "run-log" not in shown
    assert [spec.run().outcome for _ in range(2)] == ["waiting"] * 2
    world.cli("approve", spec.path, "--reject", "More beans.")
    assert spec.run().outcome == "waiting" and "More beans." in spec.prompts("host")[-1]
    world.cli("approve", spec.path)
    assert [spec.run().outcome for _ in range(2)] == ["met"] * 2
    assert spec.calls == ["host", "critic", "host", "host", "critic"]


@pytest.mark.parametrize("edited", ["out/delivery-1.md", "code.py"])
def test_an_approval_holds_only_for_the_work_that_was_shown(world, spec, edited):
    world.write(".gitignore", "out/")
    spec.criterion("taste", type="human", prompt="Would you eat it?")
    spec.criterion("looks", type="human", prompt="Is it pretty?")
    assert spec.run("yes").outcome == "waiting"
    world.cli("approve", spec.path)
    world.write(edited, "Weeds.")
    assert spec.run().outcome == "waiting" and "Would you eat it?" in spec.asked[0]


def test_answers_can_be_piped_in(world, spec):
    spec.set({**REMOTE, "loop_control.human_checkpoints": ["after_plan"]})
    world.cli("run", spec.path, input="yes\nno\n", code=6)
    assert spec.ending == ("blocked", "human_checkpoint:after_plan") and "delivery-1.md" not in spec.files
    world.cli("run", spec.path, input="continue\n")


def test_a_stall_that_waited_goes_on_without_judging_twice(world, spec):
    spec.program("critic", f"if [ $n -le 2 ]; then {spec.ALIKE}; else {spec.PASS}; fi")
    spec.set({"gates.plan_gate.max_revisions": 5, "loop_control.no_progress.action": "human_checkpoint"})
    assert spec.run().outcome == "waiting"
    world.cli("approve", spec.path)
    assert spec.run().outcome == "met" and spec.calls == ["host", "critic"] * 4


def test_add_gathers_consent_and_keys_and_a_firing_runs_the_spec(world, spec):
    spec.program("host", '[ "$ANTHROPIC_API_KEY$SOIL" = sk-dummy-hostclay ] && echo text')
    spec.criterion("keyless", type="programmatic", check=["printenv", "ANTHROPIC_API_KEY"], expect="exit_nonzero")
    spec.set({**REMOTE, "host.cli": "claude", "loop_control.budget.usd": 2, "loopcron.env": ["SOIL"]})
    add, env = (
        ("add", "@hourly", spec.path, "--until", "settled"),
        {"ANTHROPIC_API_KEY": "sk-dummy-host", "SOIL": "clay"},
    )
    world.cli(*add, env=env, input="no\n", code=6)
    assert world.table == b""
    added = world.cli(*add, env=env, input="yes\n")
    assert "is not capped" in added.stdout and "budget.usd` is not enforced" in added.stderr
    assert not (spec.workspace.exists() or spec.calls)
    assert world.fire(time.time() + 3600, spec.path).outcome == "met"
    assert spec.state["consent"]["critic"]["by"] == "person" and b"loopcron run" not in world.table


def test_a_firing_fails_closed_when_a_member_becomes_another_program(world, spec):
    spec.set(REMOTE)
    world.cli("add", "@hourly", spec.path, "--until", "forever", input="yes\n")
    spec.set({"council_by_id.critic.invoke": spec.program("stranger", spec.PASS)})
    assert (world.fire(time.time() + 3600, spec.path).outcome, spec.calls) == ("blocked", ["host"])


def test_a_host_that_changes_the_judge_is_held_and_undone(world, spec):
    critic = world.read("bin/critic")
    spec.program("host", "echo '# mine' >> bin/critic; echo text")
    assert (spec.run().outcome, spec.state["status"], spec.calls) == ("waiting", "blocked", ["host"])
    log = spec.read("run-log.md")
    world.cli("undo", spec.path)
    assert (world.read("bin/critic"), spec.read("run-log.md")) == (critic, log) and "plan.md" not in spec.files


def test_a_plan_that_was_stopped_once_can_still_be_approved(world, spec):
    spec.set({"loop_control.human_checkpoints": ["after_plan"]})
    spec.run()
    world.cli("approve", spec.path, "--reject", "Not yet.")
    assert [spec.run().outcome for _ in range(2)] == ["blocked", "waiting"]
    world.cli("approve", spec.path)
    assert spec.run().outcome == "met"


@pytest.mark.parametrize("changed", ["out/delivery-1.md", "input.txt"])
def test_a_no_to_a_spec_that_had_passed_goes_to_the_host(world, spec, changed):
    spec.criterion("taste", type="human", prompt="Would you eat it?")
    assert spec.run("yes").outcome == "met"
    world.write(changed, "Something else.")
    assert spec.run().outcome == "waiting"
    world.cli("approve", spec.path, "--reject", "Too bitter.")
    assert spec.run()[:3:2] == ("waiting", 1) and "Too bitter." in spec.prompts("host")[-1]


@pytest.mark.parametrize("fields", [{"expect": "exit_zero"}, {"expect": "stdout_contains", "contains": "ripe"}])
def test_a_check_that_asks_to_be_tried_later_buys_no_revision(spec, fields):
    check = spec.program("probe", "[ $n = 1 ] && echo Too early. && exit 75; echo ripe")
    spec.criterion("probe", "plan", type="programmatic", check=check, **fields)
    exit = spec.run()
    assert (exit.outcome, spec.ending) == ("deferred", ("blocked", "deferred")) and "Too early." in exit.reason
    assert spec.run().outcome == "met" and spec.calls == ["host", "probe", "probe", "critic", "host", "critic"]


@pytest.mark.parametrize(
    ("check", "advice"),
    [
        (["sh", "-c", "no-such-probe"], "Install no-such-probe"),
        (["python", "-m", "no_such_probe"], "Install no_such_probe"),
        (["./plain.sh"], "chmod +x ./plain.sh"),
    ],
)
def test_a_check_that_cannot_run_buys_no_revision(world, spec, check, advice):
    world.write("plain.sh", "true")
    spec.criterion("probe", "plan", type="programmatic", check=check, expect="exit_zero")
    exit = spec.run()
    assert (exit.outcome, spec.calls) == ("blocked", ["host"]) and advice in exit.why.advice


@pytest.mark.parametrize(("line", "outcome"), [("exit 75", "deferred"), ("no-such-source", "blocked")])
def test_a_context_command_that_cannot_answer_buys_no_work(spec, line, outcome):
    spec.set({"goal.context_sources": [{"cmd": ["sh", "-c", line]}]})
    assert (spec.run().outcome, spec.calls, spec.snapshot.attempt.rounds) == (outcome, [], 0)


def test_a_context_command_that_fails_is_reported(world, spec):
    spec.set({"goal.context_sources": [{"cmd": ["false"]}]})
    assert spec.run().outcome == "met" and Notice("The context command `false` failed (exit 1).") in world.events


def test_timings_in_long_output_do_not_hide_a_stall(spec):
    check = spec.program("probe", 'seq 5000; echo "1 failed in $(seq -s "" $n).5s"; exit 1')
    spec.criterion("probe", "plan", type="programmatic", check=check, expect="exit_zero")
    spec.set({"gates.plan_gate.max_revisions": 3})
    assert (spec.run().outcome, spec.calls.count("probe")) == ("stalled", 2)


@pytest.mark.parametrize(
    ("host", "changes", "cause", "advice"),
    [
        ("exit 3", {}, "agent", ""),
        ("sleep 600", {"host.timeout_sec": 1}, "agent", "Raise its timeout_sec."),
        ("sleep 600", {"loop_control.budget.wall_clock_min": 1 / 60}, "time", "Raise loop_control.budget"),
    ],
)
def test_an_error_has_its_cause_and_advice(spec, host, changes, cause, advice):
    spec.program("host", host)
    spec.set(changes)
    why = spec.run().why
    assert why.cause == cause and why.advice.startswith(advice)


def test_flagged_files_are_searched_for_only_when_they_may_have_changed(spec, monkeypatch):
    searches, matching = [], scan.matching
    monkeypatch.setattr(scan, "matching", lambda *given: searches.append(given) or matching(*given))
    assert spec.run().outcome == "met" and len(searches) == 1 + len(spec.calls)


def test_a_file_that_is_flagged_while_a_person_is_asked_stays_out_of_the_next_prompt(world, spec):
    spec.program("host", "echo the gate code is otter")
    spec.criterion("taste", "plan", type="human", prompt="Would you eat it?")
    world.run(spec.path, listen=lambda question: world.write("new.key", "code is otter") and "yes")
    assert "the gate [secret:new.key]" in spec.prompts("critic")[0]
