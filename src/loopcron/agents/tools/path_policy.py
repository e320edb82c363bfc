"""Which paths an agent's file tools may touch."""

import os
import sys
from functools import cached_property
from pathlib import Path

from loopcron.errors import ToolError
from loopcron.runtime.context import RoundContext
from loopcron.util.paths import within
from loopcron.workspace import scripts
from loopcron.workspace.autorun import AutorunRules
from loopcron.workspace.patterns import Patterns


class PathPolicy:
    """No command runs while a file tool does, so a path cannot change between being resolved and being used."""

    def __init__(self, context: RoundContext) -> None:
        self._context = context
        self._loop = context.loop

    def readable(self, name: str) -> Path:
        path = Path(os.path.realpath(self._loop.workspace / name))
        if within(path, [self._context.run.sandbox_folder]):
            path = self._original(path)
        if sys.platform == "win32" and any(":" in part or part.endswith((".", " ")) for part in path.parts[1:]):
            raise ToolError(f"{name} is not a plain file name.")  # Windows takes it for another file's
        if not within(path, (self._loop.workspace, *self._loop.readable, *self._loop.writable)):
            raise ToolError(f"{name} is outside the workspace.")
        if self._context.scan.hides(path):
            raise ToolError(f"{name} is hidden, as it may hold secrets.")
        return path

    def writable(self, name: str) -> Path:
        path = self.readable(name)
        workspace = self._loop.workspace
        if not within(path, (workspace, *self._loop.writable)):
            raise ToolError(f"{name} is read-only.")
        inner = path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else path.name
        in_git = ".git" in inner.lower().split("/")
        frozen = any(self._identity(part) in self._frozen for part in (path, *path.parents))
        if path.is_relative_to(workspace) and AutorunRules.of(self._loop).forbids(inner):
            raise ToolError(
                f"{name} is protected, since the user's tools run it. Meet the goal without changing it, or say that "
                "the user must list it in `writable`."
            )
        if in_git or frozen or self._protect(inner):
            run = path in scripts.named_by(self._loop)
            otherwise = ", or say that the user must list it in `writable`, since the loop runs it" if run else ""
            raise ToolError(f"{name} is protected. Meet the goal without changing it{otherwise}.")
        return path

    def _original(self, path: Path) -> Path:
        """Where commands run in a copy of the workspace, the paths that they print are the copy's."""
        from loopcron.sandbox.space import place

        copy = place(self._context.run.sandbox_folder, self._loop.workspace, self._context.scan.git)
        if not path.is_relative_to(copy):
            return path
        return Path(os.path.realpath(self._loop.workspace / path.relative_to(copy)))

    @cached_property
    def _protect(self) -> Patterns:
        return Patterns(self._loop.protect)

    @cached_property
    def _frozen(self) -> set[object]:
        around = set(self._loop.workspace.parents)
        return {self._identity(Path(os.path.realpath(path))) for path in self._context.frozen if path not in around}

    @staticmethod
    def _identity(path: Path) -> object:
        """One file has many spellings where the file system ignores letter case."""
        try:
            info = path.stat()
        except OSError:
            return path
        return info.st_dev, info.st_ino
