"""Selects a sandbox that works here, by running commands in it."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path

from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import Command, NetworkPolicy
from loopcron.sandbox.box import Box, Policy, Unavailable, Watcher
from loopcron.sandbox.process import ProcessResult
from loopcron.state.home import private
from loopcron.util import log
from loopcron.util.stop import Stop
from loopcron.util.text import nearest

KINDS = {
    "bubblewrap": "loopcron.sandbox.bubblewrap:Bubblewrap",
    "bubblewrap-copy": "loopcron.sandbox.bubblewrap:WithoutOverlay",
    "landlock": "loopcron.sandbox.landlock:Landlock",
    "sandbox-exec": "loopcron.sandbox.seatbelt:Seatbelt",
}
_BEST_FIRST = {"linux": ("bubblewrap", "bubblewrap-copy", "landlock"), "darwin": ("sandbox-exec",)}
_PROVEN = "proven"
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Sandboxes:
    """The kinds that have not failed in this run. LOOPCRON_SANDBOX narrows them to one, or to none."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        chosen = environ.get("LOOPCRON_SANDBOX")
        if chosen and chosen not in (*KINDS, "none"):
            raise LoopcronError(f'LOOPCRON_SANDBOX cannot be "{chosen}". {nearest(chosen, (*KINDS, "none"))}')
        self._chosen = chosen
        self.left = (
            [name for name in KINDS if name.startswith(chosen)] if chosen else [*_BEST_FIRST.get(sys.platform, ())]
        )
        self.problems: list[str] = []
        self.proven = False

    def open(self, policy: Policy, stop: Stop, *, probe: bool) -> Box | None:
        """Without `probe`, the first command is the probe, and raises NoSandbox if every kind fails.

        A throwaway box trusts an earlier run's probe, since a replayed verdict may never run a command in it.
        """
        box = _FirstThatWorks(self, policy, stop)
        remembered = not (policy.keep or policy.trial) and (policy.store / _PROVEN).exists()
        if self.left and probe and not (self.proven or remembered):
            try:
                box.run(("true",), 30, network=False)
            except NoSandbox:
                return None
            except BaseException:
                box.close()
                raise
        return box if self.left else None

    def explain(self) -> str:
        """Why there is none, and how to fix that. The caller finishes the sentence."""
        why = f" ({'; '.join(dict.fromkeys(self.problems))})" if self.problems else ""
        if self._chosen:
            return f"No sandbox works here with LOOPCRON_SANDBOX={self._chosen}{why}. Unset that variable"
        restricted = _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1"
        return f"No sandbox works here{why}. {fix(sys.platform, apparmor=restricted)}"


def fix(platform: str, *, apparmor: bool) -> str:
    if platform == "darwin":
        return "Run loopcron outside any other sandbox, since macOS does not nest them"
    if platform != "linux":
        return "Run loopcron under WSL 2" if platform == "win32" else "Run loopcron on Linux or macOS"
    if apparmor:
        return (
            "Let AppArmor admit bubblewrap: `sudo apt install bubblewrap apparmor-profiles && sudo cp "
            "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo apparmor_parser -r "
            "/etc/apparmor.d/bwrap-userns-restrict`"
        )
    return (
        "Install bubblewrap (`sudo apt install bubblewrap`, or dnf, pacman, apk) and allow user namespaces, so that "
        "`bwrap --unshare-user --ro-bind / / true` works"
    )


class NoSandbox(Blocked):
    """Every kind of sandbox failed."""


class _FirstThatWorks(Box):
    confined = True

    def __init__(self, sandboxes: Sandboxes, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        self._sandboxes = sandboxes
        self._box: Box | None = None

    def run(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None = None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        if self._box:
            # Another kind would lack what earlier commands wrote, and one of them may have broken this on purpose.
            try:
                return self._box.run(command, timeout, network=network, stdin=stdin, watcher=watcher)
            except Unavailable as problem:
                raise Blocked(f"The sandbox stopped working: {problem}. Run again.") from None
        sandboxes = self._sandboxes
        proof = self.policy.store / _PROVEN
        while sandboxes.left:
            module, name = KINDS[sandboxes.left[0]].split(":")
            kind: type[Box] = getattr(importlib.import_module(module), name)
            try:
                self._box = kind(self.policy, self.stop)
                result = self._box.run(command, timeout, network=network, stdin=stdin, watcher=watcher)
            except Unavailable as problem:
                self.close()
                log.debug("the sandbox %s does not work: %s", sandboxes.left[0], problem)
                sandboxes.problems.append(str(problem))
                del sandboxes.left[0]
                continue
            sandboxes.proven = True
            if not (self.policy.trial or proof.exists()):
                (private(self.policy.store) / _PROVEN).touch()
            return result
        if not self.policy.trial:
            proof.unlink(missing_ok=True)
        raise NoSandbox(f"{sandboxes.explain()}.")

    def close(self) -> None:
        if self._box:
            self._box.close()
            self._box = None
