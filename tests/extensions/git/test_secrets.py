"""Whatever a run redacts from its log also stays out of git and out of the pull request."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import support
from loopcron.engine.runner import run_file
from loopcron.events import Judged
from loopcron.util.stop import Stop
from support.api import steps, use, verdict
from support.repos import BRANCH

SECRET = "Zx12345678abQ"
TOKEN = f"ghp_{SECRET}0123456789"
KINDS = {
    "an option's value": {"options": ["--api-key", SECRET]},
    "a password in an address": {"options": [f"https://me:{SECRET}@db.invalid/"]},
    "an alert address": {"tables": f"[notify]\nurls = ['json://127.0.0.1:9/{SECRET}']"},
    "an alert's variable": {"tables": "[notify]\nurls = ['$HOOK']", "env": {"HOOK": f"json://127.0.0.1:9/{SECRET}"}},
    "a token in the goal": {"secret": TOKEN},
}


def write_loop(world, work, check="test -f done", *, secret=SECRET, options=(), tables="", env=None, git="pr = true"):
    """The goal, the worker's note and the check's output all hold the secret. `work` has it as $S."""
    world.env |= env or {}
    judge = "" if "[mcp." in tables else "verify = false"  # a server is only for a model
    world.write(world.home / "value", secret)
    worker = ["sh", "-c", f"S=$(cat $HOME/value); echo I used $S; echo x > done; {work}", "sh", *options]
    world.loop(
        f"goal = 'Go on with {secret} as before'\nchecks = ['cat $HOME/value; {check}']\n{judge}\n"
        f"limits.rounds = 1\n[execute]\ncommand = {json.dumps(worker)}\n[git]\nbranch = '{BRANCH}'\n{git}\n{tables}"
    )


def stored(world):
    """Every file, folder and commit that git has, on a branch or not."""
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.check_output(argv, cwd=world.project, env=world.env).decode(errors="replace")


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_stays_out_of_commits_the_shelf_and_the_pull_request(world, repos, github, kind):
    assert_kept_out(world, repos, github, **KINDS[kind])


@pytest.mark.parametrize("kind", ["header", "variable"])
def test_an_mcp_server_s_secret_stays_out_too(world, repos, github, api, kind):
    api.judge = steps(use("glob", pattern="done"), verdict(True, f"It used {SECRET}."))
    argv = [sys.executable, str(Path(support.__file__).with_name("mcp_server.py")), str(world.root / "log")]
    table = "[mcp.shop]\nexecute = []\nverify = ['variable']\n"
    if kind == "variable":
        table += f"command = {json.dumps(argv)}\nenv = ['SHOP']"
        assert_kept_out(world, repos, github, tables=table, env={"SHOP": SECRET})
        return
    with subprocess.Popen([*argv, "http"], env={"SHOP": SECRET}, stdout=subprocess.PIPE, text=True) as server:
        try:
            table += f"url = '{server.stdout.readline().strip()}'\nheaders.Authorization = 'Bearer {SECRET}'"
            assert_kept_out(world, repos, github, tables=table)
        finally:
            server.kill()


def assert_kept_out(world, repos, github, **source):
    write_loop(world, "test -f $HOME/careful || echo $S > config", **source)
    exit = world.run()
    assert exit.outcome == "blocked" and "config holds a secret" in exit.reason and SECRET not in str(world.events)
    (world.home / "careful").touch()
    assert world.run(fresh=True).outcome == "met" and repos.offered == repos.files(repos.shelf[0]) == ["done"]
    assert "Last verdict" in repos.git("log", "-1", repos.shelf[0])
    (pull,) = github.pulls
    assert pull["title"].startswith("Go on with [secret:") and "I used [secret:" in pull["body"]
    assert SECRET not in stored(world) + str(pull)


@pytest.mark.parametrize("work", ["touch key-$S.txt", "mkdir $S; touch $S/file", "ln -s $S link"])
@pytest.mark.parametrize(("check", "outcome"), [("test -f done", "blocked"), ("false", "rounds")])
def test_a_secret_in_a_name_or_a_link_is_neither_committed_nor_shelved(world, repos, work, check, outcome):
    write_loop(world, work, check, options=["--api-key", SECRET], git="")
    assert world.run().outcome == outcome and bool(repos.shelf) == (outcome == "rounds")
    assert SECRET not in stored(world) + str(world.events)


def test_a_name_that_was_committed_before_does_not_hold_up_an_edit(world, repos):
    repos.publish({SECRET: "one\n"})
    write_loop(world, "echo two >> $S", options=["--api-key", SECRET], git="")
    assert world.run().outcome == "met" and repos.files() == [SECRET, "done"]


def test_a_secret_that_the_user_replaces_during_the_run_is_still_kept_out(world, repos):
    write_loop(world, "echo $S > config", "test -f $HOME/edited", options=["--api-key", SECRET], git="")

    def edit(event):
        if isinstance(event, Judged) and event.round == 1:
            world.write("loop.toml", world.read("loop.toml").replace(SECRET, "New123456789"))
            (world.home / "edited").touch()

    exit = run_file(world.path, world.state, world.env, stop=Stop(), emit=edit)
    assert exit.outcome == "blocked" and SECRET not in stored(world)


@pytest.mark.parametrize("before", ["", "word " * 11], ids=["whole", "where the title is cut"])
def test_a_value_from_a_hidden_file_of_the_checkout_stays_out_of_titles(world, repos, github, before):
    world.write(".env", f"API_KEY={SECRET}\n")
    write_loop(world, "true")
    world.write("loop.toml", world.read("loop.toml").replace("Go on with ", f"Go with {before}"))
    assert world.run().outcome == "met"
    assert SECRET[:6] not in stored(world) + str(github.pulls)


def test_a_secret_in_a_person_s_commit_message_is_not_copied_to_the_description(world, repos, github):
    write_loop(world, "true", options=["--api-key", SECRET])
    world.run()
    repos.colleague(BRANCH)
    repos.git("commit", "-q", "--allow-empty", "-m", f"Try {SECRET}", cwd=repos.clone)
    repos.git("push", "-q", "origin", BRANCH, cwd=repos.clone)
    assert world.run().outcome == "met"
    assert "Try [secret:" in github.pulls[0]["body"] and SECRET not in str(github.pulls)
