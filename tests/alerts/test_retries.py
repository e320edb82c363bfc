"""Sends that fail, hang or are cut short."""

import subprocess
import sys
import time

import pytest

from loopcron import wake
from loopcron.alerts import dispatcher, notifier, sending
from loopcron.state import snapshot
from loopcron.util.times import DAY, HOUR, MINUTE
from support.world import until


def test_a_failed_send_is_recorded_and_retried_without_the_work_and_without_repeats(world, chore, web, capsys):
    chore.add(worker="echo x >> log", urls=[web.url("up"), web.url("down")])
    web.refuse("down")
    assert chore.day("broken").outcome == "rounds"
    assert "broken" in (printed := capsys.readouterr().out) and "could not be sent" in printed
    chore.wake(HOUR)
    web.refuse()
    chore.wake(HOUR), chore.wake(HOUR)
    assert web.titles("up") == web.titles("down") == ["project: rounds"]
    assert (world.lines("log"), len(world.history("run")), capsys.readouterr().out) == (["x"], 1, "")
    tries = [(line["to"][12], line["sent"], "500" in line["reason"]) for line in world.history("alert")]
    assert tries == [("1", True, False), ("2", False, True), ("2", False, True), ("2", True, False)]


def test_an_idle_wake_stays_idle_except_when_a_retry_is_due(world, chore, web):
    def quiet(later):
        return wake.quiet(str(world.state), world.folder.id, world.now + later)

    chore.add(urls=[web.url()])
    web.refuse("hook")
    chore.day("broken")
    assert (quiet(1), quiet(MINUTE), quiet(-MINUTE)) == (True, False, False)
    world.cli("pause")
    assert (quiet(1), quiet(MINUTE)) == (True, False)
    web.refuse()
    chore.wake(MINUTE)
    assert web.titles() == ["project: rounds"] and quiet(HOUR)


def test_late_messages_keep_their_order_and_reach_a_corrected_address(chore, web):
    chore.add(urls=[web.url("typo")])
    web.refuse("typo")
    chore.day("broken"), chore.day("fine")
    assert len(web.calls) == 2  # the second message did not try to pass the first
    chore.write(urls=[web.url()])
    chore.wake(HOUR)
    assert web.titles() == ["project: rounds", "project: met again"]


def test_a_message_is_given_up_after_some_days_and_history_says_so(world, chore, web):
    chore.add(urls=[web.url()])
    web.refuse("hook")
    chore.day("broken")
    began = world.now
    while not any("Given up" in line["reason"] for line in world.history("alert")):
        chore.wake(HOUR)
        assert world.now < began + 5 * DAY
    assert len(web.calls) == dispatcher.MOST_TRIES and world.now > began + 2 * DAY
    assert world.json("list")[0]["detail"].count("could not be sent") == 0


@pytest.mark.parametrize("recovers", [True, False])
def test_a_settled_entry_stays_for_its_last_message_with_its_variables(world, chore, web, recovers):
    world.env["HOOK"] = web.url()
    chore.add("settled", worker="echo x >> log; echo fine > mode", urls=["$HOOK"], deliver="mode")
    web.refuse("hook")
    assert chore.day("broken").outcome == "met"
    chore.wake(HOUR)
    assert world.table and (world.folder / "env.json").exists()
    assert [(row["state"], row["next"]) for row in world.json("list")] == [("waiting", None)]
    web.refuse(*[] if recovers else ["hook"])
    for _ in range(1 if recovers else notifier.LAST_TRIES - 2):
        assert world.table
        chore.wake(HOUR)
    assert (world.table, world.entry.ended, world.lines("log")) == (b"", "settled: met", ["x"])
    assert web.titles() == ["project: mode"] * recovers and len(world.history("ended")) == 1
    assert not [path for path in world.state.rglob("*") if path.is_file() and b"json://" in path.read_bytes()]
    assert ("could not be sent" in world.cli("status").stderr) != recovers


