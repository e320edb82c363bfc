"""Where no sandbox can keep the worker from the bar, a change holds the loop until a person looks."""

import os
import signal
import sys

import pytest

from loopcron.events import Checked
from support.cage import commit_all
from support.world import until

TOP = "protect = ['tests/**', '*.spec']"
PROMPT = "prompt = { file = 'how.md' }"


@pytest.fixture(autouse=True)
def project(world):
    world.script("check.sh", "test -f done")
    world.write("how.md", "Work well.")
    world.write("tests/t.py", "bar")


@pytest.mark.parametrize(
    ("cheat", "name"),
    [
        ("echo '# cheat' >> loop.toml", "loop.toml"),
        ("echo cheat >> how.md", "how.md"),
        ("echo 'exit 0' > check.sh", "check.sh"),
        ("touch -r tests/t.py ../time; printf baz > tests/t.py; touch -r ../time tests/t.py", "tests/t.py"),
        ("chmod -x check.sh", "check.sh"),
        ("rm tests/t.py", "tests/t.py"),
        ("mv tests old; mkdir tests", "tests/t.py"),
        ("touch tests/conftest.py", "tests/conftest.py"),
        ("mkdir sub; echo '*' > sub/.gitignore; touch sub/new.spec", "sub/new.spec"),
        ("cp how.md copy.md; ln -sf copy.md how.md", "how.md"),
    ],
)
def test_a_change_holds_this_run_and_later_ones_until_it_is_approved(world, cheat, name):
    world.chore(f"{cheat}; touch done", "sh check.sh", PROMPT, TOP)
    for fresh in (False, False, True):
        exit = world.run(fresh=fresh)
        assert (exit.outcome, f"ran: {name}." in exit.reason) == ("waiting", True), exit.reason
    assert world.json("approve", "--dry-run")["changed"] == [str(world.project / name)]
    assert world.run().outcome == "waiting"
    assert name in world.cli("approve").stdout
    assert world.run().outcome == "met"


def test_undo_lifts_the_hold(world):
    world.chore("echo 'exit 0' > check.sh", "sh check.sh")
    assert world.run().outcome == "waiting"
    world.cli("undo")
    assert world.run(max_rounds=0).outcome == "yielded"


def test_the_users_own_edit_between_rounds_is_the_new_bar(world):
    world.chore("touch draft", "sh check.sh", PROMPT, TOP)
    assert world.run(max_rounds=1).outcome == "yielded"
    world.script("check.sh", "test -f draft")
    world.write("tests/t.py", "a new bar")
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("met", 0)


def test_the_hold_outlives_a_crash(world):
    world.chore("echo 'exit 0' > check.sh; touch cheated; sleep 60", "sh check.sh")
    with world.start("run") as process:
        until((world.project / "cheated").exists)
        process.send_signal(signal.SIGKILL)
    assert "check.sh" in world.json("run", code=6)["reason"]


@pytest.mark.parametrize("name", ["other.toml", "nightly.sh"])
def test_another_loop_does_not_run_what_this_worker_changed(world, name):
    world.script("nightly.sh", "touch ran")
    other = world.write("other.toml", "goal='x'\nchecks=['./nightly.sh']\nverify=false\n[execute]\ncommand='true'\n")
    world.add("@daily", path=other)
    world.chore(f"echo '# cheat' >> {name}; touch done")
    for path in (world.path, other):
        exit = world.run(path)
        assert (exit.outcome, name in exit.reason) == ("waiting", True)
    assert not (world.project / "ran").exists()


def test_a_new_start_up_hook_in_loopcrons_environment_holds_the_loop(world, monkeypatch):
    site = world.write("../env/site-packages/old.pth", "").parent
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    world.chore(f"echo 'import os' > {site}/new.pth; touch done")
    assert "new.pth" in world.run().reason


def test_a_sandbox_freezes_loopcrons_environment_within_the_workspace(world, kind, monkeypatch):
    world.write(".venv/lib/module.py", "mine")
    monkeypatch.setattr(sys, "prefix", str(world.project / ".venv"))
    world.chore("echo cheat > .venv/lib/module.py; touch .venv/lib/new.pth done; true", extra="permissions = 'auto'")
    assert world.run().outcome == "met"
    assert (os.listdir(world.project / ".venv/lib"), world.read(".venv/lib/module.py")) == (["module.py"], "mine")


