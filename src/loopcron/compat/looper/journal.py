"""The state file and the run log in the workspace. They are for people and tools; runs go by the snapshot."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Any

from loopcron.events import Notice
from loopcron.runtime.context import RoundContext
from loopcron.state import files
from loopcron.state.snapshot import Snapshot
from loopcron.util.log import debug
from loopcron.util.text import encodable
from loopcron.util.times import iso

_MOST_WARNINGS = 500


def write(path: Path, text: str) -> None:
    """Whole or not at all, and never through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, encodable(text.rstrip() + "\n").encode(), mode=0o666)


class LooperJournal:
    def __init__(self, context: RoundContext, state: Snapshot) -> None:
        self._context = context
        self._state = state
        self._state_file, self._run_log = context.loop.records
        self._told: set[str] = set()
        found = self._read()
        self.ours = found.get("loop") == context.run.folder.id
        """This loop wrote the state file last, so the snapshot is about this workspace."""
        used = found.get("wall_clock_used_sec") if found.get("status") != "passed" else 0
        self.seconds_before = float(used) if isinstance(used, int | float) and 0 < used < 1e9 else 0.0
        blank = {"started_at": self.now(), "iteration": 0, "plan": "", "consent": {}, "warnings": []}
        kept = {key: found[key] for key in blank if self.ours and type(found.get(key)) is type(blank[key])}
        self.values: dict[str, Any] = {"status": "running", **blank, **kept, "loop": context.run.folder.id}

    def now(self) -> str:
        return iso(self._context.run.clock(), UTC)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        script = Path(__file__).with_name("crash_marker.py")
        crash_marker = subprocess.Popen(
            [sys.executable, "-I", "-S", script, self._state_file, self._run_log, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        debug("started the crash marker, process %s", crash_marker.pid)
        with crash_marker:
            self.update(pid=os.getpid())
            yield
            crash_marker.kill()  # the outcome is written, so there is no need to wait for it to start

    def update(self, **values: Any) -> None:
        seconds = round(self._state.attempt.seconds, 1)
        self.values |= {**values, "wall_clock_used_sec": seconds, "updated_at": self.now()}
        write(self._state_file, json.dumps(self.values, indent=2))

    def log(self, event: str, **fields: Any) -> None:
        self._run_log.parent.mkdir(parents=True, exist_ok=True)
        with open(self._run_log, "a", encoding="utf-8") as log:
            log.write(f"- {self.now()} `{event}` {self._context.run.redactor(json.dumps(fields))}\n")

    def warn(self, text: str, event: str = "warning", **fields: Any) -> None:
        """Logged and shown once in a run, and kept in the state file for as long as the workspace lasts."""
        if text in self._told:
            return
        self._told.add(text)
        text = self._context.run.redactor(text)
        self.log(event, **(fields or {"text": text}))
        self._context.emit(Notice(text))
        if text not in self.values["warnings"]:
            self.update(warnings=[*self.values["warnings"], text][-_MOST_WARNINGS:])

    def _read(self) -> dict[str, Any]:
        try:
            found = json.loads(self._state_file.read_bytes())
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError):
            found = None
        # Damage is no request to start again, which would renew the allowance.
        return found if isinstance(found, dict) else {"loop": self._context.run.folder.id}
