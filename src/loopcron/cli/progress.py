"""Showing a run: JSON lines, plain lines for a log, or live progress on a terminal."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import TextIO

import click

from loopcron import events
from loopcron.cli import common, footer
from loopcron.events import Emit, Event
from loopcron.util.text import clip, count, dollars, naming, one_line, printable, some
from loopcron.util.times import duration

StyledLine = tuple[str, str]
"""Text, and its style on a terminal."""


@contextlib.contextmanager
def display(loop: str | None, *, as_json: bool, silent: bool) -> Iterator[Emit]:
    """`loop` is the word by which the user named it."""
    out = sys.stdout
    silent = silent or out is None
    live = not (as_json or silent) and _obeys_escapes(out)
    status = _StatusLine()

    def emit(event: Event) -> None:
        if isinstance(event, events.Exit):
            event = event.reworded(lambda text: naming(text, loop))
        if as_json:
            _write(out, json.dumps(events.as_json(event)))
        elif live:
            status.update(event)
            _write(out, "\n".join(_styled(text, style) for text, style in describe(event)))
        elif not silent:
            _write(out, printable("\n".join(text for text, _ in describe(event))))

    with footer.shown(out, status.text) if live else contextlib.nullcontext():
        yield emit


def _write(out: TextIO, text: str) -> None:
    if text:
        with footer.hidden(), contextlib.suppress(OSError):  # a reader that has gone does not end the run
            print(text, file=out, flush=True)


def describe(event: Event) -> list[StyledLine]:
    match event:
        case events.StageStarted():
            return [(f"stage {event.number} of {event.of}: {event.stage}", "bold")]
        case events.Voted():
            return [(f"  {event.judge}: {_ruling(event)}", "dim")]
        case events.Reviewed():
            return [(_indented(f"{event.reviewer}: {event.note}"), "")]
        case events.RoundStarted():
            return [(f"round {event.round} of {event.of}", "bold")]
        case events.ToolUsed():
            return [(f"  {event.who}: {event.tool} {one_line(event.subject, 100)}".rstrip(), "dim")]
        case events.ToolAnswered(who="worker", failed=True):
            return [(f"    {one_line(event.result, 200)}", "yellow")]
        case events.HandedOff():
            lines = [(_indented(f"note: {clip(event.note, 600)}"), "")] if event.note else []
            lines += [(f"  cut off: {event.cut}", "yellow")] if event.cut else []
            lines += [(_indented(f"gave up: {event.gave_up}"), "yellow")] if event.gave_up else []
            return [*lines, (f"  files: {some(event.changes) or 'no changes'}", "")]
        case events.WorkFinding():
            return [(_indented(f"finding: {event.described}"), "yellow")]
        case events.Checked(ok=True):
            return [(f"  check passed: {one_line(event.command)}", "green")]
        case events.Checked():
            tail = [(f"    {line[:160]}", "dim") for line in event.output.strip().splitlines()[-5:]]
            return [(f"  check failed: {one_line(event.command)} ({event.detail})", "red"), *tail]
        case events.Judged(by="judge" | "person"):
            return [(_indented(f"verdict: {_ruling(event)}. {event.reason}"), "green" if event.ok else "yellow")]
        case events.Scrubbed():
            return [(f"  removed the secret {event.name} from text on its way out", "yellow")]
        case events.Notice():
            return [(event.text, "yellow")]
        case events.Exit():
            head = f"{event.outcome} ({count(event.rounds, 'round')}, {dollars(event.usd)})"
            later = f" Not before {event.not_before[:19].replace('T', ' ')}." if event.not_before else ""
            if event.outcome == "met":
                return [(head + later, "bold green")]
            return [(f"{head}: {event.why.brief()}{later}", "bold red")]
    return []


def _ruling(given: events.Voted | events.Judged) -> str:
    return common.ruling(ok=given.ok, impossible=given.impossible, replayed=given.replayed)


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n    ")


class _StatusLine:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._round = "opening gate"
        self._doing = "checking"
        self._spend = ""

    def text(self) -> str:
        parts = (self._round, self._spend, duration(int(time.monotonic() - self._began)), self._doing)
        return _styled(one_line(" · ".join(filter(None, parts)), common.columns() - 3), "cyan")

    def update(self, event: Event) -> None:
        match event:
            case events.RoundStarted():
                self._round = f"round {event.round} of {event.of}"
                self._doing = "working"
            case events.ToolUsed():
                self._doing = f"{event.who}: {event.tool} {event.subject}"
            case events.Text() if event.text.strip():
                self._doing = f"{event.who}: {event.text.strip().splitlines()[-1]}"
            case events.HandedOff():
                self._doing = "checking"
            case events.Spent():
                self._spend = dollars(event.run_usd)


def _styled(text: str, style: str) -> str:
    words = [] if os.environ.get("NO_COLOR") else style.split()
    if not words:
        return printable(text)
    colour = next((word for word in words if word not in ("bold", "dim")), None)
    return click.style(printable(text), fg=colour, bold="bold" in words or None, dim="dim" in words or None)


def _obeys_escapes(out: TextIO) -> bool:
    """On Windows only Windows Terminal is sure to."""
    capable = "WT_SESSION" in os.environ if sys.platform == "win32" else os.environ.get("TERM") != "dumb"
    return capable and out.isatty()
