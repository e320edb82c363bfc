"""Copies one file so that a command cannot tell it from the original. It is a clone where the file system has those."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator

assert sys.platform != "win32"

_FICLONE = 0x40049409
_CLONE_NO_FOLLOW = 1
_PIECE = 1 << 20


class NoRoom(Exception):
    pass


class Copier:
    def __init__(self, room: int) -> None:
        """`room` is how many bytes it may write. Clones and holes take none."""
        self._room = room
        self._clones = True

    def copy(self, source: str, target: str, info: os.stat_result) -> None:
        try:
            reading = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except PermissionError:  # so the copy has the same size, and cannot be read either
            os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.truncate(target, info.st_size)
            describe(target, info, without=stat.S_IRWXU)
            return
        try:
            self._fill(reading, target, info)
            _copy_attributes(reading, target)
        finally:
            os.close(reading)
        describe(target, info)

    def _fill(self, reading: int, target: str, info: os.stat_result) -> None:
        if sys.platform == "darwin" and self._clones and _clone_on_macos(reading, target):
            return
        writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._clones = self._clones and _clone_on_linux(reading, writing)
            if self._clones:
                return
            self._room -= min(info.st_size, info.st_blocks * 512)
            if self._room < 0:
                raise NoRoom
            for start, end in _data(reading, info):
                while start < end and (piece := os.pread(reading, min(_PIECE, end - start), start)):
                    start += os.pwrite(writing, piece, start)
            os.ftruncate(writing, info.st_size)
        finally:
            os.close(writing)


def describe(target: str, info: os.stat_result, *, without: int = 0) -> None:
    """Give `target` the mode and times in `info`."""
    if not stat.S_ISLNK(info.st_mode):
        if stat.S_ISREG(info.st_mode) and info.st_uid != os.getuid():
            without |= stat.S_ISUID | stat.S_ISGID  # or another user's program would run as us
        os.chmod(target, stat.S_IMODE(info.st_mode) & ~without)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False)


def _data(handle: int, info: os.stat_result) -> Iterator[tuple[int, int]]:
    """The stretches between the holes."""
    end = 0
    while end < info.st_size and info.st_blocks * 512 < info.st_size:
        try:
            start = os.lseek(handle, end, os.SEEK_DATA)
        except OSError as problem:
            if problem.errno == errno.ENXIO:
                return
            break  # this file system does not tell
        end = os.lseek(handle, start, os.SEEK_HOLE)
        yield start, end
    yield end, info.st_size


def _copy_attributes(reading: int, target: str) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            for name in os.listxattr(reading):
                if name.startswith("user."):
                    os.setxattr(target, name, os.getxattr(reading, name))


def _clone_on_linux(reading: int, writing: int) -> bool:
    import fcntl

    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(writing, _FICLONE, reading)
            return True
    return False


def _clone_on_macos(reading: int, target: str) -> bool:
    import ctypes

    here = -2  # AT_FDCWD
    return bool(ctypes.CDLL(None).fclonefileat(reading, here, os.fsencode(target), _CLONE_NO_FOLLOW) == 0)
