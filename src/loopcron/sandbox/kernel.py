"""Landlock and seccomp through ctypes. The numbers are those of linux/landlock.h, seccomp.h, audit.h and unistd.h.

It is loaded before every command, so it imports as little as it can.
"""

import ctypes
import errno
import os
import stat
import struct
import sys

assert sys.platform == "linux"

ABI_WITH_TRUNCATE = 3
ABI_WITH_IOCTL = 5
ABI_WITH_SCOPES = 6

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_DIR = 8
_TRUNCATE = 1 << 14
_IOCTL = 1 << 15
_MAKE_DEVICES = 1 << 6 | 1 << 11
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = ~(_MAKE_DEVICES | _IOCTL)
_SCOPE_SOCKETS = 1
_SCOPE_SIGNALS = 2

_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "riscv64": (0xC00000F3, 1)}
"""Each one's audit number, and its column in the tables of system calls below."""
_SOCKET = (41, 198)
_SOCKETPAIR = (53, 199)
_SECCOMP = (317, 277)
_RENAMEAT2 = (316, 276)
_KILL = (62, 129)
_AT_A_PROCESS = (_KILL, (200, 130), (234, 131), (129, 138), (297, 240), (302, 261))
"""kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo and prlimit64."""
_ABSENT = (
    (425, 425),  # io_uring, which opens sockets without the system call
    (424, 424),  # pidfd_send_signal
    *((248, 217), (249, 218), (250, 219)),  # the user's keyrings
    *((29, 194), (30, 196), (31, 195), (64, 190), (65, 193), (66, 191), (220, 192)),  # shared memory and semaphores
    *((68, 186), (69, 189), (70, 188), (71, 187), (240, 180), (241, 181)),  # message queues
)
_INTERNET = (2, 10, 16)
"""AF_INET, AF_INET6, and AF_NETLINK, which the resolver asks for this machine's addresses."""
_CONNECTED = (1, 5)
"""SOCK_STREAM and SOCK_SEQPACKET. One of a datagram pair could send to any local socket."""
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000
_REPORT = 0x7FC00000
_NEW_LISTENER = 1 << 3
_UNINTERRUPTED = 1 << 5
"""Once the broker has a call, no signal restarts it, which would make the change twice."""
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_HANDLE = 0x40182103
_SET_FLAGS = 0x40082104

Instruction = tuple[int, int, int, int]
FlagTest = tuple[int, int, bool]
"""An argument's position, a mask, and whether a call with any of those bits is reported. No bits match any call."""
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function} {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def abi() -> int:
    """The version of Landlock, or 0."""
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def close_abstract_sockets() -> None:
    """For this thread and what it starts. An older kernel can only refuse local sockets altogether."""
    _no_new_privileges()
    if abi() >= ABI_WITH_SCOPES:
        restrict(_create(0, _SCOPE_SOCKETS))
    else:
        refuse_calls(network=True, spared=[])


def _no_new_privileges() -> None:
    _call("prctl", 38, 1, 0, 0, 0)


def drop_privileges() -> None:
    """Root keeps its files and loses its capabilities."""
    _no_new_privileges()
    _call("capset", struct.pack("=Ii", 0x20080522, 0), bytes(24))


def adopt_orphans() -> None:
    _call("prctl", 36, 1, 0, 0, 0)


def _create(handled: int, scopes: int) -> int:
    return _call("syscall", _CREATE_RULESET, struct.pack("=QQQ", handled, 0, scopes), 24, 0)


def ruleset(
    listable: list[str], readable: list[str], writable: list[str], runnable: list[int]
) -> tuple[int, set[tuple[int, int]]]:
    """Its handle, and the device and inode of each file or tree that it lets a command read."""
    version = abi()
    handled = (1 << (16 if version >= ABI_WITH_IOCTL else 15)) - 1
    rules = _create(handled, _SCOPE_SOCKETS | _SCOPE_SIGNALS if version >= ABI_WITH_SCOPES else 0)
    identities = set()

    def allow(handle: int, rights: int) -> None:
        info = os.fstat(handle)
        rights &= handled & (-1 if stat.S_ISDIR(info.st_mode) else _FOR_FILES)
        if rights and not stat.S_ISLNK(info.st_mode):
            _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, handle), 0)
            if rights & _READ_FILE:
                identities.add((info.st_dev, info.st_ino))

    for paths, rights in ((listable, _READ_DIR), (readable, _READ), (writable, _WRITE)):
        for path in paths:
            try:
                handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            allow(handle, rights)
            os.close(handle)
    for handle in runnable:
        allow(handle, _READ)
    return rules, identities


