"""The branch, its base, its remote and the people who share them."""

import pytest

from loopcron.events import Checked, Notice
from support.repos import BRANCH

DAYS = ["2027-01-15", "2027-01-16", "2027-01-17"]


def contains(repos, commit, ancestor):
    return repos.git("merge-base", "--is-ancestor", ancestor, commit, check=False) is not None


def test_the_base_is_merged_in_and_checked_before_the_branch_moves(world, repos):
    repos.loop("touch done", "test -f done -a ! -f broken", extra="[limits]\nrounds = 1")
    world.run()
    first, base = repos.pushed, repos.colleague("main", {"other": "x"})
    before = repos.picture()
    assert world.run().outcome == "met" and repos.rounds == 1 and repos.picture() == before
    assert repos.there("log", "-1", "--format=%P", BRANCH) == f"{first} {base}"
    merged = repos.pushed
    assert world.run().outcome == "met" and repos.pushed == merged
    repos.colleague("main", {"broken": "x"})
    assert world.run().outcome == "rounds" and repos.pushed == repos.local == merged


def test_the_user_s_unpushed_commits_are_never_published(world, repos):
    repos.commit({"private": "x"})
    repos.loop()
    assert world.run().outcome == "met" and repos.offered == ["done"]


@pytest.mark.parametrize("remote", ["none", "unused", "offline", "reached"])
def test_without_push_it_starts_from_the_newer_base(world, repos, remote):
    repos.loop(git="remote = false" if remote == "unused" else "")
    base = repos.colleague("main", {"new": "x"}) if remote == "reached" else repos.commit({"new": "x"})
    if remote == "none":
        repos.git("remote", "remove", "origin")
    elif remote != "reached":
        repos.git("remote", "set-url", "origin", "http://127.0.0.1:9/app.git")
    assert world.run().outcome == "met" and repos.git("rev-parse", f"{BRANCH}^") == base and not repos.pushed
    assert any("did not get through" in notice.text for notice in world.seen(Notice)) == (remote == "offline")


def test_another_base_can_be_named(world, repos):
    repos.there("branch", "release", "main")
    base = repos.colleague("release", {"release": "x"})
    repos.loop(git="push = true\nbase = 'release'")
    assert world.run().outcome == "met" and repos.there("rev-parse", f"{BRANCH}^") == base


def test_people_s_commits_here_and_on_the_remote_are_kept(world, repos):
    repos.daily()
    repos.run_on(0)
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    repos.git("checkout", "-q", BRANCH)
    mine = repos.commit({"mine": "x"})
    repos.git("checkout", "-q", "main")
    assert repos.run_on(1).outcome == "met" and repos.offered == [*DAYS[:2], "mine", "theirs"]
    assert contains(repos, repos.pushed, theirs) and contains(repos, repos.pushed, mine) and repos.local == repos.pushed


def test_a_push_made_during_the_round_is_taken_in_and_checked(world, repos):
    repos.daily()
    repos.run_on(0)
    repos.colleague(BRANCH)
    theirs = repos.commit({"theirs": "x"}, repos.clone)
    repos.daily(before=f"git -C {repos.clone} push -q; ")
    assert repos.run_on(1).outcome == "met" and repos.rounds == 2
    assert repos.offered == [*DAYS[:2], "theirs"] and contains(repos, repos.pushed, theirs)
    assert [check.ok for check in world.seen(Checked)] == [False, True, True]


def test_a_branch_that_the_user_has_checked_out_is_left_where_it_is(world, repos):
    repos.daily(git="")
    repos.run_on(0)
    repos.git("checkout", "-q", BRANCH)
    before, first = repos.picture(), repos.local
    exit = repos.run_on(1)
    assert exit.outcome == "met" and (repos.picture(), repos.local) == (before, first)
    assert repos.files(exit.reason.partition("`git merge --ff-only ")[2][:10]) == DAYS[:2]
    mine = repos.commit({"mine": "x"})
    repos.git("checkout", "-q", "main")
    assert repos.run_on(1).outcome == "met" and repos.rounds == 2
    assert repos.files() == [*DAYS[:2], "mine"] and contains(repos, BRANCH, mine)


def test_a_branch_in_the_middle_of_a_rebase_is_left_too(world, repos):
    repos.daily()
    repos.run_on(0)
    first = repos.local
    repos.git("rebase", "--exec", "false", "main", BRANCH, check=False)
    assert repos.run_on(1).outcome == "met" and repos.local == first and repos.offered == DAYS[:2]


@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("how", ["merge", "squash", "rebase"])
def test_after_a_merge_the_branch_starts_from_its_base(world, repos, how, delete):
    repos.daily()
    repos.run_on(0)
    repos.merge(how, delete=delete)
    stale = repos.pushed
    assert repos.run_on(0).outcome == "met" and (repos.rounds, repos.pushed) == (1, stale)
    repos.colleague("main", {DAYS[0]: "edited since"})
    assert repos.run_on(1).outcome == "met" and repos.offered == [DAYS[1]] and not repos.shelf
    assert repos.there("rev-parse", f"{BRANCH}^") == repos.there("rev-parse", "main")


