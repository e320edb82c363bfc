"""`deliver` and `ping`."""

import os

import pytest

from loopcron.alerts import deliverable, notifier
from loopcron.util.times import HOUR
from support.repos import Repos

WRITES = "mkdir -p briefs; cp text briefs/$LOOPCRON_DATE.md"
EXISTS = "test -e briefs/$LOOPCRON_DATE.md"


def test_each_days_result_is_sent_once(world, chore, web, mail):
    world.write("text", text := "# Brief\n\nÜber [x](http://example.com) @here <b>3 < 4</b>\n")
    chore.add(worker=WRITES, check=EXISTS, urls=[web.url(), mail.url], deliver="briefs/{date}.md")
    chore.day(), chore.day()
    assert web.titles() == ["project: briefs/2026-03-02.md", "project: briefs/2026-03-03.md"]
    assert web.messages()[0]["message"].strip() == text.strip()
    assert mail.messages[0].get_content().replace("\r\n", "\n").strip() == text.strip()
    assert mail.messages[0].get_content_type() == "text/plain"


def test_an_unchanged_empty_or_unjudged_result_is_not_sent(world, chore, web):
    chore.add(urls=[web.url()], deliver="out.md")
    for text, mode in [("one", "fine"), ("one", "fine"), ("", "fine"), ("draft", "broken"), ("two", "fine")]:
        world.write("out.md", text)
        chore.day(mode)
    assert [m["message"] for m in web.messages() if m["type"] == "info"] == ["one", "two"]


def test_a_retry_sends_what_was_judged_not_what_is_there_by_then(world, chore, web):
    chore.add(urls=[web.url()], deliver="mode")
    web.refuse("hook")
    chore.day()
    world.write("mode", "edited since")
    web.refuse()
    chore.wake(HOUR)
    assert [m["message"] for m in web.messages()] == ["fine"]


def test_without_urls_the_result_is_printed_for_crons_mail(chore, capsys):
    chore.add(deliver="mode")
    chore.day(), chore.day()
    assert capsys.readouterr().out == "loopcron: project: mode. fine\n"


def test_a_result_is_redacted_and_bounded(world, chore, web):
    world.env["BROKER_TOKEN"] = "tok-4f9a8b7c6d5e"
    world.write(".env", "DB_PASSWORD=hunter2hunter2\n")
    world.write("out.md", "tok-4f9a8b7c6d5e hunter2hunter2 \x1b[31m" + "word " * 500_000)
    chore.add(top="env = ['BROKER_TOKEN']", urls=[web.url()], deliver="out.md")
    chore.day()
    ((text,),) = [[m["message"] for m in web.messages()]]
    assert text.startswith("[secret:BROKER_TOKEN] [secret:.env] word") and text.endswith("[The rest is in out.md.]")
    assert len(text) < deliverable.MOST_CHARACTERS + 100


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda out, world: out.symlink_to(world.home / "private.txt"), "link out of the workspace"),
        (lambda out, world: out.parent.rmdir() or out.parent.symlink_to(world.home), "link out of the workspace"),
        (lambda out, world: out.symlink_to(world.write(".npmrc", "confidential")), "link to a hidden file"),
        (lambda out, world: out.symlink_to(world.write("secrets/a", "confidential")), "is hidden"),
        (lambda out, world: os.link(world.home / "private.txt", out), "not a plain file with one name"),
        (lambda out, world: os.mkfifo(out), "not a plain file"),
        (lambda out, world: out.write_bytes(b"confidential\0"), "is not text"),
        (lambda out, world: None, "there is no out/private.txt to deliver"),
    ],
)
def test_what_may_not_be_delivered_is_reported_once_instead(world, chore, web, make, why):
    (world.home / "private.txt").write_text("confidential")
    (world.project / "out").mkdir()
    chore.add(urls=[web.url()], deliver="out/private.txt")
    make(world.project / "out/private.txt", world)
    assert [chore.day().outcome, chore.day().outcome] == ["met", "met"]
    (message,) = web.messages()
    assert message["title"] == "project: not delivered" and why in message["message"]
    assert "confidential" not in web.calls[0].body


def signals(web):
    return [call.path for call in web.calls]


def test_ping_signals_the_start_and_the_outcome_of_every_run(world, chore, web, capsys):
    chore.add(worker="grep -q later mode && exit 75; true", ping=f"http://{web.host}/key/slug?create=1")
    for mode in ("fine", "broken", "broken", "later"):
        chore.day(mode)
    ends = ["/start", "", "/start", "/fail", "/start", "/fail", "/start"]
    assert signals(web) == [f"/key/slug{end}?create=1" for end in ends]
    assert "broken" in web.calls[3].body and {call.method for call in web.calls} == {"POST"}
    assert capsys.readouterr().out.count("loopcron: project") == 1


def test_an_idle_wake_and_a_run_by_hand_signal_nothing(world, chore, web):
    chore.add(ping=f"http://{web.host}/id", urls=[web.url()])
    world.fire()
    assert world.run().outcome == "rounds" and not web.calls


def test_only_the_latest_outcome_is_signalled_late(world, chore, web):
    chore.add(ping=f"http://{web.host}/id")
    web.answer = lambda path: (200, "OK (not found)")
    chore.day("broken"), chore.day()
    assert {line["reason"] for line in world.history("alert")} == {"not found."}
    web.refuse(), web.calls.clear()
    chore.wake(HOUR), chore.wake(HOUR)
    assert signals(web) == ["/id"]


def test_a_git_loop_delivers_from_its_worktree_and_says_when_its_push_is_given_up(world, web):
    repos = Repos(world)
    repos.loop("echo from the worktree > done", extra=f"[notify]\nurls = ['{web.url()}']\ndeliver = 'done'")
    repos.refuse_pushes()
    world.now = 1_800_000_000
    world.add("0 9 * * *", "settled")
    assert world.fire(world.now + HOUR).outcome == "met"
    for _ in range(notifier.LAST_TRIES - 1):
        assert world.table
        world.fire(world.now + HOUR)
    assert (world.table, web.titles()) == (b"", ["project: done", "project: not pushed"])
    assert ["from the worktree" in web.calls[0].body, "no pushes today" in web.calls[1].body] == [True, True]
