"""Follows one run of a check, and gathers the reports of the test runners that it starts."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopcron.gate.counting import go, written
from loopcron.gate.counting.printed import PrintedResults
from loopcron.gate.results import TestReport
from loopcron.loop import Check, shown
from loopcron.sandbox.box import BoxView

_LONGEST_LINE = 4_000
_USES_OUTPUT = r"(?<!\|)\|(?!\|)|\$\(|`|(?<!2)>"


class TestWatcher:
    def __init__(self, check: Check, *, confined: bool) -> None:
        self._check = check
        self._confined = confined
        self._printed = PrintedResults()
        self._quiet = go.QuietOutput()
        self._folder = Path()
        self._written: Sequence[Path] = ()
        self._began_ns = 0

    def variables(self, view: BoxView, env: Mapping[str, str]) -> Mapping[str, str]:
        self._folder = Path(tempfile.mkdtemp(prefix="loopcron-", dir=view.shared))
        self._written = view.written
        inside = view.shared_inside / self._folder.name
        startup = shutil.copyfile(Path(__file__).with_name("startup.py"), self._folder / "sitecustomize.py")
        self._began_ns = startup.stat().st_mtime_ns  # by the clock that stamps files, which lags behind ours
        search_path = os.pathsep.join(filter(None, (str(inside), env.get("PYTHONPATH"))))
        added = {"PYTHONPATH": search_path, "LOOPCRON_REPORTS": str(inside)}
        if not re.search(_USES_OUTPUT, shown(self._check.run)):
            added |= go.verbose_variables(self._folder, inside, env, confined=self._confined)
        return added

    def on_line(self, line: bytes) -> None:
        text = line[:_LONGEST_LINE].decode(errors="replace")
        self._printed.read(text)
        # Half of a line could hold half of a secret, which would not be redacted.
        self._quiet.read(text if len(line) <= _LONGEST_LINE else "[a long line was cut]\n")

    def quiet_output(self) -> str | None:
        """What to show in place of the output, if the runner was made to print more than usual."""
        asked = re.search(r"\s-v\b", shown(self._check.run))
        return self._quiet.text() if self._quiet.differs and not asked else None

    def reports(self, code: int | None) -> list[TestReport]:
        """One for each runner. Call it while the box is open."""
        recorded = written.recorded(self._folder, exited_well=code == 0)
        printed = self._printed.reports()
        if recorded:  # either of Python's runners may print what its tests made the other print
            printed = [report for report in printed if report.runner not in ("pytest", "unittest")]
        return [*recorded, *printed, *written.junit(self._written, self._began_ns)]
