"""Saving the workspace before a round, so that what the round changed can be shown and undone.

Contents are stored once, by hash, and a file whose size and times are unchanged is not read again.
"""

import contextlib
import hashlib
import math
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util.stop import Stop
from loopcron.workspace import gitignore, ignored, walk

LARGEST_FILE = 200_000_000
MOST_BYTES = 5_000_000_000
KEEP_RUNS = 20
KEEP_BYTES = 1_000_000_000
_UNSETTLED_NS = 2_000_000_000
"""A file changed this recently could change again without its times moving, so it is always read again."""
_ON_DISK_AFTER = 120

Version = str
"""`file HASH SIZE MODE`, `link TARGET`, `unsaved SIZE MTIME`, or empty where there is no file."""
_IGNORED = "ignored"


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


class Change(NamedTuple):
    before: Version
    after: Version

    @property
    def verb(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    @property
    def ignored(self) -> bool:
        return self.before == _IGNORED

    def told(self, name: str) -> str:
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
        self._blobs = self._root / "blobs"
        self._manifest: Manifest | None = None

    def save(self, run: str, workspace: Path, hidden: frozenset[str], stop: Stop) -> list[Path]:
        """Before a round. Returns the files that could not be saved, being too large."""
        earlier = self._last()
        known = earlier.files if earlier and earlier.workspace == str(workspace) else {}
        room = min(MOST_BYTES, shutil.disk_usage(private(self._blobs)).free // 2)
        manifest = Manifest(run, str(workspace), files={}, hidden=list(hidden), skipped=[], folders=[], ignores={})
        now, unsaved = time.time_ns(), []
        # Blobs are not synced. They are checked at each save, until one that comes well after the last was written.
        written = earlier.written if earlier else 0.0
        latest = written if abs(time.time() - written) < _ON_DISK_AFTER else 0.0

        def read(file: str) -> str:
            if text := gitignore.text_of(file):
                manifest.ignores[file] = text
            return text

        def to_save() -> Iterator[tuple[str, os.stat_result]]:
            yield from _scan(workspace, hidden, manifest.skipped, manifest.folders, read)
            for name in ignored.tracked(workspace, manifest.skipped, hidden):
                if info := lstat_within(workspace, name):
                    yield name, info

        for name, info in to_save():
            stamp, _, version = known.get(name, "").partition("\t")
            present = _stamp(info)
            if stamp != present or version.startswith("unsaved") or (written and not self._has(version)):
                stop.check()
                version = self.version(os.path.join(workspace, name), info, keep=info.st_size <= room)
                if version.startswith("unsaved"):
                    unsaved.append(workspace / name)
                else:
                    room, latest = room - info.st_size, time.time()
            manifest.files[name] = f"{present if now - _changed_ns(info) > _UNSETTLED_NS else ''}\t{version}"
        self._manifest = manifest._replace(taken=time.time(), written=latest)
        files.save(self._root / "manifest.json", self._manifest)
        self._prune()
        return unsaved

    def compare(self, until: float | None = None) -> dict[str, Change]:
        """After a round: what it changed. A file changed later than `until` is the user's doing.

        All but the ignored files go on record, for undo.
        """
        before = self._last()
        if before is None:
            return {}
        workspace, skipped = Path(before.workspace), frozenset((*before.hidden, *before.skipped))
        # The ignore rules are those from before the round. By editing them it could otherwise keep a new file from
        # the judge, or have undo delete an ignored one as new.
        folders: list[str] = []
        passed_over: list[str] = []
        present = dict(_scan(workspace, skipped, passed_over, folders, lambda file: before.ignores.get(file, "")))
        changes, logs = {}, _own_output()
        for name in sorted(before.files.keys() | present.keys()):
            info = present.get(name) or lstat_within(workspace, name)
            stamp, _, version = before.files.get(name, "").partition("\t")
            if info and (stamp == _stamp(info) or (until and _changed_ns(info) > until * 1e9)):
                continue
            if info and any(os.path.samestat(info, log) for log in logs):
                continue
            after = (
                _unsaved(info) if info and version.startswith("unsaved") else self.version(f"{workspace}/{name}", info)
            )
            if after != version:
                changes[name] = Change(version, after)
        made = sorted({*folders} - {*before.folders})
        if changes or (made and self.changes(before.run)):  # an empty folder may stand where a file has to come back
            self._record(before.run, Changes(before.workspace, changes, made))
        return _ignored_changes(before, passed_over, until) | changes

    def fingerprint(self, workspace: Path, without: frozenset[str]) -> str:
        """A hash of the names and contents of the files that are not ignored. Writes nothing."""
        last, digest = self._last(), hashlib.sha256()
        known = last.files if last and last.workspace == str(workspace) else {}
        for name, info in _scan(workspace, without, [], [], gitignore.text_of):
            stamp, _, version = known.get(name, "").partition("\t")
            if stamp != _stamp(info) or version.startswith("unsaved"):
                version = self.version(os.path.join(workspace, name), info)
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
        return f"{self._blobs}{os.sep}{version.split()[1]}"

    def version(self, path: str | Path, info: os.stat_result | None, *, keep: bool | None = None) -> Version:
        """`keep` says whether to store the contents; None only identifies them."""
        try:
            if info and stat.S_ISLNK(info.st_mode):
                return f"link {os.readlink(path)}"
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
        version = f"file {hashlib.sha256(data).hexdigest()} {len(data)} {stat.S_IMODE(info.st_mode):o}"
        if keep and not self._has(version):
            with open(self.blob(version), "wb") as blob:
                blob.write(data)
        return version

    def _has(self, version: Version) -> bool:
        """Blobs are not synced, so a power cut can leave one short."""
        if not version.startswith("file "):
            return version.startswith("link ")
        stored = lstat(self.blob(version))
        return stored is not None and str(stored.st_size) == version.split()[2]

    def _last(self) -> Manifest | None:
        return self._manifest or files.load_hint(self._root / "manifest.json", Manifest)

    def _prune(self) -> None:
        assert self._manifest
        needed = {entry.split()[-3] for entry in self._manifest.files.values() if "\tfile " in entry}
        size = 0
        for age, run in enumerate(reversed(self.runs())):
            changes = self.changes(run)
            old = [c.before.split() for c in changes.files.values() if c.before.startswith("file ")] if changes else []
            size += sum(int(version[2]) for version in old)
            if age and (age >= KEEP_RUNS or size > KEEP_BYTES):
                (self._root / f"{run}.json").unlink()
                shutil.rmtree(self.removed(run), ignore_errors=True)
            else:
                needed.update(version[1] for version in old)
        for name in set(os.listdir(self._blobs)) - needed:
            (self._blobs / name).unlink()


def lstat(path: str | os.PathLike[str]) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def lstat_within(workspace: Path, name: str) -> os.stat_result | None:
    """A file that is only reached through a link is another file."""
    path = workspace / name
    return lstat(path) if os.path.realpath(path.parent) == str(path.parent) else None


def _ignored_changes(before: Manifest, now_ignored: list[str], until: float | None) -> dict[str, Change]:
    workspace, hidden, logs = Path(before.workspace), frozenset(before.hidden), _own_output()

    def in_round(path: str) -> bool:
        if not (info := lstat(path)) or not before.taken < _changed_ns(info) / 1e9 <= (until or math.inf):
            return False
        return not any(os.path.samestat(info, log) for log in logs)

    gone = [name for name in {*before.skipped} - {*now_ignored} if not lstat(workspace / name)]
    changes = {name: Change(_IGNORED, "") for name in sorted(gone) if ignored.is_work(name, hidden)}
    for top in now_ignored:
        changes |= dict.fromkeys(ignored.touched(workspace, top, hidden, in_round), Change(_IGNORED, _IGNORED))
    return changes


def _own_output() -> list[os.stat_result]:
    """After `loopcron run > run.log`, or under nohup, that file grows in every round, and not by the worker's doing."""
    found = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            found.append(os.fstat(descriptor))
    return [info for info in found if stat.S_ISREG(info.st_mode)]


def _changed_ns(info: os.stat_result) -> int:
    """On Windows, ctime is when the file was created."""
    return max(info.st_mtime_ns, info.st_ctime_ns) if sys.platform == "win32" else info.st_ctime_ns


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_ino}"


def _unsaved(info: os.stat_result) -> Version:
    return f"unsaved {info.st_size} {info.st_mtime_ns}"


def _scan(
    workspace: Path, without: frozenset[str], skipped: list[str], folders: list[str], read: Callable[[str], str]
) -> Iterator[tuple[str, os.stat_result]]:
    def enter(folder: str) -> bool:
        folders.append(folder)
        return folder not in without

    for name, entry in walk.files(workspace, enter=enter, skipped=skipped.append, read=read):
        if name not in without and (info := lstat(entry)):
            yield name, info
