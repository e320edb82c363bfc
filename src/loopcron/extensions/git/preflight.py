"""For `add`: fetch, push, gh, signing and `setup`, tried as a firing would do them. No ref moves."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopcron.errors import Blocked, Deferred
from loopcron.extensions.git import setup, variables
from loopcron.extensions.git.branch import Branch
from loopcron.extensions.git.worktree import Worktree
from loopcron.runtime.context import Context


@contextlib.contextmanager
def in_worktree(context: Context) -> Iterator[None]:
    """Meanwhile `context` works in a worktree that is then thrown away."""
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
            context.environ = variables.for_loop(context.environ, loop)
            context.adopt(worktree.take(loop))
            setup.run(branch, worktree, context, now.base)
            setup.require_scripts(loop, worktree, branch)
            yield
        finally:
            worktree.remove()
