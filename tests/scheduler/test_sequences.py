"""Faults, pauses, edits and caps in combination, over several due times."""

import pytest

from loopcron.engine import approval
from loopcron.entry import BY_PERSON, Pause
from loopcron.scheduler import listing
from loopcron.state import entries
from loopcron.util.times import DAY, HOUR
from support.api import refuse, say, use
from support.world import at, ended

BRIEF = "echo $LOOPCRON_DATE >> log; touch $LOOPCRON_DATE"
HAS_BRIEF = "test -f $LOOPCRON_DATE"
DEFERS_AFTER_WORK = f"{HAS_BRIEF} && {{ test -f online || exit 75; }}"
IMPOSSIBLE_UNTIL_FIXED = """
    goal = "g"
    on_impossible = "pause"
    execute.command = "echo $LOOPCRON_DATE >> log"
    verify.command = '''test -f log && ! test -f mended && no=true
        printf '{"ok": false, "impossible": %s, "reason": "r"}' ${no:-false}'''
"""


def add(world, until="forever", schedule="0 8 * * *", **wish):
    world.now = at("2027-01-01T00:30")
    return world.add(schedule, until, **wish)


def resume(world, when):
    entries.set_pause(world.folder, Pause(False, at(when)))


# Allowances


def test_an_attempt_whose_last_verdict_never_came_does_not_cost_the_next_due_time_its_work(world):
    world.chore(BRIEF, check=DEFERS_AFTER_WORK, extra="[limits]\nrounds = 1")
    add(world)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    world.write("online", "")
    assert ended(world.fire("2027-01-02T08:00")) == ("met", 1, None)


def test_nor_does_one_that_had_used_its_dollars(world, api):
    world.loop(
        f"goal = 'g'\nverify = false\nchecks = ['test -f junk || exit 1; test -f online || exit 75; {HAS_BRIEF}']"
    )
    api.worker = lambda request: use("write", path="junk", content="").but(usage={"output_tokens": 16_000})
    add(world)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    world.write("online", "")
    api.worker = [use("write", path="2027-01-02", content=""), say("Done.")]
    assert world.fire("2027-01-02T08:00").outcome == "met"


def test_attempts_that_never_get_their_last_verdict_still_fall_to_one_a_day(world):
    world.chore(
        "echo $LOOPCRON_DUE >> log", check="grep -q $LOOPCRON_DUE log && exit 75; false", top="limits.rounds = 1"
    )
    add(world, schedule="0 * * * *")
    for hour in range(1, 7):
        world.fire(f"2027-01-01T0{hour}:00")
    assert [line[11:13] for line in world.lines("log")] == ["01", "02", "03"]


def test_one_attempt_that_is_resumed_and_fails_again_is_not_three_unmet_attempts(world):
    world.chore("echo >> log; test -f mended && touch done")
    add(world)
    world.fire("2027-01-01T01:00")
    assert [world.run().outcome for _ in range(3)] == ["error"] * 3
    world.write("mended", "")
    assert world.fire("2027-01-01T08:00").outcome == "met"


def test_a_standing_chore_that_failed_at_a_later_stage_starts_the_next_date_at_its_first(world):
    world.loop(f"""
        goal = "g"
        verify = false
        [[stages]]
        name = "fetch"
        goal = "The day's data is here"
        checks = ["{HAS_BRIEF}"]
        execute.command = "{BRIEF}"
        [[stages]]
        name = "write"
        checks = ["false"]
        execute.command = "true"
    """)
    add(world)
    assert world.fire("2027-01-01T08:00").outcome == world.fire("2027-01-02T08:00").outcome == "stalled"
    assert world.lines("log") == ["2027-01-01", "2027-01-02"]


def test_a_goal_that_is_edited_during_the_gate_and_then_holds_buys_no_work(world):
    world.chore("touch worked", check="true").rename(world.root / "edited.toml")
    world.chore("touch worked", check=f"cp {world.root}/edited.toml loop.toml; false")
    assert ended(world.run()) == ("met", 0, None)


def test_making_up_yesterdays_due_time_does_not_lift_todays_impossible(world):
    world.loop(IMPOSSIBLE_UNTIL_FIXED.replace('"pause"', '"stop"'))
    add(world, schedule="0 23 * * *")
    world.now = at("2027-01-02T00:10")
    assert world.run().outcome == "impossible"
    world.write("mended", "")
    assert world.fire("2027-01-02T01:00").outcome == "rounds"
    assert ended(world.fire("2027-01-02T23:00")) == ("impossible", 0, None)


# Lifetimes


def test_work_whose_due_time_a_pause_then_skips_counts_as_a_run(world):
    world.chore(BRIEF, check=DEFERS_AFTER_WORK)
    add(world, max_runs=1)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    resume(world, "2027-01-02T07:00")
    world.fire("2027-01-02T08:00")
    assert (world.lines("log"), world.entry.ended) == (["2027-01-01"], "used its 1 run with the goal unmet")


