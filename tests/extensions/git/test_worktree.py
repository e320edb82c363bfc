"""Where a [git] loop works, what it commits, and what becomes of work that fails."""

import shutil
import subprocess
import sys

import pytest

from loopcron import Loop, config
from loopcron.errors import LoopcronError
from loopcron.events import Notice
from loopcron.extensions.git import shelf
from support.api import say, steps, use, verdict
from support.repos import BRANCH
from support.world import program

FAILS = "echo $LOOPCRON_ROUND >> tries"


def test_passed_work_is_committed_and_the_checkout_is_untouched(world, repos):
    repos.loop("test $(cat README) = one && echo x > done && rm README && echo Did it.")
    world.write("README", "staged\n")
    repos.git("add", "README")
    world.write("README", "unstaged\n")
    world.write("untracked", "mine\n")
    before = repos.picture()
    exit = world.run()
    assert exit.outcome == "met" and f"Committed 2 files to {BRANCH} as {repos.local[:10]}" in exit.reason
    assert repos.picture() == before
    assert repos.offered == ["README", "done"] and repos.pushed == repos.local
    message = repos.git("log", "-1", "--format=%an%n%B", BRANCH)
    assert message.startswith("Tester\nIt is done\n\nVerdict: 1 check passed.\n\nThe worker's note: Did it.\n")
    assert repos.git("log", "-1", "--format=%(trailers:key=Loopcron-Run,valueonly)", BRANCH) == "1"


def test_a_goal_that_holds_makes_no_commit_even_if_a_check_writes(world, repos):
    repos.loop(check="date +%N > coverage.xml", git="push = true\nsetup = ['touch built']")
    assert [world.run().outcome for _ in range(2)] == ["met", "met"]
    assert (repos.rounds, repos.local, repos.pushed, repos.shelf) == (0, None, None, [])


def test_a_worker_s_own_commits_and_staging_count_for_nothing(world, repos):
    repos.loop("echo x > done; echo A=b > .env; git add -A; git commit -qm mine; rm .git; git init -q")
    assert world.run().outcome == "met"
    assert repos.git("log", "--format=%s", f"main..{BRANCH}") == "It is done" and repos.files() == ["done"]


def test_odd_names_links_modes_and_files_that_become_folders(world, repos):
    repos.publish({"folder/old": "x", "was-file": "x"})
    repos.loop(
        "rm -r folder was-file; ln -s README folder; mkdir was-file; touch was-file/new done ./-n ':(top)*' 'a\nb' "
        "\"$(printf 'caf\\351')\"; chmod +x README"
    )
    assert world.run().outcome == "met"
    assert repos.git("status", "--porcelain", cwd=repos.worktree) == "" and len(repos.files()) == 10


def test_hidden_files_caches_and_nested_repositories_are_not_committed(world, repos):
    repos.publish({".env.example": "A=1\n"})
    repos.loop(
        "mkdir secrets __pycache__ ignored; git init -q nested; touch done .env a.key secrets/a private.txt "
        "__pycache__/a.pyc ignored/a nested/a; echo B=2 > .env.example",
        top="redact = ['private.txt']",
    )
    exit = world.run()
    assert repos.offered == ["done"] and "Not committed, being hidden or another repository: .env" in exit.reason
    assert world.run().outcome == "met" and not repos.shelf


@pytest.mark.parametrize("source", ["$MY_TOKEN", "$(sed -n s/API_KEY=//p $HOME/project/.env)"])
def test_a_secret_in_the_work_is_neither_committed_nor_shelved(world, repos, source):
    world.env["MY_TOKEN"] = "tok-0123456789abcdef"
    world.write(".env", "API_KEY=key-0123456789abcdef\nNODE_ENV=development\n")
    repos.loop(f"echo NODE_ENV=development > done; echo {source}; test -f $HOME/careful || echo key: {source} > config")
    for _ in range(2):
        exit = world.run()
        assert exit.outcome == "blocked" and "config holds a secret" in exit.reason and "0123456789" not in exit.reason
    assert (repos.rounds, repos.local) == (1, None)
    (world.home / "careful").touch()
    assert world.run(fresh=True).outcome == "met" and repos.offered == ["done"]
    assert repos.shelf and repos.git("show", f"{repos.shelf[0]}:done")
    stored = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=world.project)
    assert b"NODE_ENV" in stored and b"0123456789abcdef" not in stored


