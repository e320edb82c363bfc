"""The copy that stands in for an overlay: it is cheap to keep, and writing it back never loses a user's file."""

import os
import random
import shutil
import sys

import pytest

from loopcron.errors import Blocked
from loopcron.sandbox import mirror
from loopcron.sandbox.box import Box, Policy
from loopcron.util.stop import Stop
from support.cage import Cage


@pytest.fixture
def copy_of(world, monkeypatch):
    monkeypatch.setattr(mirror, "_UNSETTLED_NS", 0)
    boxes = []

    def make(**paths):
        for box in boxes:
            box.close()
        paths = {kind: [world.project / name for name in names] for kind, names in paths.items()}
        boxes.append(Box(Policy(world.project, True, world.env, world.folder / "sandbox", **paths), Stop()))
        copy = mirror.Mirror(boxes[-1], world.project)
        copy.refresh()
        return copy

    yield make
    boxes[-1].close()


def picture(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()
        for path in folder.rglob("*")
    }


def test_a_later_run_copies_only_what_differs(world, copy_of, monkeypatch):
    for number in range(20):
        world.write(f"pkg/{number}", "same")
    monkeypatch.setattr(mirror, "_UNSETTLED_NS", -(10**9))
    (copy_of().path / "pkg/1").write_text("spoilt by a check")
    world.write("pkg/2", "edited")
    copied, real = [], mirror._copy
    monkeypatch.setattr(mirror, "_copy", lambda source, *rest: (copied.append(source.name), real(source, *rest)))
    assert picture(copy_of().path) == picture(world.project)
    assert copied == ["1", "2"]


def test_a_file_that_becomes_hidden_leaves_the_copy(world, copy_of):
    world.write("notes/a", "x")
    copy_of()
    assert picture(copy_of(hidden=["notes"]).path) == {}


def test_what_the_user_changed_meanwhile_wins(world, copy_of):
    for name in ("both", "deleted", "folder/old"):
        world.write(name, "old")
    copy = copy_of()
    (copy.path / "deleted").unlink()
    shutil.rmtree(copy.path / "folder")
    for name in ("deleted", "folder/new"):
        world.write(name, "user's")
    assert copy.write_back() == ["deleted"]
    copy.refresh()
    (copy.path / "both").write_text("worker")
    world.write("both", "user's")
    assert copy.write_back() == ["both"]
    assert picture(world.project) == {"both": "user's", "deleted": "user's", "folder": True, "folder/new": "user's"}


@pytest.mark.parametrize(("source", "target"), [("mine", ".env"), ("mine", "tests/new"), ("mine", "tests/t")])
def test_a_move_that_is_refused_keeps_the_source(world, copy_of, source, target):
    for name in ("mine", ".env", "tests/t"):
        world.write(name, name)
    before, copy = picture(world.project), copy_of(hidden=[".env"], frozen=["tests"])
    (copy.path / source).rename(copy.path / target)
    assert target in copy.write_back() and picture(world.project) == before


def test_a_large_file_is_linked_and_cannot_be_moved_away(world, copy_of, monkeypatch):
    monkeypatch.setattr(mirror, "LARGEST", 10_000)
    world.write("big", "x" * 20_000)
    copy = copy_of()
    assert (copy.path / "big").is_symlink()
    (copy.path / "big").rename(copy.path / "moved")
    assert copy.write_back() == ["big"] and len(world.read("big")) == 20_000


def test_nothing_is_written_through_a_link(world, copy_of):
    world.write("../outside/file", "mine")
    world.write("folder/file", "old")
    copy = copy_of()
    (copy.path / "folder/file").write_text("worker")
    shutil.rmtree(world.project / "folder")
    (world.project / "folder").symlink_to("../outside")
    assert (copy.write_back(), world.read("../outside/file")) == (["folder/file"], "mine")


def test_a_copy_that_would_fill_the_disk_is_refused(world, copy_of, monkeypatch):
    world.write("data", "x" * 1000)
    usage = shutil.disk_usage(world.root)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(Blocked, match="Free some space"):
        copy_of()


@pytest.mark.parametrize("seed", range(5))
def test_any_changes_on_either_side_end_with_both_alike(world, copy_of, seed):
    chance, copy = random.Random(seed), copy_of()

    def change(root):
        path = root
        for _ in range(chance.randint(1, 3)):
            if path != root and (path.is_symlink() or not path.is_dir()):
                path.unlink(missing_ok=True)
                path.mkdir()
            path /= chance.choice("abc")
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        text = "x" * next(sizes)
        chance.choice([lambda: path.write_text(text), path.mkdir, lambda: path.symlink_to(text[:99]), lambda: None])()

    sizes = iter(range(1, 10**6))
    for _ in range(40):
        side = chance.choice([world.project, copy.path])
        for _ in range(chance.randint(1, 5)):
            change(side)
        expected = picture(side)
        assert side == world.project or copy.write_back() == []
        copy.refresh()
        assert picture(world.project) == picture(copy.path) == expected


def test_a_folder_made_unreadable_is_not_taken_for_deleted(world):
    world.write("folder/file", "mine")
    run = Cage(world, "landlock", root=False).work(
        "echo new > folder/new; chmod 0 folder/new folder; echo x > loop.toml"
    )
    assert (run.outcome, world.read("folder/file"), world.read("folder/new")) == ("met", "mine", "new\n")


def test_a_python_environment_names_the_side_that_it_is_on(world):
    cage = Cage(world, "landlock", root=os.getuid() == 0)
    world.write("src/mine.py", "print('old')")
    site = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    cage.work(f"""{sys.executable} -m venv --without-pip .venv; echo "$PWD/src" > {site}/mine.pth
        printf '#!%s/.venv/bin/python -B\\nimport mine' "$PWD" > .venv/bin/tool; chmod +x .venv/bin/tool""")
    assert world.read(f"{site}/mine.pth") == f"{world.project}/src\n"
    assert world.lines(".venv/bin/tool")[0] == f"#!{world.project}/.venv/bin/python -B"
    shutil.rmtree(world.folder / "sandbox")
    assert cage.check("echo 'print(42)' > src/mine.py; .venv/bin/tool").outputs == ["42"]
