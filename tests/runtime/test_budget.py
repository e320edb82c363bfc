"""The caps hold against what the server bills, whatever it replies."""

import random

import pytest
from genai_prices import data

from loopcron.agents.meter import Prices
from loopcron.agents.providers.anthropic import Anthropic, usage_from
from loopcron.errors import LoopcronError
from loopcron.events import HandedOff
from loopcron.loop import Limits, Role
from loopcron.runtime.budget import Budget
from loopcron.state import snapshot
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, HOUR
from support.api import refuse, say, think, use, verdict
from support.faults import billed
from support.world import FULL, at, ended

pytestmark = pytest.mark.durability

START = at("2027-03-01T08:00")
GREEDY = {"output_tokens": 10**6}
"""The server cuts this down to the request's max_tokens."""


class Impatient(Stop):
    def wait(self, seconds, event=None):
        return super().wait(seconds if event else 0, event)


@pytest.fixture(autouse=True)
def no_shell(world):
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.now = START


def hostile(chance):
    """Replies that cost as much as they may, in every shape."""

    def reply(request):
        # An honest count: what was counted before stays, and new text is at worst a token for each byte.
        nonlocal tokens, size
        if not request.step:
            tokens, size = 0, 0
        tokens += int(max(request.size - size, 0) * chance.choice([0.3, 0.9]))
        size = max(request.size, size)
        usage = {"input_tokens": 0, chance.choice(["input_tokens", "cache_creation_input_tokens"]): tokens}
        usage["output_tokens"] = chance.choice([50, 3000, 10**6])
        step = think() + use("read", path=chance.choice(["big.txt", "loop.toml"]))
        last = say("Done.") if request.who == "worker" else verdict(False)
        broken = [step.but(ending="early"), step.but(ending="drop"), step.but(stop="max_tokens")]
        broken += [step.but(error={"type": "overloaded_error", "message": "Overloaded"})]
        return chance.choice([*[step] * 8, last, last, *broken, refuse(529, "overloaded_error")]).but(usage=usage)

    tokens = size = 0
    return reply


@pytest.mark.parametrize("seed", range(100 if FULL else 8))
def test_no_replies_take_spend_past_either_cap(world, api, seed):
    chance = random.Random(seed)
    usd = chance.choice([0.05, 0.3, 1])
    daily = usd * chance.choice([0.8, 2.5])
    world.loop(f"goal = 'g'\n[limits]\nrounds = 20\nusd = {usd}\nusd_per_day = {daily}")
    world.write("big.txt", "".join(f"{chance.getrandbits(300):x}\n" for _ in range(400)))
    api.worker = api.judge = hostile(chance)
    bills = []
    for _ in range(10):
        world.now += chance.choice([1, HOUR, 9 * HOUR])
        exit = world.run(stop=Impatient(), fresh=chance.random() < 0.7)
        bills.append((world.now, billed(api.requests)))
        api.requests.clear()
        assert bills[-1][1] - 1e-9 <= exit.usd <= usd
        assert sum(bill for when, bill in bills if when > world.now - DAY) <= daily
    assert world.snapshot.usd_total > min(usd, daily) / 2, "the caps were never in play"


def test_fresh_never_resets_the_daily_cap_but_a_day_does(world, api):
    world.loop("goal = 'g'\n[limits]\nusd = 0.5\nusd_per_day = 1")
    api.worker, api.judge = lambda r: use("now").but(usage=GREEDY), lambda r: verdict(False)
    exits = [world.run(fresh=True) for _ in range(6)]
    assert 0.8 < billed(api.of("worker")) <= 0.9, "the last tenth is the judges'"
    assert exits[-1].outcome == "budget" and "usd_per_day" in exits[-1].reason
    api.judge = lambda r: verdict(True)
    assert world.run().outcome == "met"
    api.judge, world.now = lambda r: verdict(False), START + DAY + 1
    assert world.run().usd > 0.4


def test_a_worker_that_spends_all_it_may_is_still_judged(world, api):
    world.loop("goal = 'g'")
    api.worker, api.judge = lambda r: use("now").but(usage=GREEDY), [verdict(False), verdict(True)]
    assert world.run().outcome == "met"
    assert world.seen(HandedOff)[0].cut == "it reached the spending limit"
    assert api.of("worker")[-1].body["max_tokens"] < api.of("worker")[0].body["max_tokens"]


def test_reservations_leave_no_trace_in_the_totals(world):
    for odd in range(1, 400):
        budget = Budget(state := snapshot.Snapshot(), Limits(), lambda: None, world.clock)
        budget.reserve(odd * 1.375e-7)(0)
        assert str(budget.run_usd) == "0.0"
        budget.reserve(0.1)(0.03)
        budget.reserve(odd * 1.375e-7)(0)
        assert (budget.run_usd, state.usd_total, state.attempt.usd, state.usd_today(START)) == (0.03,) * 4


