"""The store of a loop whose files and state a remote backend keeps, and what such a backend must offer.

Commands read a copy of the loop's state folder, and change small files by writing to such a copy. A command that needs
the loop's lock or its workspace is run over there instead.
"""

import contextlib
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self, cast

from loopcron import backend
from loopcron.entry import Entry
from loopcron.errors import LoopBusy
from loopcron.loop import LoopConfig
from loopcron.state import entries, files, owner, snapshot
from loopcron.state.home import StateDir, private
from loopcron.state.store import LoopStore
from loopcron.util.log import debug, ignoring


class Holder(NamedTuple):
    """The run that has a remote loop's lock. It reads like a local `Owner` whose process cannot be seen."""

    name: str
    alive: bool
    pid: None = None
    hung: bool = False
    since: float = 0.0


class Pulled(NamedTuple):
    path: str
    change: Literal["added", "changed", "deleted", "kept", "skipped"]
    why: str | None = None


class Remote(backend.Backend, Protocol):
    def connect(self) -> None:
        """Fail soon if it cannot be reached. Afterwards `program` says which account was."""

    def describe(self, loop: LoopConfig, home: Path) -> list[tuple[str, str]]:
        """Labelled lines for `add`: what travels and what does not. Raises if the loop cannot."""

    def fetch(self, id: str, *, history: bool, logs_from: int = 0) -> dict[str, bytes]:
        """The loop's records by name; with `history`, that and all logs too; or else the logs from a run on."""

    def send(self, id: str, contents: Mapping[str, bytes | None]) -> None:
        """Replace files in that folder or, with None, delete them."""

    def keep_variables(self, folder: StateDir, values: Mapping[str, str]) -> None: ...

    def holder(self, id: str) -> Holder | None: ...

    def stop(self, id: str) -> Holder | None: ...

    def command(self, id: str, arguments: list[str], write: Callable[[str, bool], object]) -> int:
        """Run a loopcron command there, and return its exit status. `write` is told whether its text is stderr's."""

    def staleness(self, folder: StateDir, entry: Entry) -> str | None: ...

    def pull(self, folder: StateDir, loop: LoopConfig, *, dry_run: bool) -> list[Pulled]: ...


class RemoteCopy(StateDir):
    """A remote loop's state folder, as it was when fetched."""

    holder: Holder | None = None

    def fill(self, contents: dict[str, bytes]) -> None:
        private(self.path)
        for name, data in contents.items():
            private((self / name).parent)
            files.replace(self / name, data, sync=False)

    def contents(self) -> dict[str, bytes]:
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in self.path.rglob("*.json")}


