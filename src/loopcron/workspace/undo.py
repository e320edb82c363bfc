"""Reverting what a run changed, without overwriting any later edit."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.workspace.undo_store import Change, Changes, UndoStore, lstat_within


class UndoStep(NamedTuple):
    path: str
    change: str
    state: Literal["revert", "reverted", "edited since", "not saved"]


def plan(store: UndoStore, changes: Changes) -> list[UndoStep]:
    return [_step(store, changes, name) for name in changes.files]


def apply(store: UndoStore, run: str, changes: Changes) -> list[UndoStep]:
    """Running it again after an interruption finishes the job."""
    workspace, done = Path(changes.workspace), {}
    # New files and folders go first, since one of them may stand where something else has to come back.
    for name in (name for name, change in changes.files.items() if not change.before):
        done[name] = _step(store, changes, name)
        if done[name].state == "revert":
            shutil.move(workspace / name, _place(store, run, name))
    for name in sorted(changes.folders, reverse=True):
        with contextlib.suppress(OSError):
            if lstat_within(workspace, name):
                (workspace / name).rmdir()
    for name in changes.files.keys() - done.keys():
        done[name] = _step(store, changes, name)
        if done[name].state != "revert":
            continue
        if changes.files[name].after.startswith("file "):  # it may hold an edit that the user made during the round
            shutil.copy(workspace / name, _place(store, run, name))
        if not _restore(store, workspace, name, changes.files[name]):
            done[name] = done[name]._replace(state="edited since")
    store.keep(run, changes._replace(undone=True))
    return sorted(step._replace(state="reverted") if step.state == "revert" else step for step in done.values())


def _place(store: UndoStore, run: str, name: str) -> Path:
    """Where the file that undo takes away is kept."""
    kept = store.removed(run) / name
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.unlink(missing_ok=True)
    return kept


def _step(store: UndoStore, changes: Changes, name: str) -> UndoStep:
    path, change = Path(changes.workspace, name), changes.files[name]
    now = store.version(path, lstat_within(Path(changes.workspace), name))
    if now == change.before:
        return UndoStep(name, change.verb, "reverted")
    if now != change.after:
        return UndoStep(name, change.verb, "edited since")
    return UndoStep(name, change.verb, "revert" if _intact(store, change.before) else "not saved")


def _intact(store: UndoStore, version: str) -> bool:
    if not version.startswith("file "):
        return not version.startswith("unsaved")
    blob = Path(store.blob(version))
    return blob.is_file() and hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name


def _restore(store: UndoStore, workspace: Path, name: str, change: Change) -> bool:
    path = workspace / name
    in_the_way = any(p.is_symlink() or p.is_file() for p in path.parents[: name.count("/")])
    if in_the_way or (path.is_dir() and not path.is_symlink()):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".loopcron-{os.urandom(6).hex()}")
    try:
        if change.before.startswith("link "):
            draft.symlink_to(change.before.removeprefix("link "))
        else:
            draft.touch(0o600)
            shutil.copyfile(store.blob(change.before), draft)
            draft.chmod(int(change.before.split()[3], 8))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return True
