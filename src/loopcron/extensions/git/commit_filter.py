"""Which of the worker's changes may go into a commit."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from loopcron.extensions.git.branch import Branch
from loopcron.redact import contents, tokens
from loopcron.redact.redactor import Hit
from loopcron.util.text import one_line, printable
from loopcron.workspace import secret_files
from loopcron.workspace.patterns import HIDDEN, Patterns
from loopcron.workspace.scan import WorkspaceScan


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
    loop = worktree.take(branch.loop)
    # Not as of HEAD, which an unconfined worker may have moved.
    scan = WorkspaceScan(loop, branch.folder.home, branch.record.start)
    scan.teach(branch.context.run.redactor)
    branch.learn_secrets()
    scan.teach(branch.redactor)
    shown = {path.relative_to(loop.workspace).as_posix() for path in scan.shown}
    filtered = worktree.filtered(names)
    nested = worktree.in_submodules(names)
    result = Filtered("", [], [], [])
    for name in names:
        path = worktree.path / name
        if _is_hidden(branch, scan, name) or (worktree.file(f"{name}/.git") and path.is_dir()):
            result.left_out.append(name)
        elif name in nested:
            result.refused.append(f"{name} lies in a submodule, and loopcron commits to none")
        elif name in filtered and worktree.file(name):
            result.refused.append(f"{name} needs a git filter, and loopcron runs none")
        elif line := _secret_in(branch, name, shown):
            result.refused.append(f"{branch.redactor(name)} holds a secret, in `{one_line(printable(line), 100)}`")
        else:
            result.taken.append(name)
    tree = worktree.tree(branch.record.start, result.taken)
    worktree.point_at(branch.record.start)
    return result._replace(tree=tree)


def _is_hidden(branch: Branch, scan: WorkspaceScan, name: str) -> bool:
    """A tracked file that only its contents make secret is part of the work, so it is refused rather than left out."""
    path = branch.worktree.path / name
    if path in scan.shown:
        return False
    workspace = branch.worktree.copy_of(branch.loop.workspace)
    if path.is_relative_to(workspace) and Patterns(branch.loop.redact)(path.relative_to(workspace).as_posix()):
        return scan.hides(path) or Patterns((), HIDDEN)(name)
    if Patterns((), HIDDEN)(name):
        return os.path.lexists(path) or not secret_files.is_fixture(name)
    if path in scan.secret:
        return not branch.git.holds(branch.record.start, name)
    return scan.hides(path)


def _secret_in(branch: Branch, name: str, shown: set[str]) -> str | None:
    """Where the worker added a secret, with that redacted: a new file's name, a link's target, or a line."""
    redact = branch.redactor
    path = branch.worktree.path / name
    if not branch.worktree.has_content(name):
        return None
    if redact(name) != name and not branch.git.holds(branch.record.start, name):
        return redact(name)
    data = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
    text = _text(data)
    if redact(text) == text:
        return None
    answer = branch.git.run("cat-file", "--batch", stdin=f"{branch.record.start}:{name}\n").out
    before = _text(answer.partition(b"\n")[2][:-1])
    committed = {*before.splitlines(), *printable(before).splitlines()}
    for form in dict.fromkeys((text, printable(text))):
        for hit in redact.hits(form):
            start = form.rfind("\n", 0, hit.offset) + 1
            line = form[start:].partition("\n")[0]
            if line not in committed and not _may_be_committed(branch, hit, shown):
                return hit.marker if hit.value in redact(line) or hit.value not in line else redact(line)
    return None


def _text(data: bytes) -> str:
    text = data.decode(errors="surrogateescape")
    return (contents.decode(data) or text).replace("\r\n", "\n")


def _may_be_committed(branch: Branch, hit: Hit, shown: set[str]) -> bool:
    """A test value may be moved or used again. A password in an address or a header is usually made up for a test."""
    if hit.learned and not shown.issuperset(branch.redactor.sources_in(hit.value)):
        return False
    if not hit.learned and (hit.label in (tokens.PASSWORD, tokens.HEADER) or "EXAMPLE" in hit.value):
        return True
    search = ("grep", "-qF", "-f", "-", branch.record.start, "--")
    return branch.git.run(*search, stdin=hit.value, may_say_no=True).code == 0
