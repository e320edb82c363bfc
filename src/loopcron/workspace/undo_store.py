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
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util import log, tree
from loopcron.util.paths import around, is_real, under
from loopcron.util.stop import Stop
from loopcron.util.tree import lstat
from loopcron.workspace import gitignore, ignored, in_use, listing, rebuildable, walk
from loopcron.workspace.drafts import Drafts
from loopcron.workspace.ignored import FileInfo, top_finder
from loopcron.workspace.listing import Listing

LARGEST_FILE = 200_000_000
MAX_BYTES = 5_000_000_000
KEEP_RUNS = 20
KEEP_BYTES = 1_000_000_000
_ON_DISK_AFTER = 120
_SMALL = 1_000_000
_LARGEST_SECRET = 20_000_000
_MOST_REPORTED = 3
_MOST_UNSAVED_NAMED = 20

Version = str
"""One state of a file, as it is stored and compared. Empty where there is no file. `parse` tells what it holds."""
_IGNORED = "ignored"
"""Stands for both versions of an ignored file of which only the name is reported."""
UNSAVED = "unsaved"
"""Begins the version of a file that is too large or cannot be read. It is all of it in a folder that is not saved."""
REBUILDABLE = "rebuildable"
"""A new file or whole folder that a tool can make again. Tools keep writing there, so its contents are not compared."""
LIVE = "live"
"""A file that another program had open for writing, so that the change may be that program's."""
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
        return version if stamp and stamp == saved_stamp and not version.startswith(UNSAVED) else ""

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
        return self.by_name_only

    @property
    def by_name_only(self) -> bool:
        return self.before == _IGNORED

    def describe(self, name: str) -> str:
        verb = "wrote" if self.by_name_only and self.after else self.verb
        return f"{verb} {name}{' (ignored)' if self.ignored else ''}"


class IgnoredChange(Change):
    """To a file that an ignore rule covers. It is stored as a plain Change."""

    @property
    def ignored(self) -> bool:
        return True


class Changes(NamedTuple):
    """What one run changed."""

    workspace: str
    files: dict[str, Change]
    folders: list[str]
    """Those that it made."""
    undone: bool = False


class _RoundRecord(NamedTuple):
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


class _Look(NamedTuple):
    """How the workspace differs from what was last known of it."""

    files: dict[str, os.stat_result | None]
    folders: list[str]
    rebuildable: list[str]
    """Both are new."""
    top_of: Callable[[str], str]
    """The ignored file or folder that a name belongs to."""


