"""The Linux sandbox that needs no namespaces. Landlock allows whole trees, and `broker` makes the exceptions."""

import marshal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from loopcron.loop import NetworkPolicy
from loopcron.sandbox import kernel, visible
from loopcron.sandbox.box import Policy, Unavailable, make_mask
from loopcron.sandbox.git_index import enclosing_git
from loopcron.sandbox.path_rules import PathRules, PathRuleSandbox
from loopcron.sandbox.process import ProcessResult
from loopcron.util.paths import around, real, under, within
from loopcron.util.stop import Stop

assert sys.platform == "linux"

SPARES = 200
"""How many programs one command can both make and run in a folder that leads to a hidden file."""
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_START = "import sys; sys.path.append(sys.argv.pop(1)); from loopcron.sandbox.launcher import main; main()"


class Landlock(PathRuleSandbox):
    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        if kernel.abi() < kernel.ABI_WITH_TRUNCATE:
            raise Unavailable("Landlock is off, or older than Linux 6.2")

    def launcher(self, paths: PathRules, *, network: NetworkPolicy) -> list[str]:
        rules = self._reading(paths) | self._writing(paths)
        if self.policy.keep and self._checkout and self._index:
            rules |= {"replaced": [self._checkout.folder / "index"], "stand-ins": [self._index]}
            rules["read"].append(self._index)
        file = self.scratch("rules") / "rules"
        file.write_bytes(marshal.dumps({name: [*map(str, each)] for name, each in rules.items()}))
        packages = str(Path(kernel.__file__).parents[2])
        arguments = [packages, str(file), str(SPARES), "online" if network else "offline"]
        return [sys.executable, "-I", "-S", "-c", _START, *arguments]

    def _reading(self, paths: PathRules) -> dict[str, list[Path]]:
        policy = self.policy
        hidden = [*paths.hidden, *visible.system_secrets()]
        system = [(root, [*hidden, policy.home.resolve()]) for root in {*map(real, (*visible.SYSTEM, "/proc"))}]
        empty = self.scratch("rules") / "empty"
        if not empty.exists():
            make_mask(empty, folder=False)
        readable = [*paths.beside, empty]
        above = enclosing_git(policy.workspace, policy.git)
        listable = [above.parent] if above and policy.keep else []  # git looks for new files from the top
        for root, holes in system + [(root, hidden) for root in {*paths.readable}]:
            trees, folders = around(root, holes)
            readable += trees
            listable += folders
        return {"read": readable, "list": listable, "empty": [empty], "replaced": [], "stand-ins": []}

    def _writing(self, paths: PathRules) -> dict[str, list[Path]]:
        """A tree that holds anything guarded is left to the broker."""
        shared_memory = self.scratch("shm")
        roots = [root for root in dict.fromkeys(paths.writable) if not within(root.parent, paths.writable)]
        inside = under(roots)
        hidden = [*filter(inside, paths.hidden)]
        frozen = [*filter(inside, (*paths.frozen, shared_memory.parent))]
        guarded = {*hidden, *frozen}
        pinned = {parent for path in (*guarded, *paths.writable) for parent in path.parents} | {*paths.writable}
        leading = {parent for path in guarded for parent in path.parents}
        open_roots = [root for root in roots if root not in guarded]
        return {
            "write": [*paths.own, shared_memory, *map(Path, _DEVICES), *(r for r in open_roots if r not in leading)],
            "brokered": [root for root in open_roots if root in leading],
            "pinned": [*filter(inside, pinned)],
            "frozen": frozen,
            "hidden": hidden if leading.intersection(open_roots) else [],
            "shared memory": [shared_memory],
        }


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
