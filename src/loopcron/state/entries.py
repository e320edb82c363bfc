"""What is kept for an entry: its record, its variables, and whether it is paused."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from loopcron.entry import Entry, Pause
from loopcron.errors import LoopcronError
from loopcron.state import files
from loopcron.state.home import StateDir, private

FILE = "entry.json"
ENV_FILE = "env.json"
PAUSE_FILE = "pause.json"
TARGETS_FILE = "targets.json"
"""Where alerts go. An address may hold a secret."""
LOGINS = "apprise"
"""A folder for what alert services keep between messages, such as a login or a token that is renewed."""
_LOCK_TIMEOUT = 300


class _Kept(NamedTuple):
    variables: dict[str, str]


@contextlib.contextmanager
def editing(folder: StateDir) -> Iterator[None]:
    """Entries, and the schedulers that hold them, are changed by one process at a time."""
    from loopcron.state.lock import locked

    limit = time.monotonic() + _LOCK_TIMEOUT

    def wait() -> None:
        if time.monotonic() > limit:
            raise LoopcronError("Another loopcron command has been changing entries for five minutes. End it first.")
        time.sleep(0.02)

    with locked(folder.locks / "entries", wait):
        yield


def load(folder: StateDir) -> Entry | None:
    try:
        return files.load(folder / FILE, Entry, "")
    except files.Damaged as problem:
        advice = f"`loopcron remove {folder.id}` sets it aside; then add the entry again."
        raise files.Damaged(str(problem), advice) from None


def live(folder: StateDir) -> Entry | None:
    entry = load(folder)
    return entry if entry and not entry.ended else None


def unless_replaced(folder: StateDir, entry: Entry) -> Entry | None:
    """The record of `entry` as it is now."""
    current = load(folder)
    return current if current and current.created == entry.created else None


def require_here(folder: StateDir) -> None:
    """A loop has one lock and one budget, so it never runs both here and with a remote backend."""
    with contextlib.suppress(files.Damaged):
        if (entry := live(folder)) and entry.place == "remote":
            raise LoopcronError(
                f"{entry.loop} is scheduled on {entry.backend}, which keeps its lock and counts its spend. Run it "
                f"there with `loopcron run {entry.id}`, or take it back with `loopcron remove {entry.id}`."
            )


def save(folder: StateDir, entry: Entry) -> None:
    private(folder.path)
    files.save(folder / FILE, entry)


def variables(folder: StateDir) -> dict[str, str] | None:
    kept = files.load(folder / ENV_FILE, _Kept, "Run the same `loopcron add` again.")
    return kept.variables if kept else None


def keep_variables(folder: StateDir, values: Mapping[str, str]) -> None:
    private(folder.path)
    files.save(folder / ENV_FILE, _Kept(dict(values)))


def forget_variables(folder: StateDir) -> None:
    for name in (ENV_FILE, ENV_FILE + files.DRAFT):
        (folder / name).unlink(missing_ok=True)


def forget_keys(folder: StateDir) -> None:
    import shutil

    forget_variables(folder)
    (folder / TARGETS_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder / LOGINS, ignore_errors=True)


def pause_of(folder: StateDir) -> Pause:
    return files.load(folder / PAUSE_FILE, Pause, "`loopcron resume` replaces it.") or Pause()


def set_pause(folder: StateDir, pause: Pause) -> None:
    with editing(folder):
        private(folder.path)
        files.save(folder / PAUSE_FILE, pause)
