"""The loop's branch: where it and its base stand, and bringing a commit to it, its remote and its pull request."""

import textwrap
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from loopcron.errors import Blocked, Deferred, LoopcronError
from loopcron.events import Notice
from loopcron.extensions.git import record as records
from loopcron.extensions.git.pull_requests import PullRequest, PullRequests
from loopcron.extensions.git.record import DeliverySettings, Heads
from loopcron.extensions.git.repository import Repository
from loopcron.extensions.git.shelf import Shelf
from loopcron.runtime.context import RoundContext
from loopcron.util.text import count, one_line, printable

MOST_OWN = 1000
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
    def __init__(self, context: RoundContext) -> None:
        """`context` is that of the user's checkout."""
        self._context, self._folder, self._loop = context, context.run.folder, context.loop
        self.git = git = Repository(context)
        self.settings = settings = git.settings
        self.name, self.shelf, self._pulls = settings.branch, Shelf(git, context.run.folder.id), PullRequests(git)
        self._remote = settings.remote if f"remote.{settings.remote}.url" in git.config else None
        if not self._remote and (settings.push or settings.remote not in (None, "origin")):
            raise Blocked(
                f'{git.top} has no remote "{settings.remote}". Add it with `git remote add`, or correct [git] in '
                f"{self._loop.path}."
            )
        self.record = record = records.load(context.run.folder)
        if record.place != (place := f"{git.common} {self.name} {settings.push and self._remote}"):
            record.place, record.tip, record.known, record.seen = place, "", Heads(), Heads()
        workspace = str(self._loop.workspace)
        record.table = DeliverySettings(
            subject(context), workspace, self.name, settings.remote, settings.push, settings.pr
        )
        self._pull: PullRequest | None = None

    def save(self) -> None:
        records.save(self._folder, self.record)

    def look(self) -> Heads:
        """Fetches commits only: none of the user's refs move."""
        git, settings, record = self.git, self.settings, self.record
        try:
            base, theirs = self._fetch()
        except Deferred as offline:
            if settings.push:
                raise
            self._context.emit(Notice(f"{offline} Going on from what is here."))
            base, theirs = settings.base or record.base or self._local_default(), {}
        if base == self.name:
            raise LoopcronError(f'`git.branch` is "{base}", its own base. Name one for the loop, such as "chore/deps".')
        record.base, remote_base = base, theirs.get(base, "")
        local, local_base, last = git.commits(f"refs/heads/{self.name}", f"refs/heads/{base}", record.seen.base)
        if not local:
            self._require_free(git("for-each-ref", "--format=%(refname)", *self._rivals).split("\n"), str(git.top))
        if not settings.push:  # pushing from the local base would publish commits that the user has not
            remote_base = remote_base or (last if self._remote and not theirs else "")
            if local_base and not (remote_base and git.contains(remote_base, local_base)):
                remote_base = local_base
        if not remote_base:
            where, fix = (self._remote, "Push it") if settings.push else (git.top, "Commit to it")
            raise Blocked(f'{where} has no branch "{base}" to start from. {fix}, or name another as `git.base`.')
        return Heads(remote_base, local, theirs.get(self.name, ""), self._look_at_pull())

    @property
    def _rivals(self) -> list[str]:
        """Patterns for the refs that git cannot keep beside the branch: for a/b, those are a and a/b/c."""
        above = (f"refs/heads/{folder}" for folder in PurePosixPath(self.name).parents[:-1])
        return [*above, f"refs/heads/{self.name}/**"]

    def _require_free(self, refs: Iterable[str], where: str) -> None:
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
            return base or self.record.base or self._local_default(), {}
        default, heads = self._list("HEAD", *self._rivals, *(f"refs/heads/{n}" for n in (self.name, base) if n))
        if self.settings.push:
            self._require_free(heads, self._remote)
        if self.name == default:
            raise LoopcronError(
                f'`git.branch` is "{default}", the main branch of {self._remote}. Name one for the loop.'
            )
        base = base or default or self.record.base or self._local_default()
        if base == default:
            heads[f"refs/heads/{base}"] = heads.get("HEAD", "")
        elif not self.settings.base:
            heads |= self._list(f"refs/heads/{base}")[1]
        names = [base, *([self.name] if self.settings.push else [])]
        theirs = {name: heads[f"refs/heads/{name}"] for name in names if heads.get(f"refs/heads/{name}")}
        # A commit that is merely present may lack its files, if a fetch was killed.
        whole = self.git.commits(self.record.tip, *self.record.seen[:3])
        if wanted := [f"refs/heads/{name}" for name, commit in theirs.items() if commit not in whole]:
            self.git.online("fetch", *_FETCH, "--", self._remote, *wanted, fix=_ACCESS)
            if not all(self.git.commits(*theirs.values())):
                raise Deferred(f"A branch of {self._remote} was rewritten while it was being fetched.")
        return base, theirs

    def _list(self, *refs: str) -> tuple[str, dict[str, str]]:
        """The remote's default branch, if HEAD is asked for, and the commit of each ref."""
        assert self._remote
        said = self.git.online("ls-remote", "--symref", "--", self._remote, *refs, fix=_ACCESS)
        rows = [line.partition("\t")[::2] for line in said.splitlines()]
        default = [value.removeprefix("ref: refs/heads/") for value, ref in rows if ref == "HEAD" and " " in value]
        return "".join(default), {ref: value for value, ref in rows if " " not in value}

    def _local_default(self) -> str:
        usual = [name for name in ("main", "master") if self.git.commits(f"refs/heads/{name}")[0]]
        on_branch, current = self.git.attempt("symbolic-ref", "--quiet", "HEAD")
        return (usual or [current.removeprefix("refs/heads/") if on_branch else "main"])[0]

    def _look_at_pull(self) -> str:
        self._pull = pull = self._pulls.latest(self.record.base) if self.settings.pr else None
        return pull.head if pull and pull.state == "MERGED" else ""

    def try_push(self, now: Heads) -> None:
        self._push(now.base, now.remote, "--dry-run")

    def advance(self, commit: str) -> None:
        """Make `commit`, on which the gate passed, the branch's tip. A crash after this only delays `deliver`."""
        record = self.record
        if commit != record.tip:
            self.shelf.hold(commit)
        record.tip, record.start, record.known = commit, commit, record.seen
        self.save()

    def remember(self, commits: list[str]) -> None:
        self.record.own = [*self.record.own, *commits][-MOST_OWN:]

    def deliver(self) -> list[str]:
        """Each step does nothing if it is already done. Returns sentences for the user."""
        told = self._place()
        if self.settings.push:
            told += self._publish()
        (self._folder / records.UNPUSHED_FILE).unlink(missing_ok=True)
        return told

    @property
    def _offers(self) -> bool:
        """Whether merging the branch would change its base."""
        tip, base = self.record.tip, self.record.known.base
        return tip != base and self.git.tree(tip) != self.git.tree(base)

    def _place(self) -> list[str]:
        git, record, ref = self.git, self.record, f"refs/heads/{self.name}"
        tip, (local,) = record.tip, git.commits(ref)
        if local not in (tip, record.known.local):
            raise Moved(f"{self.name} was changed while the loop worked.")
        if local != tip and (local or self._offers):
            if git.checked_out(self.name):
                catch_up = "git merge --ff-only" if local and git.contains(tip, local) else "git reset --keep"
                return [f"You have {self.name} checked out, so it was not moved. `{catch_up} {tip[:10]}` moves it."]
            git("update-ref", "--create-reflog", "-m", f"loopcron: {self._loop.name}", ref, tip, local)
            local = tip
        record.known = record.seen = record.known._replace(local=local)
        self.save()
        return []

    def _publish(self) -> list[str]:
        record, marker = self.record, self._folder / records.UNPUSHED_FILE
        tip, known, told = record.tip, record.known, []
        behind = tip not in (known.remote, known.base) and (self._offers or known.remote)
        if behind or (self.settings.pr and self._offers and not self._pull):
            marker.touch()
            if self._look_at_pull() != known.merged:
                raise Moved(f"The pull request of {self.name} was merged while the loop worked.")
        pull = self._pull
        if pull and pull.state == "CLOSED" and not self.git.between(tip, known.base, pull.head, merges=False):
            return []  # a person said no to this very work
        if behind:
            self._push_tip()
            told.append(f"Pushed {self.name} to {self._remote}.")
        if self.settings.pr:
            told += self._propose(pull, pushed=bool(behind))
        return told

    def _push_tip(self) -> None:
        record, ref = self.record, f"refs/heads/{self.name}"
        self._upload_large_files()
        try:
            self._push(record.tip, record.known.remote)
        except Blocked:
            if self._list(ref)[1].get(ref, "") != record.known.remote:
                raise Moved(f"{self.name} was changed on {self._remote} while the loop worked.") from None
            raise
        record.known = record.seen = record.known._replace(remote=record.tip)
        self.save()

    def _upload_large_files(self) -> None:
        """Git LFS does this in a hook, and none runs. A person's commit would arrive without its files' contents."""
        assert self._remote
        git, record = self.git, self.record
        if any((git.common / git.config.get("lfs.storage", "lfs")).glob("objects/*")):
            new = git.between(record.tip, record.known.base, record.known.remote)
            if set(new) - set(record.own):
                git.online("lfs", "push", self._remote, record.tip, fix=f"Push {self.name} yourself.")

    def _push(self, commit: str, expected: str, *flags: str) -> None:
        """The lease makes the remote refuse unless its branch is still at the commit that was taken into account."""
        assert self._remote
        ref = f"refs/heads/{self.name}"
        plain = "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"
        fix = f"Allow pushes to {self.name}. {_ACCESS}"
        lease = f"--force-with-lease={ref}:{expected}"
        self.git.online("push", *plain, *flags, lease, "--", self._remote, f"{commit}:{ref}", fix=fix)

    def _propose(self, pull: PullRequest | None, *, pushed: bool) -> list[str]:
        if pull and pull.state == "OPEN":
            if not self._offers:
                self._pulls.close(pull)
                return [f"Closed {pull.url}, as {self.record.base} needs nothing from it any more."]
            try:
                self._pulls.describe(pull, self._description())
            except (Blocked, Deferred) as problem:  # the work is delivered all the same, and the next run tries again
                self._context.emit(Notice(f"The description of {pull.url} is out of date. {problem}"))
            return [f"Updated {pull.url}"] if pushed else []
        if not self._offers:
            return []
        (self._folder / records.UNPUSHED_FILE).touch()
        record, preface = self.record, ""
        if pull and pull.state == "CLOSED" and pull.head in self.git.between(record.tip, record.known.base):
            preface = f"This includes the commits of #{pull.number}, which was closed.\n\n"
        return [f"Opened {self._pulls.open(record.base, subject(self._context), preface, self._description())}"]

    def _description(self) -> str:
        """Messages are shown as code, so that a model's words mention nobody and embed nothing."""
        git, record = self.git, self.record
        commits = git.between(record.tip, record.known.base, merges=False)
        parts = [f"Kept up to date by the loop `{self._loop.name}`. It commits only work that passed its gate."]
        for commit in commits[:_COMMITS_DESCRIBED]:
            message = printable(git.message(commit)).replace("<!--", "< !--")
            shown = textwrap.indent(message, "    ")
            parts.append(f"{commit}\n\n{shown[:_LONGEST_MESSAGE]}{'...' * (len(shown) > _LONGEST_MESSAGE)}")
        if (more := len(commits) - _COMMITS_DESCRIBED) > 0:
            parts.append(f"And {count(more, 'earlier commit')}.")
        return "\n\n".join(parts)


def subject(context: RoundContext) -> str:
    """The goal's first line that has words. GitHub refuses an empty title."""
    lines = (line.lstrip("# ") for line in printable(context.run.redactor(context.loop.goal)).splitlines())
    return one_line(next((line for line in lines if any(map(str.isalnum, line))), context.loop.name), 72)
