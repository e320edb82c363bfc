"""The user's repository. Only git's plumbing is used, and no program that a worker wrote is started."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from loopcron.errors import Blocked, Deferred, LoopcronError, Unreachable
from loopcron.events import Notice
from loopcron.extensions.git import variables
from loopcron.runtime.context import RoundContext
from loopcron.sandbox import process
from loopcron.util.git import TIMEOUT, GitResult, GitRunner, subcommand
from loopcron.util.text import one_line

OLDEST = (2, 38)
"""The first git that can merge without a worktree."""
SIGNING_TIMEOUT = 20.0
_NOBODY = {"name": "loopcron", "email": "loopcron@localhost"}
_TRANSIENT = (
    r"(?i)could not resolve (?:host|proxy)|failed to connect|couldn't connect|error connecting|dial (?:tcp|unix)"
    r"|connection (?:refused|reset|closed)|is unreachable|no route to host|temporary failure|empty reply"
    r"|timed out|(?:i/o|handshake) timeout|(?:early|unexpected|\":) EOF|RPC failed; curl|TLS connection was non-"
    r"|(?:error:|HTTP) (?:5\d\d|429)|internal server error|something went wrong while executing"
    r"|rate limit|submitted too quickly"
)
"""What git, ssh and gh say of faults that may pass. GitHub's "Could not resolve to a Repository" is not one."""


