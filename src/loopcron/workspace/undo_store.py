"""Saving the workspace before a round, so that what the round changed can be shown and undone.

Contents are stored once, by hash, and a file whose size and times are unchanged is not read again.
"""

import hashlib
import math
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util import log, tree
from loopcron.util.paths import is_real
from loopcron.util.stop import Stop
from loopcron.util.tree import lstat
from loopcron.workspace import gitignore, ignored, walk

LARGEST_FILE = 200_000_000
MAX_BYTES = 5_000_000_000
KEEP_RUNS = 20
KEEP_BYTES = 1_000_000_000
_ON_DISK_AFTER = 120

Version = str
"""One state of a file, as it is stored and compared. Empty where there is no file. `parse` tells what it holds."""
_IGNORED = "ignored"
_UNSAVED = "unsaved"
"""Begins the version of a file that is too large or cannot be read."""
_DIGEST_IN_ENTRY = re.compile(r"\tfile ([^ \n]+)")


class SavedFile(NamedTuple):
    digest: str
    size: int
    mode: int

    def __str__(self) -> Version:
        return f"file {self.digest} {self.size} {self.mode:o}"


class SavedLink(NamedTuple):
    target: str

    def __str__(self) -> Version:
        return f"link {self.target}"


def parse(version: Version) -> SavedFile | SavedLink | None:
    """None if there is nothing to restore from: no file, or one that was not saved."""
    kind, _, rest = version.partition(" ")
    if kind == "file":
        digest, size, mode = rest.split()
        return SavedFile(digest, int(size), int(mode, 8))
    return SavedLink(rest) if kind == "link" else None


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
        return version if stamp and stamp == saved_stamp and not version.startswith(_UNSAVED) else ""

    def digests(self) -> set[str]:
        """Of all saved files. One search is much faster than parsing every entry."""
        return set(_DIGEST_IN_ENTRY.findall("\n".join(self.files.values())))


class Change(NamedTuple):
    before: Version
    after: Version

    @property
    def verb(self) -> str:
        if not self.before:
            return "added"
        return "changed" if self.after else "deleted"

    @property
    def ignored(self) -> bool:
        return self.before == _IGNORED

    def describe(self, name: str) -> str:
        if not self.ignored:
            return f"{self.verb} {name}"
        return f"{'wrote' if self.after else 'deleted'} {name} (ignored)"  # whether it is new is not known


class Changes(NamedTuple):
    """What one run changed."""

    workspace: str
    files: dict[str, Change]
    folders: list[str]
    """Those that it made."""
    undone: bool = False


