"""The Linux sandbox that needs no namespaces. Landlock only allows whole trees, so commands run in a copy."""

import os
import sys
import threading
from collections.abc import Callable

from loopcron.loop import NetworkPolicy
from loopcron.sandbox import kernel, visible
from loopcron.sandbox.box import Policy, Unavailable
from loopcron.sandbox.path_rules import PathRules, PathRuleSandbox
from loopcron.sandbox.process import ProcessResult
from loopcron.util.paths import around, real
from loopcron.util.stop import Stop

assert sys.platform == "linux"

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


class Landlock(PathRuleSandbox):
    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        if kernel.abi() < kernel.ABI_WITH_TRUNCATE:
            raise Unavailable("Landlock is off, or older than Linux 6.2")

    def launcher(self, paths: PathRules, *, network: NetworkPolicy) -> list[str]:
        hidden = [*paths.hidden, *visible.system_secrets()]
        home = self.policy.home.resolve()
        system = [(root, [*hidden, home]) for root in {*map(real, (*visible.SYSTEM, "/proc"))}]
        rules = [*(f"w{path}" for path in (*paths.own, *_DEVICES)), *(f"r{path}" for path in paths.beside)]
        for root, holes in system + [(root, hidden) for root in paths.readable]:
            trees, folders = around(root, holes)
            rules += [*(f"r{path}" for path in trees), *(f"l{path}" for path in folders)]
        for root in paths.writable:
            rules += [f"w{path}" for path in around(root, (*hidden, *paths.frozen))[0]]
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
