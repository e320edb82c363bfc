"""examples/plan-and-deliver, with the built-in agent and the real Codex."""

import shutil

from loopcron.events import Checked, Voted
from support import ROOT
from support.api import say, steps, use, verdict

SLUG = 'import re\n\ndef slug(title):\n    return "-".join(re.findall(r"\\w+", title.lower()))\n'
TEST = 'from slug import slug\n\ndef test_slug():\n    assert slug("Hello, World") == "hello-world"\n'


def test_a_plan_is_approved_then_built_and_judged_by_two_vendors(world, server, codex, api, sandbox):
    shutil.copytree(ROOT / "examples/plan-and-deliver", world.project, dirs_exist_ok=True)
    api.judge = steps(use("glob", pattern="*"), verdict(True))
    assert world.run(ask=lambda question: False).outcome == "blocked" and not api.requests + server.requests

    asked = []
    api.worker = [use("write", path="plan.md", content="Add slug.py and its test."), say("Planned.")]
    assert world.run(ask=lambda question: not asked.append(question)).outcome == "waiting"
    assert len(asked) == 1 and "OpenAI" in asked[0] and [check.ok for check in world.seen(Checked)] == [False, True]
    assert world.run()[::3] == ("waiting", 0) and not server.requests

    assert "Add slug.py and its test." in world.cli("approve", "--yes").stdout
    build = use("write", path="slug.py", content=SLUG) + use("write", path="test_slug.py", content=TEST)
    api.worker = [build, say("Built."), use("write", path="slug.py", content=f'"""Slugs."""\n{SLUG}'), say("Mended.")]
    server.judge = [codex.verdict(False, "slug.py has no docstring."), codex.verdict(True)]
    assert world.run()[:3:2] == ("met", 2) and [check.ok for check in world.seen(Checked)] == [True, False, True, True]
    votes = [(vote.judge, vote.ok) for vote in world.seen(Voted)]
    assert votes == [("claude", True), ("codex", False), ("claude", True), ("codex", True)]
    assert "no docstring" in api.of("worker")[-1].prompt and {request.key for request in server.requests} == {
        codex.token
    }
