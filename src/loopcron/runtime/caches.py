"""The loop's own package caches for cargo, Go, Maven and Gradle, laid over the user's.

Packages go in the loop's cache, which starts with links to the user's downloads. Settings go in the home folder that
each box makes anew, so that a worker cannot leave any for a check.

The tools' own layering does not do: cargo has none, Maven has it only since 3.9, and with the user's cache as its
first proxy Go takes the newest version there for the latest. Gradle's is used.
"""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from loopcron.sandbox.box import Confined, Policy
from loopcron.state.home import private
from loopcron.util import log, tree
from loopcron.util.paths import passes_through, under, within

if TYPE_CHECKING:
    from loopcron.runtime.tool_homes import Layer, ToolHome

_HOMES = ".loopcron-tools"
_PACKAGES = "packages"
_BUILD_FILES = {
    "Cargo.toml": "cargo",
    "go.mod": "go",
    "go.work": "go",
    "pom.xml": "maven",
    **{f"{name}.gradle{ending}": "gradle" for name in ("build", "settings") for ending in ("", ".kts")},
}
_DEPTH = 4
_NOT_PROJECTS = ("node_modules", "target", "build", "venv", "__pycache__")
_SKIPPED = (".lock", ".lck", ".part", ".partial", ".tmp", ".lastUpdated", ".sha1", "resolver-status.properties")


def tools_used(workspace: Path) -> list[str]:
    found = set()
    for prefix, entries, enter in tree.walk(workspace):
        found |= {_BUILD_FILES[entry.name] for entry in entries if entry.name in _BUILD_FILES}
        if prefix.count("/") < _DEPTH - 1:
            enter += [entry for entry in entries if entry.name[0] != "." and entry.name not in _NOT_PROJECTS]
    return sorted(found)


class PackageCaches:
    """For one box. It does nothing until that runs a command."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._layers: dict[Path, Layer] = {}

    def attach(self, box: Confined, home: Path, *, masks: bool) -> Policy:
        """`home` is a command's name for the box's home. Without `masks`, a file that is not shown still exists."""
        policy = box.policy
        if policy.home == policy.home.parent or within(policy.home / ".cache", (*policy.readable, *policy.writable)):
            return policy  # the user's own is shown in place of the loop's cache
        for tool in tools_used(policy.workspace):
            from loopcron.runtime.tool_homes import TOOLS, UserSetup, cargo_settings_above

            user = UserSetup(policy, self._environ)
            wanted = TOOLS[tool](user, home / _HOMES / tool)
            sources = [*(layer.source for layer in wanted.layers if layer.source), *wanted.shown.values()]
            # The loop lets commands write to the user's cache, or a worker may have put a link on the way to it.
            if any(passes_through(str(source), under(policy.changeable)) for source in sources):
                continue
            self._make_home(box, tool, wanted, home)
            if tool == "cargo" and not masks:
                sources += cargo_settings_above(user)
            shown = {path for source in sources if source.exists() for path in (source, source.resolve())}
            policy = policy._replace(env={**policy.env, **wanted.variables}, readable=[*policy.readable, *shown])
        return policy

    def _make_home(self, box: Confined, tool: str, wanted: "ToolHome", home: Path) -> None:
        policy = box.policy
        folder = box.scratch("home") / _HOMES / tool
        kept = policy.cache / _PACKAGES / tool
        for name, text in wanted.settings.items():
            private((folder / name).parent)
            (folder / name).write_text(text, encoding="utf-8")
        links = {name: source for name, source in wanted.shown.items() if source.exists()}
        for layer in wanted.layers:
            if policy.trial and not kept.is_dir():
                _lay(layer, private(folder / layer.name))
                continue
            links[layer.name] = home / ".cache" / _PACKAGES / tool / layer.name
            if not policy.trial:
                self._layers[Path(_PACKAGES, tool, layer.name)] = layer
        for name, target in links.items():
            private((folder / name).parent)
            (folder / name).symlink_to(target)

    def fill(self, cache: Path) -> None:
        """Add what the user has downloaded since. No command may be running, since links are checked only once."""
        for place, layer in self._layers.items():
            folder = private(cache)
            with log.ignoring(OSError):
                for name in place.parts:
                    folder = _real_folder(folder / name)
                _lay(layer, folder)


def _real_folder(path: Path) -> Path:
    """A worker may have left a link there, which must not be followed."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    path.mkdir(exist_ok=True)
    return path


def _lay(layer: "Layer", target: Path) -> None:
    linked = re.compile(layer.linked).search if layer.linked else None
    built_here: tuple[str, ...] = ()
    for prefix, entries, enter in tree.walk(layer.source) if layer.source else ():
        ours = {entry.name: entry for entry in tree.listing(f"{target}/{prefix}")}
        names = {entry.name for entry in entries}
        if "maven-metadata-local.xml" in names:  # `mvn install` writes these files again
            built_here += (prefix,)
        for name in ours.keys() - names:
            _remove_dead_links(ours[name])
        for entry in entries:
            own = ours.get(entry.name)
            path = f"{target}/{prefix}{entry.name}"
            if entry.name.endswith(_SKIPPED):
                continue
            with log.ignoring(OSError):
                if entry.name == "objects" and "HEAD" in names:
                    _borrow_objects(entry.path, Path(path))
                elif linked and linked(prefix + entry.name) and not prefix.startswith(built_here):
                    if not own:
                        os.symlink(entry.path, path)
                elif tree.is_folder(entry):
                    if not (own and tree.is_folder(own)):
                        _real_folder(Path(path))
                    enter.append(entry)
                elif entry.is_file(follow_symlinks=False):
                    _copy_if_newer(entry, own, path)


def _remove_dead_links(entry: os.DirEntry[str]) -> None:
    """The user has cleaned their cache. cargo would try to download through the link."""
    if tree.is_folder(entry):
        for inner in tree.listing(entry.path):
            _remove_dead_links(inner)
    elif entry.is_symlink() and not os.path.exists(entry):
        os.unlink(entry)


def _borrow_objects(source: str, target: Path) -> None:
    """cargo leaves links out when it clones a repository, so git's own way of sharing objects is used."""
    _real_folder(_real_folder(target) / "pack")
    file = _real_folder(target / "info") / "alternates"
    if not os.path.lexists(file):
        file.write_bytes(os.fsencode(f"{source}\n"))


def _copy_if_newer(entry: os.DirEntry[str], own: os.DirEntry[str] | None, path: str) -> None:
    if own and own.stat(follow_symlinks=False).st_mtime_ns >= entry.stat().st_mtime_ns:
        return
    draft = Path(f"{path}.tmp")
    draft.unlink(missing_ok=True)
    shutil.copy2(entry, draft)
    if own and entry.name == "_remote.repositories" and own.is_file(follow_symlinks=False):
        draft.write_bytes(draft.read_bytes() + b"\n" + Path(own).read_bytes())  # where each side's files came from
    draft.replace(path)
