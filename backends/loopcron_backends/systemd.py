"""A systemd user timer, and the service that it starts."""

import contextlib
import os
import re
import sys
from datetime import UTC, tzinfo
from pathlib import Path

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.outcomes import EXIT_CODES
from loopcron.util.log import ignoring
from loopcron_backends import _control

LINGERING = Path("/var/lib/systemd/linger")
_INACTIVE = (3, 4)
"""`is-active` on a unit that is stopped, or unknown."""

_SERVICE = """\
[Unit]
Description=loopcron: {name}
CollectMode=inactive-or-failed

[Service]
Type=oneshot
ExecStart={command}
SuccessExitStatus={outcomes}
KillMode=mixed
"""
_TIMER = """\
[Unit]
Description=loopcron: {name}

[Timer]
OnCalendar=*-*-* *:{minutes}:00 UTC
AccuracySec=1s
Persistent=true

[Install]
WantedBy=timers.target
"""


class Backend:
    def __init__(self, program: str = "") -> None:
        self.program = _control.locate("systemctl", program, "Use a Linux with systemd")
        self._systemctl = self.program, "--user"
        # Not XDG_CONFIG_HOME: a shell's profile may set that, and the manager reads no profile.
        self._folder = Path.home() / ".config/systemd/user"

    def usable(self) -> bool:
        """Whether an entry installed here would fire."""
        with ignoring(LoopcronError):
            self.require_manager()
            return True
        return False

    def clock(self, zone: tzinfo) -> tzinfo:
        """On a local clock, systemd would not wake in the hour that autumn repeats."""
        return UTC

    def render(self, entry: Entry) -> str:
        return "\n".join(f"# {path}\n{text}" for path, text in self._units(entry).items())

    def install(self, entry: Entry) -> None:
        units = {path: text.encode() for path, text in self._units(entry).items()}
        self.require_manager()
        before = {path: _control.read(path) for path in units}
        try:
            self._load(entry.id, units)
        except BaseException:
            with contextlib.suppress(LoopcronError, OSError):
                if old := {path: data for path, data in before.items() if data is not None}:
                    self._load(entry.id, old)
                else:
                    self._discard(entry.id)
            raise

    def remove(self, id: str) -> None:
        if sys.platform == "linux":
            # systemctl finds the manager by this. `run --entry ID --now` starts without it, and may end its entry.
            os.environ.setdefault("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
        self.require_manager()
        self._spare_firing(id)
        self._discard(id)

    def installed(self, home: Path) -> set[str]:
        ours = os.fsencode(f" --home {_quote(str(home))}\n")
        services = (path for path in self._folder.glob("loopcron-*.service") if ours in (_control.read(path) or b""))
        ids = {path.stem.removeprefix("loopcron-") for path in services}
        return {id for id in ids if (self._folder / _timer(id)).exists() and self._active(id)}

    def warnings(self, entry: Entry) -> list[str]:
        import getpass

        try:
            self.require_manager()
        except LoopcronError as problem:
            return [str(problem)]
        if (LINGERING / getpass.getuser()).exists():
            return []
        return ["This fires only while you are logged in. To keep it going afterwards: `loginctl enable-linger`."]

    def require_manager(self) -> None:
        if (reply := _control.call(*self._systemctl, "show-environment")).returncode:
            raise _no_manager(reply)

    def _units(self, entry: Entry) -> dict[Path, str]:
        _control.refuse_paths(entry, "systemd")
        if re.search(r"""["'\\$]""", entry.command[0]):
            raise _control.unfit("systemd", entry.command[0], "it runs no program with a quote, \\ or $ in its path")
        name = _control.title(entry)
        # An unmet goal is loopcron's to report. As a failed unit it would mark the whole session degraded.
        outcomes = " ".join(map(str, sorted(set(EXIT_CODES.values()) - {EXIT_CODES["met"], EXIT_CODES["error"]})))
        service = _SERVICE.format(name=name, command=" ".join(map(_quote, entry.command)), outcomes=outcomes)
        timer = _TIMER.format(name=name, minutes=",".join(f"{minute:02}" for minute in entry.wakes))
        return {self._folder / _service(entry.id): service, self._folder / _timer(entry.id): timer}

    def _load(self, id: str, units: dict[Path, bytes]) -> None:
        """Only the timer is restarted, so a firing that is running goes on."""
        for path, data in units.items():
            _control.write(path, data)
        _control.must(*self._systemctl, "daemon-reload")
        _control.must(*self._systemctl, "enable", _timer(id))
        _control.must(*self._systemctl, "restart", _timer(id))

    def _spare_firing(self, id: str) -> None:
        """A running service whose file has gone gets the default timeout at the next reload, and is ended as failed.

        So a copy stays among the units that last until logout, and deletes itself when the firing is over.
        """
        running = _control.must(*self._systemctl, "show", "--property=MainPID", "--value", _service(id))
        if running.stdout.strip() != b"0" and (unit := _control.read(self._folder / _service(id))):
            copy = Path(os.environ["XDG_RUNTIME_DIR"], "systemd/user", _service(id))
            _control.write(copy, unit + b"ExecStopPost=-rm -f %t/systemd/user/%n\n")

    def _discard(self, id: str) -> None:
        """The service is never stopped: it may be the caller."""
        if self._active(id):
            _control.must(*self._systemctl, "stop", _timer(id))
        # Both fail for a timer whose file is gone, and then have nothing to do.
        _control.call(*self._systemctl, "clean", "--what=state", _timer(id))
        _control.call(*self._systemctl, "disable", _timer(id))
        for name in (f"timers.target.wants/{_timer(id)}", _timer(id), _service(id)):
            (self._folder / name).unlink(missing_ok=True)
        _control.must(*self._systemctl, "daemon-reload")

    def _active(self, id: str) -> bool:
        reply = _control.call(*self._systemctl, "is-active", _timer(id))
        if reply.returncode not in (0, *_INACTIVE):
            raise _no_manager(reply)
        return reply.returncode == 0


def _timer(id: str) -> str:
    return f"loopcron-{id}.timer"


def _service(id: str) -> str:
    return f"loopcron-{id}.service"


def _quote(word: str) -> str:
    """One word of a command line, in which systemd would expand % and $."""
    if re.fullmatch(r"[\w/.+-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("$", "$$") + '"'


def _no_manager(reply: _control.Reply) -> LoopcronError:
    return _control.failure(
        reply, "Your systemd user manager cannot be reached. Log in as this user, not through su or sudo."
    )
