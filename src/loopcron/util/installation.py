"""How this loopcron was installed: whether that will last, and the command that adds an extra to it.

loopcron is on no registry, so no command here asks one for that name.
"""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any

from loopcron.errors import LoopcronError

EXTRAS = {"modal": "modal>=1.6.3,<2", "notify": "apprise>=2,<3", "mcp": "mcp>=2.4,<3"}


def require_lasting() -> None:
    """An entry holds the path of this Python, so that must not lie in a cache."""
    if cache := _cache():
        raise LoopcronError(
            f"This loopcron runs from the cache {cache}, as with uvx or `pipx run`, so an entry would break when that "
            f"is cleared. Nothing was scheduled. Install it with `{_installer()}`, and run that `loopcron` instead."
        )


def command_for(extra: str) -> str:
    """pipx and `uv tool` are told through their own commands, or their next upgrade would drop the package."""
    wanted = EXTRAS[extra]
    prefix = Path(sys.prefix)
    if _cache():
        return _installer(f"[{extra}]")
    if (prefix / "pipx_metadata.json").exists():
        return shlex.join(["pipx", "inject", prefix.name, wanted])
    receipt = prefix / "uv-receipt.toml"
    if receipt.exists() and _source("loopcron"):
        # `uv tool install` replaces the tool's requirements, so the existing ones are repeated.
        ours, *others = map(_specifier, tomllib.loads(receipt.read_text(encoding="utf-8"))["tool"]["requirements"])
        words = ["--editable"] if _origin("loopcron").get("dir_info", {}).get("editable") else []
        words += [ours, *(word for other in (*others, wanted) for word in ("--with", other))]
        return shlex.join(["uv", "tool", "install", *words])
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", wanted])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, wanted])


def _cache() -> Path | None:
    """uv and pipx tag their caches (https://bford.info/cachedir/). A tag in the environment itself says nothing, since
    uv puts one in each that it makes."""
    return next((folder for folder in Path(sys.prefix).parents if (folder / "CACHEDIR.TAG").is_file()), None)


def _installer(extras: str = "") -> str:
    tool = ["pipx"] if Path(sys.prefix, "pipx_metadata.json").exists() else ["uv", "tool"]
    source = _source("loopcron")
    return shlex.join([*tool, "install", f"loopcron{extras} @ {source}" if source else f"/path/to/loopcron{extras}"])


def _specifier(requirement: dict[str, Any]) -> str:
    name = requirement["name"]
    source = _source(name)
    version = f" @ {source}" if source else requirement.get("specifier", "")
    extras = ",".join(requirement.get("extras", ()))
    return f"{name}[{extras}]{version}" if extras else f"{name}{version}"


def _source(name: str) -> str | None:
    """The address that a package was installed from, unless that was a registry."""
    origin = _origin(name)
    url: str | None = origin.get("url")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}"
        if revision := vcs.get("requested_revision"):
            url += f"@{revision}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url


def _origin(name: str) -> dict[str, Any]:
    """Its direct_url.json (PEP 610)."""
    try:
        return dict(json.loads(importlib.metadata.distribution(name).read_text("direct_url.json") or "{}"))
    except importlib.metadata.PackageNotFoundError:
        return {}
