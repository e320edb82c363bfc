"""Runs one command, and ends everything it started when it exits, on SIGTERM, or when the owner dies.

A script, started as `python -I -S supervisor.py LIFELINE COMMAND...`, so it imports as little as it can. LIFELINE is a
pipe that only the owner holds open or, on Windows, the owner's process id.
"""

import os
import sys

GRACE = 2.0


def _posix(lifeline: int, argv: list[str]) -> int:
    if sys.platform == "win32":
        raise NotImplementedError
    import _signal as signal  # type: ignore[import-not-found]
    import select
    import time

    if sys.platform == "linux":
        import ctypes

        # PR_SET_CHILD_SUBREAPER: orphans become our children, even after setsid
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if select.select([lifeline], [], [], 0)[0]:
        return 137
    try:
        restore = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT)
        child = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=restore)
    except OSError as problem:
        missing = isinstance(problem, FileNotFoundError)
        print(f"{argv[0]}: {'not found' if missing else problem.strerror}", file=sys.stderr)
        return 127 if missing else 126

    code: int | None = None

    def reap() -> bool:
        """Whether any child is left."""
        nonlocal code
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == child:
                    code = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False

    def send(number: int) -> None:
        for target in (-child, *(_descendants() if reap() else ())):
            try:  # noqa: SIM105 - contextlib would slow every start
                os.kill(target, number)
            except OSError:
                pass

    def pause(seconds: float | None) -> bool:
        """Whether to carry on: the owner lives and has not asked for the end."""
        ready = select.select([lifeline, signals], [], [], seconds)[0]
        return lifeline not in ready and not (ready and signal.SIGTERM in os.read(signals, 512))

    while code is None and pause(None):
        reap()
    send(signal.SIGTERM)
    limit = time.monotonic() + (GRACE if code is None else GRACE / 10)
    while reap() and time.monotonic() < limit and pause(0.02):
        pass
    send(signal.SIGKILL)
    limit = time.monotonic() + GRACE
    while reap() and time.monotonic() < limit:
        time.sleep(0.002)
        send(signal.SIGKILL)
    if code is None:
        return 137
    return code if code >= 0 else 128 - code


def end_session(leader: int) -> None:
    """For the owner, when a supervisor was itself killed."""
    import contextlib

    ended: set[int] = set()
    while left := {pid for pid, _, session in _processes() if session == leader} - ended:
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, 9)
        ended |= left


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent, _ in _processes():
        children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]


def _processes() -> list[tuple[int, int, int]]:
    """Each one's id, parent and session."""
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        try:
            with open(f"/proc/{int(name)}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
            found.append((int(name), int(fields[1]), int(fields[3])))
        except (OSError, ValueError, IndexError):
            continue
    return found


def _windows(owner: int, argv: list[str]) -> int:
    """Join a job that is killed when its last handle, ours, closes."""
    if sys.platform != "win32":
        raise NotImplementedError
    import ctypes
    import subprocess
    import threading
    from ctypes import wintypes

    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = kernel.GetCurrentProcess.restype = wintypes.HANDLE
    job = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
    limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[4] = 0x2000  # LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    if not (
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        and kernel.AssignProcessToJobObject(job, wintypes.HANDLE(kernel.GetCurrentProcess()))
    ):
        raise ctypes.WinError(ctypes.get_last_error())
    handle = wintypes.HANDLE(kernel.OpenProcess(0x100000, False, owner))  # SYNCHRONIZE

    def exit_with_owner() -> None:
        kernel.WaitForSingleObject(handle, wintypes.DWORD(0xFFFFFFFF))
        os._exit(137)

    threading.Thread(target=exit_with_owner, daemon=True).start()
    # Not shutil.which: that looks in the current folder first, where a worker can plant a program.
    folders = [""] if os.path.dirname(argv[0]) else [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    endings = [*os.environ.get("PATHEXT", ".EXE;.BAT;.CMD").split(";"), ""]
    names = (os.path.abspath(os.path.join(folder, argv[0] + ending)) for folder in folders for ending in endings)
    program = next(filter(os.path.isfile, names), None)
    if not program:
        print(f"{argv[0]}: not found", file=sys.stderr)
        return 127
    # cmd.exe reads its line raw, so quoting it as one argument would change it.
    line = f'"{program}" /d /s /c "{argv[2]}"' if argv[:2] == ["cmd", "/c"] else [program, *argv[1:]]
    try:
        return min(subprocess.call(line, stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr), 255)
    except OSError as problem:
        print(f"{argv[0]}: {problem.strerror}", file=sys.stderr)
        return 126


if __name__ == "__main__":
    os._exit((_windows if sys.platform == "win32" else _posix)(int(sys.argv[1]), sys.argv[2:]))
