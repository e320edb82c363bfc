"""The loop's branch: where it and its base stand, and bringing a commit to it, its remote and its pull request."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from loopcron.errors import Blocked, Deferred, LoopcronError
from loopcron.events import Notice
from loopcron.extensions.git import shelf, variables
from loopcron.extensions.git.pull_requests import PullRequest, PullRequests
from loopcron.extensions.git.record import UNPUSHED_FILE, DeliverySettings, GitState, Heads
from loopcron.extensions.git.repository import Repository
from loopcron.extensions.git.worktree import Worktree, without
from loopcron.redact.redactor import Redactor
from loopcron.runtime.context import RoundContext
from loopcron.util.text import count, one_line, printable
from loopcron.workspace.scan import WorkspaceScan

_COMMITS_DESCRIBED = 10
_LONGEST_MESSAGE = 3000
"""GitHub takes a description of 65,536 characters, and people need room for their own words."""
_FETCH = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
_ACCESS = (
    "A firing has no terminal and no SSH agent. Over HTTPS, export GH_TOKEN (for an enterprise server, GH_HOST and "
    "GH_ENTERPRISE_TOKEN) or set a credential helper; over SSH, name a key without a passphrase in ~/.ssh/config."
)


class Moved(LoopcronError):
    """Someone changed the branch while the loop worked."""


class Branch:
    def __init__(self, context: RoundContext, scratch: Path | None = None) -> None:
        """`context` is that of the user's checkout. A trial has its worktree in `scratch`."""
        self.context = context
        self.loop = context.loop
        """As its file last had it, so with the user's checkout for its workspace."""
        self.folder = context.run.folder
        self.git = Repository(context)
        self.settings = self.git.settings
        self.name = self.settings.branch
        self._ref = f"refs/heads/{self.name}"
        # Not in the loop's folder, which no sandbox may show any part of.
        self.worktree = Worktree(self.git, scratch or self.folder.home / "worktrees" / self.folder.id)
        self.redactor = Redactor(values_only=True)
        """For what goes into git. `learn_secrets` teaches it."""
        self._pulls = PullRequests(self.git)
        self._pull: PullRequest | None = None
        remote, push = self.settings.remote, self.settings.push
        self._remote = remote if remote and f"remote.{remote}.url" in self.git.config else ""
        if not self._remote and (push or remote not in (None, "origin")):
            fix = f"Add it with `git remote add`, or correct [git] in {self.loop.path}."
            raise Blocked(f'{self.git.top} has no remote "{remote}". {fix}')
        self.record = GitState.load(self.folder)
        place = f"{self.git.common} {self.name} {push and self._remote}"
        if self.record.place != place:
            self.record = replace(self.record, place=place, tip="", known=Heads(), seen=Heads())
        workspace = str(self.loop.workspace)
        self.record.table = DeliverySettings(self.subject(), workspace, self.name, remote, push, self.settings.pr)

    def save(self) -> None:
        self.record.save(self.folder)

    def inside(self) -> RoundContext:
        """For the loop's commands in the worktree, which get no token of git's."""
        environ = variables.for_loop(self.context.run.environ, self.loop)
        return self.context.run._replace(environ=environ).context_for(self.worktree.take(self.loop))

    def work(self) -> list[str]:
        """The files that workers have changed and that are not committed."""
        return without(self.worktree.changes(self.record.start), self.record.incidental)

    def learn_secrets(self) -> None:
        """The user's checkout has hidden files that the worktree lacks, and an unconfined worker can read them."""
        self.redactor.learn_loop(self.loop, self.context.run.environ)
        for workspace in {self.loop.workspace, self.git.top}:
            WorkspaceScan(self.loop._replace(workspace=workspace), self.folder.home).teach(self.redactor)

    def redact(self, text: str) -> str:
        return printable(self.redactor(self.context.run.redactor(text)))

    def subject(self) -> str:
        """The goal's first line that has words. GitHub refuses an empty title."""
        lines = (line.lstrip("# ") for line in self.redact(self.loop.goal).splitlines())
        return one_line(next((line for line in lines if any(map(str.isalnum, line))), self.loop.name), 72)

    def look(self) -> Heads:
        """Where the branch and its base are now. It fetches commits only: none of the user's refs move."""
        try:
            base, theirs = self._fetch()
        except Deferred as offline:
            if self.settings.push:
                raise
            self.context.emit(Notice(f"{offline} Going on from what is here."))
            base = self._local_base()
            theirs = {}
        if base == self.name:
            raise LoopcronError(f'`git.branch` is "{base}", its own base. Name one for the loop, such as "chore/deps".')
        self.record.base = base
        start = theirs.get(base, "")
        local, local_base, last = self.git.commits(self._ref, f"refs/heads/{base}", self.record.seen.base)
        if not local:
            self._require_free(self.git("for-each-ref", "--format=%(refname)", *self._rivals).split("\n"), self.git.top)
        if not self.settings.push:  # pushing from the local base would publish commits that the user has not
            if self._remote and not theirs:
                start = last
            if local_base and not (start and self.git.contains(start, local_base)):
                start = local_base
        if not start:
            where, fix = (self._remote, "Push it") if self.settings.push else (self.git.top, "Commit to it")
            raise Blocked(f'{where} has no branch "{base}" to start from. {fix}, or name another as `git.base`.')
        return Heads(start, local, theirs.get(self.name, ""), self._look_at_pull())

    @property
    def _rivals(self) -> list[str]:
        """Patterns for the refs that git cannot keep beside the branch: for a/b, those are a and a/b/c."""
        above = (f"refs/heads/{folder}" for folder in PurePosixPath(self.name).parents[:-1])
        return [*above, f"{self._ref}/**"]

    def _require_free(self, refs: Iterable[str], where: str | Path) -> None:
        for ref in refs:
            if any(fnmatchcase(ref, pattern) for pattern in self._rivals):
                raise Blocked(
                    f'{where} has a branch "{ref.removeprefix("refs/heads/")}", and git cannot keep "{self.name}" '
                    "beside it. Name another as `git.branch`."
                )

    def _fetch(self) -> tuple[str, dict[str, str]]:
        """The base's name, and the remote's commit for it and for the branch."""
        base = self.settings.base
        if not self._remote:
            return self._local_base(), {}
        default, heads = self._list("HEAD", *self._rivals, *(f"refs/heads/{n}" for n in (self.name, base) if n))
        if self.settings.push:
            self._require_free(heads, self._remote)
        if self.name == default:
            what = f"the main branch of {self._remote}"
            raise LoopcronError(f'`git.branch` is "{default}", {what}. Name one for the loop.')
        base = base or default or self._local_base()
        if base == default:
            heads[f"refs/heads/{base}"] = heads.get("HEAD", "")
        elif not self.settings.base:
            heads |= self._list(f"refs/heads/{base}")[1]
        names = [base, self.name] if self.settings.push else [base]
        theirs = {name: heads[f"refs/heads/{name}"] for name in names if heads.get(f"refs/heads/{name}")}
        # A commit that is merely present may lack its files, if a fetch was killed.
        seen = self.record.seen
        whole = self.git.commits(self.record.tip, seen.base, seen.local, seen.remote)
        if wanted := [f"refs/heads/{name}" for name, commit in theirs.items() if commit not in whole]:
            self.git.online("fetch", *_FETCH, "--", self._remote, *wanted, fix=_ACCESS)
            if not all(self.git.commits(*theirs.values())):
                raise Deferred(f"A branch of {self._remote} was rewritten while it was being fetched.")
        return base, theirs

    def _list(self, *refs: str) -> tuple[str, dict[str, str]]:
        """The remote's default branch, if HEAD is asked for, and the commit of each ref."""
        said = self.git.online("ls-remote", "--symref", "--", self._remote, *refs, fix=_ACCESS)
        rows = [line.split("\t", 1) for line in said.splitlines() if "\t" in line]
        default = [value.removeprefix("ref: refs/heads/") for value, ref in rows if ref == "HEAD" and " " in value]
        return "".join(default), {ref: value for value, ref in rows if " " not in value}

    def _local_base(self) -> str:
        """The base's name, if no remote tells it."""
        if known := self.settings.base or self.record.base:
            return known
        usual = [name for name in ("main", "master") if any(self.git.commits(f"refs/heads/{name}"))]
        current = self.git("symbolic-ref", "--quiet", "HEAD", may_say_no=True).removeprefix("refs/heads/")
        return usual[0] if usual else current or "main"

    def _look_at_pull(self) -> str:
        """The last commit of the latest pull request, if that was merged."""
        self._pull = self._pulls.latest(self.record.base) if self.settings.pr else None
        return self._pull.head if self._pull and self._pull.state == "MERGED" else ""

    def commit(self, tree: str, message: str) -> str:
        commit = self.record.add_own(self.git.commit(tree, [self.record.start], message, sign=True))
        self.advance(commit)
        self.worktree.point_at(commit)
        return commit

    def advance(self, commit: str) -> None:
        """Make `commit`, on which the gate passed, the branch's tip. A crash after this only delays `deliver`."""
        if commit != self.record.tip:
            shelf.hold(self.git, self.folder.id, commit)
        self.record.tip = self.record.start = commit
        self._note_heads(self.record.seen)

    def _note_heads(self, heads: Heads) -> None:
        self.record.known = self.record.seen = heads
        self.save()

    def deliver(self) -> list[str]:
        """Each step does nothing if it is already done. Returns sentences for the user."""
        told = self._move_local()
        if self.settings.push:
            told += self._publish()
        (self.folder / UNPUSHED_FILE).unlink(missing_ok=True)
        return told

    @property
    def _changes_base(self) -> bool:
        """Whether merging the branch would change its base."""
        tip, base = self.record.tip, self.record.known.base
        return tip != base and self.git.tree(tip) != self.git.tree(base)

    def _move_local(self) -> list[str]:
        tip = self.record.tip
        [local] = self.git.commits(self._ref)
        if local not in (tip, self.record.known.local):
            raise Moved(f"{self.name} was changed while the loop worked.")
        if local != tip and (local or self._changes_base):
            if self.git.checked_out(self.name):
                catch_up = "git merge --ff-only" if local and self.git.contains(tip, local) else "git reset --keep"
                return [f"You have {self.name} checked out, so it was not moved. `{catch_up} {tip[:10]}` moves it."]
            self.git("update-ref", "--create-reflog", "-m", f"loopcron: {self.loop.name}", self._ref, tip, local)
            local = tip
        self._note_heads(self.record.known._replace(local=local))
        return []

    def _publish(self) -> list[str]:
        tip, known = self.record.tip, self.record.known
        behind = tip not in (known.remote, known.base) and (self._changes_base or known.remote)
        if behind or (self.settings.pr and self._changes_base and not self._pull):
            (self.folder / UNPUSHED_FILE).touch()
            if self._look_at_pull() != known.merged:
                raise Moved(f"The pull request of {self.name} was merged while the loop worked.")
        pull = self._pull
        if pull and pull.state == "CLOSED" and not self.git.between(tip, known.base, pull.head, merges=False):
            return []  # a person said no to this very work
        told = [self._push_tip(tip, known)] if behind else []
        if self.settings.pr:
            told += self._propose(pull, pushed=bool(behind))
        return told

    def _push_tip(self, tip: str, known: Heads) -> str:
        # Git LFS uploads in a hook, and none runs. A person's commit would arrive without its files' contents.
        has_lfs = any((self.git.common / self.git.config.get("lfs.storage", "lfs")).glob("objects/*"))
        if has_lfs and set(self.git.between(tip, known.base, known.remote)) - set(self.record.own):
            self.git.online("lfs", "push", self._remote, tip, fix=f"Push {self.name} yourself.")
        try:
            self.push(tip, known.remote)
        except Blocked:
            if self._list(self._ref)[1].get(self._ref, "") != known.remote:
                raise Moved(f"{self.name} was changed on {self._remote} while the loop worked.") from None
            raise
        self._note_heads(known._replace(remote=tip))
        return f"Pushed {self.name} to {self._remote}."

    def push(self, commit: str, expected: str, *flags: str) -> None:
        """The lease makes the remote refuse unless its branch is still at the commit that was taken into account."""
        plain = "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"
        fix = f"Allow pushes to {self.name}. {_ACCESS}"
        lease = f"--force-with-lease={self._ref}:{expected}"
        self.git.online("push", *plain, *flags, lease, "--", self._remote, f"{commit}:{self._ref}", fix=fix)

    def _propose(self, pull: PullRequest | None, *, pushed: bool) -> list[str]:
        record = self.record
        if pull and pull.state == "OPEN":
            if not self._changes_base:
                self._pulls.change(pull, "state", "closed")
                return [f"Closed {pull.url}, as {record.base} needs nothing from it any more."]
            try:
                self._pulls.describe(pull, self._description())
            except (Blocked, Deferred) as problem:  # the work is delivered all the same, and the next run tries again
                self.context.emit(Notice(f"The description of {pull.url} is out of date. {problem}"))
            return [f"Updated {pull.url}"] if pushed else []
        if not self._changes_base:
            return []
        (self.folder / UNPUSHED_FILE).touch()
        preface = ""
        if pull and pull.state == "CLOSED" and pull.head in self.git.between(record.tip, record.known.base):
            preface = f"This includes the commits of #{pull.number}, which was closed.\n\n"
        self.learn_secrets()
        return [f"Opened {self._pulls.open(record.base, self.subject(), preface, self._description())}"]

    def _description(self) -> str:
        """Messages are shown as code, so that a model's words mention nobody and embed nothing."""
        commits = self.git.between(self.record.tip, self.record.known.base, merges=False)
        parts = [f"Kept up to date by the loop `{self.loop.name}`. It commits only work that passed its gate."]
        for commit in commits[:_COMMITS_DESCRIBED]:
            message = self.context.run.redactor(self.git.message(commit))  # a person may have written it
            shown = textwrap.indent(printable(message).replace("<!--", "< !--"), "    ")
            ellipsis = "..." if len(shown) > _LONGEST_MESSAGE else ""
            parts.append(f"{commit}\n\n{shown[:_LONGEST_MESSAGE]}{ellipsis}")
        if len(commits) > _COMMITS_DESCRIBED:
            parts.append(f"And {count(len(commits) - _COMMITS_DESCRIBED, 'earlier commit')}.")
        return "\n\n".join(parts)
