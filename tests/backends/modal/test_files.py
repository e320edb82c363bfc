"""Edits going out and results coming back. The tests play the worker by writing to the Volume."""

import os
import shutil
from pathlib import Path

import pytest

from loopcron_backends.modal.volume_copy import VolumeCopy
from support.modal_container import tree


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)


def pulled(world, *more):
    return {each["path"]: (each["change"], each["why"]) for each in world.json("pull", *more)["files"]}


def test_an_edit_makes_the_entry_stale_and_adding_again_keeps_state_and_results(world, cloud):
    world.chore("echo result > done; echo theirs > both.txt; echo theirs > theirs.txt")
    write(world.project, dict.fromkeys(("ours.txt", "theirs.txt", "both.txt", "gone.txt", "now-secret.txt"), "old"))
    cloud.add()
    cloud.wake().wait()
    state = cloud.snapshot
    world.chore("true", top='redact = ["now-secret.txt"]')
    write(world.project, {"ours.txt": "ours", "both.txt": "ours", "gone.txt": None})
    (row,) = world.json("list")
    assert row["state"] == "stale" and "both.txt, loop.toml, ours.txt, gone.txt" in row["detail"]
    added = cloud.add()
    assert added.stdout.startswith("Updated") and "Not sent, having changed on Modal too: both.txt" in added.stderr
    results = {"done": "result\n", "both.txt": "theirs\n", "theirs.txt": "theirs\n"}
    assert cloud.files() == {"loop.toml": world.read("loop.toml"), "ours.txt": "ours", **results}
    assert cloud.snapshot == state

    change, why = pulled(world)["both.txt"]
    assert (change, world.read("both.txt"), Path(why.split(" is ")[-1]).read_text()) == ("kept", "ours", "theirs\n")
    cloud.add()
    assert (cloud.files()["both.txt"], [row["state"] for row in world.json("list")]) == ("ours", ["ok"])
    assert (pulled(world), world.read("now-secret.txt")) == ({}, "old")


def test_a_file_and_a_folder_can_take_each_others_place_and_a_rate_limit_is_waited_out(world, cloud):
    world.chore("true")
    write(world.project, dict.fromkeys(("file", "folder/inner/old"), "old"))
    cloud.add()
    shutil.rmtree(world.project / "folder")
    write(world.project, {"file": None, "file/new": "new", "folder": "new"})
    cloud.throttled.update(VolumeListFiles=1, VolumeGetFile2=1)
    cloud.add()
    assert not cloud.throttled.total()
    assert cloud.files() == {"loop.toml": world.read("loop.toml"), "file/new": "new", "folder": "new"}

    # A folder with results in it stays.
    write(cloud.workspace(), {"results/today": "theirs"})
    world.write("results", "ours")
    cloud.add(code=1)
    assert cloud.files()["results/today"] == "theirs"


def test_pull_overwrites_no_edit_and_loses_nothing(world, cloud):
    world.chore("true")
    names = ("changed", "deleted", "edited", "edited-deleted", "removed-here", "swap")
    write(world.project, dict.fromkeys(names, "old"))
    (world.project / "changed").chmod(0o751)
    cloud.add()
    write(world.project, {"edited": "ours", "edited-deleted": "ours", "removed-here": None, "new-both": "ours"})
    write(cloud.workspace(), {"changed": "new", "deleted": None, "edited-deleted": None, "swap": None})
    write(cloud.workspace(), {"new-both": "theirs", "a/run.sh": "#!/bin/sh\n", "empty": "", "swap/inner": "new"})
    before = tree(world.project)
    planned = pulled(world, "--dry-run")
    assert tree(world.project) == before
    changes = {name: change for name, (change, _) in pulled(world).items()}
    assert (
        changes
        == {name: change for name, (change, _) in planned.items()}
        == {
            **dict.fromkeys(("a/run.sh", "empty", "swap/inner"), "added"),
            **dict.fromkeys(("deleted", "swap"), "deleted"),
            **dict.fromkeys(("edited-deleted", "new-both"), "kept"),
            "changed": "changed",
        }
    )
    assert [world.read(name) for name in ("edited", "edited-deleted", "new-both", "changed")] == [*["ours"] * 3, "new"]
    assert (world.project / "changed").stat().st_mode & 0o777 == 0o751 and os.access(
        world.project / "a/run.sh", os.X_OK
    )
    assert {path.name: path.read_text() for path in world.folder.path.glob("pulled/*/before/*")} == dict.fromkeys(
        ("changed", "deleted", "swap"), "old"
    )
    assert pulled(world) == {}


