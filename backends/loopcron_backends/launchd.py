"""A launchd agent in the user's graphical session."""

import os
import sys
import time
from datetime import tzinfo
from pathlib import Path

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.state.home import StateDir
from loopcron.util.log import ignoring
from loopcron.util.times import machine_zone
from loopcron_backends import _control

EXIT_TIMEOUT = 20
"""Seconds between launchd's SIGTERM and its SIGKILL."""
_IN_PROGRESS = 36
_BOOTSTRAP_TRIES = 4
_PROTECTED = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage", "/Volumes")
_DOMAIN = "gui/"
if sys.platform != "win32":
    _DOMAIN += str(os.getuid())


class Backend(_control.FileBackend):
    COMMAND = ("launchctl",)
    IF_MISSING = "Use macOS"
    FOLDER = "Library/LaunchAgents"
    PATTERN = "loopcron.*.plist"

    def clock(self, zone: tzinfo) -> tzinfo:
        return machine_zone()

    def render(self, entry: Entry) -> str:
        """The plist holds only the wake minutes of the schedule, because any change to it ends a running firing."""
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
        path = self._plist(entry.id)
        plist = self.render(entry).encode()
        self.require_manager()
        self.must("enable", _target(entry.id))  # `disable` outlives the plist, and a reboot
        if _control.read(path) != plist or not self._loaded(entry.id):
            self.load_or_roll_back(entry.id, {path: plist})

    def load(self, id: str, contents: dict[Path, bytes]) -> None:
        """The old job goes before the file changes, so that a loaded job is always the one that its file describes."""
        self._boot_out(id)
        limit = time.monotonic() + EXIT_TIMEOUT + 10
        while self._loaded(id):
            if time.monotonic() > limit:
                raise LoopcronError(f"launchd has not let go of {_target(id)}. Try again in a minute.")
            time.sleep(0.05)
        _control.write(contents)
        # For a moment after the old job has gone from `print`, `bootstrap` can still fail with error 5.
        for attempt in range(_BOOTSTRAP_TRIES):
            time.sleep(attempt * 0.25)
            reply = self.call("bootstrap", _DOMAIN, str(self._plist(id)))
            if reply.returncode == 0:
                return
        raise _control.failure(reply, "See that System Settings > General > Login Items allows Python's items.")

    def remove(self, id: str) -> None:
        """A job that boots itself out dies in that call, so nothing may come after it."""
        self._plist(id).unlink(missing_ok=True)
        self._boot_out(id)

    def belongs_to(self, home: Path, path: Path) -> bool:
        import plistlib
        from xml.parsers.expat import ExpatError

        with ignoring(OSError, ValueError, LookupError, TypeError, ExpatError):  # launchd could not load it either
            return list(plistlib.loads(path.read_bytes())["ProgramArguments"])[-2:] == ["--home", str(home)]
        return False

    def active(self, id: str) -> bool:
        if self._loaded(id):
            return True
        self.require_manager()
        return False

    def warnings(self, entry: Entry) -> list[str]:
        return _privacy_warnings(entry) + super().warnings(entry)

    def require_manager(self) -> None:
        fix = "launchd runs agents only while you are logged in at the screen. Otherwise use --backend crontab."
        self.must("print", _DOMAIN, fix=fix)

    def _boot_out(self, id: str) -> None:
        """Returns before the job is gone."""
        reply = self.call("bootout", _target(id))
        if reply.returncode not in (0, _IN_PROGRESS) and self.active(id):
            raise _control.failure(reply)

    def _loaded(self, id: str) -> bool:
        """Apple declares the text of `print` unstable, so only its exit status counts."""
        return self.call("print", _target(id)).returncode == 0

    def _plist(self, id: str) -> Path:
        return self.path(f"{_label(id)}.plist")


def _target(id: str) -> str:
    return f"{_DOMAIN}/{_label(id)}"


def _label(id: str) -> str:
    return f"loopcron.{id}"


def _privacy_warnings(entry: Entry) -> list[str]:
    """A program that launchd starts does not have the access to folders that Terminal was given."""
    from loopcron import config

    used = [entry.loop, entry.command[0], entry.command[-1]]
    with ignoring(LoopcronError):  # `add --goal` has not written the file yet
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
