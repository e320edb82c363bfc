"""Years in minutes: real firings, files and SDK calls under a clock that is told the time."""

import time
from typing import NamedTuple

from loopcron.state.history import FILE, OLDER
from loopcron.util.times import DAY, MINUTE, iso
from support.api import say, use, verdict
from support.faults import billed, disk_used


class Life(NamedTuple):
    schedule: str
    gap: float
    work_every: int
    """The goal stops holding at every so many firings. At the others the judge's verdict is replayed."""


DAILY = Life("0 0 * * *", DAY, 1)
EVERY_MINUTE = Life("* * * * *", MINUTE, 200)


def age(world, api, life, firings):
    """Fire so many times, the last at the latest real due time, and check the totals against the server's bill.

    Returns the most bytes of state in each quarter of them.
    """
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop("goal = 'brief.md is fresh'")
    api.worker = lambda r: [use("write", path="brief.md", content=f"fresh {world.now}\n"), say("Written.")][r.step]
    api.judge = lambda r: verdict("fresh" in r.results[0]) if r.step else use("read", path="brief.md")
    start = (time.time() // life.gap - firings) * life.gap
    world.now, peaks, bills, tallest = start + 1, [0] * 4, [], 0
    world.add(life.schedule)
    for number in range(firings):
        if works := number % life.work_every == 0:
            world.write("brief.md", f"stale {number}\n")
        exit = world.fire(start + (number + 1) * life.gap)
        assert (exit.outcome, exit.rounds) == ("met", works), exit
        if api.requests:
            bills.append((world.now, billed(api.requests)))
            api.requests.clear()
        # History rises and falls, so it is looked at every time. The rest changes slowly.
        kept = sum(path.stat().st_size for name in (FILE, OLDER) if (path := world.folder / name).exists())
        tallest = max(tallest, kept)
        if (number + 1) % max(firings // 100, 1) == 0:
            quarter = number * 4 // firings
            peaks[quarter], tallest = max(peaks[quarter], disk_used(world.state) - kept + tallest), 0
    _check_counts(world, bills)
    assert world.snapshot.progress.runs == len(range(0, firings, life.work_every))
    return peaks


def _check_counts(world, bills):
    state = world.snapshot
    assert abs(state.usd_total - sum(usd for _, usd in bills)) < 1e-4
    least, most = (sum(usd for when, usd in bills if when > world.now - DAY - slack) for slack in (0, 10 * MINUTE))
    assert least - 1e-6 <= state.usd_today(world.now) <= most + 1e-6
    assert world.history("run")[-1]["due"] == iso(world.now)
