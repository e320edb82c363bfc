"""What a round changed can be taken back, and nothing of the user's goes with it."""

import os
import signal
import time

import pytest

from loopcron.util import tree
from loopcron.util.stop import Stop
from loopcron.workspace import undo, undo_store, versions
from support.cage import commit_all
from support.world import until


def picture(folder):
    def look(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or (path.read_bytes(), path.stat().st_mode)

    return {str(path.relative_to(folder)): look(path) for path in folder.rglob("*")}


def states(world, *arguments):
    return {file["path"]: file["state"] for file in world.json("undo", *arguments)["files"]}


@pytest.mark.parametrize(
    "work",
    [
        "echo new > a.txt; rm uncommitted; mkdir -p x/y x/z; echo new > x/y/file; chmod -x run.sh; touch empty/new",
        "rm -r pkg; echo file > pkg",
        "rm a.txt; mkdir -p a.txt/in/empty; echo new > a.txt/in/file",
        "mv pkg moved; ln -s moved pkg",
        "ln -sfn pkg link; rm a.txt; ln -s run.sh a.txt",
        "echo '*' > .gitignore; echo new > a.txt; echo new > unseen",
        "rm .gitignore",
        "touch \"$(printf 'odd\\\\377\\\\n name')\"",
    ],
)
def test_undo_restores_the_workspace(world, work):
    for name in ("a.txt", "pkg/one.py", "pkg/sub/two.py", "build/ignored"):
        world.write(name, name)
    world.write(".gitignore", "build/")
    world.script("run.sh", "true")
    (world.project / "link").symlink_to("a.txt")
    (world.project / "empty").mkdir()
    world.chore(f"{work}; touch done")
    commit_all(world.project)
    world.write("uncommitted", "mine")
    world.write("a.txt", "edited, not committed")
    before = picture(world.project)
    assert world.run().outcome == "met"
    after = picture(world.project)
    assert set(states(world, "--dry-run").values()) == {"revert"} and picture(world.project) == after != before
    assert set(states(world).values()) == {"reverted"}
    assert picture(world.project) == before


def test_a_later_edit_is_never_overwritten(world):
    for name in ("changed", "deleted", "plain"):
        world.write(name, "old")
    world.chore("for f in changed plain added done; do echo new > $f; done; rm deleted")
    world.run()
    for name in ("changed", "deleted", "added"):
        world.write(name, "later")
    shown = world.cli("undo").stdout
    assert "left alone   changed (edited since)" in shown and "restored     plain" in shown
    assert [world.read(name) for name in ("changed", "deleted", "added", "plain")] == ["later"] * 3 + ["old"]


def test_each_undo_goes_one_run_further_back(world):
    world.write("count", "0\n")
    for target in (1, 2, 3):
        world.chore(f"echo {target} > count", f"grep -q {target} count")
        world.run()
    for left in "210":
        world.cli("undo")
        assert world.read("count") == f"{left}\n"
    assert "nothing to undo" in world.cli("undo").stdout
    assert "These do: 1, 2, 3" in world.cli("undo", "--run", "9", code=1).stderr


def test_what_undo_replaces_is_kept(world):
    world.write("notes/a.txt", "old")
    world.chore("echo typed meanwhile > notes/a.txt; touch done")
    world.run()
    assert str(world.folder / "undo/removed/1") in world.cli("undo").stdout
    assert world.read("notes/a.txt") == "old"
    assert (world.folder / "undo/removed/1/notes/a.txt").read_text() == "typed meanwhile\n"


def test_a_tracked_file_is_saved_even_if_an_ignore_rule_covers_it(world):
    for name in ("lib/vendored.js", "seed.db", "lib/a.key"):
        world.write(name, "committed")
    commit_all(world.project)
    world.write(".gitignore", "lib/\n*.db")
    world.write("seed.db", "edited, and not committed")
    world.chore("rm lib/vendored.js; echo new | tee seed.db lib/a.key; touch done")
    assert world.run().outcome == "met"
    reverted = [step["path"] for step in world.json("undo")["files"]]
    assert reverted == ["done", "lib/a.key", "lib/vendored.js", "seed.db"]
    assert (world.read("lib/vendored.js"), world.read("seed.db")) == ("committed", "edited, and not committed")


def test_an_ignored_file_that_the_worker_moved_is_not_lost(world):
    world.write(".gitignore", "*.db")
    world.write("data.db", "the only copy")
    world.chore("mv data.db done")
    world.run()
    world.cli("undo")
    assert world.read("data.db") == "the only copy"


def test_undo_after_a_crash_leaves_what_the_user_did_since(world):
    for name in ("worker's", "user's"):
        world.write(name, "old")
    world.chore('echo new > "worker\'s"; touch began; sleep 60')
    with world.start("run") as process:
        until((world.project / "began").exists)
        process.send_signal(signal.SIGKILL)
    died = time.time()
    time.sleep(0.05)
    world.write("user's", "later")
    world.write("user's new", "later")
    undo_store.UndoStore(world.folder).compare(until=died)  # as a recovery does, without waiting out a heartbeat
    store = undo_store.UndoStore(world.folder)
    undo.apply(store, "1", store.changes("1"))
    assert [world.read(name) for name in ("worker's", "user's", "user's new")] == ["old", "later", "later"]


def test_undo_itself_recovers_a_crashed_round(world):
    world.write("file", "old")
    world.chore("echo new > file; touch began; sleep 60")
    with world.start("run") as process:
        until((world.project / "began").exists)
        process.send_signal(signal.SIGKILL)
    assert (states(world), world.read("file")) == ({"began": "reverted", "file": "reverted"}, "old")


def test_saving_is_incremental_bounded_and_leaves_out_secrets(world, monkeypatch):
    monkeypatch.setattr(tree, "UNSETTLED_NS", 0)
    monkeypatch.setattr(undo_store, "KEEP_RUNS", 2)
    world.write(".env", "A=hidden")
    world.write("steady", "steady")
    world.write("count", "0\n")
    blobs, written = world.folder / "undo/blobs", set()
    for target in range(1, 7):
        world.chore(f"echo {target} > count", f"grep -q {target} count")
        world.run()
        written |= {blob.stat().st_ctime_ns for blob in blobs.iterdir() if blob.read_text() == "steady"}
    kept = {blob.read_text() for blob in blobs.iterdir()} - {world.read("loop.toml")}
    assert (undo_store.UndoStore(world.folder).runs(), kept) == (["4", "5", "6"], {"steady", "3\n", "4\n", "5\n"})
    assert len(written) == 1


def test_a_blob_cut_short_is_saved_again_and_never_restored(world, monkeypatch):
    monkeypatch.setattr(tree, "UNSETTLED_NS", 0)

    def cut_blobs():
        for blob in (world.folder / "undo/blobs").iterdir():
            blob.write_bytes(b"")

    world.write("file", "old")
    world.chore("touch done")
    world.run()
    cut_blobs()
    world.chore("echo new > file", "grep -q new file")
    world.run()
    assert states(world, "--dry-run") == {"file": "revert"}
    cut_blobs()
    assert (states(world), world.read("file")) == ({"file": "not saved"}, "new\n")


def test_a_file_too_large_to_save_is_frozen(world, kind, monkeypatch):
    monkeypatch.setattr(undo_store, "LARGEST_FILE", 1000)
    world.write("big", "x" * 2000)
    world.chore("rm -f big; touch done", extra="permissions = 'auto'")
    assert (world.run().outcome, len(world.read("big"))) == ("met", 2000)


def test_a_fingerprint_follows_names_and_contents_alone(world, monkeypatch):
    monkeypatch.setattr(tree, "UNSETTLED_NS", 0)
    store = undo_store.UndoStore(world.folder)

    def after(name, text):
        world.write(name, text)
        return store.fingerprint(world.project, frozenset({".env"}))

    world.write(".gitignore", "*.log")
    first = after("file", "old")
    assert not world.state.exists()
    store.save("1", world.project, frozenset(), Stop())
    assert {after("run.log", "x"), after(".env", "x"), after("file", "old")} == {first}
    assert len({first, after("file", "newer"), after("other", "")}) == 3


def test_undo_is_on_record_and_says_that_a_live_entry_may_redo_the_work(world):
    world.chore("touch done")
    entry = world.add("@daily")
    world.run()
    assert f"`loopcron pause {entry.id}`" in world.cli("undo").stdout
    assert "Reverted 1 file of run 1." in world.cli("history").stdout


def test_a_later_rounds_empty_folder_does_not_keep_a_file_from_coming_back(world):
    world.write("notes", "mine")
    world.chore("if [ -f notes ]; then rm notes; else mkdir notes; fi", "test -d notes")
    assert world.run().outcome == "met"
    world.cli("undo")
    assert world.read("notes") == "mine"


@pytest.mark.parametrize(
    ("stored", "saved"),
    [
        ("file abc 12 755", versions.SavedFile("abc", 12, 0o755)),
        ("link ../two  words ", versions.SavedLink("../two  words ")),
        ("unsaved 12 34", None),
        ("", None),
    ],
)
def test_stored_versions_keep_their_format(stored, saved):
    assert versions.parse(stored) == saved
    assert saved is None or str(saved) == stored
