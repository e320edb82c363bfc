"""What the released version stored opens whole: nothing is lost, bought again, asked again or told twice.

Each test lays out a machine from `tests/data/released/v1/`, and then knows loopcron only by its command and its files.
`capture.py` there says what had happened on each. A failure calls for a migration, never for a new sample.
"""

import contextlib
import importlib
import json

import pytest

from support.api import say, use, verdict
from support.inbox import Web
from support.modal_service import Modal
from support.released import DAY, HOUR, SAMPLES, START, Released
from support.world import KEY, program

WORDING = {"reason", "detail", "unsent", "paused", "cut", "text", "result"}
"""Fields whose words may change. Only whether they say anything is compared."""
BRANCH = "chore/deps"
USERS_OWN = "MAILTO=me\n5 1 * * * echo mine\n"


@pytest.fixture
def web():
    with contextlib.closing(Web()) as web:
        yield web


@pytest.fixture
def released(world, api, web):
    return lambda name: Released(world, name, api, web)


@pytest.fixture
def scheduler(world, backend):
    """None for cron, whose table is the world's own."""
    if backend == "crontab":
        yield None
        return
    with contextlib.closing(importlib.import_module(f"backends.harness_{backend}").Harness(world)) as harness:
        yield harness


@pytest.fixture
def cloud(world):
    program("bwrap")
    with contextlib.closing(Modal(world)) as cloud:
        yield cloud
    assert not cloud.faults


def facts(value, like):
    """`value` without its wording, and without the fields that `like` lacks: a later version may add some."""
    if isinstance(value, dict) and isinstance(like, dict):
        kept = (key for key in like if key in value)
        return {key: bool(value[key]) if key in WORDING else facts(value[key], like[key]) for key in kept}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return [facts(*pair) for pair in zip(value, like, strict=True)]
    return value


def assert_same_facts(now, then):
    assert facts(now, then) == facts(then, then)


def judge_note(api):
    api.judge = lambda r: verdict("final" in r.results[0]) if r.step else use("read", path="note.md")


def accept_new_code(machine):
    """The watch on a killed, unconfined worker covers loopcron's own files, which an upgrade replaces."""
    machine.world.cli("approve", machine.loop, "--yes", code=None)


def has_ended(machine):
    (entry,) = machine.world.json("list", "--all")
    return entry["state"] == "ended" and machine.world.crontab.read_text() == USERS_OWN


# What commands show


@pytest.mark.parametrize("name", sorted({path.stem for path in SAMPLES.glob("*.json")} - {"modal"}))
def test_status_shows_what_it_did(released, name):
    machine = released(name)
    assert_same_facts(machine.printed("status", machine.loop), machine.shown["status"])


@pytest.mark.parametrize("name", ["history", "killed", "alerts", "gate-question", "ending-unmet", "ended", "paused"])
def test_list_and_history_show_what_they_did(released, name):
    machine = released(name)
    assert_same_facts(machine.printed("list", "--all"), machine.shown["list"])
    assert_same_facts(machine.printed("history"), machine.shown["history"])


@pytest.mark.parametrize("run", ["1", "2", "3", "5"], ids=["met", "unmet", "out of money", "replayed"])
def test_a_runs_receipt_and_log_show_what_they_did(released, run):
    machine = released("history")
    (then,), (now,) = machine.shown[f"history {run}"], machine.printed("history", machine.loop, run)
    assert now["definition"]["goal"] == then["definition"]["goal"]
    assert_same_facts(now["definition"]["limits"], then["definition"]["limits"])
    assert_same_facts(now, {key: fact for key, fact in then.items() if key not in ("definition", "next")})
    assert_same_facts(machine.printed("logs", machine.loop, run), machine.shown[f"logs {run}"])


def test_the_verdict_of_an_unmet_run_is_still_shown(world, released):
    machine = released("history")
    assert "It is only a draft." in world.cli("history").stdout
    assert "It is only a draft." in world.cli("history", machine.loop, "2").stdout


def test_the_report_counts_what_it_did(world, released):
    machine = released("history")
    assert_same_facts(machine.printed("report"), machine.shown["report"])
    assert "It is only a draft." in (world.state / "report.html").read_text()


# Entries


@pytest.mark.parametrize("backend", ["crontab", "launchd", "systemd", "schtasks"])
def test_what_a_scheduler_holds_is_listed_fires_and_is_removed(world, scheduler, released, backend):
    machine = released(backend)
    assert_same_facts(machine.printed("list", "--all"), machine.shown["list"])
    (world.project / "done").unlink()
    machine.fire(START + HOUR, scheduler)
    assert world.lines("log") == ["worked"], "the due time that was handled is not handled again"
    machine.fire(START + DAY, scheduler)
    assert world.lines("log") == ["worked", "worked"]
    world.cli("remove", machine.id)
    assert not (scheduler and scheduler.held())
    assert world.crontab.read_text() == USERS_OWN


