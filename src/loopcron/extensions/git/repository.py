"""Running git. Only plumbing is used, with every setting off that could start a program which a worker wrote."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from loopcron.errors import Blocked, Deferred, LoopcronError, Unreachable
from loopcron.events import Notice
from loopcron.extensions.git import variables
from loopcron.runtime.context import RoundContext
from loopcron.sandbox import process
from loopcron.util.text import one_line

OLDEST = (2, 38)
"""The first git that can merge without a worktree."""
TIMEOUT = 600.0
SIGNING_TIMEOUT = 20.0
_OFF = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.untrackedCache=false", "core.splitIndex=false"),
    *("core.sparseCheckout=false", "core.ignoreStat=false", "core.safecrlf=false", "submodule.recurse=false"),
    *("gc.auto=0", "maintenance.auto=false", "log.showSignature=false", "i18n.commitEncoding=UTF-8"),
    "core.fsync=committed,reference",
)
_NOBODY = {"name": "loopcron", "email": "loopcron@localhost"}
_PASSING = (
    r"(?i)could not resolve (?:host|proxy)|failed to connect|couldn't connect|error connecting|dial (?:tcp|unix)"
    r"|connection (?:refused|reset|closed)|is unreachable|no route to host|temporary failure|empty reply"
    r"|timed out|(?:i/o|handshake) timeout|(?:early|unexpected|\":) EOF|RPC failed; curl|TLS connection was non-"
    r"|(?:error:|HTTP) (?:5\d\d|429)|internal server error|something went wrong while executing"
    r"|rate limit|submitted too quickly"
)
"""What git, ssh and gh say of faults that may pass. GitHub's "Could not resolve to a Repository" is not one."""


