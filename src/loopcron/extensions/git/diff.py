"""What a person who is asked would be letting into a commit."""

import os

from loopcron.extensions.git.branch import Branch
from loopcron.extensions.git.commit_filter import CommitFilter
from loopcron.extensions.git.worktree import Worktree, parent_for, without
from loopcron.loop import LoopConfig
from loopcron.runtime.context import RunContext
from loopcron.state.home import StateDir
from loopcron.util.text import encodable


def differences(folder: StateDir, loop: LoopConfig) -> dict[str, str]:
    """The record for undo would not do: git also commits tracked files that are ignored, or outside the workspace."""
    run = RunContext.create(folder, os.environ)
    branch = Branch(run.context_for(loop))
    git, start, worktree = branch.git, branch.record.start, Worktree(branch.git, parent_for(folder))
    if not (branch.record.prepared and worktree.exists):
        return {}
    work = without(worktree.changes(start), branch.record.incidental)
    names = CommitFilter(git, worktree, run).sort(worktree.context(run, loop), loop, start, work).taken
    tree = worktree.tree(start, names)
    worktree.point_at(start)

    def diff(name: str) -> str:
        text = git("--literal-pathspecs", "diff-tree", "-p", "--text", start, tree, "--", name)
        return "(not text)" if "\0" in text else encodable(text[text.find("\n@@") + 1 :])

    return {name: diff(name) for name in names}
