"""The user's crontab. Only lines that carry our marker are touched; all others pass through as bytes."""

import contextlib
import io
import os
import re
import shlex
import sys
import time
from datetime import tzinfo
from pathlib import Path

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.util.log import ignoring
from loopcron.util.text import one_line
from loopcron.util.times import machine_zone
from loopcron_backends import _control

LONGEST_COMMAND = 998
"""Debian refuses the whole table if one command is longer."""
_OURS = re.compile(rb"[ \t]*[^#\s].* run --entry (\w+) .* # loopcron:\1(?:\s.*)?", re.DOTALL)
_NO_TABLE = re.compile(rb"no crontab for|^crontab: can't open '[^'/]+': No such file or directory$")
"""The second is how BusyBox says it."""


class Backend:
    def __init__(self, program: str = "") -> None:
        self.program = _control.locate("crontab", program, "Install cron (`sudo apt install cron`)")

    def usable(self) -> bool:
        """Whether an entry installed here would fire."""
        with ignoring(LoopcronError):
            self.read()  # fails for a user whom cron.deny names
            return daemon_running()
        return False

    def clock(self, zone: tzinfo) -> tzinfo:
        return machine_zone()

    def render(self, entry: Entry) -> str:
        for word in entry.command:
            if re.search(r"[\\\x00-\x1f\x7f]", word):
                raise _control.unfit("Cron", word, "crons differ on backslashes and control characters")
        when = re.sub(r"[^\w @*/,:.+-]", "_", f"{one_line(entry.schedule, 60)} {entry.timezone}")
        command = f"{' '.join(map(_quote, entry.command))} # loopcron:{entry.id} {_control.title(entry)}: {when}"
        if len(os.fsencode(command)) > LONGEST_COMMAND:
            raise LoopcronError(
                f"The crontab line would be longer than cron's {LONGEST_COMMAND} bytes. Install loopcron, and set "
                "LOOPCRON_HOME, in shorter paths."
            )
        return f"{minute_field(entry.wakes)} * * * * {command}"

    def install(self, entry: Entry) -> None:
        self._change(entry.id, os.fsencode(self.render(entry)))

    def remove(self, id: str) -> None:
        self._change(id, None)

    def installed(self, home: Path) -> set[str]:
        ours = os.fsencode(f" --home {_quote(str(home))} #")
        lines = (line for line in self.read().split(b"\n") if ours in line)
        return {id for line in lines if (id := _id_in(line))}

    def warnings(self, entry: Entry) -> list[str]:
        if sys.platform != "linux" or daemon_running():
            return []
        return ["No cron daemon is running, so this will not fire. Start one: `sudo service cron start`."]

    def _change(self, id: str, line: bytes | None) -> None:
        from loopcron.state.lock import locked

        # One table for each user, whatever LOOPCRON_HOME says.
        with locked(Path.home() / ".local/state/loopcron/locks/crontab", lambda: time.sleep(0.02)):
            table = self.read()
            changed = splice(table, id, line)
            if changed == table:
                return
            if re.search(rb"\\r$", table, re.MULTILINE):
                raise LoopcronError(
                    "Your crontab has Windows line ends, which `crontab -l` prints as \\r, so writing it back would "
                    "change your jobs. Remove them with `crontab -e`, and try again."
                )
            if (written := self._call("-", changed)).returncode:
                raise _control.failure(written, "It kept the old table. Look at `crontab -l`.")
            if self.read() != changed:
                raise LoopcronError("The crontab read back differs from what was written. Look at `crontab -l`.")

    def read(self) -> bytes:
        listed = self._call("-l")
        if listed.returncode == 0:
            return listed.stdout
        if listed.returncode == 1 and _NO_TABLE.search(listed.stderr):
            return b""
        raise _control.failure(listed, "So nothing was changed.")

    def _call(self, argument: str, stdin: bytes = b"") -> _control.Reply:
        import tempfile

        env = {**os.environ, "LC_ALL": "C", "CRONTAB_NOHEADER": "Y"}
        # A file, not a pipe: if we were killed while filling a pipe, crontab would install half a table.
        with tempfile.TemporaryFile() as table:
            table.write(stdin)
            table.seek(0)
            return _control.call(self.program, argument, stdin=table, env=env)


def splice(table: bytes, id: str, line: bytes | None) -> bytes:
    """`table` with `line` as the only line for `id`: where the old one stood, or else at the end."""
    kept, placed = [], False
    for old in io.BytesIO(table):  # `splitlines` would also split at a lone CR, which cron does not
        if _id_in(old.removesuffix(b"\n")) != id:
            kept.append(old)
        elif line and not placed:
            kept.append(line + b"\n")
            placed = True
    if line and not placed:
        kept += [b"\n"] if table and not table.endswith(b"\n") else []
        kept.append(line + b"\n")
    return b"".join(kept)


def _id_in(line: bytes) -> str | None:
    """A job is ours if its command and its marker name the same entry. One that was commented out is the user's."""
    match = _OURS.fullmatch(line) if b" # loopcron:" in line else None
    return match[1].decode() if match else None


def minute_field(minutes: list[int]) -> str:
    step = minutes[1] if len(minutes) > 1 else 0
    if step and minutes == list(range(0, 60, step)):
        return "*" if step == 1 else f"*/{step}"
    return ",".join(map(str, minutes))


def daemon_running() -> bool:
    for name in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().strip() in (b"cron", b"crond", b"fcron"):
                return True
    return False


def _quote(word: str) -> str:
    """One word for the shell, spelled so that every cron passes it on.

    Most crons end the command at a bare %, and take the backslash off an escaped one. BusyBox leaves that backslash,
    so it stands outside the quotes, where the shell takes it off. BusyBox also cuts the line at any #.
    """
    spelled = {"": "", "%": r"\%", "#": r'''"$(printf '\043')"'''}
    return "".join(spelled.get(part, shlex.quote(part)) for part in re.split("([%#])", word))
