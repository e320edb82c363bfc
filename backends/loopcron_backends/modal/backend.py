"""Modal as the user's machine sees it."""

import contextlib
import os
import queue
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from pathlib import Path

import modal
from modal.exception import NotFoundError
from modal.types import FileEntryType

from loopcron.backend import Preflight
from loopcron.entry import Entry
from loopcron.errors import LoopBusy, LoopcronError
from loopcron.loop import LoopConfig
from loopcron.state import files, remote, snapshot
from loopcron.state.home import StateDir, id_of
from loopcron.state.remote import Holder, Pulled
from loopcron.util.log import debug, ignoring
from loopcron.util.times import duration
from loopcron_backends.modal import app, layout, service
from loopcron_backends.modal.lease import Lease
from loopcron_backends.modal.service import Disk

_STOP_WITHIN = 40.0


class Backend:
    """`program` is the Modal environment. In any other, the entry would seem to be gone while it went on spending."""

    def __init__(self, program: str = "") -> None:
        self.program = program

    def connect(self) -> None:
        with service.explained():
            current = service.connect()
        if self.program not in ("", current):
            raise LoopcronError(
                f"The entry is in the Modal environment {self.program}, but this shell's settings lead to {current}. "
                "Set MODAL_PROFILE and MODAL_ENVIRONMENT as they were for `add`."
            )
        self.program = current

    @contextlib.contextmanager
    def _online(self) -> Iterator[None]:
        self.connect()
        with service.explained():
            yield

    def clock(self, zone: tzinfo) -> tzinfo:
        return zone

    def render(self, entry: Entry) -> str:
        return (
            f"Modal app, Volume, Secret and Dict: {layout.name_for(entry.id)}\n"
            f'modal.Cron("{app.cron_of(entry)}", timezone="{entry.timezone}")'
        )

    def warnings(self, entry: Entry) -> list[str]:
        return []

    def describe(self, loop: LoopConfig, home: Path) -> list[tuple[str, str]]:
        from loopcron_backends.modal import describing

        return describing.describe(loop, home)

    def install(self, entry: Entry) -> Preflight:
        from loopcron_backends.modal import deploying

        with self._online():
            return deploying.install(self, entry)

    def keep_variables(self, folder: StateDir, values: Mapping[str, str]) -> None:
        from loopcron_backends.modal import deploying

        with self._online():
            deploying.keep_variables(folder, values)

    def remove(self, id: str) -> None:
        with self._online():
            with ignoring(LoopcronError):  # stopping the app ends it anyway
                self.stop(id)  # so that a run commits its work first
            service.dismantle(id)

    def installed(self, home: Path) -> set[str]:
        with self._online():
            listed = modal.Environment.from_context().apps.list()
            apps = {each.name: each for each in listed if each.name and each.name.startswith(layout.PREFIX)}
            homes = service.in_parallel(lambda name: apps[name].get_tags().get(app.HOME_TAG), apps)
        return {name.removeprefix(layout.PREFIX) for name in apps if homes[name] == id_of(home)}

    def fetch(self, id: str, *, history: bool, logs_from: int = 0) -> dict[str, bytes]:
        def wanted(name: str) -> bool:
            if log := re.fullmatch(r"runs/([0-9]+)\.[\w.]+", name):
                return int(log[1]) >= logs_from
            return bool(re.fullmatch(r"(\w+/)?\w[\w.-]*", name)) and (history or name.endswith(".json"))

        # What is saved for undo is large, and is used only over there.
        top = layout.state_of(id)
        wanted_folders = {top: True, f"{top}/runs": history or logs_from, f"{top}/evidence": history}
        names = []
        with self._online():
            disk = Disk(id)
            for folder in filter(wanted_folders.get, wanted_folders):
                listing = disk.listing(folder, recursive=False).items()
                names += [path.removeprefix(f"{top}/") for path, each in listing if each.type == FileEntryType.FILE]
            contents = service.in_parallel(lambda name: disk.read(f"{top}/{name}"), filter(wanted, names))
        return {name: data for name, data in contents.items() if data is not None}

    def send(self, id: str, contents: Mapping[str, bytes | None]) -> None:
        top = layout.state_of(id)
        with self._online():
            disk = Disk(id)
            disk.delete(f"{top}/{name}" for name, data in contents.items() if data is None)
            disk.write({f"{top}/{name}": data for name, data in contents.items() if data is not None})

    def holder(self, id: str) -> Holder | None:
        with self._online():
            try:
                return Lease(id, create=False).holder()
            except NotFoundError:
                return None

    def stop(self, id: str) -> Holder | None:
        holder = self.holder(id)
        if not (holder and holder.alive):
            return None
        with self._online(), contextlib.suppress(NotFoundError):  # it ended its entry meanwhile
            if not Lease(id, create=False).ask_to_stop(_STOP_WITHIN):
                raise LoopcronError(
                    f"The run on Modal did not stop in {duration(_STOP_WITHIN)}. `modal container list` shows its "
                    "container, and `modal container stop` ends it."
                )
        return holder

    def command(self, id: str, arguments: list[str], write: Callable[[str, bool], object]) -> int:
        token = os.urandom(8).hex()
        debug("running `loopcron %s` on Modal for %s", arguments[0], id)
        with self._online(), modal.Queue.ephemeral() as replies:
            call = modal.Function.from_name(layout.name_for(id), "command").spawn(arguments, token, replies.object_id)
            try:
                for kind, value in _replies(replies, call):
                    if kind == "exit":
                        return int(value)
                    if kind not in ("out", "err"):
                        raise (LoopBusy if kind == "busy" else LoopcronError)(str(value))
                    write(str(value), kind == "err")
            except KeyboardInterrupt:
                holder = self.holder(id)
                if holder and holder.name == token:
                    self.stop(id)
                call.cancel()
                raise
        raise LoopcronError(
            f"The command ended on Modal without an answer. See `modal app logs {layout.name_for(id)}`."
        )

    def staleness(self, folder: StateDir, entry: Entry) -> str | None:
        from loopcron_backends.modal import manifest

        return manifest.staleness(folder, entry)

    def pull(self, folder: StateDir, loop: LoopConfig, *, dry_run: bool) -> list[Pulled]:
        from loopcron_backends.modal import manifest, sync

        sent = manifest.shipped(folder).workspace
        if sent not in ("", str(loop.workspace)):
            raise LoopcronError(f"On Modal the loop works in {sent}. Set `workspace` back to that, and pull again.")
        with self._online(), remote.fetched(self, folder.id) as copy:
            state = files.load_hint(copy / snapshot.FILE, snapshot.Snapshot) or snapshot.Snapshot()
            return sync.Pull(Disk(folder.id), loop, folder, state.made, dry_run=dry_run).run()


def _replies(replies: modal.Queue, call: "modal.FunctionCall[None]") -> Iterator[tuple[str, str]]:
    over = False
    while True:
        try:
            yield from replies.get_many(100, timeout=1)
        except queue.Empty:
            if over:
                return
            try:
                call.get(timeout=0)
            except TimeoutError:
                continue
            except Exception:
                pass  # if it said why, that is in the Queue
            over = True
