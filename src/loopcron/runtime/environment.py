"""What a command gets of the user's set-up, so that it gives the same result as by hand."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.redact.redactor import private_variables
from loopcron.sandbox.visible import PASSED
from loopcron.util.log import ignoring

_PROXIES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "CODEX_CA_CERTIFICATE"),
)
NETWORK_VARIABLES = (*_PROXIES, *map(str.upper, _PROXIES), *_CERTIFICATES)

TOOL_FOLDERS = {
    "JAVA_HOME": "",
    "GOROOT": "",
    "RUSTUP_HOME": "",
    "PYENV_ROOT": "",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "PUPPETEER_CACHE_DIR": "puppeteer",
    "CYPRESS_CACHE_FOLDER": "Cypress",
}
"""Variables that say where a tool is installed, each with its usual folder in the user's cache, if it has one."""
_GIT_SETTINGS = r"^(user\.(name|email)|init\.defaultbranch|core\.(excludesfile|autocrlf|eol|ignorecase))$"
"""Of the user's own. Others may hold a token, or name a program."""


def variables(loop: LoopConfig, environ: Mapping[str, str], *, as_user: bool) -> dict[str, str]:
    """The user's own programs get the user's variables. A model's code gets only what tools need, and `env`."""
    if as_user:
        private = {name.upper() for name in private_variables(loop)}  # Windows ignores the case of names
        given = {name: value for name, value in environ.items() if name.upper() not in private}
    else:
        names = (*PASSED, *(NETWORK_VARIABLES if loop.uses_network else ()))
        given = {name: environ[name] for name in names if name in environ}
        given |= _tool_folders(environ) | _git_variables(environ)
    given |= {name: environ[name] for name in loop.env if name in environ}
    return given | _activation(loop, given.get("PATH", os.defpath))


def readable(loop: LoopConfig, environ: Mapping[str, str]) -> list[Path]:
    """The files and folders that those variables name."""
    names = [*_tool_folders(environ).values(), _git_settings(environ).get("core.excludesfile", "")]
    names += [environ.get(name, "") for name in _CERTIFICATES if loop.uses_network]
    return [Path(name) for name in names if os.path.isabs(name) and os.path.exists(name)]


def _activation(loop: LoopConfig, search_path: str) -> dict[str, str]:
    """As `source .venv/bin/activate` would do. A scheduler never does."""
    environment = loop.workspace / ".venv"
    if not (environment / "pyvenv.cfg").is_file():
        return {}
    programs = environment / ("Scripts" if sys.platform == "win32" else "bin")
    return {"VIRTUAL_ENV": str(environment), "PATH": f"{programs}{os.pathsep}{search_path}"}


def _tool_folders(environ: Mapping[str, str]) -> dict[str, str]:
    """A sandbox has a cache folder of its own, so tools are told where the user's is."""
    home = environ.get("HOME", "")
    usual = os.path.join(home, "Library/Caches" if sys.platform == "darwin" else ".cache")
    caches = environ.get("XDG_CACHE_HOME") or usual
    found = {
        name: environ.get(name) or (cached and os.path.join(caches, cached)) for name, cached in TOOL_FOLDERS.items()
    }
    return {name: folder for name, folder in found.items() if os.path.isabs(folder) and os.path.isdir(folder)}


def _git_variables(environ: Mapping[str, str]) -> dict[str, str]:
    settings = _git_settings(environ)
    given = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings.items()):
        given |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return given


def _git_settings(environ: Mapping[str, str]) -> dict[str, str]:
    home = environ.get("HOME", "")
    folder = os.path.join(environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "git")
    files = (os.path.join(folder, "config"), os.path.join(home, ".gitconfig"))
    settings = {"core.excludesfile": ignore} if os.path.isfile(ignore := os.path.join(folder, "ignore")) else {}
    for file in filter(os.path.isfile, files) if home else ():
        settings |= _read_git_settings(file, os.stat(file).st_mtime_ns, home)
    return settings


@cache
def _read_git_settings(file: str, changed: int, home: str) -> dict[str, str]:
    from loopcron.util.git import GitRunner

    settings = {}
    with ignoring(LoopcronError):  # git is not installed
        git = GitRunner({"PATH": os.defpath + os.pathsep + os.environ.get("PATH", ""), "HOME": home})
        listed = git.run("config", "--file", file, "--includes", "-z", "--get-regexp", _GIT_SETTINGS, cwd=Path(home))
        for line in filter(None, os.fsdecode(listed.out).split("\0")):
            key, _, value = line.partition("\n")
            settings[key] = os.path.join(home, value[2:]) if value.startswith("~/") else value
    return settings
