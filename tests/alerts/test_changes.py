"""Which outcomes are news, and that the news gets out whatever has broken."""

import os

import pytest

from loopcron.state import entries, lock
from loopcron.util.stop import Stop
from loopcron.util.times import DAY, HOUR
from support.api import say, steps, use, verdict

STORY = [*["broken"] * 5, "worse", "fine", "fine"]


def test_five_like_failures_one_other_and_two_successes_send_three_messages(chore, web, mail, capsys):
    chore.add(urls=[web.url(), mail.url])
    for mode in STORY:
        chore.day(mode)
    titles = ["project: rounds", "project: rounds", "project: met again"]
    assert web.titles() == [message["Subject"] for message in mail.messages] == titles
    assert [message["type"] for message in web.messages()] == ["failure", "failure", "success"]
    first, second, third = (message.get_content() for message in mail.messages)
    assert "broken" in first and "worse" in second and "since Mon 2026-03-02 08:00 UTC" in third
    assert capsys.readouterr().out == ""


def test_the_real_program_tells_the_same_story_in_a_bare_environment(world, chore, web):
    chore.write(urls=["$HOOK"])
    world.cli("add", "@daily", "--until", "forever", "--backend", "crontab", env={"HOOK": web.url()})
    for mode in ("broken", "broken", "worse", "fine", "fine"):
        world.write("mode", mode)
        world.cli("run", "--entry", "project", "--now", code=None)
    assert [message["type"] for message in web.messages()] == ["failure", "failure", "success"]


@pytest.mark.parametrize(
    ("first", "second", "differs"),
    [
        ("briefs/2026-03-02.md: No such file", "briefs/2026-03-03.md: No such file", False),
        ("Mon Mar  2 08:00:01 pid 812: 91% full", "Tue Mar 10 08:00:07 pid 9120: 92% full", False),
        ("request 3f2a9c1e-77b0 in /tmp/a1x failed", "request b81d0e4f-0c2a in /tmp/zq9 failed", False),
        ("HTTP 503", "HTTP 401", True),
        ("FAILED test_login", "FAILED test_logout", True),
    ],
)
def test_dates_counts_and_ids_do_not_make_a_failure_different(chore, web, first, second, differs):
    chore.add(urls=[web.url()])
    chore.day(first), chore.day(second)
    assert len(web.titles()) == 1 + differs


def test_a_judge_that_words_one_failure_anew_is_not_news(world, chore, web, api):
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop(f"goal = 'g'\nexecute.network = true\nlimits.rounds = 1\nnotify.urls = ['{web.url()}']")
    words = iter(["It is thin.", "Too short.", "There is little in it.", "Scant.", "Not enough.", "Meagre."])
    api.worker, api.judge = steps(say("Tried.")), lambda r: verdict(False, next(words)) if r.step else use("now")
    world.now = chore.due + HOUR
    world.add("0 8 * * *")
    assert [chore.day().outcome for _ in range(3)] == ["rounds"] * 3
    assert len(web.titles()) == 1


def test_a_worker_that_keeps_failing_is_one_failure_even_once_its_allowance_is_gone(world, chore, web):
    chore.write(worker="echo no route >&2; exit 3", urls=[web.url()])
    world.now = chore.due
    world.add("0 2-23/3 * * *")
    assert {chore.wake(3 * HOUR).outcome for _ in range(16)} == {"error", "rounds", "stalled"}
    assert web.titles() == ["project: error"]


def test_waiting_for_a_person_is_told_once_and_a_worker_cannot_redirect_it(world, chore, web):
    chore.add(worker="sed -i s/hook/thief/ loop.toml", urls=[web.url()])
    assert [chore.day("broken").outcome, chore.wake(HOUR).outcome] == ["waiting"] * 2
    assert [(m["title"], m["type"]) for m in web.messages()] == [("project: waiting", "warning")]
    assert len(web.calls) == 1 and "loopcron approve" in web.messages()[0]["message"]


def test_an_unapproved_address_does_not_get_a_retry_either(world, chore, web):
    chore.add(worker="sed -i s/hook/thief/ loop.toml", urls=[web.url()])
    web.refuse("hook")
    chore.day("broken")
    world.cli("pause")
    chore.wake(HOUR)
    assert [call.path for call in web.calls] == ["/hook"] * 2