def restrict(rules: int) -> None:
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def architecture() -> tuple[int, int]:
    if os.uname().machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, f"there is no seccomp filter for {os.uname().machine}")
    return _ARCHITECTURES[os.uname().machine]


def _when(value: int, *then: Instruction) -> list[Instruction]:
    return [(_IF_EQUAL, 0, len(then), value & 0xFFFFFFFF), *then]


def _answer(result: int) -> Instruction:
    return _RETURN, 0, 0, result


def refuse_calls(*, network: bool, spared: list[int]) -> None:
    """Refuse what Landlock does not see. `spared` are the process ids that may not be signalled."""
    audit, column = architecture()
    absent = _FAIL | errno.ENOSYS
    refused = _FAIL | errno.EACCES

    def by_argument(number: int, mask: int, values: "tuple[int, ...]", among: int, other: int) -> list[Instruction]:
        tests = [step for value in values for step in _when(value, _answer(among))]
        return [(_LOAD, 0, 0, 16 + 8 * number), (_AND, 0, 0, mask), *tests, _answer(other)]

    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, audit), _answer(absent)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, 0x40000000), _answer(absent)]  # the x32 calls
    program += _when(_SOCKET[column], *by_argument(0, 0xFFFFFFFF, _INTERNET if network else (), _ALLOW, refused))
    program += _when(_SOCKETPAIR[column], *by_argument(1, 0xF, _CONNECTED, _ALLOW, refused))
    for call in _AT_A_PROCESS:
        program += _when(call[column], *by_argument(0, 0xFFFFFFFF, tuple(spared), refused, _ALLOW))
    for call in _ABSENT:
        program += _when(call[column], _answer(absent))
    program.append(_answer(_ALLOW))
    _install(program, 0)


def report_calls(calls: dict[int, list[FlagTest]], absent: list[int]) -> int:
    """Returns the handle on which `calls` are reported. Of a call's tests, the first that matches decides."""
    program: list[Instruction] = [(_LOAD, 0, 0, 0)]  # `refuse_calls` has dealt with other architectures
    for number in absent:
        program += _when(number, _answer(_FAIL | errno.ENOSYS))
    for number, tests in calls.items():
        steps: list[Instruction] = []
        for position, mask, reported in tests:
            steps += [(_LOAD, 0, 0, 16 + 8 * position), (_IF_ANY_BIT, 0, 1, mask)] if mask else []
            steps.append(_answer(_REPORT if reported else _ALLOW))
        program += _when(number, *steps, _answer(_REPORT))
    try:
        return _install([*program, _answer(_ALLOW)], _NEW_LISTENER | _UNINTERRUPTED)
    except OSError as problem:
        raise OSError(problem.errno, f"seccomp cannot report calls here ({problem.strerror})") from None


def _install(program: list[Instruction], flags: int) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    return _call("syscall", _SECCOMP[architecture()[1]], 1, flags, described)


def switch_directly(listener: int) -> None:
    """From Linux 6.6 on, the broker and the command can take turns on one processor, which is much faster."""
    _libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(1))


def receive(listener: int) -> tuple[int, int, int, list[int]] | None:
    """The next call's id, thread, number and arguments. None if the caller has gone."""
    report = ctypes.create_string_buffer(80)
    if _libc.ioctl(listener, ctypes.c_ulong(_RECEIVE), report) < 0:
        if ctypes.get_errno() in (errno.ENOENT, errno.EINTR):
            return None
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    call, thread, number, *arguments = struct.unpack("=QI4xi12x6Q", report)
    return call, thread, number, arguments


def reply(listener: int, call: int, *, value: int = 0, error: int = 0) -> None:
    """It fails only if the caller has been killed."""
    _libc.ioctl(listener, ctypes.c_ulong(_SEND), struct.pack("=QqiI", call, value, -error, 0))


def resume(listener: int, call: int) -> None:
    """Let the kernel make the call."""
    _libc.ioctl(listener, ctypes.c_ulong(_SEND), struct.pack("=QqiI", call, 0, 0, 1))


def give(listener: int, call: int, handle: int, flags: int) -> int:
    """Returns the caller's number for `handle`."""
    return _call("ioctl", listener, _ADD_HANDLE, struct.pack("=QIIII", call, 0, handle, 0, flags))


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    _call("syscall", _RENAMEAT2[architecture()[1]], old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags)
