"""What a person who is asked would be letting into a commit."""

import os
from datetime import datetime

from loopcron.extensions.git.branch import Branch
from loopcron.extensions.git.commit_filter import CommitFilter
from loopcron.extensions.git.worktree import Worktree, parent_for, without
from loopcron.loop import LoopConfig
from loopcron.runtime.context import Context
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron.util.text import encodable


def differences(folder: StateDir, loop: LoopConfig) -> dict[str, str]:
    """The record for undo would not do: git also commits tracked files that are ignored, or outside the workspace."""
    context = Context(loop, folder, os.environ, datetime.now().astimezone(), stop=Stop())
    branch = Branch(context)
    git, start, worktree = branch.git, branch.record.start, Worktree(branch.git, parent_for(folder))
    if not (branch.record.prepared and worktree.exists):
        return {}
    commit_filter = CommitFilter(git, worktree, context)
    context.adopt(worktree.take(loop))
    names = commit_filter.sort(loop, start, without(worktree.changes(start), branch.record.incidental)).taken
    tree = worktree.tree(start, names)
    worktree.point_at(start)

    def diff(name: str) -> str:
        text = git("--literal-pathspecs", "diff-tree", "-p", "--text", start, tree, "--", name)
        return "(not text)" if "\0" in text else encodable(text[text.find("\n@@") + 1 :])

    return {name: diff(name) for name in names}
