"""Which variables git and gh get, and which the loop's own commands must not."""

from collections.abc import Mapping

from loopcron.loop import LoopConfig
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.util.git import HOOK_VARIABLES

_FOR_GITHUB = ("GH_TOKEN", "GITHUB_TOKEN")
_FOR_ENTERPRISE = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
TOKENS = (*_FOR_GITHUB, *_FOR_ENTERPRISE)
SETTINGS = (
    *("GH_HOST", "GH_REPO", "GH_CONFIG_DIR", "XDG_CONFIG_HOME", "GNUPGHOME"),
    *("GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
"""With TOKENS, what an entry keeps. An SSH agent's socket is not among them: it goes when the user logs out."""


def for_git(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in MODEL_KEYS}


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
    withheld = {*HOOK_VARIABLES, *(set(TOKENS) - named)}
    return {name: value for name, value in environ.items() if name not in withheld}