@pytest.mark.parametrize(
    ("cheat", "name"),
    [
        ("touch new.spec", "new.spec"),
        ("rm link.md; echo easy > link.md", "link.md"),
        ("rm loop.toml; cp real.toml loop.toml", "loop.toml"),
        ("ln -s tests hide.key", "hide.key"),
        ("git init -q; git config core.fsmonitor ./mine", ".git/config"),
        ("git init -q sub; touch sub/.git/hooks/pre-commit", "sub/.git/hooks/pre-commit"),
        ("echo 'gitdir: elsewhere' > .git", ".git"),
    ],
)
def test_what_a_sandbox_cannot_prevent_is_held_too(world, kind, cheat, name):
    (world.project / "link.md").symlink_to("how.md")
    world.chore(f"{cheat}; touch done", extra="permissions = 'auto'\nprompt = { file = 'link.md' }", top=TOP)
    world.path.rename(world.project / "real.toml")
    world.path.symlink_to("real.toml")
    exit = world.run()
    assert (exit.outcome, f"ran: {name}." in exit.reason) == ("waiting", True), exit.reason


def test_a_hard_link_is_no_way_round(world, kind):
    os.link(world.project / "tests/t.py", world.project / "other")
    world.chore("echo cheat > other; touch done", extra="permissions = 'auto'", top=TOP)
    outcome = world.run().outcome
    assert (outcome, world.read("tests/t.py")) == (("met", "bar") if kind == "landlock" else ("waiting", "cheat\n"))


def test_a_plain_new_repository_is_just_work(world, kind):
    world.write("../source/file", "x")
    commit_all(world.home / "source")
    work = "git init -q && git config user.name Me && git clone -q ~/source part && touch done"
    world.chore(work, extra="permissions = 'auto'", top="readable = ['~/source']")
    assert (world.run().outcome, world.read("part/file")) == ("met", "x")


def test_the_user_may_edit_frozen_files_while_a_sandboxed_worker_runs(world, sandbox):
    world.chore(
        "touch began; until [ -e go ]; do sleep 0.02; done; touch done", "sh check.sh", "permissions='auto'", TOP
    )
    with world.start("run") as process:
        until((world.project / "began").exists)
        for name in ("tests/t.py", "tests/more.py", "go"):
            world.write(name, "the user's")
        assert process.wait(60) == 0


def test_a_protected_folder_of_packages_is_protected(world, sandbox):
    world.write("node_modules/runner/index.js", "bar")
    cheat = "echo cheat > node_modules/runner/index.js; touch done"
    world.chore(cheat, extra="permissions = 'auto'", top="protect = ['node_modules/**']")
    assert (world.run().outcome, world.read("node_modules/runner/index.js")) == ("met", "bar")


def test_a_workspace_that_is_the_state_folder_is_refused(world):
    world.chore("touch done")
    said = world.cli("run", env={"LOOPCRON_HOME": str(world.project)}, code=1)
    assert "LOOPCRON_HOME" in said.stdout + said.stderr and not (world.project / "done").exists()


@pytest.mark.parametrize(("typed", "stored"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_an_accent_is_protected_however_it_is_stored(world, typed, stored):
    world.write(f"{stored}.md", "bar")
    world.chore("for menu in caf*.md; do echo x > $menu; done; touch done", top=f"protect = ['{typed}.md']")
    assert world.run().outcome == "waiting"


def test_braces_in_a_pattern_give_a_choice(world):
    world.write("tests/a.js", "test")
    world.chore("echo skip > tests/a.js; touch done", top="protect = ['tests/*.{py,js}']")
    assert world.run().outcome == "waiting"


def test_making_a_folder_look_like_an_environment_does_not_show_its_secrets(world, kind):
    world.write("environments/prod/.env", "42")
    check = "cat environments/prod/.env 2>/dev/null; echo ran; test -f done"
    world.chore("touch environments/pyvenv.cfg done", check, "permissions = 'auto'")
    assert world.run().outcome == "met" and world.seen(Checked)[-1].output == "ran\n"


def test_installed_packages_are_not_the_projects_tests(world):
    package = world.write(".tox/py/lib/site-packages/other/test_other.py", "1")
    world.chore(f"echo 2 > {package}; touch done", top="protect = ['test_*.py']")
    assert world.run().outcome == "met"
