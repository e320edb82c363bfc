"""The Linux sandbox that needs no namespaces. Landlock only allows whole trees, so commands run in a copy."""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from loopcron.sandbox import kernel, visible
from loopcron.sandbox.box import Policy, Unavailable
from loopcron.sandbox.process import ProcessResult
from loopcron.sandbox.unmounted import Unmounted, View
from loopcron.util.stop import Stop

assert sys.platform == "linux"

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


class Landlock(Unmounted):
    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        if kernel.abi() < kernel.ABI_WITH_TRUNCATE:
            raise Unavailable("Landlock is off, or older than Linux 6.2")

    def launcher(self, view: View, *, network: bool) -> list[str]:
        hidden, home = [*view.hidden, *visible.system_secrets()], self.policy.home.resolve()
        system = {Path(os.path.realpath(name)) for name in (*visible.SYSTEM, "/proc")}
        rules = [*(f"w{path}" for path in (*view.own, *_DEVICES)), *(f"r{path}" for path in view.beside)]
        for root, holes in (*((root, [*hidden, home]) for root in system), *((r, hidden) for r in view.readable)):
            trees, folders = visible.around(root, holes)
            rules += [*(f"r{path}" for path in trees), *(f"l{path}" for path in folders)]
        for root in view.writable:
            rules += [f"w{path}" for path in visible.around(root, (*hidden, *view.frozen))[0]]
        file = self.scratch("rules") / "rules"
        file.write_bytes(os.fsencode("\0".join(rules)))
        return [sys.executable, "-I", "-S", kernel.__file__, str(file), "online" if network else "offline"]


def without_abstract_sockets(start: Callable[[], ProcessResult]) -> ProcessResult:
    """Abstract sockets, such as X11's, come with the host's network. The limit binds one thread and its children."""
    outcome: list[ProcessResult | BaseException] = []

    def confined() -> None:
        try:
            try:
                kernel.close_abstract_sockets()
            except OSError as problem:
                raise Unavailable(f"local sockets cannot be closed: {problem}") from None
            outcome.append(start())
        except BaseException as problem:
            outcome.append(problem)

    thread = threading.Thread(target=confined, daemon=True)
    thread.start()
    thread.join()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]
