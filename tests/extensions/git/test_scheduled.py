"""`add`, firings, and kills."""

import json
import shutil

import pytest

from loopcron.state import entries
from loopcron.util.times import HOUR
from support.forks import KILLED, Forks
from support.github import TOKEN
from support.repos import BRANCH
from support.world import FULL, until

ADD = ("add", "0 * * * *", "--until", "forever", "--backend", "crontab")

pytestmark = pytest.mark.durability


def test_add_tries_everything_and_leaves_nothing(world, repos, github):
    repos.loop(check="test -f ignored/tool", git="pr = true\nsetup = ['mkdir ignored; touch ignored/tool']")
    before = repos.picture(), repos.git("for-each-ref"), repos.git("worktree", "list")
    assert "passes" in world.cli(*ADD).stdout
    assert (repos.picture(), repos.git("for-each-ref"), repos.git("worktree", "list")) == before
    assert not repos.pushed and not list(world.tmp.iterdir())


def test_a_token_is_kept_for_git_and_gh_and_given_to_no_tool(world, repos, github):
    repos.loop("env > $HOME/worker; touch done", "env > $HOME/check; test -f done", "pr = true")
    world.now = 1_800_000_000
    world.add("0 * * * *")
    assert entries.variables(world.folder)["GH_TOKEN"] == TOKEN
    assert world.fire(world.now + HOUR).outcome == "met" and github.states == ["OPEN"]
    assert not any(TOKEN in (world.home / name).read_text() for name in ("worker", "check"))
    assert "its worktree stay" in world.cli("remove", world.entry.id).stdout and repos.worktree.is_dir()


@pytest.mark.parametrize("needs_agent", ["upload-pack", "receive-pack"])
def test_add_finds_that_a_firing_would_lack_the_ssh_agent(world, repos, needs_agent):
    denied = "echo 'git@host: Permission denied (publickey).' >&2; exit 255"
    repos.over_ssh(f'case "$last" in *{needs_agent}*) test -n "$SSH_AUTH_SOCK" || {{ {denied}; }};; esac')
    world.env["SSH_AUTH_SOCK"] = str(world.root / "agent")
    repos.loop()
    said = world.cli(*ADD, code=6).stderr
    assert "Permission denied (publickey)" in said and "no SSH agent" in said and not world.table
    assert world.run().outcome == "met"


def test_modal_is_refused_with_the_reason(world, repos):
    repos.loop()
    assert "Neither travels to Modal" in world.cli(*ADD[:-1], "modal", "--dry-run", code=1).stderr


def test_a_standing_entry_tries_its_push_again_without_new_work(world, repos, capsys):
    repos.loop()
    hook, world.now = repos.refuse_pushes(), 1_800_000_000
    world.add("0 9 * * *")
    assert world.fire(world.now + HOUR).outcome == "blocked" and "no pushes today" in capsys.readouterr().out
    hook.unlink()
    assert world.fire(world.now + HOUR).outcome == "met" and repos.rounds == 1 and repos.pushed == repos.local


@pytest.mark.parametrize("fixed", [True, False])
def test_a_settled_entry_waits_a_few_wakes_for_its_push(world, repos, capsys, fixed):
    repos.loop(check=f"echo >> {world.root}/checks; test -f done")
    hook, world.now = repos.refuse_pushes(), 1_800_000_000
    world.add("0 9 * * *", "settled")
    assert "not delivered" in world.fire(world.now + HOUR).reason
    world.fire(world.now + HOUR)
    assert world.table and not world.entry.ended
    if fixed:
        hook.unlink()
    for _ in range(72):
        if not world.entry.ended:
            world.fire(world.now + HOUR)
    assert not world.table and (repos.pushed == repos.local) == fixed and repos.files() == ["done"]
    assert (repos.rounds, len(world.lines(world.root / "checks"))) == (1, 2)
    assert fixed or "no pushes today" in capsys.readouterr().out


def test_a_settled_entry_ends_once_a_run_by_hand_has_made_its_push(world, repos, capsys):
    repos.loop()
    hook = repos.refuse_pushes()
    world.now = 1_800_000_000
    world.add("0 9 * * *", "settled")
    world.fire(world.now + HOUR)
    assert [(line["to"], line["sent"]) for line in world.history("alert")] == [("git.remote", False)]
    hook.unlink()
    assert world.run().outcome == "met" and repos.pushed
    world.fire(world.now + HOUR)
    assert not world.table and "not pushed" not in capsys.readouterr().out


def test_a_kill_at_any_step_ends_in_one_commit_and_one_pull_request(world, repos, github):
    """By default every fifth step from the commit on; `make soak` tries them all."""
    repos.loop("touch done", git="pr = true")
    parts = world.home, repos.remote
    for part in parts:
        shutil.copytree(part, f"{part}.start", symlinks=True)

    def killed_at(step):
        for part in parts:
            shutil.rmtree(part)
            shutil.copytree(f"{part}.start", part, symlinks=True)
        (world.root / "rounds").unlink(missing_ok=True)
        github.pulls.clear()
        return forks.start(world, "run", kill_at=step).wait() == KILLED

    with Forks() as forks:
        low, high = 1, 256
        while high - low > 1:
            low, high = (middle, high) if killed_at(middle := (low + high) // 2) else (low, middle)
        assert low < 255
        reached = set()
        for step in range(low, 0, -1 if FULL else -5):
            assert killed_at(step)
            record = json.loads(path.read_text()) if (path := world.folder / "git.json").exists() else {}
            reached.add((bool(record.get("tip")), bool(repos.local), bool(repos.pushed), bool(github.pulls)))
            worked = repos.rounds
            until(lambda: not list(world.project.glob(".git/**/*.lock")))
            assert world.run().outcome == "met", step
            assert repos.offered == ["done"] and repos.there("rev-list", "--count", f"main..{BRANCH}") == "1", step
            assert github.states == ["OPEN"] and repos.local == repos.pushed and repos.rounds == max(worked, 1), step
            assert not repos.shelf and len(repos.git("worktree", "list").splitlines()) == 2, step
            if not FULL and not record.get("tip"):
                break
    assert len(reached) >= (5 if FULL else 4)
