"""Loading specs, good and bad."""

import subprocess
import sys
import time

import pytest

from loopcron import config
from loopcron.errors import LoopcronError

YAML = """
    version: 1
    meta: {created: 2026-03-01}
    goal:
      statement: >
        Lay out a
        vegetable bed.
      context_sources:
      verification:
        - {id: there, type: programmatic, check: "test -s 'loop-workspace/delivery-1.md'", expect: exit_zero}
    host: {cli: sh, invoke: bin/host}
    council:
      - {id: critic, role: judge, cli: ollama, invoke: [bin/critic]}
    gates:
      plan_gate: &gate
        members: [critic]
        verdict_policy: revise_until_clean
        verdict_source: critic
      delivery_gate:
        <<: *gate
        criteria: [there]
    loop_control:
      max_iterations: 2
"""


def test_yaml_is_scheduled_and_runs_with_the_compilers_defaults(world, spec):
    loop = config.load(path := world.write("loop.yaml", YAML))
    assert (loop.name, loop.goal, loop.limits.time, loop.warnings) == ("project", "Lay out a vegetable bed.", 1800, ())
    assert loop.stages[1].checks[0].run == ("test", "-s", "loop-workspace/delivery-1.md")
    world.add("@hourly", path=path)
    assert world.fire(time.time() + 3600, path).outcome == "met"
    assert world.read("loop-workspace/delivery-1.md") == "text 2\n"
    assert config.load(world.write("loop.yaml", YAML + "      budget: {wall_clock_min: null}")).limits.time is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "`version` must be 1"),
        ({"goal": "Dig."}, "`goal` must be a mapping"),
        ({"host.invoke": "bin/host; reboot"}, "`host.invoke` must be a list"),
        ({"host.invoke": ["sleep", 5]}, "`host.invoke` must be a list"),
        ({"host.timeout_sec": "5m"}, "`host.timeout_sec` must be a whole number"),
        ({"goal.context_sources": [{"file": "a"}, {}]}, "`goal.context_sources[1].file` or `cmd`"),
        ({"council_by_id.critic.local": "false"}, "`council_by_id.critic.local` must be true or false"),
        ({"council_by_id.critic.role": "reviewer"}, '`gates.plan_gate.verdict_source` is "critic", but'),
        ({"gates.plan_gate.criteria": ["row"]}, '`gates.plan_gate.criteria` names "row", which the spec does not'),
        ({"gates.plan_gate.max_revisions": -1}, "`gates.plan_gate.max_revisions` must be a whole number, 0 or more"),
        ({"gates.plan_gate.verdict_policy": "fixed"}, 'Did you mean "fixed_passes"?'),
        (
            {"criteria_by_id.rows": {"type": "programmatic", "check": ["ls"], "expect": "stdout_contains"}},
            "`criteria_by_id.rows.contains` is missing",
        ),
        ({"loop_control.max_iterations": True}, "`loop_control.max_iterations` must be"),
        ({"loop_control.budget.wall_clock_min": float("nan")}, "`loop_control.budget.wall_clock_min` must be"),
        ({"privacy.egress": [{"redact": "*.pem"}]}, "`privacy.egress[0].redact` must be a list"),
        ({"observability.run_log": "../notes.md"}, "`observability.run_log` leads to"),
        ({"observability.state_file": "plan.md"}, "`observability.state_file` is plan.md"),
        ({"workspace.dir": "bin/host"}, "which is not a folder"),
        ({"loopcron.notify.urls": "ntfy://a"}, "`loopcron.notify.urls` must be a list"),
        ({"loopcron.limits": {}}, "`loopcron.limits` is not a known key"),
    ],
)
def test_a_bad_spec_is_refused_with_the_path_of_its_field(world, spec, changes, cause):
    spec.set(changes)
    with pytest.raises(LoopcronError) as refusal:
        spec.run()
    assert cause in str(refusal.value) and not (spec.workspace.exists() or world.state.exists())


def bomb(merging):
    holder = "{{<<: [{}]}}" if merging else "[{}]"
    levels = (f"a{n}: &a{n} " + holder.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12))
    return "version: 1\na0: &a0 {k: v}\n" + "\n".join(levels)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("loop.yaml", bomb(False), "its aliases stand for"),
        ("loop.yaml", bomb(True), "its aliases stand for"),
        ("loop.yaml", "version: &a [*a]", "refers to itself"),
        ("loop.yaml", "version: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("loop.yaml", "version: !!bool maybe", "not valid YAML"),
        ("loop.yaml", "version: 1\n\tgoal: x", "on line 2"),
        ("loop.yaml", "version: 1\nmeta: 2026-13-45", "not valid YAML"),
        ("loop.yml", "#" * 1_000_001, "is larger than"),
        ("loop.yaml", "", "not a looper spec"),
        ("loop.json", "[" * 100_000, "nested too deeply"),
        ("loop.json", '{"version": 1,}', "not valid JSON"),
        ("package.json", '{"name": "x"}', "not a looper spec"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_spec(world, name, text, cause):
    with pytest.raises(LoopcronError, match=cause):
        config.load(world.write(name, text))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"privacy.egress": [{"redacts": []}]}, "`privacy.egress[0].redacts` is not a key of looper's"),
        ({"gates.plan_gate.max_revision": 3}, 'Did you mean "max_revisions"?'),
        ({"criteria_by_id.spare": {"type": "judge", "rubric": "r"}}, "`criteria_by_id.spare.id` is in no gate"),
        ({"execution.isolation": "sandbox"}, "the programs run as you"),
        ({"loop_control.human_checkpoints": ["before lunch"]}, '"before lunch"'),
        ({"goal.statement": "Plant {{CROP}}."}, "{{CROP}} should be filled in"),
    ],
)
def test_what_will_not_be_done_is_said(spec, changes, warning):
    spec.set(changes)
    (said,) = config.load(spec.path).warnings
    assert warning in said


def test_a_folder_with_only_a_spec_says_how_to_run_it(world, spec):
    with pytest.raises(LoopcronError, match=r"such as loop\.resolved\.json"):
        config.load(world.path)


@pytest.mark.parametrize(("name", "unused"), [("loop.toml", "loopcron.compat.looper"), ("loop.resolved.json", "yaml")])
def test_a_run_imports_only_the_format_that_it_has(world, spec, name, unused):
    world.chore("touch done")
    code = f"import sys; from loopcron import cli; cli.main(['run', {name!r}]); print({unused!r} in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=world.project, env=world.env, text=True)
    assert "\nmet (" in said and said.endswith("False\n")
