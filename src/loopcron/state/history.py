"""History: one line for each run or miss, and each run's events. It is pruned, and never read to resume."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from loopcron.events import Defined, Event, Exit, Notice, Replayed, Spent, Text, ToolAnswered, ToolUsed, as_json
from loopcron.state.home import StateDir, private
from loopcron.util import log
from loopcron.util.times import iso

FILE, OLDER, SUMMED = "history.jsonl", "history.1.jsonl", "history.days.jsonl"
MAX_BYTES = 2_000_000
YEARLY_FROM_BYTES = 50_000
"""History becomes the older file, and the one before goes, at the first size, or at the second once it spans a year."""
_BLOCK = 16_384
MAX_LOG_BYTES = 1_000_000
"""Tool calls may fill half of this, so that there is room left for the verdicts on them."""
KEEP_LOGS, KEEP_IDLE_LOGS = 100, 20
"""Runs that bought no work and have no news are counted apart, so that they never push out the logs of real work."""


def record(folder: StateDir, line: dict[str, Any]) -> None:
    """Add a line. History is for people, so failing to write it never fails a run."""
    with log.ignoring(OSError):
        with open(folder / FILE, "a+b") as file:
            size = file.tell()
            file.seek(max(0, size - 1))
            torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * torn + _encoded(line))
        if size > MAX_BYTES:
            _make_room(folder)
        elif size > YEARLY_FROM_BYTES and _spans_a_year(next(lines(folder / FILE), line), line):
            os.replace(folder / FILE, folder / OLDER)
            (folder / SUMMED).unlink(missing_ok=True)


def _encoded(line: dict[str, Any]) -> bytes:
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def _make_room(folder: StateDir) -> None:
    from loopcron.state import files, rollup

    data = b"".join(map(_encoded, rollup.by_day(lines(folder / SUMMED, folder / OLDER))))
    os.replace(folder / FILE, folder / OLDER)  # first, so that a crash counts nothing twice
    if len(data) > (most := MAX_BYTES // 10):
        data = data[-most:].partition(b"\n")[2]
    files.replace(folder / SUMMED, data, sync=False)


def _spans_a_year(first: dict[str, Any], last: dict[str, Any]) -> bool:
    try:
        return (datetime.fromisoformat(last["started"]) - datetime.fromisoformat(first["started"])).days >= 365
    except (KeyError, TypeError, ValueError):
        return False


def lines(*paths: Path) -> Iterator[dict[str, Any]]:
    """The readable lines of those files that exist."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            yield from _records(file)


def _records(raws: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for raw in raws:
        try:
            line = json.loads(raw)
        except (ValueError, RecursionError):
            continue
        if isinstance(line, dict):
            yield line


def read(folder: StateDir) -> Iterator[dict[str, Any]]:
    """Oldest first."""
    return lines(folder / OLDER, folder / FILE)


def latest(folder: StateDir) -> Iterator[dict[str, Any]]:
    """Newest first. Only as much is read as is asked for."""
    return _records(raw for name in (FILE, OLDER, SUMMED) for raw in _backwards(folder / name))


def _backwards(path: Path) -> Iterator[bytes]:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        end, rest = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(0, end - _BLOCK))
            rest, *whole = (file.read(end - start) + rest).split(b"\n")
            yield from reversed(whole)
            end = start
        yield rest


def logs(folder: StateDir) -> dict[str, str]:
    """The names of the logs that are kept, by run, oldest first."""
    runs = folder / "runs"
    names = [name for name in (os.listdir(runs) if runs.is_dir() else ()) if name.partition(".")[0].isdecimal()]
    return {str(number): name for number, name in sorted((int(name.partition(".")[0]), name) for name in names)}


def last_run(folder: StateDir) -> str | None:
    """Of those that have their line."""
    return next((line["run"] for line in latest(folder) if "run" in line), None)


def cut_short(folder: StateDir, usd_total: float) -> dict[str, Any]:
    """Which run a crash ended, if any, and what was charged since the line before."""
    found: dict[str, Any] = {}
    with log.ignoring(OSError, TypeError):
        before = next((line for line in latest(folder) if "usd_total" in line), {})
        found["metered_usd"] = round(max(usd_total - before.get("usd_total", 0), 0), 9)
        run = next(reversed(logs(folder)), None)
        if run and run != last_run(folder):
            found["run"] = run
    return found


class RunLog:
    """One run's events, written as they happen."""

    def __init__(self, folder: StateDir) -> None:
        self._logs = private(folder / "runs")
        self._earlier = logs(folder)
        self.run = str(int(next(reversed(self._earlier), 0)) + 1)
        self.totals: dict[str, Any] = {}
        """For the run's line in history, which outlasts its log."""
        self._path = self._logs / f"{self.run}.jsonl"
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115 - `close` does
        self._size, self._cut = 0, False
        self._prune(idle=False, keep=KEEP_LOGS)

    def write(self, event: Event) -> None:
        self._tally(event)
        if isinstance(event, Text):
            return
        room = MAX_LOG_BYTES // 2 if isinstance(event, ToolUsed | ToolAnswered | Spent) else MAX_LOG_BYTES
        if self._size > room and not isinstance(event, Exit):
            if self._cut:
                return
            self._cut, event = True, Notice("The log is too long. From here on, some events are left out of it.")
        with log.ignoring(OSError):
            self._size += self._file.write(json.dumps({**as_json(event), "at": iso(time.time())}).encode() + b"\n")

    def _tally(self, event: Event) -> None:
        amounts: dict[str, float] = {}
        if isinstance(event, Defined):
            self.totals["definition"] = event.hash
        elif isinstance(event, Spent):
            amounts = {"input_tokens": event.input_tokens, "output_tokens": event.output_tokens}
        elif isinstance(event, Replayed):
            amounts = {"replays": 1, "saved_usd": event.saved_usd}
        self.totals |= {name: round(self.totals.get(name, 0) + amount, 9) for name, amount in amounts.items()}

    def close(self, *, idle: bool) -> None:
        self._file.close()
        if idle:
            with log.ignoring(OSError):
                os.replace(self._path, self._logs / f"{self.run}.idle.jsonl")
            self._prune(idle=True, keep=KEEP_IDLE_LOGS)

    def _prune(self, *, idle: bool, keep: int) -> None:
        for name in [name for name in self._earlier.values() if (".idle." in name) == idle][:-keep]:
            with log.ignoring(OSError):
                (self._logs / name).unlink()
