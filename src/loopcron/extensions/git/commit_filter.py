"""Which of the worker's changes may go into a commit."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from loopcron.extensions.git.branch import Branch
from loopcron.util.text import one_line, printable
from loopcron.workspace.patterns import HIDDEN, Patterns


class Filtered(NamedTuple):
    tree: str
    """The files that the work started from, with the changes in `taken`."""
    taken: list[str]
    left_out: list[str]
    """Hidden files and nested repositories, which no commit is expected to hold."""
    refused: list[str]
    """Part of the work that cannot be committed, each with the reason."""


def apply(branch: Branch, names: Sequence[str]) -> Filtered:
    worktree = branch.worktree
    scan = branch.inside().scan
    branch.learn_secrets()
    scan.teach(branch.redactor)
    hidden = Patterns((), HIDDEN)
    filtered = worktree.filtered(names)
    nested = worktree.in_submodules(names)
    result = Filtered("", [], [], [])
    for name in names:
        path = worktree.path / name
        if hidden(name) or scan.hides(path) or (worktree.file(f"{name}/.git") and path.is_dir()):
            result.left_out.append(name)
        elif name in nested:
            result.refused.append(f"{name} lies in a submodule, and loopcron commits to none")
        elif name in filtered and worktree.file(name):
            result.refused.append(f"{name} needs a git filter, and loopcron runs none")
        elif line := _secret_in(branch, name):
            result.refused.append(f"{branch.redactor(name)} holds a secret, in `{one_line(printable(line), 100)}`")
        else:
            result.taken.append(name)
    tree = worktree.tree(branch.record.start, result.taken)
    worktree.point_at(branch.record.start)
    return result._replace(tree=tree)


def _secret_in(branch: Branch, name: str) -> str | None:
    """Where the worker added a secret, with that redacted: a new file's name, a link's target, or a line."""
    redact = branch.redactor
    path = branch.worktree.path / name
    if not branch.worktree.has_content(name):
        return None
    if redact(name) != name and not branch.git.holds(branch.record.start, name):
        return redact(name)
    text = os.readlink(path) if path.is_symlink() else path.read_bytes().decode(errors="surrogateescape")
    if redact(text) == text:
        return None
    committed = set(branch.git("cat-file", "--batch", stdin=f"{branch.record.start}:{name}\n").splitlines())
    return next((redact(line) for line in text.splitlines() if line not in committed and redact(line) != line), None)
