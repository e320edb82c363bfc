"""The optional parts of a loop. Each is imported only for a loop that uses it."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import WorkspaceProvider
from loopcron.runtime.in_place import InPlace
from loopcron.state.home import StateDir

JOURNAL = "memory.json"
"""In a loop's folder until a run has written all that it has to in its knowledge base."""
GIT_RECORD = "git.json"
"""In the folder of a loop that has run with [git]."""

EXTENSIONS: dict[str, Callable[[RoundContext], object]] = {
    "knowledge.hooks:KnowledgeBase": lambda context: context.loop.knowledge or (context.run.folder / JOURNAL).exists(),
    "sources:ContextSources": lambda context: context.loop.context,
    "mcp:McpServers": lambda context: context.loop.servers,
    "git.provider:GitBranch": lambda context: context.loop.git,
}
"""Each class, with whether a loop uses it. Their texts go into a prompt in this order."""


class Extensions:
    """Those of one run. The user may edit the loop meanwhile, so each context gets the ones that apply to it."""

    def __init__(self) -> None:
        self._get = cache(_create)

    def attach(self, context: RoundContext) -> RoundContext:
        return context._replace(extensions=[self._get(name) for name, used in EXTENSIONS.items() if used(context)])


def _create(name: str) -> Any:
    module, kind = name.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)()


def workspace_provider(context: RoundContext) -> WorkspaceProvider:
    return next((each for each in context.extensions if isinstance(each, WorkspaceProvider)), InPlace())


def last_provider(folder: StateDir) -> WorkspaceProvider:
    """The one that holds the work of earlier runs. The loop's file may have changed since, or be unreadable."""
    if not (folder / GIT_RECORD).exists():
        return InPlace()
    from loopcron.extensions.git.provider import GitBranch

    return GitBranch()
