"""A person's check, and a worker's question."""

import pytest

from loopcron.util.times import DAY
from support.api import say, use, verdict
from support.world import at, ended


@pytest.fixture
def draft(world):
    world.write("post.md", "An old line.\n")
    world.loop("""
        goal = "post.md is ready"
        checks = [{ person = "May this go out?" }, "grep -q Draft post.md"]
        execute.command = "cat > ../prompt; echo Draft $LOOPCRON_ROUND > post.md; echo I rewrote it."
        verify.command = '''echo x >> ../judged; echo '{"ok": true, "reason": "It reads well."}' '''
    """)


def test_the_run_ends_waiting_and_approve_shows_the_evidence(world, draft):
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("waiting", 1) and "May this go out?" in exit.reason
    assert world.json("status")["running"] is False
    shown = world.cli("approve", "--dry-run").stdout
    assert all(
        part in shown for part in ("-An old line.\n+Draft 1", "I rewrote it.", "It reads well.", "May this go out?")
    )
    assert world.run().outcome == "waiting"
    assert world.json("approve")["answer"] == "approved"
    assert world.run()[:3] == ("met", "A person approved it.", 0)
    assert world.lines("../judged") == ["x"], "neither waiting nor the answer pays the judge again"
    assert world.run().outcome == "met"


def test_a_rejection_is_the_next_workers_feedback(world, draft):
    world.run()
    world.cli("approve", "--reject", "Too formal.")
    assert ended(world.run()) == ("waiting", 1, None)
    assert "A person rejected it: Too formal." in world.read("../prompt") and world.read("post.md") == "Draft 2\n"


def test_work_that_changed_since_it_was_checked_cannot_be_approved(world, draft):
    world.run()
    world.write("post.md", "Draft, with something slipped in.\n")
    assert "have changed since you were asked" in world.cli("approve", code=1).stderr
    assert ended(world.run()) == ("waiting", 0, None)
    assert "+Draft, with something slipped in." in world.cli("approve").stdout


@pytest.mark.parametrize("settled", [False, True])
def test_an_approval_does_not_cover_a_later_change(world, draft, settled):
    world.run()
    world.cli("approve")
    if settled:
        world.run()
    world.write("post.md", "Draft, with something slipped in.\n")
    assert world.run().outcome == "waiting"


def test_an_approval_does_not_cover_a_later_round_that_changed_only_ignored_files(world, draft):
    world.write(".gitignore", "post.md\n")
    world.run()
    world.cli("approve")
    assert world.run().outcome == "met"
    world.write("post.md", "")
    assert ended(world.run()) == ("waiting", 1, None)


def test_no_person_is_troubled_until_the_rest_of_the_gate_passes(world, draft):
    assert world.run(max_rounds=0).outcome == "yielded"
    assert "is not waiting" in world.cli("approve").stdout


def test_a_scheduled_loop_goes_on_at_the_next_wake_after_the_answer(world, draft, capsys):
    world.now = at("2027-01-01T00:00")
    world.add("0 8 1 * *", "settled", expires=2 * DAY, catch_up=0)
    assert world.fire("2027-01-01T08:00").outcome == "waiting"
    assert "loopcron approve" in capsys.readouterr().out
    assert world.fire("2027-01-20T09:00") is None and world.table, "waiting stops the expiry clock"
    assert world.json("list")[0]["state"] == "waiting"
    world.cli("approve")
    assert world.fire("2027-01-20T10:00").outcome == "met"
    assert world.table == b""


def test_the_worker_can_ask_and_is_told_the_answer(world, api, sandbox):
    world.loop("goal = 'g'\nchecks = ['test -f done']\nexecute.ask = true\nlimits.rounds = 1")
    api.worker = [
        say("Half way.") + use("ask", question="May I drop Python 3.10?") + use("write", path="rash", content="")
    ]
    exit = world.run()
    assert exit.outcome == world.run().outcome == "waiting" and "May I drop Python 3.10?" in exit.reason
    assert not (world.project / "rash").exists() and len(api.requests) == 1
    world.write("hint.md", "The person edits a file before answering.")
    assert "May I drop Python 3.10?" in world.cli("approve", "--reject", "Keep it until June.").stdout
    api.worker, api.judge = [use("write", path="done", content=""), say("Done.")], [verdict(True)]
    assert world.run().outcome == "met"
    assert (
        "A person rejected that. Keep it until June." in api.requests[1].prompt
        and "Half way." in api.requests[1].prompt
    )


ONLY_A_PERSON = """
    goal = "Today's post is in posts/"
    checks = [{ person = "Is it good?" }]
    verify = false
    execute.command = "cat > ../prompt; touch $LOOPCRON_DATE"
"""


def test_where_only_a_person_decides_an_approval_holds_for_one_date(world):
    world.loop(ONLY_A_PERSON)
    world.now = at("2027-01-01T07:00")
    world.add("0 8,20 * * *")
    assert world.fire("2027-01-01T08:00").outcome == "waiting"
    assert "needs your approval" not in world.cli("approve").stderr
    assert [world.fire(f"2027-01-01T{hour}:00").outcome for hour in ("09", "20")] == ["met"] * 2
    assert world.fire("2027-01-02T08:00").outcome == "waiting"
    world.cli("approve")
    world.now = at("2027-01-03T07:00")
    assert [world.run().outcome for _ in range(2)] == ["met"] * 2, "a late answer holds for the date that it settled"


def test_beside_a_command_an_approval_of_unchanged_work_is_not_asked_for_again(world, draft):
    world.run()
    world.cli("approve")
    world.run()
    world.now = world.clock() + DAY
    assert world.run().outcome == "met"


def test_a_rejection_reaches_the_worker_although_a_command_fails_first(world, draft):
    world.run()
    world.cli("approve", "--reject", "Too formal.")
    world.write("post.md", "See my remarks.\n")
    assert world.run().rounds == 1 and "Too formal." in world.read("../prompt")


def test_rejecting_a_change_to_a_settled_loop_with_stages_starts_a_worker(world):
    world.loop("""
        goal = "g"
        verify = false
        execute.command = "cat > ../prompt; echo mended > post"
        stages = [{ goal = "first", checks = ["true"] }, { checks = [{ person = "Fine?" }] }]
    """)
    world.run()
    world.cli("approve")
    assert world.run().outcome == "met"
    world.write("post", "spoilt")
    world.run()
    world.cli("approve", "--reject", "It is spoilt.")
    assert ended(world.run()) == ("waiting", 1, None) and "It is spoilt." in world.read("../prompt")


def test_the_note_with_an_approval_reaches_the_next_stage(world):
    world.loop("""
        goal = "g"
        verify = false
        execute.command = "cat > prompt"
        stages = [{ goal = "first", checks = [{ person = "Fine?" }] }, { checks = ["test -f prompt"] }]
    """)
    world.run()
    world.cli("approve", "--note", "Keep the old flag.")
    assert world.run().outcome == "met" and "Keep the old flag." in world.read("prompt")


def test_a_new_empty_file_is_shown_as_that(world):
    world.loop(ONLY_A_PERSON.replace("[{ person", '["ls 20*", { person'))
    world.run()
    assert "(a new, empty file)" in world.cli("approve", "--dry-run").stdout
