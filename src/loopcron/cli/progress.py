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

Line = tuple[str, str]
"""Text, and its style on a terminal."""


@contextlib.contextmanager
def display(loop: str | None, *, as_json: bool, silent: bool) -> Iterator[Emit]:
    """`loop` is the word by which the user named it."""
    with _display(as_json=as_json, silent=silent) as emit:
        yield lambda e: emit(e.reworded(lambda text: naming(text, loop)) if isinstance(e, events.Exit) else e)


@contextlib.contextmanager
def _display(*, as_json: bool, silent: bool) -> Iterator[Emit]:
    out = sys.stdout
    if as_json:
        yield lambda event: _write(out, json.dumps(events.as_json(event)))
    elif silent or out is None:
        yield lambda event: None
    elif _obeys_escapes(out):
        with _live(out) as emit:
            yield emit
    else:
        yield lambda event: _write(out, printable("\n".join(text for text, _ in describe(event))))


def _write(out: TextIO, text: str) -> None:
    if text:
        with contextlib.suppress(OSError):  # a reader that has gone does not end the run
            print(text, file=out, flush=True)


def describe(event: Event) -> list[Line]:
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
            return [*lines, (f"  files: {some(event.changes) or 'no changes'}", "")]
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
            reason = "" if event.outcome == "met" else ": " + event.why.brief()
            later = f" Not before {event.not_before[:19].replace('T', ' ')}." if event.not_before else ""
            return [(head + reason + later, "bold green" if event.outcome == "met" else "bold red")]
    return []


def _ruling(given: events.Voted | events.Judged) -> str:
    return common.ruling(ok=given.ok, impossible=given.impossible, replayed=given.replayed)


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n    ")


@contextlib.contextmanager
def _live(out: TextIO) -> Iterator[Emit]:
    began, shown = time.monotonic(), {"round": "opening gate", "doing": "checking", "spend": ""}

    def status() -> str:
        parts = (shown["round"], shown["spend"], duration(int(time.monotonic() - began)), shown["doing"])
        return _styled(one_line(" · ".join(filter(None, parts)), common.columns() - 3), "cyan")

    def emit(event: Event) -> None:
        match event:
            case events.RoundStarted():
                shown.update(round=f"round {event.round} of {event.of}", doing="working")
            case events.ToolUsed():
                shown["doing"] = f"{event.who}: {event.tool} {event.subject}"
            case events.Text() if event.text.strip():
                shown["doing"] = f"{event.who}: {event.text.strip().splitlines()[-1]}"
            case events.HandedOff():
                shown["doing"] = "checking"
            case events.Spent():
                shown["spend"] = dollars(event.run_usd)
        if lines := describe(event):
            with footer.hidden():
                _write(out, "\n".join(_styled(text, style) for text, style in lines))

    with footer.shown(out, status):
        yield emit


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
