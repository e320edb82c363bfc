"""The copy that stands in for an overlay: it is faithful, cheap to keep, and bounded."""

import os
import random
import shutil
import sys

import pytest

from loopcron import sandbox as sandboxes
from loopcron.errors import Blocked
from loopcron.sandbox import copying, mirror, space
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
        boxes.append(Box(Policy(world.project, False, world.env, world.folder / "sandbox", **paths), Stop()))
        copy = mirror.Mirror(boxes[-1], world.project)
        copy.refresh()
        return copy

    yield make
    boxes[-1].close()


def picture(folder):
    def described(path):
        held = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()
        return held, path.lstat().st_mode, path.lstat().st_mtime_ns

    return {str(path.relative_to(folder)): described(path) for path in (folder, *folder.rglob("*"))}


def test_a_later_run_copies_only_what_differs(world, copy_of, monkeypatch):
    for number in range(20):
        world.write(f"pkg/{number}", "same")
    os.link(world.project / "pkg/5", world.project / "second-name")
    monkeypatch.setattr(mirror, "_UNSETTLED_NS", -(10**9))
    (copy_of().path / "pkg/1").write_text("spoilt by a check")
    world.write("pkg/2", "edited")
    copied, real = [], copying.Copier.copy
    monkeypatch.setattr(copying.Copier, "copy", lambda *given: (copied.append(given[1][-1]), real(*given)))
    assert picture(copy_of().path) == picture(world.project)
    assert copied == ["1", "2"]


def test_a_file_that_becomes_hidden_leaves_the_copy(world, copy_of):
    world.write("notes/a", "x")
    world.write("key", "x")
    copy_of()
    shown = picture(copy_of(hidden=["notes", "key"]).path)
    assert {name: held for name, (held, *_) in shown.items()} == {".": True, "notes": True, "key": ""}


def test_a_file_that_is_no_longer_hidden_returns(world, copy_of):
    world.write("notes/a", "x")
    world.write("key", "x")
    copy_of(hidden=["notes", "key"])
    assert picture(copy_of().path) == picture(world.project)


def test_nothing_is_written_through_a_link_that_a_check_left(world, copy_of):
    world.write("../outside/file", "mine")
    world.write("folder/file", "old")
    copy = copy_of()
    shutil.rmtree(copy.path / "folder")
    (copy.path / "folder").symlink_to(world.home / "outside")
    assert picture(copy_of().path) == picture(world.project)
    assert world.read("../outside/file") == "mine"


def test_a_database_and_its_journal_are_copied_from_one_moment(world, copy_of, monkeypatch):
    world.write("app.db", "before")
    world.write("app.db-wal", "before")
    real = copying.Copier.copy

    def checkpoint_meanwhile(*given):
        real(*given)
        if world.read("app.db") == "before":
            world.write("app.db", "after")
            world.write("app.db-wal", "after")

    monkeypatch.setattr(copying.Copier, "copy", checkpoint_meanwhile)
    assert picture(copy_of().path) == picture(world.project)


def test_a_copy_that_would_fill_the_disk_is_refused_and_removed(world, copy_of, monkeypatch):
    world.write("data", "x" * 1000)
    usage = shutil.disk_usage(world.root)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(copying, "_clone_on_linux", lambda *_: False)
    with pytest.raises(Blocked, match="would fill the disk"):
        copy_of()
    assert not os.listdir(world.folder / "sandbox/copies")


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_on_either_side_the_copy_is_like_the_original(world, copy_of, seed):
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
        for _ in range(chance.randint(1, 5)):
            change(chance.choice([world.project, copy.path]))
        expected = picture(world.project)
        copy.refresh()
        assert picture(world.project) == picture(copy.path) == expected


def test_what_a_check_left_in_a_closed_folder_is_gone_at_the_next(world):
    world.write("a/file", "mine")
    world.write("b/file", "mine")
    cage = Cage(world, "landlock", root=False)
    cage.check("echo x | tee a/file a/new b/file b/new; chmod 0 a/new a; chmod 400 b; chmod 0 .")
    assert cage.check("cat a/* b/*").outputs == ["minemine"]


def test_a_python_environment_names_the_side_that_it_is_on(world):
    cage = Cage(world, "landlock", root=os.getuid() == 0)
    world.write("src/mine.py", "print('old')")
    site = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    cage.work(f"""{sys.executable} -m venv --without-pip .venv; echo "$PWD/src" > {site}/mine.pth
        printf '#!%s/.venv/bin/python -B\\nimport mine' "$PWD" > .venv/bin/tool; chmod +x .venv/bin/tool""")
    assert world.lines(".venv/bin/tool")[0] == f"#!{world.project}/.venv/bin/python -B"
    assert cage.check("echo 'print(42)' > src/mine.py; .venv/bin/tool").outputs == ["42"]


def test_the_space_that_a_loop_keeps_is_counted_and_freed(world, copy_of):
    world.write("read-only/data", "x" * 1_000_000)
    (world.project / "read-only").chmod(0o555)
    copy_of()
    assert 1_000_000 < sandboxes.space_used(world.folder) < 1_100_000
    sandboxes.free_space(world.folder)
    assert sandboxes.space_used(world.folder) == 0


def test_a_copy_that_is_no_longer_used_is_removed(world, copy_of):
    old = world.write(world.folder / "sandbox/copies/old/tree/file", "x").parents[1]
    os.utime(old, (1, 1))
    copy_of()
    assert not old.exists()


@pytest.mark.parametrize(("network", "left"), [("true", ""), ("false", "download")])
def test_an_overgrown_cache_is_emptied_when_it_can_be_filled_again(world, kind, monkeypatch, network, left):
    monkeypatch.setattr(space, "LARGEST_CACHE", 1000)
    world.write(world.folder / "sandbox/cache/download", "x" * 2000)
    world.chore("ls ~/.cache/ > done", extra=f"permissions = 'auto'\nnetwork = {network}")
    world.run()
    assert world.read("done").strip() == left
