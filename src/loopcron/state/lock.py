"""The kernel's locks. Their files are never deleted, since that would let a second holder in."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import portalocker

from loopcron.errors import LoopBusy, LoopcronError
from loopcron.state import files, owner
from loopcron.state.home import StateDir, private
from loopcron.util import log
from loopcron.util.stop import Stop

_LISTEN = 0.2
_TAKEOVER = 30.0


@contextlib.contextmanager
def locked(path: Path, wait: Callable[[], object], *, shared: bool = False) -> Iterator[None]:
    """Hold `path`. While another does, `wait` is called between tries, and gives up by raising."""
    private(path.parent)
    kind = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    with open(path, "a+b") as file:
        while True:
            try:
                portalocker.lock(file, kind | portalocker.LOCK_NB)
                break
            except portalocker.AlreadyLocked:
                wait()
            except portalocker.LockException as problem:
                raise LoopcronError(f"Cannot lock {path}: {problem}. Set LOOPCRON_HOME to a local disk.") from None
        try:
            yield
        finally:
            portalocker.unlock(file)


@contextlib.contextmanager
def own(folder: StateDir, stop: Stop, *, force: bool = False) -> Iterator[owner.Owner | None]:
    """Be the loop's one owner, with a heartbeat, or raise LoopBusy. Gives an owner before, if that one crashed."""
    limit = time.monotonic() + _TAKEOVER

    def refuse() -> None:
        if force and time.monotonic() < limit:
            # The lock is held a moment longer than the heartbeat shows, at both ends.
            owner.end(folder)
            stop.wait(0.02)
            return
        holder = owner.current(folder)
        who = f"Process {holder.pid}" if holder else "Another process"
        state = "holds this loop but is hung" if holder and holder.hung else "is running this loop"
        raise LoopBusy(f"{who} {state}. `loopcron stop` ends it, and `loopcron run --force` takes over.")

    with locked(folder / "lock", refuse):
        if owner.last(folder) and not (folder / owner.CRASHED_FILE).exists():
            files.replace(folder / owner.CRASHED_FILE, (folder / owner.FILE).read_bytes(), sync=False)
        crashed = files.load_hint(folder / owner.CRASHED_FILE, owner.Owner)
        me = owner.Owner(os.getpid(), owner.birth_of(os.getpid()) or "", time.time(), 0, 0)
        done = threading.Event()

        def beat() -> None:
            files.save(folder / owner.FILE, me._replace(beat=time.time(), awake=owner.awake_seconds()), sync=False)

        def keep_beating() -> None:
            last = time.monotonic()
            while not done.wait(_LISTEN):
                with contextlib.suppress(OSError):
                    if (folder / owner.STOP_FILE).read_bytes() == me.name:
                        stop.cancel("Stopped by `loopcron stop`", by_person=True)
                if time.monotonic() - last >= owner.BEAT:
                    last = time.monotonic()
                    with log.ignoring(OSError):  # the run itself reports a full disk
                        beat()

        beat()
        heart = threading.Thread(target=keep_beating, name="loopcron heartbeat", daemon=True)
        heart.start()
        try:
            yield crashed
        finally:
            done.set()
            heart.join()
            for name in (owner.FILE, owner.STOP_FILE):
                with contextlib.suppress(OSError):
                    files.patiently((folder / name).unlink)
