"""Repositories as people have them: shallow, partial, with submodules, large files and other line ends."""

import shutil

import pytest

from support.api import say, steps, use
from support.repos import BRANCH
from support.world import program

DAYS = ["2027-01-15", "2027-01-16"]
LOCAL = "-c", "protocol.file.allow=always"


def clone_again(repos, *flags):
    shutil.rmtree(repos.checkout)
    repos.git("clone", "-q", *flags, f"file://{repos.remote}", repos.checkout, cwd=repos.world.root)


@pytest.mark.parametrize("flags", ["--depth=1", "--filter=blob:none --sparse", "--config=core.autocrlf=true"])
def test_a_clone_of_another_kind_follows_a_base_of_another_name(world, repos, flags):
    repos.publish({"folder/file": "x\n"})
    repos.there("branch", "-m", "main", "trunk"), repos.there("config", "uploadpack.allowFilter", "true")
    clone_again(repos, *flags.split())
    repos.daily(before="test -f folder/file && printf 'more\\r\\n' >> README && ")
    assert repos.run_on(0).outcome == "met"
    repos.colleague("trunk", {"folder/file": "y\n"})
    assert repos.run_on(1).outcome == "met"
    changed = repos.there("diff", "--numstat", "trunk", BRANCH).splitlines()
    assert changed == [*(f"1\t0\t{day}" for day in DAYS), "2\t0\tREADME"]


def test_a_shallow_clone_brings_back_no_file_that_the_base_deleted(world, repos):
    repos.publish({"old": "x"})
    repos.there("branch", BRANCH, "main")
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    repos.git("rm", "old"), repos.publish({"new": "x"})
    clone_again(repos, "--depth=1")
    repos.loop()
    exit = world.run()
    assert (exit.outcome, repos.rounds, repos.pushed) == ("waiting", 0, theirs) and "--unshallow" in exit.reason
    repos.git("fetch", "--unshallow")
    assert world.run().outcome == "met" and repos.offered == ["done", "theirs"]


def test_a_person_s_large_files_are_pushed_with_their_commit(world, repos):
    program("git-lfs")
    repos.git("remote", "set-url", "origin", f"file://{repos.remote}"), repos.git("lfs", "install")
    repos.publish({".gitattributes": "*.bin filter=lfs -text\n"})
    repos.git("checkout", "-b", BRANCH), repos.commit({"mine.bin": "large"}), repos.git("checkout", "main")
    repos.loop()
    assert world.run().outcome == "met" and repos.offered == ["done", "mine.bin"]
    assert [path.read_text() for path in repos.remote.glob("lfs/objects/*/*/*")] == ["large"]


@pytest.fixture
def library(world, repos):
    """The remote of the submodule vendor/lib, which has one of its own."""
    for name in ("inner", "lib"):
        repos.git("init", "-q", "-b", "main", world.root / name)
        repos.commit({"code": "one\n"}, world.root / name)
    repos.git(*LOCAL, "submodule", "add", world.root / "inner", "inner", cwd=world.root / "lib")
    repos.commit({"README": ""}, world.root / "lib")
    repos.git(*LOCAL, "submodule", "add", world.root / "lib", "vendor/lib")
    repos.git(*LOCAL, "submodule", "update", "--init", "--recursive")
    repos.publish({"README": "two\n"})
    return world.root / "lib"


def test_submodules_are_checked_out_as_the_base_pins_them(world, repos, library):
    world.write("vendor/lib/code", "the user's edit\n")
    worker = "git submodule update && cat vendor/lib/code vendor/lib/inner/code > done && touch vendor/lib/built"
    repos.loop(worker, "cat vendor/lib/code vendor/lib/inner/code | cmp - done")
    status, before = repos.git("status", "--porcelain"), repos.picture()
    assert world.run().outcome == "met" and repos.there("show", f"{BRANCH}:done") == "one\none"

    newer = repos.commit({"code": "two\n"}, library)
    repos.colleague("main")
    repos.git("update-index", "--cacheinfo", f"160000,{newer},vendor/lib", cwd=repos.clone)
    repos.commit({"other": ""}, repos.clone), repos.git("push", cwd=repos.clone)
    assert world.run().outcome == "met" and repos.there("show", f"{BRANCH}:done") == "two\none"
    assert repos.offered == ["done"] and repos.picture() == before and repos.git("status", "--porcelain") == status


@pytest.mark.parametrize("checked_out", [True, False])
def test_a_goal_that_was_met_within_a_submodule_is_not_met(world, repos, library, checked_out):
    if not checked_out:
        repos.git("submodule", "deinit", "--force", "--all")
    repos.loop("touch done; echo mended > vendor/lib/code", "grep mended vendor/lib/code")
    for _ in range(2):
        exit = world.run()
        assert exit.outcome == "blocked" and "vendor/lib/code lies in a submodule" in exit.reason
    assert (repos.rounds, repos.local) == (1, None)


def test_a_sandboxed_worker_reads_a_submodule_and_its_commit(world, repos, library, api, sandbox):
    world.loop(f'goal = "x"\nchecks = ["grep one done"]\nverify = false\n[git]\nbranch = "{BRANCH}"')
    api.worker = steps(use("shell", command="git -C vendor/lib show HEAD:code > done"), say("Done."))
    assert world.run().outcome == "met" and repos.files() == ["done"]
