"""Stages, typed checks, councils, reviewers, consent, and the limits on tokens and time."""

import json
import signal
import time

import pytest

from loopcron.events import Checked, Judged, Notice, Reviewed, StageStarted, Voted
from loopcron.gate import consent
from support.api import say, steps, use, verdict
from support.world import at, ended, until

PLAN_AND_BUILD = """
    goal = "The shed is built"
    verify = false
    [[stages]]
    name = "plan"
    goal = "plan.md lists the steps"
    checks = ["test -f plan.md"]
    execute.command = "cat > plan-prompt; echo plan >> log; echo Use oak.; touch plan.md"
    [[stages]]
    name = "build"
    checks = ["test -f shed"]
    execute.command = "cat > build-prompt; echo build >> log; test -f wood && touch shed; true"
    revisions = 1
"""


def votes(word, name):
    """A judge that logs its name and then answers as `word` says."""
    answer = json.dumps({"ok": word == "ok", "impossible": word == "stop", "reason": f"{name} says {word}."})
    return json.dumps(f"echo {name} >> ../asked; " + ("exit 3" if word == "broken" else f"echo '{answer}'"))


def council(world, words, top=""):
    tables = "".join(
        f"[[verify]]\nname = '{name}'\ncommand = {votes(word, name)}\n"
        for name, word in zip("abc", words.split(), strict=False)
    )
    world.loop(f"goal = 'g'\nexecute.command = 'true'\n{top}\n{tables}")


def test_each_stage_has_its_own_worker_goal_and_cap_and_the_cursor_resumes_at_the_right_one(world):
    world.loop(PLAN_AND_BUILD)
    exit = world.run()
    assert (exit.outcome, world.lines("log")) == ("rounds", ["plan", "build", "build"])
    assert 'The stage "build" does not pass after 1 revision' in exit.reason
    assert [event.stage for event in world.seen(StageStarted)] == ["plan", "build"]
    assert world.read("plan-prompt").startswith(
        "# Goal\nplan.md lists the steps"
    ) and "The shed is built" in world.read("plan-prompt")
    assert world.read("build-prompt").startswith("# Goal\nThe shed is built") and "Use oak." in world.read(
        "build-prompt"
    )
    world.write("wood", "")
    (world.project / "plan.md").unlink()
    world.loop(PLAN_AND_BUILD.replace("revisions = 1", "revisions = 2"))
    assert (world.run().outcome, world.lines("log")[3:]) == ("met", ["build"])
    assert [event.stage for event in world.seen(StageStarted)] == ["build"]


def two_stages(world, first, second, work):
    """The first worker makes `a` and `a-DATE`. The second does `work`."""
    world.loop(f"""
        goal = "The whole aim"
        verify = false
        [[stages]]
        name = "first"
        goal = "a"
        checks = [{first}]
        execute.command = "echo first >> ../log; touch a a-$LOOPCRON_DATE"
        [[stages]]
        name = "second"
        goal = "b"
        checks = [{second}]
        execute.command = "echo second >> ../log; cat > ../prompt; {work}"
    """)


def test_a_later_stage_may_use_up_what_an_earlier_one_made_and_answers_for_the_loops_goal(world):
    two_stages(world, "'test -f a-$LOOPCRON_DATE'", "'test -f b-$LOOPCRON_DATE'", "mv a-* b-$LOOPCRON_DATE")
    for day in (1, 2):
        world.now = at(f"2027-01-0{day}T08:00")
        assert [world.run()[:3:2] for _ in range(2)] == [("met", 2), ("met", 0)]
    assert world.read("../prompt").startswith("# Goal\nb\n\n# The loop's goal, which must hold too\nThe whole aim")


def test_a_new_date_does_not_take_the_cursor_from_a_question(world):
    two_stages(world, "'test -f a-$LOOPCRON_DATE'", "'test -f b', { person = 'Good?' }", "touch b")
    for day, rounds in ((1, 2), (2, 0)):
        world.now = at(f"2027-01-0{day}T08:00")
        assert world.run()[:3:2] == ("waiting", rounds)
    assert "failed" not in world.cli("status").stdout


