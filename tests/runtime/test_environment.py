"""What works by hand works in the loop, with no extra settings."""

import sys
import venv

import pytest

from loopcron.events import Checked
from support.world import ended, program


def output(world, check, extra=""):
    world.loop(f"goal = 'g'\nverify = false\nchecks = [{{ run = {check!r}{extra} }}]")
    assert world.run(max_rounds=0).outcome == "met", world.seen(Checked)
    return world.seen(Checked)[0].output.strip()


def test_a_command_with_a_network_gets_the_proxy_and_can_read_the_certificates(world, kind):
    bundle = world.write(world.home / "corp/ca.crt", "the bundle")
    world.env |= {"https_proxy": "http://127.0.0.1:9", "SSL_CERT_FILE": str(bundle)}
    assert (
        output(world, "echo $https_proxy; cat $SSL_CERT_FILE", ", network = true") == "http://127.0.0.1:9\nthe bundle"
    )


def test_a_loop_with_no_network_gets_no_proxy(world, sandbox):
    world.env["https_proxy"] = "http://127.0.0.1:9"
    assert output(world, "echo x$https_proxy") == "x"


def test_git_has_the_users_identity_and_ignore_file_but_no_other_setting(world, kind):
    program("git")
    world.write(world.home / ".my-ignore", "*.swp\n")
    settings = "[user]\nname = Tester\n[core]\nexcludesFile = ~/.my-ignore\n[github]\ntoken = abc\n"
    world.write(world.home / ".gitconfig", settings)
    check = "git init -q $TMPDIR/r && cd $TMPDIR/r && git config user.name && git check-ignore a.swp"
    check += " && ! git config github.token"
    assert output(world, check) == "Tester\na.swp"


def test_a_browser_that_is_installed_in_the_users_cache_is_found(world, kind):
    world.script(world.home / ".cache/ms-playwright/chromium/chrome", "echo started")
    world.write(world.home / ".cache/other/private", "x")
    assert (
        output(world, "$PLAYWRIGHT_BROWSERS_PATH/chromium/chrome; ! cat ~/.cache/other/private 2>/dev/null")
        == "started"
    )


def test_the_projects_virtual_environment_is_activated(world, kind):
    venv.create(world.project / ".venv", symlinks=True)
    world.write(
        f".venv/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages/only_here.py", "print('found')"
    )
    assert output(world, "python -m only_here") == "found"


SETUP = "setup = ['mkdir -p deps && echo x >> deps/runs']"


def test_setup_runs_before_the_gate_and_again_only_after_a_change(world):
    world.write(".gitignore", "deps\n")
    world.chore("false", "test -d deps", top=SETUP)
    assert [ended(world.run()) for _ in range(2)] == [("met", 0, None)] * 2
    assert world.lines("deps/runs") == ["x"]
    world.write("requirements.txt", "more")
    world.run()
    assert world.lines("deps/runs") == ["x", "x"]


def test_setup_runs_again_if_what_it_made_is_gone(world):
    world.write(".gitignore", "made\n")
    world.chore("false", "test -f made", top="setup = ['touch made']")
    world.run()
    (world.project / "made").unlink()
    assert ended(world.run()) == ("met", 0, None)


@pytest.mark.parametrize(("status", "outcome"), [(1, "blocked"), (75, "deferred")])
def test_a_setup_that_fails_buys_no_work_and_is_tried_again(world, status, outcome):
    world.chore("touch done", top=f"setup = ['test -f ../ready || exit {status}']")
    assert (world.run().outcome, world.snapshot.attempt.rounds) == (outcome, 0)
    world.write("../ready", "")
    assert world.run().outcome == "met"


def test_setup_is_confined_and_cannot_change_protected_files(world, api, kind):
    world.write("tests/a.txt", "kept")
    world.loop("""
        goal = "g"
        verify = false
        checks = ["test -f made"]
        protect = ["tests/**"]
        setup = ["echo x > tests/a.txt; echo x > ../outside; touch made"]
    """)
    assert ended(world.run()) == ("met", 0, None)
    assert world.read("tests/a.txt") == "kept"
    assert not (world.home / "outside").exists()
