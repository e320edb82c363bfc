"""`undo` reverts files in the worktree. Where they were committed, the branch has to follow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loopcron import config
from loopcron.errors import Blocked, Deferred
from loopcron.extensions.git.branch import Branch, Moved
from loopcron.extensions.git.record import GitState
from loopcron.runtime.context import RunContext
from loopcron.state.home import StateDir

if TYPE_CHECKING:
    from loopcron.workspace.undo import UndoStep


def commit(folder: StateDir, path: Path, run: str, workspace: str, steps: Sequence["UndoStep"]) -> list[str]:
    """A new commit takes the work back, so no history is rewritten. Returns sentences for the user."""
    record = GitState.load(folder)
    if int(run) > record.committed or not (record.tip and record.prepared):
        return []
    table = record.table
    settings = {"branch": table.branch, "remote": table.remote or False, "push": table.push, "pr": table.pr}
    loop = config.build({"goal": table.title, "workspace": table.workspace, "git": settings}, path)
    branch = Branch(RunContext.create(folder, os.environ).context_for(loop))
    worktree = branch.worktree
    if not (branch.record.tip and worktree.exists):
        return []
    reverted = {Path(workspace, step.path) for step in steps if step.state == "reverted"}
    names = [name for name in worktree.changes(record.start) if worktree.path / name in reverted]
    tree = worktree.tree(record.start, names)
    if tree == branch.git.tree(record.start):
        return []
    made = branch.commit(tree, f"Undo run {run} of {loop.name}\n\nAsked for by `loopcron undo`.")
    told = f"Committed that to {branch.name} as {made[:10]}."
    try:
        return [told, *branch.deliver()]
    except (Blocked, Deferred, Moved) as problem:
        return [told, f"{problem} The next run delivers it."]