@pytest.mark.parametrize(("work", "outcome"), [("touch b", "met"), ("true", "stalled")])
def test_a_daily_chore_starts_each_day_at_the_stage_that_is_out_of_date(world, work, outcome):
    two_stages(world, "'test -f a-$LOOPCRON_DATE'", "'test -f b'", work)
    world.now = at("2027-01-01T07:00")
    world.add("0 8 * * *")
    assert [world.fire(f"2027-01-0{day}T08:00").outcome for day in (1, 2)] == [outcome] * 2
    assert world.lines("../log").count("first") == 2 and (world.project / "a-2027-01-02").exists()


def test_a_changed_stage_starts_again_at_the_first(world):
    world.loop(PLAN_AND_BUILD)
    world.run(max_rounds=1)
    world.loop(PLAN_AND_BUILD.replace("lists the steps", "lists the costs"))
    world.run(max_rounds=0)
    assert [event.stage for event in world.seen(StageStarted)] == ["plan", "build"]


@pytest.mark.parametrize(
    ("check", "ok"),
    [
        ("run = 'false', expect = 'nonzero'", True),
        ("run = 'true', expect = 'nonzero'", False),
        ("run = 'sleep 9', expect = 'nonzero', timeout = '0.2s'", False),
        ("run = 'echo all 12 green', contains = '12 green'", True),
        ("run = 'echo all 11 green', contains = '12 green'", False),
        ("run = 'echo 12 green; false', contains = '12 green'", False),
        ("run = 'echo 12 green; false', contains = '12 green', expect = 'any'", True),
    ],
)
def test_what_a_command_check_expects(world, check, ok):
    world.loop(f"goal = 'g'\nverify = false\nexecute.command = 'true'\nchecks = [{{ {check} }}]")
    world.run(max_rounds=0)
    assert [event.ok for event in world.seen(Checked)] == [ok]


def test_a_missing_program_is_not_the_failure_that_was_expected(world):
    world.loop(
        "goal = 'g'\nverify = false\nexecute.command = 'true'\nchecks = [{ run = 'no-scanner', expect = 'nonzero' }]"
    )
    assert world.run().outcome == "blocked"


def test_a_rubric_is_a_judge_of_its_own_that_comes_after_the_commands(world, api, sandbox):
    world.loop(
        "goal = 'g'\nchecks = [{ judge = 'Plain.' }, 'test -f done', { judge = 'Short.', model = 'claude-opus-5-6' }]"
    )
    api.worker, api.judge = [use("write", path="done", content=""), say("Done.")], steps(verdict(True))
    assert world.run().outcome == "met"
    asked = [(r.body["model"], "Plain." in r.prompt, "Short." in r.prompt) for r in api.of("judge")]
    assert asked == [("claude-haiku-5-5", True, False), ("claude-opus-5-6", False, True)]
    assert "Plain.\n\nShort." in api.of("worker")[0].prompt


@pytest.mark.parametrize(
    ("agree", "words", "outcome", "asked"),
    [
        ("all", "ok ok ok", "met", "a b c"),
        ("all", "ok no ok", "yielded", "a b"),
        ("all", "stop ok ok", "impossible", "a"),
        ("all", "ok broken ok", "error", "a b"),
        ("majority", "ok ok no", "met", "a b"),
        ("majority", "no ok ok", "met", "a b c"),
        ("majority", "no no ok", "yielded", "a b"),
        ("majority", "ok no", "yielded", "a b"),
        ("majority", "stop ok ok", "met", "a b c"),
        ("majority", "stop no stop", "impossible", "a b c"),
        ("majority", "broken ok ok", "met", "a b c"),
        ("majority", "broken no no", "yielded", "a b c"),
        ("majority", "broken ok no", "error", "a b c"),
    ],
)
def test_a_council_asks_only_until_its_verdict_is_certain(world, agree, words, outcome, asked):
    council(world, words, f"agree = '{agree}'")
    assert (world.run(max_rounds=0).outcome, world.lines("../asked")) == (outcome, asked.split())


def test_the_worker_hears_the_side_that_won(world):
    council(world, "no ok no", "agree = 'majority'")
    world.run(max_rounds=0)
    assert world.seen(Judged)[0].reason == "a: a says no.\nc: c says no."
    assert [(vote.judge, vote.ok) for vote in world.seen(Voted)] == [("a", False), ("b", True), ("c", False)]


def test_no_majority_outvotes_a_rubric(world):
    council(world, "ok ok ok", f"agree = 'majority'\nchecks = [{{ judge = 'r', command = {votes('no', 'r')} }}]")
    assert (world.run(max_rounds=0).outcome, world.lines("../asked")) == ("yielded", ["r"])