def test_a_commit_that_a_person_took_off_does_not_come_back(world, repos):
    repos.daily()
    repos.run_on(0), repos.run_on(1)
    unwanted = repos.pushed
    repos.there("update-ref", f"refs/heads/{BRANCH}", f"{BRANCH}^")
    assert repos.run_on(2).outcome == "met" and repos.offered == [DAYS[0], DAYS[2]]
    assert repos.git("rev-parse", *repos.shelf) == unwanted


def test_deleting_the_local_branch_starts_it_over_where_nothing_is_pushed(world, repos):
    repos.daily(git="")
    repos.run_on(0)
    repos.git("branch", "-D", BRANCH)
    assert repos.run_on(1).outcome == "met" and repos.files() == [DAYS[1]] and repos.files(*repos.shelf) == [DAYS[0]]


def test_a_commit_taken_off_the_base_does_not_come_back(world, repos):
    repos.publish({"mistake": "x"})
    repos.loop()
    world.run()
    repos.there("update-ref", "refs/heads/main", "main^")
    assert world.run().outcome == "met" and repos.rounds == 1 and repos.offered == ["done"]


def test_a_person_s_commits_on_a_rewritten_base_wait_to_be_rebased(world, repos):
    mistake = repos.publish({"mistake": "x"})
    repos.loop()
    world.run()
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    repos.there("update-ref", "refs/heads/main", "main^")
    exit = world.run()
    assert (exit.outcome, repos.pushed) == ("waiting", theirs)
    repos.git(*exit.reason.split("`")[1].split()[1:], cwd=repos.clone)
    repos.git("push", "--force", cwd=repos.clone)
    assert world.run().outcome == "met" and repos.rounds == 1 and repos.offered == ["done", "theirs"]
    assert not contains(repos, repos.pushed, mistake)


@pytest.mark.parametrize(("where", "other"), [("git", "chore"), ("there", "chore"), ("git", f"{BRANCH}/a/b")])
def test_a_name_that_git_cannot_keep_beside_another_buys_no_work(world, repos, where, other):
    getattr(repos, where)("branch", other, "main")
    repos.loop()
    exit = world.run()
    assert (exit.outcome, repos.rounds) == ("blocked", 0) and f'has a branch "{other}"' in exit.reason


def test_its_own_work_is_shelved_and_redone_after_a_conflict(world, repos):
    repos.loop("echo done >> README", "grep done README")
    world.run()
    old = repos.pushed
    repos.colleague("main", {"README": "two\n"})
    exit = world.run()
    assert exit.outcome == "met" and "conflicts with newer commits in README" in exit.reason
    assert repos.there("show", f"{BRANCH}:README") == "two\ndone" and repos.git("rev-parse", *repos.shelf) == old


def test_a_conflict_waits_for_a_person_who_has_commits_on_the_branch(world, repos):
    repos.loop("echo done >> README", "grep done README")
    world.run()
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    repos.colleague("main", {"README": "two\n"})
    exit = world.run()
    assert (exit.outcome, repos.rounds, repos.pushed) == ("waiting", 1, theirs) and "in README" in exit.reason
    repos.colleague(BRANCH)
    repos.git("merge", "-q", "-X", "ours", "-m", "Settle it", "origin/main", cwd=repos.clone)
    repos.git("push", "-q", cwd=repos.clone)
    assert world.run().outcome == "met" and repos.rounds == 1 and repos.local == repos.pushed


def test_a_branch_that_was_there_first_is_a_person_s(world, repos):
    repos.there("branch", BRANCH, "main")
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    repos.loop()
    assert world.run().outcome == "met" and repos.there("rev-parse", f"{BRANCH}^") == theirs


def test_a_rejected_push_is_no_success_and_loses_nothing(world, repos):
    repos.loop()
    hook = repos.refuse_pushes()
    for _ in range(2):
        exit = world.run()
        assert exit.outcome == "blocked" and "no pushes today" in exit.reason and repos.files() == ["done"]
    commit = repos.local
    hook.unlink()
    assert world.run().outcome == "met" and (repos.rounds, repos.pushed) == (1, commit)


@pytest.mark.parametrize("how", [("-D", BRANCH), ("-f", BRANCH, f"{BRANCH}^")])
def test_a_commit_that_the_remote_will_never_take_can_be_dropped_here(world, repos, how):
    repos.daily()
    repos.run_on(0)
    hook = repos.refuse_pushes()
    assert repos.run_on(1).outcome == "blocked"
    hook.unlink(), repos.git("branch", *how)
    assert repos.run_on(2).outcome == "met" and repos.offered == [DAYS[0], DAYS[2]]
    assert repos.files(*repos.shelf) == DAYS[:2]


def test_offline_it_buys_nothing(world, repos):
    repos.loop()
    repos.git("remote", "set-url", "origin", "http://user:hunter2hunter2@127.0.0.1:9/app.git")
    exit = world.run()
    assert (exit.outcome, repos.rounds) == ("deferred", 0) and "hunter2" not in exit.reason