def test_pull_lets_nothing_from_modal_move_the_bar_or_leave_the_workspace(world, cloud):
    world.chore("true", check="sh check.sh", top='protect = ["tests/**", "*.lock"]')
    write(world.project, {"check.sh": "false", "tests/a.py": "old", ".git/config": "", ".env": "A=1"})
    (world.home / "outside").mkdir()
    (world.project / "out").symlink_to(world.home / "outside")
    cloud.add()
    aside = ("loop.toml", "check.sh", "tests/a.py", "tests/new.py", "new.lock", ".env", "out/file")
    dropped = (".git/hooks/pre-commit", "a/.GIT/config", "node_modules/x", "venv/pyvenv.cfg", "venv/bin/x", "../beside")
    write(cloud.workspace(), dict.fromkeys((*aside, *dropped), "theirs"))
    (cloud.workspace() / "link").symlink_to("check.sh")
    before = {name: stamp for name, stamp in tree(world.home).items() if not name.startswith("state")}
    assert {name: change for name, (change, _) in pulled(world).items()} == {
        **dict.fromkeys(aside, "kept"),
        "link": "skipped",
    }
    assert {name: stamp for name, stamp in tree(world.home).items() if not name.startswith("state")} == before


def test_an_emptied_volume_deletes_nothing_here_and_is_filled_again(world, cloud):
    world.chore("true")
    world.add("@daily")
    assert "has never been on Modal" in world.cli("pull", code=1).stderr
    world.write("notes.txt", "mine")
    cloud.add("--replace")
    shutil.rmtree(cloud.named("vo", cloud.id) / "files")
    assert "its Volume was deleted" in world.cli("pull", code=1).stderr
    cloud.add(due=False)
    assert cloud.files()["notes.txt"] == world.read("notes.txt") == "mine"


@pytest.fixture
def mirror(tmp_path):
    volume, copy = tmp_path / "volume", tmp_path / "copy"
    write(volume, {"files/folder/a": "a", "files/file": "file", "files/same": "same", "state/s": "1"})
    mirror = VolumeCopy(volume, copy, lambda name: name == "state/env.json")
    mirror.load()
    return mirror, volume, copy


def test_the_mirror_pushes_every_kind_of_change_and_only_changes(mirror, tmp_path):
    mirror, volume, copy = mirror
    write(tmp_path, {"elsewhere/a": "not to be read or deleted"})
    shutil.rmtree(copy / "files/folder")
    (copy / "files/folder").symlink_to(tmp_path / "elsewhere")
    write(copy, {"files/file": None, "files/file/inner": "x", "state/env.json": "key"})
    (copy / "files/file/inner").chmod(0o750)
    os.mkfifo(copy / "files/pipe")
    write(volume, {"files/same": "uploaded meanwhile"})
    assert mirror.push(lambda: None) and not mirror.push(lambda: None)
    assert set(tree(volume)) == {
        "files",
        "files/folder",
        "files/file",
        "files/file/inner",
        "files/same",
        "state",
        "state/s",
    }
    assert (volume / "files/folder").is_symlink() and (tmp_path / "elsewhere/a").exists()
    assert (volume / "files/file/inner").stat().st_mode & 0o777 == 0o750
    assert (volume / "files/same").read_text() == "uploaded meanwhile"


def test_the_mirror_writes_state_only_after_the_work_that_it_speaks_of(mirror):
    def may_write():
        seen.append(
            ((volume / "files/new").exists(), (volume / "files/file").exists(), (volume / "state/s").read_text())
        )

    (mirror, volume, copy), seen = mirror, []
    write(copy, {"state/s": "2", "files/new": "work", "files/file": None})
    mirror.push(may_write)
    assert seen[-1] == (True, False, "1") and (volume / "state/s").read_text() == "2"


def test_a_script_that_the_worker_wrote_is_a_result_although_a_check_names_it(world, cloud):
    world.chore("echo true > made.sh", check="test -f made.sh && sh made.sh")
    cloud.add()
    cloud.wake().wait()
    assert pulled(world) == {"made.sh": ("added", None)}
    write(cloud.workspace(), {"made.sh": "true # better"})
    cloud.add()
    assert (pulled(world), world.read("made.sh")) == ({"made.sh": ("changed", None)}, "true # better")
