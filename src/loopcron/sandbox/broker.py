"""Makes the changes that Landlock cannot allow, on behalf of a confined command.

Landlock allows whole trees, so it cannot say "this folder, but not that file". A command therefore gets no right to
change such a folder. seccomp reports its calls here, and the broker makes those that the rules allow, on the real
files. Every other call goes on to the kernel, where Landlock decides. So a command that changes an argument after it
was read gains nothing. The broker acts only through handles whose real path it has checked.

This runs before every command, so it imports as little as it can.
"""

import _thread
import errno
import os
import stat
import sys

from loopcron.sandbox import kernel

assert sys.platform == "linux"

OUTSIDE, GRANTED, FREE, PINNED, FROZEN, HIDDEN = range(6)
"""What a path is. Landlock lets a command change what is GRANTED. A PINNED folder leads to a guarded file."""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_AT_CWD = -100
_AT_NO_FOLLOW = 0x100
_AT_REMOVE_FOLDER = 0x200
_AT_FOLLOW = 0x400
_LONGEST_PATH = 4096
_MOST_LINKS = 40
_ALIASES = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class LeftToKernel(Exception):
    """The broker has no part in this call."""


class Areas:
    """Tells what a real path is."""

    def __init__(self, rules: dict[str, list[str]]) -> None:
        self._granted = tuple(f"{path}/" for path in rules["write"])
        self._brokered = tuple(f"{path}/" for path in rules["brokered"])
        self._marks = dict.fromkeys(rules["pinned"], PINNED)
        self._marks |= dict.fromkeys(rules["frozen"], FROZEN) | dict.fromkeys(rules["hidden"], HIDDEN)
        self._names = {identity(path): path for path in self._marks}
        self._names.pop(None, None)
        self._frozen = [path for path in rules["frozen"] if not rules["shared memory"][0].startswith(f"{path}/")]
        self._within_frozen: set[tuple[int, int] | None] | None = None

    def is_frozen_elsewhere(self, handle: int) -> bool:
        """Whether this file has another name in a frozen folder. Few files have two, so the search is put off."""
        info = os.fstat(handle)
        if info.st_nlink < 2 or not stat.S_ISREG(info.st_mode):
            return False
        if self._within_frozen is None:
            folders = (found for top in self._frozen for found in os.walk(top))
            self._within_frozen = {identity(f"{folder}/{name}") for folder, _, names in folders for name in names}
        return (info.st_dev, info.st_ino) in self._within_frozen

    def of(self, path: str) -> int:
        if path.startswith(self._granted):
            return GRANTED
        if not path.startswith(self._brokered):
            return OUTSIDE
        found = max(self._mark(path), self._mark(path.removesuffix(" (deleted)")) if path[-1] == ")" else FREE)
        while (path := path.rpartition("/")[0]).startswith(self._brokered):
            if (above := self._mark(path)) > PINNED:
                found = max(found, above)
        return found

    def _mark(self, path: str) -> int:
        """A file has other names where it is hard-linked, and where the file system ignores letter case."""
        if path in self._marks:
            return self._marks[path]
        same = identity(path)
        other = self._names.get(same)
        return self._marks[other] if other and identity(other) == same else FREE


def identity(path: str) -> tuple[int, int] | None:
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return info.st_dev, info.st_ino


