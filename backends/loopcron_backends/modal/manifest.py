"""Which of the user's files travel, and the record of what was last the same on both sides."""

import hashlib
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from loopcron import config
from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.state.store import SHIPPED_FILE
from loopcron.util import tree
from loopcron.util.text import encodable, some
from loopcron.workspace import scripts, walk
from loopcron.workspace.scan import WorkspaceScan
from loopcron_backends.modal import layout


class FileManifest(NamedTuple):
    files: list[Path]
    own: set[Path]
    """The loop file and its prompt files. For them this machine's version always counts."""
    left: dict[str, list[Path]]
    """What does not travel, by the reason."""


class Common(NamedTuple):
    """A file as both sides last had it."""

    hash: str
    here: str = ""
    there: str = ""
    """Its stamp on each side, so that it need not be read to know that it is unchanged."""


class Shipped(NamedTuple):
    workspace: str
    files: dict[str, Common]
    variables: list[str]


def shipped(folder: StateDir) -> Shipped:
    """Without the record, any file that differs counts as edited on both sides, so nothing is overwritten."""
    return files.load_hint(folder / SHIPPED_FILE, Shipped) or Shipped("", {}, [])


def save(folder: StateDir, record: Shipped) -> None:
    files.save(folder / SHIPPED_FILE, record)


def stamp(path: Path) -> str:
    return tree.settled_stamp(path.stat(), time.time_ns())


def hash_of(path: Path, known: Common | None = None) -> str | None:
    if not path.is_file():
        return None
    if known and known.here and known.here == stamp(path):
        return known.hash
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of(loop: LoopConfig, home: Path) -> FileManifest:
    workspace = loop.workspace
    hidden = WorkspaceScan(loop, home).hidden_names()
    skipped: list[str] = []
    travelling: list[Path] = []
    odd: list[Path] = []
    for name, entry in walk.files(workspace, enter=lambda folder: folder not in hidden, skipped=skipped.append):
        if name not in hidden:
            plain = entry.is_file(follow_symlinks=False) and encodable(name) == name
            (travelling if plain else odd).append(workspace / name)
    own = {Path(os.path.normpath(path)) for path in (loop.path, *loop.defining_files)}
    named = [path for path in _scripts_beside(loop) if path.is_file()]
    travelling += [path for path in named if not path.is_relative_to(workspace)]
    left = {
        "secret": [workspace / name for name in sorted(hidden) if not name.startswith("../")],
        "ignored": [workspace / name for name in skipped if name not in hidden],
        "links and special files": odd,
        "outside the workspace": [p for p in (*loop.readable, *loop.writable) if not p.is_relative_to(workspace)],
    }
    sent = {*travelling, *own}
    left = {why: [path for path in paths if path not in sent] for why, paths in left.items()}
    return FileManifest(sorted(sent), own, {why: paths for why, paths in left.items() if paths})


def _scripts_beside(loop: LoopConfig) -> list[Path]:
    """Moves the loop as the container will have it. That shows which paths are relative, and so go with it."""
    if not loop.path.exists():
        return []  # `add --goal` has yet to write it
    with tempfile.TemporaryDirectory(prefix="loopcron-") as scratch:
        root = Path(scratch).resolve()
        (root / layout.on_volume(loop.workspace)).mkdir(parents=True)
        for path in (loop.path, *loop.defining_files):
            moved = root / layout.on_volume(Path(os.path.normpath(path)))
            moved.parent.mkdir(parents=True, exist_ok=True)
            moved.write_bytes(path.read_bytes())
        try:
            there = config.load(root / layout.on_volume(loop.path))
        except LoopcronError:
            return []  # it reads other files as it loads, so only the preflight in the container can tell
        for path in (there.workspace, *there.defining_files):
            if not path.is_relative_to(root):
                raise LoopcronError(
                    f"{loop.path} names {path} by a path that holds only on this machine. For Modal, write it "
                    "relative to the loop file."
                )
        movable = {path.relative_to(root).as_posix() for path in scripts.named_by(there) if path.is_relative_to(root)}
    return [path for path in scripts.named_by(loop) if layout.on_volume(path) in movable]


def staleness(folder: StateDir, entry: Entry) -> str | None:
    try:
        loop = config.load(Path(entry.loop))
        edited = _edited(loop, folder)
    except (LoopcronError, OSError) as problem:
        return f"{entry.backend} runs the loop as it was added, but here: {problem}"
    listed = some(os.path.relpath(path, loop.workspace) for path in edited)
    return f"{entry.backend} lacks your edits to {listed}. Run the same `loopcron add` again." if edited else None


def _edited(loop: LoopConfig, folder: StateDir) -> list[Path]:
    """The files that `add` would now send or delete."""
    known = shipped(folder).files
    changed = []
    for path in of(loop, folder.home).files:
        common = known.get(str(path))
        if not common or hash_of(path, common) != common.hash:
            changed.append(path)
    return [*changed, *map(Path, filter(is_gone, known))]


def is_gone(name: str) -> bool:
    """Whether a file that was sent has been deleted here, or has made way for a folder."""
    return not os.path.islink(name) and not os.path.isfile(name)


def names(paths: list[Path], loop: LoopConfig, limit: int = 5) -> str:
    return some((str(p.relative_to(loop.workspace) if p.is_relative_to(loop.workspace) else p) for p in paths), limit)
