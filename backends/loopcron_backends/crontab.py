"""The user's crontab.

python-crontab builds and parses our own line. It never gets the table, as it would rewrite or drop the user's lines:
those pass through as bytes. It takes about 30 ms to import, so only adding and removing an entry use it.
"""

import contextlib
import io
import os
import re
import shlex
import sys
import time
from datetime import tzinfo
from pathlib import Path
from typing import Any

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.util.text import one_line
from loopcron.util.times import machine_zone
from loopcron_backends import _control

LONGEST_COMMAND = 998
"""Debian refuses the whole table if one command is longer."""
_NO_TABLE = re.compile(rb"no crontab for|^crontab: can't open '[^'/]+': No such file or directory$")
"""The second is how BusyBox says it."""


class Backend(_control.LocalBackend):
    COMMAND = ("crontab",)
    IF_MISSING = "Install cron (`sudo apt install cron`)"

    def clock(self, zone: tzinfo) -> tzinfo:
        return machine_zone()

    def render(self, entry: Entry) -> str:
        for word in entry.command:
            if re.search(r"[\\\x00-\x1f\x7f]", word):
                raise _control.unfit("Cron", word, "crons differ on backslashes and control characters")
        when = re.sub(r"[^\w @*/,:.+-]", "_", f"{one_line(entry.schedule, 60)} {entry.timezone}")
        comment = f"loopcron:{entry.id} {_control.title(entry)}: {when}"
        job = _library().CronItem(" ".join(map(_quote, entry.command)), comment)
        step = entry.wakes[1] if len(entry.wakes) > 1 else 0
        if step and entry.wakes == list(range(0, 60, step)):
            job.minute.every(step)
        else:
            job.minute.on(*entry.wakes)
        line: str = job.render()
        if len(os.fsencode(line.removeprefix(f"{job.slices} "))) > LONGEST_COMMAND:
            raise LoopcronError(
                f"The crontab line would be longer than cron's {LONGEST_COMMAND} bytes. Install loopcron, and set "
                "LOOPCRON_HOME, in shorter paths."
            )
        return line

    def install(self, entry: Entry) -> None:
        self._change(entry.id, os.fsencode(self.render(entry)))

    def remove(self, id: str) -> None:
        self._change(id, None)

    def installed(self, home: Path) -> set[str]:
        quoted = re.escape(_quote(str(home)).replace("%", r"\%"))
        ours = rf"^[ \t]*[^#\s].* run --entry (\w+) (?:.* )?--home {quoted} (?:#.* )?# loopcron:\1(?!\S)"
        return {id.decode() for id in re.findall(os.fsencode(ours), self.read(), re.MULTILINE)}

    def require_manager(self) -> None:
        if sys.platform == "linux" and not daemon_running():
            fix = "Start one: `sudo service cron start`."
            raise LoopcronError("No cron daemon is running, so this will not fire.", fix)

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
            written = self._call("-", changed)
            if written.returncode:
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
            return self.call(argument, stdin=table, env=env)


def splice(table: bytes, id: str, line: bytes | None) -> bytes:
    """`table` with `line` as the only line for `id`: where the old one stood, or else at the end."""
    kept = []
    for old in io.BytesIO(table):  # `splitlines` would also split at a lone CR, which cron does not
        if not _is_job_of(id, old):
            kept.append(old)
        elif line:
            kept.append(line + b"\n")
            line = None
    if line:
        if kept and not kept[-1].endswith(b"\n"):
            kept.append(b"\n")
        kept.append(line + b"\n")
    return b"".join(kept)


def _is_job_of(id: str, line: bytes) -> bool:
    """A job is ours if its command and its marker name the same entry. One that was commented out is the user's."""
    marker = f"loopcron:{id}"
    if f" # {marker}".encode() not in line:
        return False
    # The user may have edited the times into a form that the library refuses, such as */60. So it gets times that it
    # accepts, and takes the real ones for the start of the command.
    job = _library().CronItem.from_line(f"* * * * * {os.fsdecode(line)}", cron=_library().CronTab())
    return not job.command.startswith("#") and f" run --entry {id} " in job.command and marker in job.comment.split()


def _library() -> Any:
    import crontab  # type: ignore[import-untyped]

    crontab.SPECIALS_CONVERSION = False  # or it writes "0 * * * *" as @hourly, which not every cron knows
    crontab.SYSTEMV = False  # or on Solaris, AIX and MIPS it puts the marker on a line of its own
    return crontab


def daemon_running() -> bool:
    for name in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().strip() in (b"cron", b"crond", b"fcron"):
                return True
    return False


def _quote(word: str) -> str:
    """One word for the shell, spelled so that every cron passes it on.

    Most crons end the command at a bare %, so python-crontab puts a backslash before each. BusyBox leaves that in, so
    % stands outside the quotes, where the shell takes it off. BusyBox also cuts the line at any #.
    """
    spelled = {"": "", "%": "%", "#": r'''"$(printf '\043')"'''}
    return "".join(spelled.get(part, shlex.quote(part)) for part in re.split("([%#])", word))
