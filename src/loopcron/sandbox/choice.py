"""Finding a sandbox that works here, by running commands in it."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path

from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import Command
from loopcron.sandbox.box import Box, Policy, Unavailable
from loopcron.sandbox.process import ProcessResult
from loopcron.state.home import private
from loopcron.util.stop import Stop
from loopcron.util.text import nearest

KINDS = {
    "bubblewrap": ("linux", "bubblewrap.Bubblewrap"),
    "bubblewrap-copy": ("linux", "bubblewrap.WithoutOverlay"),
    "landlock": ("linux", "landlock.Landlock"),
    "sandbox-exec": ("darwin", "seatbelt.Seatbelt"),
}
"""Best first, each with its platform and its class."""
_PROVEN = "proven"
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Sandboxes:
    """The kinds that have not failed in this run. LOOPCRON_SANDBOX narrows them to one, or to none."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._chosen = chosen = environ.get("LOOPCRON_SANDBOX")
        if chosen and chosen not in (*KINDS, "none"):
            raise LoopcronError(f'LOOPCRON_SANDBOX cannot be "{chosen}". {nearest(chosen, (*KINDS, "none"))}')
        self.left = [name for name, (platform, _) in KINDS.items() if self._wanted(name, platform)]
        self.problems: list[str] = []
        self.proven = False

    def _wanted(self, name: str, platform: str) -> bool:
        return name.startswith(self._chosen) if self._chosen else platform == sys.platform

    def open(self, policy: Policy, stop: Stop, *, probe: bool) -> Box | None:
        """Without `probe`, the first command is the probe, and raises NoSandbox if every kind fails.

        A throwaway box goes by an earlier run's proof, since a replayed verdict may never run a command in it.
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
        """Why there is none, and the mend. The caller finishes the sentence."""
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
    pass


class _FirstThatWorks(Box):
    confined = True

    def __init__(self, sandboxes: Sandboxes, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        self._sandboxes = sandboxes
        self._box: Box | None = None

    def run(self, command: Command, timeout: float, *, network: bool, stdin: bytes | None = None) -> ProcessResult:
        if self._box:
            # Another kind would lack what earlier commands wrote, and one of them may have broken this on purpose.
            try:
                return self._box.run(command, timeout, network=network, stdin=stdin)
            except Unavailable as problem:
                raise Blocked(f"The sandbox stopped working: {problem}. Run again.") from None
        sandboxes, policy, proof = self._sandboxes, self.policy, self.policy.store / _PROVEN
        while sandboxes.left:
            module, name = KINDS[sandboxes.left[0]][1].split(".")
            try:
                self._box = box = getattr(importlib.import_module(f"loopcron.sandbox.{module}"), name)(
                    policy, self.stop
                )
                result: ProcessResult = box.run(command, timeout, network=network, stdin=stdin)
            except Unavailable as problem:
                self.close()
                sandboxes.problems.append(str(problem))
                del sandboxes.left[0]
                continue
            sandboxes.proven = True
            if not (policy.trial or proof.exists()):
                (private(policy.store) / _PROVEN).touch()
            return result
        if not policy.trial:
            proof.unlink(missing_ok=True)
        raise NoSandbox(f"{sandboxes.explain()}.")

    def close(self) -> None:
        if self._box:
            self._box.close()
            self._box = None
