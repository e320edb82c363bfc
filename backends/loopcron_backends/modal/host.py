"""The functions that are deployed. Each container serves one call, by running loopcron's ordinary commands."""

import contextlib
import errno
import io
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import modal
from modal.exception import InputCancellation

from loopcron import wake
from loopcron.diagnostics import explain
from loopcron.errors import TRY_LATER, LoopBusy, LoopcronError
from loopcron.outcomes import EXIT_CODES
from loopcron.state import entries, files, home, owner
from loopcron.state.home import StateDir
from loopcron.util.log import ignoring
from loopcron_backends.modal import layout, service
from loopcron_backends.modal.lease import BEAT, RUN, Lease
from loopcron_backends.modal.volume_copy import VolumeCopy

SAVE_EVERY = 15.0
"""Seconds between commits while no snapshot is saved, as during a long command."""
_HOME = Path(layout.ROOT, layout.STATE)
_SAVED_HOME = Path(layout.MOUNT, layout.STATE)


def tick() -> None:
    """A wake of the scheduler."""
    host = _Container()
    host.volume.reload()
    if not (host.saved / entries.FILE).exists() or wake.quiet(str(_SAVED_HOME), host.id, time.time()):
        return  # `add` sends the entry last
    with ignoring(LoopBusy):
        code = host.run(["run", "--entry", host.id])
        if code not in (0, TRY_LATER, EXIT_CODES["cancelled"]):
            # Nobody reads a container's output, but Modal shows a failed call.
            raise RuntimeError(f"The run ended with exit status {code}. `loopcron status {host.id}` says why.")


def command(arguments: list[str], token: str, replies_id: str) -> None:
    """A command from the user's machine. Its output, and then how it ended, go back through a Queue."""
    host = _Container()
    replies = modal.Queue.from_id(replies_id)

    def reply(kind: str, value: object) -> None:
        with ignoring(modal.Error, queue.Full):  # a reader that has gone does not end the run
            replies.put((kind, value), block=False)

    try:
        if not host.lease.first_try(token):
            raise LoopcronError("Modal interrupted the command. See `loopcron status`, and repeat it if need be.")
        with contextlib.redirect_stdout(_Relay("out", reply)), contextlib.redirect_stderr(_Relay("err", reply)):
            host.run(arguments, token, lambda code: reply("exit", code))
    except (LoopcronError, OSError) as problem:
        reply(explain(problem).outcome, str(explain(problem)))


def preflight(loop_file: str, timezone: str, due: float) -> dict[str, Any]:
    """Try the sandbox and the checks, as `add` does elsewhere. Nothing is saved, so this needs no lease."""
    from loopcron import config
    from loopcron.scheduler import preflight
    from loopcron.util.stop import Stop
    from loopcron.util.times import local, zone_named

    host = _Container()
    try:
        host.load()
        loop = config.load(Path(loop_file))
        variables = _variables()
        when = local(due, zone_named(timezone))
        preflight.require_agents(loop, loop.roles, host.folder, variables, when)
        return {"rehearsal": files.plain(preflight.preflight(loop, host.folder, variables, when, Stop()))}
    except (LoopcronError, OSError) as problem:
        return {"problem": str(explain(problem))}


