"""Each MUST of looper's runner contract. A test's name starts with the number of its section."""

import json
import os
import signal
from datetime import datetime

import pytest

from loopcron.compat.looper.prompts import ruling_from
from loopcron.errors import LoopcronError
from loopcron.events import Judged, Notice
from loopcron.outcomes import EXIT_CODES
from support.world import until

SECRET = "the gate code is otter"
FIXED = {"gates.plan_gate.verdict_policy": "fixed_passes", "gates.plan_gate.criteria": []}
REMOTE = {"council_by_id.critic.local": False}


def egress(*entries):
    return {"privacy.egress": [{"to": "critic", **entry} for entry in entries]}


def test_1_the_resolved_spec_is_the_one_argument_and_loop_yaml_is_not_read(world, spec):
    world.write("loop.yaml", "{ not yaml")
    spec.program("host", "pwd")
    world.cli("run", spec.path, cwd=world.tmp)
    assert spec.read("plan.md") == f"{world.project}\n"


@pytest.mark.parametrize(
    "field",
    [
        *("goal.statement", "gates.plan_gate", "gates.delivery_gate", "gates.plan_gate.verdict_policy"),
        *("gates.delivery_gate.verdict_source", "loop_control.max_iterations", "workspace.dir", "host.invoke"),
    ],
)
def test_1_a_missing_field_is_named_and_never_guessed(world, spec, field):
    spec.set({field: None})
    with pytest.raises(LoopcronError, match=f"`{field}` is missing"):
        spec.run()
    assert not (spec.workspace.exists() or world.state.exists() or spec.calls)


@pytest.mark.parametrize("name", ["../away", "{home}/away", "link/away", "out/../../away"])
def test_2_a_workspace_that_escapes_is_refused_before_any_write(world, spec, name):
    (world.project / "link").symlink_to(world.home)
    spec.set({"workspace.dir": name.format(home=world.home)})
    before = set(world.root.rglob("*"))
    with pytest.raises(LoopcronError, match=r"`workspace\.dir` leads to"):
        spec.run()
    assert set(world.root.rglob("*")) == before


def test_2_a_context_file_that_escapes_is_not_read(world, spec):
    outside = world.write("../diary.txt", SECRET)
    (world.project / "link.txt").symlink_to(outside)
    world.write("notes.txt", "Clay soil.")
    spec.set({"goal.context_sources": [{"file": f} for f in ("../diary.txt", str(outside), "link.txt", "notes.txt")]})
    assert spec.run().outcome == "met"
    assert all(SECRET not in p and "Clay soil." in p and p.count("[blocked") == 3 for p in spec.prompts("host"))


def test_2_the_artifacts_and_records_have_their_names(spec):
    spec.program("critic", f"if [ $((n % 2)) = 1 ]; then {spec.ANEW}; else {spec.PASS}; fi")
    spec.set({"observability": {"state_file": "now.json", "run_log": "diary.md"}})
    assert spec.run().outcome == "met"
    reviews = {"review-plan_gate-1.md", "review-delivery_gate-1.md"}
    assert spec.files == {"plan.md", "delivery-1.md", "now.json", "diary.md", *reviews}


def test_3_argv_is_used_verbatim_with_the_prompt_on_stdin(world, spec):
    words = ["$HOME", "a b; touch no", "*", ""]
    spec.set({"host.invoke": [*spec.program("host", "printf '<%s>' \"$@\""), *words]})
    spec.run()
    assert spec.read("plan.md") == "".join(f"<{word}>" for word in words) + "\n"
    assert "Draft plan.md" in spec.prompts("host")[0] and "Lay out a vegetable bed." in spec.prompts("host")[0]


@pytest.mark.parametrize(("name", "field"), [("host", "host"), ("critic", "council_by_id.critic")])
def test_3_each_member_has_its_own_timeout(spec, name, field):
    spec.program(name, "sleep 600")
    spec.set({f"{field}.timeout_sec": 1})
    assert f"{name} (`bin/{name}`) gave no answer in 1s" in spec.run().reason
    assert spec.ending == ("failed", "error")


