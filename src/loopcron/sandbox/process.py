"""Runs one command, with a timeout, bounded output, and nothing left running afterwards."""

import contextlib
import io
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from loopcron.util import log
from loopcron.util.stop import Stop

KEPT = 128 * 1024
"""Bytes kept from each end of a stream."""
LONGEST_LINE = 32_000_000
"""A longer one arrives in pieces."""
_EXIT_WAIT = 2.0
"""Seconds for a program to end by itself, once its pipes have closed."""
_SUPERVISOR = os.path.join(os.path.dirname(__file__), "supervisor.py")


class ProcessResult(NamedTuple):
    code: int | None
    """None: it timed out."""
    out: str
    err: str = ""


class HeadAndTail:
    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def drain(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := stream.read(1 << 16):
                self._size += len(chunk)
                room = KEPT - len(self._head)
                self._head += chunk[:room]
                self._tail += chunk[room:]
                del self._tail[:-KEPT]

    def text(self) -> str:
        cut = self._size - 2 * KEPT
        gap = f"\n[... {cut} bytes cut ...]\n".encode() if cut > 0 else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stop: Stop,
    stdin: bytes | None = None,
    contained: bool = False,
    on_line: Callable[[bytes], None] | None = None,
) -> ProcessResult:
    """Without `stdin`, both output streams arrive in `out`, in order.

    `contained` says that `argv` itself ends its whole tree when it or this process dies. Otherwise a supervisor does.
    `on_line` gets each line of `out` as it arrives, on another thread. Those lines are not kept.
    """
    stop.check()
    with contextlib.ExitStack() as cleanup:
        child = _start(argv, cwd, env, cleanup, piped=stdin is not None, contained=contained)
        out = HeadAndTail()
        err = HeadAndTail()
        readers = [_thread(partial(_lines, on_line) if on_line else out.drain, child.stdout)]
        if stdin is not None:
            readers.append(_thread(err.drain, child.stderr))
            _thread(_feed, child.stdin, stdin)
        exited = _watch(child)
        try:
            finished = stop.wait(timeout, exited)
        finally:
            _end(child, exited, contained=contained)
            for reader in readers:
                reader.join(2)  # the tree is gone, unless part of it escaped where only process groups hold it
        log.debug("it ended with %s", child.returncode if finished else "a timeout")
        if child.returncode:
            stop.check()  # a shutdown signals the command as well as us, and that is no failure of its own
        return ProcessResult(child.returncode if finished else None, out.text(), err.text())


class Piped:
    """A program that is talked to, line by line, until it is closed. A supervisor ends its tree, as for `run`."""

    def __init__(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        self._cleanup = contextlib.ExitStack()
        self._child = _start(argv, cwd, env, self._cleanup, piped=True, contained=False)
        self._err = HeadAndTail()
        self._in = cast(io.RawIOBase, self._child.stdin)
        self._out = io.BufferedReader(self._cleanup.enter_context(cast(io.RawIOBase, self._child.stdout)))
        self._draining = _thread(self._err.drain, self._child.stderr)
        self._exited = _watch(self._child)

    @property
    def ended(self) -> bool:
        return self._exited.is_set()

    def read_line(self) -> bytes:
        """Empty at the end."""
        with contextlib.suppress(OSError, ValueError):
            if line := self._out.readline(LONGEST_LINE):
                return line
        self._exited.wait(_EXIT_WAIT)  # so that the caller can then ask for the exit status
        return b""

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # the reader finds that it has ended
            while data:
                data = data[self._in.write(data) :]

    def exit_report(self) -> str | None:
        """Its exit status and what it wrote to stderr. None while it runs."""
        if not self.ended:
            return None
        self._draining.join(_EXIT_WAIT)
        return f"status {self._child.returncode}: {self._err.text().strip() or 'it said nothing'}"

    def close(self) -> None:
        with self._cleanup:
            self._in.close()
            self._exited.wait(_EXIT_WAIT)
            _end(self._child, self._exited, contained=False)


def _start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    cleanup: contextlib.ExitStack,
    *,
    piped: bool,
    contained: bool,
) -> subprocess.Popen[bytes]:
    log.debug("starting in %s: %s", cwd, argv)
    inherited: tuple[int, ...] = ()
    if not contained:
        inherited = () if sys.platform == "win32" else _lifeline(cleanup)
        python = sys.executable.replace("pythonw.exe", "python.exe")  # it needs the standard streams
        argv = [python, "-I", "-S", _SUPERVISOR, str(inherited[0] if inherited else os.getpid()), *argv]
    return subprocess.Popen(
        argv,
        bufsize=0,
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if piped else subprocess.STDOUT,
        pass_fds=inherited,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _watch(child: subprocess.Popen[bytes]) -> threading.Event:
    """The event is set when `child` has exited."""
    exited = threading.Event()

    def wait() -> None:
        child.wait()
        exited.set()

    _thread(wait)
    return exited


def _end(child: subprocess.Popen[bytes], exited: threading.Event, *, contained: bool) -> None:
    if not exited.is_set():
        child.terminate()
        if not exited.wait(10):
            child.kill()
    if not contained and (child.returncode or 0) < 0 and sys.platform == "linux":
        from loopcron.sandbox import supervisor

        supervisor.end_session(child.pid)


def _lifeline(cleanup: contextlib.ExitStack) -> tuple[int]:
    """A pipe whose other end closes when this process dies."""
    reading, writing = os.pipe()
    cleanup.callback(os.close, reading)
    cleanup.callback(os.close, writing)
    return (reading,)


def _lines(on_line: Callable[[bytes], None], stream: io.RawIOBase) -> None:
    with io.BufferedReader(stream) as lines:
        while line := lines.readline(LONGEST_LINE):
            on_line(line)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(OSError), pipe:  # a program need not read its input
        while data:
            data = data[pipe.write(data) :]


def _thread(target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
