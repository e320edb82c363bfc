"""What was known of a workspace before a round, and finding how the workspace differs from that."""

import math
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.util import log, tree
from loopcron.util.paths import is_real
from loopcron.util.tree import lstat
from loopcron.workspace import ignored, listing, rebuildable, walk
from loopcron.workspace.ignored import top_finder
from loopcron.workspace.listing import Listing
from loopcron.workspace.versions import REBUILDABLE, UNSAVED, Change, Version, unsaved_version

_DIGEST_IN_ENTRY = re.compile(r"\tfile ([^ \n]+)")


class Manifest(NamedTuple):
    run: str
    workspace: str
    files: dict[str, str]
    """A stamp of size and times, a tab, and the version."""
    hidden: list[str]
    skipped: list[str]
    """What was ignored."""
    folders: list[str]
    ignores: dict[str, str]
    """The text of each ignore file."""
    taken: float = 0.0
    written: float = 0.0
    """When a blob was last written, or 0 once they have all been found whole a good while after that."""

    def entry(self, name: str) -> tuple[str, Version]:
        stamp, _, version = self.files.get(name, "").partition("\t")
        return stamp, version

    def version_at(self, name: str, stamp: str) -> Version:
        """The saved version if the file still has that stamp. Empty if it has to be read."""
        saved_stamp, _, version = self.files.get(name, "").partition("\t")  # not `entry`: this runs for every file
        return version if stamp and stamp == saved_stamp and not version.startswith(UNSAVED) else ""

    def digests(self) -> set[str]:
        """Of all saved files. One search is much faster than parsing every entry."""
        return set(_DIGEST_IN_ENTRY.findall("\n".join(self.files.values())))


class RoundRecord(NamedTuple):
    """What goes with a manifest, and what has been learnt since. Without it, no ignored file is taken to be new."""

    taken: float
    """The manifest's."""
    tracked: list[str]
    """What git tracks although a rule ignores it."""
    rebuildable: list[str]
    bulk: list[str]
    """With `rebuildable`, the ignored folders that were not saved."""
    sealed: list[str]
    """What a sandbox keeps read-only, so that a change there is the user's."""
    live: list[str]
    files: dict[str, str]
    folders: list[str]
    """These two add to the manifest's."""
    reported: dict[str, Change]
    ignored: list[str]
    """Those among `reported`."""


class Differences(NamedTuple):
    """How the workspace differs from what was last known of it."""

    files: dict[str, os.stat_result | None]
    folders: list[str]
    rebuildable: list[str]
    """Both are new."""
    top_of: Callable[[str], str]
    """The ignored file or folder that a name belongs to."""


def look_at(before: Manifest, progress: RoundRecord | None) -> Differences:
    workspace = Path(before.workspace)
    known = before.files | (progress.files if progress else {})
    old_folders = {*before.folders, *(progress.folders if progress else ())}
    # The ignore rules are those from before the round. By editing them it could otherwise keep a new file from
    # the judge.
    folders: list[str] = []
    now_ignored: list[str] = []
    skipped = frozenset((*before.hidden, *before.skipped))
    present = dict(scan_files(workspace, skipped, now_ignored, folders, lambda file: before.ignores.get(file, "")))
    tops = {*now_ignored, *before.skipped}
    built: list[str] = []

    def enter(folder: str) -> bool:
        is_built = folder not in old_folders and rebuildable.is_rebuildable(f"{workspace}/{folder}")
        (built if is_built else folders).append(folder)
        return not is_built

    if progress and progress.taken:
        unsaved = (*progress.rebuildable, *progress.bulk)
        without = frozenset((*before.hidden, *unsaved))
        for top in outside(tops, unsaved):
            present.update(ignored.files_at(workspace, top, without, enter))
        is_listed = top_finder(unsaved)
        folders = [folder for folder in folders if not is_listed(folder)]
    present.update(existing(workspace, known.keys() - present.keys()))
    old_stamps = {name: entry.partition("\t")[0] for name, entry in known.items() if entry}
    differing = {name: present.get(name) for name in sorted(tree.differing(old_stamps, tree.stamps(present)))}
    return Differences(differing, sorted({*folders} - old_folders - {*built}), built, top_finder(tops))


def unsaved_changes(
    names: Listing | None,
    before: Manifest,
    progress: RoundRecord,
    by_worker: Callable[[os.stat_result], bool],
    made: list[str],
) -> dict[str, Change]:
    """In the folders that were not saved. Adds to `made`."""
    workspace = Path(before.workspace)
    hidden = frozenset(before.hidden)
    changes: dict[str, Change] = {}
    if not names or names.taken != before.taken:
        return changes

    def enter(folder: str) -> bool:
        made.append(folder)
        return True

    for top in (top for top in (*progress.rebuildable, *progress.bulk) if top in names.folders):
        for name, verb, info in listing.changes(workspace, names, top, hidden):
            if name in before.files or name in progress.files or (info and not by_worker(info)):
                continue
            if verb != "added":
                changes[name] = Change(UNSAVED, unsaved_version(info) if info else "")
            elif top in progress.bulk:
                added = ignored.files_at(workspace, name, hidden, enter)
                changes |= {file: Change("", unsaved_version(info)) for file, info in added if by_worker(info)}
            else:
                changes[name] = Change("", REBUILDABLE)
    return {name: changes[name] for name in outside(changes, progress.sealed)}


def lstat_within(workspace: Path, name: str) -> os.stat_result | None:
    """A file that is only reached through a link is another file."""
    path = workspace / name
    return lstat(path) if is_real(path.parent) else None


def existing(workspace: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for name in names:
        if info := lstat_within(workspace, name):
            yield name, info


def outside(names: Iterable[str], tops: Iterable[str]) -> list[str]:
    top_of = top_finder(tops)
    return [name for name in names if not top_of(name)]


def worker_may_have_changed(until: float | None) -> Callable[[os.stat_result], bool]:
    """Tells whether the worker may have made a file's last change: not if that came later than `until`.

    Nor if the file is our own output, which grows in every round after `loopcron run > run.log` or under nohup.
    """
    streams = []
    for descriptor in (1, 2):
        with log.ignoring(OSError):
            streams.append(os.fstat(descriptor))
    logs = [info for info in streams if stat.S_ISREG(info.st_mode)]
    latest = until * 1e9 if until else math.inf
    return lambda info: tree.changed_ns(info) <= latest and not any(os.path.samestat(info, log) for log in logs)


def scan_files(
    workspace: Path, without: frozenset[str], skipped: list[str], folders: list[str], read: Callable[[str], str]
) -> Iterator[tuple[str, os.stat_result]]:
    def enter(folder: str) -> bool:
        folders.append(folder)
        return folder not in without

    for name, entry in walk.files(workspace, enter=enter, skipped=skipped.append, read=read):
        if name not in without and (info := lstat(entry.path)):
            yield name, info
