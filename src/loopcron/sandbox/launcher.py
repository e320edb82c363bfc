"""Starts one command under Landlock, and stays as its broker. It imports as little as it can.

The arguments are `RULES SPARES online|offline COMMAND...`. RULES is a file that holds a marshalled table of path lists.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys

from loopcron.sandbox import kernel

assert sys.platform == "linux"

from loopcron.sandbox.broker import WRITING, Broker  # noqa: E402

_CWD = -100
_NO_FOLLOW = 0x100
_CALLS: list[tuple[tuple[int | None, int | None], str, tuple[int | str, ...]]] = [
    ((257, 56), "open", ("0", "1", "2", "3")),  # openat
    ((2, None), "open", (_CWD, "0", "1", "2")),
    ((85, None), "open", (_CWD, "0", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, "1")),  # creat
    ((258, 34), "mkdir", ("0", "1", "2")),
    ((83, None), "mkdir", (_CWD, "0", "1")),
    ((259, 33), "mknod", ("0", "1", "2")),
    ((133, None), "mknod", (_CWD, "0", "1")),
    ((263, 35), "unlink", ("0", "1", "2")),
    ((87, None), "unlink", (_CWD, "0", 0)),
    ((84, None), "unlink", (_CWD, "0", 0x200)),  # rmdir
    ((266, 36), "symlink", ("0", "1", "2")),
    ((88, None), "symlink", ("0", _CWD, "1")),
    ((316, 276), "rename", ("0", "1", "2", "3", "4")),
    ((264, 38), "rename", ("0", "1", "2", "3", 0)),
    ((82, None), "rename", (_CWD, "0", _CWD, "1", 0)),
    ((265, 37), "link", ("0", "1", "2", "3", "4")),
    ((86, None), "link", (_CWD, "0", _CWD, "1", 0)),
    ((76, 45), "truncate", ("0", "1")),
    ((59, 221), "execute", (_CWD, "0")),
    ((322, 281), "execute", ("0", "1")),
    ((452, 452), "describe", ("0", "1", "3")),  # fchmodat2
    ((268, 53), "describe", ("0", "1", 0)),  # fchmodat
    ((91, 52), "describe", ("0", 0, 0)),  # fchmod
    ((90, None), "describe", (_CWD, "0", 0)),  # chmod
    ((260, 54), "describe", ("0", "1", "4")),  # fchownat
    ((93, 55), "describe", ("0", 0, 0)),  # fchown
    ((92, None), "describe", (_CWD, "0", 0)),  # chown
    ((94, None), "describe", (_CWD, "0", _NO_FOLLOW)),  # lchown
    ((280, 88), "describe", ("0", "1", "3")),  # utimensat
]
"""Each call's number in the two columns of `kernel`, the broker's method, and that method's arguments. A string is
the position of one of the call's own."""
_OPENAT2 = 437


def main() -> None:
    try:
        _launch(*sys.argv[1:])
    except OSError as problem:
        os.write(2, f"Landlock: {problem.strerror}\n".encode())
        os._exit(1)


def _launch(rules_file: str, spare_files: str, network: str, *argv: str) -> None:
    with open(rules_file, "rb") as file:
        rules: dict[str, list[str]] = marshal.loads(file.read())
    spared = [-1, os.getppid(), -os.getppid(), os.getpid()]
    kernel.drop_privileges()
    kernel.adopt_orphans()  # the broker may read the memory only of its descendants
    spares = _spares(rules["brokered"][0], int(spare_files)) if rules["hidden"] else []
    theirs, readable = kernel.ruleset(rules["list"], rules["read"], rules["write"], spares)
    # The broker is confined as well. Its limits are inherited, so they include what the command may do.
    kernel.restrict(kernel.ruleset(rules["list"], rules["read"], [*rules["write"], *rules["brokered"]], [])[0])
    calls = _reported(rules)
    ours, other = _socket.socketpair()
    child = os.fork()
    if not child:
        ours.close()
        kernel.restrict(theirs)
        kernel.refuse_calls(network=network == "online", spared=spared)
        listener = kernel.report_calls(_tests(calls, rules), [_OPENAT2] if rules["brokered"] else [])
        other.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
        if not other.recv(1):
            os._exit(1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
            signal.signal(number, signal.SIG_DFL)
        os.execv(argv[0], argv)
    other.close()
    sent = ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]
    if not sent:
        os._exit(1)  # the child has said why
    try:
        os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
    except OSError as problem:
        raise OSError(problem.errno, "this system lets no process inspect its children") from None
    listener = int.from_bytes(sent[0][2][:4], sys.byteorder)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # a command needs its files to end cleanly
        signal.signal(number, signal.SIG_IGN)
    ours.send(b".")
    _thread.start_new_thread(_serve, (listener, Broker(listener, rules, readable, spares), calls))
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


Calls = dict[int, tuple[str, tuple[int | str, ...]]]


def _reported(rules: dict[str, list[str]]) -> Calls:
    """Where Landlock can say it all, only shared memory needs the broker."""
    column = kernel.architecture()[1]
    calls = {numbers[column]: (name, arguments) for numbers, name, arguments in _CALLS}
    wanted = {name for name, _ in calls.values()} if rules["brokered"] else {"open", "link", "unlink"}
    if not rules["hidden"]:
        wanted.discard("execute")
    return {number: call for number, call in calls.items() if number is not None and call[0] in wanted}


def _tests(calls: Calls, rules: dict[str, list[str]]) -> dict[int, list[kernel.FlagTest]]:
    """Most calls open a file to read it, which needs the broker only if something is hidden or replaced."""
    opens = [(os.O_PATH, False), (WRITING | os.O_CREAT if rules["brokered"] else os.O_RDWR, True)]
    opens += [(os.O_DIRECTORY, False)] if rules["hidden"] or rules["replaced"] else [(0, False)]
    return {
        number: [(int(arguments[2]), *test) for test in opens] if name == "open" and type(arguments[2]) is str else []
        for number, (name, arguments) in calls.items()
    }


def _spares(folder: str, number: int) -> list[int]:
    spares = []
    try:
        for _ in range(number):
            spares.append(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600))
    except OSError:
        pass  # some file systems have no such files, and then the broker tells the command what to do
    return spares


def _serve(listener: int, broker: Broker, calls: Calls) -> None:
    try:
        kernel.switch_directly(listener)
        while True:
            if report := kernel.receive(listener):
                call, process, number, given = report
                name, wanted = calls[number]
                arguments = [given[int(each)] if isinstance(each, str) else each for each in wanted]
                broker.answer(call, process, name, arguments)
    except BaseException as problem:  # the command would otherwise wait for an answer until its time ran out
        os.write(2, f"loopcron: the sandbox's broker failed: {problem!r}\n".encode())
        os._exit(125)
