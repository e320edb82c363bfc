"""A run of a loop that has [git]: ready the worktree, let the engine work there, then commit or shelve."""

from loopcron.errors import Blocked, Deferred, OutOfBudget, Yielded
from loopcron.events import Notice
from loopcron.extensions.git import setup
from loopcron.extensions.git.branch import Branch, Moved, subject
from loopcron.extensions.git.commit_filter import CommitFilter
from loopcron.extensions.git.merge import Merger
from loopcron.extensions.git.worktree import Worktree, parent_for, without
from loopcron.loop import LoopConfig, shown
from loopcron.outcomes import UNMET, Ending
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Rounds
from loopcron.sandbox.box import remove_tree
from loopcron.util.text import clip, count, printable, some

TRIES = 3
"""How often one run takes in what people did to the branch meanwhile, and goes through the gate again."""


class BranchRun:
    def __init__(self, checkout: RoundContext, rounds: Rounds) -> None:
        self._checkout = checkout
        self._rounds = rounds
        self._state = rounds.state
        self._loop = checkout.loop
        """As its file last had it, so with the user's checkout for its workspace."""
        self._branch = Branch(checkout)
        self._record = self._branch.record
        self._worktree = Worktree(self._branch.git, parent_for(checkout.run.folder))
        self._filter = CommitFilter(self._branch.git, self._worktree, checkout.run)
        self._told: list[str] = []

    def run(self) -> Ending:
        for _ in range(TRIES):
            resumed = self._open()
            rounds_before = self._state.rounds_total
            try:
                ending = self._rounds.run(self._inside(), self._load)
            except OutOfBudget as problem:
                self._fail()
                return self._with_news(problem.ending)
            if not resumed and self._state.rounds_total == rounds_before:  # then only checks can have changed a file
                self._record.incidental = self._worktree.changes(self._record.start)
                self._branch.save()
            elif ending.outcome == "met":
                self._commit(ending.why.summary)
            elif ending.outcome in ("impossible", *UNMET):
                self._fail()
            if ending.outcome != "met" or self._deliver():
                return self._with_news(ending)
        gave_up = Deferred(f"{self._branch.name} keeps changing while the loop works. The next run tries again.")
        return self._with_news(gave_up.ending)

    def _load(self) -> LoopConfig:
        loop = self._rounds.load()
        if (loop.git, loop.workspace) != (self._loop.git, self._loop.workspace):
            raise Yielded("The loop's [git] table or workspace changed.", "The next run goes by the new one.")
        self._loop = loop
        return self._worktree.take(loop)

    def _inside(self) -> RoundContext:
        return self._worktree.context(self._checkout.run, self._loop)

    def _open(self) -> bool:
        """Ready the worktree. Returns whether it holds work that an earlier run began."""
        record, worktree, branch = self._record, self._worktree, self._branch
        if record.prepared and not (worktree.exists and branch.git.commits(record.start)[0]):
            self._set_aside()
        work = self._work() if record.prepared else []
        if work and not self._keeps_work():
            self._discard(work)
            work = []
        if not work:
            self._move()
        key = setup.key(branch.settings.setup, branch.git.tree(record.start))
        if record.prepared != key:
            if commands := [shown(command.run) for command in branch.settings.setup]:
                self._checkout.emit(Notice(f"Setting the worktree up: {'; '.join(commands)}"))
            changes = setup.run(branch, worktree, self._inside(), record.start)
            record.prepared = key
            record.incidental = {name: changes[name] for name in changes.keys() - set(work)}
        branch.save()
        setup.require_scripts(self._loop, worktree, branch)
        return bool(work)

    def _work(self) -> list[str]:
        return without(self._worktree.changes(self._record.start), self._record.incidental)

    def _keeps_work(self) -> bool:
        """Whether the uncommitted work belongs to the attempt that this run goes on with."""
        start, report = self._rounds.start(self._loop), self._state.report
        if start == "new" or not self._record.seen.base:  # with no base, it was for another branch
            return False
        if report and report.pending:
            return True  # it was paid for, and has not been judged
        failed = self._state.attempt.ended not in (None, "error") and self._record.limits == self._limits
        return start == "resumed" and not failed

    @property
    def _limits(self) -> str:
        return repr((self._loop.limits, [stage.revisions for stage in self._loop.stages]))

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
            remove_tree(old := path.with_name(f"{path.name}.old"))
            path.rename(old)
            self._tell(f"Git no longer knew the loop's worktree, so it gets a new one. The old files are in {old}.")
        self._record.prepared = ""

    def _move(self) -> None:
        """To the branch as it now is, with its base merged in."""
        record, branch, git = self._record, self._branch, self._branch.git
        now = branch.look()
        if record.prepared and now == record.seen and record.start == record.tip:
            return
        merger = Merger(git, record, self._shelve_commits)
        start = merger.start(now)
        branch.remember(merger.made)
        if not record.prepared:
            self._worktree.create(start)
        elif git.tree(start) != git.tree(record.start):
            record.prepared = ""
            branch.save()
            self._worktree.check_out(start)
        elif start != record.start:
            self._worktree.point_at(start)
        record.start, record.seen = start, now

    def _commit(self, reason: str) -> None:
        record, branch, git = self._record, self._branch, self._branch.git
        context = self._inside()
        changes = self._worktree.changes(record.start)
        taken, left_out, refused = self._filter.sort(
            context, self._loop, record.start, without(changes, record.incidental)
        )
        if refused:
            raise Blocked(
                f"The gate passed, but nothing was committed: {some(refused)}. Mend that in {self._worktree.path} and "
                "run again, or start over with `loopcron run --fresh`."
            )
        if left_out:
            self._tell(f"Not committed, being hidden or another repository: {some(left_out)}.")
        record.incidental = {name: changes[name] for name in changes.keys() - set(taken)}
        if (tree := self._worktree.tree(record.start, taken)) == git.tree(record.start):
            return self._tell("No file that git keeps was changed, so there is no commit.")
        commit = git.commit(tree, [record.start], self._message(context, reason), sign=True)
        branch.remember([commit])
        record.committed = int(context.run.id)
        branch.advance(commit)
        self._worktree.point_at(commit)
        self._tell(f"Committed {count(len(taken), 'file')} to {branch.name} as {commit[:10]}.")

    def _message(self, context: RoundContext, reason: str) -> str:
        state = self._state
        note = state.report.note if state.report else ""
        parts = [subject(context), f"Verdict: {reason}", *([f"The worker's note: {note}"] if note else [])]
        trailers = (
            f"Loopcron-Loop: {self._loop.name}\nLoopcron-Run: {context.run.id}\nLoopcron-Date: {context.run.date}"
        )
        return "\n\n".join((*(clip(self._clean(context, part), 2000) for part in parts), trailers))

    def _clean(self, context: RoundContext, text: str) -> str:
        return printable(self._filter.redact(context.redact(text)))

    def _deliver(self) -> bool:
        """False if the branch has moved, so that what is to be on it has not passed the gate yet."""
        branch = self._branch
        branch.advance(self._record.start)
        try:
            for sentence in branch.deliver():
                self._tell(sentence)
        except Moved as moved:
            self._checkout.emit(Notice(f"{moved} Taking that in, and checking again."))
            return False
        except (Blocked, Deferred) as problem:
            news = f"The goal holds at {self._record.tip[:10]}, but that is not delivered. {problem}"
            if not self._rounds.ends_entry:
                problem.why = problem.why._replace(summary=news, advice="")
                raise
            self._tell(news)  # the entry waits a few wakes for it, and then ends
        return True

    def _fail(self) -> None:
        """The files stay until the next run, which goes on with them if a limit was raised."""
        self._record.limits = self._limits
        self._branch.save()
        if work := self._work():
            self._shelve(work)

    def _shelve(self, work: list[str]) -> str | None:
        git, start = self._branch.git, self._record.start
        context = self._inside()
        tree = self._worktree.tree(start, self._filter.sort(context, self._loop, start, work).taken)
        self._worktree.point_at(start)
        if tree == git.tree(start):
            return None
        last = f"Last verdict: {self._state.verdicts[-1].reason}" if self._state.verdicts else ""
        message = self._clean(context, f"Shelved: {subject(context)}\n\n{last}")
        name = self._branch.shelf.put(git.commit(tree, [start], message))
        self._tell(f"The work that did not pass is shelved: `git show {name}`.")
        return name

    def _shelve_commits(self, commit: str, why: str) -> None:
        name = self._branch.shelf.put(commit)
        self._tell(f"{why}. Its commits are shelved: `git log -p {name}`.")

    def _tell(self, sentence: str) -> None:
        if sentence not in self._told:
            self._told.append(sentence)
            self._checkout.emit(Notice(sentence))

    def _with_news(self, ending: Ending) -> Ending:
        advice = " ".join((ending.why.advice, *self._told)).strip()
        return ending._replace(why=ending.why._replace(advice=advice))
