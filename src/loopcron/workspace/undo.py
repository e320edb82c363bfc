"""Reverting what a run changed, without overwriting any later edit."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.sandbox.box import remove_tree
from loopcron.util import log
from loopcron.workspace import in_use
from loopcron.workspace.manifest import (
    lstat_within,
)
from loopcron.workspace.undo_store import Changes, UndoStore
from loopcron.workspace.versions import (
    LIVE,
    REBUILDABLE,
    UNSAVED,
    SavedFile,
    SavedLink,
    Version,
    parse,
)

_EARLIER = ".before"
"""Ends the name of the saved copy of a file that undo could not replace."""


class UndoStep(NamedTuple):
    path: str
    change: str
    state: Literal["revert", "reverted", "edited since", "not saved", "in use"]


def plan(store: UndoStore, changes: Changes) -> list[UndoStep]:
    workspace = Path(changes.workspace)
    steps = {name: _step(store, changes, name) for name in changes.files}
    pending = [name for name, step in steps.items() if step.state == "revert"]
    busy = in_use.names(workspace) if pending else set()
    busy |= {folder.as_posix() for name in busy for folder in Path(name).parents}
    for name in pending:
        if name in busy and lstat_within(workspace, name):
            steps[name] = steps[name]._replace(state="in use")
    for name in pending:
        # The files of a database go back together or not at all.
        main, *beside = in_use.family(name)
        kept = [steps[file].state for file in (main, *beside) if file in steps]
        kept = [state for state in kept if state not in ("revert", "reverted")]
        unknown = (workspace / file for file in beside if file not in steps and not file.endswith("-shm"))
        if kept:
            steps[name] = steps[name]._replace(state=kept[0])
        elif any(os.path.isfile(path) and os.path.getsize(path) for path in unknown):
            steps[name] = steps[name]._replace(state="in use")
    return list(steps.values())


def apply(store: UndoStore, run: str, changes: Changes) -> list[UndoStep]:
    """Running it again after an interruption finishes the job."""
    workspace = Path(changes.workspace)
    planned = {step.path: step for step in plan(store, changes)}
    done = {}
    for name, step in planned.items():
        before = changes.files[name].before
        if step.state == "in use" and isinstance(parse(before), SavedFile) and _intact(store, before):
            shutil.copyfile(store.blob(before), _backup_path(store, run, name + _EARLIER))
        if step.state != "revert":
            done[name] = step
    # New files and folders go first, since one of them may stand where something else has to come back.
    for name in (name for name, change in changes.files.items() if not change.before and name not in done):
        done[name] = _step(store, changes, name)
        if done[name].state == "revert":
            shutil.move(workspace / name, _backup_path(store, run, name))
    for name in sorted(changes.folders, reverse=True):
        with log.ignoring(OSError):
            if lstat_within(workspace, name):
                (workspace / name).rmdir()
    for name in changes.files.keys() - done.keys():
        done[name] = _step(store, changes, name)
        if done[name].state != "revert":
            continue
        if isinstance(parse(changes.files[name].after), SavedFile):  # the user may have edited it during the round
            shutil.copy(workspace / name, _backup_path(store, run, name))
        elif changes.files[name].after == REBUILDABLE:
            shutil.move(workspace / name, _backup_path(store, run, name))
        if not _restore(store, workspace, name, changes.files[name].before):
            done[name] = done[name]._replace(state="edited since")
    store.keep(run, changes._replace(undone=True))
    return sorted(step._replace(state="reverted") if step.state == "revert" else step for step in done.values())


def _backup_path(store: UndoStore, run: str, name: str) -> Path:
    """Where the file that undo takes away is kept."""
    kept = store.removed(run) / name
    kept.parent.mkdir(parents=True, exist_ok=True)
    if kept.is_dir() and not kept.is_symlink():
        remove_tree(kept)
    kept.unlink(missing_ok=True)
    return kept


def _step(store: UndoStore, changes: Changes, name: str) -> UndoStep:
    change = changes.files[name]
    path = Path(changes.workspace, name)
    info = lstat_within(Path(changes.workspace), name)
    if change.before == UNSAVED:
        return UndoStep(name, change.verb, "not saved")
    now = REBUILDABLE if change.after == REBUILDABLE and info else store.version(path, info)
    if now == change.before:
        return UndoStep(name, change.verb, "reverted")
    if change.after == LIVE:
        return UndoStep(name, change.verb, "in use")
    if change.after not in (now, store.version(path, info, keep=False)):
        return UndoStep(name, change.verb, "edited since")
    return UndoStep(name, change.verb, "revert" if _intact(store, change.before) else "not saved")


def _intact(store: UndoStore, version: Version) -> bool:
    saved = parse(version)
    if not isinstance(saved, SavedFile):
        return saved is not None or not version
    blob = Path(store.blob(version))
    return blob.is_file() and hashlib.sha256(blob.read_bytes()).hexdigest() == saved.digest


def _restore(store: UndoStore, workspace: Path, name: str, version: Version) -> bool:
    path = workspace / name
    in_the_way = any(p.is_symlink() or p.is_file() for p in path.parents[: name.count("/")])
    if in_the_way or (path.is_dir() and not path.is_symlink()):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".loopcron-{os.urandom(6).hex()}")
    try:
        match parse(version):
            case SavedLink(target):
                draft.symlink_to(target)
            case SavedFile(mode=mode):
                draft.touch(0o600)
                shutil.copyfile(store.blob(version), draft)
                draft.chmod(mode)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return True