def test_a_paused_entry_stays_paused_until_it_is_resumed(world, released):
    machine = released("paused")
    machine.fire(START)
    assert not world.lines("log")
    machine.set_time(START + HOUR)
    world.cli("resume")
    machine.fire(START + DAY)
    assert world.lines("log") == ["worked"]


def test_an_ended_entry_stays_ended_and_can_be_added_again(world, released):
    machine = released("ended")
    assert has_ended(machine)
    world.cli("add", "daily 08:00", "--until", "settled", "--backend", "crontab")
    assert [entry["id"] for entry in world.json("list")] == [machine.id]
    assert machine.id in world.crontab.read_text()


# Attempts, verdicts and undo


def test_a_killed_attempt_resumes_with_its_spend_rounds_and_notes(world, api, released, sandbox):
    machine = released("killed")
    (before,) = machine.shown["status"]
    api.worker = [use("write", path="note.md", content="final\n"), say("Done.")]
    judge_note(api)
    machine.fire(START + HOUR)
    status = world.json("status")
    assert status["outcome"] == "met"
    assert status["verdicts"][-1]["round"] == 2, "the first round counts, and the one that was cut is given back"
    assert status["usd_24h"] == status["usd_total"]
    assert before["usd"] < status["usd"] < before["usd"] + 0.01
    assert "second draft" in api.of("judge")[1].results[0], "what the cut worker left is judged first"
    assert "Made a draft." in api.of("worker")[0].prompt
    assert {request.key for request in api.requests} == {KEY}
    assert has_ended(machine)


def test_a_killed_run_can_be_undone(world, released):
    released("killed")
    world.cli("undo", "--yes")
    assert world.read("note.md") == "first\n"


def test_a_verdict_with_no_fingerprint_is_asked_for_once_more(world, api, released, sandbox):
    released("history")
    judge_note(api)
    world.cli("run")
    assert api.of("judge")
    api.requests.clear()
    world.cli("run")
    assert not api.requests


def test_a_verdict_on_changed_evidence_is_not_replayed(world, api, released, sandbox):
    released("history")
    world.write("note.md", "final, and edited\n")
    judge_note(api)
    world.cli("run")
    assert api.of("judge")


def test_undo_restores_what_a_run_changed(world, released):
    released("history")
    world.cli("undo", "--yes")
    assert world.read("note.md") == "stale 4\n"


def test_a_changed_protected_file_holds_the_loop_until_it_is_restored(world, released):
    released("tampered")
    assert world.json("run", code=6)["outcome"] == "waiting"
    world.cli("undo", "--yes")
    assert world.read("rules.md") == "Be brief.\n"
    world.write("done", "")
    assert world.json("run")["outcome"] == "met"


# People


def test_approving_a_gates_question_settles_the_entry(world, released):
    machine = released("gate-question")
    assert not machine.fire(START + HOUR), "the question is not told again"
    assert "-An old line.\n+Draft 1" in world.cli("approve", "--dry-run").stdout
    assert world.json("approve")["answer"] == "approved"
    machine.fire(START + 2 * HOUR)
    assert world.read("post.md") == "Draft 1\n"
    assert world.json("status")["outcome"] == "met"
    assert has_ended(machine)


def test_the_answer_to_a_workers_question_reaches_the_next_worker(world, api, released, sandbox):
    machine = released("worker-question")
    assert "May I drop Python 3.10?" in world.cli("approve", "--reject", "Keep it until June.").stdout
    api.worker = [use("write", path="done", content=""), say("Done.")]
    machine.fire(START + HOUR)
    assert "Keep it until June." in api.requests[0].prompt
    assert "Half way." in api.requests[0].prompt
    assert world.json("status")["outcome"] == "met"


def test_consent_is_not_asked_for_again(world, released):
    released("consent").fire(START)
    assert world.lines("../judged") == ["Acme", "Bolt"]


# Alerts


def test_a_pending_alert_goes_once_to_the_address_that_lacks_it(released, web):
    machine = released("alerts")
    machine.fire(START + HOUR)
    machine.fire(START + 2 * HOUR)
    assert web.titles() == ["project: rounds"]
    assert not web.titles("other")


