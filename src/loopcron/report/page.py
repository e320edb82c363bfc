"""The report: one HTML page that runs no script and makes no request."""

import base64
import hashlib
import os
import re
from datetime import date, timedelta
from itertools import groupby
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
from loopcron.scheduler.listing import EntryRow
from loopcron.state import definitions
from loopcron.util.text import count, dollars, one_line, printable
from loopcron.util.times import local

LEAST_ROWS, MOST_ROWS = 10, 60  # for each chore
ROWS_IN_ALL = 500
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


class PageRow(NamedTuple):
    anchor: str
    line: Line
    times: int
    """How many similar lines of that day it stands for."""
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
        return cls(
            runs=sum(line.runs for line in lines),
            met=sum(line.runs for line in lines if line.outcome == "met"),
            no_ops=sum(line.runs for line in lines if line.no_op),
            missed=sum(line.times for line in lines if line.kind == "missed"),
            usd=round(sum(line.metered_usd for line in lines), 6),
            unmetered=sum(line.runs for line in lines if line.usd is None),
            replays=sum(line.replays for line in lines),
            saved_usd=round(sum(line.saved_usd for line in lines), 6),
        )


class Card:
    """One chore."""

    def __init__(self, chore: Chore, standing: EntryRow | None, labels: dict[date, tuple[str, str]], most: int) -> None:
        self.chore = chore
        self.standing = standing
        self.state = standing.state if standing else "by hand"
        self.mark = _STATE_MARKS.get(self.state, "failed")
        self.troubled = self.mark not in ("held", "skipped")
        first = min(labels)
        lines, calendar = days.within(chore, list(labels))
        self.lines = [line for line in lines if line.started.date() >= first]
        self.totals = Totals.of(self.lines)
        recent = lines[:1] + [line for line in lines[1:] if (line.ended or line.started).date() >= first]
        groups = [list(group) for _, group in groupby(recent, _row_key)]
        shown = _chosen(groups, most)
        self.left_out = sum(map(len, groups)) - sum(map(len, shown))
        self.rows = [
            PageRow(f"r-{chore.id}-{at}", line, 1 + len(similar), receipt_of(chore, line) if line.run else None)
            for at, (line, *similar) in enumerate(shown)
        ]
        anchors = {id(line): row.anchor for row, group in zip(self.rows, shown, strict=True) for line in group}
        self.cells = [_cell(day, *labels[day.date], anchors) for day in calendar]
        self.definitions = {k: v for row in self.rows if row.receipt for k, v in row.receipt.definitions.items()}
        latest = next((line.definition for line in lines if line.definition), None)
        definition = definitions.load(chore.state, latest) if latest else None
        self.goal = str(definition.get("goal", "")) if definition else ""

    @property
    def latest(self) -> PageRow:
        """The row that is always shown. An alert follows the run that it is about, and must not hide it."""
        return next((row for row in self.rows if row.line.mark != "note"), self.rows[0])


def _row_key(line: Line) -> object:
    """Consecutive runs of one day share a row if they started no worker and had the same outcome."""
    return (line.day, line.outcome) if line.kind == "run" and not line.rounds else id(line)


def _chosen(groups: list[list[Line]], most: int) -> list[list[Line]]:
    """At most `most` groups. Half are the newest, and for the other half trouble comes first."""
    ranked = sorted(range(len(groups)), key=lambda at: at >= most // 2 and groups[at][0].mark not in days.TROUBLE)
    return [groups[at] for at in sorted(ranked[:most])]


def _cell(day: Day, label: str, name: str, anchors: dict[int, str]) -> Cell:
    if not day.lines:
        return Cell(label, "none", f"{name}: nothing recorded", None)
    return Cell(label, day.mark, f"{name}: {day.summary}", anchors.get(id(day.worst)))


class Page:
    def __init__(self, chores: list[Chore], standings: list[EntryRow], now: float, length: int) -> None:
        self._now = now
        by_id = {row.id: row for row in standings if row.state != "stray" or row.entry}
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
    """HTML escaping does not remove control characters, or those that reverse the direction of text."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _words(text: str) -> Markup:
    """Text, with the commands in it set as code."""
    return Markup(re.sub(layout.CODE_SPAN, r"<code>\1</code>", str(escape(printable(text)))))