def test_a_loop_out_of_money_buys_nothing_more_and_keeps_its_notes(world, api):
    world.loop("goal = 'g'\nlimits.usd = 0.3")
    api.worker = lambda r: (say("Half done.") + use("now")).but(usage=GREEDY)
    api.judge = lambda r: verdict(False) if r.step else use("read", path="loop.toml")
    assert world.run().outcome == "budget"
    before, asked = world.snapshot, len(api.requests)
    assert [world.run().outcome for _ in range(4)] == ["budget"] * 4
    after = world.snapshot
    assert (len(api.requests), after.attempt.notes, after.unmet) == (asked, before.attempt.notes, 1)
    assert "Half done." in after.attempt.notes[-1]


def test_a_server_that_under_reports_and_then_tells_the_truth_cannot_pass_the_cap(world, api):
    world.loop("goal = 'g'\nlimits.usd = 0.2")
    world.write("big.txt", "0123456789 abcdefghijklmnopqrstuvwxyz\n" * 400)

    def worker(request):
        truth = request.size // 3
        honest = truth * 2e-6 > 0.2
        return use("read", path="big.txt").but(usage={"input_tokens": truth if honest else 1, "output_tokens": 1})

    api.worker, api.judge = worker, lambda r: verdict(False)
    world.run(max_rounds=1)
    assert len(api.of("worker")) > 2 and billed(api.requests) <= 0.2


def test_a_bill_above_the_reservation_is_on_disk_at_once_and_ends_the_spending(world, api, monkeypatch):
    world.loop("goal = 'g'")
    api.worker, api.judge = [use("now").but(usage={"input_tokens": 900_000})], lambda r: verdict(False)
    saved, save = [], snapshot.save
    monkeypatch.setattr(snapshot, "save", lambda f, s: (saved.append((s.attempt.phase, s.usd_total)), save(f, s)))
    assert world.run().outcome == "budget"
    assert len(api.requests) == 2 and any(phase == "work" and total > 1.8 for phase, total in saved)


@pytest.mark.parametrize(
    "usage", [{"input_tokens": -5}, {"input_tokens": None}, {"cache_read_input_tokens": -(10**6)}], ids=str
)
def test_a_count_that_makes_no_sense_is_charged_as_the_worst_case(world, api, usage):
    world.loop("goal = 'g'")
    api.judge = lambda r: verdict(True).but(usage=usage)
    exit = world.run(stop=Impatient())
    assert exit.outcome == "deferred" and exit.usd > len(api.requests) * 8000 * 0.5e-6


@pytest.mark.parametrize(
    "full",
    [
        refuse(400, "invalid_request_error", "prompt is too long: 1000001 tokens > 1000000 maximum"),
        refuse(413, "request_too_large"),
        say("And then").but(stop="model_context_window_exceeded"),
    ],
    ids=["400", "413", "stop reason"],
)
def test_a_round_that_outgrows_the_context_window_hands_off_and_is_judged(world, api, full):
    world.loop("goal = 'g'")
    api.worker = [say("Wrote part one.") + use("write", path="one", content="1"), full]
    api.judge = [verdict(False), verdict(True)]
    assert ended(world.run()) == ("met", 1, None)
    assert all(
        text in api.of("judge")[1].prompt for text in ("Wrote part one.", "context window was full", "added one")
    )


def test_every_known_model_has_a_worst_case_that_no_usage_exceeds():
    (anthropic,) = (provider for provider in data.providers if provider.id == "anthropic")
    for model in anthropic.models:
        known = Anthropic.prices(Role(model=model.id))
        for tokens in (1000, 300_000):
            for kind in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
                usage = usage_from({"input_tokens": 0, kind: tokens, "output_tokens": 0, "inference_geo": "us"})
                assert 0 < known.cost(usage) <= known.worst(tokens, 0) < known.worst(tokens, 1), (model.id, kind)


def test_a_listed_model_that_lacks_a_rate_needs_a_price(monkeypatch):
    monkeypatch.setattr(Prices, "_cost", lambda self, usage: usage.cache_write * 1e-6)
    with pytest.raises(LoopcronError, match="is not known"):
        Anthropic.prices(Role())


def test_a_stated_price_that_lacks_a_side_is_refused(world):
    world.loop("goal = 'g'\nexecute.price = { input = 1 }")
    assert "`execute.price.output` is missing" in world.cli("run", code=1).stderr


@pytest.mark.parametrize("rounds", [1, 3])
def test_rounds_that_the_cap_cuts_short_end_as_budget(world, api, rounds):
    world.loop(f"goal = 'g'\n[limits]\nusd = 0.25\nrounds = {rounds}")
    api.worker = lambda r: use("now").but(usage={"input_tokens": 20_000, "output_tokens": 2_000})
    api.judge = lambda r: verdict(False)
    assert world.run().outcome == "budget"
    assert [handed.cut for handed in world.seen(HandedOff)] == ["it reached the spending limit"] * min(rounds, 2)


def test_an_allowance_too_small_for_one_call_is_not_fixed_by_fresh(world, api):
    world.loop("goal = 'g'\nchecks = [{run = 'false', sandbox = false}]\nlimits.usd = 0.001")
    assert "would not cover the worker's first call. Raise limits.usd." in world.run().reason