def test_a_secret_that_the_file_already_had_does_not_hold_up_other_edits(world, repos):
    world.env["MY_TOKEN"] = "tok-0123456789abcdef"
    repos.publish({"config": "tok-0123456789abcdef\n"})
    repos.loop("touch done; echo more >> config")
    assert world.run().outcome == "met" and repos.offered == ["config", "done"]


def test_loopcron_s_git_runs_nothing_that_a_worker_wrote(world, repos):
    """The user's settings name programs in the tree, as husky's and many filters' do."""
    ran = world.root / "ran"
    repos.publish({"sub/file": "x"})
    repos.git("update-index", "--add", "--cacheinfo", f"160000,{repos.git('rev-parse', 'HEAD')},module")
    repos.publish({"README": "two\n"})
    hooks = "pre-commit post-commit post-checkout pre-push post-index-change reference-transaction"
    repos.loop(
        f"mkdir -p hooks; printf '#!/bin/sh\\necho $0 >> {ran}\\ncat\\n' > tool; chmod +x tool; cp tool git; "
        f"for name in {hooks}; do cp tool hooks/$name; done; echo 'README merge=mine diff=mine' > .gitattributes; "
        "echo 'sub/* filter=mine' >> .gitattributes; touch sub/file done; echo ours > README; "
        "env -i /usr/bin/git init -q module; "
        "env -i /usr/bin/git -C module config core.fsmonitor $PWD/tool",
        top="may_change = ['hooks/**']",
    )
    tool = repos.worktree / "tool"
    settings = {"core.hooksPath": repos.worktree / "hooks", "core.fsmonitor": tool, "merge.mine.driver": tool}
    settings |= {f"filter.mine.{name}": tool for name in ("clean", "smudge")} | {"diff.mine.textconv": tool}
    world.write(world.root / "settings", "")
    for key, value in settings.items():
        repos.git("config", "--file", world.root / "settings", key, value)
    plain = world.env.copy()
    armed = plain | {"GIT_CONFIG_SYSTEM": str(world.root / "settings"), "PATH": f".:{repos.worktree}:{plain['PATH']}"}
    repos.there("config", "core.hooksPath", "hooks")  # a real remote would not share this machine's settings
    world.env = armed
    assert world.run().outcome == "met"
    world.env = plain
    repos.publish({"README": "theirs\n", "sub/file": "y", ".gitattributes": "README merge=mine\n"})
    world.env = armed
    assert world.run().outcome == "met" and repos.rounds == 2
    world.env = plain
    assert not ran.exists() and "hooks/pre-push" in repos.offered


def test_a_file_that_needs_a_filter_is_never_committed_without_it(world, repos):
    repos.git("config", "filter.crypt.clean", "tr a-z b-za")
    repos.publish({".gitattributes": "done filter=crypt\n"})
    repos.loop()
    exit = world.run()
    assert exit.outcome == "blocked" and "done needs a git filter" in exit.reason and not repos.local


def test_failed_work_is_shelved_and_the_next_attempt_starts_clean(world, repos):
    worker = f"test -e tries -o -e ignored && touch {world.root}/dirty; mkdir ignored; {FAILS}; cat > $HOME/prompt"
    repos.loop(worker, extra="[limits]\nrounds = 1")
    world.now = 1_800_000_000
    world.add("0 * * * *")
    exit = world.fire(world.now + 3600)
    name = repos.shelf[0].removeprefix("refs/")
    assert exit.outcome == "rounds" and f"`git show {name}`" in exit.reason and repos.files(name) == ["tries"]
    assert "Last verdict: `test -f done` failed" in repos.git("show", name)
    assert world.fire(world.now + 3600).outcome == "rounds" and repos.rounds == 2
    assert not (world.root / "dirty").exists() and f"git show {name}" in (world.home / "prompt").read_text()
    assert (repos.local, repos.pushed, len(repos.shelf)) == (None, None, 1)


