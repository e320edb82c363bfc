"""A run of a loop that has [git]: ready the worktree, let the engine work there, then commit or shelve."""

from collections.abc import Callable

from loopcron.agents import prompts
from loopcron.engine import cursor
from loopcron.engine.rounds import Engine, RunOptions
from loopcron.engine.strategy import Ending
from loopcron.errors import Blocked, Deferred, OutOfBudget, Yielded
from loopcron.events import Notice
from loopcron.extensions.git import setup, variables
from loopcron.extensions.git.branch import Branch, Moved, subject
from loopcron.extensions.git.commit_filter import CommitFilter
from loopcron.extensions.git.merge import Merger
from loopcron.extensions.git.worktree import Worktree, parent_for, without
from loopcron.loop import LoopConfig, shown
from loopcron.runtime.context import Context
from loopcron.sandbox.box import remove_tree
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import clip, count, printable, some

TRIES = 3
"""How often one run takes in what people did to the branch meanwhile, and goes through the gate again."""


class BranchRun:
    def __init__(
        self, run: str, load: Callable[[], LoopConfig], context: Context, state: Snapshot, options: RunOptions
    ) -> None:
        self._run, self._load, self._context, self._state, self._options = run, load, context, state, options
        self._loop = context.loop
        self._told: list[str] = []

    def load(self) -> LoopConfig:
        """The engine's loop."""
        loop = self._load()
        if (loop.git, loop.workspace) != (self._loop.git, self._loop.workspace):
            raise Yielded("The loop's [git] table or workspace changed. The next run goes by the new one.")
        self._loop = loop
        return self._worktree.take(loop)

    def around(self, engine: Engine) -> Ending:
        context = self._context
        self._branch = branch = Branch(context)
        self._record, self._worktree = branch.record, Worktree(branch.git, parent_for(context.folder))
        self._commit_filter = CommitFilter(branch.git, self._worktree, context)
        context.environ = variables.for_loop(context.environ, self._loop)
        for _ in range(TRIES):
            resumed, rounds = self._open(), self._state.rounds_total
            try:
                outcome, reason = engine.run()
            except OutOfBudget as problem:
                self._fail()
                raise OutOfBudget(self._with_news(str(problem))) from None
            if not resumed and self._state.rounds_total == rounds:  # then only the checks can have changed anything
                self._record.incidental = self._worktree.changes(self._record.start)
                branch.save()
            elif outcome == "met":
                self._commit(reason)
            elif outcome in ("impossible", *cursor.UNMET):
                self._fail()
            if outcome != "met" or self._deliver():
                return outcome, self._with_news(reason)
        raise Deferred(self._with_news(f"{branch.name} keeps changing while the loop works. The next run tries again."))

    def _open(self) -> bool:
        """Ready the worktree. Returns whether it holds work that an earlier run began."""
        context, record, worktree, branch = self._context, self._record, self._worktree, self._branch
        if record.prepared and not (worktree.exists and branch.git.commits(record.start)[0]):
            self._set_aside()
        work = self._work() if record.prepared else []
        if work and not self._resumes():
            context.adopt(worktree.take(self._loop))
            self._discard(work)
            work = []
        if not work:
            self._move()
        context.adopt(worktree.take(self._loop))
        if record.prepared != (key := setup.key(branch.settings.setup, branch.git.tree(record.start))):
            if commands := [shown(command.run) for command in branch.settings.setup]:
                context.emit(Notice(f"Setting the worktree up: {'; '.join(commands)}"))
            changes = setup.run(branch, worktree, context, record.start)
            record.prepared, record.incidental = key, {name: changes[name] for name in changes.keys() - set(work)}
        branch.save()
        setup.require_scripts(self._loop, worktree, branch)
        return bool(work)

    def _work(self) -> list[str]:
        return without(self._worktree.changes(self._record.start), self._record.incidental)

    def _resumes(self) -> bool:
        """Whether the uncommitted work belongs to the attempt that this run goes on with."""
        state, options, context = self._state, self._options, self._context
        attempt = state.attempt
        if options.fresh or attempt.bar != self._loop.bar or attempt.ended in cursor.SETTLED:
            return False
        if not self._record.seen.base:
            return False  # it was for another branch
        if state.report and state.report.pending:
            return True  # it was paid for, and has not been judged
        if options.until and cursor.renews(state, options.until, context.due.timestamp(), context.date):
            return False
        return attempt.ended in (None, "error") or self._record.limits != self._limits

    @property
    def _limits(self) -> str:
        return repr((self._loop.limits, [stage.revisions for stage in self._loop.stages]))

    def _discard(self, work: list[str]) -> None:
        """The whole worktree goes, since failed work may also lie in ignored folders."""
        state = self._state
        if name := self._shelve(work):
            self._note(
                f"The work of the rounds above was set aside, and is not in the workspace. See `git show {name}`."
            )
        state.report = state.question = None
        state.attempt.stage, self._record.prepared = 0, ""  # what earlier stages made is gone too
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
        record, branch, git, context = self._record, self._branch, self._branch.git, self._context
        context.adopt(context.loop)
        changes = self._worktree.changes(record.start)
        taken, left_out, refused = self._commit_filter.sort(
            self._loop, record.start, without(changes, record.incidental)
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
        commit = git.commit(tree, [record.start], self._message(reason), sign=True)
        branch.remember([commit])
        record.committed = int(self._run)
        branch.advance(commit)
        self._worktree.point_at(commit)
        self._tell(f"Committed {count(len(taken), 'file')} to {branch.name} as {commit[:10]}.")

    def _message(self, reason: str) -> str:
        state, context = self._state, self._context
        note = state.report.note if state.report else ""
        parts = [subject(context), f"Verdict: {reason}", *([f"The worker's note: {note}"] if note else [])]
        trailers = f"Loopcron-Loop: {self._loop.name}\nLoopcron-Run: {self._run}\nLoopcron-Date: {context.date}"
        return "\n\n".join((*(clip(self._clean(part), 2000) for part in parts), trailers))

    def _clean(self, text: str) -> str:
        return printable(self._commit_filter.redact(self._context.redact(text)))

    def _deliver(self) -> bool:
        """False if the branch has moved, so that what is to be on it has not passed the gate yet."""
        branch = self._branch
        branch.advance(self._record.start)
        try:
            for sentence in branch.deliver():
                self._tell(sentence)
        except Moved as moved:
            self._context.emit(Notice(f"{moved} Taking that in, and checking again."))
            return False
        except (Blocked, Deferred) as problem:
            news = f"The goal holds at {self._record.tip[:10]}, but that is not delivered. {problem}"
            if self._options.until != "settled":
                problem.args = (news,)
                raise
            self._tell(news)  # the entry waits a few wakes for it, and then ends
        return True

    def _fail(self) -> None:
        """The files stay until the next run, which goes on with them if a limit was raised."""
        self._record.limits = self._limits
        self._branch.save()
        if work := self._work():
            self._context.adopt(self._context.loop)
            self._shelve(work)

    def _shelve(self, work: list[str]) -> str | None:
        git, start = self._branch.git, self._record.start
        tree = self._worktree.tree(start, self._commit_filter.sort(self._loop, start, work).taken)
        self._worktree.point_at(start)
        if tree == git.tree(start):
            return None
        last = f"Last verdict: {self._state.verdicts[-1].reason}" if self._state.verdicts else ""
        message = self._clean(f"Shelved: {subject(self._context)}\n\n{last}")
        name = self._branch.shelf.put(git.commit(tree, [start], message))
        self._tell(f"The work that did not pass is shelved: `git show {name}`.")
        return name

    def _shelve_commits(self, commit: str, why: str) -> None:
        name = self._branch.shelf.put(commit)
        self._tell(f"{why}. Its commits are shelved: `git log -p {name}`.")

    def _note(self, text: str) -> None:
        self._state.attempt.notes = prompts.with_note(self._state.attempt.notes, text)

    def _tell(self, sentence: str) -> None:
        if sentence not in self._told:
            self._told.append(sentence)
            self._context.emit(Notice(sentence))

    def _with_news(self, reason: str) -> str:
        return self._context.redact_known(" ".join((reason, *self._told)))