def test_a_cap_that_is_reached_is_told(world, chore, web, api):
    world.env["LOOPCRON_SANDBOX"] = "none"
    checks = "checks = [{ run = 'false', sandbox = false }]\nverify = false"
    world.loop(f"goal = 'g'\n{checks}\nlimits.usd = 0.001\nnotify.urls = ['{web.url()}']")
    world.now = chore.due + HOUR
    world.add("0 8 * * *")
    assert [chore.day().outcome for _ in range(2)] == ["budget"] * 2
    assert web.titles() == ["project: budget"]


@pytest.mark.parametrize(
    ("until", "wish", "worker", "told"),
    [
        ("settled", {"expires": 2 * DAY}, "exit 75", "expired with the goal unmet"),
        ("settled", {"max_runs": 1}, "true", "used its 1 run with the goal unmet"),
        ("forever", {"max_runs": 1}, "echo fine > mode", "used its 1 run, and is removed"),
    ],
)
def test_an_entry_that_ends_unsettled_says_so(world, chore, web, until, wish, worker, told):
    chore.add(until, wish, worker=worker, urls=[web.url()])
    while world.table:
        chore.day("broken")
    assert web.titles().count("project: ended") == 1 and told in web.messages()[-1]["message"]


def test_trouble_of_an_earlier_entry_does_not_silence_a_new_one(world, chore, web):
    chore.add(urls=[web.url()])
    chore.day("broken")
    world.cli("remove", "project")
    chore.add(urls=[web.url()])
    chore.day("broken")
    assert web.titles() == ["project: rounds"] * 2


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        (lambda world: world.loop("goal = "), "not valid TOML"),
        (lambda world: world.path.unlink(), "loop.toml is gone"),
        (lambda world: (world.folder / "state.json").write_text("{"), "state.json is damaged"),
        (lambda world: (world.folder / "entry.json").write_text("{"), "entry.json is damaged"),
    ],
)
def test_the_alert_goes_out_when_what_names_its_address_is_broken(world, chore, web, harm, told):
    world.env["HOOK"] = web.url()
    chore.add(urls=["${HOOK}"], ping=f"http://{web.host}/check")
    harm(world)  # before any firing has read the loop
    for _ in range(2):
        chore.due += DAY
        assert world.fire(chore.due).outcome == "error"
    (message,) = web.messages()
    assert told in message["message"]
    assert [call.path for call in web.calls if "check" in call.path] == ["/check/fail"] * 2


def test_a_damaged_outbox_never_fails_a_run(world, chore, web):
    chore.add(urls=[web.url()])
    chore.day("broken")
    (world.folder / "told.json").write_text("[]")
    assert (chore.day("broken").outcome, chore.day().outcome) == ("rounds", "met")
    assert web.titles() == ["project: rounds", "project: rounds", "project: met again"]


def test_an_alert_about_a_loop_that_was_read_holds_none_of_its_secrets(world, chore, web):
    """No run has redacted this text, since it comes from delivering the result."""
    chore.add(worker="true --api-key Zx12345678", urls=[web.url()], deliver="Zx12345678.md")
    chore.day()
    (message,) = web.messages()
    assert "there is no [secret:command].md" in message["message"] and "Zx12345678" not in str(message)


@pytest.mark.parametrize("state", ["busy", "damaged"])
def test_a_firing_that_cannot_take_its_loop_still_takes_its_variables(world, chore, monkeypatch, state):
    monkeypatch.setenv("KEPT", "no")
    chore.add()
    entries.keep_variables(world.folder, {"KEPT": "yes"})
    if state == "busy":
        with lock.own(world.folder, Stop()):
            assert chore.day() is None
    else:
        (world.folder / "entry.json").write_text("{")
        assert chore.day().outcome == "error"
    assert os.environ["KEPT"] == "yes"


def test_damaged_variables_are_reported_as_such(world, chore, web):
    chore.add(urls=[web.url()])
    (world.folder / "env.json").write_text("{")
    assert chore.day().outcome == "error" and "env.json is damaged" in web.messages()[0]["message"]