def test_the_shelf_keeps_only_the_latest(world, repos, monkeypatch):
    monkeypatch.setattr(shelf, "KEPT", 2)
    repos.loop("date +%N > tries", extra="[limits]\nrounds = 1")
    for _ in range(4):
        world.run(fresh=True)
    assert [name.rpartition("/")[2] for name in repos.shelf] == ["3", "4"]


def test_a_resumed_attempt_keeps_its_work_and_so_does_a_raised_limit(world, repos):
    check = "test $(wc -l < tries) = 3"
    repos.loop(FAILS, check, extra="[limits]\nrounds = 2")
    assert world.run(max_rounds=1).outcome == "yielded" and not repos.shelf
    base = repos.publish({"other": "x"})
    assert world.run().outcome == "rounds"
    repos.loop(FAILS, check, extra="[limits]\nrounds = 3")
    assert world.run().outcome == "met" and repos.git("show", f"{BRANCH}:tries") == "1\n2\n3"
    assert world.run().outcome == "met" and repos.there("merge-base", "main", BRANCH) == base and repos.rounds == 3


def test_a_goal_fixed_by_hand_settles_although_the_allowance_is_gone(world, repos):
    repos.loop(FAILS, extra="[limits]\nrounds = 1")
    assert world.run().outcome == "rounds"
    repos.colleague("main", {"done": ""})
    assert world.run().outcome == "met" and (repos.rounds, repos.pushed) == (1, None)


def test_setup_runs_for_new_files_only_and_what_it_makes_is_not_committed(world, repos):
    setup = f"setup = ['echo >> {world.root}/setups; mkdir -p ignored; touch ignored/tool built; echo >> README']"
    repos.loop(check="test -f ignored/tool -a -f done", git=f"push = true\n{setup}")
    assert [world.run().outcome for _ in range(4)] == ["met"] * 4 and repos.offered == ["done"]
    assert len(world.lines(world.root / "setups")) == 2  # before the work, and for the commit
    repos.colleague("main", {"requirements.txt": "new\n"})
    assert world.run().outcome == "met" and len(world.lines(world.root / "setups")) == 3 and not repos.shelf


@pytest.mark.parametrize(
    ("setup", "outcome", "said"),
    [
        ("'echo no index; exit 3'", "blocked", "failed (exit 3), so no work was bought. no index"),
        ("'exit 75'", "deferred", "tried later"),
        ("{ run = 'sleep 30', timeout = '1s' }", "blocked", "timed out after 1s"),
        ("'echo true > check.sh'", "blocked", "changed check.sh, which the gate depends on"),
    ],
)
def test_a_setup_that_goes_wrong_buys_no_work(world, repos, setup, outcome, said):
    repos.publish({"check.sh": "test -f done"})
    repos.loop(check="sh check.sh", git=f"setup = [{setup}]")
    exit = world.run()
    assert (exit.outcome, repos.rounds) == (outcome, 0) and said in exit.reason
    repos.loop(check="sh check.sh", git="")
    assert world.run().outcome == "met" and repos.files() == ["done"]


def test_setup_is_sandboxed_with_the_network_and_keeps_its_writes(world, repos, api, sandbox):
    (world.home / "private").write_text("x")
    reach = f"import socket; socket.create_connection(('127.0.0.1', {api.url.rpartition(':')[2]}))"
    repos.publish({"reach.py": reach})
    world.loop(f"""
        goal = "Ready"
        checks = ["test -f ready"]
        verify = false
        [git]
        branch = "{BRANCH}"
        setup = ["! test -e ~/private", "! test -e {world.path}", "python reach.py", "touch ready"]
    """)
    assert world.run().outcome == "met"
    world.env["LOOPCRON_SANDBOX"] = "none"
    repos.publish({"README": "two\n"})
    assert "would run a model's code unconfined" in world.run().reason


