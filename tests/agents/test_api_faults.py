"""Each way in which the Messages API fails, met through the real SDK."""

import socket
import time
from email.utils import formatdate

import pytest

from loopcron.agents import conversation
from loopcron.events import HandedOff, Notice, Spent
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, HOUR, MINUTE, iso
from support.api import Reply, refuse, say, use, verdict
from support.faults import billed
from support.world import at, ended

pytestmark = pytest.mark.durability

START = at("2027-03-01T08:00")
WRITE = use("write", path="done", content="x")
HALF = use("write", path="half", content="x")
OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
PASSING = {
    "429": refuse(429, "rate_limit_error", "Too many tokens for this context window size."),
    "529": refuse(529, "overloaded_error"),
    "500": refuse(500, "api_error"),
    "408": refuse(408, "timeout_error"),
    "409": refuse(409, "conflict_error"),
    "an error event at once": Reply(error=OVERLOADED),
    "an error event midway": HALF.but(error=OVERLOADED),
    "a rate limit midway": HALF.but(error={"type": "rate_limit_error", "message": "Slow down."}),
    "a stream that ends early": HALF.but(ending="early"),
    "a dropped connection": HALF.but(ending="drop"),
}


class Waits(Stop):
    """Notes the waits between tries, and skips them."""

    def __init__(self):
        super().__init__()
        self.asked = []

    def wait(self, seconds, event=None):
        self.asked += [] if event else [seconds]
        return super().wait(seconds if event else 0, event)


@pytest.fixture(autouse=True)
def loop(world, api):
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop("goal = 'g'\nchecks = [{ run = 'test -f done', sandbox = false }]\nlimits.usd = 5")
    world.now, api.judge = START, lambda request: verdict(True)


def limited(seconds):
    return refuse(429, "rate_limit_error", headers={"retry-after": seconds})


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried_within_the_round_and_runs_no_tool(world, api, fault):
    api.worker = [PASSING[fault], WRITE, say("Done.")]
    exit = world.run(stop=Waits())
    assert (exit.outcome, exit.rounds) == ("met", 1)
    assert api.requests[0].body == api.requests[1].body and not (world.project / "half").exists()
    assert exit.usd >= billed(api.requests[fault == "an error event at once" :]) - 1e-9
    assert any("Trying again" in notice.text for notice in world.seen(Notice))


@pytest.mark.parametrize("fault", PASSING)
def test_a_fault_that_lasts_defers_and_uses_no_round(world, api, fault):
    api.worker = lambda request: PASSING[fault]
    exit = world.run(stop=(waits := Waits()))
    assert (exit.outcome, exit.not_before, waits.asked) == ("deferred", iso(START + 30), [0.5, 1, 2])
    attempt = world.snapshot.attempt
    assert (attempt.rounds, attempt.notes, attempt.ended) == (0, [], None)
    assert (exit.usd == 0) == fault.isdecimal()


def test_a_short_retry_after_is_really_waited_for(world, api):
    seen = []
    api.worker = [lambda _, r=r: seen.append(time.monotonic()) or r for r in (limited(1), WRITE, say("Done."))]
    assert world.run().outcome == "met"
    assert seen[1] - seen[0] >= 1


@pytest.mark.parametrize(("header", "wait"), [(3600, HOUR), (49 * DAY, 7 * DAY), ("date", 2 * HOUR)])
def test_a_long_retry_after_becomes_the_not_before_time(world, api, header, wait):
    api.worker = [limited(formatdate(time.time() + wait, usegmt=True) if header == "date" else header)]
    assert world.run().outcome == "deferred"
    assert world.snapshot.not_before == pytest.approx(START + wait, abs=30)


@pytest.mark.parametrize(
    ("status", "headers", "outcome", "waited"),
    [
        (429, {"retry-after-ms": 1500, "retry-after": 2}, "met", [1.5]),
        (429, {"retry-after-ms": "soon", "retry-after": "whenever"}, "met", [0.5]),
        (400, {"x-should-retry": "true"}, "met", [0.5]),
        (529, {"x-should-retry": "false"}, "deferred", []),
    ],
)
def test_the_servers_advice_on_retrying_is_taken(world, api, status, headers, outcome, waited):
    api.worker = [refuse(status, "api_error", headers=headers), WRITE, say("Done.")]
    assert (world.run(stop=(waits := Waits())).outcome, waits.asked) == (outcome, waited)


def test_a_wait_longer_than_the_rounds_time_defers_at_once(world, api):
    world.loop(world.read("loop.toml") + "\nlimits.timeout = '40s'")
    api.worker = [limited(50)]
    assert ended(world.run(stop=(waits := Waits()))) == ("deferred", 0, iso(START + 50)) and not waits.asked


def test_being_offline_defers_and_costs_nothing(world):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        world.env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        exit = world.run(stop=Waits())
    assert (exit.outcome, exit.rounds, exit.usd, exit.not_before) == ("deferred", 0, 0, iso(START + 30))
    assert "127.0.0.1 cannot be reached" in exit.reason


def test_a_rate_limited_entry_waits_in_silence_and_uses_no_run(world, api, capsys):
    world.now = START - HOUR
    world.add("0 8 * * *", "settled", max_runs=1)
    api.worker = [*[limited(2 * HOUR - 1)] * 4, WRITE, say("Done.")]
    exits = [world.fire(START + hour * HOUR) for hour in range(9)]
    assert [exit and exit.outcome for exit in exits] == ["deferred", None] * 4 + ["met"]
    assert (world.entry.ended, capsys.readouterr().out) == ("settled: met", "")


