"""A systemd user timer, and the service that it starts."""

import os
import re
import sys
from pathlib import Path

from loopcron.entry import Entry
from loopcron.outcomes import EXIT_CODES
from loopcron_backends import _control

LINGERING = Path("/var/lib/systemd/linger")
_INACTIVE = (3, 4)
"""The exit status of `is-active` for a unit that is stopped, or unknown."""
_NO_MANAGER = "Your systemd user manager cannot be reached. Log in as this user, not through su or sudo."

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
# In UTC, because on a local clock systemd would not wake in the hour that autumn repeats.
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


class Backend(_control.FileBackend):
    COMMAND = ("systemctl", "--user")
    IF_MISSING = "Use a Linux with systemd"
    FOLDER = ".config/systemd/user"  # not XDG_CONFIG_HOME: a shell's profile may set that, and the manager reads none
    PATTERN = "loopcron-*.service"

    def render(self, entry: Entry) -> str:
        return "\n".join(f"# {path}\n{text}" for path, text in self._units(entry).items())

    def install(self, entry: Entry) -> None:
        units = {path: text.encode() for path, text in self._units(entry).items()}
        self.require_manager()
        self.load_or_roll_back(entry.id, units)

    def remove(self, id: str) -> None:
        """The service is never stopped: it may be the caller."""
        if sys.platform == "linux":
            # systemctl finds the manager by this. `run --entry ID --now` starts without it, and may end its entry.
            os.environ.setdefault("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
        self.require_manager()
        self._protect_firing(id)
        if self.active(id):
            self.must("stop", _timer(id))
        # Both fail for a timer whose file is gone, and then have nothing to do.
        self.call("clean", "--what=state", _timer(id))
        self.call("disable", _timer(id))
        for name in (f"timers.target.wants/{_timer(id)}", _timer(id), _service(id)):
            self.path(name).unlink(missing_ok=True)
        self.must("daemon-reload")

    def belongs_to(self, home: Path, path: Path) -> bool:
        ours = os.fsencode(f" --home {_quote(str(home))}\n")
        return ours in _control.read(path) and path.with_suffix(".timer").exists()

    def active(self, id: str) -> bool:
        reply = self.call("is-active", _timer(id))
        if reply.returncode not in (0, *_INACTIVE):
            raise _control.failure(reply, _NO_MANAGER)
        return reply.returncode == 0

    def warnings(self, entry: Entry) -> list[str]:
        import getpass

        found = super().warnings(entry)
        if found or (LINGERING / getpass.getuser()).exists():
            return found
        return ["This fires only while you are logged in. To keep it going afterwards: `loginctl enable-linger`."]

    def require_manager(self) -> None:
        self.must("show-environment", fix=_NO_MANAGER)

    def _units(self, entry: Entry) -> dict[Path, str]:
        _control.refuse_paths(entry, "systemd")
        if re.search(r"""["'\\$]""", entry.command[0]):
            raise _control.unfit("systemd", entry.command[0], "it runs no program with a quote, \\ or $ in its path")
        name = _control.title(entry)
        # An unmet goal is loopcron's to report. As a failed unit it would mark the whole session degraded.
        outcomes = " ".join(map(str, sorted(set(EXIT_CODES.values()) - {EXIT_CODES["met"], EXIT_CODES["error"]})))
        service = _SERVICE.format(name=name, command=" ".join(map(_quote, entry.command)), outcomes=outcomes)
        timer = _TIMER.format(name=name, minutes=",".join(f"{minute:02}" for minute in entry.wakes))
        return {self.path(_service(entry.id)): service, self.path(_timer(entry.id)): timer}

    def load(self, id: str, contents: dict[Path, bytes]) -> None:
        """Only the timer is restarted, so a firing that is running goes on."""
        _control.write(contents)
        self.must("daemon-reload")
        self.must("enable", _timer(id))
        self.must("restart", _timer(id))

    def _protect_firing(self, id: str) -> None:
        """A running service whose file has gone gets the default timeout at the next reload, and is ended as failed.

        So a copy stays among the units that last until logout, and deletes itself when the firing is over.
        """
        running = self.must("show", "--property=MainPID", "--value", _service(id))
        unit = _control.read(self.path(_service(id)))
        if unit and running.stdout.strip() != b"0":
            copy = Path(os.environ["XDG_RUNTIME_DIR"], "systemd/user", _service(id))
            _control.write({copy: unit + b"ExecStopPost=-rm -f %t/systemd/user/%n\n"})


def _timer(id: str) -> str:
    return f"loopcron-{id}.timer"


def _service(id: str) -> str:
    return f"loopcron-{id}.service"


def _quote(word: str) -> str:
    """One word of a command line, in which systemd would expand % and $."""
    if re.fullmatch(r"[\w/.+-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%").replace("$", "$$") + '"'