class Repository:
    """Commits are given by their full ids, and an empty one means none."""

    def __init__(self, context: RoundContext) -> None:
        assert context.loop.git
        self._context = context
        self.settings = context.loop.git
        workspace = context.loop.workspace
        self._work_in(workspace)
        try:
            top, common = self("rev-parse", "--show-toplevel", "--git-common-dir").split("\n")
        except _Failed as why:
            raise Blocked(f"{context.loop.path} has [git], but {workspace} is in no usable checkout: {why}") from None
        if Path.home().resolve().is_relative_to(Path(top).resolve()):
            raise Blocked(f"The checkout that holds {workspace} spans your home folder. Run `git init` in the project.")
        self._work_in(Path(top).resolve())
        self.common = (workspace / common).resolve()
        pairs = (line.partition("\n") for line in self("config", "-z", "--list").split("\0"))
        self.config = {key: value if valued else "true" for key, valued, value in pairs}
        self.runner.settings += self._overrides()
        self.tree = cache(lambda commit: self("rev-parse", f"{commit}^{{tree}}"))
        self.contains = cache(self._contains)

    def _work_in(self, top: Path) -> None:
        self.top = top
        run = self._context.run
        self.runner = GitRunner(variables.for_git(run.environ), [run.folder.home, self._context.loop.workspace, top])
        if not self.runner.program("git"):
            raise Blocked("A loop with [git] needs git, which is not on PATH. Install it.")

    def _overrides(self) -> Iterator[str]:
        # A worker's .gitattributes can name any of the user's drivers, and many run a script that lies in the tree.
        for key in self.config:
            if re.fullmatch(r"filter\..+\.(?:clean|smudge|process|required)", key):
                yield f"{key}="
            elif re.fullmatch(r"merge\..+\.driver", key):
                yield f"{key}=false"
        # Over HTTPS, gh answers with a token. It takes the place of the user's helpers, which would store that.
        for host in variables.hosts_with_tokens(self._context.run.environ) if self.runner.program("gh") else ():
            yield f"credential.https://{host}.helper="
            yield f"credential.https://{host}.helper=!gh auth git-credential"

    def __call__(self, *words: str, **options: Any) -> str:
        return os.fsdecode(self.run(*words, **options).out).removesuffix("\n")

    def run(self, *words: str, cwd: Path | None = None, may_say_no: bool = False, **options: Any) -> GitResult:
        """Raises if it fails. With `may_say_no`, status 1 is an answer. `options` are those of `GitRunner.run`."""
        result = self.runner.run(*words, cwd=cwd or self.top, **options)
        if result.code and re.search("No space left|quota exceeded|Read-only file system", result.err):
            raise Unreachable(f"`git {subcommand(words)}` could not write: {result.err}")
        if result.code and not (may_say_no and result.code == 1):
            raise _Failed(f"`git {subcommand(words)}` failed: {result.err or one_line(os.fsdecode(result.out), 400)}")
        return result

    def confirms(self, *words: str, cwd: Path | None = None) -> bool:
        return self.run(*words, cwd=cwd, may_say_no=True).code == 0

    def online(self, *words: str, fix: str) -> str:
        """A command that reaches a remote."""
        return self.reach(self.runner.argv(words), f"git {subcommand(words)}", fix)

    def reach(self, argv: Sequence[str], what: str, fix: str, *, stdin: str = "") -> str:
        """Raises Deferred for what may pass by itself, and otherwise Blocked."""
        result = self._stoppable(argv, TIMEOUT, stdin, {})
        if result.code == 0:
            return result.out
        lines = [line for line in f"{result.err}\n{result.out}".splitlines() if not line.startswith("hint:")]
        said = "it timed out" if result.code is None else one_line(self._context.run.redactor("\n".join(lines)), 500)
        if re.search(_TRANSIENT, said):
            raise Deferred(f"`{what}` did not get through: {said.rstrip('.')}.", wait=60)
        raise Blocked(f"`{what}` failed: {said.rstrip('.')}. {fix}")

    def _stoppable(self, argv: Sequence[str], limit: float, text: str, env: Mapping[str, str]) -> process.ProcessResult:
        env = {**self.runner.env, **env}
        stop = self._context.run.stop
        return process.run(argv, cwd=self.top, env=env, timeout=limit, stop=stop, stdin=os.fsencode(text))

    def require_version(self) -> None:
        said = self("version")
        if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST:
            raise Blocked(f"A loop with [git] needs git {OLDEST[0]}.{OLDEST[1]} or later, and this is {said}.")

    def commits(self, *names: str) -> list[str]:
        """The commit that each name stands for, if it is here."""
        asked = "".join(f"{name or '0' * 40}^{{commit}}\n" for name in names)
        lines = self("cat-file", "--batch-check=%(objectname)", stdin=asked).split("\n")
        return ["" if " " in line else line for line in lines]

    def _contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.confirms("merge-base", "--is-ancestor", ancestor, commit)

    def between(self, commit: str, *without: str, merges: bool = True) -> list[str]:
        """What `commit` has that none of `without` has, newest first."""
        excluded = (f"^{other}" for other in without if other)
        flags = ("--topo-order", "--ignore-missing", *(() if merges else ("--no-merges",)))
        return self("rev-list", *flags, commit, *excluded, "--").split()

    def holds(self, commit: str, name: str) -> bool:
        return bool(self("--literal-pathspecs", "ls-tree", commit, "--", name))

    def message(self, commit: str) -> str:
        return self("cat-file", "commit", commit).partition("\n\n")[2].strip()

    def merge(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged tree or, if there is none, the files in conflict."""
        flags = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
        result = self.run("merge-tree", *flags, ours, theirs, may_say_no=True)
        tree, *files = os.fsdecode(result.out).rstrip("\0").split("\0")
        return ("", files) if result.code else (tree, [])

    def commit(self, tree: str, parents: Sequence[str], message: str, *, sign: bool = False) -> str:
        """With `sign`, signed if the user's commits are and that needs no passphrase."""
        words = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
        identity = dict(self._identity())
        text = message.replace("\0", "").strip() + "\n"
        if sign and self.config.get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1"):
            signed = self._stoppable(self.runner.argv((*words, "-S")), SIGNING_TIMEOUT, text, identity)
            if signed.code == 0:
                return signed.out.strip()
            why = one_line(signed.err).rstrip(".") or "it waited for a passphrase"
            self._context.emit(Notice(f"Git could not sign without you ({why}), so loopcron's commits are unsigned."))
        return self(*words, "--no-gpg-sign", stdin=text, env=identity)

    def _identity(self) -> Iterator[tuple[str, str]]:
        """Settings come before variables, since those of a hook name the author of some other commit."""
        for who in ("author", "committer"):
            for part, nobody in _NOBODY.items():
                name = f"GIT_{who}_{part}".upper()
                setting = self.config.get(f"{who}.{part}") or self.config.get(f"user.{part}")
                yield name, setting or self._context.run.environ.get(name) or nobody

    def checked_out(self, branch: str) -> bool:
        """In any worktree, or set aside there by a rebase or a bisect, which will come back to it."""
        for folder in (self.common, *self.common.glob("worktrees/*")):
            for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
                if (folder / name).is_file() and first_line(folder / name).removeprefix("refs/heads/") == branch:
                    return True
        return bool(self("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}").strip())


class _Failed(LoopcronError):
    pass


def first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).partition("\n")[0].strip()
