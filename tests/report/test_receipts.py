"""A receipt says exactly what a run was asked, did and cost, and holds no secret."""

import hashlib
import json
import tomllib

import pytest
from markdown_it import MarkdownIt

from loopcron import config, events
from loopcron.events import Exit, Judged, ToolUsed
from loopcron.outcomes import EXIT_CODES
from loopcron.redact import inline
from loopcron.state import definitions, files, history
from loopcron.util.times import iso
from loopcron.workspace import undo_store
from support import ROOT
from support.api import say, steps, use, verdict
from support.faults import billed


def test_a_receipt_has_the_whole_run(world, api, ask, brief):
    brief(top="checks = [{ run = 'echo looked', sandbox = false }]")
    world.run()
    receipt = ask("history", 1, "--json")
    assert (receipt["outcome"], receipt["rounds"], receipt["no_op"]) == ("met", 1, False)
    assert (receipt["definition"]["goal"], receipt["limits"]["usd"]) == ("brief.md is fresh", 2)
    compact = json.dumps(receipt["definition"], separators=(",", ":"))
    assert hashlib.sha256(compact.encode()).hexdigest()[:16] == receipt["definition_hash"]
    opening, first = receipt["by_round"]
    assert (opening["round"], opening["verdict"]["ok"], opening["evidence"][0]["result"]) == (0, False, "stale")
    assert first["actions"] == [{"tool": "write", "subject": "brief.md", "failed": False, "result": "Wrote brief.md."}]
    assert (first["note"], first["changes"]) == ("Ten items.", ["changed brief.md"])
    assert (first["checks"][0]["output"], first["evidence"][0]["result"]) == ("looked\n", "fresh Ten items.")
    for side in ("input_tokens", "output_tokens"):
        assert receipt[side] == sum(each[side] for each in receipt["usage"]) == sum(r.usage[side] for r in api.requests)
    assert receipt["usd"] == pytest.approx(billed(api.requests)) == opening["usd"] + first["usd"]
    for shown in (ask("history", 1), ask("history", 1, "--markdown")):
        wanted = ("met after 1 round", receipt["definition_hash"], 'goal = "brief.md is fresh"', "$2.00 an attempt")
        more = ("write brief.md", "changed brief.md", "looked", "fresh Ten items.", "ok, by the judge", "--run 1")
        assert [text for text in (*wanted, *more, f"{receipt['input_tokens']:,} tokens in") if text not in shown] == []
    assert (
        tomllib.loads(ask("history", 1).partition(f"Definition {receipt['definition_hash']}")[2])["limits"]["usd"] == 2
    )


def test_a_verdict_that_holds_loopcrons_own_words_is_shown_whole(world, api, ask, brief):
    reason = "Old. Last verdict: none."
    brief()
    world.loop("goal = 'brief.md is fresh'\nlimits = { rounds = 1 }")
    api.judge = lambda r: verdict(False, reason) if r.step else use("read", path="brief.md")
    assert f"not yet. {reason}" in world.cli("run", code=EXIT_CODES["rounds"]).stdout
    for command in (["status"], ["history"], ["history", 1], ["report", "-o", "-"]):
        assert reason in ask(*command), command
    why = ask("status", "--json")["why"]
    assert (why["cause"], why["verdict"]) == ("rounds", reason)


def test_undo_is_offered_only_while_it_would_work(world, ask, brief, monkeypatch):
    monkeypatch.setattr(undo_store, "KEEP_RUNS", 1)
    for _ in range(4):
        brief()
        world.run()
    assert ["undo" in ask("history", run, "--json")["next"] for run in (1, 4)] == [False, True]


def test_a_replay_is_a_clean_no_op_with_its_evidence_and_its_saving(world, api, ask, brief):
    brief()
    world.run()
    world.run()
    receipt = ask("history", "last", "--json")
    (gate,) = receipt["by_round"]
    assert (receipt["no_op"], receipt["usd"], gate["verdict"]["replayed"]) == (True, 0, True)
    assert gate["evidence"] == ask("history", 1, "--json")["by_round"][1]["evidence"]
    assert receipt["saved_usd"] == pytest.approx(billed(api.of("judge")[-2:]))
    assert "a clean no-op" in ask("history", 2) and "undo" not in receipt["next"]


def test_a_definition_is_stored_once_and_outlasts_edits(world, ask, monkeypatch):
    monkeypatch.setattr(definitions, "KEEP", 3)
    for goal in ("one", "one", "two", "one"):
        world.write("goal.md", goal)
        world.loop("goal = { file = 'goal.md' }\nchecks = ['true']\nverify = false\nexecute = { command = 'true' }")
        world.run()
    assert [ask("history", run, "--json")["definition"]["goal"] for run in (1, 2, 3, 4)] == ["one", "one", "two", "one"]
    assert len(list(world.folder.path.rglob("definition-*"))) == 2
    for goal in "abcd":
        world.write("goal.md", goal)
        world.run()
    assert len(list(world.folder.path.rglob("definition-*"))) == 3 and "no longer kept" in ask("history", 3)


def test_a_run_whose_log_was_pruned_gets_a_short_receipt_that_says_so(world, ask, brief, monkeypatch):
    monkeypatch.setattr(history, "KEEP_IDLE_LOGS", 1)
    brief()
    for _ in range(5):
        world.run()
    receipt = ask("history", 2, "--json")
    assert (receipt["log_pruned"], receipt["outcome"], receipt["limits"]["usd"]) == (True, "met", 2)
    assert "log was pruned" in (text := ask("history", 2)) and "1 verdict replayed" in text
    assert "was pruned" in ask("logs", 2, code=1) and not ask("history", 5, "--json")["log_pruned"]


