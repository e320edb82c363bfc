"""The round loop, with programs as worker and judge."""

import json

import pytest

from loopcron.engine import runner
from loopcron.engine.rounds import RunOptions
from loopcron.events import Checked, Judged, RoundStarted
from loopcron.loop import Check, LoopConfig, Role, Stage
from loopcron.state import lock
from loopcron.util.stop import Stop
from loopcron.util.times import local
from support.world import at, ended

COUNT = "echo x >> rounds"


def judged(world, worker, judge, top="", limits=""):
    world.loop(f"""
        goal = "It is done"
        {top}
        execute.command = {json.dumps(worker)}
        verify.command = {json.dumps(judge)}
        {limits}
    """)


def answer(ok, reason="Seen.", impossible=False):
    return f"echo '{json.dumps({'ok': ok, 'impossible': impossible, 'reason': reason})}'"


def test_a_goal_that_holds_buys_no_work(world):
    world.chore(COUNT, check="true")
    assert world.run()[:3] == ("met", "1 check passed.", 0)
    assert world.lines("rounds") == []


def test_work_goes_on_until_the_gate_passes(world):
    world.chore(COUNT, check="test $(wc -l < rounds) = 2")
    exit = world.run()
    assert (exit.outcome, exit.rounds, exit.usd) == ("met", 2, None)
    assert [(v.round, v.ok) for v in world.seen(Judged)] == [(0, False), (1, False), (2, True)]


def test_the_reason_and_the_note_reach_the_next_worker(world):
    worker = "cat > prompt$LOOPCRON_ROUND; echo tried plan $LOOPCRON_ROUND"
    judged(world, worker, f"test -f prompt2 && {answer(True)} || {answer(False, 'The title is missing.')}")
    assert world.run().outcome == "met"
    assert "The title is missing." in world.read("prompt2")
    assert "Round 1: tried plan 1" in world.read("prompt2")


def test_round_40_starts_as_small_as_round_2(world):
    world.chore("wc -c >> sizes; seq 2000", check="false", extra="[limits]\nrounds = 40")
    assert world.run().rounds == 40
    sizes = [int(size) for size in world.lines("sizes")]
    assert sizes[39] <= sizes[1] + 5


def test_a_failed_check_keeps_the_judge_out(world):
    judged(world, "true", f"touch judged; {answer(True)}", top="checks = ['false']")
    assert world.run().outcome == "stalled"
    assert not (world.project / "judged").exists()


def test_the_judge_can_stop_a_worker_that_acts_on_the_world_from_retrying(world):
    judge = f"test -f rounds && {answer(False, 'The limit was breached.', True)} || {answer(True)}"
    judged(world, COUNT, judge, top="checks = ['false']\nexecute.network = true")
    assert world.run()[:3] == ("impossible", "The limit was breached.", 1)
    assert not world.seen(Judged)[0].ok, "the judge's ok must not outvote a failed check"


def test_every_check_runs_so_that_one_round_can_fix_them_all(world):
    world.loop("goal = 'g'\nverify = false\nexecute.command = 'cat > p'\nchecks = ['echo one; false', ['false']]")
    world.run(max_rounds=1)
    assert [check.ok for check in world.seen(Checked)] == [False] * 4
    assert "`echo one; false` failed (exit 1).\none\n`false` failed" in world.read("p")


@pytest.mark.parametrize(
    "printed",
    ["", "PASS", '{"ok": true}', '{"ok": "yes", "reason": "r"}', '{"ok": true, "reason": " "}', "[true]",
     '{"ok": true, "impossible": true, "reason": "r"}', '{"ok": false, "reason": "r"} {"ok": true, "reason": "r"}'],
)  # fmt: skip
def test_an_unreadable_verdict_is_never_a_pass_and_buys_no_work(world, printed):
    judged(world, COUNT, f"echo '{printed}'")
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("error", 0)
    assert "no readable verdict" in exit.reason


def test_resuming_never_renews_the_allowance(world):
    world.chore(COUNT, check="false")
    assert [world.run(max_rounds=2).outcome, world.run().outcome, world.run().outcome] == [
        "yielded",
        "rounds",
        "rounds",
    ]
    assert len(world.lines("rounds")) == 3


def test_a_goal_fixed_by_hand_settles_with_no_allowance_left(world):
    world.chore(COUNT)
    assert world.run().outcome == "rounds"
    world.write("done", "")
    assert ended(world.run()) == ("met", 0, None)


