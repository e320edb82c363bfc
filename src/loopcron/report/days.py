"""A chore's history, day by day."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from datetime import date
from itertools import takewhile
from typing import NamedTuple

from loopcron.report.chores import Chore
from loopcron.report.lines import Line, Mark
from loopcron.scheduler import schedule
from loopcron.util.text import count

_WORST_FIRST: tuple[Mark, ...] = ("failed", "waiting", "missed", "running", "worked", "held", "skipped", "note")
TROUBLE = _WORST_FIRST[:3]


class Day(NamedTuple):
    date: date
    lines: list[Line]
    """Newest first."""

    @property
    def worst(self) -> Line:
        return min(self.lines, key=lambda line: _WORST_FIRST.index(line.mark))

    @property
    def mark(self) -> Mark:
        mark = self.worst.mark
        if mark not in TROUBLE:
            return mark
        last = next(line for line in self.lines if line.mark in TROUBLE or line.outcome == "met")
        return "recovered" if last.outcome == "met" else mark

    @property
    def summary(self) -> str:
        tally: Counter[str] = Counter()
        for line in reversed(self.lines):
            work = "with work" if line.rounds else line.work
            tally[f"{line.word}, {work}" if work else line.word] += line.runs or 1
        return "; ".join(word if times == 1 else f"{word} ({count(times, 'time')})" for word, times in tally.items())


def within(chore: Chore, dates: list[date]) -> tuple[list[Line], list[Day]]:
    """The lines that concern those dates, newest first, and the days. Nothing older is read."""
    days = {day: Day(day, []) for day in dates}
    kept: list[Line] = []
    for line in chore.lines():
        if line.outcome and line.started.date() < dates[0] and kept:
            break
        kept.append(line)
        for day in _covered(chore, line, dates):
            if day in days:
                days[day].lines.append(line)
    return kept, list(days.values())


def _covered(chore: Chore, line: Line, dates: list[date]) -> Iterable[date]:
    """The days that a line stands for. Of several due times, only the first and the last are recorded."""
    if line.kind == "paused":
        return (day for day in dates if day >= line.day)
    if line.times <= 1:
        return [line.day]
    end = line.ended or line.started
    if line.times > (end.date() - line.day).days or not (chore.entry and chore.zone):
        return dates[bisect_left(dates, line.day) : bisect_right(dates, end.date())]
    later = schedule.parse(chore.entry.schedule).times(line.started.timestamp(), chore.zone)
    between = takewhile(lambda due: due < end.timestamp(), later)
    return {line.day, *(chore.moment(due).date() for due in between), end.date()}
