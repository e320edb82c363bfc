"""Sending the user's edits and bringing results back. Neither overwrites what the other side has changed."""

import hashlib
import os
import shutil
import time
from pathlib import Path, PurePath
from typing import NamedTuple

from modal.types import FileEntry, FileEntryType

from loopcron.engine.protection import others_files
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.state.home import StateDir, private
from loopcron.state.remote import Pulled
from loopcron.workspace import guard, walk
from loopcron.workspace.patterns import Patterns
from loopcron.workspace.scan import WorkspaceScan
from loopcron_backends.modal import layout, manifest
from loopcron_backends.modal.manifest import Common, FileManifest
from loopcron_backends.modal.service import Disk, in_parallel

_SETTLED = 600
"""The Volume's times are in whole seconds and by another clock, so only old ones show that a file is unchanged."""


class Upload(NamedTuple):
    changes: dict[Path, bool]
    """Each file to send, or with False to delete."""
    emptied: list[str]
    """Folders on the Volume that hold no file, and stand where one is sent. No upload replaces a folder."""
    conflicts: list[Path]
    common: dict[str, Common]
    """What both sides will have afterwards."""

    def send(self, disk: Disk) -> None:
        disk.delete(layout.on_volume(path) for path, sent in self.changes.items() if not sent)
        disk.delete(self.emptied, folders=True)
        disk.write({layout.on_volume(path): path for path, sent in self.changes.items() if sent})


def plan(disk: Disk, loop: LoopConfig, sending: FileManifest, known: dict[str, Common]) -> Upload:
    there, folders = _contents(disk)
    common = dict(known) if layout.on_volume(loop.path) in there else {}  # or else the Volume was emptied
    stamps = {str(path): manifest.stamp(path) for path in sending.files}
    hashes = {name: manifest.hash_of(Path(name), common.get(name)) for name in stamps}
    secret = set(sending.left.get("secret", ()))
    for name in common.keys() - hashes.keys():
        if manifest.is_gone(name) or not secret.isdisjoint((Path(name), *Path(name).parents)):
            hashes[name] = None
    edited = [name for name, hash in hashes.items() if name not in common or hash != common[name].hash]
    asked = dict.fromkeys((*edited, *map(str, sending.own)))
    theirs = in_parallel(lambda name: _hash_there(disk, there, Path(name), common.get(name)), asked)
    changes = {}
    conflicts = []
    for name, their_hash in theirs.items():
        path = Path(name)
        hash = hashes[name]
        if their_hash not in (hash, None, common[name].hash if name in common else None) and path not in sending.own:
            conflicts.append(path)
            continue
        if their_hash != hash:
            changes[path] = hash is not None
        if hash:
            common[name] = Common(hash, stamps[name])
        else:
            common.pop(name, None)
    wanted = {layout.on_volume(path): sent for path, sent in changes.items()}
    staying = [name for name in there if wanted.get(name, True)]
    in_the_way = filter(wanted.get, folders)
    emptied = [folder for folder in in_the_way if not any(name.startswith(f"{folder}/") for name in staying)]
    return Upload(changes, emptied, conflicts, common)


def _contents(disk: Disk) -> tuple[dict[str, FileEntry], set[str]]:
    """The user's files and links on the Volume, and their folders."""
    listing = disk.listing(layout.FILES, recursive=True)
    folders = {name for name, entry in listing.items() if entry.type == FileEntryType.DIRECTORY}
    return {name: entry for name, entry in listing.items() if name not in folders}, folders


def _hash_there(disk: Disk, there: dict[str, FileEntry], path: Path, known: Common | None) -> str | None:
    entry = there.get(layout.on_volume(path))
    if entry is None or entry.type != FileEntryType.FILE:
        return "not a file" if entry else None
    if known and known.there and known.there == _stamp(entry):
        return known.hash
    return _hash(disk.read(layout.on_volume(path)))


