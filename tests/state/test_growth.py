"""The disk used levels off and the totals stay right. benchmarks/growth.py measures the time."""

import pytest

from loopcron.events import Exit, Notice
from loopcron.state import history
from loopcron.state.home import private
from loopcron.util.times import DAY, HOUR, iso
from support.ageing import DAILY, EVERY_MINUTE, age
from support.faults import disk_used
from support.world import FULL, at

pytestmark = pytest.mark.durability


@pytest.mark.parametrize(
    ("life", "full", "quick"),
    [(DAILY, 3653, 220), (EVERY_MINUTE._replace(work_every=200 if FULL else 4), 100_000, 600)],
    ids=["ten years", "100,000 firings"],
)
def test_the_disk_levels_off_and_spend_stays_right(world, api, monkeypatch, life, full, quick):
    if not FULL:
        monkeypatch.setattr(history, "MAX_BYTES", 5_000)
    peaks = age(world, api, life, full if FULL else quick)
    assert peaks[3] <= max(peaks[:3]) * 1.02
    print(f"most bytes in each quarter: {peaks}")


def test_history_of_a_daily_chore_keeps_between_one_year_and_two(world):
    private(world.folder.path)
    for day in range(3653):
        history.record(world.folder, {"kind": "run", "started": iso(day * DAY), "reason": "x" * 200})
        assert day % 100 or day < 365 or 365 <= len(world.history()) <= 732


def test_retries_never_push_out_the_log_of_real_work(world):
    world.chore("touch done", check="test -f later && exit 75; test -f done")
    world.run()
    world.write("later", "")
    for _ in range(history.KEEP_IDLE_LOGS + 5):
        world.run()
    logs = sorted(path.name for path in (world.folder / "runs").glob("*.jsonl"))
    assert [name for name in logs if "idle" not in name] == ["1.jsonl", "2.jsonl"]
    assert len(logs) <= history.KEEP_IDLE_LOGS + 3


def test_a_runs_log_is_bounded_and_still_ends_with_its_outcome(world):
    log = history.RunLog(world.folder)
    for _ in range(300):
        log.write(Notice("x" * 10_000))
    log.write(Exit("met", "Done."))
    log.close(idle=False)
    assert disk_used(world.state) < history.MAX_LOG_BYTES + 20_000
    assert list(history.lines(world.folder / "runs" / "1.jsonl"))[-1]["outcome"] == "met"


def test_a_firing_that_is_not_due_writes_nothing(world):
    world.chore("touch done")
    world.now = start = at("2027-03-01T07:00")
    world.add("0 8 * * *")
    world.fire(start + HOUR)
    before = {path: path.stat().st_mtime_ns for path in world.state.rglob("*")}
    assert not any(world.fire(start + hour * HOUR) for hour in range(2, 25))
    assert {path: path.stat().st_mtime_ns for path in world.state.rglob("*")} == before
