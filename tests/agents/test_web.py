import json

import pytest

from loopcron import config
from loopcron.agents.providers.anthropic import web
from loopcron.agents.tools.toolbox import RECORDS
from loopcron.errors import LoopcronError
from loopcron.events import HandedOff, Notice, Spent, ToolAnswered, ToolUsed
from support.api import Reply, cite, fetch, say, search, steps, think, use, verdict
from support.world import until

DONE = use("write", path="done", content="")
NEWS = "https://news.example/tea"


def browsing(world, keys="web = true", limits="usd = 5"):
    world.loop(f"goal = 'g'\nchecks = ['test -f done']\nverify = false\n[execute]\n{keys}\n[limits]\n{limits}")


def offered(request):
    return {tool["name"]: tool for tool in request.body["tools"] if "type" in tool}


def test_searches_and_fetches_are_priced_shown_and_recorded(world, api):
    browsing(world, "web = { allow = ['news.example'] }")
    found = (
        think() + search("tea", NEWS) + fetch(NEWS, "Tea is up.") + fetch("https://b.example", error="url_not_allowed")
    )
    counts = {"input_tokens": 10_000, "output_tokens": 100}
    api.worker = [
        (found + DONE).but(usage=counts),
        (say("It says ") + cite("tea is up", NEWS) + say(".")).but(usage=counts),
    ]
    exit = world.run()
    assert exit.outcome == "met" and exit.usd == pytest.approx(2 * (10_000 * 2 + 100 * 10) / 1e6 + 0.01)
    tools = offered(api.requests[0])
    assert [tool["allowed_domains"] for tool in tools.values()] == [["news.example"]] * 2
    assert not any("blocked_domains" in tool for tool in tools.values()) and not world.seen(Notice)
    assert world.seen(ToolUsed)[:2] == [("worker", "web_search", "tea"), ("worker", "web_fetch", NEWS)]
    answers = [(event.failed, event.result) for event in world.seen(ToolAnswered)[:3]]
    assert answers == [(False, f"{NEWS} A page"), (False, "Tea is up."), (True, "url_not_allowed")]
    record = (world.folder / RECORDS["@calls"]).read_text()
    assert record.splitlines()[1] == "web_search {'query': 'tea'}" and "-> Tea is up." in record and "write" in record
    assert world.seen(HandedOff)[0].note == f"It says tea is up ({NEWS})."
    assert '"encrypted_content": "sealed"' in api.requests[1].text


def test_searches_cost_under_a_stated_price_too(world, api):
    browsing(world, "web = { block = ['a.example/x'] }\nprice = { input = 0, output = 0 }")
    api.worker = [search("a") + search("b") + DONE, say("Done.")]
    assert world.run().usd == 0.02 and offered(api.requests[0])["web_fetch"]["blocked_domains"] == ["a.example/x"]