@pytest.mark.parametrize(
    ("line", "fields", "passes"),
    [
        ("exit 0", {"expect": "exit_zero"}, True),
        ("exit 3", {"expect": "exit_zero"}, False),
        ("exit 0", {"expect": "exit_nonzero"}, False),
        ("exit 75", {"expect": "exit_nonzero"}, True),
        ("echo ripe; exit 1", {"expect": "stdout_contains", "contains": "ripe"}, True),
        ("echo ripe >&2", {"expect": "stdout_contains", "contains": "ripe"}, False),
        ("seq 50000; echo ripe; seq 50000", {"expect": "stdout_contains", "contains": "ripe"}, True),
        ("sleep 600", {"expect": "exit_nonzero", "timeout_sec": 1}, False),
    ],
)
def test_3_what_a_programmatic_check_expects(spec, line, fields, passes):
    spec.criterion("probe", type="programmatic", check=["sh", "-c", line], **fields)
    spec.set({"gates.delivery_gate.max_revisions": 0})
    assert spec.run().outcome == ("met" if passes else "rounds")
    assert [check["passed"] for check in spec.log("programmatic_check")] == [passes]


def test_3_checks_and_context_commands_run_in_the_specs_folder(world, spec):
    spec.criterion("there", type="programmatic", check=["test", "-s", "out/delivery-1.md"], expect="exit_zero")
    spec.set({"goal.context_sources": [{"cmd": ["pwd"]}]})
    assert spec.run().outcome == "met" and f"\n{world.project}\n" in spec.prompts("host")[0]


