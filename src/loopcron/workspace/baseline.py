"""All that workers have changed since the baseline: the workspace as the user last left or accepted it.

Only what changes during a round is recorded, so the user's own edits between runs are never part of it.
"""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.state.snapshot import Snapshot
from loopcron.util import log
from loopcron.workspace.diffs import FileChange, without_edit
from loopcron.workspace.manifest import (
    lstat_within,
)
from loopcron.workspace.undo_store import UndoStore
from loopcron.workspace.versions import (
    Change,
    SavedFile,
    Version,
    parse,
)

LARGEST_KEPT = 20_000_000
"""A larger file is known to have changed, but not how."""


class _WorkRecord(NamedTuple):
    since: int
    """The snapshot's `accepted_at`. A record with another value is over, so saving the snapshot is what ends it."""
    workspace: str
    files: dict[str, list[Change]]
    """Each file's changes, oldest first. Between two of them, the user edited it."""
    ignored: dict[str, Change]
    """The last change to each ignored file. A small one is in `files` too."""


class Baseline:
    def __init__(self, folder: StateDir, state: Snapshot) -> None:
        self._since = state.accepted_at
        self._first_run = state.attempt.first_run if state.has_new_work else None
        self._root = folder / "undo" / "baseline"
        self._undo = UndoStore(folder)

    def record(self, workspace: Path, changes: Mapping[str, Change]) -> None:
        """After a round. Recording the same round twice, as after a crash, is the same as once."""
        self._add(self._load(workspace), changes)

    def _add(self, record: _WorkRecord, changes: Mapping[str, Change]) -> None:
        workspace = Path(record.workspace)
        private(self._root)
        for name, change in changes.items():
            if change.ignored:
                record.ignored[name] = Change(*change)
            if change.by_name_only:
                record.files.pop(name, None)
                continue
            if not change.ignored:
                record.ignored.pop(name, None)
            self._keep(change.before, Path(self._undo.blob(change.before)) if _is_kept(change.before) else None)
            self._keep(change.after, workspace / name if _is_kept(change.after) else None)
            chain = record.files.setdefault(name, [])
            if chain and chain[-1].after in change:
                chain[-1] = Change(chain[-1].before, change.after)
            else:
                chain.append(Change(*change))
        files.save(self._root / "work.json", record)

    def accept(self, workspace: Path, names: Collection[str]) -> None:
        """A person has approved the changes to these files."""
        record = self._load(workspace)
        for name in names:
            record.files.pop(name, None)
            record.ignored.pop(name, None)
        self._add(record, {})

    def work(self, workspace: Path, *, with_later_edits: bool = False) -> list[FileChange]:
        """Each file as it is, and as it would be without the workers' changes. What was undone is left out.

        `with_later_edits` is for a person who approves the files as they are, whoever has edited them since.
        """
        record = self._load(workspace)
        found = (self._change(workspace, name, chain, with_later_edits) for name, chain in sorted(record.files.items()))
        work = [change._replace(ignored=change.name in record.ignored) for change in found if change]
        for name, change in sorted(record.ignored.items()):
            present = lstat_within(workspace, name) is not None
            if change.by_name_only and present == bool(change.after):
                work.append(FileChange(name, "wrote" if present else "deleted", None, None, ignored=True))
        return work

    def _change(self, workspace: Path, name: str, chain: list[Change], with_later_edits: bool) -> FileChange | None:
        path = workspace / name
        now = self._undo.version(path, lstat_within(workspace, name))
        after = path.read_bytes() if _is_kept(now) else None
        version, before = now, after
        for change in reversed(chain):
            if version == change.after or with_later_edits:
                version, before = change.before, self._kept(change.before)
            elif version not in (change.before, ""):  # the user has edited it since
                old, new = self._kept(change.before), self._kept(change.after)
                if before is not None and new is not None:
                    before = without_edit(before, old or b"", new)
                    version = "edited" if before or change.before else ""
        if version == now or (version == "edited" and before == after):
            return None
        return FileChange(name, Change(version, now).verb, before, after)

    def _keep(self, version: Version, source: Path | None) -> None:
        saved = parse(version)
        if source and isinstance(saved, SavedFile) and not (self._root / saved.digest).exists():
            with log.ignoring(FileNotFoundError):  # then the change is known without its contents
                data = source.read_bytes()
                if len(data) == saved.size:
                    files.replace(self._root / saved.digest, data, sync=False)

    def _kept(self, version: Version) -> bytes | None:
        saved = parse(version)
        if isinstance(saved, SavedFile) and (self._root / saved.digest).exists():
            data = (self._root / saved.digest).read_bytes()
            return data if len(data) == saved.size else None  # a power cut can leave one short
        return None

    def _load(self, workspace: Path) -> _WorkRecord:
        """If there is work but no record of it, as after an upgrade, one is made from what undo has saved."""
        record = files.load_hint(self._root / "work.json", _WorkRecord)
        if record and (record.since, record.workspace) == (self._since, str(workspace)):
            return record
        shutil.rmtree(self._root, ignore_errors=True)
        record = _WorkRecord(self._since, str(workspace), {}, {})
        for run in self._undo.runs() if self._first_run else ():
            changes = self._undo.changes(run)
            if int(run) >= int(self._first_run or 0) and changes and changes.workspace == record.workspace:
                self._add(record, self._undo.without_ignored(changes.files))
        return record


def _is_kept(version: Version) -> bool:
    saved = parse(version)
    return isinstance(saved, SavedFile) and saved.size <= LARGEST_KEPT
