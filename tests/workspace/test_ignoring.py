"""The walk must list what git lists: a file that it wrongly passes over is not saved for undo."""

import random
import subprocess

import pytest

from loopcron.workspace import walk
from support.world import program

NAMES = ["a", "b", "a.log", "b.py", "é x", "#c", "!d"]
PARTS = [*NAMES, "*", "**", "*.log", "?", "[ab]", "[!a]", "a*", r"\#c", r"\!d"]


def differences(root):
    subprocess.run([program("git"), "init", "-q", root], check=True)
    argv = [program("git"), "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.run(argv, cwd=root, capture_output=True, text=True, check=True).stdout
    return set(listed.split("\0")[:-1]) ^ {name for name, _ in walk.files(root)}


@pytest.mark.parametrize(
    "rules",
    [
        "data/**\n!data/keep.py",
        "data/**\n!data/**/\n!*.py",
        "*\n!*/\n!*.py",
        "*.log\n!data",
        "/*\n!/data\n/data/*\n!/data/deep",
        "\ufeff*.log  \r\ndeep/\r\n",
    ],
)
def test_rules_that_bring_files_back_mean_what_they_do_to_git(world, rules):
    for name in ("top.py", "top.log", "data/keep.py", "data/run.log", "data/deep/more.py", "data/deep/more.log"):
        world.write(name, "")
    world.write(".gitignore", rules)
    assert not differences(world.project)


def test_random_rules_mean_what_they_do_to_git(world):
    rng = random.Random(1)

    def rule():
        body = "/".join(rng.choices(PARTS, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + body + rng.choice(["", "", "/", " "])

    def grow(folder, depth):
        world.write(f"{folder}/.gitignore", "\n".join(rule() for _ in range(rng.randrange(2 + 2 * depth))))
        for name in rng.sample(NAMES, 4):
            grow(f"{folder}/{name}", depth - 1) if depth and rng.random() < 0.5 else world.write(f"{folder}/{name}", "")

    for tree in range(300):
        grow(f"tree{tree}", 2)
    assert not differences(world.project)


@pytest.mark.parametrize(
    ("rules", "listed"), [("*.log", ["a.py"]), *((rules, ["a.log", "a.py"]) for rules in ("sub/", "sub/*", "/sub/**"))]
)
def test_a_checkouts_rules_hold_in_a_folder_of_it_unless_they_would_leave_nothing(world, rules, listed):
    for name in (".git/HEAD", "sub/a.py", "sub/a.log"):
        world.write(name, "")
    world.write(".gitignore", rules)
    assert [name for name, _ in walk.files(world.project / "sub")] == listed
