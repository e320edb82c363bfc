"""`undo` reverts files in the worktree. Where they were committed, the branch has to follow."""

import os
from collections.abc import Sequence
from pathlib import Path

from loopcron import config
from loopcron.errors import Blocked, Deferred
from loopcron.extensions.git import record as records
from loopcron.extensions.git.branch import Moved
from loopcron.extensions.git.pending_push import branch_of
from loopcron.extensions.git.worktree import Worktree, parent_for
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron.workspace.undo import UndoStep


def commit(folder: StateDir, path: Path, run: str, workspace: str, steps: Sequence[UndoStep]) -> list[str]:
    """A new commit takes the work back, so no history is rewritten. Returns sentences for the user."""
    record = records.load(folder)
    if int(run) > record.committed or not (record.tip and record.prepared):
        return []
    table = record.table
    settings = {"branch": table.branch, "remote": table.remote or False, "push": table.push, "pr": table.pr}
    loop = config.build({"goal": table.title, "workspace": table.workspace, "git": settings}, path)
    reverted = {Path(workspace, step.path) for step in steps if step.state == "reverted"}
    branch = branch_of(folder, loop, os.environ, Stop())
    git, record, worktree = branch.git, branch.record, Worktree(branch.git, parent_for(folder))
    if not (record.tip and worktree.exists):
        return []
    changes = worktree.changes(record.start)
    names = [name for name in changes if worktree.path / name in reverted]
    if (tree := worktree.tree(record.start, names)) == git.tree(record.start):
        return []
    made = git.commit(
        tree, [record.start], f"Undo run {run} of {loop.name}\n\nAsked for by `loopcron undo`.", sign=True
    )
    branch.remember([made])
    branch.advance(made)
    worktree.point_at(made)
    told = [f"Committed that to {branch.name} as {made[:10]}."]
    try:
        return told + branch.deliver()
    except (Blocked, Deferred, Moved) as problem:
        return [*told, f"{problem} The next run delivers it."]
