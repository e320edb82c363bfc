"""The report: one HTML page that runs no script and makes no request."""

import base64
import hashlib
import os
import re
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

import loopcron
from loopcron.report import days, layout
from loopcron.report.chart import chart_of
from loopcron.report.chores import Chore
from loopcron.report.days import Day
from loopcron.report.lines import Line, Mark
from loopcron.report.receipt import Receipt, receipt_of
from loopcron.scheduler.listing import EntryRow as Standing
from loopcron.state import definitions
from loopcron.util.text import count, dollars, one_line, printable
from loopcron.util.times import local

MOST_ROWS, LEAST_ROWS, ROWS_IN_ALL = 60, 10, 500
"""For each chore, and for the page."""
MOST_CALLS = 30
_HERE = Path(__file__).parent
_LEGEND: dict[Mark, str] = {
    "worked": "Met after work",
    "held": "Already held",
    "recovered": "Trouble, then met",
    "failed": "Failed",
    "waiting": "Needs a person",
    "missed": "Missed",
    "skipped": "Skipped or put off",
    "running": "Running",
    "note": "Note",
}
_STATE_MARKS: dict[str, Mark] = {
    "ok": "held",
    "waiting": "waiting",
    "stale": "waiting",
    "overdue": "missed",
    **dict.fromkeys(("paused", "ended", "by hand"), "skipped"),
}


class EntryRow(NamedTuple):
    anchor: str
    line: Line
    times: int
    """How many alike lines of that day it stands for."""
    receipt: Receipt | None


class Cell(NamedTuple):
    label: str
    mark: str
    title: str
    anchor: str | None


class Totals(NamedTuple):
    runs: int
    met: int
    no_ops: int
    missed: int
    usd: float
    unmetered: int
    """Runs whose cost is not all known."""
    replays: int
    saved_usd: float

    @classmethod
    def of(cls, lines: list[Line]) -> "Totals":
        runs = [(line, line.runs) for line in lines if line.runs]
        return cls(
            sum(times for _, times in runs),
            sum(times for line, times in runs if line.outcome == "met"),
            sum(times for line, times in runs if line.no_op),
            sum(line.times for line in lines if line.kind == "missed"),
            round(sum(line.metered_usd for line in lines), 6),
            sum(times for line, times in runs if line.usd is None),
            sum(line.replays for line in lines),
            round(sum(line.saved_usd for line in lines), 6),
        )


class Card:
    """One chore."""

    def __init__(self, chore: Chore, standing: Standing | None, labels: dict[date, tuple[str, str]], most: int) -> None:
        self.chore, self.standing = chore, standing
        self.state = standing.state if standing else "by hand"
        self.mark = _STATE_MARKS.get(self.state, "failed")
        lines, calendar = days.within(chore, first := min(labels), max(labels))
        self.lines = [line for line in lines if line.started.date() >= first]
        self.totals = Totals.of(self.lines)
        groups = _grouped(
            [line for at, line in enumerate(lines) if not at or (line.ended or line.started).date() >= first]
        )
        shown = _chosen(groups, most)
        self.left_out = sum(map(len, groups)) - sum(map(len, shown))
        self.rows = [
            EntryRow(f"r-{chore.id}-{at}", line, 1 + len(alike), receipt_of(chore, line) if line.run else None)
            for at, (line, *alike) in enumerate(shown)
        ]
        anchors = {id(line): row.anchor for row, group in zip(self.rows, shown, strict=True) for line in group}
        self.cells = [_cell(day, *labels[day.date], anchors) for day in calendar]
        self.definitions = {k: v for row in self.rows if row.receipt for k, v in row.receipt.definitions.items()}
        latest = next((line.definition for line in lines if line.definition), None)
        self.goal = str(((latest and definitions.load(chore.state, latest)) or {}).get("goal", ""))

    @cached_property
    def latest(self) -> EntryRow:
        """The row that is always shown. An alert follows the run that it is about, and must not hide it."""
        return next((row for row in self.rows if row.line.mark != "note"), self.rows[0])

    @property
    def troubled(self) -> bool:
        return self.mark not in ("held", "skipped")


def _grouped(lines: list[Line]) -> list[list[Line]]:
    """A day's runs in a row that bought no work and ended alike make one row."""
    groups: list[list[Line]] = []
    before = None
    for line in lines:
        likeness = (line.day, line.outcome) if line.kind == "run" and not line.rounds else None
        if likeness and likeness == before:
            groups[-1].append(line)
        else:
            groups.append([line])
        before = likeness
    return groups


def _chosen(groups: list[list[Line]], most: int) -> list[list[Line]]:
    """The newest half, whatever it holds; then trouble comes before the rest."""
    ranked = sorted(range(len(groups)), key=lambda at: at >= most // 2 and groups[at][0].mark not in days.TROUBLE)
    return [groups[at] for at in sorted(ranked[:most])]


def _cell(day: Day, label: str, name: str, anchors: dict[int, str]) -> Cell:
    if not day.lines:
        return Cell(label, "none", f"{name}: nothing recorded", None)
    return Cell(label, day.mark, f"{name}: {day.words}", anchors.get(id(day.telling)))


class Page:
    def __init__(self, chores: list[Chore], standings: list[Standing], now: float, length: int) -> None:
        self._now, by_id = now, {row.id: row for row in standings if row.state != "stray" or row.entry}
        last = max(local(now, zone).date() for zone in (None, *(chore.zone for chore in chores)))
        self._dates = [last - timedelta(back) for back in reversed(range(length))]
        labels = {day: (f"{day:%b}" if day.day == 1 else str(day.day), _day(day)) for day in self._dates}
        most = max(LEAST_ROWS, min(MOST_ROWS, ROWS_IN_ALL // max(len(chores), 1)))
        cards = [Card(chore, by_id.get(chore.id), labels, most) for chore in chores]
        self.cards = sorted(cards, key=lambda c: (not c.troubled, c.state in ("ended", "by hand"), c.chore.name))
        self._lines = [line for card in cards for line in card.lines]
        self.totals = Totals.of(self._lines)

    def html(self) -> str:
        style = (_HERE / "page.css").read_text(encoding="utf-8")
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_shown
        )
        environment.filters.update(count=count, dollars=_dollars, one_line=one_line, day=_day, words=_words, home=_home)
        used = {cell.mark for card in self.cards for cell in card.cells}
        used |= {row.line.mark for card in self.cards for row in card.rows}
        return environment.from_string((_HERE / "page.html").read_text(encoding="utf-8")).render(
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            cards=self.cards,
            troubled=[card for card in self.cards if card.troubled],
            totals=self.totals,
            chart=chart_of(self._lines, self._dates),
            dates=self._dates,
            legend={mark: words for mark, words in _LEGEND.items() if mark in used},
            now=local(self._now),
            layout=layout,
            most_calls=MOST_CALLS,
            version=loopcron.__version__,
        )


def _day(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b}"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.01 else dollars(usd)


def _home(path: Path) -> str:
    home = Path.home().resolve()
    return os.path.join("~", path.relative_to(home)) if path.is_relative_to(home) else str(path)


def _shown(value: object) -> object:
    """Escaping leaves control characters, and those that turn text round."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _words(text: str) -> Markup:
    """Text, with the commands in it set as code."""
    return Markup(re.sub(layout.CODE_SPAN, r"<code>\1</code>", str(escape(printable(text)))))