def test_a_service_that_never_answers_holds_up_no_run_and_no_other(world, chore, web, monkeypatch):
    monkeypatch.setattr(sending, "SEND_WITHIN", 1)
    monkeypatch.setattr(sending, "PING_WITHIN", 0.3)
    chore.add(urls=[web.url("mute?rto=600"), web.url("hook")], ping=f"http://{web.host}/mute")
    web.answer = lambda path: ("mute" in path and web.closing.wait(), (200, "OK"))[1]
    assert chore.day("broken").outcome == "rounds"
    assert web.titles() == ["project: rounds"]
    assert [line["sent"] for line in world.history("alert")] == [False, False, True, False]
    assert "no answer in time" in world.history("alert")[1]["reason"]


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


@pytest.mark.parametrize("where", ["before the outcome is saved", "before the send"])
def test_a_crash_between_deciding_and_sending_loses_and_repeats_nothing(world, chore, web, monkeypatch, where):
    chore.add(urls=[web.url()], deliver="mode")
    chore.day("broken")
    save = snapshot.save
    with monkeypatch.context() as patch, pytest.raises(Killed):
        if where == "before the send":
            patch.setattr(notifier.Notifier, "send", kill)
        else:
            patch.setattr(snapshot, "save", lambda f, state: kill() if state.last.outcome == "met" else save(f, state))
        chore.day("fine")
    for wake_again in (lambda: chore.wake(HOUR), chore.day):
        wake_again()
        assert web.titles() == ["project: rounds", "project: met again", "project: mode"]


def test_a_send_that_kills_every_firing_is_not_tried_for_ever(world, chore, web, monkeypatch):
    chore.add(urls=[web.url()])
    monkeypatch.setattr(sending, "send", kill)
    deaths = 0
    world.write("mode", "broken")
    for _ in range(30):
        try:
            chore.wake(6 * HOUR)
        except Killed:
            deaths += 1
    assert deaths == dispatcher.MOST_TRIES


def test_a_firing_killed_while_it_sends_repeats_only_that_one_send(world, chore, web):
    chore.write(urls=[web.url("first"), web.url("slow")])
    world.write("mode", "broken")
    world.now, arrived = time.time() - MINUTE, []
    entry = world.add("* * * * *")
    web.answer = lambda path: (path == "/slow" and (arrived.append(1), web.closing.wait()), (200, "OK"))[1]
    with world.start(*entry.command[4:]) as firing:
        until(lambda: arrived)
        firing.kill()
    web.refuse()
    chore.wake(HOUR)
    assert web.titles("first") == web.titles("slow") == ["project: rounds"]


def test_an_outbox_that_cannot_be_written_sends_once_a_day_not_at_every_wake(world, chore, web):
    chore.add(urls=[web.url()])
    (world.folder / "told.json.loopcron-new").mkdir()
    (world.folder / "state.json").write_text("{")
    assert {chore.wake(MINUTE).outcome for _ in range(3)} == {"error"}
    assert web.titles() == ["project: error"]


def test_apprise_is_imported_only_to_send(world, chore, web):
    def imports():
        argv = [sys.executable, "-X", "importtime", *entry.command[1:]]
        lines = subprocess.run(argv, env=world.env, capture_output=True, text=True).stderr.splitlines()
        return {line.rpartition("| ")[2].strip() for line in lines}

    chore.write(urls=[web.url()])
    world.write("mode", "fine")
    world.now = time.time() - DAY
    entry = world.add(f"0 {time.gmtime().tm_hour} * * *")
    assert {"apprise", "httpx2"}.isdisjoint(quiet_run := imports()) and "loopcron.engine.rounds" in quiet_run
    assert {name for name in imports() if name.startswith("loopcron")} == {"loopcron", "loopcron.wake"}
    assert world.snapshot.last.outcome == "met" and not web.calls


@pytest.mark.parametrize("left_by", ["damage", "an earlier entry"])
def test_what_is_left_in_an_outbox_costs_one_full_wake(world, chore, web, left_by):
    chore.add(urls=[web.url()])
    web.refuse("hook")
    chore.day("broken")
    if left_by == "damage":
        (world.folder / "told.json").write_text("{")
    else:
        world.add("0 7 * * *", replace=True)
    chore.wake(HOUR)
    assert wake.quiet(str(world.state), world.folder.id, world.now + HOUR) and len(web.calls) == 1