class Broker:
    """Each public method but `answer` stands for a system call, and takes its arguments."""

    def __init__(
        self, listener: int, rules: dict[str, list[str]], readable: set[tuple[int, int]], spares: list[int]
    ) -> None:
        """`readable` identifies what Landlock has a rule for. That includes `spares`, which are files with no name."""
        self._listener = listener
        self._areas = Areas(rules)
        self._shared_memory = rules["shared memory"][0]
        self._empty = rules["empty"][0]
        self._stand_ins = dict(zip(rules["replaced"], rules["stand-ins"], strict=True))
        self._readable = readable
        self._spares = spares
        self._handles: list[int] = []
        self._call = self._process = 0

    def answer(self, call: int, process: int, name: str, arguments: list[int]) -> None:
        self._call = call
        self._process = process
        try:
            getattr(self, name)(*arguments)
        except LeftToKernel:
            kernel.resume(self._listener, call)
        except OSError as problem:
            kernel.reply(self._listener, call, error=problem.errno or errno.EIO)
        else:
            if name != "open":  # which replies with a handle
                kernel.reply(self._listener, call)
        while self._handles:
            os.close(self._handles.pop())

    def open(self, folder: int, address: int, flags: int, mode: int) -> None:
        path = self._path(folder, address)
        flags &= 0x7FFFFFFF
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (exclusive or flags & os.O_NOFOLLOW)
        if flags & os.O_CREAT and not os.access(path, os.F_OK):
            for _ in range(_MOST_LINKS if follow else 0):
                if not os.path.islink(path):
                    break
                path = os.path.join(os.path.dirname(path), os.readlink(path))
            parent, name = self._entry(path, alone=True)
            self._take_umask()
            return self._hand_over(self._call, name, flags | os.O_NOFOLLOW, mode, parent)
        handle, real = self._find(path, follow=follow)
        if real in self._stand_ins and not flags & WRITING:
            return self._hand_over(self._call, self._stand_ins[real], flags)
        if flags & os.O_TMPFILE == os.O_TMPFILE and self._areas.of(f"{real}/#") == FREE:
            self._take_umask()
            return self._hand_over(self._call, ".", flags, mode, handle)
        area = self._areas.of(real)
        if area == OUTSIDE or (area == GRANTED and not path.startswith(self._shared_memory)):
            raise LeftToKernel
        if exclusive or (flags & WRITING and (area > FREE or self._areas.is_frozen_elsewhere(handle))):
            raise LeftToKernel
        kind = stat.S_IFMT(os.fstat(handle).st_mode)
        flags &= ~(os.O_CREAT | os.O_NOFOLLOW)
        if kind == stat.S_IFREG:
            # Empty, not refused: an error from `grep -r` is turned into a pass by `!`.
            return self._hand_over(self._call, self._empty if area == HIDDEN else _name_of(handle), flags)
        if kind != stat.S_IFIFO or area != FREE:
            raise LeftToKernel
        _thread.start_new_thread(self._open_pipe, (self._call, os.dup(handle), flags))
        return None

    def mkdir(self, folder: int, address: int, mode: int) -> None:
        parent, name = self._entry(self._path(folder, address), most=PINNED, alone=True)
        self._take_umask()
        os.mkdir(name, mode & 0o7777, dir_fd=parent)

    def mknod(self, folder: int, address: int, mode: int) -> None:
        parent, name = self._entry(self._path(folder, address))
        self._take_umask()
        os.mknod(name, mode & 0xFFFF, dir_fd=parent)  # Landlock refuses devices to the broker too

    def unlink(self, folder: int, address: int, flags: int) -> None:
        parent, name = self._entry(self._path(folder, address), most=PINNED, alone=True)
        (os.rmdir if flags & _AT_REMOVE_FOLDER else os.unlink)(name, dir_fd=parent)

    def symlink(self, target: int, folder: int, address: int) -> None:
        parent, name = self._entry(self._path(folder, address))
        os.symlink(self._text(target), name, dir_fd=parent)

    def rename(self, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        source = self._entry(self._path(old_folder, old))
        kernel.rename(*source, *self._entry(self._path(new_folder, new)), flags & 0xFFFFFFFF)

    def link(self, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        path = self._path(old_folder, old)
        handle = self._changeable(path, follow=bool(flags & _AT_FOLLOW) or not self._text(old))
        parent, name = self._entry(self._path(new_folder, new))
        os.link(_name_of(handle), name, dst_dir_fd=parent, follow_symlinks=True)

    def truncate(self, address: int, size: int) -> None:
        handle = self._changeable(self._path(_AT_CWD, address), follow=True)
        if size >> 63 or self._areas.is_frozen_elsewhere(handle):
            raise LeftToKernel
        os.truncate(_name_of(handle), size)

    def describe(self, folder: int, address: int, flags: int) -> None:
        """A change of mode, owner or times. Landlock does not see these, so this stops only accidents."""
        path = self._path(folder, address)
        _, real = self._find(path, follow=not (flags & _AT_NO_FOLLOW and self._text(address)))
        if self._areas.of(real) >= FROZEN:
            raise OSError(errno.EROFS, real)
        raise LeftToKernel

    def execute(self, folder: int, address: int) -> None:
        try:
            start = self._make_runnable(self._path(folder, address))
            if start.startswith(b"#!") and (words := start[2:].partition(b"\n")[0].partition(b"\0")[0].split()):
                self._make_runnable(os.path.join(f"/proc/{self._process}/cwd", os.fsdecode(words[0])))
        except OSError:
            pass
        raise LeftToKernel

    def _make_runnable(self, path: str) -> bytes:
        """Returns the start of the program.

        The kernel opens a program itself, and Landlock has no rule for one that this command made beside a hidden
        file. Rules cannot be added, but they follow a file, so a spare file that has one takes the program's place.
        """
        handle, real = self._find(path, follow=True)
        info = os.fstat(handle)
        area = self._areas.of(real)
        if area not in (FREE, FROZEN) or not stat.S_ISREG(info.st_mode) or not info.st_mode & 0o111:
            raise LeftToKernel
        program = self._hold(os.open(_name_of(handle), os.O_RDONLY))
        above = real
        while above and identity(above) not in self._readable:
            above = above.rpartition("/")[0]
        if not above and area == FREE and info.st_nlink:
            if not self._spares:
                os.write(2, os.fsencode(f"loopcron: {real} is new, and can be run only by your next command.\n"))
                raise LeftToKernel
            parent, name = self._entry(real)
            spare = self._spares.pop()
            try:
                while os.sendfile(spare, program, None, 1 << 30):
                    pass
                os.chmod(spare, stat.S_IMODE(info.st_mode))
                os.utime(spare, ns=(info.st_atime_ns, info.st_mtime_ns))
                draft = f".loopcron-{os.urandom(6).hex()}"
                os.link(_name_of(spare), draft, dst_dir_fd=parent, follow_symlinks=True)
            finally:
                os.close(spare)  # a file that is open for writing cannot be run
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        return os.pread(program, 256, 0)

    def _hand_over(self, call: int, path: str, flags: int, mode: int = 0, folder: int | None = None) -> None:
        handle = os.open(path, flags, mode & 0o7777, dir_fd=folder)
        try:
            theirs = kernel.give(self._listener, call, handle, flags & os.O_CLOEXEC)
        finally:
            os.close(handle)  # before the command goes on, or its locks would outlast its own handle
        kernel.reply(self._listener, call, value=theirs)

    def _open_pipe(self, call: int, handle: int, flags: int) -> None:
        """This waits for the other end, so it has its own thread."""
        try:
            self._hand_over(call, _name_of(handle), flags)
        except OSError as problem:
            kernel.reply(self._listener, call, error=problem.errno or errno.EIO)
        finally:
            os.close(handle)

    def _text(self, address: int) -> str:
        if not address:
            return ""
        try:
            memory = self._hold(os.open(f"/proc/{self._process}/mem", os.O_RDONLY))
            text, end, _ = os.pread(memory, _LONGEST_PATH, address).partition(b"\0")
        except (OSError, OverflowError):
            raise LeftToKernel from None
        if not end:
            raise LeftToKernel
        return os.fsdecode(text)

    def _path(self, folder: int, address: int) -> str:
        """The command's path, as this process must spell it. An empty one names `folder` itself."""
        path = self._text(address)
        own = f"/proc/{self._process}"
        if not path.startswith("/"):
            number = folder & 0xFFFFFFFF
            if number != _AT_CWD & 0xFFFFFFFF:
                return f"{own}/fd/{number}/{path}" if path else f"{own}/fd/{number}"
            if not path:
                raise LeftToKernel
            return f"{own}/cwd/{path}"
        if path.startswith(("/dev/", "/proc/")):
            path = _ALIASES.get(path, path)
            places = {"/dev/fd/": f"{own}/fd", "/dev/shm/": self._shared_memory}
            for prefix, place in (*places.items(), ("/proc/self/", own), ("/proc/thread-self/", own)):
                if path.startswith(prefix):
                    return f"{place}/{path.removeprefix(prefix)}"
        return path

    def _find(self, path: str, *, follow: bool) -> tuple[int, str]:
        """A handle, and its real path. If there is none, the kernel gives the command the reason."""
        try:
            handle = self._hold(os.open(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW))
            return handle, os.readlink(_name_of(handle))
        except OSError:
            if path.startswith(self._shared_memory):
                raise
            raise LeftToKernel from None

    def _changeable(self, path: str, *, follow: bool) -> int:
        handle, real = self._find(path, follow=follow)
        if self._areas.of(real) not in (GRANTED, FREE):
            raise LeftToKernel
        return handle

    def _entry(self, path: str, *, most: int = FREE, alone: bool = False) -> tuple[int, str]:
        """The folder and name of something that may be made, moved or removed. `alone`: the call names no other."""
        folder, slash, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", ".."):
            raise LeftToKernel
        handle, real = self._find(folder + slash, follow=True)
        least = FREE if alone and not path.startswith(self._shared_memory) else GRANTED
        if not least <= self._areas.of(f"{real}/{name}") <= most:
            raise LeftToKernel
        return handle, f"{name}/" if path.endswith("/") else name

    def _take_umask(self) -> None:
        status = os.read(self._hold(os.open(f"/proc/{self._process}/status", os.O_RDONLY)), 256)
        os.umask(int(status.partition(b"\nUmask:")[2][:6].strip() or b"77", 8))

    def _hold(self, handle: int) -> int:
        """It is closed when the call has been answered."""
        self._handles.append(handle)
        return handle


def _name_of(handle: int) -> str:
    return f"/proc/self/fd/{handle}"
