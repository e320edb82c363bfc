"""`add` on Modal. A new entry that fails at any step is taken down again."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import modal

from loopcron import config
from loopcron.alerts import FLAGS
from loopcron.backend import Preflight
from loopcron.entry import Entry
from loopcron.errors import Blocked, LoopBusy, LoopcronError
from loopcron.events import Checked
from loopcron.loop import LoopConfig
from loopcron.scheduler import schedule
from loopcron.state import entries, remote
from loopcron.state.home import StateDir, private
from loopcron.util.log import debug, ignoring
from loopcron.util.text import encodable, one_line
from loopcron.util.times import zone_named
from loopcron_backends.modal import app, layout, manifest, service, sync
from loopcron_backends.modal.lease import Lease
from loopcron_backends.modal.service import Disk

_START_WITHIN = 300.0


def install(scheduler: remote.Remote, entry: Entry) -> Preflight:
    """The entry's record is sent last. Until it is there, a wake finds nothing to do."""
    folder = StateDir(Path(entry.command[-1]), entry.id)
    loop = config.load(Path(entry.loop))
    name = layout.name_for(entry.id)
    values = entries.variables(folder) or {}
    with contextlib.ExitStack() as undo:
        disk = Disk(entry.id)
        first = service.app_of(entry.id) is None
        if not disk.exists():
            modal.Volume.objects.create(name, allow_existing=True)
            undo.callback(_quietly, lambda: modal.Volume.objects.delete(name, allow_missing=True))
            disk = Disk(entry.id)
        elif first:
            disk.delete([f"{layout.state_of(entry.id)}/{entries.FILE}"])
        if first:
            undo.callback(_quietly, lambda: service.dismantle(entry.id))
        modal.Secret.objects.create(name, _secret(values, []), allow_existing=True)
        warnings = _deploy(entry, disk, folder, loop)
        keep_variables(folder, values)
        try:
            tried = _preflight(entry, loop)
        except Blocked as problem:
            if first:
                raise
            tried = Preflight([], [f"It is updated, but its firings will fail. {problem}"])
        with remote.fetched(scheduler, entry.id) as copy, remote.sending_changes(copy, scheduler):
            if first:  # so no container is running, and the snapshot is ours to write
                remote.carry(folder, copy)
            entries.save(copy, entry._replace(loop=layout.in_container(Path(entry.loop)), place="host"))
        # No firing can raise the flag from over there, so it stays up, and commands ask Modal now and then.
        (private(folder.home / FLAGS) / entry.id).touch(0o600)
        undo.pop_all()
    return tried._replace(warnings=[*warnings, *tried.warnings])


def _deploy(entry: Entry, disk: Disk, folder: StateDir, loop: LoopConfig) -> list[str]:
    """The app and then the files, once it is known that they can be sent. Returns warnings."""
    record = manifest.shipped(folder)
    sending = manifest.of(loop, folder.home)
    with contextlib.ExitStack() as held:
        try:
            lease = held.enter_context(Lease(folder.id).take("add"))
        except LoopBusy:
            lease = None
        delivery = sync.plan(disk, loop, sending, record.files)
        others = [path for path in delivery.changes if path not in sending.own]
        if others and not lease:
            raise LoopBusy(
                f"Modal is running this loop, and its worker could overwrite {manifest.names(others, loop)}. "
                "Add it again when that run is over, or end it with `loopcron stop`."
            )
        debug("deploying %s to Modal, with %d changed files", entry.id, len(delivery.changes))
        # The client sends Modal the current repository's author, branch and origin, whose address may hold a token.
        with contextlib.chdir(loop.path.anchor):
            app.build(entry, loop, folder.home).deploy()
        if lease:
            lease.confirm()
        delivery.send(disk)
    manifest.save(folder, record._replace(workspace=str(loop.workspace), files=delivery.common))
    if not delivery.conflicts:
        return []
    return [
        f"Not sent, having changed on Modal too: {manifest.names(delivery.conflicts, loop)}. "
        f"`loopcron pull {folder.id}` gives you that version; after that, `add` sends yours."
    ]


def _preflight(entry: Entry, loop: LoopConfig) -> Preflight:
    zone = zone_named(entry.timezone)
    assert zone
    due = next(schedule.parse(entry.schedule).times(time.time(), zone))
    checks = sum(check.timeout or loop.limits.timeout for stage in loop.stages for check in stage.checks)
    try:
        function = modal.Function.from_name(layout.name_for(entry.id), "preflight")
        call = function.spawn(layout.in_container(loop.path), entry.timezone, due)
        try:
            answer = call.get(_START_WITHIN + checks)
        except (TimeoutError, KeyboardInterrupt):
            call.cancel()  # Modal would start a container that crashes again and again
            raise
    except (modal.Error, TimeoutError) as problem:
        why = one_line(str(problem)) or "no container answered"
        fix = f"`loopcron run --entry {entry.id} --now` tries a whole firing"
        return Preflight([], [f"The sandbox and the checks could not be tried on Modal ({why}). {fix}."])
    except Exception as problem:  # whatever the function raised
        raise Blocked(f"loopcron failed in its container on Modal: {problem!r}. See to [modal] pip.") from None
    if "problem" in answer:
        raise Blocked(f"On Modal: {answer['problem']} (There, programs are installed by [modal] apt and pip.)")
    tried = answer["rehearsal"]
    return Preflight([Checked(**check) for check in tried["checks"]], [f"On Modal: {w}" for w in tried["warnings"]])


def keep_variables(folder: StateDir, values: Mapping[str, str]) -> None:
    record = manifest.shipped(folder)
    modal.Secret.from_name(layout.name_for(folder.id)).update(_secret(values, record.variables))
    manifest.save(folder, record._replace(variables=sorted(values)))


def _secret(values: Mapping[str, str], earlier: list[str]) -> dict[str, str]:
    for name, value in values.items():
        if encodable(value) != value:
            raise LoopcronError(f"The value of {name} is not UTF-8, so a Modal Secret cannot hold it. Set it anew.")
    return {**dict.fromkeys(earlier, ""), **values, layout.KEPT_VARIABLE: " ".join(values)}


def _quietly(action: Callable[[], None]) -> None:
    """While undoing a failed `add`, the first error is the one to report."""
    with ignoring(LoopcronError), service.explained():
        action()
