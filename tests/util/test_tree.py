"""The walk, the stamp and the comparison that every scan of files shares."""

import os

import pytest

from loopcron.util import tree


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_the_walk_enters_only_real_folders_that_the_caller_picks(world):
    for name in ("a/deep", "b", "skipped/deep"):
        (world.project / name).mkdir(parents=True)
    (world.project / "link").symlink_to("a")
    seen = []
    for prefix, entries, enter in tree.walk(world.project):
        seen.append(prefix)
        enter += [entry for entry in entries if entry.name != "skipped"]
    assert seen == ["", "a/", "a/deep/", "b/"]


def test_a_file_that_has_just_changed_has_no_stamp_to_store(tmp_path):
    (tmp_path / "file").touch()
    info = tree.lstat(tmp_path / "file")
    changed = tree.changed_ns(info)
    assert tree.settled_stamp(info, changed + 1) == ""
    assert tree.settled_stamp(info, changed + tree.UNSETTLED_NS + 1) == tree.stamp(info)


def test_added_removed_and_changed_names_differ():
    old = {"same": "1", "changed": "1", "removed": ""}
    new = {"same": "1", "changed": "2", "added": "1"}
    assert tree.differing(old, new) == {"changed", "removed", "added"}