class _Container:
    def __init__(self) -> None:
        self.id = os.environ[layout.ID_VARIABLE]
        self.folder = StateDir(_HOME, self.id)
        self.saved = StateDir(_SAVED_HOME, self.id)
        self.volume = modal.Volume.from_name(layout.name_for(self.id))
        self.lease = Lease(self.id)
        self._began = time.monotonic()
        own = (entries.FILE, entries.ENV_FILE, owner.STOP_FILE, "lock", "sandbox")
        stay = {f"{layout.STATE}/locks", *(f"{layout.state_of(self.id)}/{name}" for name in own)}
        self._copy = VolumeCopy(
            Path(layout.MOUNT),
            Path(layout.ROOT),
            lambda name: name in stay or (name.startswith(layout.STATE) and name.endswith(files.DRAFT)),
        )
        self._lock = threading.RLock()
        self._confirmed = 0.0
        """When the lease was last seen to be ours."""
        self._uncommitted = self._in_command = False
        self._interruption: type[BaseException] = KeyboardInterrupt
        """What Modal expects back. It runs a preempted input again only if this gets through."""

    def load(self) -> None:
        self.volume.reload()
        self._copy.load()
        kept = _variables()
        entries.keep_variables(self.folder, kept)
        for name in [name for name, value in os.environ.items() if not value and name not in kept]:
            del os.environ[name]  # it was unset, which in a Secret only blanks it

    def run(self, arguments: list[str], token: str = "", report: Callable[[int], None] = lambda code: None) -> int:
        """Take the lease, reload, work, commit, release; and if the entry has ended, stop the app."""
        running = arguments[0] == "run"
        with self.lease.take(RUN if running else arguments[0], token):
            self.load()
            home.hosts[_HOME] = home.Host(self.id, self._commit)
            self.lease.on_end = self._end_run
            if running and not any(word.startswith("--deadline") for word in arguments):
                left = float(os.environ[layout.TIMEOUT_VARIABLE]) - layout.SPARE / 2 - (time.monotonic() - self._began)
                arguments = [arguments[0], f"--deadline={max(left, 1):.0f}s", *arguments[1:]]
            with self._saving():
                code = self._run_command(arguments)
            ended = self._record_ending()
        if code == EXIT_CODES["cancelled"] and not self.lease.asked_to_stop:
            raise self._interruption
        report(code)
        if ended:
            service.dismantle(self.id)
        return code

    def _run_command(self, arguments: list[str]) -> int:
        from loopcron import cli
        from loopcron.engine import runner

        if owner.last(self.folder):
            # The copy makes every file look newer than the crash, which would pass for the user's own edits.
            with ignoring(LoopcronError):  # the command reports it
                runner.open_state(self.folder, None, time.time())
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        if sys.platform != "win32":
            handlers[signal.SIGUSR1] = signal.signal(signal.SIGUSR1, self._cancel)
        self._in_command = True
        try:
            return cli.main(arguments)
        finally:
            self._in_command = False
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _cancel(self, *_: object) -> None:
        """Modal has cancelled the call. Its own handler would raise in the middle of the run, leaving no outcome."""
        self._interruption = InputCancellation
        signal.raise_signal(signal.SIGINT)

    def _end_run(self) -> None:
        if not self.lease.asked_to_stop:
            if self._in_command:
                os.kill(os.getpid(), signal.SIGTERM)  # unlike a person's stop, this is retried at the next wake
        elif running := owner.last(self.folder):
            (self.folder / owner.STOP_FILE).write_bytes(running.name)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        done = threading.Event()

        def keep_saving() -> None:
            while not done.wait(SAVE_EVERY):
                with ignoring(OSError):  # the run's own next save reports it
                    self._commit()

        saver = threading.Thread(target=keep_saving, name="loopcron saver", daemon=True)
        saver.start()
        try:
            yield
        finally:
            done.set()
            saver.join()
            self._commit()

    def _commit(self) -> None:
        """If this returns, whoever takes over will see what was saved: the lease was still ours after the commit."""
        with self._lock:
            self._confirmed = 0.0
            self._may_write()
            was_pending = self._uncommitted
            self._uncommitted = True
            if self._copy.push(self._may_write) or was_pending:
                self._may_write()
                try:
                    self.volume.commit()
                except Exception as problem:
                    raise OSError(errno.EIO, f"The Volume could not be committed ({problem})") from None
                self.lease.confirm()
            self._uncommitted = False

    def _may_write(self) -> None:
        if self.lease.lost or not self._confirmed or time.monotonic() - self._confirmed > BEAT:
            asked = time.monotonic()
            self.lease.confirm()
            self._confirmed = asked

    def _record_ending(self) -> bool:
        """The entry's record is the one file that `add` may replace during a run, so it is looked at anew."""
        entry = entries.load(self.folder)
        if not entry or not entry.ended:
            return False
        self.volume.reload()
        current = entries.load(self.saved)
        if not current or current.created != entry.created:
            return False
        self.lease.confirm()
        entries.save(self.saved, entry)
        self.volume.commit()
        return True


class _Relay(io.TextIOBase):
    encoding, errors = "utf-8", "backslashreplace"

    def __init__(self, kind: str, reply: Callable[[str, object], None]) -> None:
        self._kind = kind
        self._reply = reply
        self._pending = ""

    def write(self, text: str) -> int:
        self._pending += text
        if text.endswith("\n"):
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._pending = self._pending, ""
        for start in range(0, len(text), 100_000):  # an item holds a megabyte
            self._reply(self._kind, text[start : start + 100_000])


def _variables() -> dict[str, str]:
    from loopcron.scheduler.variables import SYSTEM

    names = (*SYSTEM, *os.environ.get(layout.KEPT_VARIABLE, "").split())
    return {name: os.environ[name] for name in names if name in os.environ}
