"""How commands reach a loop whose state a remote backend keeps.

They read a copy of its state folder (`view`), and change small files by writing to such a copy (`steering`). A
command that needs the loop's lock or its workspace is run over there instead (`Remote.command`). For a local loop the
first two give its own folder, and nothing more is imported.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from loopcron.entry import Entry
from loopcron.state import entries, files, owner, snapshot
from loopcron.state.home import StateDir, private

if TYPE_CHECKING:
    from loopcron.backend import Holder, Remote

SHIPPED_FILE = "shipped.json"
"""A remote backend's record of what it was sent."""
_LAST = "remote"


class RemoteCopy(StateDir):
    """A remote loop's state folder, as it was when fetched."""

    holder: "Holder | None" = None

    def fill(self, contents: dict[str, bytes]) -> None:
        private(self.path)
        for name, data in contents.items():
            private((self / name).parent)
            files.replace(self / name, data, sync=False)

    def contents(self) -> dict[str, bytes]:
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in self.path.rglob("*.json")}


def entry_of(folder: StateDir) -> Entry | None:
    """The loop's entry if that is, or was, remote."""
    with contextlib.suppress(files.Damaged):
        if (entry := entries.load(folder)) and entry.place == "remote":
            return entry
    return None


def backend_of(entry: Entry) -> "Remote":
    from loopcron import backend

    return backend.find_remote(entry.backend, entry.scheduler)


@contextlib.contextmanager
def view(folder: StateDir, *, history: bool = False, logs_from: int = 0) -> Iterator[StateDir]:
    """The loop's state, to read. With `history`, that and all logs come too; with `logs_from`, only later logs."""
    with _current(folder, history=history, logs_from=logs_from) as copy:
        if copy:
            yield copy
        elif (entry := entry_of(folder)) and not _run_here_since(folder, entry):
            last = RemoteCopy(folder / _LAST, folder.id)
            yield last if last.path.is_dir() else folder
        else:
            yield folder


@contextlib.contextmanager
def steering(folder: StateDir, *, history: bool = False) -> Iterator[StateDir]:
    """The loop's state, to change without its lock. Only the files that were changed are sent back."""
    with _current(folder, history=history) as copy:
        if copy and (entry := entry_of(folder)):
            with sending_changes(copy, backend_of(entry)):
                yield copy
        else:
            yield folder


def live(folder: StateDir) -> Entry | None:
    """The loop's remote entry, unless that has ended, here or there."""
    with _current(folder) as copy:
        return entry_of(folder) if copy else None


@contextlib.contextmanager
def fetched(scheduler: "Remote", id: str, *, history: bool = False, logs_from: int = 0) -> Iterator[RemoteCopy]:
    import tempfile

    with tempfile.TemporaryDirectory(prefix="loopcron-") as scratch:
        copy = RemoteCopy(Path(scratch), id)
        copy.holder = scheduler.holder(id)  # first, so that a run that is seen to be over has left its outcome
        copy.fill(scheduler.fetch(id, history=history, logs_from=logs_from))
        yield copy


@contextlib.contextmanager
def sending_changes(copy: RemoteCopy, scheduler: "Remote") -> Iterator[None]:
    before = copy.contents()
    yield
    after = copy.contents()
    if changed := {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}:
        scheduler.send(copy.id, changed)


def carry(source: StateDir, target: StateDir) -> None:
    """What goes with a loop that changes place: its spend, which nothing may reset, and its pause.

    Nothing runs in either place meanwhile. Carrying twice is the same as once.
    """
    ours, theirs = snapshot.load(target), snapshot.load(source)
    if theirs.usd_total > ours.usd_total:  # each place began with the other's record, so the greater holds both
        ours.spend, ours.usd_total = theirs.spend, theirs.usd_total
        snapshot.save(target, ours)
    if (source / entries.PAUSE_FILE).exists():
        files.save(target / entries.PAUSE_FILE, entries.pause_of(source))
    else:
        (target / entries.PAUSE_FILE).unlink(missing_ok=True)


def take_back(folder: StateDir, entry: Entry, *, history: bool = True) -> Entry | None:
    """Keep the last of a remote entry's state here. Returns the record that it had there."""
    import shutil

    contents = backend_of(entry).fetch(folder.id, history=history)
    shutil.rmtree(folder / _LAST, ignore_errors=True)
    last = RemoteCopy(folder / _LAST, folder.id)
    last.fill(contents)
    there = None
    with contextlib.suppress(files.Damaged):  # that must not keep an entry from being removed
        there = entries.load(last)
        carry(last, folder)
    for name in (entries.FILE, entries.PAUSE_FILE, owner.FILE):
        (last / name).unlink(missing_ok=True)
    return there


def end(folder: StateDir, entry: Entry, why: str, now: float) -> None:
    """The scheduler comes first: it never reads this record, so it would go on spending while that said "ended"."""
    with entries.editing(folder):
        if not (current := entries.unless_replaced(folder, entry)):
            return
        backend_of(current).remove(current.id)
        if not current.ended:
            there = take_back(folder, current)
            ended = current._replace(ended=why, ended_at=now)
            if there and there.ended and there.created == current.created:
                ended = current._replace(ended=there.ended, ended_at=there.ended_at)
            entries.save(RemoteCopy(folder / _LAST, folder.id), ended)
            entries.save(folder, ended)
        entries.forget_keys(folder)


@contextlib.contextmanager
def _current(folder: StateDir, *, history: bool = False, logs_from: int = 0) -> Iterator[RemoteCopy | None]:
    """None unless the loop has a live remote entry. One that has ended itself is ended here too."""
    entry = entry_of(folder)
    if entry is None or entry.ended:
        yield None
        return
    with fetched(backend_of(entry), folder.id, history=history, logs_from=logs_from) as copy:
        there = files.load_hint(copy / entries.FILE, Entry)
        if there and there.ended and there.created == entry.created:
            end(folder, entry, there.ended, there.ended_at or entry.created)
            yield None
        else:
            entries.save(copy, entry)  # that one has the container's paths
            (copy / owner.FILE).unlink(missing_ok=True)
            yield copy


def _run_here_since(folder: StateDir, entry: Entry) -> bool:
    holder, last = owner.last(folder), snapshot.load(folder).last
    return any(began and began > entry.created for began in (holder and holder.since, last and last.started))
