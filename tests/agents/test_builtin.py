"""The built-in agent, through the real SDK."""

import itertools

import pytest

from loopcron.events import Spent, Text
from support.api import say, steps, think, use, verdict
from support.world import KEY

pytestmark = pytest.mark.usefixtures("sandbox")
LOOP = "goal = 'note.md says hello'\nchecks = ['test -s note.md']\n"
WRITE = use("write", path="note.md", content="hello\n")
LOOK = steps(use("read", path="note.md"), verdict(True, 'note.md reads "hello".'))


def test_a_round_is_worked_judged_and_priced(world, api):
    world.loop(LOOP)
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 20_000, "cache_creation_input_tokens": 2000}
    api.worker = [WRITE.but(usage={**usage, "output_tokens": 100}), say("Wrote it.").but(usage={"input_tokens": 0})]
    api.judge = LOOK
    exit = world.run()
    assert exit[:3] == ("met", 'note.md reads "hello".', 1)
    assert world.read("note.md") == "hello\n"
    assert world.seen(Spent)[0].usd == pytest.approx((1000 * 2 + 20_000 * 0.10 + 2000 * 2.5 + 100 * 10) / 1e6)
    assert exit.usd == pytest.approx(sum(event.usd for event in world.seen(Spent))) == world.snapshot.usd_total
    assert "".join(event.text for event in world.seen(Text)) == "Wrote it."
    assert [request.body["model"] for request in api.requests] == ["claude-sonnet-5-6"] * 2 + ["claude-haiku-5-5"] * 2
    assert {request.key for request in api.requests} == {KEY}


def test_each_role_has_its_own_tools(world, api):
    world.loop(LOOP)
    api.worker, api.judge = [WRITE, say("Done.")], LOOK
    world.run()
    assert api.of("worker")[0].tools == ["read", "write", "edit", "glob", "grep", "shell", "now", "give_up"]
    assert api.of("judge")[0].tools == ["read", "glob", "grep", "shell", "now", "verdict"]


def test_each_request_extends_the_last_so_that_the_cache_hits(world, api):
    world.loop(LOOP)
    api.worker = [think() + say("First.") + use("glob", pattern="*") + use("now"), think("Hm.") + WRITE, say("Done.")]
    api.judge = LOOK
    world.run()
    for who in ("worker", "judge"):
        for before, after in itertools.pairwise(request.body for request in api.of(who)):
            assert after["messages"][: len(before["messages"])] == before["messages"]
            assert all(after[key] == before[key] for key in ("system", "tools", "model"))
            assert after["cache_control"] == {"type": "ephemeral"}
    assert api.of("worker")[1].body["messages"][1]["content"][0] == think().blocks[0]
    assert len(api.of("worker")[1].results) == 2


def test_every_round_and_every_judge_starts_fresh(world, api):
    world.loop(LOOP)
    api.worker = [think("private musing") + WRITE, say("Wrote a draft."), say("Left it."), say("Left it.")]
    api.judge = [verdict(False, "It lacks a title."), verdict(True)]
    assert world.run().rounds == 2
    second = api.of("worker")[2]
    assert len(second.body["messages"]) == 1
    assert "It lacks a title." in second.prompt and "Wrote a draft." in second.prompt
    assert all(len(r.body["messages"]) == 1 and "private musing" not in r.text for r in api.of("judge"))
    assert "added note.md" in api.of("judge")[0].prompt


def test_prompts_carry_the_date_but_no_time(world, api):
    world.loop(LOOP)
    world.now = 1_800_000_000 + 37 * 60
    api.worker, api.judge = [use("now") + WRITE, say("Done.")], LOOK
    world.run()
    assert all("2027-01-15" in request.prompt and "08:37" not in request.prompt for request in api.requests)
    assert api.of("worker")[1].results[0] == "2027-01-15T08:37:00+00:00"


def test_a_paused_turn_is_sent_back_unchanged(world, api):
    world.loop(LOOP)
    api.worker, api.judge = [say("Searching.").but(stop="pause_turn"), WRITE, say("Done.")], LOOK
    assert world.run().outcome == "met"
    assert api.requests[1].body["messages"][-1] == {"role": "assistant", "content": say("Searching.").blocks}


@pytest.mark.parametrize("stop", ["max_tokens", "schema_enforcement_failed", "a_reason_from_the_future"])
def test_tools_run_only_when_the_reply_stops_for_them(world, api, stop):
    world.loop(LOOP)
    api.worker = [use("write", path="half.md", content="hal").but(stop=stop), WRITE, say("Done.")]
    api.judge = LOOK
    assert world.run().outcome == "met"
    assert not (world.project / "half.md").exists()
    assert "none of its tool calls ran" in api.requests[1].text


def test_a_worker_out_of_steps_is_warned_then_cut_and_judged(world, api):
    world.loop(LOOP + "limits.steps = 3")
    api.worker, api.judge = lambda request: WRITE, LOOK
    assert world.run().outcome == "met"
    assert ["nearly out of steps" in request.text for request in api.of("worker")] == [False, False, True]
    assert "it used all 3 steps" in api.of("judge")[0].prompt


def test_a_judge_is_reminded_once_to_give_its_verdict(world, api):
    world.loop("goal = 'All is well'")
    api.judge = [say("Looks fine. PASS."), verdict(True)]
    assert world.run().outcome == "met"
    api.judge = [say("PASS."), say('{"ok": true, "reason": "fine"}')]
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("error", 0)
    assert "no verdict" in exit.reason


def test_a_verdict_given_before_the_evidence_is_in_does_not_count(world, api):
    world.loop("goal = 'note.md says hello'")
    api.judge = [use("read", path="note.md") + verdict(True), verdict(False, "It does not exist.")]
    assert world.run(max_rounds=0).outcome == "yielded"


def test_a_missing_key_blocks_before_any_request(world, api):
    world.loop(LOOP)
    del world.env["ANTHROPIC_API_KEY"]
    exit = world.run()
    assert (exit.outcome, api.requests, world.snapshot.attempt.rounds) == ("blocked", [], 0)
    assert "ANTHROPIC_API_KEY is not set" in exit.reason


def test_no_work_is_bought_that_could_not_be_judged(world, api):
    world.loop(LOOP + "verify.model = 'claude-haiku-9'")
    exit = world.run()
    assert (exit.outcome, api.requests) == ("error", [])
    assert "claude-haiku-9" in exit.reason and "price" in exit.reason


def test_a_stated_price_overrides_the_known_one(world, api):
    world.loop("goal = 'g'\n[verify]\nprice = { input = 3, output = 7 }\neffort = 'low'")
    api.judge = [verdict(True).but(usage={"input_tokens": 1000, "output_tokens": 100})]
    assert world.run().usd == pytest.approx(0.0037)
    assert api.requests[0].body["output_config"] == {"effort": "low"}