def test_where_a_retry_could_do_harm_every_judge_can_stop_it(world):
    council(world, "no stop", "execute.network = true")
    assert world.run().outcome == "impossible"


def test_each_judge_of_a_council_is_replayed_by_its_own_evidence(world, api, sandbox):
    world.write(".gitignore", "*.txt")  # or any change to one would end both replays
    world.loop("goal = 'g'\nverify = ['a.txt is right', 'b.txt is right']")
    api.judge = lambda r: steps(use("read", path="a.txt" if "a.txt is" in r.prompt else "b.txt"), verdict(True))(r)
    world.run()
    world.write("b.txt", "changed")
    world.run()
    assert [vote.replayed for vote in world.seen(Voted)] == [True, False] and len(api.requests) == 6
    world.run()
    assert world.seen(Judged)[0].replayed and len(api.requests) == 6


def test_reviewers_leave_notes_for_the_next_worker_and_decide_nothing(world, api, sandbox):
    world.loop("""
        goal = "g"
        execute.command = "cat > ../prompt$LOOPCRON_ROUND; touch $LOOPCRON_ROUND"
        reviewers = [{ name = "style", command = "echo Use fewer commas." }, { command = "exit 1" }, "Look for risks."]
        verify.prompt = "The bar."
    """)

    def judge(request):
        if "Look for risks." in request.prompt:
            return verdict(False, "It may leak.", impossible=True)
        assert "commas" not in request.prompt
        return verdict((world.project / "2").exists())

    api.judge = judge
    assert ended(world.run()) == ("met", 2, None)
    assert any("The reviewer `exit 1` failed" in notice.text for notice in world.seen(Notice))
    assert "style: Use fewer commas.\n\nreviewer 3: It may leak." in world.read("../prompt2")
    assert len(world.seen(Reviewed)) == 4
    world.run()
    assert world.seen(Reviewed) == [], "with no new work there is nothing to review"


@pytest.fixture
def two_vendors(world):
    world.loop(f"""
        goal = "g"
        checks = ["test -f done"]
        execute = {{ command = "touch done", vendor = "First" }}
        verify = {{ command = {votes("ok", "second")}, vendor = "Second" }}
    """)


@pytest.mark.parametrize("typed", ["", "no\n", "sure\n"])
def test_without_consent_nothing_is_sent_or_bought(world, two_vendors, typed):
    result = world.cli("run", input=typed, code=6)
    assert "Second, a second vendor" in result.stderr and "needs your consent" in result.stdout
    assert (world.lines("../asked"), (world.project / "done").exists()) == ([], False)
    world.cli("add", "@daily", "--until", "forever", input=typed, code=6)
    assert (world.table, consent.granted(world.folder)) == (b"", {})


def test_consent_is_asked_once_and_recorded(world, two_vendors):
    world.cli("run", input="yes\n")
    assert world.cli("run").stderr == "" and world.lines("../asked") == ["second"] * 2
    assert consent.granted(world.folder)["Second"].sends == consent.SENDS


def test_add_gathers_consent_and_a_firing_fails_closed_on_a_new_vendor(world, two_vendors):
    world.cli("add", "@hourly", "--until", "forever", input="y\n")
    assert world.fire(time.time() + 3600).outcome == "met"
    world.loop(world.read("loop.toml").replace("Second", "Third"))
    assert (world.fire(time.time() + 7200).outcome, world.lines("../asked")) == ("blocked", ["second"])


def test_a_refusal_is_not_asked_again_for_each_judge_of_a_majority(world):
    judges = ", ".join(f'{{ command = {votes("ok", name)}, vendor = "Second" }}' for name in "abc")
    world.loop(
        f"goal = 'g'\nagree = 'majority'\nexecute = {{ command = 'true', vendor = 'First' }}\nverify = [{judges}]"
    )
    questions = []
    assert (world.run(ask=questions.append).outcome, len(questions), world.lines("../asked")) == ("blocked", 1, [])


def test_consent_that_was_written_in_the_file_is_withdrawn_by_taking_it_out(world, two_vendors):
    plain = world.read("loop.toml")
    world.loop(plain.replace('"Second"', '"Second", consent = true'))
    assert world.run().outcome == "met"
    world.loop(plain)
    assert (world.run().outcome, world.lines("../asked")) == ("blocked", ["second"])


