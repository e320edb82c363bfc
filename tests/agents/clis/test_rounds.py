"""Rounds and verdicts through the real programs, and each way in which they end."""

import signal
import time
from datetime import datetime

import psutil
import pytest

from agents.clis.rig import USD, lent, shell
from loopcron.agents.clis import session
from loopcron.agents.clis.codex import reset_time
from loopcron.events import HandedOff, Judged, Spent, Text, ToolUsed
from support.api import Reply, refuse, say, use
from support.world import KEY, at, until

FINISH = [lent("write", path="done", content="yes"), say("Wrote it.")]
NO_PLAN = "OAuth authentication is currently not allowed for this organization."


def test_it_works_and_judges_and_an_unchanged_verdict_is_replayed(world, server, cli):
    def once_shown(request):
        until(lambda: world.seen(ToolUsed) and world.seen(Text) and world.seen(Spent))
        return FINISH[1]

    cli.loop('effort = "high"', verify=f'model = "{ {"claude": "sonnet", "codex": "gpt-6.2-sol"}[cli.name] }"')
    server.worker = [say("Starting.") + FINISH[0], once_shown]
    server.judge = [lent("read", path="@calls"), cli.verdict(True, "It is there.")]
    exit = world.run()
    assert (exit.outcome, exit.reason, exit.rounds) == ("met", "It is there.", 1)
    assert exit.usd == pytest.approx(4 * USD) == sum(spent.usd for spent in world.seen(Spent))
    assert world.seen(HandedOff)[0].note == "Wrote it." and world.read("done") == "yes"
    assert "write {'path': 'done'" in server.of("judge")[1].results[0]
    assert '"effort": "high"' in server.requests[0].text and '"impossible": {"type"' in server.of("judge")[0].text
    assert {request.key for request in server.requests} == {cli.token}

    assert world.run().usd == 0 and world.seen(Judged)[0].replayed and len(server.requests) == 4


def test_an_answer_that_is_no_verdict_never_passes(world, server, cli):
    cli.loop(verify="")
    world.write("done", "")
    server.judge = lambda request: say("Looks fine to me.")
    exit = world.run()
    assert exit.outcome == "error" and "gave no verdict" in exit.reason


def test_a_judge_from_another_vendor_sends_the_worker_back(world, server, claude, codex):
    world.loop('goal = "It is done"\n[execute]\nagent = "claude"\n[verify]\nagent = "codex"\nconsent = true\n')
    server.worker, server.judge = [*FINISH], [codex.verdict(False, "No file named done."), codex.verdict(True)]
    assert world.run().outcome == "met"
    assert "No file named done." in server.of("worker")[0].text
    assert [request.body["model"] for request in server.requests[:2]] == ["gpt-6-luna", "claude-sonnet-5-6"]


def test_a_usage_limit_defers_until_its_reset_and_uses_no_round(world, server, cli):
    cli.loop()
    world.env["TZ"] = "Asia/Tokyo"
    reset = int(time.time()) + 30 * 3600
    server.worker = lambda request: cli.usage_limit(reset)
    exit = world.run()
    assert (exit.outcome, exit.usd, world.snapshot.attempt.rounds) == ("deferred", 0, 0)
    assert "usage limit" in exit.reason and -2 <= datetime.fromisoformat(exit.not_before).timestamp() - reset < 90


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("7:35 PM.", 660), ("Jan 3rd, 2027 12:04 AM.", 16_800), ("Feb 1st, 2027 12:00 PM.", 2_565_360), ("dawn.", None)],
)
def test_the_end_of_codexs_limit_is_read_from_its_words(words, seconds):
    now = at("2027-01-02T19:25")
    assert reset_time(f"You\u2019ve hit your usage limit. Try again at {words}", now) == (seconds and now + seconds)


