"""One line for each thing that happened, or did not."""

import json

import pytest

from loopcron.entry import Pause
from loopcron.state import entries, history
from loopcron.state.home import private
from loopcron.util.times import DAY, HOUR, iso
from support.world import at, until


def words(rows):
    return [row["outcome"] or row["kind"] for row in rows]


def line(run, when, **more):
    times = {"started": iso(when), "ended": iso(when)}
    return {"kind": "run", "run": str(run), **times, "outcome": "met", "rounds": 0, "usd": 0, **more}


def test_runs_misses_skips_and_endings_each_have_a_line_and_a_reason(world, ask):
    world.chore("touch $LOOPCRON_DATE", check="test -f $LOOPCRON_DATE")
    world.now = start = at("2026-03-01T07:00")
    world.add("0 8 * * *", max_runs=3)
    world.fire(start + HOUR)
    world.run()
    world.fire(start + 3 * DAY + HOUR)
    entries.set_pause(world.folder, Pause(True, world.now, "Paused by hand"))
    assert words(ask("history", "--json"))[-1] == "paused"
    entries.set_pause(world.folder, Pause(False, start + 6 * DAY))
    world.fire(start + 6 * DAY + HOUR)
    assert ask("history").splitlines() == [
        "RUN  STARTED           OUTCOME  WORK     COST     REASON",
        "1    2026-03-01 08:00  met      1 round  unknown  1 check passed.",
        "2    2026-03-01 08:00  met      no-op    $0.00    1 check passed.",
        "-    2026-03-02 08:00  missed                     2 due times, to 2026-03-03 08:00: the machine was asleep or "
        "off, or the run was killed",
        "3    2026-03-04 08:00  met      1 round  unknown  1 check passed.",
        "-    2026-03-05 08:00  skipped                    2 due times, to 2026-03-06 08:00: the entry was paused",
        "4    2026-03-07 08:00  met      1 round  unknown  1 check passed.",
        "-    2026-03-07 08:00  ended                      used its 3 runs",
    ]
    assert [row["run"] for row in ask("history", "--json", "--notable", "-n", 0) if row["run"]] == ["1", "3", "4"]
    assert words(ask("history", "--json", "-n", 2)) == ["met", "ended"]
    assert "| 2 | 2026-03-01 08:00 | met | no-op | $0.00 |" in ask("history", "--markdown")


def test_a_removal_keeps_its_place_among_later_runs(world, ask):
    world.chore("touch done")
    world.now = world.clock() - DAY
    world.add("0 8 * * *")
    world.run()
    ask("remove", "project")
    world.now += 2 * DAY
    world.run()
    assert words(ask("history", "--json")) == ["met", "ended", "met"]


def test_a_killed_run_shows_at_once_and_once_only(world, ask):
    world.chore("test -f started || { touch started; sleep 60; }; touch done")
    with world.start("run") as run:
        until((world.project / "started").exists)
        assert words(ask("history", "--json")) == ["running"]
        assert "--follow" in ask("history", 1, "--json")["next"]
        run.kill()
    assert [(row["kind"], row["run"]) for row in ask("history", "--json")] == [("crash", "1")]
    world.run()
    assert [(row["kind"], row["run"]) for row in ask("history", "--json")] == [("crash", "1"), ("run", "2")]
    receipt = ask("history", 1)
    assert "killed before it reached an outcome" in receipt and "Round 1" in receipt


def test_outside_a_loops_folder_every_chore_is_listed(world, ask):
    assert ask("history", cwd=world.home) == "Nothing has run yet.\n"
    other = world.write("other.toml", world.chore("touch done").read_text())
    world.now = at("2026-03-01T07:00")
    for path in (world.path, other, world.path):
        world.now += HOUR
        world.run(path)
    everything = ask("history", "--json", cwd=world.home)
    assert [(row["name"], row["run"]) for row in everything] == [("project", "1"), ("other", "1"), ("project", "2")]
    assert ask("history", "--all", "--json") == everything and len(ask("history", "--json")) == 2
    for naming in (["other", 1], ["other.toml", "last"], [everything[1]["id"], 1]):
        assert ask("history", *naming, "--json")["name"] == "other"
    assert ask("history", 2, "--json", cwd=world.home)["name"] == "project"
    assert "Name one" in ask("history", 1, cwd=world.home, code=1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["history", 9], "has no run 9. The last is 1"),
        (["logs", 9, "--follow"], "has no run 9"),
        (["history", "nothing"], 'no loop file or entry "nothing"'),
        (["history", "a", "b"], "A run is a number"),
        (["history", "--json", "--markdown"], "Choose"),
        (["report", "-o", "loop.toml"], "is not a loopcron report"),
        (["report", "-o", "no/such.html"], "There is no folder"),
    ],
)
def test_bad_requests_are_explained(world, ask, arguments, complaint):
    before = world.chore("touch done").read_text()
    world.run()
    assert complaint in ask(*arguments, code=1) and world.read("loop.toml") == before


def test_damaged_lines_hide_no_others_and_fail_nothing(world, ask):
    world.chore("touch done")
    world.run()
    odd = [None, [], {"a": 1}, "x", -1, 1e400, True]
    records = [{**world.history()[0], key: value} for key in world.history()[0] for value in odd]
    junk = b"".join(json.dumps(record).encode() + b"\n" for record in records) + b'\xff\0\n[1]\n{"kind":"ru'
    logged = list(history.lines(log := world.folder / "runs/1.jsonl"))
    log.write_text("".join(f"{json.dumps({**e, key: value})}\n" for e in logged for key in e for value in odd))
    with open(world.folder / history.FILE, "ab") as file:
        file.write(junk)
    assert world.run().outcome == "met"
    rows = ask("history", "--json", "-n", 0)
    assert (rows[0]["run"], rows[-1]["run"]) == ("1", "2")
    for arguments in (["history", "--all"], ["history", 1], ["logs", 1], ["report"]):
        assert ask(*arguments)


def test_history_is_read_from_its_end(world, ask, monkeypatch):
    world.chore("touch done")
    records = [line(run, run * DAY, reason="é" * (run % 700)) for run in range(1, 3654)]
    for name, part in ((history.OLDER, records[:3000]), (history.FILE, records[3000:])):
        (private(world.folder.path) / name).write_text("".join(json.dumps(each) + "\n" for each in part))
    assert list(history.latest(world.folder)) == records[::-1]
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda raw: parsed.append(raw) or loads(raw))
    assert "\n3653 " in ask("history") and 20 < len(parsed) < 30


def test_a_frequent_chores_pruned_days_still_count(world, ask, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 30_000)
    world.chore("touch done")
    private(world.folder.path)
    for run in range(1, 1001):
        failed = {"outcome": "error"} if run == 7 else {}
        history.record(world.folder, line(run, world.clock() - (1000 - run) * 300, metered_usd=0.01, **failed))
    assert len(world.history()) < 500
    totals = ask("report", "--json")
    assert (totals["runs"], totals["met"], totals["usd"]) == (1000, 999, 10)
    assert "summed up" in ask("history", "-n", 0) and "no longer in its history" in ask("history", 7, code=1)


def test_alerts_are_lines_but_not_runs(world, ask):
    world.chore("touch done")
    world.run()
    alert = {"kind": "alert", "started": iso(world.clock()), "about": "project: stalled", "to": "notify.urls[0]"}
    history.record(world.folder, {**alert, "sent": False, "reason": "Refused."})
    assert "unsent" in (last := ask("history").splitlines()[-1]) and "to notify.urls[0]. Refused." in last
    assert ask("report", "--json")["runs"] == 1