def test_a_sandboxed_worker_in_a_subfolder_reads_history_and_cannot_move_the_bar(world, repos, api, sandbox):
    loop = (
        f'goal = {{ file = "goal.md" }}\nchecks = ["sh check.sh"]\nprotect = ["tests/**"]\n[git]\nbranch = "{BRANCH}"'
    )
    bar = {"loop.toml": loop, "goal.md": "It is done", "check.sh": "test -f done", "tests/a": "a"}
    repos.publish({f"app/{name}": text for name, text in bar.items()})
    world.path = world.project / "app/loop.toml"
    attempts = [use("write", path=name, content="true") for name in bar]
    attempts += [use("shell", command=f"echo true > {name} || echo is protected") for name in bar]
    api.worker = steps(sum(attempts, use("shell", command="git log --format=%s; touch done")), say("Done."))
    api.judge = steps(use("shell", command="git status --short"), verdict(True, "done is there."))
    assert world.run().outcome == "met"
    log, *refusals = api.of("worker")[-1].results
    assert "Edit README" in log and len(refusals) == 8 and all("is protected" in said for said in refusals)
    assert "?? done" in api.of("judge")[-1].results[0]
    assert repos.files() == ["app/done"] and "Verdict: done is there." in repos.git("log", "-1", BRANCH)


@pytest.mark.parametrize("name", ["loop.toml", "check.sh", "tests/new"])
def test_an_unconfined_worker_that_changes_a_copy_of_the_bar_commits_nothing(world, repos, name):
    repos.publish({"check.sh": "test -f done", "tests/old": ""})
    repos.loop(f"touch done; echo true > {name}", "sh check.sh", top="protect = ['tests/**']")
    for _ in range(2):
        exit = world.run()
        assert exit.outcome == "waiting" and name in exit.reason and not repos.local


def test_a_check_script_that_was_never_committed_is_not_left_to_the_worker(world, repos):
    world.write("check.sh", "test -f done")
    repos.loop("echo true > check.sh", "sh check.sh")
    exit = world.run()
    assert (exit.outcome, repos.rounds) == ("blocked", 0) and "Commit it to main and push it" in exit.reason


def test_writable_paths_of_the_checkout_mean_their_copies(world, repos, api, sandbox):
    repos.publish({"app/a": "", "docs/page": "old"})
    head = 'goal = "New"\nchecks = ["grep new ../docs/page"]\nverify = false\nwritable = ["../docs"]'
    world.path = world.write("app/loop.toml", f'{head}\n[git]\nbranch = "{BRANCH}"')
    api.worker = steps(use("shell", command=f"echo new | tee ../docs/page {world.project}/docs/page"), say("Done."))
    assert world.run().outcome == "met" and repos.files() == ["docs/page"] and world.read("docs/page") == "old"


def test_a_hook_s_variables_lead_nothing_to_the_user_s_index(world, repos):
    repos.loop("touch done; git add -A")
    before, plain = repos.picture(), world.env.copy()
    world.env |= {"GIT_DIR": str(world.project / ".git"), "GIT_INDEX_FILE": str(world.project / ".git/index")}
    world.env |= {"GIT_AUTHOR_DATE": "2001-01-01T00:00:00Z", "GIT_AUTHOR_NAME": "Another"}
    assert world.run().outcome == "met"
    world.env = plain
    assert repos.picture() == before and repos.offered == ["done"]
    name, year = repos.git("log", "-1", "--format=%an %ad", "--date=format:%Y", BRANCH).split()
    assert name == "Tester" and year != "2001"


def test_no_identity_and_a_key_that_cannot_sign(world, repos):
    (world.home / ".gitconfig").write_text("[commit]\ngpgSign\n[gpg]\nprogram = false\n")
    repos.loop()
    assert world.run().outcome == "met" and any("unsigned" in notice.text for notice in world.seen(Notice))
    assert repos.git("log", "-1", "--format=%an <%ce>", BRANCH) == "loopcron <loopcron@localhost>"


def test_commits_are_signed_if_the_user_s_are(world, repos):
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", world.root / "key"], check=True)
    for key, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": world.root / "key"}.items():
        repos.git("config", key, value)
    repos.loop()
    assert world.run().outcome == "met" and "BEGIN SSH SIGNATURE" in repos.git("cat-file", "commit", BRANCH)