@pytest.mark.parametrize(
    ("name", "reply", "outcome", "words"),
    [
        ("claude", refuse(401, "authentication_error"), "blocked", "claude auth login"),
        ("claude", refuse(400, "invalid_request_error", "Your credit balance is too low"), "blocked", "Add credit"),
        ("claude", refuse(400, "invalid_request_error", "You have reached your specified limits"), "blocked", "bill"),
        ("claude", refuse(402, "billing_error"), "blocked", "Add credit"),
        ("claude", refuse(403, "permission_error", NO_PLAN), "blocked", "was refused"),
        ("claude", refuse(408, "timeout_error"), "deferred", "408"),
        ("claude", refuse(404, "not_found_error", "model: x"), "blocked", "Correct `model`"),
        ("claude", refuse(529, "overloaded_error"), "deferred", "529"),
        ("claude", refuse(400, "invalid_request_error", "Odd."), "error", "Odd."),
        ("codex", refuse(401, "invalid_api_key"), "blocked", "codex login"),
        ("codex", refuse(429, "insufficient_quota"), "blocked", "cannot bill more"),
        ("codex", Reply(status=429, error={"code": "project_spend_limit_exceeded"}), "blocked", "cannot bill more"),
        ("codex", refuse(429, "rate_limit"), "deferred", "429"),
        ("codex", refuse(503, "server_error"), "deferred", "503"),
        ("codex", refuse(400, "invalid_request_error", "Odd."), "error", "Odd."),
    ],
)
def test_a_failure_is_never_a_success_and_what_came_before_it_is_charged(
    world, server, request, name, reply, outcome, words
):
    cli = request.getfixturevalue(name)
    if name == "codex":
        cli.install(*(f"model_providers.loopcron.{kind}_max_retries=0" for kind in ("request", "stream")))
    else:
        cli.install(variables="CLAUDE_CODE_MAX_RETRIES=0")
    cli.loop(f'base_url = "{server.url}{"/v1" * (name == "codex")}"')
    server.worker = lambda request: reply if request.results else FINISH[0]
    exit = world.run()
    assert (exit.outcome, exit.usd) == (outcome, pytest.approx(USD)) and words in exit.reason
    assert {request.key for request in server.requests} == {"no-key"}


def test_a_denied_tool_is_blocked(world, server, cli):
    denial = {
        "claude": '--settings={"permissions": {"ask": ["mcp__loopcron__shell"]}}',
        "codex": 'mcp_servers.loopcron.tools.shell.approval_mode="prompt"',
    }
    cli.install(denial[cli.name])
    cli.loop()
    server.worker = [FINISH[0], shell("true"), say("All done.")]
    exit = world.run()
    assert exit.outcome == "blocked" and "denied the tool" in exit.reason


def test_a_version_that_lacks_an_option_is_blocked_at_no_cost(world, server, cli):
    cli.install({"claude": "--no-such-option", "codex": "no_such_setting=1"}[cli.name])
    cli.loop()
    exit = world.run()
    assert (exit.outcome, exit.usd, server.requests) == ("blocked", 0, []) and "such" in exit.reason


def test_a_long_retry_after_defers_rather_than_using_up_the_round(world, server, claude):
    claude.loop('api_key_env = "ANTHROPIC_API_KEY"', limits='timeout = "20s"\nrounds = 1')
    world.env["ANTHROPIC_API_KEY"] = KEY
    server.worker = lambda request: refuse(429, "rate_limit_error", headers={"retry-after": 50})
    exit = world.run()
    assert (exit.outcome, exit.usd, world.snapshot.attempt.rounds) == ("deferred", 0, 0)


def test_a_round_that_is_spent_reconnecting_is_deferred(world, server, codex):
    codex.install("model_providers.loopcron.request_max_retries=0", "model_providers.loopcron.stream_max_retries=50")
    codex.loop(f'base_url = "{server.url}/v1"', limits='timeout = "12s"\nrounds = 1')
    server.worker = lambda request: refuse(500, "server_error")
    assert (world.run().outcome, world.snapshot.attempt.rounds) == ("deferred", 0)


def after_it_was_charged(world, reply):
    """A real reply takes longer than the report of the one before it."""

    def script(request):
        until(lambda: len(world.seen(Spent)) >= len(request.results))
        return reply

    return script


