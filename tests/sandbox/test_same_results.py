"""A command gives the same result in each sandbox as by hand, and harms no file that another program is using."""

import contextlib
import os
import shlex
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from support.cage import KINDS, Cage, commit_all
from support.world import program

COMMANDS = [line for line in Path(__file__).with_name("commands.txt").read_text().splitlines() if line[0] != "#"]
LONG_AGO = 1_600_000_000_123_456_789
FILES = {
    **dict.fromkeys(("src/main.c", "src/deep/util.c", "data/a.txt"), "needle\n"),
    **dict.fromkeys(("backups/old/dump", "backups/new/dump", "modes/closed-folder/inner", "up-to-date"), "x\n"),
    **dict.fromkeys(("odd/two words", "odd/.hidden", "odd/-dash", "odd/café", "odd/new\nline"), "odd\n"),
    **dict.fromkeys(("modes/run.sh", "modes/plain", "modes/private", "modes/read-only"), "#!/bin/sh\necho ran\n"),
    **dict.fromkeys(("data/empty", "logs/big.log", "stale", "deep/" + "d/" * 40 + "file"), ""),
    "loop.toml": "",
    ".env": "A=1",
    "data/list.txt": "pear\napple\nfig\n",
    "data/binary": "\0\1\2\3",
    "Makefile": "up-to-date: data/a.txt\n\tfalse\nstale: src/main.c\n\tcp $< $@\n",
    ".gitignore": "logs\n.env\nloop.toml\n",
}
MODES = {"run.sh": 0o755, "private": 0o600, "read-only": 0o444, "closed-folder": 0o555, "tmp": 0o1777, "team": 0o2775}
LINKS = {"file": "../data/a.txt", "folder": "../src", "dangling": "nowhere", "loop": "loop"}


def lay_out(world, name):
    world.project = top = world.home / name / "project"
    world.path = top / "loop.toml"
    for file, text in FILES.items():
        world.write(file, text)
    for folder in ("data/hollow", "modes/tmp", "modes/team", "links"):
        (top / folder).mkdir()
    with open(top / "logs/big.log", "r+b") as log:
        log.seek(210_000_000)
        log.write(b"\nFATAL\n")
    os.link(top / "data/a.txt", top / "data/twin.txt")
    os.mkfifo(top / "data/pipe")
    with contextlib.suppress(OSError):
        os.setxattr(top / "data/a.txt", "user.note", b"1")
    for file, target in LINKS.items():
        (top / "links" / file).symlink_to(target)
    for file, mode in MODES.items():
        (top / "modes" / file).chmod(mode)
    later = {"backups/new": 1, "src/main.c": 2, "up-to-date": 3}
    for path in top.rglob("*"):
        time = LONG_AGO + later.get(str(path.relative_to(top)), 0) * 10**10
        os.utime(path, ns=(time, time), follow_symlinks=False)
    commit_all(top)
    world.write("src/untracked", "")
    for path in (top, top / "src", top / "src/untracked"):
        os.utime(path, ns=(LONG_AGO, LONG_AGO))


def script():
    lines = [f"echo @@; ({line}\n) </dev/null 2>&1; echo status $?" for line in COMMANDS]
    return "\n".join([f'export LC_ALL=C; python() {{ {shlex.quote(sys.executable)} -S "$@"; }}', *lines])


def results(output):
    return dict(zip(COMMANDS, output.split("@@\n")[1:], strict=True))


def picture(top):
    found = {}
    for path in top.rglob("*"):
        info = path.lstat()
        small = stat.S_ISREG(info.st_mode) and info.st_size < 100 and path.suffix != ".gz"
        if not {".git", "loop.toml"} & {*path.parts}:
            found[str(path.relative_to(top))] = info.st_mode, info.st_nlink, path.read_bytes() if small else None
    return found


BY_HAND = {}
"""Each command's result, and the files afterwards."""


@pytest.mark.parametrize(
    ("kind", "role", "secret"),
    [
        *((kind, "check", True) for kind in KINDS),
        ("bubblewrap", "worker", True),  # a worker needs no overlay, so both kinds run it alike
        ("landlock", "worker", True),
        ("landlock", "worker", False),
    ],
)
def test_ordinary_commands_give_the_same_results_as_by_hand(world, kind, role, secret):
    program("make")
    cage = Cage(world, kind, root=True)
    if not BY_HAND:
        lay_out(world, "hand")
        env = world.env | {"TMPDIR": str(world.tmp)}
        done = subprocess.run(["/bin/sh", "-c", script()], cwd=world.project, env=env, capture_output=True, text=True)
        BY_HAND.update(results=results(done.stdout), files=picture(world.project))
    lay_out(world, "box")
    untouched = picture(world.project)
    guards = {"frozen": [".git", "loop.toml"], "git": [".git"], "hidden": [".env"] if secret else []}
    with cage.box(keep=role == "worker", **guards) as box:
        in_box = box.run(script(), 120, network=False)
    assert results(in_box.out) == BY_HAND["results"]
    assert picture(world.project) == (BY_HAND["files"] if role == "worker" else untouched)


def test_a_live_database_and_an_open_log_lose_nothing(world, kind):
    world.write(".env", "A=1")
    python = f'{sys.executable} -IS -c \'import sqlite3, sys; c = sqlite3.connect("app.db", isolation_level=None)'
    query = f"{python}; print(*c.execute(sys.argv[1])); c.close()'"
    app = sqlite3.connect(world.project / "app.db", isolation_level=None)
    with contextlib.closing(app), open(world.project / "app.log", "a", buffering=1) as log:
        app.executescript("pragma journal_mode = wal; create table t (a); insert into t values (0)")
        log.write("before\n")
        count = f"{query} 'select count(*) from t'"
        worker = f"{count}; {query} 'insert into t values (1)'; echo worker >> app.log"
        run = Cage(world, kind, root=True).work(worker, f"{count}; echo check >> app.log; test -f done")
        app.executemany("insert into t values (?)", [(2,)] * 90)
        log.write("after\n")
        later = subprocess.run(count, shell=True, cwd=world.project, capture_output=True, text=True)
    assert (run.note, run.outputs) == ("(1,)", ["(1,)", "(2,)"])
    assert later.stdout == "(92,)\n"
    assert world.lines("app.log") == ["before", "worker", "after"]
