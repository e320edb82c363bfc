import json
import re

import pytest

LOOP = """
goal = 'Ship "it" <b>now</b> ```'
protect = ["tests/**"]
limits = { usd = 2, rounds = 4 }
[[stages]]
name = "plan"
goal = "plan.md exists"
checks = ["grep -q x plan.md | sort", { person = "Right plan?" }]
[[stages]]
name = "end"
agree = "majority"
execute = "Follow the plan with API_TOKEN=9f8e7d6c5b4a. \\u001b[2J"
verify = ["First bar.", "Second bar.", "Third bar."]
"""


@pytest.mark.parametrize("form", [(), ("--mermaid",), ("--markdown",), ("--prompt",), ("--json",)])
def test_every_form_has_the_stages_gates_and_limits_and_no_secret(world, cli, form):
    world.loop(LOOP)
    said = cli("show", *form).output
    for part in ("plan", "grep -q x plan.md", "Right plan?", "Third bar.", "4 rounds", "2.00", "Follow the plan"):
        assert part in said
    assert "9f8e7d6c5b4a" not in said and "\x1b" not in said


def test_text_stays_text_in_mermaid(world, cli):
    world.loop(LOOP)
    said = cli("show", "--mermaid").output
    assert not re.search(r'[`<"]', re.sub(r'\["([^"\n]*)"\]', r"\1", said))
    assert "s1g3 -->|ok| s2g1" in said and "s2g1 --> s2g2" in said and "s2g4 -.->|not yet| s2w" in said


@pytest.mark.parametrize(
    ("schedule", "day", "month"),
    [("weekdays 8am", 2, 44), ("@hourly", 10, 300), ("mondays 7am", 2, 10), ("0 0 15 * *", 2, 2), ("@monthly", 2, 4)],
)
def test_worst_case_spend(world, cli, schedule, day, month):
    world.loop(LOOP)
    worst = json.loads(cli("show", "--json", "--schedule", schedule).stdout)["worst_usd"]
    assert worst == {"run": 2, "day": day, "month": month}


def test_a_programs_cost_is_unknown(world, cli):
    world.chore("true")
    said = cli("show").output
    assert "unknown" in said and "$" not in said