def test_work_for_a_branch_that_the_loop_no_longer_names_is_shelved(world, repos):
    repos.loop(FAILS, "test $(wc -l < tries) = 2")
    world.run(max_rounds=1)
    repos.branch = "chore/other"
    repos.loop(FAILS, "test $(wc -l < tries) = 2")
    assert world.run().outcome == "met" and repos.offered == ["tries"] and len(repos.shelf) == 1


def test_undo_takes_committed_work_back_with_a_new_commit(world, repos):
    repos.daily()
    repos.run_on(0)
    first = repos.offered
    repos.run_on(1)
    before = repos.pushed
    assert "--run 2` reverts its changes" in world.json("history", "last")["next"]
    assert f"Pushed {BRANCH}" in world.cli("undo").stdout
    assert repos.offered == first and repos.there("rev-parse", f"{BRANCH}^") == before and repos.local == repos.pushed
    assert repos.run_on(0).outcome == "met" and repos.rounds == 2 and not repos.shelf


def test_undo_needs_no_loop_file(world, repos, monkeypatch):
    monkeypatch.chdir(world.project)
    keys = {"checks": ["test -f done"], "verify": False, "execute": {"command": "touch done"}}
    loop = Loop("It is done", name="chore", git={"branch": BRANCH, "push": True}, **keys)
    assert loop.run(environ=world.env).wait().outcome == "met" and repos.offered == ["done"]
    assert f"Pushed {BRANCH}" in world.cli("undo", "chore.loop").stdout and repos.offered == []


def test_undo_of_uncommitted_work_commits_nothing(world, repos):
    repos.loop(FAILS)
    world.run(max_rounds=1), world.run(max_rounds=1)
    world.cli("undo")
    assert (repos.worktree / "tries").read_text() == "1\n" and not repos.local


@pytest.mark.parametrize("lost", ["worktree", "clone", "state"])
def test_it_goes_on_after_losing_its_worktree_its_clone_or_its_state(world, repos, lost):
    repos.daily()
    repos.run_on(0)
    shutil.rmtree({"worktree": repos.worktree, "clone": world.project, "state": world.state}[lost])
    if lost == "clone":
        repos.git("clone", "-q", "--no-local", "--single-branch", repos.remote, world.project, cwd=world.root)
        repos.daily()
    assert repos.run_on(1).outcome == "met" and len(repos.offered) == repos.rounds == 2
    assert len(repos.git("worktree", "list").splitlines()) == 2


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("base = 'main'", "`git.branch` is missing"),
        *((f"branch = '{name}'", "a plain name") for name in ("--force", "a b", "a..b", "a:main", "refs/heads/main")),
        ("branch = 'a'\nbase = 'a'", "its own base"),
        ("branch = 'a'\npr = true\npush = false", "needs the branch to be pushed"),
        ("branch = 'a'\npush = true\nremote = false", "nowhere to push"),
        ("branch = 'a'\nsetup = [{ sandbox = false }]", "`git.setup[1].run` is missing"),
    ],
)
def test_mistakes_in_the_table_are_named(world, table, said):
    with pytest.raises(LoopcronError) as raised:
        config.parse(f"goal = 'x'\n[git]\n{table}", world.path)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("branch = 'main'", "the main branch of origin"),
        ("branch = 'main'\nremote = false", "its own base"),
        ("branch = 'a'\nbase = 'gone'\npush = true", 'origin has no branch "gone"'),
        ("branch = 'a'\nremote = 'fork'", 'has no remote "fork"'),
    ],
)
def test_mistakes_about_the_repository_buy_no_work(world, repos, table, said):
    world.chore("touch $HOME/worked", extra=f"[git]\n{table}")
    assert said in world.run().reason and not (world.home / "worked").exists()


def test_outside_a_checkout_it_says_so(world):
    world.chore("true", extra="[git]\nbranch = 'a'")
    exit = world.run()
    assert exit.outcome == "blocked" and "is in no usable checkout" in exit.reason


def test_a_loop_without_git_imports_none_of_it(world):
    world.chore("touch done")
    argv = [sys.executable, "-X", "importtime", "-m", "loopcron", "run"]
    imports = subprocess.run(argv, cwd=world.project, env=world.env, capture_output=True, text=True, check=True).stderr
    assert "loopcron.engine.rounds" in imports and "loopcron.extensions.git" not in imports
