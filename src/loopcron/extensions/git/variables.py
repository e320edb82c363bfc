"""Which variables git and gh get, and which the loop's own commands must not."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from loopcron.loop import LoopConfig
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.sandbox.visible import under

_FOR_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_FOR_ENTERPRISE = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
TOKENS = (*_FOR_GITHUB, *_FOR_ENTERPRISE)
SETTINGS = (
    *("GH_HOST", "GH_REPO", "GH_CONFIG_DIR", "XDG_CONFIG_HOME", "GNUPGHOME"),
    *("GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
"""With TOKENS, what an entry keeps. An SSH agent's socket is not among them: it goes when the user logs out."""

_OF_A_HOOK = (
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


def for_git(environ: Mapping[str, str], theirs: Iterable[Path]) -> dict[str, str]:
    """Nothing can prompt, and no program is looked for in `theirs`, where workers write."""
    barred = under(theirs)
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    path = os.pathsep.join(name for name in folders if os.path.isabs(name) and not barred(Path(name)))
    return {**_without(environ, {*_OF_A_HOOK, *MODEL_KEYS}), **_UNATTENDED, "PATH": path}


def hosts_with_tokens(environ: Mapping[str, str]) -> list[str]:
    """Left to itself, gh would give an enterprise token to any other host that asks, such as gitlab.com."""
    hosts = ["github.com", "*.ghe.com"] if any(map(environ.get, _FOR_GITHUB)) else []
    if environ.get("GH_HOST") and any(map(environ.get, _FOR_ENTERPRISE)):
        hosts.append(environ["GH_HOST"])
    return hosts


def for_loop(environ: Mapping[str, str], loop: LoopConfig) -> dict[str, str]:
    """A token is for git and gh alone, unless the loop file names it."""
    named = {*loop.env, *(name for server in loop.servers for name in server.env)}
    named |= {role.api_key_env for role in loop.roles if role.api_key_env}
    return _without(environ, {*_OF_A_HOOK, *(set(TOKENS) - named)})


def _without(environ: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in names}