def test_a_standing_trouble_is_not_told_again_but_its_end_is(world, released, web):
    machine = released("alerts")
    machine.fire(START + DAY)
    assert [line["outcome"] for line in world.json("history") if line["kind"] == "run"] == ["rounds", "rounds"]
    assert not web.titles("other")
    world.write("done", "")
    machine.fire(START + 2 * DAY)
    assert web.titles("other") == ["project: met again"]


@pytest.mark.parametrize(
    ("name", "title", "word"),
    [
        ("ending-unmet", "project: ended", "unmet"),
        ("ending-expired", "project: ended", "expired"),
        ("ending-settled", "project: done", "The result."),
    ],
)
def test_an_entry_that_is_over_sends_its_last_message_once_and_ends(world, released, web, name, title, word):
    machine = released(name)
    machine.fire(machine.now + HOUR)
    assert web.titles() == [title]
    assert word in web.messages()[0]["message"]
    assert has_ended(machine)
    assert not list(world.state.glob("loops/*/env.json"))


# Knowledge and looper


def test_a_killed_runs_journal_puts_back_what_its_worker_removed(world, released):
    machine = released("knowledge")
    accept_new_code(machine)
    machine.fire(START + HOUR)
    assert world.json("status")["outcome"] == "met"
    assert "looked at exports" in world.read("LOG.md")
    assert f"{machine.id}/1" in world.read("LOG.md")


def test_a_looper_spec_goes_on_from_its_passed_plan_with_its_consent(world, released):
    machine = released("looper")
    before = world.lines("../calls")
    accept_new_code(machine)
    machine.fire(START + HOUR)
    assert json.loads(world.read("out/state.json"))["status"] == "passed"
    assert world.read("out/plan.md") == "text 1\n"
    assert world.lines("../calls") == [*before, "host", "critic"]


# Git


def test_unfinished_work_in_a_worktree_is_carried_on_and_the_shelf_stays(world, released):
    machine = released("git-work")
    remote = world.root / "remote.git"
    machine.fire(START + 2 * DAY)
    assert machine.git("show", f"{BRANCH}:2040-03-07", cwd=remote) == "1\n2\n"
    assert machine.git("diff", "--name-only", f"main...{BRANCH}", cwd=remote).split() == ["2040-03-05", "2040-03-07"]
    assert machine.git("show", f"loopcron/{machine.id}/shelf/1:2040-03-06") == "1\n2\n"
    assert world.json("history")[-2]["rounds"] == 1


def test_a_committed_run_is_undone_with_a_new_commit(world, released):
    machine = released("git-unpushed")
    world.cli("undo", "--yes")
    assert machine.git("rev-list", "--count", f"main..{BRANCH}") == "2\n"
    assert not machine.git("diff", f"main...{BRANCH}")


def test_a_pending_push_is_made_with_no_new_work(world, released):
    machine = released("git-unpushed")
    commit = machine.git("rev-parse", BRANCH)
    machine.fire(START + HOUR)
    assert machine.git("rev-parse", BRANCH, cwd=world.root / "remote.git") == commit
    assert has_ended(machine)


# Modal


def test_a_modal_entry_is_listed_pulled_from_and_removed(world, cloud, released):
    machine = released("modal")
    machine.deploy(cloud)
    assert [(entry["id"], entry["last_outcome"]) for entry in world.json("list")] == [(machine.id, "met")]
    assert_same_facts(machine.printed("history"), machine.shown["history"])
    world.cli("pull")
    assert world.lines("log") == ["worked"]
    world.cli("remove", machine.id)
    assert not cloud.deployed()


def test_a_modal_volume_stays_readable_to_the_code_that_is_deployed(world, cloud, released):
    """An app runs the version that deployed it, and that refuses records of a later one."""
    machine = released("modal")
    machine.deploy(cloud)
    world.cli("pause")
    records = list(cloud.named("vo", machine.id).glob("state/loops/*/*.json"))
    versions = {json.loads(path.read_text())["version"] for path in records}
    assert versions == {1} or cloud.deployed()[f"loopcron-{machine.id}"].functions


def test_a_modal_entry_that_is_deployed_again_ticks_on(world, cloud, released):
    machine = released("modal")
    machine.deploy(cloud)
    world.write("wanted", "2\n")
    cloud.refused.add("FunctionMap")  # a rehearsal would cost a container
    world.cli("add", "* * * * *", "--until", "forever", "--backend", "modal")
    schedule = cloud.function(machine.id).function.schedule.cron
    assert [schedule.cron_string, schedule.timezone] == machine.modal["cron"]
    cloud.tick(machine.id).wait()
    runs = [(line["run"], line["outcome"], line["rounds"]) for line in world.json("history") if line["kind"] == "run"]
    assert runs == [("1", "met", 1), ("2", "met", 1)], "one round is enough only with the first run's work"
