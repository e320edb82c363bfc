"""A looper spec keeps its consent, its workspace and its progress from one container to the next."""

import json

SPEC = """
    goal: {statement: Lay out a bed.}
    host: {invoke: [sh, -c, "echo host >> calls; echo text"]}
    council:
      - {id: critic, role: judge, invoke: [sh, critic.sh]}
    gates:
      plan_gate: &gate {verdict_policy: revise_until_clean, verdict_source: critic}
      delivery_gate: *gate
    loop_control: {max_iterations: 1}
"""


def test_a_spec_runs_on_modal_and_is_not_bought_twice(world, cloud):
    world.path = world.write("loop.yaml", SPEC)
    world.write("critic.sh", """echo critic >> calls; echo '{"verdict": "pass"}'""")
    cloud.add(world.path, schedule="0 * * * *", due=False, input="yes\n")
    for _ in range(2):
        world.cli("run", "--entry", cloud.id, "--now")
    files = cloud.files()
    assert json.loads(files["loop-workspace/state.json"])["status"] == "passed"
    assert files["calls"].split() == ["host", "critic"] * 2