def test_a_run_by_hand_does_not_hide_the_work_of_a_firing_that_was_put_off(world):
    world.chore(BRIEF, check=DEFERS_AFTER_WORK)
    add(world, max_runs=1)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    (world.project / "2027-01-01").unlink()
    world.write("online", "")
    world.now += HOUR / 2
    assert ended(world.run()) == ("met", 1, None)
    assert (world.fire("2027-01-01T09:00").outcome, world.entry.ended) == ("met", "used its 1 run")


def test_nor_does_an_edit_before_that_work_is_judged(world):
    world.chore(BRIEF, check=DEFERS_AFTER_WORK)
    add(world, max_runs=1)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    world.chore(BRIEF, check=HAS_BRIEF)
    assert (world.fire("2027-01-01T09:00").outcome, world.entry.ended) == ("met", "used its 1 run")


def test_an_entry_that_stays_only_for_an_answer_starts_no_further_run(world):
    world.loop(f"""
        goal = "g"
        verify = false
        checks = ["{HAS_BRIEF}", {{ person = "Good?" }}]
        execute.command = "{BRIEF}"
    """)
    add(world, max_runs=1)
    assert world.fire("2027-01-01T08:00").outcome == world.fire("2027-01-02T08:00").outcome == "waiting"
    world.write("other.md", "This voids the question.")
    world.fire("2027-01-03T08:00")
    assert (world.lines("log"), world.entry.ended) == (["2027-01-01"], "used its 1 run with the goal unmet")


def test_the_last_run_may_still_act_on_a_rejection(world):
    world.loop(
        "goal = 'g'\nverify = false\nchecks = ['test -f log', { person = 'Good?' }]\nexecute.command = 'echo >> log'"
    )
    add(world, max_runs=1)
    world.fire("2027-01-01T08:00")
    world.fire("2027-01-01T23:00")
    with approval.asked(world.folder) as asked:
        asked.answer(approved=False, note="Again.")
    assert world.fire("2027-01-02T01:00")[:3:2] == ("waiting", 1)


def test_resuming_after_impossible_does_not_pass_the_cap_on_runs(world):
    world.loop(IMPOSSIBLE_UNTIL_FIXED)
    add(world, "settled", max_runs=1)
    assert world.fire("2027-01-01T08:00").outcome == "impossible"
    world.write("mended", "")
    resume(world, "2027-01-01T09:00")
    world.fire("2027-01-02T08:00")
    assert (world.lines("log"), world.entry.ended) == (["2027-01-01"], "used its 1 run with the goal unmet")


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_entry_does_not_expire_while_impossible_holds_it_for_a_person(world, by_hand):
    world.loop(IMPOSSIBLE_UNTIL_FIXED)
    add(world, "settled")
    world.fire("2027-01-01T01:00")
    assert (world.run() if by_hand else world.fire("2027-01-01T08:00")).outcome == "impossible"
    world.write("mended", "")
    resume(world, "2027-02-01T07:00")
    assert world.fire("2027-02-01T08:00").rounds == 3
    assert listing.rows(world.state, world.now)[0].as_json(world.now)["expires"].startswith("2027-02-10")


def test_the_same_add_starts_anew_if_the_entry_is_over_but_not_yet_removed(world):
    world.chore("touch done")
    world.now = world.clock() - 30 * DAY
    first = world.add("0 8 * * *", "settled")
    entries.set_pause(world.folder, Pause(True, world.now, BY_PERSON))
    world.now = None
    assert world.add("0 8 * * *", "settled") == first, "a repair gives it no new life"
    added = world.json("add", "0 8 * * *", "--until", "settled", "--tz", "UTC")
    assert world.fire(added["next"]).outcome == "met"


def test_list_names_no_next_firing_beyond_the_expiry(world):
    world.chore("touch done")
    add(world, expires=DAY)
    world.fire("2027-01-01T08:00")
    assert listing.rows(world.state, world.now)[0].next is None


def test_a_cap_on_runs_that_the_calendar_cannot_hold_is_no_bug(world):
    world.chore("true")
    assert add(world, "settled", "0 0 29 2 *", max_runs=10_000).expires_at > at("2100-01-01T00:00")


# Silence


def test_a_long_retry_after_is_obeyed_but_the_due_times_that_it_costs_are_reported_as_they_pass(world, api, capsys):
    world.loop("goal = 'g'\nverify = false\nchecks = ['false']")
    api.worker = [refuse(429, "rate_limit_error", headers={"retry-after": 6 * DAY})]
    add(world)
    assert world.fire("2027-01-01T08:00").outcome == "deferred"
    assert not any(world.fire(world.now + HOUR) for _ in range(14))
    assert "too long ago to make up" in capsys.readouterr().out and len(api.requests) == 1


# The firing's surroundings


def test_a_python_loops_relative_paths_mean_in_a_firing_what_they_do_by_hand(world):
    world.write("notes.md", "")
    path = world.write(
        "loop.py",
        """
        from pathlib import Path
        from loopcron import Loop

        loop = Loop("g", checks=[lambda r: Path("notes.md").exists()], execute={"command": "true"}, verify=False)
        """,
    )
    id = world.json("add", "@daily", path, "--until", "forever")["id"]
    assert world.json("run", "--entry", id, "--now")["outcome"] == "met"
    assert world.json("run", path, cwd=world.home)["outcome"] == "met"