def _hash(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _stamp(entry: FileEntry) -> str:
    return f"{entry.size}:{entry.mtime}" if time.time() - entry.mtime > _SETTLED else ""


class Pull:
    """What is on the Volume was written by a worker, so its names are trusted no more than its contents."""

    def __init__(self, disk: Disk, loop: LoopConfig, folder: StateDir, made: list[str], *, dry_run: bool) -> None:
        """`made` are the scripts that checks name but that are the worker's own work."""
        self._disk = disk
        self._loop = loop
        self._folder = folder
        self._dry_run = dry_run
        self._record = manifest.shipped(folder)
        self._scan = WorkspaceScan(loop, folder.home)
        self._aside = folder / "pulled" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        own = [path for path in guard.own_files(loop) if layout.in_container(path) not in made]
        guarded = [*own, *others_files(folder), *guard.installation()]
        self._guarded = {path for path in guarded if path.exists() and not loop.workspace.is_relative_to(path)}
        self._protect = Patterns(loop.protect)
        self._deleted: set[Path] = set()

    def run(self) -> list[Pulled]:
        workspace = self._loop.workspace
        top = layout.on_volume(workspace)
        listing, _ = _contents(self._disk)
        if layout.on_volume(self._loop.path) not in listing:
            raise LoopcronError(
                f"Modal has no files for {self._loop.path}. It was never added there, or its Volume was deleted."
            )
        there = {name.removeprefix(f"{top}/"): entry for name, entry in listing.items() if name.startswith(f"{top}/")}
        environments = tuple(name.removesuffix("pyvenv.cfg") for name in there if name.endswith("/pyvenv.cfg"))
        known = [Path(name) for name in self._record.files if Path(name).is_relative_to(workspace)]
        names = {*there, *(path.relative_to(workspace).as_posix() for path in known)}
        wanted = [name for name in sorted(names) if not name.startswith(environments) and not _generated(name)]
        try:
            # What was deleted goes first, since it may stand where a folder has to come.
            done = [self._bring(name, None) for name in wanted if name not in there]
            done += in_parallel(lambda name: self._bring(name, there[name]), filter(there.get, wanted)).values()
        finally:
            if not self._dry_run:
                manifest.save(self._folder, self._record)
        return sorted(filter(None, done))

    def _bring(self, name: str, entry: FileEntry | None) -> Pulled | None:
        path = self._loop.workspace / name
        common = self._record.files
        if PurePath(name).anchor or ".." in PurePath(name).parts or PurePath(name).as_posix() != name:
            return Pulled(name, "skipped", "its name cannot be used here")
        if entry and entry.type != FileEntryType.FILE:
            return Pulled(name, "skipped", "it is a link")
        known = common.get(str(path))
        if entry and known and known.there and known.there == _stamp(entry):
            return None
        data = self._disk.read(layout.on_volume(path)) if entry else None
        theirs = _hash(data)
        ours = manifest.hash_of(path, known)
        result = None
        if theirs not in (ours, known and known.hash):
            why = self._why_not(name)
            if why and not known:
                return self._set_aside(name, data, why)  # and it stays Modal's alone
            why = why or ("it was edited here too" if ours != (known and known.hash) else None)
            result = self._set_aside(name, data, why) if why else self._replace(name, data)
        if theirs and entry:
            # After a conflict too: the user has now been given that version, so the next `add` sends theirs.
            here = known.here if known and known.hash == theirs else ""
            common[str(path)] = Common(theirs, here, _stamp(entry))
        else:
            common.pop(str(path), None)
        return result

    def _why_not(self, name: str) -> str | None:
        path = self._loop.workspace / name
        inner = [parent for parent in path.parents[: name.count("/")] if parent not in self._deleted]
        if path.is_symlink() or path.is_dir() or any(parent.is_symlink() or parent.is_file() for parent in inner):
            return "something else stands in its place"
        if self._scan.hides(path):
            return "it may hold secrets"
        return "it is protected" if self._protect(name) or not self._guarded.isdisjoint((path, *path.parents)) else None

    def _set_aside(self, name: str, data: bytes | None, why: str) -> Pulled:
        if data is None:
            return Pulled(name, "kept", f"{why}; it was deleted on Modal")
        if self._dry_run:
            return Pulled(name, "kept", why)
        copy = self._aside / "modal" / name
        (private(copy.parent) / copy.name).write_bytes(data)
        return Pulled(name, "kept", f"{why}; Modal's version is {copy}")

    def _replace(self, name: str, data: bytes | None) -> Pulled:
        path = self._loop.workspace / name
        existed = path.exists()
        if data is None:
            self._deleted.add(path)
        if not self._dry_run:
            if existed:
                shutil.copy2(path, private((self._aside / "before" / name).parent))
            if data is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_name(f".loopcron-{os.urandom(6).hex()}")
                # The Volume does not tell a file's mode.
                draft.touch(0o777 if data.startswith(b"#!") else 0o666)
                draft.write_bytes(data)
                if existed:
                    shutil.copymode(path, draft)
                os.replace(draft, path)
        if data is None:
            return Pulled(name, "deleted")
        return Pulled(name, "changed" if existed else "added")


def _generated(name: str) -> bool:
    """git's own files count too: a hook among them would run on this machine."""
    return any(part.lower().rstrip(". ") in (".git", "git~1") or part in walk.GENERATED for part in name.split("/"))
