"""How `[git]` takes part in a run: it provides the workspace."""

import contextlib

from loopcron.events import Who
from loopcron.extensions.git import preflight
from loopcron.extensions.git.run import BranchRun
from loopcron.loop import Stage
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Extension, Rounds

_FOR_WORKER = "# Git\nLeave your changes uncommitted. loopcron commits them once the goal holds.\n\n"


class GitBranch(Extension):
    def around_run(self, context: RoundContext, rounds: Rounds) -> Ending:
        return BranchRun(context, rounds).run()

    def trial(self, context: RoundContext) -> contextlib.AbstractContextManager[RoundContext]:
        return preflight.in_worktree(context)

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        return _FOR_WORKER if who == "worker" else ""
