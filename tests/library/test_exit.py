"""A process that has run a loop.py ends as any Python program does."""

import bz2
import gzip
import json
import os
import signal

from support.api import steps, verdict
from support.world import until

PASSING = "from loopcron import Loop\nloop = Loop('g', checks=['true'], execute={'command': 'true'}, verify=False)"
LOOP_PY = """
    import atexit, bz2, gc, gzip, logging.handlers, pathlib, threading, time
    from loopcron import Loop

    held = open("global.log", "a")
    zipped = gzip.open("zipped.gz", "at")
    packed = bz2.open("packed.bz2", "at")
    logger = logging.Logger("mine")
    logger.addHandler(logging.handlers.MemoryHandler(99, target=logging.FileHandler("logging.log")))

    def closure(file):
        return lambda: file.write("closure")

    enclosed = closure(open("closure.log", "a"))

    def late():
        threading.main_thread().join()
        time.sleep(0.05)
        pathlib.Path("thread.log").write_text("thread")

    def check(round):
        cycle = [open("cycle.log", "a")]
        cycle.append(cycle)
        gc.freeze()
        cycle[0].write("cycle")
        held.write("global")
        zipped.write("zipped")
        packed.write("packed")
        logger.warning("logging")
        enclosed()
        threading.Thread(target=late).start()
        atexit.register(cycle[0].write, " atexit")
        atexit.register(pathlib.Path("atexit.log").write_text, "atexit")
        atexit.register(print, "goodbye")
        return True

    loop = Loop("g", checks=[check, {"person": "Fine?"}], execute={"command": "true"}, verify=False)
"""


def assert_nothing_was_lost(world):
    for name in ("global", "closure", "logging", "thread", "atexit"):
        assert world.read(f"{name}.log").strip() == name
    assert world.read("cycle.log") == "cycle atexit"
    assert gzip.decompress((world.project / "zipped.gz").read_bytes()) == b"zipped"
    assert bz2.decompress((world.project / "packed.bz2").read_bytes()) == b"packed"


def test_files_threads_and_atexit_handlers_finish_and_the_json_stays_clean(world):
    done = world.cli("run", world.write("loop.py", LOOP_PY), "--json", cwd=world.root, code=6)
    assert_nothing_was_lost(world)
    assert all(map(json.loads, done.stdout.splitlines())) and done.stderr.endswith("goodbye\n")


def test_so_they_do_after_a_firing(world):
    path = world.write("loop.py", PASSING)
    world.now = world.clock() - 3600
    entry = world.add("* * * * *", path=path)
    world.write("loop.py", LOOP_PY)
    world.cli("run", "--entry", entry.id, "--home", world.state, cwd=world.root, code=6)
    assert_nothing_was_lost(world)


def test_so_they_do_after_a_model_was_called(world, api, sandbox):
    api.judge = steps(verdict(True))
    source = LOOP_PY.replace("gc.freeze()", "").replace(', execute={"command": "true"}, verify=False', "")
    world.cli("run", world.write("loop.py", source), code=6)
    assert api.of("judge")
    assert_nothing_was_lost(world)


def test_what_an_earlier_version_of_the_file_wrote_is_kept(world):
    source = """
        import gc, pathlib
        from loopcron import Loop

        log = open("loads.log", "a")
        log.write("first\\n")
        me = pathlib.Path(__file__)
        if "#" + "again" not in me.read_text():
            me.write_text(me.read_text().replace("first", "second") + "#" + "again")
        loop = Loop("g", checks=[lambda round: gc.collect() >= 0], execute={"command": "true"}, verify=False)
    """
    world.cli("run", world.write("loop.py", source), code=None)
    assert sorted(world.lines("loads.log")) == ["first", "second"]


def test_so_is_what_a_file_wrote_before_it_failed(world):
    world.cli("run", world.write("loop.py", "log = open('a.log', 'w')\nlog.write('begun')\n1 / 0"), code=1)
    assert world.read("a.log") == "begun"


def test_a_closed_pipe_does_not_change_the_exit_code(world):
    codes = []
    for path in (world.write("loop.py", PASSING), world.chore("true", check="true")):
        reading, writing = os.pipe()
        os.close(reading)
        with world.start("run", path, stdout=writing) as process:
            os.close(writing)
            codes.append(process.wait(60))
    assert codes[0] == codes[1] != 120


def test_a_thread_that_never_ends_cannot_keep_the_process_from_being_ended(world):
    source = """
        import threading, time
        from loopcron import Loop

        def forever():
            threading.main_thread().join()
            open("waiting", "w").close()
            time.sleep(120)

        threading.Thread(target=forever).start()
        loop = Loop("g", checks=["true"], execute={"command": "true"}, verify=False)
    """
    with world.start("run", world.write("loop.py", source)) as process:
        try:
            until((world.project / "waiting").exists)
            process.terminate()
            assert process.wait(30) == -signal.SIGTERM
        finally:
            process.kill()


def test_a_loop_without_python_keeps_the_quick_exit(world):
    site = world.write("../site/sitecustomize.py", "import atexit\natexit.register(print, 'torn down')").parent
    world.chore("touch done")
    assert "torn down" not in world.cli("run", env={"PYTHONPATH": str(site)}).stdout
