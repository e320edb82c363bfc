"""For cargo, Go, Maven and Gradle: where the user's downloads and settings are, and how to name a new home."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from loopcron.runtime import registries
from loopcron.sandbox.box import Policy
from loopcron.util.paths import within


class Layer(NamedTuple):
    """A folder of the user's, and what stands for it in the tool's new home."""

    source: Path | None
    """None: it starts empty."""
    name: str
    linked: str = ""
    """Matches the paths that the tool never writes again. Other files are copied."""


class ToolHome(NamedTuple):
    variables: Mapping[str, str]
    layers: list[Layer]
    settings: Mapping[str, str]
    """The text of each file."""
    shown: Mapping[str, Path]
    """What is only read, by its name in the new home."""


class UserSetup(NamedTuple):
    policy: Policy
    environ: Mapping[str, str]

    def folder(self, named: str | None, usual: str) -> Path:
        return Path(named) if named and os.path.isabs(named) else self.policy.home / usual

    def shows(self, file: Path) -> bool:
        """Logins are given only from files that the loop names in `readable`."""
        return within(file.resolve(), self.policy.readable)


def _cargo(user: UserSetup, new: Path) -> ToolHome:
    old = user.folder(user.environ.get("CARGO_HOME"), ".cargo")
    file = old / "config" if (old / "config").is_file() else old / "config.toml"
    layers = [
        Layer(old / "registry/cache", "registry/cache", r"\.crate$"),
        Layer(old / "registry/index", "registry/index"),
        Layer(old / "git/db", "git/db"),
    ]
    shown = {name: old / name for name in ("credentials", "credentials.toml") if user.shows(old / name)}
    settings = {"config.toml": registries.cargo(file, logins=user.shows(file))}
    return ToolHome({"CARGO_HOME": str(new)}, layers, settings, shown | {"bin": old / "bin"})


def cargo_settings_above(user: UserSetup) -> list[Path]:
    """cargo looks in every folder above the project, and stops at a file that it may not read."""
    files = [user.policy.home / ".cargo" / name for name in ("config", "config.toml")]
    return [file for file in files if not registries.may_hold_login(registries.read(file))]


def _go(user: UserSetup, new: Path) -> ToolHome:
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    file = user.environ.get("GOENV") or user.folder(user.environ.get("XDG_CONFIG_HOME"), usual) / "go/env"
    settings = registries.assignments(registries.read(Path(file))) | dict(user.environ)
    first = settings.get("GOPATH", "").partition(os.pathsep)[0]
    old = Path(settings.get("GOMODCACHE") or user.folder(first, "go") / "pkg/mod")
    variables = {name: value for name, value in registries.go(settings).items() if name not in user.policy.env}
    layer = Layer(old / "cache/download", "mod/cache/download", r"/@v/[^/]+\.(?:zip|mod|info)$")
    return ToolHome(variables | {"GOMODCACHE": str(new / "mod")}, [layer], {}, {})


def _maven(user: UserSetup, new: Path) -> ToolHome:
    """Java takes the home folder from the system's list of users, so it is told with an option."""
    old = user.policy.home / ".m2"
    file = old / "settings.xml"
    moved = re.findall(r"-Dmaven\.repo\.local=(\S+)", user.environ.get("MAVEN_OPTS", ""))
    named = moved[-1] if moved else registries.maven_repository(file)
    named = re.sub(r"\$\{(?:user\.home|env\.HOME)\}", lambda _: str(old.parent), named)
    repository = user.folder(named, ".m2/repository")
    layers = [
        Layer(repository, ".m2/repository", r"^(?!.*-SNAPSHOT/).*\.(?:jar|pom|war|aar|zip|gz|exe)$"),
        Layer(old / "wrapper/dists", ".m2/wrapper/dists", r"^[^/]+/[^/]+/[^/]+$"),
    ]
    settings = {".m2/settings.xml": registries.maven(file, logins=user.shows(file))}
    shown = {".m2/toolchains.xml": old / "toolchains.xml"}
    if user.shows(master := old / "settings-security.xml"):
        shown[".m2/settings-security.xml"] = master
    given = re.sub(r"-Dmaven\.repo\.local=\S+", "", user.policy.env.get("MAVEN_OPTS", ""))
    variables = {"MAVEN_OPTS": f"{given} -Duser.home={new}".strip(), "MAVEN_USER_HOME": str(new / ".m2")}
    return ToolHome(variables, layers, settings, shown)


def _gradle(user: UserSetup, new: Path) -> ToolHome:
    old = user.folder(user.environ.get("GRADLE_USER_HOME"), ".gradle")
    file = old / "gradle.properties"
    settings = {file.name: registries.gradle(file, logins=user.shows(file))}
    for script in (*old.glob("init.gradle*"), *old.glob("init.d/*.gradle*")):
        text = registries.read(script)
        if user.shows(script) or not registries.may_hold_login(text):
            settings[script.relative_to(old).as_posix()] = text
    layers = [
        Layer(None, "caches/modules-2"),
        Layer(old / "wrapper/dists", "wrapper/dists", r"^[^/]+/[^/]+/[^/]+$"),
    ]
    modules = old / "caches/modules-2"
    variables = {"GRADLE_USER_HOME": str(new)}
    if modules.is_dir():
        variables["GRADLE_RO_DEP_CACHE"] = str(new / "read-only")
    return ToolHome(variables, layers, settings, {"read-only/modules-2": modules})


TOOLS: dict[str, Callable[[UserSetup, Path], ToolHome]] = {
    "cargo": _cargo,
    "go": _go,
    "maven": _maven,
    "gradle": _gradle,
}
