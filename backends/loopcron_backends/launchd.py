"""A launchd agent in the user's graphical session."""

import contextlib
import os
import sys
import time
from datetime import tzinfo
from pathlib import Path

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.state.home import StateDir
from loopcron.util.times import machine_zone
from loopcron_backends import _control

EXIT_TIMEOUT = 20
"""Seconds between launchd's SIGTERM and its SIGKILL."""
_IN_PROGRESS = 36
_BOOTSTRAP_TRIES = 4
_PROTECTED = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage", "/Volumes")


class Backend:
    def __init__(self, program: str = "") -> None:
        self.program = _control.locate("launchctl", program, "Use macOS")
        self._folder = Path.home() / "Library/LaunchAgents"
        self._domain = "gui/"
        if sys.platform != "win32":
            self._domain += str(os.getuid())

    def clock(self, zone: tzinfo) -> tzinfo:
        return machine_zone()

    def render(self, entry: Entry) -> str:
        """It holds no more of the schedule than the wakes, since any change to it means ending a running firing."""
        import plistlib

        _control.refuse_paths(entry, "launchd")
        log = str(StateDir(Path(entry.command[-1]), entry.id) / "firings.log")
        agent = {
            "Label": _label(entry.id),
            "ProgramArguments": entry.command,
            "StartCalendarInterval": [{"Minute": minute} for minute in entry.wakes],
            "StandardOutPath": log,
            "StandardErrorPath": log,
            "ExitTimeOut": EXIT_TIMEOUT,
        }
        return plistlib.dumps(agent, sort_keys=False).decode()

    def install(self, entry: Entry) -> None:
        plist = self.render(entry).encode()
        self._require_session()
        # `disable` outlives the plist, and a reboot.
        _control.must(self.program, "enable", self._target(entry.id))
        before = _control.read(self._path(entry.id))
        if before == plist and self._loaded(entry.id):
            return
        try:
            self._swap(entry.id, plist)
        except BaseException:
            with contextlib.suppress(LoopcronError, OSError):
                _control.write(self._path(entry.id), before)
                self._swap(entry.id, before)
            raise

    def remove(self, id: str) -> None:
        """A job that boots itself out dies in that call, so nothing may come after it."""
        self._path(id).unlink(missing_ok=True)
        self._boot_out(id)

    def installed(self, home: Path) -> set[str]:
        paths = self._folder.glob(f"{_label('*')}.plist")
        ids = {path.stem.rpartition(".")[2] for path in paths if _arguments(path)[-2:] == ["--home", str(home)]}
        loaded = set(filter(self._loaded, ids))
        if loaded != ids:
            self._require_session()
        return loaded

    def warnings(self, entry: Entry) -> list[str]:
        found = _privacy_warnings(entry)
        try:
            self._require_session()
        except LoopcronError as problem:
            found.append(str(problem))
        return found

    def _swap(self, id: str, plist: bytes | None) -> None:
        """The old job goes before the file changes, so that a loaded job is always the one that its file describes."""
        self._boot_out(id)
        limit = time.monotonic() + EXIT_TIMEOUT + 10
        while self._loaded(id):
            if time.monotonic() > limit:
                raise LoopcronError(f"launchd has not let go of {self._target(id)}. Try again in a minute.")
            time.sleep(0.05)
        _control.write(self._path(id), plist)
        if plist is None:
            return
        # For a moment after the old job has gone from `print`, `bootstrap` can still fail with error 5.
        for attempt in range(_BOOTSTRAP_TRIES):
            time.sleep(attempt * 0.25)
            reply = _control.call(self.program, "bootstrap", self._domain, str(self._path(id)))
            if reply.returncode == 0:
                return
        raise _control.failure(reply, "See that System Settings > General > Login Items allows Python's items.")

    def _boot_out(self, id: str) -> None:
        """Returns before the job is gone."""
        reply = _control.call(self.program, "bootout", self._target(id))
        if reply.returncode not in (0, _IN_PROGRESS):
            self._require_session()
            if self._loaded(id):
                raise _control.failure(reply)

    def _loaded(self, id: str) -> bool:
        """Apple declares the text of `print` unstable, so only its exit status counts."""
        return _control.call(self.program, "print", self._target(id)).returncode == 0

    def _require_session(self) -> None:
        if (reply := _control.call(self.program, "print", self._domain)).returncode:
            raise _control.failure(
                reply,
                "launchd runs agents only while you are logged in at the screen. Otherwise use --backend crontab.",
            )

    def _target(self, id: str) -> str:
        return f"{self._domain}/{_label(id)}"

    def _path(self, id: str) -> Path:
        return self._folder / f"{_label(id)}.plist"


def _label(id: str) -> str:
    return f"loopcron.{id}"


def _arguments(path: Path) -> list[str]:
    """Empty for a file that launchd could not load either."""
    import plistlib
    from xml.parsers.expat import ExpatError

    try:
        return list(plistlib.loads(path.read_bytes())["ProgramArguments"])
    except (OSError, ValueError, LookupError, TypeError, ExpatError):
        return []


def _privacy_warnings(entry: Entry) -> list[str]:
    """What Terminal was allowed to read, a program that launchd starts is not."""
    from loopcron import config

    used = [entry.loop, entry.command[0], entry.command[-1]]
    with contextlib.suppress(LoopcronError):  # `add --goal` has not written the file yet
        used.append(str(config.load(Path(entry.loop)).workspace))
    names = tuple(f"{name}/".casefold() for name in (*used, *map(os.path.realpath, used)))
    folders = (Path.home() / name for name in _PROTECTED)
    return [
        f'macOS keeps scheduled programs out of {folder}, so firings may fail with "Operation not permitted". Move '
        f"the loop and loopcron out of it, or add {os.path.realpath(entry.command[0])} under System Settings > Privacy "
        "& Security > Full Disk Access."
        for folder in folders
        if any(name.startswith(f"{folder}/".casefold()) for name in names)
    ]
