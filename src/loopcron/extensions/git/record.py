"""What a loop remembers of its worktree and its branch. Saving it is the step that makes a commit count."""

from dataclasses import dataclass, field
from typing import NamedTuple

from loopcron.extensions import GIT_RECORD
from loopcron.state import files
from loopcron.state.home import StateDir

_MOST_OWN = 1000
UNPUSHED_FILE = "unpushed"
"""Exists while a commit that passed the gate has not reached the remote, or its pull request."""


class Heads(NamedTuple):
    """The commits at which things stood at one moment."""

    base: str = ""
    local: str = ""
    remote: str = ""
    merged: str = ""
    """The last commit of the branch's latest pull request, if that was merged."""


class DeliverySettings(NamedTuple):
    """As much of the loop as it takes to deliver a commit. One that is defined in code has no file to read again."""

    title: str = ""
    workspace: str = ""
    branch: str = ""
    remote: str | None = None
    push: bool = False
    pr: bool = False


@dataclass(repr=False, eq=False)
class GitState:
    place: str = ""
    """The repository, remote and branch that the rest is about."""
    table: DeliverySettings = field(default_factory=DeliverySettings)
    """As the last run had it."""
    base: str = ""
    """The base branch's name."""
    tip: str = ""
    """The last commit on which the gate passed."""
    known: Heads = field(default_factory=Heads)
    """What `tip` takes account of. Only a branch that has moved since has to be merged."""
    start: str = ""
    """The commit that the worktree's files came from."""
    seen: Heads = field(default_factory=Heads)
    """What `start` takes account of."""
    own: list[str] = field(default_factory=list)
    """The commits that loopcron made. No others are ever taken off the branch."""
    prepared: str = ""
    """A hash of the files and commands for which `setup` ran. Empty: the worktree is unfinished, and holds no work."""
    incidental: dict[str, str] = field(default_factory=dict)
    """Changes that `setup` or a check made, by file and hash. They are not the worker's, and so are not committed."""
    limits: str = ""
    """The limits under which the last attempt failed."""
    committed: int = 0
    """The last run whose work was committed."""

    @classmethod
    def load(cls, folder: StateDir) -> "GitState":
        fix = "Copy what you need from the loop's worktree, then delete it."
        return files.load(folder / GIT_RECORD, cls, fix) or cls()

    def save(self, folder: StateDir) -> None:
        if files.plain(self) != files.plain(self.load(folder)):
            files.save(folder / GIT_RECORD, self)

    def add_own(self, commit: str) -> str:
        self.own = [*self.own, commit][-_MOST_OWN:]
        return commit
