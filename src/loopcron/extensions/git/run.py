"""A run of a loop that has [git]: prepare the worktree, let the engine work there, then commit or shelve."""

from loopcron.errors import Blocked, Deferred, OutOfBudget, Yielded
from loopcron.events import Notice
from loopcron.extensions.git import commit_filter, setup, shelf
from loopcron.extensions.git.branch import Branch, Moved
from loopcron.extensions.git.merge import Merger
from loopcron.extensions.git.worktree import without
from loopcron.loop import LoopConfig, shown
from loopcron.outcomes import UNMET, Ending
from loopcron.runtime.extension import Rounds
from loopcron.sandbox.box import remove_tree
from loopcron.util.text import clip, count, some

TRIES = 3
"""How often one run merges what people did to the branch meanwhile, and goes through the gate again."""


class BranchRun:
    def __init__(self, branch: Branch, rounds: Rounds) -> None:
        self._branch = branch
        self._git = branch.git
        self._record = branch.record
        self._worktree = branch.worktree
        self._rounds = rounds
        self._state = rounds.state
        self._told: list[str] = []

    def run(self) -> Ending:
        for _ in range(TRIES):
            resumed = self._open()
            rounds_before = self._state.rounds_total
            try:
                ending = self._rounds.run(self._branch.inside(), self._load)
            except OutOfBudget as problem:
                self._fail()
                return self._with_notices(problem.ending)
            if not resumed and self._state.rounds_total == rounds_before:  # then only checks can have changed a file
                self._record.incidental = self._worktree.changes(self._record.start)
                self._branch.save()
            elif ending.outcome == "met":
                self._commit(ending.why.summary)
            elif ending.outcome in ("impossible", *UNMET):
                self._fail()
            if ending.outcome != "met" or self._deliver():
                return self._with_notices(ending)
        gave_up = Deferred(f"{self._branch.name} keeps changing while the loop works. The next run tries again.")
        return self._with_notices(gave_up.ending)

    def _load(self) -> LoopConfig:
        loop = self._rounds.load()
        before = self._branch.loop
        if (loop.git, loop.workspace) != (before.git, before.workspace):
            raise Yielded("The loop's [git] table or workspace changed.", "The next run goes by the new one.")
        if loop != before:  # the work may still hold a secret that the edit has replaced
            self._branch.learn_secrets()
        self._branch.loop = loop
        return self._worktree.take(loop)

    def _open(self) -> bool:
        """Prepare the worktree. Returns whether it holds work that an earlier run began."""
        record = self._record
        if record.prepared and not (self._worktree.exists and any(self._git.commits(record.start))):
            self._set_aside()
        work = self._branch.work() if record.prepared else []
        if work and not self._keeps_work():
            self._discard(work)
            work = []
        if not work:
            self._move()
        key = setup.key(self._git.settings.setup, self._git.tree(record.start))
        if record.prepared != key:
            if commands := [shown(command.run) for command in self._git.settings.setup]:
                self._branch.context.emit(Notice(f"Setting the worktree up: {'; '.join(commands)}"))
            changes = setup.run(self._branch, record.start)
            record.prepared = key
            record.incidental = {name: changes[name] for name in changes.keys() - set(work)}
        self._branch.save()
        setup.require_scripts(self._branch)
        return bool(work)

    def _keeps_work(self) -> bool:
        """Whether the uncommitted work belongs to the attempt that this run goes on with."""
        start = self._rounds.start(self._branch.loop)
        if start == "new" or not self._record.seen.base:  # with no base, it was for another branch
            return False
        if self._state.report and self._state.report.pending:
            return True  # it was paid for, and has not been judged
        failed = self._state.attempt.ended not in (None, "error") and self._record.limits == self._limits
        return start == "resumed" and not failed

    @property
    def _limits(self) -> str:
        return repr((self._branch.loop.limits, [stage.revisions for stage in self._branch.loop.stages]))

    def _discard(self, work: list[str]) -> None:
        """The whole worktree goes, since failed work may also lie in ignored folders."""
        name = self._shelve(work)
        note = f"The work of the rounds above was set aside, and is not in the workspace. See `git show {name}`."
        self._rounds.forget_work(note if name else "")
        self._record.prepared = ""
        self._branch.save()

    def _set_aside(self) -> None:
        """Git no longer knows the worktree, as after a new clone, so its files cannot be shelved."""
        path = self._worktree.path
        if path.is_dir() and not path.is_symlink():
            old = path.with_name(f"{path.name}.old")
            remove_tree(old)
            path.rename(old)
            self._tell(f"Git no longer knew the loop's worktree, so it gets a new one. The old files are in {old}.")
        self._record.prepared = ""

    def _move(self) -> None:
        """To the branch as it now is, with its base merged in."""
        record = self._record
        now = self._branch.look()
        if record.prepared and now == record.seen and record.start == record.tip:
            return
        start = Merger(self._git, record, self._shelve_commits).start(now)
        if not record.prepared:
            self._worktree.create(start)
        elif self._git.tree(start) != self._git.tree(record.start):
            record.prepared = ""
            self._branch.save()
            self._worktree.check_out(start)
        elif start != record.start:
            self._worktree.point_at(start)
        record.start = start
        record.seen = now

    def _commit(self, reason: str) -> None:
        record = self._record
        changes = self._worktree.changes(record.start)
        work = commit_filter.apply(self._branch, without(changes, record.incidental))
        if work.refused:
            fix = f"Mend that in {self._worktree.path} and run again, or start over with `loopcron run --fresh`."
            raise Blocked(f"The gate passed, but nothing was committed: {some(work.refused)}. {fix}")
        if work.left_out:
            self._tell(f"Not committed, being hidden or another repository: {some(work.left_out)}.")
        record.incidental = {name: changes[name] for name in changes.keys() - set(work.taken)}
        if work.tree == self._git.tree(record.start):
            self._tell("No file that git keeps was changed, so there is no commit.")
            return
        record.committed = int(self._branch.context.run.id)
        commit = self._branch.commit(work.tree, self._message(reason))
        self._tell(f"Committed {count(len(work.taken), 'file')} to {self._branch.name} as {commit[:10]}.")

    def _message(self, reason: str) -> str:
        run = self._branch.context.run
        parts = [self._branch.subject(), f"Verdict: {reason}"]
        if self._state.findings:
            parts.append("Possible shortcuts:\n" + "\n".join(f"- {finding}" for finding in self._state.findings))
        if self._state.report and self._state.report.note:
            parts.append(f"The worker's note: {self._state.report.note}")
        trailers = f"Loopcron-Loop: {self._branch.loop.name}\nLoopcron-Run: {run.id}\nLoopcron-Date: {run.date}"
        return "\n\n".join((*(clip(self._branch.redact(part), 2000) for part in parts), trailers))

    def _deliver(self) -> bool:
        """False if the branch has moved, so that what is to be on it has not passed the gate yet."""
        self._branch.advance(self._record.start)
        try:
            for sentence in self._branch.deliver():
                self._tell(sentence)
        except Moved as moved:
            self._branch.context.emit(Notice(f"{moved} Taking that in, and checking again."))
            return False
        except (Blocked, Deferred) as problem:
            notice = f"The goal holds at {self._record.tip[:10]}, but that is not delivered. {problem}"
            if not self._rounds.ends_entry:
                problem.why = problem.why._replace(summary=notice, advice="")
                raise
            self._tell(notice)  # the entry waits a few wakes for it, and then ends
        return True

    def _fail(self) -> None:
        """The files stay until the next run, which goes on with them if a limit was raised."""
        self._record.limits = self._limits
        self._branch.save()
        if work := self._branch.work():
            self._shelve(work)

    def _shelve(self, work: list[str]) -> str | None:
        tree = commit_filter.apply(self._branch, work).tree
        if tree == self._git.tree(self._record.start):
            return None
        last = f"Last verdict: {self._state.verdicts[-1].reason}" if self._state.verdicts else ""
        message = self._branch.redact(f"Shelved: {self._branch.subject()}\n\n{last}")
        name = shelf.put(self._git, self._branch.folder.id, self._git.commit(tree, [self._record.start], message))
        self._tell(f"The work that did not pass is shelved: `git show {name}`.")
        return name

    def _shelve_commits(self, commit: str, why: str) -> None:
        name = shelf.put(self._git, self._branch.folder.id, commit)
        self._tell(f"{why}. Its commits are shelved: `git log -p {name}`.")

    def _tell(self, sentence: str) -> None:
        if sentence not in self._told:
            self._told.append(sentence)
            self._branch.context.emit(Notice(sentence))

    def _with_notices(self, ending: Ending) -> Ending:
        advice = " ".join((ending.why.advice, *self._told)).strip()
        return ending._replace(why=ending.why._replace(advice=advice))
