"""The judge sees all that workers changed since the goal last held, and nothing else."""

import pytest

from loopcron.events import HandedOff
from loopcron.workspace.diffs import without_edit
from support.api import say, steps, use, verdict
from support.world import at, ended


def script(api, *rounds):
    """Each round writes these files."""
    api.worker = [
        reply
        for files in rounds
        for reply in (*(use("write", path=n, content=t) for n, t in files.items()), say("Did it."))
    ]


def last_prompt(api):
    return api.of("judge")[-1].prompt


def test_a_change_from_a_round_whose_check_failed_is_shown_later(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    script(api, {"cheat.txt": "drop the tests\n"}, {"done": ""})
    api.judge = [verdict(True)]
    assert ended(world.run()) == ("met", 2, None)
    assert "added cheat.txt\nadded done" in last_prompt(api)
    assert "+drop the tests" in last_prompt(api)


def test_rejected_work_is_shown_again_with_the_objection_and_the_note_last(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']\nlimits.rounds = 2")
    script(api, {"done": "faked\n"}, {})
    api.judge = [verdict(False, "That is faked."), verdict(False, "Still.")]
    assert world.run().outcome == "rounds"
    prompt = last_prompt(api)
    assert prompt.index("+faked") < prompt.index("That is faked.") < prompt.index("Did it.")
    assert prompt.endswith("Did it.\n</data>")


@pytest.mark.parametrize("between", ["fresh", "another day", "a new goal"])
def test_the_baseline_outlasts_attempts_and_days(world, api, between):
    world.loop("goal = 'g'\nchecks = ['test -f done']\nlimits.rounds = 1")
    world.now = at("2027-03-01T07:00")
    world.add("0 8 * * *")
    script(api, {"cheat.txt": "x\n"}, {"done": ""})
    api.judge = [verdict(True)]
    assert world.fire("2027-03-01T08:00").outcome == "rounds"
    if between == "a new goal":
        world.loop("goal = 'h'\nchecks = ['test -f done']")
    exit = world.fire("2027-03-02T08:00") if between == "another day" else world.run(fresh=between == "fresh")
    assert exit.outcome == "met"
    assert "added cheat.txt" in last_prompt(api)


def test_the_users_edits_between_runs_are_not_the_workers(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    world.write("shared.txt", "one\ntwo\nthree\nfour\n")
    script(api, {"shared.txt": "one\nworker\nthree\nfour\n"}, {"done": ""})
    api.judge = [verdict(True)]
    assert world.run(max_rounds=1).outcome == "yielded"
    world.write("mine.txt", "mine")
    world.write("shared.txt", "one\nworker\nthree\nfour\nuser\n")
    assert world.run().outcome == "met"
    assert "-two\n+worker" in last_prompt(api)
    assert "+user" not in last_prompt(api)
    assert "mine.txt" not in last_prompt(api)


def test_work_that_was_undone_is_not_shown(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    script(api, {"cheat.txt": "x\n"}, {"done": ""})
    api.judge = [verdict(True)]
    world.run(max_rounds=1)
    world.cli("undo")
    assert world.run().outcome == "met"
    assert "cheat.txt" not in last_prompt(api)


def test_accepted_work_is_not_presented_as_new(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    script(api, {"done": "", "first.txt": "x\n"}, {"done": ""})
    api.judge = lambda request: verdict(True)
    world.run()
    assert world.run(rejudge=True).outcome == "met"
    assert "All work" not in last_prompt(api)
    (world.project / "done").unlink()
    assert world.run().rounds == 1
    assert "added done" in last_prompt(api)
    assert "first.txt" not in last_prompt(api)


def test_the_diff_is_bounded_and_the_whole_can_be_read_with_every_rounds_calls(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    big = "".join(f"line {number}\n" for number in range(3000))
    script(api, {"a-big.txt": big, "z-small.txt": "the one line\n"}, {"done": ""})
    api.judge = steps(use("read", path="@diff", offset=1500, limit=5), use("read", path="@calls"), verdict(True))
    assert world.run().outcome == "met"
    request = api.of("judge")[-1]
    assert len(request.prompt) < 8000
    assert "+the one line" in request.prompt
    assert "+line 1500" in request.results[0]
    assert "# Round 1" in request.results[1]
    assert "# Round 2" in request.results[1]


def test_a_secret_in_the_diff_is_neither_sent_nor_kept_for_the_judge(world, api):
    world.write(".env", "PASSWORD=hunter2-Zx81-abcdef\n")
    world.loop("goal = 'g'\nchecks = ['test -f done']\nexecute.command = 'cp .env done'")
    api.judge = [verdict(True)]
    assert world.run().outcome == "met"
    assert "+[secret:.env]" in last_prompt(api)
    assert "hunter2" not in (world.folder / "work.diff").read_text()


def test_a_lost_record_is_rebuilt_from_undo(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    script(api, {"cheat.txt": "x\n"}, {"done": ""})
    api.judge = [verdict(True)]
    world.run(max_rounds=1)
    (world.folder / "undo/baseline/work.json").write_text("{")
    assert world.run().outcome == "met"
    assert "added cheat.txt" in last_prompt(api)


@pytest.mark.parametrize(
    ("old", "new", "current", "expected"),
    [
        ("a b c", "a X b c", "a X b c U", "a b c U"),
        ("a b c", "a c", "U a c", "U a b c"),
        ("a b c", "a X c", "a U c", "a U c"),
        ("a b c", "a X Y c", "a X U Y c", "a b U c"),
        ("", "X Y", "X U", "U"),
    ],
)
def test_an_edit_is_taken_out_of_a_file_that_has_changed_since(old, new, current, expected):
    def lines(words):
        return "".join(f"{word}\n" for word in words.split()).encode()

    assert without_edit(lines(current), lines(old), lines(new)) == lines(expected)


REASON = "The vendor has shut the API down."


def test_a_judge_rules_on_giving_up_although_a_check_failed(world, api):
    world.loop("goal = 'g'\nchecks = ['false']")
    api.worker = [use("give_up", reason=REASON)]
    api.judge = [verdict(False, "I saw the notice.", impossible=True)]
    exit = world.run()
    assert ended(exit) == ("impossible", 1, None)
    assert REASON in last_prompt(api)
    assert world.seen(HandedOff)[0].gave_up == REASON
    for text in (
        exit.reason,
        *(world.cli(*words).stdout for words in (["status"], ["debrief"], ["history", ".", "1"])),
    ):
        assert REASON in " ".join(text.split())


def test_a_worker_is_sent_back_if_the_judge_sees_a_way(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    api.worker = [use("give_up", reason=REASON), use("write", path="done", content=""), say("Done.")]
    api.judge = [verdict(False, "Use the mirror."), verdict(True)]
    exit = world.run()
    assert ended(exit) == ("met", 2, None)
    assert "Use the mirror." in api.of("worker")[1].prompt
    assert REASON not in exit.reason


def test_giving_up_never_passes_a_failed_check(world, api):
    world.loop("goal = 'g'\nchecks = ['false']")
    api.worker = [use("give_up", reason=REASON)]
    api.judge = [verdict(True)]
    exit = world.run()
    assert ended(exit) == ("stalled", 1, None)
    assert exit.why.cause == "gave_up"


def test_without_a_judge_giving_up_ends_the_attempt_and_the_alert_says_why(world, capsys):
    world.chore(f"echo 'GIVE_UP: {REASON}'")
    world.now = at("2027-03-01T07:00")
    world.add("0 8 * * *")
    assert ended(world.fire("2027-03-01T08:00")) == ("stalled", 1, None)
    assert REASON in capsys.readouterr().out
    assert world.run().rounds == 0
