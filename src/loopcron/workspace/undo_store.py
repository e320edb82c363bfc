"""Saving the workspace before a round, so that what the round changed can be shown and undone.

Contents are stored once, by hash, and a file whose size and times are unchanged is not read again.
"""

import hashlib
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util import tree
from loopcron.util.paths import around, under
from loopcron.util.stop import Stop
from loopcron.util.tree import lstat
from loopcron.workspace import gitignore, ignored, in_use, listing, rebuildable
from loopcron.workspace.drafts import Drafts
from loopcron.workspace.ignored import FileInfo, top_finder
from loopcron.workspace.listing import Listing
from loopcron.workspace.manifest import (
    Manifest,
    RoundRecord,
    existing,
    look_at,
    lstat_within,
    outside,
    scan_files,
    unsaved_changes,
    worker_may_have_changed,
)
from loopcron.workspace.versions import (
    LIVE,
    NAME_ONLY,
    REBUILDABLE,
    UNSAVED,
    Change,
    IgnoredChange,
    SavedFile,
    SavedLink,
    Version,
    merge,
    parse,
    unsaved_version,
)

__all__ = ["WRITTEN", "Change", "Changes", "UndoStore"]

LARGEST_FILE = 200_000_000
MAX_BYTES = 5_000_000_000
KEEP_RUNS = 20
KEEP_BYTES = 1_000_000_000
_ON_DISK_AFTER = 120
_SMALL = 1_000_000
_LARGEST_SECRET = 20_000_000
_MOST_REPORTED = 3
_MOST_UNSAVED_NAMED = 20


