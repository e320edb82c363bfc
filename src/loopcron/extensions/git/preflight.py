"""For `add`: fetch, push, gh, signing and `setup`, tried as a firing would do them. No ref moves."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopcron.errors import Blocked, Deferred
from loopcron.extensions.git import setup
from loopcron.extensions.git.branch import Branch
from loopcron.extensions.git.worktree import Worktree
from loopcron.runtime.context import RoundContext


@contextlib.contextmanager
def in_worktree(context: RoundContext) -> Iterator[RoundContext]:
    loop, branch = context.loop, Branch(context)
    git = branch.git
    git.require_version()
    try:
        now = branch.look()
        if branch.settings.push:
            branch.try_push(now)
    except Deferred as offline:
        raise Blocked(f"{offline} Add the loop when that works, so that its access can be tried.") from None
    git.commit(git.tree(now.base), [], "Trial", sign=True)
    with tempfile.TemporaryDirectory(prefix="loopcron-", ignore_cleanup_errors=True) as scratch:
        worktree = Worktree(git, Path(scratch).resolve())
        try:
            worktree.create(now.base)
            setup.run(branch, worktree, worktree.context(context.run, loop), now.base)
            setup.require_scripts(loop, worktree, branch)
            yield worktree.context(context.run, loop)
        finally:
            worktree.remove()