class RemoteStore(LoopStore):
    """It also serves an entry that has ended, whose last state is kept here."""

    fires_here = False
    added_again = "Updated"

    def __init__(self, folder: StateDir, entry: Entry) -> None:
        super().__init__(folder, entry)
        self._last = RemoteCopy(folder / "remote", folder.id)
        self.variables_in += f", and a secret on {entry.backend}"
        self.install_notice = f"Deploying to {entry.backend}. Building a new image takes some minutes."
        self.removal_notice = f"Its files stay on {entry.backend}: `loopcron pull {entry.id}` brings them back."
        if not entry.ended:
            self.poll_interval = 3.0

    @property
    def scheduler(self) -> Remote:
        return cast(Remote, super().scheduler)

    @contextlib.contextmanager
    def view(self, *, history: bool = False, logs_from: int = 0) -> Iterator[StateDir]:
        with self._current(history=history, logs_from=logs_from) as copy:
            yield copy or self._after_ending()

    @contextlib.contextmanager
    def changing(self, *, history: bool = False) -> Iterator[StateDir]:
        with self._current(history=history) as copy:
            if copy:
                with sending_changes(copy, self.scheduler):
                    yield copy
            else:
                yield self.folder

    def refresh(self) -> Self | None:
        with self._current() as copy:
            return self if copy else None

    def keep_variables(self, values: Mapping[str, str]) -> None:
        self.scheduler.keep_variables(self.folder, values)
        super().keep_variables(values)

    def results(self) -> Remote:
        return self.scheduler

    def holder(self, state: StateDir) -> owner.Owner | Holder | None:
        return state.holder if isinstance(state, RemoteCopy) else super().holder(state)

    def stop(self) -> owner.Owner | Holder | None:
        return super().stop() if self.entry.ended else self.scheduler.stop(self.entry.id)

    def capture(self, arguments: list[str], environ: Mapping[str, str]) -> tuple[str, str]:
        out: list[str] = []
        err: list[str] = []
        self.scheduler.command(self.entry.id, arguments, lambda text, error: (err if error else out).append(text))
        return "".join(out), "".join(err)

    def held(self, ask: Callable[[str, str], backend.Held], *, insist: bool) -> backend.Held:
        """Asking is slow, so it is done for an ended entry only if the caller insists."""
        return set() if self.entry.ended and not insist else ask(self.entry.backend, self.entry.scheduler)

    def missing(self) -> None:
        return None

    def describe(self, loop: LoopConfig) -> list[tuple[str, str]]:
        return self.scheduler.describe(loop, self.folder.home)

    def staleness(self) -> str | None:
        return self.scheduler.staleness(self.folder, self.entry)

    def install(self, variables: Mapping[str, str], before: Entry | None) -> backend.Preflight | None:
        """It fails at once if the backend cannot be reached, or if this is not the account that has the entry."""
        name = self.entry.backend
        account = cast(Remote, backend.find(name, before.scheduler if before and before.backend == name else ""))
        account.connect()
        self.record = self.entry._replace(scheduler=account.program)
        return super().install(variables, before)

    def _end(self, ended: Entry) -> None:
        """The scheduler comes first: it never reads this record, so it would go on spending after that had ended."""
        self.scheduler.remove(ended.id)
        if not self.entry.ended:
            there = self._take_back()
            if there and there.ended and there.created == ended.created:
                ended = ended._replace(ended=there.ended, ended_at=there.ended_at)
            entries.save(self._last, ended)
            entries.save(self.folder, ended)
            self.record = ended
        entries.forget_keys(self.folder)

    def _require_idle(self) -> None:
        if holder := owner.current(self.folder):
            stop = shlex.join(["loopcron", "stop", self.entry.loop])
            raise LoopBusy(f"Process {holder.pid} is running this loop here. Add it afterwards, or `{stop}`.")

    def _take_back(self, *, history: bool = True) -> Entry | None:
        contents = self.scheduler.fetch(self.entry.id, history=history)
        shutil.rmtree(self._last.home, ignore_errors=True)
        self._last.fill(contents)
        there = None
        with ignoring(files.Damaged):  # that must not keep an entry from being removed
            there = entries.load(self._last)
            carry(self._last, self.folder)
        for name in (entries.FILE, entries.PAUSE_FILE, owner.FILE):
            (self._last / name).unlink(missing_ok=True)
        return there

    @contextlib.contextmanager
    def _current(self, *, history: bool = False, logs_from: int = 0) -> Iterator[RemoteCopy | None]:
        """None if the entry has ended. One that has ended itself over there is ended here too."""
        entry = self.entry
        if entry.ended:
            yield None
            return
        with fetched(self.scheduler, entry.id, history=history, logs_from=logs_from) as copy:
            there = files.load_hint(copy / entries.FILE, Entry)
            if there and there.ended and there.created == entry.created:
                debug("%s has ended itself on %s: %s", entry.id, entry.backend, there.ended)
                self.end(there.ended, there.ended_at or entry.created)
                yield None
            else:
                entries.save(copy, entry)  # that one has the container's paths
                (copy / owner.FILE).unlink(missing_ok=True)
                yield copy

    def _after_ending(self) -> StateDir:
        """The state that was taken back, until the loop has run on this machine."""
        holder = owner.last(self.folder)
        last = snapshot.load(self.folder).last
        latest_start = max(holder.since if holder else 0, last.started if last else 0)
        return self._last if self._last.path.is_dir() and latest_start <= self.entry.created else self.folder


@contextlib.contextmanager
def fetched(scheduler: Remote, id: str, *, history: bool = False, logs_from: int = 0) -> Iterator[RemoteCopy]:
    debug("fetching the state of %s from its backend", id)
    with tempfile.TemporaryDirectory(prefix="loopcron-") as scratch:
        copy = RemoteCopy(Path(scratch), id)
        copy.holder = scheduler.holder(id)  # first, so that a run that is seen to be over has left its outcome
        copy.fill(scheduler.fetch(id, history=history, logs_from=logs_from))
        yield copy


@contextlib.contextmanager
def sending_changes(copy: RemoteCopy, scheduler: Remote) -> Iterator[None]:
    """Only the files that were changed are sent back."""
    before = copy.contents()
    yield
    after = copy.contents()
    if changed := {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}:
        debug("sending %s of %s to its backend", sorted(changed), copy.id)
        scheduler.send(copy.id, changed)


def carry(source: StateDir, target: StateDir) -> None:
    """What goes with a loop that changes place: its spend, which nothing may reset, and its pause.

    Nothing runs in either place meanwhile. Carrying twice is the same as once.
    """
    ours = snapshot.load(target)
    theirs = snapshot.load(source)
    if theirs.usd_total > ours.usd_total:  # each place began with the other's record, so the greater holds both
        ours.spend = theirs.spend
        ours.usd_total = theirs.usd_total
        snapshot.save(target, ours)
    if (source / entries.PAUSE_FILE).exists():
        files.save(target / entries.PAUSE_FILE, entries.pause_of(source))
    else:
        (target / entries.PAUSE_FILE).unlink(missing_ok=True)
