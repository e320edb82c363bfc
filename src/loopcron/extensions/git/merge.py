"""Where the next work starts: the base, with all that the branch has gained and nothing that was taken off it."""

from collections.abc import Callable
from typing import NoReturn

from loopcron.errors import Waiting
from loopcron.extensions.git.record import GitState, Heads
from loopcron.extensions.git.repository import Repository
from loopcron.util.text import some


class Merger:
    """It makes commits, but moves no branch: that waits for the gate."""

    def __init__(self, git: Repository, record: GitState, shelve: Callable[[str, str], None]) -> None:
        self._git = git
        self._branch = git.settings.branch
        self._record = record
        self._shelve = shelve

    def start(self, now: Heads) -> str:
        tip, merged, *last = self._git.commits(self._record.tip, now.merged, *self._record.known)
        known = Heads(*last)
        lost_local = self._withdrawn(known.local, now.local)
        lost_remote = self._withdrawn(known.remote, now.remote)
        moved = [head for head, was in ((now.remote, known.remote), (now.local, known.local)) if head != was]
        if lost_local and not lost_remote:  # that takes off only what was never pushed
            moved = [now.local, now.remote]
        line = now.base
        for head in filter(None, moved):
            line = self._join(head, line, merged, known.base)
        if not tip:
            return line
        for lost in {lost_local, lost_remote} - {"", merged}:
            if self._adds(lost, line, known.base):
                self._shelve(lost, f"{self._branch} was deleted or rewritten, and goes on from there")
        return self._join(tip, line, lost_local, lost_remote, merged, known.base)

    def _withdrawn(self, was: str, head: str) -> str:
        """`was`, if a person has since taken it off the branch."""
        return was if was and not (head and self._git.contains(head, was)) else ""

    def _adds(self, commit: str, line: str, old_base: str) -> bool:
        git = self._git
        return bool(git.between(commit, line, old_base)) and git.merge(commit, line)[0] != git.tree(line)

    def _join(self, head: str, line: str, *dropped: str) -> str:
        """`line` with what `head` adds. History up to one of `dropped` was squashed into `line`, or is not wanted."""
        git = self._git
        branch, base = self._branch, self._record.base
        old_base = self._record.known.base
        if git.contains(line, head):
            return line
        gone = [commit for commit in dict.fromkeys(dropped) if commit and not git.contains(line, commit)]
        if any(git.contains(commit, head) for commit in gone):
            return line
        gone = [commit for commit in gone if git.contains(head, commit)]
        if not gone and git.contains(head, line):
            return head
        if not gone and not git.confirms("merge-base", head, line):
            self._wait(f"{branch} has no history in common with {base}", f"Rebase it onto {base}")
        ours = set(git.between(head, line, *gone)) <= set(self._record.own)
        if not ours and old_base in gone:
            # A merge would bring back the commits that were taken off the base, perhaps for a secret in them.
            self._wait(
                f"{base} was rewritten, and {branch} has commits on its old history that loopcron did not make",
                f"Run `git rebase --onto {line[:10]} {old_base[:10]} {branch}`",
            )
        # With `gone` among its parents, a copy of `line` makes git merge only what came after that.
        tree, conflicts = git.merge(head, git.commit(git.tree(line), [line, *gone], "Merge base") if gone else line)
        if ours and not tree:
            why = f"{branch} conflicts with newer commits in {some(conflicts)}, so it starts over from them"
            self._shelve(head, why)
        if ours and tree in ("", git.tree(line)):
            return line
        if not tree:
            self._wait(
                f"{branch} has commits that loopcron did not make, and they conflict with {base} or with each other "
                f"in {some(conflicts)}",
                f"Merge {base} into {branch}",
            )
        if ours and gone:
            messages = map(git.message, reversed(git.between(head, line, *gone, merges=False)))
            return self._commit(tree, [line], "\n\n".join(messages) or f"Carry {branch} over")
        return self._commit(tree, [head, line], f"Merge {base} into {branch}")

    def _wait(self, why: str, fix: str) -> NoReturn:
        shallow = "The clone is shallow, so this may only seem so: try `git fetch --unshallow` first. "
        hint = shallow if (self._git.common / "shallow").exists() else ""
        raise Waiting(f"{why}. {hint}{fix} yourself, or delete {self._branch} to start it over.")

    def _commit(self, tree: str, parents: list[str], message: str) -> str:
        return self._record.add_own(self._git.commit(tree, parents, message, sign=True))