def test_consent_lapses_when_less_is_hidden_than_when_it_was_given(world, two_vendors):
    plain = world.read("loop.toml")
    world.loop("redact = ['private/**']\n" + plain)
    assert world.run(ask=lambda question: True).outcome == "met"
    world.loop(plain)
    assert world.run().outcome == "blocked"


@pytest.mark.parametrize(
    ("loop", "vendors"),
    [
        ("", []),
        ("execute.command = 'x'", []),
        ("verify.command = 'x'", []),
        ("verify.base_url = 'http://localhost:11434'", []),
        ("verify.base_url = 'https://user@api.example.org/v1'", ["api.example.org"]),
        ("reviewers = [{ command = 'x', vendor = 'Other' }]", ["Other"]),
        (
            "execute.command = 'x'\nverify = [{}, { base_url = 'https://localhost.example.org' }]",
            ["localhost.example.org"],
        ),
    ],
)
def test_who_counts_as_a_second_vendor(world, loop, vendors):
    from loopcron import config

    assert list(consent.second_vendors(config.load(world.loop(f"goal = 'g'\n{loop}")))) == vendors


def test_tokens_add_up_across_resumed_runs_and_never_pass_the_limit(world, api, sandbox):
    world.loop("goal = 'g'\nchecks = ['false']\nlimits = { tokens = 30000, rounds = 50 }")

    def worker(request):
        reply = say("Not yet.") if request.step else use("write", path=f"{len(api.requests)}.txt", content="")
        return reply.but(usage={"output_tokens": 3000})

    api.worker = worker
    outcomes = [world.run(max_rounds=1) for _ in range(6)]
    used = sum(request.usage["input_tokens"] + request.usage["output_tokens"] for request in api.requests)
    assert 20_000 < used == world.snapshot.attempt.tokens <= 30_000
    assert (outcomes[0].outcome, outcomes[-1].outcome) == ("yielded", "budget") and "limits.tokens" in outcomes[
        -1
    ].reason


def test_time_adds_up_across_resumed_runs_and_cuts_the_last_round(world):
    world.chore("echo x >> log; test -f ../slow && sleep 60 || sleep 1", extra="[limits]\ntime = '4s'\nrounds = 9")
    assert world.run(max_rounds=1).outcome == "yielded"
    first = world.snapshot.attempt.seconds
    world.write("../slow", "")
    exit = world.run()
    assert (exit.outcome, len(world.lines("log"))) == ("budget", 2) and "limits.time" in exit.reason
    assert 1 <= first < 4 <= world.snapshot.attempt.seconds < 30
    assert ended(world.run()) == ("budget", 0, None)


def test_the_time_of_a_killed_run_counts(world):
    world.chore("touch begun; sleep 60", extra="[limits]\ntime = '1h'")
    with world.start("run") as run:
        until((world.project / "begun").exists)
        began = time.time()
        until(lambda: json.loads((world.folder / "owner.json").read_text())["beat"] > began + 1)
        run.send_signal(signal.SIGKILL)
    world.run(max_rounds=0)
    assert world.snapshot.attempt.seconds > 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stages = []", "`stages` is empty"),
        ("[[stages]]\n[[stages]]", "`stages[1].goal` is missing"),
        ("[[stages]]\nname = 'a'\ngoal = 'g'\n[[stages]]\nname = 'a'", '`stages[2].name` is "a" a second time'),
        ("checks = ['x']\n[[stages]]", "`checks` does not go with [[stages]]"),
        ("[[stages]]\nrevisions = -1", "`stages[1].revisions` must be a whole number"),
        (
            "[[stages]]\nverify = [{}, { modle = 'm' }]",
            '`stages[1].verify[2].modle` is not a known key. Did you mean "model"?',
        ),
        ("[[stages]]\nverify = false", "`stages[1].verify` is false and there are no checks"),
        ("checks = [{ run = 'x', expect = 'fail' }]", "`checks[1].expect` cannot be"),
        ("checks = [{ person = 'Fine?', run = 'x' }]", "`checks[1].run` is not a known key"),
        ("agree = 'most'", "`agree` cannot be"),
        ("verify.ask = true", "`verify.ask` is only for the built-in worker"),
        ("execute.tools = ['x']", "needs a loop.py"),
        ("limits.tokens = 1.5", "`limits.tokens` must be"),
    ],
)
def test_a_bad_spec_is_refused_with_the_path_of_its_field(world, text, cause):
    world.loop(f"goal = 'g'\n{text}")
    assert cause in world.cli("run", code=1).stderr and not world.state.exists()
