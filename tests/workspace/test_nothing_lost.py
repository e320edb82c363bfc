"""What a worker can change, undo can restore: ignored files too, and never at the cost of someone else's writing."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import datetime

import pytest

from loopcron import config
from loopcron.engine.protection import Protection
from loopcron.events import Notice
from loopcron.runtime.context import RunContext
from loopcron.state import snapshot
from loopcron.state.home import private
from loopcron.util import tree
from loopcron.workspace import drafts, guard, ignored, losses, undo, undo_store
from loopcron.workspace.baseline import Baseline
from loopcron.workspace.undo_store import UndoStore
from support.cage import commit_all
from support.world import until

AUTO = "permissions = 'auto'"


class OpenRound:
    """A round in which the test plays the worker."""

    def __init__(self, world, extra="", top=""):
        world.chore("true", extra=extra, top=top)
        self.world = world
        self.events = []
        private(world.folder.path)
        loop = config.load(world.path)
        self.run = RunContext.create(world.folder, world.env, datetime.now(), id="1", emit=self.events.append)
        self.state = snapshot.load(world.folder)
        self.protection = Protection(world.folder, self.state)
        context = self.protection.before_round(self.run.context_for(loop), loop.stages[0].worker)
        inside = (path for path in context.frozen if world.project in path.parents)
        self.frozen = {str(path.relative_to(world.project)) for path in inside} - {"loop.toml"}
        time.sleep(0.02)  # the clock of file times is coarse

    def shell(self, command):
        subprocess.run(command, shell=True, check=True, cwd=self.world.project, env=self.world.env)

    def step(self, command):
        self.protection.set_acting(True)
        self.shell(command)
        self.protection.set_acting(False)

    def close(self, command="true"):
        self.shell(command)
        return [change.describe(name) for name, change in self.protection.after_round().items()]

    def work(self):
        return Baseline(self.world.folder, self.state).work(self.world.project)


def revert(world):
    """The files that were not reverted."""
    store = UndoStore(world.folder)
    return {step.path: step.state for step in undo.apply(store, "1", store.changes("1")) if step.state != "reverted"}


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def fill(world, *files, ignore=""):
    world.write(".gitignore", ignore.replace(" ", "\n"))
    for name in files:
        world.write(name, name)


# Ignored files


def test_git_clean_is_told_of_and_undone(world):
    precious = ["db.sqlite3", "terraform.tfstate", "data/raw/a.csv", ".env"]
    fill(world, *precious, "node_modules/a/a.js", "dist/a.js", ignore="*.sqlite3 *.tfstate data/ .env node_* dist")
    world.chore("git clean -fdxq; touch done")
    commit_all(world.project)
    assert world.run().outcome == "met"
    (notice,) = world.seen(Notice)
    assert [name for name in (*precious, "node_modules", "dist") if name in notice.text] == precious
    assert "left alone   node_modules (not saved)" in world.cli("undo").stdout
    assert [world.read(name) for name in precious] == precious


def test_a_sandboxed_workers_damage_to_ignored_folders_is_undone(world, kind):
    fill(world, "data/a.csv", ".venv/pyvenv.cfg", ".venv/lib/old.pth", ignore="data .venv")
    world.chore("rm -r data; echo import os | tee .venv/lib/old.pth .venv/lib/new.pth; touch done", extra=AUTO)
    before = names(world.project)
    assert world.run().outcome == "met"
    assert revert(world) == {}
    assert names(world.project) == before
    assert world.read(".venv/lib/old.pth") == ".venv/lib/old.pth"


@pytest.mark.parametrize(
    ("files", "saved"),
    [
        (["target/f", "Cargo.toml"], False),
        (["target/f"], True),
        (["big/f", "big/CACHEDIR.TAG"], False),
        (["big/py/f", "big/py/pyvenv.cfg"], False),
        (["build/f", "build/CMakeCache.txt"], False),
        (["build/f"], True),
    ],
)
def test_only_what_is_shown_to_be_rebuildable_is_not_saved(world, files, saved):
    fill(world, *files, ignore="target big build")
    OpenRound(world).close(f"echo new > {files[0]}")
    assert revert(world) == ({} if saved else {files[0]: "not saved"})


@pytest.mark.parametrize(
    ("folder", "ignore", "top", "frozen"),
    [
        ("data", "data", "", {"data"}),
        ("data", "data/* !.gitkeep", "", {"data"}),
        ("data", "*.csv", "", {"data"}),
        ("data", "data", "writable = ['data']", set()),
        ("data", "data", "writable = ['data/b']", {"data/a", "data/.gitkeep"}),
        ("dist", "dist", "", set()),
    ],
)
def test_a_folder_too_large_to_save_is_read_only_as_a_whole(world, monkeypatch, folder, ignore, top, frozen):
    monkeypatch.setattr(ignored, "FOLDER_FILES", 3)
    bulk = [f"{folder}/{part}/{number}.csv" for part in "ab" for number in range(3)]
    fill(world, *bulk, f"{folder}/.gitkeep", "small/a.csv", ignore=f"{ignore} small")
    round = OpenRound(world, AUTO, top)
    round.close("rm -r small")
    assert round.frozen == frozen
    assert not {*bulk} & {blob.read_text() for blob in (world.folder / "undo/blobs").iterdir()}
    assert revert(world) == {}


def test_a_large_file_is_read_only_unless_a_build_wrote_it(world, monkeypatch):
    monkeypatch.setattr(undo_store, "LARGEST_FILE", 1000)
    fill(world, "data/small", ignore="data dist")
    for name in ("data/dump", "dist/app"):
        world.write(name, "x" * 2000)
    assert OpenRound(world, AUTO).frozen == {"data/dump"}


def test_what_an_unconfined_worker_did_to_a_large_folder_is_named(world, monkeypatch):
    monkeypatch.setattr(ignored, "FOLDER_FILES", 2)
    fill(world, "data/a", "data/b", "data/c", ignore="data")
    round = OpenRound(world)
    round.close("rm data/a; echo x > data/b; mkdir data/new; touch data/new/d")
    assert losses.untold(world.folder) == ["data/a"]
    assert revert(world) == {"data/a": "not saved", "data/b": "not saved"}
    assert names(world.project / "data") == ["b", "c"]


def test_deleting_its_own_files_or_writable_ones_is_no_loss(world):
    fill(world, "logs/old.log", "other.log", ignore="*.log")
    OpenRound(world).close("touch own.log")
    OpenRound(world, top="writable = ['logs']").close("rm logs/old.log own.log other.log")
    assert losses.untold(world.folder) == ["other.log"]


def test_an_unchanged_ignored_file_is_not_read_again(world, monkeypatch):
    monkeypatch.setattr(tree, "UNSETTLED_NS", 0)
    fill(world, "data/a", ignore="data")
    OpenRound(world).close()
    read = []
    version = UndoStore.version
    monkeypatch.setattr(UndoStore, "version", lambda *given, **how: read.append(given[1]) or version(*given, **how))
    OpenRound(world).close()
    assert read == [str(world.path)]


def test_whatever_was_added_among_packages_is_removed(world):
    fill(world, "node_modules/a/a.js", ignore="target")
    round = OpenRound(world)
    before = names(world.project)
    round.step("mkdir -p node_modules/b/lib target; touch node_modules/b/lib/b.js target/CACHEDIR.TAG")
    round.step("touch node_modules/a/more.js target/app")
    round.close()
    world.write("target/later", "by a check")
    assert revert(world) == {}
    assert names(world.project) == before


def test_without_the_rounds_record_no_ignored_file_is_taken_to_be_new(world, monkeypatch):
    fill(world, "data/a", ignore="data")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(ignored, "sort_out", lambda *_: ignored.IgnoredFiles([], [], [], []))
        OpenRound(world).run.cleanup.close()
    (world.folder / "undo/round.json").unlink()
    world.write("new", "")
    assert list(UndoStore(world.folder).compare()) == ["new"]


def test_the_baseline_has_a_small_ignored_files_contents(world):
    fill(world, "local.cfg", ignore="*.cfg")
    round = OpenRound(world)
    round.close("echo new > local.cfg")
    assert round.work() == [("local.cfg", "changed", b"local.cfg", b"new\n", True)]


# Other programs


def database(world):
    app = sqlite3.connect(world.project / "app.db", isolation_level=None)
    app.executescript("pragma journal_mode = wal; create table if not exists t (x)")
    return closing(app)


def rows(world):
    with database(world) as app:
        return app.execute("select count(*) from t").fetchone()[0]


def test_what_a_running_program_wrote_during_a_round_is_not_rolled_back(world):
    fill(world, ignore="app.db*")
    with database(world) as app, open(world.project / "app.log", "ab", buffering=0) as log:
        round = OpenRound(world)
        app.execute("insert into t values (1)")
        log.write(b"a line")
        round.close("touch done")
    assert revert(world)["app.log"] == "in use"
    assert rows(world) == 1
    assert world.read("app.log") == "a line"


def test_a_database_is_not_restored_under_a_program_that_has_opened_it_since(world):
    assert rows(world) == 0
    round = OpenRound(world)
    with database(world) as worker:
        worker.execute("insert into t values (1)")
    round.close()
    with database(world) as app:
        app.execute("insert into t values (2)")
        assert revert(world) == {"app.db": "in use"}
    assert rows(world) == 2
    assert (world.folder / "undo/removed/1/app.db.before").exists()


def test_a_deleted_database_comes_back_with_its_log(world):
    fill(world, ignore="app.db*")
    with database(world) as app:
        app.execute("insert into t values (1)")
        OpenRound(world).close("rm app.db*")
    assert revert(world) == {}
    assert rows(world) == 1


# The user, during a round


def test_an_edit_between_steps_is_what_undo_restores(world):
    fill(world, "overwritten", "added to", "removed")
    round = OpenRound(world, AUTO)
    round.step("echo worker > 'added to'")
    round.shell("echo user > overwritten; echo user >> 'added to'; mkdir mine empty; touch mine/new; rm removed")
    round.step("echo worker > overwritten")
    assert round.close() == ["changed added to", "changed overwritten"]
    assert [file.before for file in round.work()] == [b"added touser\n", b"user\n"]
    assert revert(world) == {"added to": "edited since"}
    assert world.read("overwritten") == "user\n"
    assert names(world.project) == [".gitignore", "added to", "empty", "loop.toml", "mine", "mine/new", "overwritten"]


def test_whose_change_it_was_is_still_known_after_a_crash(world):
    fill(world, "file")
    round = OpenRound(world, AUTO)
    round.step("touch first")
    round.shell("echo user | tee file mine")
    round.protection.set_acting(True)
    round.shell("echo worker > file")
    round.run.cleanup.close()
    assert list(Protection(world.folder, round.state).after_round()) == ["first", "file"]
    assert revert(world) == {}
    assert world.read("file") == world.read("mine") == "user\n"


def test_a_protected_file_that_the_user_adds_is_not_the_workers(world):
    fill(world, "tests/old.py")
    round = OpenRound(world, AUTO, "protect = ['tests/**', '*.spec']")
    round.step("mkdir tests/sub; touch tests/sub/new.py done")  # only the user can write in tests/
    round.shell("touch new.spec")
    round.step("true")
    assert round.close() == ["added done"]
    assert guard.changed_files(world.folder) == []
    assert revert(world) == {}
    assert names(world.project / "tests") == ["old.py", "sub", "sub/new.py"]


def test_an_edit_that_a_running_command_overwrites_is_kept(world, monkeypatch):
    monkeypatch.setattr(drafts, "PAUSE", 0.01)
    fill(world, "file")
    round = OpenRound(world)
    os.replace(world.write("../typed", "typed meanwhile"), world.project / "file")
    until(lambda: round.protection._drafts._seen)
    round.close("echo worker > file")
    assert str(world.folder / "undo/drafts/1") in world.cli("undo").stdout
    assert (world.folder / "undo/drafts/1/file.1").read_text() == "typed meanwhile"


# Files that the user's tools run


RUN_UNASKED = [".github/workflows/ci.yml", ".github/workflows/cd.yml", "web/.vscode/tasks.json", ".mcp.json"]


@pytest.mark.parametrize(
    ("top", "frozen"),
    [
        ("", {".github/workflows", "web/.vscode", ".mcp.json"}),
        ("writable = ['.']", {".github/workflows", "web/.vscode", ".mcp.json"}),
        ("writable = ['.github', '.mcp.json']", {"web/.vscode"}),
        ("may_change = ['ci.yml', '*.json']", {".github/workflows/cd.yml"}),
    ],
)
def test_what_runs_unasked_is_read_only_unless_the_loop_opens_it(world, top, frozen):
    fill(world, *RUN_UNASKED, ".github/CODEOWNERS", "node_modules/a/.vscode/tasks.json")
    assert OpenRound(world, AUTO, top).frozen == frozen


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        (".envrc", True),
        (".claude/settings.local.json", True),
        ("api/.pre-commit-config.yaml", True),
        (".github/workflows/new.yml", True),
        ("ignored/hooks/pre-push", True),
        (".idea/workspace.xml", False),
        ("node_modules/a/.envrc", False),
    ],
)
def test_a_new_one_holds_the_loop_until_it_is_undone(world, name, holds):
    fill(world, ignore="ignored .claude")
    round = OpenRound(world)
    round.close("git init -q; git config core.hooksPath ignored/hooks")
    round = OpenRound(world, AUTO)
    world.write(name, "planted")
    round.close()
    assert guard.changed_files(world.folder) == ([str(world.project / name)] if holds else [])
    assert revert(world) == {}
    assert guard.changed_files(world.folder) == []


def test_a_sandboxed_worker_cannot_change_hooks_wherever_they_are(world, kind):
    fill(world, "tools/hooks/pre-commit", "lint.sh")
    commit_all(world.project)
    subprocess.run(["git", "config", "core.hooksPath", "tools/hooks"], cwd=world.project, check=True)
    (world.project / "tools/hooks/pre-push").symlink_to("../../lint.sh")
    world.chore("echo x | tee tools/hooks/pre-commit tools/hooks/post-merge lint.sh; touch done", extra=AUTO)
    assert world.run().outcome == "met"
    assert names(world.project / "tools/hooks") == ["pre-commit", "pre-push"]
    assert world.read("tools/hooks/pre-commit") == "tools/hooks/pre-commit"
    assert world.read("lint.sh") == "lint.sh"
