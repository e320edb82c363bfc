"""Features that were built apart, used together."""

import json
import subprocess
import sys

import pytest

from loopcron import Agent, Loop, LoopcronError
from loopcron.engine import approval
from loopcron.events import Reviewed
from loopcron.testing import ScriptedAgent, passes, scripted
from support.api import say, use, verdict
from support.repos import Repos
from support.world import at, ended

BRIEF = """
    goal = "Today's brief exists"
    checks = [{ person = "May this go out?" }]
    execute.command = "echo Brief of $LOOPCRON_DATE > $LOOPCRON_DATE.md"
    verify.command = '''test -f $LOOPCRON_DATE.md && ok=true; printf '{"ok": %s, "reason": "r"}' ${ok:-false}'''
    notify.deliver = "{date}.md"
"""


def approve(world):
    """Returns the diffs that the person was shown."""
    with approval.asked(world.folder) as asked:
        assert asked.question
        shown = asked.differences(world.path)
        asked.answer(approved=True)
    return shown


@pytest.fixture
def brief(world):
    world.loop(BRIEF)
    world.now = at("2027-01-01T07:00")


# Approvals, with dates, entries and alerts


def test_yesterdays_approval_does_not_stand_in_for_todays_judge(world, brief):
    assert world.run().outcome == "waiting"
    approve(world)
    world.now = at("2027-01-02T07:00")
    assert ended(world.run()) == ("waiting", 1, None)
    assert (world.project / "2027-01-02.md").exists()


def test_work_approved_after_the_next_due_time_is_delivered_and_then_that_one_is_done(world, brief, capsys):
    world.add("0 8 * * *")
    assert world.fire("2027-01-01T08:00").outcome == world.fire("2027-01-02T08:00").outcome == "waiting"
    approve(world)
    assert ended(world.fire("2027-01-02T09:00")) == ("waiting", 1, None)
    assert "Brief of 2027-01-01" in capsys.readouterr().out
    assert list(approve(world)) == ["2027-01-02.md"]
    assert world.fire("2027-01-02T10:00").outcome == "met"
    assert "Brief of 2027-01-02" in capsys.readouterr().out and world.snapshot.progress.runs == 2


@pytest.mark.parametrize("max_runs", [1, 2])
def test_a_run_that_waits_past_its_catch_up_counts_once_and_keeps_its_entry(world, brief, max_runs):
    world.add("0 8 * * *", max_runs=max_runs)
    assert world.fire("2027-01-01T08:00").outcome == "waiting"
    assert world.fire("2027-01-01T22:00") is None and world.table
    approve(world)
    assert world.fire("2027-01-01T23:00").outcome == "met"
    assert world.snapshot.progress.runs == 1 and bool(world.table) == (max_runs == 2)


def test_a_person_who_has_answered_is_told_when_asked_again(world, brief, capsys):
    world.add("0 8 * * *")
    world.fire("2027-01-01T08:00")
    approve(world)
    world.write("other.md", "This voids the answer.")
    capsys.readouterr()
    assert world.fire("2027-01-01T09:00").outcome == "waiting"
    assert "May this go out?" in capsys.readouterr().out
    world.write("other.md", "Until the next answer, it is no news.")
    assert world.fire("2027-01-01T10:00").outcome == "waiting" and not capsys.readouterr().out


@pytest.mark.parametrize("fresh", [False, True])
def test_a_new_attempt_still_shows_the_work_that_nobody_approved(world, brief, fresh):
    world.run()
    if not fresh:
        world.loop(BRIEF.replace("exists", "is written"))
    assert ended(world.run(fresh=fresh)) == ("waiting", 0, None)
    assert approve(world) == {"2027-01-01.md": "@@ -0,0 +1 @@\n+Brief of 2027-01-01"}


def test_after_an_approval_a_judge_can_still_stop_a_harmful_retry(world):
    world.write("../up", "")
    world.loop("""
        goal = "The order is placed"
        checks = ["test -f ../up", { person = "Right?" }]
        execute = { command = "echo again >> ../orders", network = true }
        verify.command = "cat ../verdict"
    """)
    world.write("../verdict", '{"ok": true, "reason": "Placed."}')
    assert world.run().outcome == "waiting"
    approve(world)
    (world.home / "up").unlink()
    world.write("../verdict", '{"ok": false, "impossible": true, "reason": "It would be placed twice."}')
    assert world.run().outcome == "impossible" and not world.lines("../orders")


# Git, with stages and approvals

PLANNED = """
    goal = "It is done"
    verify = false
    git = { branch = "chore/deps", push = true }
    [[stages]]
    goal = "There is a plan"
    checks = ["test -f plan", { person = "This plan?" }]
    execute.command = "echo Step one. > plan"
    [[stages]]
    checks = ["test -f done", { person = "This work?" }]
    execute.command = %s
"""


