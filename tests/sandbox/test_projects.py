"""What works by hand in an ordinary project works under the default guards."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cage import Cage, commit_all, git
from support.world import program, require


@pytest.fixture
def cage(world, kind):
    return Cage(world, kind, root=True)  # which is whoever runs the tests


def move_to(world, folder):
    world.project, world.path = folder, folder / "loop.toml"


@pytest.mark.parametrize("layout", ["top", "subfolder", "worktree"])
def test_git_reports_no_change_in_tracked_files_that_the_sandbox_does_not_show(cage, world, layout):
    for name in (".env.example", "app/.env.example", "app/tls.key", "app/code", "other/code"):
        world.write(name, "SETTING=42\n")
    commit_all(world.project)
    if os.getuid() == 0:
        os.chown(world.project / ".git/index", 54321, 54321)  # as in a container
    if layout == "worktree":
        git(world.project, "worktree", "add", "-q", str(world.home / "linked"))
    move_to(world, {"top": world.project, "subfolder": world.project / "app"}.get(layout, world.home / "linked"))
    code = "code" if layout == "subfolder" else "app/code"
    look = "git status --porcelain -uno && git diff --name-only HEAD; cat .env.example 2>/dev/null; test -f done"
    run = cage.work(f"echo more >> {code}; {look}", look)
    assert (run.note, run.outputs) == ("M app/code\napp/code", ["", "M app/code\napp/code"])
    assert b"h " not in git(world.project, "ls-files", "-v").stdout


def test_a_subfolder_finds_the_packages_above_it_and_what_is_readable(cage, world):
    for name in ("node_modules/tool", "packages/lib/code", "packages/private/notes", "packages/app/code"):
        world.write(name, f"{name}\n")
    world.write(".gitignore", "*.log\n")
    commit_all(world.project)
    move_to(world, world.project / "packages/app")
    look = "git check-ignore -q a.log && cat ../../node_modules/tool ../lib/code ../private/notes 2>/dev/null; true"
    assert cage.check(look, top="readable = ['../lib']").outputs == ["node_modules/tool\npackages/lib/code"]
    assert cage.check(look).outputs == ["node_modules/tool"]
    assert cage.check(look, top="readable = ['../..']").outputs[0].count("\n") == 2


def test_a_program_brings_the_environment_that_it_lies_in(cage, world):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.home / "envs/app"], check=True)
    (next((world.home / "envs/app").glob("lib/*/site-packages")) / "answer.py").write_text("print(42)")
    assert cage.check("~/envs/app/bin/python -m answer").outputs == ["42"]


def test_uv_does_not_rebuild_an_installed_project_offline(world):
    uv = shutil.which("uv", path=str(Path(sys.executable).parent))
    require(uv, "uv")
    build = "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'"
    world.write("pyproject.toml", f"[project]\nname = 'it'\nversion = '1'\nrequires-python = '>=3.11'\n{build}")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.project / ".venv"], check=True)
    assert Cage(world, "landlock", root=True).check("uv run -q --offline python -c 'print(42)'").outputs == ["42"]


@pytest.mark.parametrize("built_before", [True, False])
def test_a_program_that_the_checks_build_is_the_workers_to_rebuild(world, built_before):
    program("make")
    world.write("Makefile", "app: source\n\tcp $$(cat source) app\n")
    world.write("source", "/broken")
    if built_before:
        shutil.copy(program("false"), world.project / "app")
    worker = f"echo {program('true')} > source; make -B"
    world.loop(f"goal = 'g'\nverify = false\nchecks = ['make -B', './app']\nexecute.command = '{worker}'")
    assert world.run().outcome == "met"


def test_a_script_that_runs_after_a_build_is_still_the_bar(world):
    program("make")
    world.write("Makefile", "all:\n")
    world.script("check", "false")
    world.chore("echo true >> check", "make && ./check")
    assert world.run().outcome == "waiting"


def test_a_hidden_file_does_not_turn_a_failing_search_into_a_pass(cage, world):
    world.write(".env", "SETTING=42")
    world.write("code", "FIXME")
    run = cage.check("! grep -r FIX[M]E .", "cp -r . $TMPDIR/c")
    assert [check["ok"] for check in run.of("check")] == [False, True]


def test_a_listing_reads_the_same_in_every_box(cage, world):
    for name in (".env", "secrets/pass"):
        world.write(name, "42")
    commit_all(world.project)
    look = "ls -lA --full-time | grep -e env -e secrets -e '\\.git'"
    assert cage.check(look).outputs == cage.check(look).outputs != [""]