def test_a_changed_limit_applies_at_once(world):
    world.chore(COUNT)
    world.run()
    world.chore(COUNT, extra="[limits]\nrounds = 4")
    assert ended(world.run()) == ("rounds", 1, None)


def test_fresh_forgets_progress_and_nothing_else(world):
    world.chore(COUNT)
    world.run()
    assert world.run(fresh=True).rounds == 3
    assert len(world.lines("rounds")) == 6
    assert len(world.history("run")) == 2


def test_a_changed_check_starts_a_new_attempt(world):
    world.chore(COUNT)
    world.run()
    world.chore(COUNT, check="test -f other")
    assert world.run().rounds == 3


def test_a_settled_goal_reopens_with_a_new_allowance(world):
    world.chore(f"{COUNT}; touch done", extra="[limits]\nrounds = 1")
    for _ in range(3):
        assert (world.run().rounds, world.run().rounds) == (1, 0)
        (world.project / "done").unlink()


def test_prompt_files_are_read_again_each_round(world):
    world.write("how.md", "Use plan A.")
    user_edits = "test -f prompts && echo 'Use plan B.' > how.md; grep -qs '^Use plan B' prompts"
    world.chore("cat >> prompts", check=user_edits, extra="prompt = { file = 'how.md' }")
    assert ended(world.run()) == ("met", 2, None)
    assert [line for line in world.lines("prompts") if line.startswith("Use")] == ["Use plan A.", "Use plan B."]


def test_edits_during_a_run_cannot_buy_rounds_without_end(world):
    world.write("how.md", "Go.")
    world.chore(COUNT, check="echo more >> how.md; false", extra="prompt = { file = 'how.md' }")
    assert ended(world.run()) == ("rounds", 3, None)


def test_two_idle_rounds_that_fail_alike_are_a_stall(world):
    world.write("same", "text\n")
    check = "echo 1 failed in 0.$(date +%N)s; false"
    world.chore("echo text > same", check=check, extra="[limits]\nrounds = 9")
    assert ended(world.run()) == ("stalled", 2, None)
    assert ended(world.run()) == ("stalled", 0, None)


def test_progress_in_ignored_files_is_no_stall_but_caches_are_no_progress(world):
    world.write(".gitignore", "data/")
    rounds = "[limits]\nrounds = 9"
    world.chore("sleep 0.02; mkdir -p data; touch data/$LOOPCRON_ROUND", "test -f data/4", rounds)
    assert ended(world.run()) == ("met", 4, None)
    world.chore("sleep 0.02; mkdir -p data/__pycache__; date +%N > data/__pycache__/a.pyc", "false", rounds)
    assert ended(world.run()) == ("stalled", 2, None)


@pytest.mark.parametrize(
    ("work", "shown"),
    [
        ("echo 'exit 0' > node_modules/runner/cli.js", "wrote node_modules/runner/cli.js (ignored)"),
        ("touch out/a out/b out/c out/d", "wrote out/ (ignored)"),
        ("rm out/old", "deleted out/old (ignored)"),
        ("rm -r out", "deleted out/old (ignored)"),
        ("touch new.log", "added new.log (ignored)"),
        ("cat out/old old.log; echo x > .env", "none"),
    ],
)
def test_the_judge_is_shown_what_a_round_did_to_ignored_files(world, work, shown):
    for name in ("node_modules/runner/cli.js", "out/old", "old.log", ".env"):
        world.write(name, "text")
    world.write(".gitignore", "out/\n*.log\n.env")
    judged(
        world,
        f"sleep 0.02; {work}; touch ../done",
        f"cat > ../prompt; {answer(True)}",
        top="checks = ['test -f ../done']",
    )
    assert world.run().outcome == "met"
    assert f'changed files">\n{shown}\n</data>' in world.read("../prompt")


def test_idle_rounds_that_fail_differently_are_not_a_stall(world):
    world.chore("echo x >> ../elsewhere", check="wc -l ../elsewhere; false", extra="[limits]\nrounds = 4")
    assert ended(world.run()) == ("rounds", 4, None)


def test_after_impossible_no_worker_starts_again_that_date(world):
    judge = f"test -f breach && {answer(False, 'No.', True)} || {answer(False)}"
    judged(world, f"{COUNT}; touch breach", judge)
    world.now = at("2027-03-01T08:00")
    assert ended(world.run()) == ("impossible", 1, None)
    (world.project / "breach").unlink()
    assert ended(world.run()) == ("impossible", 0, None)
    world.now = at("2027-03-02T08:00")
    assert world.run().rounds == 1


