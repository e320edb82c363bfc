"""Runs git on this machine: with a timeout, with no prompts, and without starting a program that a worker wrote."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import Deferred, LoopcronError
from loopcron.util import log
from loopcron.util.paths import passes_through, under
from loopcron.util.text import one_line

TIMEOUT = 600.0

HOOK_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_NAMESPACE"),
    *("GIT_CONFIG", "GIT_CONFIG_PARAMETERS", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_REFLOG_ACTION"),
    *("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE", "GIT_LITERAL_PATHSPECS"),
)
"""Git sets these for its hooks. They would point a command in the worktree at the user's checkout and index."""

_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "CLICOLOR_FORCE": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_SAFE_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.untrackedCache=false", "core.splitIndex=false"),
    *("core.sparseCheckout=false", "core.ignoreStat=false", "core.safecrlf=false", "submodule.recurse=false"),
    *("gc.auto=0", "maintenance.auto=false", "log.showSignature=false", "i18n.commitEncoding=UTF-8"),
    "core.fsync=committed,reference",
)


class GitMissing(LoopcronError):
    """There is no git on PATH, outside the folders that workers write to."""


class GitTimeout(Deferred):
    """Git did not finish in time, and was killed."""


class GitResult(NamedTuple):
    code: int
    out: bytes
    err: str
    """On one line, and short enough for a message."""


class GitRunner:
    """No program is taken from `untrusted`, the folders that workers write to.

    A caller that reads or writes files of the work tree must add the user's filters and merge drivers to `settings`.
    """

    def __init__(self, environ: Mapping[str, str], untrusted: Iterable[Path] = ()) -> None:
        self._untrusted = under(untrusted)
        folders = environ.get("PATH", os.defpath).split(os.pathsep)
        self._folders = [name for name in folders if os.path.isabs(name) and not self._untrusted(Path(name))]
        kept = {name: value for name, value in environ.items() if name not in HOOK_VARIABLES}
        self.env = {**kept, **_UNATTENDED, "PATH": os.pathsep.join(self._folders)}
        self.settings = [*_SAFE_SETTINGS]
        """Each is `key=value`, and overrides the user's configuration."""

    def program(self, name: str) -> str | None:
        """By full path, since Windows looks in the current folder first."""
        file = f"{name}.exe" if os.name == "nt" else name
        found = (shutil.which(os.path.join(folder, file)) for folder in self._folders)
        return next((path for path in found if path and not passes_through(path, self._untrusted)), None)

    def argv(self, words: Sequence[str]) -> list[str]:
        if not (git := self.program("git")):
            raise GitMissing("git is not installed")
        return [git, *(word for setting in self.settings for word in ("-c", setting)), *words]

    def run(self, *words: str, cwd: Path, stdin: str = "", env: Mapping[str, str] | None = None) -> GitResult:
        """Git outlives this process if that is killed, so that it leaves no lock in the user's repository."""
        log.debug("running in %s: git %s", cwd, words)
        try:
            done = subprocess.run(
                self.argv(words),
                input=os.fsencode(stdin),
                cwd=cwd,
                env={**self.env, **(env or {})},
                capture_output=True,
                timeout=TIMEOUT,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except subprocess.TimeoutExpired:
            raise GitTimeout(f"`git {subcommand(words)}` did not finish in {TIMEOUT:.0f} seconds.") from None
        return GitResult(done.returncode, done.stdout, one_line(done.stderr.decode(errors="replace"), 400))


def subcommand(words: Sequence[str]) -> str:
    return next(word for word in words if not word.startswith("-"))