class UndoStore:
    def __init__(self, folder: StateDir) -> None:
        self._root = folder / "undo"
        self._blobs = f"{self._root / 'blobs'}{os.sep}"
        """Text, since joining a Path for every file is slow."""
        self._manifest: Manifest | None = None

    def save(self, run: str, workspace: Path, hidden: frozenset[str], stop: Stop) -> list[Path]:
        """Before a round. Returns the files that could not be saved, being too large."""
        earlier = self._last_of(workspace)
        room = min(MAX_BYTES, shutil.disk_usage(private(Path(self._blobs))).free // 2)
        manifest = Manifest(run, str(workspace), files={}, hidden=list(hidden), skipped=[], folders=[], ignores={})
        now = time.time_ns()
        unsaved = []
        # Blobs are not synced. They are checked at each save, until one that comes well after the last was written.
        written = earlier.written if abs(time.time() - earlier.written) < _ON_DISK_AFTER else 0.0

        def read(file: str) -> str:
            if text := gitignore.text_of(file):
                manifest.ignores[file] = text
            return text

        def to_save() -> Iterator[tuple[str, os.stat_result]]:
            yield from _scan(workspace, hidden, manifest.skipped, manifest.folders, read)
            yield from _existing(workspace, ignored.tracked(workspace, manifest.skipped, hidden))

        for name, info in to_save():
            stamp = tree.settled_stamp(info, now)
            version = earlier.version_at(name, stamp)
            if not version or (earlier.written and not self._has(parse(version))):
                stop.check()
                version = self.version(os.path.join(workspace, name), info, keep=info.st_size <= room)
                if version.startswith(_UNSAVED):
                    unsaved.append(workspace / name)
                else:
                    room -= info.st_size
                    written = time.time()
            manifest.files[name] = f"{stamp}\t{version}"
        self._manifest = manifest._replace(taken=time.time(), written=written)
        files.save(self._root / "manifest.json", self._manifest)
        self._prune(manifest.digests())
        return unsaved

    def compare(self, until: float | None = None) -> dict[str, Change]:
        """After a round: what it changed. A file changed later than `until` was changed by the user.

        All but the ignored files are recorded, for undo.
        """
        before = self._last()
        if before is None:
            return {}
        workspace = Path(before.workspace)
        skipped = frozenset((*before.hidden, *before.skipped))
        # The ignore rules are those from before the round. By editing them it could otherwise keep a new file from
        # the judge, or have undo delete an ignored one as new.
        folders: list[str] = []
        now_ignored: list[str] = []
        present = dict(_scan(workspace, skipped, now_ignored, folders, lambda file: before.ignores.get(file, "")))
        present.update(_existing(workspace, before.files.keys() - present.keys()))
        old_stamps = {name: before.entry(name)[0] for name in before.files}
        by_worker = _by_worker(until)
        changes = {}
        for name in sorted(tree.differing(old_stamps, tree.stamps(present))):
            info = present.get(name)
            if info and not by_worker(info):
                continue
            _, old = before.entry(name)
            new = _unsaved(info) if info and old.startswith(_UNSAVED) else self.version(f"{workspace}/{name}", info)
            if new != old:
                changes[name] = Change(old, new)
        made = sorted({*folders} - {*before.folders})
        if changes or (made and self.changes(before.run)):  # an empty folder may stand where a file has to come back
            self._record(before.run, Changes(before.workspace, changes, made))
        return _ignored_changes(before, now_ignored, by_worker) | changes

    def last_workspace(self) -> Path | None:
        """The one that was last saved."""
        last = self._last()
        return Path(last.workspace) if last else None

    def fingerprint(self, workspace: Path, without: frozenset[str]) -> str:
        """A hash of the names and contents of the files that are not ignored. Writes nothing."""
        last = self._last_of(workspace)
        digest = hashlib.sha256()
        for name, info in _scan(workspace, without, [], [], gitignore.text_of):
            version = last.version_at(name, tree.stamp(info)) or self.version(os.path.join(workspace, name), info)
            digest.update(os.fsencode(f"{name}\0{version}\0"))
        return digest.hexdigest()

    def _record(self, run: str, new: Changes) -> None:
        earlier = self.changes(run)
        earlier = earlier if earlier and earlier.workspace == new.workspace else Changes(new.workspace, {}, [])
        merged = earlier.files
        for name, change in new.files.items():
            continues = name in merged and merged[name].after in change
            merged[name] = Change(merged[name].before, change.after) if continues else change
        kept = {name: change for name, change in merged.items() if change.before != change.after}
        self.keep(run, Changes(new.workspace, kept, sorted({*earlier.folders, *new.folders})))

    def keep(self, run: str, changes: Changes) -> None:
        files.save(self._root / f"{run}.json", changes)

    def removed(self, run: str) -> Path:
        """Where undo puts the files that it takes away or replaces. Some of that may be the user's."""
        return self._root / "removed" / run

    def runs(self) -> list[str]:
        """Those with changes on record, oldest first."""
        return sorted((path.stem for path in self._root.glob("*.json") if path.stem.isdecimal()), key=int)

    def changes(self, run: str) -> Changes | None:
        return files.load_hint(self._root / f"{run}.json", Changes)

    def blob(self, version: Version) -> str:
        """Where the contents of a saved file are stored."""
        saved = parse(version)
        assert isinstance(saved, SavedFile)
        return self._blobs + saved.digest

    def version(self, path: str | Path, info: os.stat_result | None, *, keep: bool | None = None) -> Version:
        """`keep` says whether to store the contents; None only identifies them."""
        try:
            if info and stat.S_ISLNK(info.st_mode):
                return str(SavedLink(os.readlink(path)))
            if not info or not stat.S_ISREG(info.st_mode):
                return ""
            if keep is False or info.st_size > LARGEST_FILE:
                return _unsaved(info)
            with open(path, "rb", buffering=0) as file:
                data = file.readall()
        except FileNotFoundError:
            return ""
        except PermissionError:
            return _unsaved(info) if info else ""
        saved = SavedFile(hashlib.sha256(data).hexdigest(), len(data), stat.S_IMODE(info.st_mode))
        if keep and not self._has(saved):
            with open(self._blobs + saved.digest, "wb") as blob:
                blob.write(data)
        return str(saved)

    def _has(self, saved: SavedFile | SavedLink | None) -> bool:
        """Blobs are not synced, so a power cut can leave one short."""
        if not isinstance(saved, SavedFile):
            return saved is not None
        stored = lstat(self._blobs + saved.digest)
        return stored is not None and stored.st_size == saved.size

    def _last(self) -> Manifest | None:
        self._manifest = self._manifest or files.load_hint(self._root / "manifest.json", Manifest)
        return self._manifest

    def _last_of(self, workspace: Path) -> Manifest:
        """It has no files if the last save was of another workspace."""
        last = self._last() or Manifest("", "", files={}, hidden=[], skipped=[], folders=[], ignores={})
        return last if last.workspace == str(workspace) else last._replace(files={})

    def _prune(self, needed: set[str]) -> None:
        """Drop old runs, and then every blob that is neither `needed` nor part of a run that is kept."""
        size = 0
        for age, run in enumerate(reversed(self.runs())):
            changes = self.changes(run)
            before = [parse(change.before) for change in changes.files.values()] if changes else []
            old = [saved for saved in before if isinstance(saved, SavedFile)]
            size += sum(saved.size for saved in old)
            if age and (age >= KEEP_RUNS or size > KEEP_BYTES):
                (self._root / f"{run}.json").unlink()
                shutil.rmtree(self.removed(run), ignore_errors=True)
            else:
                needed.update(saved.digest for saved in old)
        for name in set(os.listdir(self._blobs)) - needed:
            os.unlink(self._blobs + name)


def lstat_within(workspace: Path, name: str) -> os.stat_result | None:
    """A file that is only reached through a link is another file."""
    path = workspace / name
    return lstat(path) if is_real(path.parent) else None


def _existing(workspace: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for name in names:
        if info := lstat_within(workspace, name):
            yield name, info


def _ignored_changes(
    before: Manifest, now_ignored: list[str], by_worker: Callable[[os.stat_result], bool]
) -> dict[str, Change]:
    workspace = Path(before.workspace)
    hidden = frozenset(before.hidden)

    def in_round(path: str) -> bool:
        info = lstat(path)
        return info is not None and before.taken < tree.changed_ns(info) / 1e9 and by_worker(info)

    gone = [name for name in {*before.skipped} - {*now_ignored} if not lstat(workspace / name)]
    changes = {name: Change(_IGNORED, "") for name in sorted(gone) if ignored.is_work(name, hidden)}
    for top in now_ignored:
        changes |= dict.fromkeys(ignored.touched(workspace, top, hidden, in_round), Change(_IGNORED, _IGNORED))
    return changes


def _by_worker(until: float | None) -> Callable[[os.stat_result], bool]:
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


def _unsaved(info: os.stat_result) -> Version:
    return f"{_UNSAVED} {info.st_size} {info.st_mtime_ns}"


def _scan(
    workspace: Path, without: frozenset[str], skipped: list[str], folders: list[str], read: Callable[[str], str]
) -> Iterator[tuple[str, os.stat_result]]:
    def enter(folder: str) -> bool:
        folders.append(folder)
        return folder not in without

    for name, entry in walk.files(workspace, enter=enter, skipped=skipped.append, read=read):
        if name not in without and (info := lstat(entry.path)):
            yield name, info
