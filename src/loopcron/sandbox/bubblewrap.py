"""The best Linux sandbox: an empty root with only what a command needs mounted in it."""

import os
import sys
from functools import cached_property
from pathlib import Path

from loopcron.errors import Blocked
from loopcron.loop import Command, NetworkPolicy
from loopcron.sandbox import visible
from loopcron.sandbox.box import BoxView, Confined, Policy, Unavailable, Watcher, make_mask
from loopcron.sandbox.process import ProcessResult
from loopcron.state.home import private
from loopcron.util.paths import real, under, within
from loopcron.util.stop import Stop

assert sys.platform == "linux"

from loopcron.sandbox.copying import describe  # noqa: E402

_FLAGS = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session"),
)
_MAX_ARGUMENTS = 8000
_ROOT = Path("/")
_SHARED = Path("/run/loopcron-shared")

Mounts = dict[Path, list[str]]
"""What is mounted at each path."""


class Bubblewrap(Confined):
    mounts = True

    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        self._changeable = policy.changeable
        self._program = self.require("bwrap", "bubblewrap")
        self._layers: dict[Path, Path] = {}
        """Where the writes to each throwaway folder land."""

    def _confine(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        policy = self.policy
        fixed, guards = self._plan
        # bwrap would put an empty file in place of one that the user has deleted since.
        mounts = fixed | {path: mount for path, mount in guards.items() if os.path.exists(path)}
        if self._checkout and self._index:
            mounts[self._checkout.folder / "index"] = ["--ro-bind", str(self._index)]
        if watcher:
            mounts[_SHARED] = ["--bind", str(self.scratch("shared"))]
        words = [word for path in sorted(mounts, key=str) for word in (*mounts[path], str(path))]
        if len(words) > _MAX_ARGUMENTS:
            raise Blocked(
                f"{policy.workspace} has too many hidden files to mask. Put them in a folder, and redact that."
            )
        words += ["--chdir", str(policy.workspace), "--", *self.LAUNCH, *self.argv(command)]
        env = self._variables(network=network)
        env |= {"TMPDIR": "/tmp", "npm_config_cache": str(policy.home / ".cache" / "npm")}
        env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # the workspace is a mount, and .git may lie above it
        if watcher:
            written = [*(self._layers.get(path, path) for path in self._changeable), self.scratch("tmp")]
            env |= watcher.variables(BoxView(self.scratch("shared"), _SHARED, written), env)

        def start(*bwrap: str) -> ProcessResult:
            argv = [*bwrap, *_FLAGS, *words]
            return self.launched(self._execute(argv, _ROOT, env, timeout, stdin, watcher, contained=True))

        if network:
            from loopcron.sandbox.landlock import without_abstract_sockets

            return without_abstract_sockets(lambda: start(self._program))
        try:
            return start(self._program, "--unshare-net")
        except Unavailable as problem:
            # Under gVisor bwrap cannot bring loopback up. A network with nothing up is still offline.
            unshare = self.trusted("unshare")
            if "loopback" not in str(problem) or not unshare:
                raise
            return start(unshare, "--user", "--map-current-user", "--net", self._program)

    @cached_property
    def _plan(self) -> tuple[Mounts, Mounts]:
        """What is shown, and what is then frozen or masked within that."""
        policy = self.policy
        changeable = self._changeable
        system = _system()
        in_system = under(system)
        in_home = under([policy.home])

        def with_system(path: Path) -> bool:
            return in_system(path) and not in_home(path)  # a home within the system is covered up

        mounts = system | {Path("/dev"): ["--dev"], Path("/proc"): ["--proc"]} | self._private_folders()
        shown = list(changeable)
        tools = visible.toolchains(policy.home, policy.env.get("PATH", ""), changeable)
        for path in sorted((real("/etc/resolv.conf"), *tools, *policy.readable), key=str):
            if not within(path, shown) and not with_system(path) and path.exists():
                mounts[path] = ["--ro-bind", str(path)]
                shown.append(path)
        for path in changeable:
            if not within(path.parent, changeable):
                mounts |= self._changeable_at(path, path)
        in_shown = under(shown)
        hidden = (*policy.hidden, *visible.system_secrets(), *_sockets())
        return mounts, self._guards([path for path in hidden if in_shown(path) or with_system(path)], mounts)

    def _private_folders(self) -> Mounts:
        """An empty /tmp and home, and the loop's cache. A home that the loop asks to see is left as it is."""
        policy = self.policy
        home = policy.home
        mounts = {Path("/tmp"): ["--bind", str(self.scratch("tmp"))]}
        if home == home.parent or within(home, (*policy.readable, *policy.writable)):
            return mounts
        mounts[home] = ["--bind", str(self.scratch("home"))]
        if policy.keep and not policy.trial:
            private(policy.cache)
        return mounts | (self._changeable_at(home / ".cache", policy.cache) if policy.cache.is_dir() else {})

    def _guards(self, hidden: list[Path], mounts: Mounts) -> Mounts:
        policy = self.policy
        changeable = under(self._changeable)
        hidden = [path for path in hidden if os.path.exists(path) and not within(policy.workspace, [path])]
        frozen = [path for path in policy.frozen if changeable(path) and os.path.exists(path)]
        guarded = under((*frozen, *hidden))
        masked = under(hidden)
        guards: Mounts = {}
        for parent in {parent for path in (*frozen, *hidden) for parent in path.parents} if policy.keep else ():
            # A mount point cannot be renamed. Otherwise moving a parent away would free the name beneath it.
            if parent not in mounts and changeable(parent) and not guarded(parent):
                guards[parent] = ["--bind", str(parent)]
        guards |= {path: ["--ro-bind", str(path)] for path in frozen if not guarded(path.parent)}
        for path in hidden:
            if not masked(path.parent):
                guards[path] = ["--ro-bind", str(self._masks / ("folder" if path.is_dir() else "file"))]
        return guards

    @cached_property
    def _masks(self) -> Path:
        masks = self.scratch("masks")
        make_mask(masks / "folder", folder=True)
        make_mask(masks / "file", folder=False)
        return masks

    def _changeable_at(self, place: Path, source: Path) -> Mounts:
        if self.policy.keep:
            return {place: ["--bind", str(source)]}
        return self._throwaway(place, source) if source.is_dir() else {place: ["--ro-bind", str(source)]}

    def _throwaway(self, place: Path, source: Path) -> Mounts:
        name = os.urandom(4).hex()
        upper = self._layers[place] = self.scratch(f"upper-{name}")
        work = self.scratch(f"work-{name}")
        describe(str(upper), source.stat())  # the top of an overlay has the mode and times of this folder
        return {place: ["--overlay-src", str(source), "--overlay", str(upper), str(work)]}


class WithoutOverlay(Bubblewrap):
    """For bubblewrap before 0.11, and file systems that overlayfs refuses: a copy is mounted instead."""

    def _variables(self, *, network: NetworkPolicy) -> dict[str, str]:
        env = super()._variables(network=network)
        return env if self.policy.keep else env | self._copy_variables(env)

    def _throwaway(self, place: Path, source: Path) -> Mounts:
        from loopcron.sandbox.mirror import Mirror

        mirror = Mirror(self, source, mounted=True)
        mirror.refresh()
        self._layers[place] = mirror.path
        return {place: ["--bind", str(mirror.path)]}

    def _guards(self, hidden: list[Path], mounts: Mounts) -> Mounts:
        copied = under(() if self.policy.keep else self._changeable)
        return super()._guards([path for path in hidden if not copied(path)], mounts)


def _system() -> Mounts:
    mounts: Mounts = {}
    for path in map(Path, visible.SYSTEM):
        if path.is_symlink() and len(path.parts) == 2:
            mounts[path] = ["--symlink", os.readlink(path)]
        elif path.exists():
            mounts[path] = ["--ro-bind", str(path)]
    return mounts


def _sockets() -> list[Path]:
    """A socket can be reached through a read-only mount, and without a network."""
    with open("/proc/net/unix", errors="surrogateescape") as table:
        names = {line.rstrip("\n").split(None, 7)[-1] for line in table}
    return [real(name) for name in names if name.startswith("/") and not name.startswith("/run/")]
