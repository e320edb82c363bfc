"""The one way in which commands reach a loop's state and its entry, wherever those are kept."""

import contextlib
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, cast

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.outcomes import Explanation
from loopcron.state import entries, files, owner
from loopcron.state.home import StateDir
from loopcron.util.times import duration

if TYPE_CHECKING:
    from loopcron.backend import Backend, Held, Preflight
    from loopcron.loop import LoopConfig
    from loopcron.state.remote import Holder, Remote, RemoteStore

SHIPPED_FILE = "shipped.json"
"""A remote backend's record of what it was sent."""
_ANSWER_WITHIN = 180


def store_of(folder: StateDir, entry: Entry | None = None) -> "LoopStore":
    """The store for `entry`, or else for the entry that the loop has on record, if any."""
    entry = entry or files.load_hint(folder / entries.FILE, Entry)
    if entry and entry.place == "remote":
        from loopcron.state.remote import RemoteStore

        return RemoteStore(folder, entry)
    return LoopStore(folder, entry)


class LoopStore:
    """A loop that lives on this machine. `RemoteStore` overrides what differs for one that a backend keeps."""

    fires_here = True
    """Its firings have this machine's programs, variables and state folder."""
    poll_interval = 0.1
    """Seconds between views, for a command that follows a run."""

    # What `add` and `remove` say of it
    added_again = "Kept"
    variables_in = "a private file"
    install_notice = ""
    removal_notice = ""

    def __init__(self, folder: StateDir, record: Entry | None) -> None:
        self.folder = folder
        self.record = record

    @property
    def entry(self) -> Entry:
        """The record, for a loop that is known to have one."""
        assert self.record
        return self.record

    @property
    def scheduler(self) -> "Backend":
        from loopcron import backend

        return backend.find(self.entry.backend, self.entry.scheduler)

    # Its state

    def view(self, *, history: bool = False, logs_from: int = 0) -> AbstractContextManager[StateDir]:
        """Its state, to read. With `history`, that and all logs come too; with `logs_from`, only later logs."""
        return nullcontext(self.folder)

    def changing(self, *, history: bool = False) -> AbstractContextManager[StateDir]:
        """Its state, for changes to small files that do not need the loop's lock."""
        return nullcontext(self.folder)

    def refresh(self) -> "RemoteStore | None":
        """Record it if the entry has ended itself. Returns where to send commands that cannot run on this machine."""
        return None

    def keep_variables(self, values: Mapping[str, str]) -> None:
        entries.keep_variables(self.folder, values)

    def results(self) -> "Remote | None":
        """The backend to `pull` from. A Modal Volume outlasts its entry, and even the entry's record."""
        from loopcron import backend

        never_sent = entries.load(self.folder) and not (self.folder / SHIPPED_FILE).exists()
        return None if never_sent else cast("Remote", backend.find("modal"))

    # Its runs

    def holder(self, state: StateDir) -> "owner.Owner | Holder | None":
        """The run that has the loop's lock according to a view, or that crashed while it had it."""
        return owner.last(state)

    def running(self, state: StateDir) -> "owner.Owner | Holder | None":
        holder = self.holder(state)
        return holder if holder and holder.alive else None

    def stop(self) -> "owner.Owner | Holder | None":
        """End the run that is going on, and return it."""
        return owner.end(self.folder)

    def firing_command(self) -> list[str] | None:
        """What a scheduler on this machine runs for the entry. None if there is no such scheduler."""
        return self.record.command if self.record and self.record.place == "local" else None

    def capture(self, arguments: list[str], environ: Mapping[str, str]) -> tuple[str, str]:
        """The stdout and stderr of a loopcron command, started as a firing is. `environ` is for a local one."""
        import subprocess

        try:
            done = subprocess.run(
                [*self.entry.command[:4], *arguments],
                env={**environ, "LOOPCRON_HOME": str(self.folder.home)},
                cwd=os.sep,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_ANSWER_WITHIN,
            )
        except subprocess.TimeoutExpired:
            raise LoopcronError(f"{self.entry.command[0]} gave no answer in {duration(_ANSWER_WITHIN)}.") from None
        return done.stdout, done.stderr

    # Its entry

    def held(self, ask: Callable[[str, str], "Held"], *, insist: bool) -> "Held":
        """The ids that its scheduler holds. `ask` takes a backend and its program."""
        return ask(self.entry.backend, "")

    def missing(self) -> Explanation | None:
        """A file that its firings need, and that is gone."""
        entry = self.entry
        if not os.path.exists(entry.loop):
            advice = f"Then `loopcron remove {entry.id}`"
            return Explanation(f"{entry.loop} is gone. If it moved, add it there.", advice)
        if not os.path.exists(entry.command[0]):
            return Explanation(f"{entry.command[0]}, which its firings run, is gone.", "`loopcron doctor --fix`")
        return None

    def describe(self, loop: "LoopConfig") -> list[tuple[str, str]]:
        """Labelled lines for `add` on where the loop will run. Raises if it cannot run there."""
        return []

    def staleness(self) -> str | None:
        """How the files that its firings use differ from those here."""
        return None

    def install(self, variables: Mapping[str, str], before: Entry | None) -> "Preflight | None":
        """Put the entry in place of `before`, or change nothing. The caller holds `entries.editing`.

        The record goes first and the scheduler last, so that repeating a killed `add` finishes it.
        """
        folder = self.folder
        old = store_of(folder, before) if before else LoopStore(folder, None)
        moving = before is not None and before.backend != self.entry.backend
        scheduler = self.scheduler
        with contextlib.ExitStack() as undo:
            undo.callback(_restore, folder, folder.path.is_dir(), entries.load(folder), entries.variables(folder))
            entries.keep_variables(folder, variables)
            # If its remote app has gone, the new one starts from the spend and the pause that are recorded here.
            old._take_back(history=False)
            if old.fires_here or not moving:  # until it has left a remote backend, nothing may run here
                entries.save(folder, self.entry)
            self._require_idle()
            tried = scheduler.install(self.entry)
            if moving:
                undo.callback(scheduler.remove, folder.id)
                old.scheduler.remove(folder.id)
                old._take_back()
                entries.save(folder, self.entry)
            undo.pop_all()
        return tried

    def end(self, why: str, now: float) -> None:
        """End the entry, unless it has been replaced. The loop's state stays; its keys do not."""
        with entries.editing(self.folder):
            if current := entries.unless_replaced(self.folder, self.entry):
                self.record = current
                self._end(current._replace(ended=why, ended_at=now))

    def _end(self, ended: Entry) -> None:
        """The scheduler comes last, as that may kill us. If we die sooner, its next wake finishes the job."""
        if not self.entry.ended:
            entries.save(self.folder, ended)
        entries.forget_keys(self.folder)
        if ended.place == "local":  # a container removes its entry itself, once all is committed
            self.scheduler.remove(ended.id)

    def _require_idle(self) -> None:
        """Raise if a run that is going on could overlap with the entry's firings. Here they share its lock."""

    def _take_back(self, *, history: bool = True) -> Entry | None:
        """Keep here the last of any state that is kept elsewhere. Returns the record that the entry had there."""


def _restore(folder: StateDir, existed: bool, entry: Entry | None, kept: Mapping[str, str] | None) -> None:
    import shutil

    from loopcron.util.log import ignoring

    with ignoring(OSError):  # the first error is the one to report
        entries.forget_variables(folder)
        if kept is not None:
            entries.keep_variables(folder, kept)
        if entry:
            entries.save(folder, entry)
        else:
            (folder / entries.FILE).unlink(missing_ok=True)
        if not existed and not (folder / "lock").exists():  # a run may have begun meanwhile
            shutil.rmtree(folder.path)