def test_an_outage_that_lasts_a_day_is_reported_once_however_often_the_entry_is_due(world, api, capsys):
    world.add("0 * * * *")
    api.worker, said = lambda request: limited(10 * MINUTE), []
    for hour in range(1, 60):
        world.fire(START + hour * HOUR)
        said += [hour] * ("is rate limiting" in capsys.readouterr().out)
    assert said == [26]


def test_a_rate_limited_judge_does_not_buy_the_worker_again(world, api):
    api.worker, api.judge = [WRITE, say("Wrote it.")], [limited(HOUR), verdict(True)]
    assert [ended(world.run())[:2] for _ in range(2)] == [("deferred", 1), ("met", 0)]
    assert "Wrote it." in api.requests[-1].prompt


def test_work_that_a_rate_limit_cut_is_judged_first(world, api):
    api.worker = [WRITE, limited(HOUR)]
    assert [ended(world.run())[:2] for _ in range(2)] == [("deferred", 0), ("met", 0)]
    assert "added done" in api.requests[-1].prompt


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (refuse(401, "authentication_error", "invalid x-api-key"), "refused the key in ANTHROPIC_API_KEY"),
        (refuse(403, "permission_error", "Not allowed."), "Not allowed."),
        (refuse(402, "billing_error", "Payment failed."), "Payment failed. Add credit"),
        (refuse(400, "invalid_request_error", "Your credit balance is too low."), "Add credit"),
        (refuse(400, "invalid_request_error", "You have reached your specified API usage limits."), "Add credit"),
        (refuse(429, "rate_limit_error", error_code="enforced_spend_limit_reached"), "raise the account's limit"),
        (refuse(429, "rate_limit_error", error_code="contract_spend_limit_reached"), "raise the account's limit"),
        (refuse(404, "not_found_error", "model: gone"), "does not serve the model claude-sonnet-5-6"),
    ],
)
def test_bad_auth_or_no_credit_blocks_with_the_cause_and_no_retry(world, api, reply, cause):
    api.worker = [reply]
    exit = world.run()
    assert (exit.outcome, exit.usd, world.snapshot.attempt.rounds, len(api.requests)) == ("blocked", 0, 0, 1)
    assert cause in exit.reason


def test_a_blocked_entry_says_so_once_and_goes_on_when_credit_is_back(world, api, capsys):
    world.now = START - HOUR
    world.add("0 8 * * *", "settled", max_runs=1)
    api.worker = [*[refuse(402, "billing_error")] * 4, WRITE, say("Done.")]
    assert [world.fire(START + hour * HOUR).outcome for hour in range(5)] == ["blocked"] * 4 + ["met"]
    assert [line.split(".")[0] for line in capsys.readouterr().out.splitlines()] == [
        "loopcron: project: blocked",
        "loopcron: project: met again",
    ]


def test_any_other_400_is_an_error_and_is_not_retried(world, api):
    api.worker = [refuse(400, "invalid_request_error", "No such parameter.")]
    exit = world.run()
    assert (exit.outcome, len(api.requests)) == ("error", 1) and "No such parameter." in exit.reason


@pytest.mark.parametrize("stop", ["max_tokens", "pause_turn", "end_turn"])
def test_a_cut_tool_call_never_runs(world, api, stop):
    cut = Reply([{"type": "tool_use", "name": "write", "input": '{"path": "half", "content": "who'}], stop)
    api.worker = [cut, WRITE, say("Done.")]
    assert world.run().outcome == "met"
    assert not (world.project / "half").exists()


def test_a_workers_refusal_ends_the_round_and_two_are_a_stall(world, api):
    api.worker = lambda request: HALF.but(stop="refusal")
    assert ended(world.run()) == ("stalled", 2, None)
    assert world.seen(HandedOff)[0].cut == "the model refused the task" and not (world.project / "half").exists()


@pytest.mark.parametrize(
    "reply",
    [
        verdict(True).but(stop="refusal"),
        verdict(True).but(stop="max_tokens"),
        use("verdict", ok=True),
        say("It passes."),
        Reply(),
    ],
    ids=["refusal", "cut", "no reason", "prose", "empty"],
)
def test_no_verdict_is_never_a_pass_and_buys_no_work(world, api, reply):
    world.write("done", "")
    api.judge = lambda request: reply
    exit = world.run()
    assert (exit.outcome, api.of("worker")) == ("error", []) and "gave no verdict" in exit.reason


def test_a_stalled_stream_is_retried(world, api, monkeypatch):
    monkeypatch.setattr(conversation, "_stall", lambda *_: 1.0)
    api.worker = [HALF.but(ending="hang"), WRITE, say("Done.")]
    assert ended(world.run(stop=Waits())) == ("met", 1, None)
    assert world.seen(Spent)[0].estimated


def test_a_silent_server_cannot_hold_a_round_past_its_time(world, api):
    world.loop(world.read("loop.toml") + "\nlimits.timeout = '2s'")
    api.worker = [WRITE, say("Then").but(ending="hang")]
    assert world.run().outcome == "met"
    assert world.seen(HandedOff)[0].cut == "it ran out of time (2s)"
    assert world.seen(Spent)[1].usd > api.requests[1].body["max_tokens"] * 10e-6
