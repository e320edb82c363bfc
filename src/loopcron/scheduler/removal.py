"""Ending an entry. The loop's state stays; its keys, copies and caches do not."""

import contextlib
import os

from loopcron import backend, sandbox
from loopcron.entry import Entry
from loopcron.errors import LoopBusy
from loopcron.state import entries, lock
from loopcron.state.files import Damaged
from loopcron.state.home import StateDir
from loopcron.state.store import store_of


def end(folder: StateDir, entry: Entry, why: str, now: float) -> None:
    store_of(folder, entry).end(why, now)


def remove(folder: StateDir, now: float) -> None:
    """Also for an id that only a scheduler knows, or whose record is damaged."""
    try:
        entry = entries.load(folder)
    except Damaged:
        os.replace(folder / entries.FILE, folder / f"entry.damaged-{now:.3f}.json")
        entry = None
    if entry:
        end(folder, entry, "removed", now)
    with entries.editing(folder):
        if entry and entries.live(folder):
            return  # added again meanwhile
        entries.forget_keys(folder)
        # An `add` that was killed while it changed backends leaves the id in both.
        for name in backend.holding(folder.id, folder.home, remote=entry is None):
            backend.find(name).remove(folder.id)
    _free_space(folder)


def forget(folder: StateDir, now: float) -> None:
    """End the record alone, for a scheduler that is gone for good."""
    with entries.editing(folder):
        if entry := entries.live(folder):
            entries.save(folder, entry._replace(ended="forgotten", ended_at=now))
        entries.forget_keys(folder)
    _free_space(folder)


def _free_space(folder: StateDir) -> None:
    """A run that is still going keeps its copies and caches."""

    def refuse() -> None:
        raise LoopBusy("The loop is running.")

    if (folder / "sandbox").exists():
        with contextlib.suppress(LoopBusy), lock.locked(folder / "lock", refuse):
            sandbox.free_space(folder)
