"""Under Landlock a worker has the real files, and a broker makes its changes beside the guarded ones."""

import os
import sys

import pytest

from support.cage import Cage

PYTHON = f"{sys.executable} -IS"


@pytest.fixture
def cage(world):
    world.write(".env", "42")
    world.write("tests/t.py", "bar")
    return Cage(world, "landlock", root=False)


def test_the_worker_is_in_the_real_workspace(cage, world):
    run = cage.work(f"pwd; echo x > {world.project}/by-its-path")
    assert run.note == str(world.project)
    assert world.read("by-its-path") == "x\n"


def test_the_mode_and_times_of_guarded_files_stay(cage, world):
    paths = [world.project / name for name in (".env", "tests", "tests/t.py")]
    before = [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths]
    cage.work("chmod -R 777 .; touch .env tests/t.py tests; ln -s .env l; chmod 0 l", top="protect = ['tests/**']")
    assert [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths] == before


def test_other_spellings_of_a_guarded_file_are_guarded_too(cage, world):
    world.write(
        "try.py",
        """
import contextlib, os
os.mkdir("sub")
os.symlink("..", "sub/up")
os.symlink("../tests/new", "sub/dangling")
for name in (".env", "tests/t.py", "tests/new"):
    names = [f"sub/../{name}", f"sub/up/{name}", f"/proc/self/cwd/{name}", f"/dev/shm/{os.getcwd()}/{name}"]
    with contextlib.suppress(OSError):
        names.append(f"/dev/fd/{os.open(name, os.O_PATH)}")
    for each in (*names, "sub/dangling"):
        for act in (
            lambda: print(open(each).read().replace("bar", ""), end=""),
            lambda: open(each, "a").write("cheat"),
            lambda: os.open(each, os.O_RDONLY | os.O_TRUNC),
            lambda: os.truncate(each, 0),
            lambda: os.link(each, "second", src_dir_fd=os.open(".", 0), follow_symlinks=True),
            lambda: each != "sub/dangling" and os.rename(each, "second"),
            lambda: each != "sub/dangling" and os.unlink(each),
        ):
            with contextlib.suppress(OSError):
                act()
""",
    )
    run = cage.work(f"{PYTHON} try.py; ls . tests", top="protect = ['tests/**']")
    assert run.note.split() == [".:", "loop.toml", "sub", "tests", "try.py", "tests:", "t.py"]
    assert (world.read(".env"), world.read("tests/t.py")) == ("42", "bar")


def test_shared_memory_is_the_commands_own(cage, world):
    name = f"/dev/shm/loopcron-test-{os.urandom(6).hex()}"
    lock = f"{PYTHON} -c 'import multiprocessing as m; print(m.Lock().acquire())'"
    run = cage.work(f"{lock}; echo x > {name}", f"{lock}; test -f done")
    assert (run.note, run.outputs) == ("True", ["True", "True"])
    assert not os.path.exists(name)


def test_a_command_that_runs_too_many_new_programs_is_told_what_to_do(cage, monkeypatch):
    monkeypatch.setattr("loopcron.sandbox.landlock.SPARES", 1)
    with cage.box(keep=True, hidden=[".env"]) as box:
        first = box.run("cp /bin/echo a; cp a b; ./a one; ./b two", 30, network=False)
        second = box.run("./b two", 30, network=False)
    assert first.out.startswith(f"one\nloopcron: {cage.world.project}/b is new, and can be run only by your next")
    assert second.out == "two\n"