def test_3_output_is_utf8_whatever_the_locale(world, spec):
    spec.program("host", odd := r"printf 'caf\303\251 \377'")
    spec.criterion("word", type="programmatic", check=["sh", "-c", odd], expect="stdout_contains", contains="café")
    world.cli("run", spec.path, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (spec.workspace / "plan.md").read_bytes().decode() == "café \ufffd\n"


def test_4_the_plan_passes_before_any_delivery_and_each_delivery_is_gated(spec):
    spec.program("critic", f"if [ $n = 2 ]; then {spec.ANEW}; else {spec.PASS}; fi")
    spec.set({"gates.delivery_gate.max_revisions": 0, "loop_control.max_iterations": 3})
    assert spec.run().outcome == "met" and spec.calls == ["host", "critic"] * 3
    for n, (name, prompt) in enumerate(zip(("plan", "delivery-1", "delivery-2"), spec.prompts("critic"), strict=True)):
        assert f"{name}.md" in prompt and f"text {n + 1}" in prompt
    assert spec.state["iteration"] == 2 and spec.state["final_delivery"] == str(spec.workspace / "delivery-2.md")


@pytest.mark.parametrize("edit", ["Weeds.", None])
def test_4_a_plan_that_changes_after_it_passed_goes_back_to_its_gate(world, spec, edit):
    spec.set({"loop_control.human_checkpoints": ["after_plan"]})
    assert spec.run("no").outcome == "blocked"
    world.write("out/plan.md", edit) if edit else (spec.workspace / "plan.md").unlink()
    assert spec.run("yes").outcome == "met" and (edit or "text 2") in spec.prompts("critic")[1]
    assert "judge of plan.md" in spec.prompts("critic")[1]


def test_4_so_does_one_that_changes_while_a_person_is_asked(world, spec):
    spec.set({"loop_control.human_checkpoints": ["after_plan"]})
    exit = world.run(spec.path, listen=lambda question: world.write("out/plan.md", "Weeds.") and "yes")
    assert (exit.outcome, spec.calls) == ("yielded", ["host", "critic"])


def test_4_programs_and_people_are_heard_in_every_round_and_both_must_pass_with_the_judge(spec):
    spec.criterion("probe", type="programmatic", check=spec.program("probe", "[ $n != 1 ]"), expect="exit_zero")
    spec.criterion("taste", type="human", prompt="Would you eat it?")
    spec.program("critic", f"if [ $n = 2 ]; then {spec.ANEW}; else {spec.PASS}; fi")
    spec.set({"gates.delivery_gate.max_revisions": 5})
    assert spec.run("pass", "More beans.", "pass", "yes").outcome == "met"
    assert spec.calls[2:] == ["host", "probe"] * 2 + ["host", "probe", "critic"] * 2
    assert len(spec.asked) == 4 and "out/delivery-1.md: Would you eat it?" in spec.asked[0]
    assert "More beans." in spec.prompts("host")[3]


def test_4_only_the_verdict_source_evaluates_judge_criteria(spec):
    spec.reviewer(role="judge")
    assert spec.run().outcome == "met" and "peer" not in spec.calls
    assert all("rows: No row is bare." in prompt for prompt in spec.prompts("critic"))


@pytest.mark.parametrize("gate", [{"verdict_policy": "fixed_passes"}, {"verdict_source": "human"}])
def test_4_a_judge_criterion_that_nobody_evaluates_is_not_skipped_in_silence(world, spec, gate):
    spec.set({f"gates.plan_gate.{key}": value for key, value in gate.items()})
    spec.run("yes")
    (warning,) = spec.state["warnings"]
    assert '`gates.plan_gate.criteria` names "rows", which is not evaluated' in warning
    assert Notice(warning) in world.seen(Notice)


def test_4_a_human_verdict_source_is_an_approval(spec):
    spec.set({"gates.plan_gate.verdict_source": "human"})
    assert spec.run("no", "pass").outcome == "met"
    assert (spec.calls, len(spec.asked)) == (["host", "host", "host", "critic"], 2)


def test_4_fixed_passes_run_in_full_and_are_neither_failures_nor_a_stall(world, spec):
    spec.reviewer()
    spec.program("host", "echo same")
    spec.set({**FIXED, "gates.plan_gate.max_revisions": 3, "loop_control.no_progress.max_stalled_iterations": 1})
    assert spec.run().outcome == "met" and spec.calls[:-2] == ["host", "peer"] * 4
    assert [f"Remark {n}." in spec.prompts("host")[n] for n in (1, 2, 3)] == [True] * 3
    assert spec.log("gate_blocked") == spec.log("no_progress_detected") == []
    assert "None." in spec.read("review-plan_gate-1.md") and "Nothing failed" in world.seen(Judged)[1].reason


def test_4_fixed_passes_do_not_pass_a_failing_check(spec):
    spec.set(FIXED)
    spec.criterion("probe", "plan", type="programmatic", check=spec.program("probe", "[ $n = 1 ]"), expect="exit_zero")
    assert spec.run().outcome == "rounds" and "delivery-1.md" not in spec.files


@pytest.mark.parametrize(
    ("answer", "passed", "flawed"),
    [
        ('{"verdict": "pass"}', True, False),
        ('My view {sic}:\n```json\n{"verdict": "pass", "notes": "a ``` b"}\n```\nBye.', True, False),
        ('{"verdict": "revise", "blocking_issues": "One."}', False, False),
        ('{"verdict": "revise", "quoted": {"verdict": "pass"}}', False, False),
        *((answer, False, True) for answer in ("", "pass", '"pass"', "{}", '{"verdict": "PASS!"}', '{"verdict": []}')),
        ('[{"verdict": "pass"}]', False, True),
        ('{"quoted": {"verdict": "pass"}, "verdict": "rev', False, True),
        ('The file says {"verdict": "pass"}, but I say {"verdict": "revise"}', False, True),
        ('{"verdict": "revise"} although the file says {"verdict": "pass"}', False, True),
    ],
)
def test_4_reading_a_judge(answer, passed, flawed):
    ruling = ruling_from(answer)
    assert (ruling.passed, bool(ruling.flaw)) == (passed, flawed)


def test_4_an_unreadable_verdict_is_a_revision_with_a_warning(spec):
    spec.program("critic", f"if [ $n = 1 ]; then echo Splendid, pass; else {spec.PASS}; fi")
    assert spec.run().outcome == "met" and spec.log("judge_verdict")[0]["verdict"] == "revise"
    assert "counts as revise" in spec.state["warnings"][0] and "Splendid" in spec.read("review-plan_gate-1.md")


def test_4_a_failed_round_is_reviewed_and_revised_up_to_max_revisions(spec):
    spec.program("critic", spec.ANEW)
    spec.set({"gates.plan_gate.max_revisions": 2})
    assert spec.run().outcome == "rounds" and spec.calls == ["host", "critic"] * 3
    assert [f"Flaw {n}." in spec.read(f"review-plan_gate-{n}.md") for n in (1, 2, 3)] == [True] * 3
    assert all(part in spec.prompts("host")[2] for part in ("Revise the artifact", "text 2", "Flaw 2."))
    assert spec.ending == ("failed", "plan_gate_max_revisions_reached")


def test_5_max_iterations_bounds_the_deliveries_also_across_runs(spec):
    spec.program("critic", f"if [ $n = 1 ]; then {spec.PASS}; else {spec.ANEW}; fi")
    spec.set({"loop_control.max_iterations": 2})
    assert [spec.run(max_rounds=2).outcome for _ in range(4)] == ["yielded", "yielded", "rounds", "rounds"]
    assert spec.calls == ["host", "critic"] * 5 and spec.ending == ("failed", "max_iterations_reached")
    assert (spec.read("delivery-1.md"), spec.read("delivery-2.md")) == ("text 3\n", "text 5\n")


def test_5_the_wall_clock_adds_up_across_runs_and_stops_the_next_step(spec):
    spec.program("host", "sleep 0.6; echo text")
    assert spec.run(max_rounds=1).outcome == "yielded" and spec.state["wall_clock_used_sec"] >= 0.6
    spec.set({"loop_control.budget.wall_clock_min": 0.5 / 60})
    assert spec.run().outcome == "budget" and spec.calls == ["host", "critic"]
    assert spec.ending == ("failed", "wall_clock_budget_exceeded")


def test_5_the_wall_clock_cuts_a_step_short(spec):
    spec.program("host", "sleep 600")
    spec.set({"loop_control.budget.wall_clock_min": 1 / 60})
    assert spec.run().outcome == "budget" and "plan.md" not in spec.files


def test_5_dollars_and_tokens_are_not_claimed_to_be_enforced(spec):
    spec.set({"loop_control.budget": {"usd": 0.000001, "tokens": 1}})
    exit = spec.run()
    assert (exit.outcome, exit.usd) == ("met", None)
    assert [warning.split(":")[0] for warning in spec.state["warnings"]] == [
        f"`loop_control.budget.{key}` is not enforced" for key in ("usd", "tokens")
    ]


@pytest.mark.parametrize("patience", [1, 3])
def test_5_the_same_failure_stops_the_whole_run_although_the_text_changes(spec, patience):
    spec.program("critic", f"if [ $n = 1 ]; then {spec.PASS}; else {spec.ALIKE}; fi")
    spec.set({"loop_control": {"max_iterations": 9, "no_progress": {"max_stalled_iterations": patience}}})
    assert spec.run().outcome == "stalled" and spec.calls.count("critic") == 1 + patience
    assert (
        spec.ending == ("failed", "no_progress_detected") and spec.log("no_progress_detected")[0]["count"] == patience
    )


def test_5_failures_that_are_not_in_a_row_are_no_stall_even_in_an_ignored_workspace(world, spec):
    world.write(".gitignore", "out/")
    spec.program("critic", f"if [ $n = 3 ]; then {spec.ANEW}; else {spec.ALIKE}; fi")
    spec.set({"gates.plan_gate.max_revisions": 4, "loop_control.no_progress.max_stalled_iterations": 3})
    assert spec.run().outcome == "rounds"


def test_5_a_person_may_override_a_stall(spec):
    spec.program("critic", spec.ALIKE)
    spec.set({"gates.plan_gate.max_revisions": 9, "loop_control.no_progress.action": "human_checkpoint"})
    assert spec.run("continue", "no").outcome == "stalled"
    assert (spec.calls.count("critic"), len(spec.asked), len(spec.log("no_progress_override"))) == (4, 2, 1)


@pytest.mark.parametrize(
    ("name", "code", "status"), [("host", 3, "failed"), ("critic", 3, "failed"), ("host", 75, "blocked")]
)
def test_5_a_model_that_fails_leaves_a_terminal_state(spec, name, code, status):
    spec.program(name, f"echo overloaded >&2; exit {code}")
    assert spec.run().outcome != "met"
    assert spec.state["status"] == status and "overloaded" in spec.state["reason"]


@pytest.mark.parametrize(("number", "ending"), [(9, ("failed", "killed")), (signal.SIGTERM, ("blocked", "cancelled"))])
def test_5_a_killed_run_does_not_leave_running_behind_and_the_next_resumes(world, spec, number, ending):
    spec.program("host", '[ $n != 2 ] || sleep 600; echo "text $n"')
    with world.start("run", spec.path) as run:
        until(lambda: spec.calls.count("host") == 2)
        assert spec.state["status"] == "running"
        os.kill(run.pid, number)
    until(lambda: spec.state["status"] != "running")
    assert spec.ending == ending and spec.log()[-1]["event"] == "stop"
    assert spec.run().outcome == "met" and spec.calls == ["host", "critic", "host", "host", "critic"]


@pytest.mark.parametrize(
    ("changes", "asks"),
    [
        ({}, False),
        (REMOTE, True),
        ({"council_by_id.critic.local": None, "council_by_id.critic.cli": "ollama"}, True),
        ({**REMOTE, **egress({"to": "another", "consent": "granted"})}, True),
        ({**REMOTE, **egress({"consent": "granted"}, {"consent": "required"})}, True),
        ({**REMOTE, **egress({"consent": "granted"}, {"consent": "granted"})}, False),
    ],
)
def test_6_who_needs_consent(spec, changes, asks):
    spec.set(changes)
    assert (spec.run().outcome, len(spec.asked), "critic" in spec.calls) == (
        ("blocked", 1, False) if asks else ("met", 0, True)
    )


def test_6_consent_is_asked_once_and_recorded(spec):
    spec.set({**REMOTE, **egress({"sends": ["sketches"], "redact": ["*.pem"]})})
    assert spec.run("yes", max_rounds=1).outcome == "yielded" and spec.run().outcome == "met"
    record = spec.state["consent"]["critic"]
    assert datetime.fromisoformat(record["granted_at"]).tzinfo and "sketches" in record["sends"][0]
    assert record["redact"] == [".env", ".env.*", "secrets/**", "**/*.key", "*.pem"]


@pytest.mark.parametrize("typed", ["", "no\n", "pass\n"])
def test_6_refusal_blocks_the_run_even_for_a_mere_reviewer(world, spec, typed):
    spec.reviewer(local=False)
    world.cli("run", spec.path, input=typed, code=6)
    assert (spec.ending, spec.calls) == (("blocked", "consent_refused:peer"), ["host"])


def test_6_the_redact_comes_first_and_its_warning_is_in_the_question(world, spec):
    world.write("secrets/gate", SECRET)
    spec.program("host", "cat secrets/gate")
    spec.set(REMOTE)
    spec.run("no")
    assert "Warning: Content of secrets/gate was taken out of the prompt for critic." in spec.asked[0]
    assert SECRET not in spec.asked[0]


@pytest.mark.parametrize(
    "name", [".env", "app/.env", ".env.example", "secrets/a", "app/secrets/b/c", "x/y.key", "vault/a/b", "a/vault/b"]
)
def test_7_a_flagged_file_is_never_read_into_a_prompt(world, spec, name):
    world.write(name, "pin 1\npin 2")
    (world.project / "alias").symlink_to(name)
    flags = {"privacy.egress": [{"to": "another", "redact": ["vault/*"]}]} if "vault" in name else {}
    spec.set({"goal.context_sources": [{"file": name}, {"file": "alias"}], **flags})
    assert spec.run().outcome == "met"
    assert spec.prompts("host")[0].count("[redacted]") == 2 and "pin " not in spec.prompts("host")[0]
    assert [line["status"] for line in spec.log("context")] == ["redacted"] * 2


@pytest.mark.parametrize(
    ("content", "leak"),
    [
        ("ab\ncd\nef\n", "ab\ncd\nef"),
        (f"one\r\n  {SECRET}\r\nthree\r\nfour\r\n", SECRET),
        ("# otter hut\nA=1\nB=2\nC=3\n", "# otter hut"),
        ("A=1\nAPI_TOKEN=otterhutkey\n", "otterhutkey"),
    ],
)
def test_7_every_prompt_is_redacted_of_whole_files_lines_and_values(world, spec, content, leak):
    (world.project / ".env.local").write_bytes(content.encode())
    world.write("../leak", f"<{leak}>")
    spec.reviewer()
    spec.program("host", "cat ../leak")
    assert spec.run().outcome == "met" and leak in spec.read("plan.md")
    for prompt in (spec.prompts("host")[1], *spec.prompts("peer"), *spec.prompts("critic")):
        assert "<[secret:.env.local]>" in prompt and leak not in prompt
    assert leak not in spec.read("run-log.md") + spec.read("state.json")


def test_7_a_catch_names_every_source_and_the_destination(world, spec):
    world.write("secrets/a", f"{SECRET}\n")
    world.write("secrets/b", f"other words\n{SECRET}\n")
    world.write("secrets/c", "nothing of this leaks\n")
    spec.program("host", "cat secrets/a")
    spec.set({"goal.context_sources": [{"cmd": ["cat", "secrets/a"]}]})
    spec.run()
    places = ["the output of `cat secrets/a`, for the host", "the prompt for critic", "the prompt for host"]
    assert spec.state["warnings"] == [f"Content of secrets/a, secrets/b was taken out of {to}." for to in places]
    caught = [(line["sources"], line["destination"]) for line in spec.log("redaction_applied")]
    assert caught == [(["secrets/a", "secrets/b"], to) for to in places]
    assert SECRET not in "".join(spec.prompts("host")) + spec.read("context.md")


def test_7_a_file_that_is_flagged_in_mid_run_is_redacted_from_check_output_too(spec):
    line = f"echo {SECRET} > new.key; cat new.key; exit 1"
    spec.criterion("probe", "plan", type="programmatic", check=spec.program("probe", line), expect="exit_zero")
    spec.run()
    assert "[secret:new.key]" in spec.prompts("host")[1]
    assert SECRET not in spec.prompts("host")[1] + spec.read("review-plan_gate-1.md")


@pytest.mark.parametrize(
    ("content", "why"),
    [(b"x" * 1_000_001, "larger"), (b"\xff\xfe\x00", "not UTF-8"), ("abcd".encode("utf-16-le"), "not UTF-8")],
    ids=["large", "binary", "utf-16"],
)
def test_7_a_file_that_cannot_be_redacted_is_a_reported_blind_spot(world, spec, content, why):
    (world.project / "odd.key").write_bytes(content)
    assert spec.run().outcome == "met"
    (warning,), (line,) = spec.state["warnings"], spec.log("redaction_unscrubbable")
    assert "odd.key" in warning and why in warning and line["source"] == "odd.key"


def test_8_the_state_file_has_its_fields(spec):
    spec.program("host", "sleep 0.1; echo text")
    spec.run()
    state = spec.state
    assert [state[key] for key in ("status", "iteration", "consent", "warnings")] == ["passed", 1, {}, []]
    assert 0.2 <= state["wall_clock_used_sec"] <= spec.snapshot.attempt.seconds + 0.1
    assert datetime.fromisoformat(state["started_at"]) <= datetime.fromisoformat(state["updated_at"])


def test_8_the_log_records_each_kind_of_step_and_only_grows(world, spec):
    world.write("notes.txt", "Clay soil.")
    spec.criterion("probe", type="programmatic", check=["true"], expect="exit_zero")
    spec.program("critic", f"if [ $n = 1 ]; then {spec.PASS}; else {spec.ALIKE}; fi")
    spec.set({"goal.context_sources": [{"file": "notes.txt"}, {"cmd": ["true"]}]})
    spec.run(max_rounds=1)
    before = spec.read("run-log.md")
    spec.run()
    assert spec.read("run-log.md").startswith(before)
    assert {line["event"] for line in spec.log()} >= {
        *("run_start", "context", "context_cmd", "host_start", "host_done", "judge_verdict", "gate_start"),
        *("gate_passed", "gate_blocked", "revision", "no_progress_detected", "stop", "programmatic_check"),
    }
    assert [line["failure"] for line in spec.log("stop")] == ["yielded", "no_progress_detected"]
    assert all(line["reason"] for line in spec.log("stop"))


@pytest.mark.parametrize(("critic", "outcome"), [("PASS", "met"), ("ANEW", "rounds"), ("ALIKE", "stalled")])
def test_9_exit_zero_means_that_every_gate_passed(world, spec, critic, outcome):
    spec.program("critic", f"if [ $n = 1 ]; then {spec.PASS}; else {getattr(spec, critic)}; fi")
    result = world.cli("run", spec.path, "--json", code=EXIT_CODES[outcome])
    assert json.loads(result.stdout.splitlines()[-1])["outcome"] == outcome
    assert (spec.state["status"] == "passed") == (result.returncode == 0)