def test_without_web_no_such_tool_is_offered_and_it_is_not_acting_on_the_world(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']\nexecute = { web = true }")
    api.worker, api.judge = [DONE, say("Done.")], [verdict(True)]
    assert world.run().outcome == "met"
    assert [(r.who, bool(offered(r))) for r in api.requests] == [("worker", True), ("worker", True), ("judge", False)]


@pytest.mark.parametrize("ending", ["pause_turn", "tool_use"])
def test_a_call_left_open_is_resumed_with_nothing_said_in_between(world, api, ending):
    """The scripted API refuses text there, as the real one does. With two steps, a warning is due just then."""
    browsing(world, limits="usd = 5\nsteps = 2")
    call, result = search("tea", NEWS).blocks
    opened = Reply([call]) + DONE if ending == "tool_use" else Reply([call], stop=ending)
    api.worker = [opened, Reply([result]) + (say("Done.") if ending == "tool_use" else DONE)]
    assert world.run().outcome == "met" and len(api.requests) == 2
    assert NEWS in world.seen(ToolAnswered)[ending == "tool_use"].result


def greedy(request):
    """Makes every call that it is told it may, each in a pass of its own, with the longest replies and results."""
    tools, output = offered(request), request.body["max_tokens"]
    page, uses = tools["web_fetch"]["max_content_tokens"], tools["web_search"]["max_uses"]
    calls = [(search("more"), web.SEARCH_TOKENS)] * uses + [(fetch(NEWS, "text"), page)] * uses
    advice = request.text.rpartition("The budget now covers ")[2][:12]
    if "The budget now covers" in request.text:
        calls = calls[: 0 if advice.startswith("no") else int(advice.split()[2])]
    reply = use("now")
    latest = read = len(json.dumps(request.body))
    for call, size in calls:
        latest += output + size
        read, reply = read + latest, call + reply
    usage = {"input_tokens": 0, "cache_creation_input_tokens": read, "inference_geo": "us"}
    return reply.but(usage={**usage, "output_tokens": output * (len(calls) + 1)})


@pytest.mark.parametrize(("usd", "uses", "page"), [(0.3, 1, 4000), (0.6, 1, 10_000), (1, 2, 10_000), (9, 5, 10_000)])
def test_the_tools_shrink_to_fit_and_the_greediest_model_stays_within_the_cap(world, api, usd, uses, page):
    browsing(world, limits=f"usd = {usd}\nrounds = 50")
    api.worker = greedy
    exit = world.run()
    tool = offered(api.requests[0])["web_fetch"]
    assert (tool["max_uses"], tool["max_content_tokens"]) == (uses, page)
    assert exit.outcome in ("budget", "stalled") and usd / 2 < exit.usd <= usd
    assert "web_search" in {event.tool for event in world.seen(ToolUsed)}
    assert not any(event.estimated for event in world.seen(Spent)) and not world.seen(Notice)


@pytest.mark.parametrize("limits", ["usd = 1", "usd = 100\ntokens = 200_000"])
def test_a_model_that_calls_on_regardless_is_hung_up_on(world, api, limits):
    browsing(world, limits=limits)
    endless = sum((search("again") for _ in range(40)), say("Searching."))
    api.worker = lambda request: (endless + DONE).but(usage={"input_tokens": 5_000_000})
    exit = world.run()
    (spent,) = world.seen(Spent)
    assert exit.outcome == "budget" and 0.2 < exit.usd <= 1 and spent.estimated and spent.input_tokens < 400_000
    assert not (world.project / "done").exists() and len(world.seen(ToolUsed)) < 10


def test_each_pass_is_on_disk_before_it_runs_and_a_crash_keeps_it(world, api):
    browsing(world, limits="usd = 5")
    api.worker = [(search("a") + search("b")).but(ending="hang")]
    with world.start("run") as run:
        until(
            lambda: api.requests and world.snapshot.usd_total > 3 * api.requests[0].body["max_tokens"] * 11e-6 + 0.2, 60
        )
        run.kill()
    assert world.snapshot.attempt.usd > 0.2


def test_a_broken_reply_is_charged_for_every_pass_that_began(world, api):
    browsing(world)
    api.worker = [(search("a") + search("b")).but(ending="early"), DONE, say("Done.")]
    world.run()
    assert world.seen(Spent)[0].output_tokens == 3 * api.requests[0].body["max_tokens"]


def test_a_result_larger_than_was_allowed_for_is_charged_and_said(world, api):
    browsing(world, limits="usd = 1")
    api.worker = [(fetch(NEWS, "a long PDF") + say("Read it.")).but(usage={"input_tokens": 600_000})]
    exit = world.run()
    assert exit.outcome == "budget" and exit.usd > 1.2 and "more than" in world.seen(Notice)[0].text


@pytest.mark.parametrize("url", [f"{NEWS}/Report.PDF?page=2", "https://papers.example/pdf/2701.01"])
@pytest.mark.parametrize(("usd", "outcome"), [(1, "budget"), (5, "met")])
def test_a_pdf_is_fetched_only_if_the_cap_covers_a_whole_context_window(world, api, url, usd, outcome):
    browsing(world, limits=f"usd = {usd}")
    reply = fetch(url, "four" * 300_000) + search("more") + DONE
    api.worker = [reply.but(usage={"input_tokens": 620_000, "output_tokens": 100}), say("Done.")]
    exit = world.run()
    assert exit.outcome == outcome and exit.usd <= usd and not world.seen(Notice)
    assert ("does not cover a PDF" in api.requests[0].text) == (outcome == "budget")


def test_a_pdf_that_was_left_for_the_next_request_is_reserved_too(world, api):
    browsing(world, limits="usd = 5")
    call, _ = fetch(f"{NEWS}.pdf").blocks
    api.worker = [Reply([call], stop="pause_turn", usage={"output_tokens": 1, "input_tokens": 700_000})]
    assert world.run().outcome == "budget" and len(api.requests) == 1


@pytest.mark.parametrize("rest", [search("more") + DONE, Reply(ending="early")])
def test_a_large_result_is_read_only_once_and_counts_when_the_reply_is_lost(world, api, rest):
    browsing(world, limits="usd = 1")
    reply = fetch(NEWS, "four" * 500_000) + rest
    api.worker = [reply.but(ending=rest.ending, usage={"input_tokens": 1_000_000})]
    assert world.run().outcome == "budget" and not (world.project / "done").exists()
    assert 500_000 < world.seen(Spent)[0].input_tokens < 600_000 and "more than" in world.seen(Notice)[0].text


def test_a_judge_that_used_the_web_is_never_replayed(world, api):
    world.loop("goal = 'g'\nverify = { web = true }")
    look = use("glob", pattern="*.toml")
    api.judge = steps(search("tea") + look, verdict(True))
    assert world.run().usd > 0.01 and world.run().usd > 0.01
    api.judge = steps(look, verdict(True))
    assert world.run().usd > 0 and world.run().usd == 0


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("web = true\nbase_url = 'http://localhost:11434'\napi_key_env = 'K'", "Anthropic's servers"),
        ("web = true\nbase_url = 'http://gpu-box:11434'", "Anthropic's servers"),
        ("web = { allow = ['a.example'], block = ['b.example'] }", "does not go with `allow`"),
        ("web = { allow = [] }", "is empty"),
        ("web = { allow = ['https://a.example'] }", "plain ASCII domain"),
        ("web = { block = ['*.example'] }", "plain ASCII domain"),
        ("web = 'yes'", "true or false"),
    ],
)
def test_mistakes_are_named(world, keys, problem):
    browsing(world, keys)
    with pytest.raises(LoopcronError, match=problem):
        config.load(world.path)