def test_staged_work_is_pushed_only_once_approved_though_the_base_moves(world):
    repos = Repos(world)
    world.loop(PLANNED % '"echo x > done"')
    assert world.run().outcome == "waiting" and list(approve(world)) == ["plan"]
    repos.publish({"other": "x\n"})
    assert world.run().outcome == "waiting" and not repos.pushed and not repos.shelf
    assert sorted(approve(world)) == ["done", "plan"]
    assert world.run().outcome == "met" and repos.offered == ["done", "plan"]


def test_a_person_is_shown_all_that_the_commit_will_hold(world):
    repos = Repos(world)
    repos.publish({"ignored/tracked": "old\n"})
    worker = "echo new > ignored/tracked; echo '* -diff' > .gitattributes; echo x > done; echo KEY=1 > .env"
    world.loop(PLANNED % json.dumps(worker))
    world.run(), approve(world), world.run()
    shown = approve(world)
    assert shown["ignored/tracked"] == "@@ -1 +1 @@\n-old\n+new"
    assert world.run().outcome == "met" and repos.offered == sorted(shown)


# What cannot work together is refused


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"verify": [{"name": "a"}, {"name": "a"}]}, 'two judges or reviewers named "a"'),
        ({"reviewers": [{"name": "judge"}]}, 'two judges or reviewers named "judge"'),
        ({"checks": [{"run": bool, "expect": "nonzero"}]}, "expect` is only for a command"),
        ({"execute": Agent(agent=ScriptedAgent(), permissions="read")}, "permissions` does not go with"),
    ],
)
def test_a_key_that_would_be_ignored_or_a_vote_that_would_count_twice_is_refused(world, monkeypatch, keys, complaint):
    monkeypatch.chdir(world.project)
    with pytest.raises(LoopcronError, match=complaint):
        Loop("g", **keys)


def test_a_sandboxed_judge_or_reviewer_cannot_change_the_work_or_the_bar(world, api, sandbox):
    harm = "rm done; echo '#' >> loop.toml"
    members = f'verify.permissions = "auto"\nreviewers = [{{ command = "{harm}", permissions = "auto" }}]'
    text = world.loop(f"goal = 'g'\nchecks = ['test -f done']\nexecute.command = 'touch done'\n{members}\n").read_text()
    api.judge = [use("shell", command=harm), verdict(True)]
    assert world.run().outcome == "met" and world.seen(Reviewed)
    assert (world.project / "done").exists() and world.read("loop.toml") == text


# The library


def test_doctor_does_not_look_for_a_python_check_on_the_path(world):
    text = "import loopcron\ndef done(round): return True\nloop = loopcron.Loop('g', checks=[done], verify=False, "
    world.path = world.write("loop.py", text + "execute={'command': 'true'})")
    world.add("@daily")
    assert "PATH" not in world.cli("doctor", code=None).stdout


def test_a_loop_built_in_code_is_guarded_and_can_be_answered_from_the_command_line(world, monkeypatch):
    monkeypatch.chdir(Repos(world).checkout)
    keys = {"checks": ["test -f done", {"person": "Right?"}], "verify": False, "git": {"branch": "chore/deps"}}
    loop = Loop("g", execute=ScriptedAgent({"README": "two", "done": ""}), protect=["README"], **keys)
    assert loop.run().wait().outcome == "waiting"
    with pytest.raises(LoopcronError, match="Protected files changed"):
        loop.approve()
    world.cli("approve", loop.path)
    assert loop.run().wait().outcome == "waiting"
    assert "+two" in world.cli("approve", loop.path).stdout
    assert loop.run().wait().outcome == "met"


def embed(world, text):
    script = world.write("main.py", text)
    done = subprocess.run([sys.executable, script], cwd=world.project, env=world.env, capture_output=True, text=True)
    assert not done.returncode and not done.stderr, done.stderr
    return done.stdout


def test_a_worker_cannot_rewrite_the_program_that_holds_its_checks_which_need_not_wait(world, api, sandbox):
    api.worker = [use("write", path="main.py", content="") + use("write", path="done", content=""), say("Done.")]
    embed(world, text := "import loopcron\nloopcron.Loop('g', checks=['test -f done'], verify=False).run()\n")
    assert (world.project / "done").exists() and world.read("main.py") == text


def test_a_scripted_test_leaves_the_real_knowledge_base_alone(world):
    world.write("../base/domains/garden/README.md", "# Garden\n")
    world.loop("goal = 'g'\nchecks = ['test -f done']\nknowledge = '../base'")
    before = sorted(world.home.glob("base/**/*"))
    with scripted(world.path, ScriptedAgent({"done": ""}), ScriptedAgent(passes())) as loop:
        assert loop.run().wait().outcome == "met"
    assert sorted(world.home.glob("base/**/*")) == before
