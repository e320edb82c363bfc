"""What every sandboxed command may read: the system and the user's toolchains, and nothing else of the user's."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from loopcron.util.paths import passes_through, under

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/var/lib/dpkg"),
    *("/nix/store", "/gnu/store", "/snap", "/run/current-system", "/home/linuxbrew/.linuxbrew"),
)
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")

_TOOLCHAINS = (
    *(".pyenv", ".nvm", ".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git", ".asdf", ".tool-versions", ".rbenv"),
    *(".volta", ".bun/bin", ".deno/bin", ".sdkman/candidates", "go/pkg/mod", ".m2/repository"),
    *(".local/bin", ".local/lib", ".local/pipx/venvs", ".local/share/pipx/venvs", ".local/share/mise"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/fnm", ".local/share/pnpm"),
)
_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "PATHEXT", "COMSPEC", "TEMP", "TMP"),
    *("USERNAME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
)
_EVERYWHERE = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ")
PASSED = (*_EVERYWHERE, *(_WINDOWS if sys.platform == "win32" else ()))
"""The variables that every tool gets, besides those that the loop names."""
CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"))
"""Merely running the tests writes these, so they are nobody's work."""


def system_secrets() -> list[Path]:
    """These are closed to ordinary users anyway."""
    return [Path(name) for name in _SYSTEM_SECRETS] if sys.platform == "linux" and os.getuid() == 0 else []


def toolchains(home: Path, search_path: str, changeable: Iterable[Path]) -> list[Path]:
    """A folder on PATH that a worker can write to is skipped, or a link there could name any file."""
    untrusted = under(changeable)
    folders = {os.path.normpath(name) for name in search_path.split(os.pathsep) if os.path.isabs(name)}
    return _toolchains(home, frozenset(name for name in folders if not passes_through(name, untrusted)))


@cache
def _toolchains(named_home: Path, folders: frozenset[str]) -> list[Path]:
    home = named_home.resolve()
    system = tuple(f"{root}/" for root in SYSTEM)
    in_home = (f"{named_home}/", f"{home}/")

    def shown_anyway(name: str) -> bool:
        return f"{name}/".startswith(system) and not name.startswith(in_home)

    found = [*(os.path.join(named_home, name) for name in _TOOLCHAINS), sys.prefix, sys.base_prefix]
    for name in sorted(name for name in folders if not shown_anyway(name) and os.path.isdir(name)):
        found += [*_installation(name), *_linked_from(name)]
    outermost: list[str] = []
    for name in sorted({f"{name}/" for name in found if not shown_anyway(name)}):
        if (
            not name.startswith(tuple(outermost))
            and os.path.exists(name[:-1])
            and not home.is_relative_to(os.path.realpath(name))
        ):
            outermost.append(name)
    return [Path(name) for name in outermost]


def _linked_from(programs: str) -> list[str]:
    """Installers such as pipx and npm link a program from a folder on PATH to where it really lies."""
    if not os.access(programs, os.R_OK):
        return []
    with os.scandir(programs) as entries:
        targets = {os.path.realpath(entry) for entry in entries if entry.is_symlink() and entry.is_file()}
    found = []
    for target in targets:
        folder = os.path.dirname(target)
        if "/node_modules/" in target:
            found.append(target.partition("/node_modules/")[0] + "/node_modules")
        else:
            found += _installation(folder) if os.path.basename(folder) == "bin" else [target]
    return found


def _installation(programs: str) -> list[str]:
    """A folder of programs and the libraries beside it. Only an environment is shown whole: others may be projects."""
    prefix = os.path.dirname(programs)
    if is_environment(prefix):
        return [prefix]
    beside = ("lib", "lib64", "libexec") if os.path.basename(programs) == "bin" else ()
    return [programs, *(os.path.join(prefix, name) for name in beside)]


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def trusted_program(name: str, search_path: str, *changeable: Path) -> str | None:
    """Find a program for loopcron itself to run: the system's first, and never one that a worker put there."""
    for folder in (*os.defpath.split(os.pathsep), *search_path.split(os.pathsep)):
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.access(path, os.X_OK) and not passes_through(path, under(changeable)):
            return path
    return None