def test_it_is_cut_off_before_a_call_that_could_pass_the_cap(world, server, cli, monkeypatch):
    """Each tool is called before its reply's cost is known. Claude Code's replies are as long as it lets them be."""
    monkeypatch.setattr(session, "_REPORT_DELAY", 1.5)
    cli.loop("price = { input = 2, output = 10 }", limits="usd = 0.5\nrounds = 1")
    tokens = {"claude": 32_000, "codex": 10_000}[cli.name]
    server.worker = after_it_was_charged(world, lent("now").but(usage={"output_tokens": tokens}, pause=0.1))
    exit = world.run()
    assert exit.outcome == "budget" and world.seen(HandedOff)[0].cut == "it reached the spending limit"
    billed = sum(0.002 + request.usage["output_tokens"] / 100_000 for request in server.requests)
    assert 0.3 < billed == pytest.approx(exit.usd) and billed <= 0.5


def test_a_call_that_needs_no_tool_of_ours_is_the_last_to_pass_the_cap(world, server, claude, monkeypatch):
    monkeypatch.setattr(session, "_EXIT_DELAY", 0.2)
    claude.loop("price = { input = 2, output = 10 }", limits="usd = 0.5\nrounds = 1")
    server.worker = [use("no_such_tool").but(usage={"output_tokens": 32_000})] * 3 + [server.hang]
    assert world.run().usd <= 0.5 and world.seen(HandedOff)[0].cut == "it reached the spending limit"
    assert len(server.requests) <= 4


def test_calls_that_need_no_tool_of_ours_still_end_at_the_step_limit(world, server, cli):
    cli.loop(limits="steps = 2\nrounds = 1")
    server.worker = after_it_was_charged(world, use("no_such_tool"))
    assert world.run().outcome == "rounds" and "steps" in world.seen(HandedOff)[0].cut
    assert 2 <= len(server.requests) <= 6


def gone(world, cli):
    pid = int((world.root / f"{cli.name}.pid").read_text())
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_at_the_timeout_it_is_ended_and_the_call_under_way_is_charged(world, server, cli):
    cli.loop(limits='timeout = "3s"\nrounds = 1')
    server.worker = server.hang
    exit = world.run()
    assert world.seen(HandedOff)[0].cut == "it ran out of time (3s)" and gone(world, cli)
    assert world.seen(Spent)[-1].estimated and 0.32 < exit.usd < 0.4


def test_after_a_kill_the_reservation_stands_and_the_cli_is_gone(world, server, cli):
    cli.loop()
    server.worker = server.hang
    with world.start("run") as process:
        until(lambda: server.requests, 60)
        process.send_signal(signal.SIGKILL)
    until(lambda: gone(world, cli))
    assert 0.32 < world.snapshot.attempt.usd < 0.4


def test_claude_searches_the_web_at_its_own_price_and_fetches_only_with_network(world, server, claude):
    claude.loop("web = true")
    found = say("Found.").but(usage={"server_tool_use": {"web_search_requests": 1}})
    server.worker = [use("WebSearch", query="tides"), found, *FINISH]
    exit = world.run()
    assert exit.outcome == "met" and world.seen(ToolUsed)[0] == ("worker", "WebSearch", "tides")
    assert exit.usd > 3 * USD + 0.01 and "WebFetch" not in server.requests[0].tools

    (world.project / "done").unlink()
    claude.loop("web = true\nnetwork = true")
    server.worker = [*FINISH]
    assert world.run().outcome == "met" and "WebFetch" in server.requests[-1].tools


def test_codex_searches_only_the_allowed_domains(world, server, codex):
    codex.loop('web = { allow = ["example.org"] }')
    server.worker = [use("web__run", search_query=[{"q": "tides"}]), *FINISH]
    assert world.run().usd == pytest.approx(3 * USD + 0.01)
    (search,) = (request for request in server.others if request.path.endswith("/search"))
    assert search.body["settings"]["filters"] == {"allowed_domains": ["example.org"]}


@pytest.mark.parametrize(("name", "web"), [("claude", "allow"), ("claude", "block"), ("codex", "block")])
def test_a_domain_list_that_cannot_be_kept_is_refused(world, name, web):
    world.loop(f'goal = "x"\n[execute]\nagent = "{name}"\nweb = {{ {web} = ["example.org"] }}\n')
    assert "execute.web" in world.cli("run", code=1).stderr