class UndoStore:
    def __init__(self, folder: StateDir) -> None:
        self._root = folder / "undo"
        self._blobs = f"{self._root / 'blobs'}{os.sep}"
        """Text, since joining a Path for every file is slow."""
        self._manifest: Manifest | None = None
        self._round: _RoundRecord | None = None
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

        add(_scan(workspace, hidden, manifest.skipped, manifest.folders, read))
        rest = ignored.sort_out(workspace, manifest.skipped, hidden, manifest.files, LARGEST_FILE)
        tracked = ignored.tracked(workspace, manifest.skipped, hidden)
        add(_existing(workspace, tracked))
        own = len(unsaved)
        add(file for file in rest.to_save if file[0] not in manifest.files)
        manifest.folders.extend(rest.folders)
        too_large = [*unsaved[:own], *(name for name in unsaved[own:] if not rebuildable.looks_built(name)), *rest.bulk]
        is_open = under(path for path in writable if workspace in path.parents)
        closed = [workspace / name for name in too_large if not is_open(workspace / name)]
        frozen = [part for path in closed for part in around(path, writable)[0]]
        inside = [path for path in (*sealed, *frozen) if workspace in path.parents] if sealed is not None else []
        shut = [path.relative_to(workspace).as_posix() for path in inside]
        names = listing.take(workspace, _outside((*rest.rebuildable, *rest.bulk), shut), hidden)
        start_up = _existing(workspace, filter(rebuildable.runs_at_start, names.files()))
        add((name, info) for name, info in start_up if info.st_size <= _SMALL and ignored.is_work(name, hidden))

        self._manifest = manifest._replace(taken=time.time(), written=written)
        live = sorted(in_use.names(workspace))
        self._round = _RoundRecord(
            self._manifest.taken, tracked, rest.rebuildable, rest.bulk, shut, live, {}, [], {}, []
        )
        self._secrets = {}
        self.lost = []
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
        look = self._look(before)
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
        progress = self._progress() or _RoundRecord(0.0, [], [], [], [], [], {}, [], {}, [])
        look = self._look(before)
        by_worker = _by_worker(until)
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
                new = _unsaved(info)
            else:
                new = (self._store if name in live else self.version)(f"{workspace}/{name}", info)
            progress.files[name] = f"{tree.settled_stamp(info, now)}\t{new}" if info else ""
            if new != old:
                changes[name] = Change(old, new)
            self._compared.update(saved.digest for saved in map(parse, (old, new)) if isinstance(saved, SavedFile))
        made = _outside(look.folders, progress.sealed)
        progress.folders.extend(look.folders)
        installed = _existing(workspace, _outside(look.rebuildable, progress.sealed))
        changes |= {name: Change("", REBUILDABLE) for name, info in installed if by_worker(info)}
        progress.rebuildable.extend(look.rebuildable)
        if last:
            changes |= self._unsaved_changes(before, progress, by_worker, made)
        secrets = self._changed_secrets(workspace)
        unsaved_top = top_finder((*progress.rebuildable, *progress.bulk))
        earlier = self.changes(before.run) if changes or made else None
        if changes or secrets or (made and earlier):  # an empty folder may stand in a file's place
            theirs = {name: Change(old, LIVE) for name, (old, new) in changes.items() if new and name in live}
            self._record(before.run, Changes(before.workspace, changes | theirs | secrets, made), unsaved_top)

        tracked = set(progress.tracked)

        def top_of(name: str) -> str:
            return "" if name in tracked else unsaved_top(name) or look.top_of(name)

        built = top_finder(progress.rebuildable)
        gone = [name for name, change in changes.items() if not change.after and top_of(name) and not built(name)]
        gone = [name for name in gone if not rebuildable.looks_built(name) and in_use.family(name)[0] == name]
        own = {name for name, change in earlier.files.items() if not change.before} if earlier else set()
        self.lost += [name for name in gone if name not in own]
        self.lost += [name for name, change in secrets.items() if not change.after]
        reported = self._reported(workspace, changes, top_of, live)
        _merge(progress.reported, {name: Change(*change) for name, change in reported.items()})
        progress.ignored.extend(name for name, change in reported.items() if change.ignored)
        self._round = progress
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

    def _look(self, before: Manifest) -> _Look:
        workspace = Path(before.workspace)
        progress = self._progress()
        known = before.files | (progress.files if progress else {})
        old_folders = {*before.folders, *(progress.folders if progress else ())}
        # The ignore rules are those from before the round. By editing them it could otherwise keep a new file from
        # the judge.
        folders: list[str] = []
        now_ignored: list[str] = []
        skipped = frozenset((*before.hidden, *before.skipped))
        present = dict(_scan(workspace, skipped, now_ignored, folders, lambda file: before.ignores.get(file, "")))
        tops = {*now_ignored, *before.skipped}
        built: list[str] = []

        def enter(folder: str) -> bool:
            is_built = folder not in old_folders and rebuildable.is_rebuildable(f"{workspace}/{folder}")
            (built if is_built else folders).append(folder)
            return not is_built

        if progress and progress.taken:
            unsaved = (*progress.rebuildable, *progress.bulk)
            without = frozenset((*before.hidden, *unsaved))
            for top in _outside(tops, unsaved):
                present.update(ignored.files_at(workspace, top, without, enter))
            is_listed = top_finder(unsaved)
            folders = [folder for folder in folders if not is_listed(folder)]
        present.update(_existing(workspace, known.keys() - present.keys()))
        old_stamps = {name: entry.partition("\t")[0] for name, entry in known.items() if entry}
        differing = {name: present.get(name) for name in sorted(tree.differing(old_stamps, tree.stamps(present)))}
        return _Look(differing, sorted({*folders} - old_folders - {*built}), built, top_finder(tops))

    def _unsaved_changes(
        self,
        before: Manifest,
        progress: _RoundRecord,
        by_worker: Callable[[os.stat_result], bool],
        made: list[str],
    ) -> dict[str, Change]:
        """In the folders that were not saved. Adds to `made`."""
        workspace = Path(before.workspace)
        hidden = frozenset(before.hidden)
        changes: dict[str, Change] = {}
        names = files.load_hint(self._root / "listing.json", Listing)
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
                    changes[name] = Change(UNSAVED, _unsaved(info) if info else "")
                elif top in progress.bulk:
                    added = ignored.files_at(workspace, name, hidden, enter)
                    changes |= {file: Change("", _unsaved(info)) for file, info in added if by_worker(info)}
                else:
                    changes[name] = Change("", REBUILDABLE)
        return {name: changes[name] for name in _outside(changes, progress.sealed)}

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
                reported[f"{top}/" if exists else top] = Change(_IGNORED, _IGNORED if exists else "")
            else:
                info = lstat_within(workspace, name)
                if change.after == REBUILDABLE and info and not stat.S_ISDIR(info.st_mode):
                    change = Change("", self.version(workspace / name, info))
                exact = name not in live and all(map(_is_small, change))
                slash = "/" if info and stat.S_ISDIR(info.st_mode) and not exact else ""
                reported[name + slash] = (
                    IgnoredChange(*change) if exact else Change(_IGNORED, change.after and _IGNORED)
                )
        return reported

    def _progress(self) -> _RoundRecord | None:
        last = self._last()
        if self._round is None and last:
            found = files.load_hint(self._root / "round.json", _RoundRecord)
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

    def fingerprint(self, workspace: Path, without: frozenset[str]) -> str:
        """A hash of the names and contents of the files that are not ignored. Writes nothing."""
        last = self._last_of(workspace)
        digest = hashlib.sha256()
        for name, info in _scan(workspace, without, [], [], gitignore.text_of):
            version = last.version_at(name, tree.stamp(info)) or self.version(os.path.join(workspace, name), info)
            digest.update(os.fsencode(f"{name}\0{version}\0"))
        return digest.hexdigest()

    def _record(self, run: str, new: Changes, unsaved_top: Callable[[str], str]) -> None:
        earlier = self.changes(run)
        earlier = earlier if earlier and earlier.workspace == new.workspace else Changes(new.workspace, {}, [])
        whole = top_finder(name for name, change in earlier.files.items() if change == ("", REBUILDABLE))
        merged = earlier.files
        _merge(merged, {name: change for name, change in new.files.items() if not whole(name)})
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
                shutil.rmtree(self.drafts(run), ignore_errors=True)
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


def _outside(names: Iterable[str], tops: Iterable[str]) -> list[str]:
    top_of = top_finder(tops)
    return [name for name in names if not top_of(name)]


def _merge(changes: dict[str, Change], later: Mapping[str, Change]) -> None:
    """If the user edited a file between two changes, the later one stands alone, so that undo restores that edit."""
    for name, change in later.items():
        continues = name in changes and (changes[name].after in change or change.before == UNSAVED)
        changes[name] = merged = Change(changes[name].before, change.after) if continues else change
        if merged.before == merged.after and not merged.by_name_only:
            del changes[name]


def _is_small(version: Version) -> bool:
    saved = parse(version)
    return saved.size <= _SMALL if isinstance(saved, SavedFile) else bool(saved or not version)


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
    return f"{UNSAVED} {info.st_size} {info.st_mtime_ns}"


def _scan(
    workspace: Path, without: frozenset[str], skipped: list[str], folders: list[str], read: Callable[[str], str]
) -> Iterator[tuple[str, os.stat_result]]:
    def enter(folder: str) -> bool:
        folders.append(folder)
        return folder not in without

    for name, entry in walk.files(workspace, enter=enter, skipped=skipped.append, read=read):
        if name not in without and (info := lstat(entry.path)):
            yield name, info
