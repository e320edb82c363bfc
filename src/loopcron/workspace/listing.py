"""Folders whose contents are not saved. Their names are, so that undo can remove what a round added there."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.util import tree
from loopcron.util.paths import is_real
from loopcron.workspace.ignored import is_work


class Listing(NamedTuple):
    taken: float
    """That of the manifest which it belongs to."""
    folders: dict[str, str]
    """The names in each, joined by slashes."""

    def files(self) -> Iterator[str]:
        """Folders are among them."""
        return (f"{folder}/{name}" for folder, names in self.folders.items() for name in names.split("/"))


class ListedChange(NamedTuple):
    name: str
    verb: Literal["added", "changed", "deleted"]
    info: os.stat_result | None


def take(workspace: Path, tops: Iterable[str], hidden: frozenset[str]) -> Listing:
    folders = {}
    for top in tops:
        for prefix, entries, enter in tree.walk(workspace / top):
            folder = f"{top}/{prefix}"
            folders[folder[:-1]] = "/".join([entry.name for entry in entries])
            enter += [entry for entry in entries if tree.is_folder(entry) and is_work(folder + entry.name, hidden)]
    return Listing(0.0, folders)


def changes(workspace: Path, before: Listing, top: str, hidden: frozenset[str]) -> Iterator[ListedChange]:
    """What differs at or below `top`. A folder that is new or gone is named as a whole. Times tell what changed."""
    info = tree.lstat(workspace / top)
    if info is None:
        yield ListedChange(top, "deleted", None)
    elif not (is_real(workspace / top) and (workspace / top).is_dir()):
        if tree.changed_ns(info) / 1e9 > before.taken:
            yield ListedChange(top, "changed", info)
    else:
        for prefix, entries, enter in tree.walk(workspace / top):
            folder = f"{top}/{prefix}"
            old = set(before.folders.get(folder[:-1], "").split("/")) - {""}
            for entry in entries:
                name = folder + entry.name
                if not is_work(name, hidden):
                    continue
                if entry.name not in old:
                    yield ListedChange(name, "added", tree.lstat(entry.path))
                elif name in before.folders and tree.is_folder(entry):
                    enter.append(entry)
                elif (info := tree.lstat(entry.path)) and tree.changed_ns(info) / 1e9 > before.taken:
                    yield ListedChange(name, "changed", info)
            gone = (folder + name for name in sorted(old - {entry.name for entry in entries}))
            yield from (ListedChange(name, "deleted", None) for name in gone if is_work(name, hidden))
