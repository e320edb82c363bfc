"""A firing that hangs under a scheduler that starts no second one."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from loopcron.state import entries, files, owner
from support.faults import HOLD, add_due
from support.world import until

FIRING = "from loopcron import __main__; from loopcron.alerts import watchdog; watchdog.EVERY = 0.2; __main__.main()"


@pytest.mark.parametrize("backend", ["systemd", "launchd", "crontab"])
def test_only_such_a_firing_has_a_watchdog_and_it_ends_with_the_firing(world, backend):
    with firing(world, backend) as process:
        found = watchdogs(process)
        process.kill()
    assert len(found) == (backend != "crontab")
    until(lambda: all(owner.birth_of(each.pid) is None for each in found))


def test_a_hung_firing_is_reported_with_no_help_from_the_scheduler(world, web):
    with firing(world, "systemd", f"[notify]\nurls = ['{web.url()}']") as process:
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            beat = owner.last(world.folder)
            files.save(world.folder / owner.FILE, beat._replace(awake=beat.awake - owner.HUNG_AFTER - 1))
            assert until(web.titles) == ["project: hung"]
        finally:
            for watchdog in watchdogs(process):  # or its next firing would take the loop over
                os.killpg(watchdog.pid, signal.SIGKILL)
            process.kill()


def firing(world, backend, extra=""):
    world.chore(HOLD, extra=extra)
    arguments = add_due(world)
    files.save(world.folder / entries.FILE, world.entry._replace(backend=backend))
    process = subprocess.Popen([sys.executable, "-c", FIRING, *arguments], env=world.env)
    until(lambda: world.lines("owners"))
    return process


def watchdogs(process):
    return [child for child in psutil.Process(process.pid).children() if "watchdog.py" in " ".join(child.cmdline())]
