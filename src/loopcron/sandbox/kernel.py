"""Landlock and seccomp through ctypes. The numbers are those of linux/landlock.h, seccomp.h, audit.h and unistd.h.

Also a script, `python -I -S kernel.py RULES online|offline COMMAND...`, so it imports as little as it can. RULES is a
file of paths separated by NUL, each after a letter: `r` to read, `w` to write too, `l` only to list.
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
_RIGHTS = {"l": _READ_DIR, "r": _EXECUTE | _READ_FILE | _READ_DIR, "w": ~(_MAKE_DEVICES | _IOCTL)}
_SCOPE_SOCKETS = 1
_SCOPE_SIGNALS = 2

_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "riscv64": (0xC00000F3, 1)}
"""Each one's audit number, and its column in the tables of system calls below."""
_SOCKET = (41, 198)
_SOCKETPAIR = (53, 199)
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
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000

Instruction = tuple[int, int, int, int]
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
        _restrict(0, _SCOPE_SOCKETS, [])
    else:
        _filter(network=True, spared=[])


def _no_new_privileges() -> None:
    _call("prctl", 38, 1, 0, 0, 0)


def _restrict(handled: int, scopes: int, rules: list[str]) -> None:
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=QQQ", handled, 0, scopes), 24, 0)
    for rule in rules:
        try:
            path = os.open(rule[1:], os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        mode = os.fstat(path).st_mode
        rights = _RIGHTS[rule[0]] & handled & (-1 if stat.S_ISDIR(mode) else _FOR_FILES)
        if rights and not stat.S_ISLNK(mode):
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, path), 0)
        os.close(path)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter(*, network: bool, spared: list[int]) -> None:
    """Refuse what Landlock does not see. `spared` are the process ids that may not be signalled."""
    if os.uname().machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, f"there is no seccomp filter for {os.uname().machine}")
    audit, column = _ARCHITECTURES[os.uname().machine]
    absent = _FAIL | errno.ENOSYS
    refused = _FAIL | errno.EACCES

    def when(value: int, *then: Instruction) -> list[Instruction]:
        return [(_IF_EQUAL, 0, len(then), value & 0xFFFFFFFF), *then]

    def answer(result: int) -> Instruction:
        return _RETURN, 0, 0, result

    def by_argument(number: int, mask: int, values: "tuple[int, ...]", among: int, other: int) -> list[Instruction]:
        tests = [step for value in values for step in when(value, answer(among))]
        return [(_LOAD, 0, 0, 16 + 8 * number), (_AND, 0, 0, mask), *tests, answer(other)]

    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, audit), answer(absent)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, 0x40000000), answer(absent)]  # the x32 calls
    program += when(_SOCKET[column], *by_argument(0, 0xFFFFFFFF, _INTERNET if network else (), _ALLOW, refused))
    program += when(_SOCKETPAIR[column], *by_argument(1, 0xF, _CONNECTED, _ALLOW, refused))
    for call in _AT_A_PROCESS:
        program += when(call[column], *by_argument(0, 0xFFFFFFFF, tuple(spared), refused, _ALLOW))
    for call in _ABSENT:
        program += when(call[column], answer(absent))
    program.append(answer(_ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    _call("prctl", 22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)  # PR_SET_SECCOMP


def _launch(rules_file: str, network: str, *argv: str) -> None:
    import _signal as signal  # type: ignore[import-not-found]

    with open(rules_file, "rb") as file:
        rules = os.fsdecode(file.read()).split("\0")
    version = abi()
    supervisor = os.getppid()
    _no_new_privileges()
    handled = (1 << (16 if version >= ABI_WITH_IOCTL else 15)) - 1
    _restrict(handled, _SCOPE_SOCKETS | _SCOPE_SIGNALS if version >= ABI_WITH_SCOPES else 0, rules)
    _call("capset", struct.pack("=Ii", 0x20080522, 0), bytes(24))  # root keeps its files and loses its capabilities
    _filter(network=network == "online", spared=[-1, supervisor, -supervisor])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)


if __name__ == "__main__":
    try:
        _launch(*sys.argv[1:])
    except OSError as problem:
        sys.exit(f"Landlock: {problem.strerror}")
