"""A sandbox that takes lists of hosts. Only bubblewrap can, since only it gives a command a network of its own."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from loopcron.errors import Blocked
from loopcron.loop import Check, Command, LoopConfig, NetworkPolicy, Source, shown
from loopcron.sandbox import selection, space
from loopcron.sandbox.box import Box, BoxView, Policy, Watcher
from loopcron.sandbox.process import ProcessResult
from loopcron.sandbox.selection import NoSandbox, Sandboxes
from loopcron.util.stop import Stop
from loopcron.util.text import one_line

_OR_ALL = "or write network = true to allow every host."
_MOST_NOTICES = 20


class ListingBox(Box):
    """A command with a list runs offline in `inner`. What was refused is added to its `err`, and given to `notify`."""

    def __init__(
        self, inner: Box, sandboxes: Sandboxes, environ: Mapping[str, str], notify: Callable[[str], None]
    ) -> None:
        super().__init__(inner.policy, inner.stop)
        self.confined = inner.confined
        self._inner = self.cleanup.enter_context(inner)
        self._sandboxes = sandboxes
        self._environ = environ
        self._notify = notify
        self._told: set[str] = set()
        self._must_bound_cache = inner.policy.keep and not inner.policy.trial

    def run(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None = None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        if isinstance(network, bool):
            return self._inner.run(command, timeout, network=network, stdin=stdin, watcher=watcher)
        if not self.confined:
            raise _unconfined(f"The command `{one_line(shown(command), 80)}`", "Give it a sandbox")
        self._require_bubblewrap()
        if sys.platform != "linux":
            raise _no_bubblewrap(self._sandboxes, self._environ)
        from loopcron.network import proxy
        from loopcron.network.gateway import Gateway  # type: ignore[attr-defined, unused-ignore]
        from loopcron.network.hosts import AllowList
        from loopcron.network.upstream import UserProxies

        if self._must_bound_cache:  # `inner` takes the command for an offline one, and so would never do this
            self._must_bound_cache = False
            space.bound_cache(self.policy.cache)
        server = proxy.Proxy(AllowList(network), UserProxies(self._environ), proxy.resolve)
        with Gateway(server) as gateway:

            def variables(view: BoxView) -> Mapping[str, str]:
                self._require_bubblewrap()  # the first command of a box may fall back to another kind
                gateway.close()
                return {**gateway.open(view), "UV_NO_SYNC": self.policy.env.get("UV_NO_SYNC", "0")}

            bridged = gateway.command(self.argv(command))
            result = self._inner.run(bridged, timeout, network=False, stdin=stdin, watcher=_Adding(variables, watcher))
        if result.code is not None and not gateway.connected:
            why = one_line(result.err or result.out, 300) or f"it ended with status {result.code}"
            raise Blocked(f"The sandbox here cannot enforce a list in `network` ({why}).", f"Run elsewhere, {_OR_ALL}")
        problems = sorted(server.problems)
        for problem in problems:
            if problem not in self._told and len(self._told) < _MOST_NOTICES:
                self._told.add(problem)
                self._notify(problem)
        return result._replace(err=result.err + "".join(f"\n[{problem}]" for problem in problems))

    def _require_bubblewrap(self) -> None:
        if not any(kind.startswith("bubblewrap") for kind in self._sandboxes.left[:1]):
            raise _no_bubblewrap(self._sandboxes, self._environ)


class _Adding:
    """A watcher that adds variables to those of another, if there is one."""

    def __init__(self, added: Callable[[BoxView], Mapping[str, str]], other: Watcher | None) -> None:
        self._added = added
        self._other = other

    def variables(self, view: BoxView, env: Mapping[str, str]) -> Mapping[str, str]:
        return {**(self._other.variables(view, env) if self._other else {}), **self._added(view)}

    def on_line(self, line: bytes) -> None:
        if self._other:
            self._other.on_line(line)


def require_confined(loop: LoopConfig) -> None:
    """Raise if something that has a list would run outside a sandbox."""
    for role in loop.roles:
        if isinstance(role.network, tuple) and role.permissions == "bypass" and not role.custom:
            raise _unconfined(f"The {role.name}", 'Give it permissions = "auto" or "read"')
    as_user = [stage.worker.as_user for stage in loop.stages]
    commands: list[tuple[Check | Source, bool]] = [(source, any(as_user)) for source in loop.context]
    commands += [(check, stage.worker.as_user) for stage in loop.stages for check in stage.checks]
    commands += [(check, all(as_user)) for check in loop.all_setup]
    for each, by_default in commands:
        if isinstance(each.network, tuple) and (by_default if each.sandbox is None else not each.sandbox):
            raise _unconfined(f"The command `{one_line(shown(each.run), 80)}`", "Give it sandbox = true")


def require_sandbox(environ: Mapping[str, str], store: Path, stop: Stop) -> None:
    """Raise unless a command with a list can run here. The trial connects to nothing outside its sandbox."""
    sandboxes = Sandboxes(environ)
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    with tempfile.TemporaryDirectory() as empty:
        inner = sandboxes.open(Policy(Path(empty).resolve(), True, env, store, trial=True), stop, probe=False)
        if inner is None:
            raise _no_bubblewrap(sandboxes, environ)
        with ListingBox(inner, sandboxes, environ, lambda problem: None) as box:
            try:
                box.run(":", 60, network=("example.invalid",))
            except NoSandbox:
                raise _no_bubblewrap(sandboxes, environ) from None


def _unconfined(who: str, fix: str) -> Blocked:
    problem = f"{who} has a list in `network`, but runs outside the sandbox, where nothing can enforce one."
    return Blocked(problem, f"{fix}, {_OR_ALL}")


def _no_bubblewrap(sandboxes: Sandboxes, environ: Mapping[str, str]) -> Blocked:
    why = f" ({'; '.join(dict.fromkeys(sandboxes.problems))})" if sandboxes.problems else ""
    restricted = selection._APPARMOR.exists() and selection._APPARMOR.read_text().strip() == "1"
    if sys.platform != "linux":
        fix = "Run the loop on Linux"
    elif not environ.get("LOOPCRON_SANDBOX", "bubblewrap").startswith("bubblewrap"):
        fix = "Unset LOOPCRON_SANDBOX"
    else:
        fix = selection.fix(sys.platform, apparmor=restricted)
    return Blocked(f"Only bubblewrap can enforce a list in `network`, and it is not in use{why}.", f"{fix}, {_OR_ALL}")
