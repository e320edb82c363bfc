"""Making a worktree ready for the gate. It lacks whatever the user's checkout ignores, such as .venv."""

import hashlib
from collections.abc import Sequence

from loopcron.errors import Blocked
from loopcron.extensions.git.branch import Branch
from loopcron.extensions.git.worktree import without
from loopcron.loop import Check
from loopcron.runtime.setup import run_setup
from loopcron.util.paths import under
from loopcron.util.text import some
from loopcron.workspace import guard, scripts


def key(commands: Sequence[Check], tree: str) -> str:
    """When this changes, `setup` runs again."""
    return hashlib.sha256(ascii((commands, tree)).encode()).hexdigest()[:16]


def run(branch: Branch, start: str) -> dict[str, str]:
    """Returns how the worktree then differs from `start`."""
    context = branch.inside()
    before = branch.worktree.changes(start)
    if not branch.settings.setup:
        return before
    loop = context.loop
    protected = under((*guard.own_files(loop), *guard.protected(loop.workspace, loop.protect)))
    run_setup(branch.settings.setup, context)
    after = branch.worktree.changes(start)
    touched = [name for name in without(after, before) if protected(branch.worktree.path / name)]
    if changed := [name for name in touched if name not in before and branch.git.holds(start, name)]:
        raise Blocked(f"`git.setup` changed {some(changed)}, which the gate depends on. Make it leave them alone.")
    return after


def require_scripts(branch: Branch) -> None:
    """A script that only the user's checkout has would be taken for one that the worker is to write."""
    copy_of = branch.worktree.copy_of
    missing = [path for path in scripts.named_by(branch.loop) if path.exists() and not copy_of(path).exists()]
    if missing := [path for path in missing if copy_of(path) in scripts.named_by(branch.worktree.take(branch.loop))]:
        base = branch.record.base + (" and push it" if branch.settings.push else "")
        fix = f"Commit it to {base}, or have `git.setup` make it."
        raise Blocked(f"The loop runs {some(map(str, missing))}, which its worktree lacks. {fix}")
