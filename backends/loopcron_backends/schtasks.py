"""A task in Windows Task Scheduler. Its messages are translated, so only exit status, names and XML are read."""

import os
import re
import subprocess
from pathlib import Path

from loopcron.entry import Entry
from loopcron.state.home import id_of
from loopcron_backends import _control

LONGEST_COMMAND = 260

# The defaults would skip wakes on battery, end a run after three days, and run it at background priority.
# Parallel: loopcron's lock keeps firings apart, and it takes a second firing to notice that the first has hung.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.3" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo>
    <Source>{source}</Source>
    <Description>loopcron: {name}</Description>
  </RegistrationInfo>
  <Triggers>
{triggers}  </Triggers>
  <Principals>
    <Principal id="Author">
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>Parallel</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="Author">
    <Exec>
      <Command>{command}</Command>
      <Arguments>{arguments}</Arguments>
    </Exec>
  </Actions>
</Task>
"""
# Repetition without a Duration is endless, which is also what StartWhenAvailable needs.
_TRIGGER = """\
    <TimeTrigger>
      <StartBoundary>2020-01-01T00:{first:02}:00Z</StartBoundary>
      <Repetition>
        <Interval>PT{step}M</Interval>
      </Repetition>
    </TimeTrigger>
"""


class Backend(_control.LocalBackend):
    COMMAND = ("schtasks",)
    IF_MISSING = "Use Windows"

    def render(self, entry: Entry) -> str:
        from html import escape

        _control.refuse_paths(entry, "Task Scheduler")
        python = _windowless(entry.command[0]) or entry.command[0]
        for path in (python, *entry.command[1:]):
            if path.count("%") > 1:
                raise _control.unfit("Task Scheduler", path, "it would read %...% as a variable")
        command = f'"{python}"'
        if len(command) > LONGEST_COMMAND:
            raise _control.unfit("Task Scheduler", python, f"it takes only {LONGEST_COMMAND - 2} characters")
        return _TASK.format(
            source=_source(Path(entry.command[-1])),
            name=_control.title(entry),
            triggers="".join(_TRIGGER.format(first=first, step=step) for first, step in repetitions(entry.wakes)),
            command=escape(command, quote=False),
            arguments=escape(subprocess.list2cmdline(entry.command[1:]), quote=False),
        )

    def install(self, entry: Entry) -> None:
        """One call registers the task or, failing, keeps the old one. A running firing goes on either way."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="loopcron-") as folder:
            file = Path(folder, "task.xml")
            file.write_bytes(f"\ufeff{self.render(entry)}".encode("utf-16-le"))
            self.must("/Create", "/F", "/TN", _task(entry.id), "/XML", str(file))

    def remove(self, id: str) -> None:
        reply = self.call("/Delete", "/F", "/TN", _task(id))
        # "No such task" and "access denied" differ only in their words.
        if reply.returncode and id in self._ids():
            raise _control.failure(reply)

    def installed(self, home: Path) -> set[str]:
        ours = f"<Source>{_source(home)}</Source>"
        tasks = {id: self._ask("/TN", _task(id), "/XML") for id in self._ids()}
        return {id for id, xml in tasks.items() if ours in xml and "<Enabled>false</Enabled>" not in xml}

    def warnings(self, entry: Entry) -> list[str]:
        if _windowless(entry.command[0]):
            return []
        return [f"There is no pythonw.exe beside {entry.command[0]}, so each wake will flash a console window."]

    def _ids(self) -> set[str]:
        return set(re.findall(rf'^"\\{_task("([0-9a-f]+)")}",', self._ask("/FO", "CSV", "/NH"), re.MULTILINE))

    def _ask(self, *query: str) -> str:
        """The ASCII in the answer, which comes in the console's code page or in UTF-16, whatever it declares."""
        return self.must("/Query", *query).stdout.replace(b"\0", b"").decode("ascii", "ignore")


def repetitions(minutes: list[int]) -> list[tuple[int, int]]:
    """A first minute and a step for each trigger, which together give exactly these minutes of every hour.

    Steps divide 30, so minutes half an hour apart share a trigger, and a task needs at most 30 of the 48 allowed.
    """
    left = set(minutes)
    found = []
    for step in (1, 2, 3, 5, 6, 10, 15, 30, 60):
        for first in range(step):
            series = set(range(first, 60, step))
            if series <= left:
                left -= series
                found.append((first, step))
    return found


def _task(id: str) -> str:
    return f"loopcron-{id}"


def _source(home: Path) -> str:
    """Names the state folder in ASCII, since its path may not survive the code page."""
    return f"loopcron {id_of(home)}"


def _windowless(python: str) -> str | None:
    path = os.path.join(os.path.dirname(python), "pythonw.exe")
    return path if os.path.isfile(path) else None