def test_on_impossible_pause_holds_until_a_person_resumes(world):
    judge = f"test -f breach && {answer(False, 'No.', True)} || {answer(False)}"
    judged(world, COUNT, judge, top="on_impossible = 'pause'")
    world.write("breach", "")
    world.now = at("2027-03-01T08:00")
    assert world.run().outcome == "impossible"
    (world.project / "breach").unlink()
    world.now = at("2027-03-09T08:00")
    assert ended(world.run(fresh=True)) == ("impossible", 0, None)
    world.cli("resume")
    assert world.run().rounds == 3


def test_resume_frees_the_worker_on_the_same_day(world):
    judge = f"test -f breach && {answer(False, 'No.', True)} || {answer(False)}"
    judged(world, COUNT, judge, top="on_impossible = 'pause'")
    breach, world.now = world.write("breach", ""), at("2027-03-01T08:00")
    assert world.run().outcome == "impossible"
    breach.unlink()
    assert ended(world.run()) == ("impossible", 0, None)
    world.cli("resume")
    assert world.run().rounds == 3


def test_what_a_timed_out_worker_left_is_judged(world):
    world.chore("touch done; sleep 60", extra="[limits]\ntimeout = '1s'")
    assert ended(world.run()) == ("met", 1, None)


def test_the_next_worker_is_told_that_the_last_was_cut(world):
    world.chore("cat > p; test $LOOPCRON_ROUND = 2 && touch done || sleep 60", extra="[limits]\ntimeout = '1s'")
    assert world.run().outcome == "met"
    assert "Round 1 was cut off: it ran out of time (1s)" in world.read("p")


@pytest.mark.parametrize(
    ("worker", "outcome", "used"),
    [("exit 75", "deferred", 0), ("no-such-program", "blocked", 0), ("echo broke >&2; exit 3", "error", 1)],
)
def test_only_a_workers_own_failure_uses_up_a_round(world, worker, outcome, used):
    world.chore(worker)
    exit = world.run()
    assert (exit.outcome, world.snapshot.attempt.rounds) == (outcome, used)
    assert (exit.not_before is not None) == (outcome == "deferred")


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ("exit 75", "deferred"),
        ("no-such-linter .", "blocked"),
        ("no-such-linter . | grep ok", "blocked"),
        ("./scripts/missing.sh", "blocked"),
        ("python -m no_such_runner", "blocked"),
    ],
)
def test_a_check_that_cannot_decide_buys_no_work(world, check, outcome):
    world.chore(COUNT, check=check)
    assert world.run().outcome == outcome
    assert not world.seen(RoundStarted)


def test_a_script_that_the_goal_asks_for_is_the_workers_to_write_and_fix(world):
    world.loop("""
        goal = "hello.sh works"
        checks = ["./hello.sh"]
        verify = false
        execute.command = 'test -f hello.sh && echo true > hello.sh || echo typo > hello.sh; chmod +x hello.sh'
    """)
    assert ended(world.run()) == ("met", 2, None)


def test_commands_are_told_the_date_the_due_time_and_the_round(world):
    world.chore('echo "$LOOPCRON_DATE $LOOPCRON_DUE $LOOPCRON_ROUND" > done')
    world.now = at("2027-03-01T23:30")
    world.run()
    assert world.read("done") == "2027-03-01 2027-03-01T23:30:00+00:00 1\n"


def test_stages_run_in_order_resume_where_they_were_and_reopen_at_the_first(world):
    def stage(name):
        worker = Role(agent="command", command=f"echo {name} >> log; touch {name}", permissions="bypass")
        return Stage(worker, (), (Check(f"test -f {name}"),), name)

    loop = LoopConfig(world.path, "It is planned and built", (stage("plan"), stage("build")), world.project)

    def run(**options):
        request = runner.RunRequest(
            world.folder, lambda: loop, world.env, local(world.clock()), Stop(), RunOptions(**options)
        )
        with lock.own(world.folder, request.stop):
            return runner.execute(request, world.snapshot).outcome

    assert (run(max_rounds=1), world.snapshot.attempt.stage) == ("yielded", 1)
    assert (run(), run(), world.lines("log")) == ("met", "met", ["plan", "build"])
    for name in ("plan", "build"):
        (world.project / name).unlink()
    assert (run(), world.lines("log")) == ("met", ["plan", "build"] * 2)


@pytest.mark.parametrize(("check", "work"), [("ls emails", "mkdir emails"), ("sh build.sh", "echo true > build.sh")])
def test_a_missing_file_whose_name_ends_like_the_program_is_work_to_do(world, check, work):
    world.chore(work, check)
    assert world.run().outcome == "met"
