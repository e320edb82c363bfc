"""Which of the worker's changes may go into a commit."""

from collections.abc import Sequence
from typing import NamedTuple

from loopcron.extensions.git.repository import Repository
from loopcron.extensions.git.worktree import Worktree
from loopcron.loop import LoopConfig
from loopcron.redact.redactor import Redactor
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.util.text import one_line, printable
from loopcron.workspace.patterns import HIDDEN, Patterns
from loopcron.workspace.scan import WorkspaceScan


class Filtered(NamedTuple):
    taken: list[str]
    left_out: list[str]
    """Hidden files and nested repositories, which no commit is expected to hold."""
    refused: list[str]
    """Part of the work that cannot be committed, each with the reason."""


class CommitFilter:
    def __init__(self, repository: Repository, worktree: Worktree, run: RunContext) -> None:
        """`run` is that of the user's checkout, so it has git's tokens."""
        self._git = repository
        self._worktree = worktree
        self._run = run
        self.redact = Redactor(values_only=True)
        """It knows the secrets that `sort` has looked for."""

    def sort(self, inside: RoundContext, loop: LoopConfig, start: str, names: Sequence[str]) -> Filtered:
        """`inside` is the worktree's context, and `loop` is as its file has it."""
        worktree, scan, hidden = self._worktree, inside.scan, Patterns((), HIDDEN)
        self._learn(loop)
        scan.teach(self.redact)
        result, filtered, nested = Filtered([], [], []), set(worktree.filtered(names)), worktree.in_submodules(names)
        for name in names:
            path = worktree.path / name
            if hidden(name) or scan.hides(path) or (worktree.file(f"{name}/.git") and path.is_dir()):
                result.left_out.append(name)
            elif name in nested:
                result.refused.append(f"{name} lies in a submodule, and loopcron commits to none")
            elif name in filtered and worktree.file(name):
                result.refused.append(f"{name} needs a git filter, and loopcron runs none")
            elif line := self._secret_line(name, start):
                result.refused.append(f"{name} holds a secret, in `{one_line(line, 100)}`")
            else:
                result.taken.append(name)
        return result

    def _learn(self, loop: LoopConfig) -> None:
        """The user's checkout has hidden files that the worktree lacks, and an unconfined worker can read them."""
        self.redact.learn_loop(loop, self._run.environ)
        for workspace in {loop.workspace, self._git.top}:
            WorkspaceScan(loop._replace(workspace=workspace), self._run.folder.home).teach(self.redact)

    def _secret_line(self, name: str, start: str) -> str | None:
        """A line that the worker added and that holds a secret, with that scrubbed."""
        path = self._worktree.file(name)
        if not path or path.is_symlink() or not path.is_file():
            return None
        text = path.read_bytes().decode(errors="surrogateescape")
        if self.redact(text) == text:
            return None
        committed = set(self._git("cat-file", "--batch", stdin=f"{start}:{name}\n").splitlines())
        added = (line for line in text.splitlines() if line not in committed)
        return next((printable(clean) for line in added if (clean := self.redact(line)) != line), None)
