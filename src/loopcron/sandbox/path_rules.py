"""The base of Landlock and sandbox-exec, which can deny a path but not mount one.

A worker's commands run on the real files. Those whose writes are thrown away run in a copy.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from loopcron.loop import Command, NetworkPolicy
from loopcron.sandbox import visible
from loopcron.sandbox.box import BoxView, Confined, Watcher
from loopcron.sandbox.mirror import Mirror  # type: ignore[attr-defined, unused-ignore]
from loopcron.sandbox.process import ProcessResult
from loopcron.state.home import private
from loopcron.util.paths import under, within


class PathRules(NamedTuple):
    """Real paths. `hidden` and `frozen` are holes in `readable` and `writable`, but not in `own`."""

    readable: list[Path]
    writable: list[Path]
    frozen: list[Path]
    hidden: list[Path]
    own: list[Path]
    """The box's private folders and copies."""
    beside: list[Path]
    """Private too, but read-only: the stand-in for the checkout around the copy."""


class PathRuleSandbox(Confined):
    def launcher(self, paths: PathRules, *, network: NetworkPolicy) -> list[str]:
        raise NotImplementedError

    def _confine(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        argv = [*self.launcher(self._paths, network=network), *self.LAUNCH, *self.argv(command)]
        env = self._variables(network=network) | self._folder_variables
        if self._mirror:
            env |= self._copy_variables(env)
        if watcher:
            shared = self.scratch("tmp")
            env |= watcher.variables(BoxView(shared, shared, [self._folder, shared]), env)
        return self.launched(self._execute(argv, self._folder, env, timeout, stdin, watcher))

    @cached_property
    def _mirror(self) -> Mirror | None:
        if self.policy.keep:
            return None
        mirror = Mirror(self, self.policy.workspace, checkout=self._checkout)
        mirror.refresh()
        return mirror

    @property
    def _git_folder(self) -> Path:
        return self._mirror.git if self._mirror else super()._git_folder

    @property
    def _folder(self) -> Path:
        return self._mirror.path if self._mirror else self.policy.workspace

    @cached_property
    def _cache(self) -> Path:
        policy = self.policy
        if policy.keep and not policy.trial:
            return private(policy.cache)
        if policy.keep or not policy.cache.is_dir():
            return self.scratch("cache")
        mirror = Mirror(self, policy.cache)
        mirror.refresh()
        return mirror.path  # type: ignore[no-any-return, unused-ignore]

    @cached_property
    def _tools(self) -> list[Path]:
        policy = self.policy
        return visible.toolchains(policy.home, policy.env.get("PATH", ""), policy.changeable)

    @cached_property
    def _paths(self) -> PathRules:
        policy = self.policy
        shown = (*self._tools, Path("/etc/resolv.conf"), *policy.readable, *policy.changeable)
        writable = [path for path in policy.writable if not within(path, [policy.workspace])]
        copied = [policy.workspace] if self._mirror else []
        return PathRules(
            readable=[path.resolve() for path in shown if path.exists()],
            writable=[path for path in (policy.workspace, *writable) if policy.keep and path.exists()],
            frozen=[*filter(under(policy.changeable), policy.frozen), *copied],
            hidden=list(policy.hidden),
            own=[self.scratch("home"), self.scratch("tmp"), self._cache, *([self._folder] if copied else [])],
            beside=[self._mirror.tree, self._mirror.git] if self._mirror else [],
        )

    @cached_property
    def _folder_variables(self) -> dict[str, str]:
        """HOME is a new folder with links to what may be seen of the real one: tools both read and write there."""
        policy = self.policy
        home = self.scratch("home")
        links = {path: path for path in (*self._tools, *policy.readable, *policy.writable) if path.exists()}
        links |= {policy.workspace: self._folder, policy.home / ".cache": self._cache}
        if within(policy.home, (*policy.readable, *policy.writable)):
            links = {path: path for path in policy.home.iterdir()} | links
        made: list[Path] = []
        for path in sorted(links):
            if policy.home in path.parents and not within(path, made):
                link = home / path.relative_to(policy.home)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(links[path])
                made.append(path)
        own = {"HOME": home, "TMPDIR": self.scratch("tmp"), "npm_config_cache": self._cache / "npm"}
        return {name: os.fspath(path) for name, path in own.items()}
