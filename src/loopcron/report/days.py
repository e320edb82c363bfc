"""A chore's history, day by day."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import takewhile

from loopcron.report.chores import Chore
from loopcron.report.lines import Line, Mark
from loopcron.util.text import count

_GRAVEST_FIRST: tuple[Mark, ...] = ("failed", "waiting", "missed", "running", "worked", "held", "skipped", "note")
TROUBLE = _GRAVEST_FIRST[:3]


@dataclass
class Day:
    date: date
    lines: list[Line] = field(default_factory=list)
    """Newest first."""

    @property
    def telling(self) -> Line:
        """The line that says most about the day."""
        return min(self.lines, key=lambda line: _GRAVEST_FIRST.index(line.mark))

    @property
    def mark(self) -> Mark:
        mark = self.telling.mark
        if mark not in TROUBLE:
            return mark
        last = next(line for line in self.lines if line.mark in TROUBLE or line.outcome == "met")
        return "recovered" if last.outcome == "met" else mark

    @property
    def words(self) -> str:
        tally: Counter[str] = Counter()
        for line in reversed(self.lines):
            word = f"{line.word}, {'with work' if line.rounds else 'no-op'}" if line.work else line.word
            tally[word] += line.runs or 1
        return "; ".join(word if times == 1 else f"{word} ({count(times, 'time')})" for word, times in tally.items())


def within(chore: Chore, first: date, last: date) -> tuple[list[Line], list[Day]]:
    """The lines that bear on those days, newest first, and the days. Nothing older is read."""
    days = {day: Day(day) for day in _span(first, last)}
    kept: list[Line] = []
    for line in chore.lines():
        if line.kind == "paused":
            covered = list(_span(max(line.day, first), last))
        else:
            covered = _covered(chore, line, first) if line.times > 1 else [line.day]
        if line.outcome and line.started.date() < first and kept:
            break
        kept.append(line)
        for day in covered:
            if day in days:
                days[day].lines.append(line)
    return kept, list(days.values())


def _covered(chore: Chore, line: Line, first: date) -> list[date]:
    """Of several due times only the first and the last are recorded."""
    end = line.ended or line.started
    if line.times > (end.date() - line.day).days or not (chore.entry and chore.zone):
        return list(_span(max(line.day, first), end.date()))
    from loopcron.scheduler import schedule

    between = schedule.parse(chore.entry.schedule).times(line.started.timestamp(), chore.zone)
    dates = (chore.moment(due).date() for due in takewhile(lambda due: due < end.timestamp(), between))
    return list({line.day, *dates, end.date()})


def _span(first: date, last: date) -> Iterator[date]:
    return (first + timedelta(offset) for offset in range((last - first).days + 1))
