"""The spend chart's geometry, in percent, so that it fits any width with its text at full size."""

import math
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from loopcron.report.lines import Line

_TICKS = 4
_LABELS = 6


class Bar(NamedTuple):
    date: date
    usd: float
    saved_usd: float
    x: float
    spent: float
    saved: float
    labelled: bool


class Chart(NamedTuple):
    bars: list[Bar]
    width: float
    ticks: list[tuple[str, float]]
    """Each one's label and height."""


def chart_of(lines: Iterable[Line], dates: list[date]) -> Chart | None:
    """None if nothing was spent or saved."""
    spent = dict.fromkeys(dates, 0.0)
    saved = dict.fromkeys(dates, 0.0)
    for line in lines:
        if (day := line.started.date()) in spent:
            spent[day] += line.metered_usd
            saved[day] += line.saved_usd
    most = max(spent[day] + saved[day] for day in dates)
    if not most:
        return None
    power = 10 ** math.floor(math.log10(most / _TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * _TICKS >= most)
    steps = math.ceil(most / step)
    decimals = 0 if step >= 1 else max(2, -math.floor(math.log10(step)))
    ticks = [(f"${n * step:,.{decimals}f}", n * 100 / steps) for n in range(steps + 1)]
    scale = 100 / (steps * step)
    slot = 100 / len(dates)
    every = math.ceil(len(dates) / _LABELS)
    bars = []
    for at, day in enumerate(dates):
        heights = spent[day] * scale, saved[day] * scale
        bars.append(Bar(day, spent[day], saved[day], (at + 0.5) * slot, *heights, labelled=at % every == every // 2))
    return Chart(bars, min(slot * 0.64, 6), ticks)