WRITTEN = Change(NAME_ONLY, NAME_ONLY)
"""To a file that is known by name only."""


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
        self._round: RoundRecord | None = None
        self._room = 0
        self._secrets: dict[str, tuple[Version, bytes]] = {}
        self._compared: set[str] = set()
        """The hashes in all changes that `compare` has found."""
        self.lost: list[str] = []
        """The ignored or hidden files that the round deleted, and that no tool can make again."""

    def save(
        self,
        run: str,
        workspace: Path,
        hidden: frozenset[str],
        stop: Stop,
        sealed: Collection[Path] | None = None,
        writable: Collection[Path] = (),
    ) -> list[Path]:
        """Before a round. Returns what has to be read-only, being too large to save and not named in `writable`.

        `sealed` is what else the worker's sandbox keeps read-only; None if it has no sandbox.
        """
        earlier = self._last_of(workspace)
        self._room = min(MAX_BYTES, shutil.disk_usage(private(Path(self._blobs))).free // 2)
        manifest = Manifest(run, str(workspace), files={}, hidden=list(hidden), skipped=[], folders=[], ignores={})
        now = time.time_ns()
        unsaved = []
        # Blobs are not synced. They are checked at each save, until one that comes well after the last was written.
        written = earlier.written if abs(time.time() - earlier.written) < _ON_DISK_AFTER else 0.0

        def read(file: str) -> str:
            if text := gitignore.text_of(file):
                manifest.ignores[file] = text
            return text

        def add(found: Iterable[FileInfo]) -> None:
            nonlocal written
            for name, info in found:
                stamp = tree.settled_stamp(info, now)
                version = earlier.version_at(name, stamp)
                if not version or (earlier.written and not self._has(parse(version))):
                    stop.check()
                    version = self._store(os.path.join(workspace, name), info)
                    if version.startswith(UNSAVED):
                        unsaved.append(name)
                    else:
                        written = time.time()
                manifest.files[name] = f"{stamp}\t{version}"

        add(scan_files(workspace, hidden, manifest.skipped, manifest.folders, read))
        rest = ignored.sort_out(workspace, manifest.skipped, hidden, manifest.files, LARGEST_FILE)
        tracked = ignored.tracked(workspace, manifest.skipped, hidden)
        add(existing(workspace, tracked))
        own = len(unsaved)
        add(file for file in rest.to_save if file[0] not in manifest.files)
        manifest.folders.extend(rest.folders)
        too_large = [*unsaved[:own], *(name for name in unsaved[own:] if not rebuildable.looks_built(name)), *rest.bulk]
        is_open = under(path for path in writable if workspace in path.parents)
        closed = [workspace / name for name in too_large if not is_open(workspace / name)]
        frozen = [part for path in closed for part in around(path, writable)[0]]
        inside = [path for path in (*sealed, *frozen) if workspace in path.parents] if sealed is not None else []
        shut = [path.relative_to(workspace).as_posix() for path in inside]
        names = listing.take(workspace, outside((*rest.rebuildable, *rest.bulk), shut), hidden)
        start_up = existing(workspace, filter(rebuildable.runs_at_start, names.files()))
        add((name, info) for name, info in start_up if info.st_size <= _SMALL and ignored.is_work(name, hidden))

        self._manifest = manifest._replace(taken=time.time(), written=written)
        live = sorted(in_use.names(workspace))
        self._round = RoundRecord(
            self._manifest.taken, tracked, rest.rebuildable, rest.bulk, shut, live, {}, [], {}, []
        )
        self._secrets = {}
        self.lost = []
        if names.folders:
            files.save(self._root / "listing.json", names._replace(taken=self._manifest.taken), sync=False)
        self.keep_progress()
        files.save(self._root / "manifest.json", self._manifest)
        self._prune(manifest.digests())
        return frozen

    def hold_secrets(self, workspace: Path, paths: Iterable[Path]) -> None:
        """For a worker that can reach hidden files. They stay in memory, and are stored only if it changes them."""
        for path in paths:
            info = lstat(path)
            if info and stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST_SECRET and os.access(path, os.R_OK):
                data = path.read_bytes()
                saved = SavedFile(hashlib.sha256(data).hexdigest(), len(data), stat.S_IMODE(info.st_mode))
                self._secrets[path.relative_to(workspace).as_posix()] = (str(saved), data)

    def save_edits(self) -> list[str]:
        """Before a step, if the worker has done nothing since `compare`: saves and names what others changed."""
        before, progress = self._last(), self._progress()
        assert before and progress
        look = look_at(before, progress)
        now = time.time_ns()
        for name, info in look.files.items():
            version = self._store(f"{before.workspace}/{name}", info) if info else ""
            progress.files[name] = f"{tree.settled_stamp(info, now)}\t{version}" if info else ""
        progress.folders.extend(look.folders)
        progress.rebuildable.extend(look.rebuildable)
        self.hold_secrets(Path(before.workspace), [Path(before.workspace, name) for name in self._secrets])
        return list(look.files)

    def compare(self, until: float | None = None, *, last: bool = True) -> dict[str, Change]:
        """What the worker changed since the save, or since the step before. It is recorded, for undo.

        A file changed later than `until` was changed by the user. Folders that were not saved are searched only in
        the `last` call of a round. Where an ignored folder has many changes, the result names just the folder.
        """
        before = self._last()
        if before is None:
            return {}
        workspace = Path(before.workspace)
        progress = self._progress() or RoundRecord(0.0, [], [], [], [], [], {}, [], {}, [])
        look = look_at(before, progress)
        by_worker = worker_may_have_changed(until)
        sealed = top_finder(progress.sealed)
        live = {*progress.live, *in_use.names(workspace)} if look.files else set()
        now = time.time_ns()
        changes = {}
        for name, info in look.files.items():
            old = progress.files.get(name, before.files.get(name, "")).partition("\t")[2]
            hard_link = old and info and info.st_nlink > 1  # its other name is a way round a read-only mount
            if (info and not by_worker(info)) or (sealed(name) and not hard_link):
                continue
            if info and old.startswith(UNSAVED):
                new = unsaved_version(info)
            else:
                new = (self._store if name in live else self.version)(f"{workspace}/{name}", info)
            progress.files[name] = f"{tree.settled_stamp(info, now)}\t{new}" if info else ""
            if new != old:
                changes[name] = Change(old, new)
            self._compared.update(saved.digest for saved in map(parse, (old, new)) if isinstance(saved, SavedFile))
        made = outside(look.folders, progress.sealed)
        progress.folders.extend(look.folders)
        installed = existing(workspace, outside(look.rebuildable, progress.sealed))
        changes |= {name: Change("", REBUILDABLE) for name, info in installed if by_worker(info)}
        progress.rebuildable.extend(look.rebuildable)
        if last:
            names = files.load_hint(self._root / "listing.json", Listing)
            changes |= unsaved_changes(names, before, progress, by_worker, made)
        secrets = self._changed_secrets(workspace)
        unsaved_top = top_finder((*progress.rebuildable, *progress.bulk))
        earlier = self.changes(before.run) if changes or made else None
        if changes or secrets or (made and earlier):  # an empty folder may stand in a file's place
            theirs = {name: Change(old, LIVE) for name, (old, new) in changes.items() if new and name in live}
            self._record(before.run, Changes(before.workspace, changes | theirs | secrets, made), unsaved_top)

        self._round = progress
        self.lost += [name for name, change in secrets.items() if not change.after]
        own = {name for name, change in earlier.files.items() if not change.before} if earlier else set()
        tracked = set(progress.tracked)

        def top_of(name: str) -> str:
            return "" if name in tracked else unsaved_top(name) or look.top_of(name)

        gone = [name for name, change in changes.items() if not change.after and top_of(name) and name not in own]
        self.lost += filter(_is_precious, outside(gone, progress.rebuildable))
        reported = self._reported(workspace, changes, top_of, live)
        merge(progress.reported, {name: Change(*change) for name, change in reported.items()})
        progress.ignored.extend(name for name, change in reported.items() if change.ignored)
        return reported

    def keep_progress(self) -> None:
        """After a crash, `compare` goes on from here."""
        files.save(self._root / "round.json", self._round)

    def round_changes(self) -> dict[str, Change]:
        """All that `compare` has reported of this round."""
        if self._round is None:
            return {}
        covered = set(self._round.ignored)
        reported = self._round.reported.items()
        return {name: IgnoredChange(*change) if name in covered else change for name, change in reported}

    def without_ignored(self, changes: Mapping[str, Change]) -> dict[str, Change]:
        """Going by the last save."""
        last, progress = self._last(), self._progress()
        if not (last and progress):
            return dict(changes)
        left_out = top_finder((*last.skipped, *last.hidden))
        return {name: change for name, change in changes.items() if name in progress.tracked or not left_out(name)}

    def _changed_secrets(self, workspace: Path) -> dict[str, Change]:
        changes = {}
        for name, (old, data) in list(self._secrets.items()):
            new = self.version(workspace / name, lstat_within(workspace, name))
            if new != old:
                Path(self.blob(old)).write_bytes(data)
                changes[name] = Change(old, new)
                del self._secrets[name]
                self.hold_secrets(workspace, [workspace / name])
        return changes

    def _reported(
        self, workspace: Path, changes: dict[str, Change], top_of: Callable[[str], str], live: set[str]
    ) -> dict[str, Change]:
        """The changes as the judge is told of them. Of an ignored file, only a small one's versions are given."""
        counts = Counter(map(top_of, changes))
        reported: dict[str, Change] = {}
        for name, change in changes.items():
            top = top_of(name)
            if not top:
                reported[name] = change
            elif counts[top] > _MOST_REPORTED:
                exists = os.path.lexists(workspace / top)
                reported[f"{top}/" if exists else top] = Change(NAME_ONLY, NAME_ONLY if exists else "")
            else:
                info = lstat_within(workspace, name)
                if change.after == REBUILDABLE and info and not stat.S_ISDIR(info.st_mode):
                    change = Change("", self.version(workspace / name, info))
                exact = name not in live and all(map(_is_small, change))
                slash = "/" if info and stat.S_ISDIR(info.st_mode) and not exact else ""
                reported[name + slash] = (
                    IgnoredChange(*change) if exact else Change(NAME_ONLY, change.after and NAME_ONLY)
                )
        return reported

    def _progress(self) -> RoundRecord | None:
        last = self._last()
        if self._round is None and last:
            found = files.load_hint(self._root / "round.json", RoundRecord)
            self._round = found if found and found.taken == last.taken else None
        return self._round

    def _store(self, path: str, info: os.stat_result | None) -> Version:
        version = self.version(path, info, keep=bool(info and info.st_size <= self._room))
        if info and not version.startswith(UNSAVED):
            self._room -= info.st_size
        return version

    def last_workspace(self) -> Path | None:
        """The one that was last saved."""
        last = self._last()
        return Path(last.workspace) if last else None

    def last_saved_at(self) -> float | None:
        last = self._last()
        return last.taken if last else None

    def fingerprint(self, workspace: Path, without: frozenset[str]) -> str:
        """A hash of the names and contents of the files that are not ignored. Writes nothing."""
        last = self._last_of(workspace)
        digest = hashlib.sha256()
        for name, info in scan_files(workspace, without, [], [], gitignore.text_of):
            version = last.version_at(name, tree.stamp(info)) or self.version(os.path.join(workspace, name), info)
            digest.update(os.fsencode(f"{name}\0{version}\0"))
        return digest.hexdigest()

    def _record(self, run: str, new: Changes, unsaved_top: Callable[[str], str]) -> None:
        earlier = self.changes(run)
        earlier = earlier if earlier and earlier.workspace == new.workspace else Changes(new.workspace, {}, [])
        whole = top_finder(name for name, change in earlier.files.items() if change == ("", REBUILDABLE))
        merged = earlier.files
        merge(merged, {name: change for name, change in new.files.items() if not whole(name)})
        beyond_undo = {name: unsaved_top(name) for name, change in merged.items() if change.before == UNSAVED}
        counts = Counter(beyond_undo.values())
        for name, top in beyond_undo.items():
            if top and counts[top] > _MOST_UNSAVED_NAMED:
                del merged[name]
                merged[f"{top}/"] = Change(UNSAVED, REBUILDABLE)
        self.keep(run, Changes(new.workspace, merged, sorted({*earlier.folders, *new.folders})))

    def keep(self, run: str, changes: Changes) -> None:
        files.save(self._root / f"{run}.json", changes)

    def removed(self, run: str) -> Path:
        """Where undo puts the files that it takes away or replaces. Some of that may be the user's."""
        return self._root / "removed" / run

    def drafts(self, run: str) -> Path:
        """Where the contents are kept that files had only for a while during that run."""
        return self._root / "drafts" / run

    def keep_drafts(self, drafts: Drafts) -> None:
        """Those that are no worker's finished step, and that undo does not restore anyway."""
        last = self._last()
        assert last
        if drafts.keep(self.drafts(last.run), self._compared) and not self.changes(last.run):
            self.keep(last.run, Changes(last.workspace, {}, []))  # so that they go when the run's record does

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
                return unsaved_version(info)
            with open(path, "rb", buffering=0) as file:
                data = file.readall()
        except FileNotFoundError:
            return ""
        except PermissionError:
            return unsaved_version(info) if info else ""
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
                shutil.rmtree(self.drafts(run), ignore_errors=True)
            else:
                needed.update(saved.digest for saved in old)
        for name in set(os.listdir(self._blobs)) - needed:
            os.unlink(self._blobs + name)


def _is_precious(name: str) -> bool:
    """SQLite deletes the files beside a database by itself."""
    return not rebuildable.looks_built(name) and in_use.family(name)[0] == name


def _is_small(version: Version) -> bool:
    saved = parse(version)
    return saved.size <= _SMALL if isinstance(saved, SavedFile) else bool(saved or not version)