def test_many_tool_calls_leave_room_for_the_verdict(world, ask):
    world.chore("true")
    log = history.RunLog(world.folder)
    for event in [*[ToolUsed("worker", "shell", "x" * 300)] * 4000, Judged(1, True, False, "Fine.", "judge", False)]:
        log.write(event)
    log.write(Exit("met", "Fine."))
    log.close(idle=False)
    assert "left out" in (text := ask("logs")) and "verdict: ok. Fine." in text


def test_every_outcome_says_what_to_do_next(world, ask):
    world.chore("false")
    world.run()
    for run, outcome in enumerate(EXIT_CODES, 2):
        times = {"started": iso(world.clock()), "ended": iso(world.clock())}
        history.record(world.folder, {**world.history()[0], **times, "run": str(run), "outcome": outcome})
        advice = ask("history", run, "--json")["next"]
        assert advice.startswith("Nothing") if outcome == "met" else f" {world.path}" in advice


def test_no_secret_is_in_a_receipt_a_log_or_the_page(world, api, ask, brief):
    secrets = [f"s3cr3t{number}abcdefghijklmnop" for number in range(7)]
    world.env["BROKER_TOKEN"] = secrets[0]
    brief(
        top=f"""
        env = ["BROKER_TOKEN"]
        checks = [
          {{ run = "echo $BROKER_TOKEN; : -H 'Authorization: Bearer {secrets[1]}'", sandbox = false }},
          {{ run = ["true", "--api-key", "{secrets[2]}", "postgres://me:{secrets[3]}@127.0.0.1/db"], sandbox = false }},
        ]
        [notify]
        urls = ["json://127.0.0.1:9/{secrets[4]}", "json://me:{secrets[5]}@127.0.0.1:9"]
        ping = "http://127.0.0.1:9/{secrets[6]}"
        """
    )
    looks = [use("read", path="loop.toml", offset=line, limit=1) for line in range(1, 12)]
    api.judge = steps(sum(looks, say("Looking.")), verdict(True, f"I saw {secrets[4]}"))
    world.run()
    shown = ask("history", 1) + ask("logs", "--json") + ask("report", "-o", "-") + str(ask("history", 1, "--json"))
    kept = "".join(path.read_text() for path in world.state.rglob("*.json*"))
    assert [secret for secret in secrets if secret in shown + kept] == [] and "--api-key [secret:run]" in shown


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("[mcp.a]\nurl = 'https://mcp.example.com/s/a1b2c3d4e5f6a7b8c9/mcp'", ["s/a1b2c3d4e5f6a7b8c9/mcp"]),
        ("[mcp.a]\nurl = 'https://mcp.example.com/v1/mcp'", []),
        ("[mcp.a]\ncommand = 'env API_TOKEN=abc12345678 server'", ["abc12345678"]),
        ("checks = ['tool --key server1.pem --token $TOKEN_1234567 --max-tokens 10000000']", []),
    ],
)
def test_only_what_is_secret_in_a_loop_file_is_taken_for_it(world, text, found):
    assert [value for _, value in inline.of(config.load(world.loop(f"goal = 'g'\n{text}")))] == found


def test_a_header_is_a_secret_by_its_name_or_its_look(world):
    headers = [("Authorization", "Bearer lettersonly"), ("X-Id", "a1b2c3d4"), ("X-Key", "$KEY"), ("V", "2023-06-01")]
    loop = config.load(world.loop("goal = 'g'"))._replace(servers=({"headers": headers}, {"headers": ()}))
    assert [value for _, value in inline.of(loop)] == ["lettersonly", "a1b2c3d4"]


def test_an_agents_words_stay_words_in_text_and_markdown(world, ask, brief):
    brief("\x1b[2J![x](http://127.0.0.1:9/x) <img src=x> www.example.com `a`` ``\x01`\n```\n# Head\n  outcome   error")
    world.run()
    text = ask("history", 1)
    assert "\x1b" not in text and text.count("\n  outcome") == 1
    html = MarkdownIt("commonmark").render(ask("history", 1, "--markdown"))
    assert "<img" not in html and "<a " not in html and html.count("<h1") == 1 and "&lt;img src=x&gt;" in html
    assert "<h2>Definition" in html


def test_stages_and_votes_are_in_their_rounds(world, ask):
    def says(ok, reason):
        return json.dumps(["echo", json.dumps({"ok": ok, "reason": reason})])

    world.loop(f"""
        goal = "g"
        [[stages]]
        name = "plan"
        goal = "There is a plan"
        checks = ["test -f plan"]
        verify = false
        execute.command = "touch plan"
        [[stages]]
        name = "build"
        agree = "majority"
        execute.command = "true"
        verify = [
          {{ name = "a", command = {says(True, "Yes.")} }},
          {{ name = "b", command = {says(False, "No.")} }},
          {{ name = "c", command = {says(True, "Fine.")} }},
        ]
    """)
    assert world.run().outcome == "met"
    rounds = ask("history", 1, "--json")["by_round"]
    assert [(each["round"], each["stage"]) for each in rounds] == [(0, "plan"), (1, "plan"), (0, "build")]
    assert [(vote["judge"], vote["ok"]) for vote in rounds[2]["votes"]] == [("a", True), ("b", False), ("c", True)]
    assert "b: not yet. No." in ask("history", 1)


def test_the_manual_has_every_event_and_field():
    manual = (ROOT / "docs/history.md").read_text(encoding="utf-8")
    for kind, name in events.TYPES.items():
        row = next((row for row in manual.splitlines() if row.startswith(f"| `{name}` | `")), "")
        assert [field for field in kind._fields if f"`{field}`" not in row] == [], name
        assert files.decoder(kind)
