"""How `[git]` takes part in a loop: it provides the workspace."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopcron import config
from loopcron.errors import Blocked, Deferred, LoopcronError
from loopcron.events import Who
from loopcron.extensions.git import commit_filter, setup, undo
from loopcron.extensions.git.branch import Branch, Moved
from loopcron.extensions.git.record import UNPUSHED_FILE
from loopcron.extensions.git.run import BranchRun
from loopcron.loop import Stage
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.runtime.extension import Delivery, Extension, Rounds
from loopcron.runtime.in_place import InPlace
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import encodable

_FOR_WORKER = "# Git\nLeave your changes uncommitted. loopcron commits them once the goal holds.\n\n"
_NOT_PUSHED = "The commit is on the local branch. `loopcron run` pushes it."


class GitBranch(Extension):
    after_undo = staticmethod(undo.commit)

    def around_run(self, context: RoundContext, rounds: Rounds) -> Ending:
        return BranchRun(Branch(context), rounds).run()

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        return _FOR_WORKER if who == "worker" else ""

    @contextlib.contextmanager
    def trial(self, context: RoundContext) -> Iterator[RoundContext]:
        """Tries fetch, push, gh, signing and `setup` as a firing would do them. No ref moves."""
        with tempfile.TemporaryDirectory(prefix="loopcron-", ignore_cleanup_errors=True) as scratch:
            branch = Branch(context, Path(scratch).resolve())
            branch.git.require_version()
            try:
                now = branch.look()
                if branch.settings.push:
                    branch.push(now.base, now.remote, "--dry-run")
            except Deferred as offline:
                raise Blocked(f"{offline} Add the loop when that works, so that its access can be tried.") from None
            branch.git.commit(branch.git.tree(now.base), [], "Trial", sign=True)
            try:
                branch.worktree.create(now.base)
                setup.run(branch, now.base)
                setup.require_scripts(branch)
                yield branch.inside()
            finally:
                branch.worktree.remove()

    def differences(self, folder: StateDir, path: Path | None, state: Snapshot) -> dict[str, str]:
        """Undo's record would not do: git also commits tracked files that are ignored, or outside the workspace."""
        loop = config.load(path) if path and path.is_file() else None
        if not (loop and loop.git):
            return InPlace().differences(folder, path, state)
        branch = Branch(RunContext.create(folder, os.environ).context_for(loop))
        if not (branch.record.prepared and branch.worktree.exists):
            return {}
        work = commit_filter.apply(branch, branch.work())

        def diff(name: str) -> str:
            trees = branch.record.start, work.tree
            text = branch.git("--literal-pathspecs", "diff-tree", "-p", "--text", *trees, "--", name)
            return "(not text)" if "\0" in text else encodable(text[text.find("\n@@") + 1 :])

        return {name: diff(name) for name in work.taken}

    def undelivered(self, folder: StateDir) -> Delivery | None:
        if not (folder / UNPUSHED_FILE).exists():
            return None
        return Delivery("its commit", "git.remote", "not pushed", _NOT_PUSHED, _push)


def _push(context: RoundContext) -> None:
    branch = Branch(context) if context.loop.git else None
    try:
        if branch and branch.record.tip:
            branch.deliver()
    except Moved as moved:
        raise LoopcronError(f"{moved} `loopcron run` takes that in, checks the result and pushes it.") from None
    (context.run.folder / UNPUSHED_FILE).unlink(missing_ok=True)
