"""The heartbeat, which says who holds a loop's lock. Reading it never touches the lock."""

import os
import sys
import time
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.util import log

FILE = "owner.json"
CRASHED_FILE = "crashed.json"
"""A dead owner's last heartbeat, kept until what it left has been put in order."""
STOP_FILE = "stop"
"""Holds the `name` of the owner that is to stop, so that it can never stop the next one."""
BEAT = 2.0
HUNG_AFTER = 30.0


class Owner(NamedTuple):
    pid: int
    birth: str
    """Tells this process from any other that is given its pid."""
    since: float
    beat: float
    awake: float
    """`awake_seconds` at the last beat."""

    @property
    def name(self) -> bytes:
        return f"{self.pid} {self.since}".encode()

    @property
    def alive(self) -> bool:
        return birth_of(self.pid) == self.birth

    @property
    def hung(self) -> bool:
        return awake_seconds() - self.awake > HUNG_AFTER


def awake_seconds() -> float:
    """A clock that all processes share, that cannot be set, and that stands still while the machine sleeps."""
    if sys.platform == "win32":
        import ctypes

        ticks = ctypes.c_ulonglong()
        ctypes.windll.kernel32.QueryUnbiasedInterruptTime(ctypes.byref(ticks))
        return ticks.value / 1e7
    return time.monotonic()


def birth_of(pid: int) -> str | None:
    """None if no such process is running."""
    if sys.platform == "linux":
        # psutil's start time moves when the clock is set; ticks since boot do not.
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat, open("/proc/sys/kernel/random/boot_id") as boot:
                state, *fields = stat.read().rpartition(b")")[2].split()
                return None if state in b"ZX" else f"{boot.read().strip()}/{int(fields[18])}"
        except OSError:
            return None
    else:
        import psutil

        try:
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
        except psutil.Error:
            return None


def last(folder: StateDir) -> Owner | None:
    """The owner that wrote the heartbeat. One that ends in good order removes it, so a dead one has crashed."""
    return files.load_hint(folder / FILE, Owner)


def current(folder: StateDir) -> Owner | None:
    owner = last(folder)
    return owner if owner and owner.alive else None


def end(folder: StateDir, grace: float = 10.0) -> Owner | None:
    """Ask the owner to stop, and kill it if it is hung or does not listen. Returns who it was."""
    owner = current(folder)
    if owner is None:
        return None

    def gone(within: float) -> bool:
        limit = time.monotonic() + within
        while (now := current(folder)) and now.name == owner.name:
            if time.monotonic() > limit:
                return False
            time.sleep(0.02)
        return True

    with log.ignoring(OSError):  # on a full disk it is killed instead
        (folder / STOP_FILE).write_bytes(owner.name)
        gone(0 if owner.hung else grace)
    if not gone(0):
        with log.ignoring(OSError):  # it may have gone just now
            os.kill(owner.pid, 9)
        if not gone(grace):
            raise LoopcronError(
                f"Process {owner.pid} could not be killed. It may be another user's, or stuck on a disk."
            )
    return owner