class Repository:
    """The user's repository. Commits are given by their full ids, and an empty one means none."""

    def __init__(self, context: RoundContext) -> None:
        assert context.loop.git
        self._context, self.settings, workspace = context, context.loop.git, context.loop.workspace
        self._environ, self._overrides = context.run.environ, [*_OFF]
        self.top = workspace
        self._theirs = [context.run.folder.home, workspace]
        try:
            top, common = self("rev-parse", "--show-toplevel", "--git-common-dir").split("\n")
        except _Failed as problem:
            raise Blocked(
                f"{context.loop.path} has [git], but {workspace} is in no usable checkout: {problem}"
            ) from None
        self.top, self.common = Path(top).resolve(), (workspace / common).resolve()
        if Path.home().resolve().is_relative_to(self.top):
            raise Blocked(f"The checkout that holds {workspace} spans your home folder. Run `git init` in the project.")
        self._theirs.append(self.top)
        pairs = (line.partition("\n") for line in self("config", "-z", "--list").split("\0"))
        self.config = {key: value if valued else "true" for key, valued, value in pairs}
        self.filters = {m[1] for key in self.config if (m := re.fullmatch(r"filter\.(.+)\.(?:clean|process)", key))}
        self._disarm_drivers()
        self._offer_tokens()
        self.tree = cache(self._tree)
        self.contains = cache(self._contains)

    def _disarm_drivers(self) -> None:
        """A worker's .gitattributes can call for any of the user's, and many run a script that lies in the tree."""
        for key in self.config:
            if re.fullmatch(r"filter\..+\.(?:clean|smudge|process|required)", key):
                self._overrides.append(f"{key}=")
            elif re.fullmatch(r"merge\..+\.driver", key):
                self._overrides.append(f"{key}=false")

    def _offer_tokens(self) -> None:
        """Over HTTPS, gh answers with a token. It takes the place of the user's helpers, which would store that."""
        for host in variables.hosts_with_tokens(self._environ) if self.program("gh") else ():
            helper = f"credential.https://{host}.helper"
            self._overrides += [f"{helper}=", f"{helper}=!gh auth git-credential"]

    @property
    def env(self) -> dict[str, str]:
        return variables.for_git(self._environ, self._theirs)

    def program(self, name: str) -> str | None:
        """By full path, since Windows looks in the current folder first."""
        folders = self.env["PATH"].split(os.pathsep)
        names = (os.path.join(folder, name + (".exe" if os.name == "nt" else "")) for folder in folders if folder)
        return next(filter(None, map(shutil.which, names)), None)

    def _argv(self, words: Sequence[str]) -> list[str]:
        if not (git := self.program("git")):
            raise Blocked("A loop with [git] needs git, which is not on PATH. Install it.")
        return [git, *(word for setting in self._overrides for word in ("-c", setting)), *words]

    def attempt(
        self, *words: str, stdin: str = "", cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> tuple[bool, str]:
        """Whether it said yes (status 0) or no (1), and its output.

        It outlives us if we are killed, so that it leaves no lock in the user's repository.
        """
        try:
            done = subprocess.run(
                self._argv(words),
                input=os.fsencode(stdin),
                cwd=cwd or self.top,
                env={**self.env, **(env or {})},
                capture_output=True,
                timeout=TIMEOUT,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except subprocess.TimeoutExpired:
            raise Deferred(f"`git {_verb(words)}` did not finish in {TIMEOUT:.0f} seconds.") from None
        said = one_line(done.stderr.decode(errors="replace"), 400)
        if done.returncode and re.search("No space left|quota exceeded|Read-only file system", said):
            raise Unreachable(f"`git {_verb(words)}` could not write: {said}")
        if done.returncode not in (0, 1):
            raise _Failed(f"`git {_verb(words)}` failed: {said}")
        return not done.returncode, os.fsdecode(done.stdout).removesuffix("\n") or said * done.returncode

    def __call__(
        self, *words: str, stdin: str = "", cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> str:
        ok, out = self.attempt(*words, stdin=stdin, cwd=cwd, env=env)
        if not ok:
            raise _Failed(f"`git {_verb(words)}` failed: {one_line(out, 400)}")
        return out

    def online(self, *words: str, fix: str) -> str:
        """A command that reaches a remote."""
        return self.reach(self._argv(words), f"git {_verb(words)}", fix)

    def reach(self, argv: Sequence[str], what: str, fix: str, *, stdin: str = "") -> str:
        """Raises Deferred for what may pass by itself, and otherwise Blocked."""
        result = self._stoppable(argv, TIMEOUT, stdin, {})
        if result.code == 0:
            return result.out
        lines = [line for line in f"{result.err}\n{result.out}".splitlines() if not line.startswith("hint:")]
        said = "it timed out" if result.code is None else one_line(self._context.run.redactor("\n".join(lines)), 500)
        if re.search(_PASSING, said):
            raise Deferred(f"`{what}` did not get through: {said.rstrip('.')}.", wait=60)
        raise Blocked(f"`{what}` failed: {said.rstrip('.')}. {fix}")

    def _stoppable(
        self, argv: Sequence[str], timeout: float, stdin: str, env: Mapping[str, str]
    ) -> process.ProcessResult:
        stop, data = self._context.run.stop, os.fsencode(stdin)
        return process.run(argv, cwd=self.top, env={**self.env, **env}, timeout=timeout, stop=stop, stdin=data)

    def require_version(self) -> None:
        said = self("version")
        if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST:
            raise Blocked(f"A loop with [git] needs git {OLDEST[0]}.{OLDEST[1]} or later, and this is {said}.")

    def commits(self, *names: str) -> list[str]:
        """The commit that each name stands for, if it is here."""
        asked = "".join(f"{name or '0' * 40}^{{commit}}\n" for name in names)
        lines = self("cat-file", "--batch-check=%(objectname)", stdin=asked).split("\n")
        return ["" if " " in line else line for line in lines]

    def _tree(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def _contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.attempt("merge-base", "--is-ancestor", ancestor, commit)[0]

    def related(self, one: str, other: str) -> bool:
        return self.attempt("merge-base", one, other)[0]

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
        clean, out = self.attempt("merge-tree", *flags, ours, theirs)
        tree, *files = out.rstrip("\0").split("\0")
        return (tree, []) if clean else ("", files)

    def commit(self, tree: str, parents: Sequence[str], message: str, *, sign: bool = False) -> str:
        """With `sign`, signed if the user's commits are and that needs no passphrase."""
        words = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
        identity = dict(self._identity())
        text = message.replace("\0", "").strip() + "\n"
        if sign and self.config.get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1"):
            signed = self._stoppable(self._argv((*words, "-S")), SIGNING_TIMEOUT, text, identity)
            if signed.code == 0:
                return signed.out.strip()
            why = one_line(signed.err).rstrip(".") or "it waited for a passphrase"
            self._context.emit(Notice(f"Git could not sign without you ({why}), so loopcron's commits are unsigned."))
        return self(*words, "--no-gpg-sign", stdin=text, env=identity)

    def _identity(self) -> Iterator[tuple[str, str]]:
        """Settings come before variables, since those of a hook name the author of some other commit."""
        for who in ("author", "committer"):
            for part, nobody in _NOBODY.items():
                name, setting = f"GIT_{who}_{part}".upper(), self.config.get(f"{who}.{part}")
                yield name, setting or self.config.get(f"user.{part}") or self._environ.get(name) or nobody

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


def _verb(words: Sequence[str]) -> str:
    return next(word for word in words if not word.startswith("-"))
