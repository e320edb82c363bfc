"""The deployed function, run by Modal's own entry point in containers made of what the servers were sent."""

import json
import pickle
import signal
import threading

import pytest
from modal._serialization import serialize

from support.api import say, steps, use, verdict
from support.world import KEY, until

MODEL_LOOP = 'goal = "There is a brief"\nchecks = ["test -s brief.md"]\n'


def history(cloud):
    return [json.loads(line) for line in (cloud.state / "history.jsonl").read_text().splitlines()]


def started(cloud, **options):
    container = cloud.wake(**options)
    until((cloud.workspace(container) / "started").exists)
    return container


def test_money_is_reserved_on_the_volume_before_each_call_and_no_key_is_ever_written_there(world, cloud, api, sandbox):
    def noting(script):
        def reply(request):
            reserved.append(cloud.snapshot["usd_total"])
            return script(request)

        return reply

    reserved, cloud.background_commits = [], False
    api.worker = noting(steps(use("shell", command="echo Brief. > brief.md"), say("Written.")))
    api.judge = noting(steps(use("read", path="brief.md"), verdict(True)))
    world.loop(MODEL_LOOP)
    cloud.add(schedule="0 * * * *", due=False)
    world.cli("run", "--entry", cloud.id, "--now")
    spent = world.json("status")["usd_total"]
    assert len(reserved) == 4 and 0 < spent < min(reserved[:2])
    assert {request.key for request in api.requests} == {KEY}
    assert cloud.files()["brief.md"] == "Brief.\n"
    for path in (cloud.named("vo", cloud.id), *(each.root / "view" for each in cloud.containers.values())):
        assert not [file for file in path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]

    # The daily cap counts everything, wherever the loop goes.
    world.cli("add", "@daily", "--until", "forever", "--backend", "crontab", "--replace")
    assert (cloud.deployed(), world.json("status")["usd_24h"]) == ({}, spent)
    world.cli("run")
    both = world.snapshot.usd_total
    cloud.add("--replace", due=False)
    assert (world.table, world.json("status")["usd_24h"]) == (b"", pytest.approx(both, abs=1e-6)) and both > spent


def test_of_overlapping_ticks_one_works_and_a_late_one_takes_no_lease(cloud, waiting):
    cloud.add(schedule="* * * * *")
    first = started(cloud)
    second = cloud.wake()
    assert (second.wait(), second.succeeded) == ("", True)
    assert "VolumeReload" in cloud.calls_of(second) and not (cloud.workspace(second) / "started").exists()
    (cloud.workspace(first) / "go").touch()
    first.wait()
    assert (cloud.files()["log"], cloud.leases()) == ("worked\n", [True, True])  # add's, and the first tick's
    state = cloud.snapshot
    state["progress"]["quiet_until"] += 3600  # or a minute that ends just now would be due
    (cloud.state / "state.json").write_text(json.dumps(state))
    late = cloud.wake()
    assert (late.wait(), late.succeeded) == ("", True) and "DictUpdate" not in cloud.calls_of(late)


def test_a_killed_run_is_taken_over_and_what_it_had_saved_is_judged_first(world, cloud):
    world.chore("echo worked >> log; touch done started; sleep 600")
    cloud.add()
    killed = started(cloud)
    until(lambda: "started" in cloud.files())
    killed.kill()
    cloud.wake(dead_after=4).wait()
    assert (cloud.files()["log"], cloud.leases()) == ("worked\n", [True, False, True])
    assert [line.get("outcome", line["kind"]) for line in history(cloud) if line["kind"] != "missed"] == [
        "crash",
        "met",
    ]
    assert cloud.snapshot["report"]["changes"] == ["added done", "added log", "added started"]


def test_an_owner_that_was_deposed_while_it_stalled_spends_and_saves_nothing_more(world, cloud, api, sandbox):
    def worker(request):
        if len(api.requests) == 1:
            asked.set()
            thawed.wait(120)
            return use("write", path="brief.md", content="Late.\n")
        return [use("write", path="brief.md", content="Successor's.\n"), say("Written.")][request.step]

    asked, thawed, api.worker = threading.Event(), threading.Event(), worker
    world.loop(f"{MODEL_LOOP}verify = false\n")
    cloud.add()
    stalled = cloud.wake()
    assert asked.wait(120)
    stalled.signal(signal.SIGSTOP)
    cloud.wake(dead_after=1).wait()
    before = cloud.snapshot, cloud.files(), history(cloud), len(api.requests)
    assert before[1]["brief.md"] == "Successor's.\n"
    thawed.set()
    stalled.signal(signal.SIGCONT)
    assert "taken over" in stalled.wait() and not stalled.succeeded
    assert (cloud.snapshot, cloud.files(), history(cloud), len(api.requests)) == before


def test_no_call_is_made_if_the_lease_is_lost_while_its_reservation_is_committed(world, cloud, api, sandbox):
    def depose_once_money_is_reserved():
        (container,) = cloud.containers.values()
        saved = container.root / "view/state/loops" / cloud.id / "state.json"
        if saved.exists() and json.loads(saved.read_text())["usd_total"]:
            cloud.named("di", cloud.id)[serialize("lease/3")] = pickle.dumps(("other", "run", 0.0, False))
        else:
            cloud.before["VolumeCommit"] = depose_once_money_is_reserved

    world.loop(MODEL_LOOP)
    cloud.add()
    cloud.before["VolumeCommit"] = depose_once_money_is_reserved
    assert "taken over" in cloud.wake(beat=60).wait()  # so the heartbeat cannot be what notices
    assert not api.requests


def test_a_key_that_outlives_the_rest_after_an_idle_week_is_not_taken_for_a_successor(world, cloud):
    world.chore("touch done")
    cloud.add()
    held = cloud.named("di", cloud.id)
    held.clear()
    held[serialize("lease/2")] = pickle.dumps(("last week's", "run", 0.0, True))
    container = cloud.wake()
    assert (container.wait(), cloud.snapshot["last"]["outcome"]) == ("", "met")


def test_a_call_that_is_cancelled_ends_its_run_in_good_order(cloud, waiting):
    cloud.add()
    container = started(cloud)
    container.signal(signal.SIGUSR1)  # as Modal's client does, when the server cancels the input
    container.wait()
    assert (cloud.snapshot["last"]["outcome"], cloud.leases()) == ("cancelled", [True, True])
    assert container.output.result.status == container.output.result.GENERIC_STATUS_TERMINATED


def test_a_preempted_run_saves_releases_and_is_resumed_by_the_rerun(world, cloud):
    world.chore("test -f started && touch done && exit; touch started; sleep 600")
    cloud.background_commits = False
    cloud.add()
    preempted = started(cloud)
    preempted.signal(signal.SIGINT)
    preempted.wait()
    assert preempted.output is None  # an answer would tell Modal that the input is done with
    assert ("started" in cloud.files(), cloud.leases()) == (True, [True, True])
    cloud.rerun(preempted).wait()
    assert [line["outcome"] for line in history(cloud) if line["kind"] != "missed"] == ["cancelled", "met"]


def test_a_settled_entry_commits_releases_deletes_its_secret_and_stops_its_app_last(world, cloud):
    world.chore("echo $TOKEN > done", top='env = ["TOKEN"]')
    cloud.background_commits = False
    cloud.add(until="settled", env={"TOKEN": "t0k"})
    container = cloud.wake()
    container.wait()
    telling = ("VolumeCommit", "DictUpdate", "SecretDelete", "DictDelete", "AppStop")
    calls = [(name, request) for name, caller, request in cloud.log if caller is container and name in telling]
    assert [name for name, _ in calls[-4:]] == ["DictUpdate", "SecretDelete", "DictDelete", "AppStop"]
    assert pickle.loads(calls[-4][1].updates[0].value)[-1] is True
    assert (cloud.deployed(), cloud.named("st", cloud.id)) == ({}, None)
    assert [(row["state"], row["detail"]) for row in world.json("list", "--all")] == [("ended", "settled: met")]
    assert not (world.folder / "env.json").exists()
    world.cli("pull")
    assert world.read("done") == "t0k\n"

    cloud.add(until="settled", env={"TOKEN": "t0k"})
    assert [(row["state"], row["last_outcome"]) for row in world.json("list")] == [("ok", "met")]


def test_an_entry_that_was_killed_while_stopping_itself_finishes_at_its_next_wake(world, cloud):
    world.chore("echo worked >> log; touch done")
    cloud.add(until="settled")
    cloud.refused.add("SecretDelete")
    cloud.wake().wait()
    assert cloud.deployed()
    cloud.refused.clear()
    cloud.wake().wait()
    assert (cloud.deployed(), cloud.files()["log"]) == ({}, "worked\n")


def test_a_run_that_settles_does_not_end_the_entry_that_replaced_its_own(world, cloud, waiting):
    cloud.add(until="settled")
    old = started(cloud)
    world.write("notes.txt", "new")
    assert "could overwrite notes.txt" in cloud.add("--replace", schedule="@yearly", code=75).stderr
    assert cloud.function(cloud.id).function.schedule.cron.cron_string == "* * * * *"
    (world.project / "notes.txt").unlink()
    cloud.add("--replace", schedule="@yearly")
    (cloud.workspace(old) / "go").touch()
    old.wait()
    assert [(row["schedule"], row["state"], row["last_outcome"]) for row in world.json("list")] == [
        ("@yearly", "ok", "met")
    ]


def test_a_run_that_cannot_renew_its_lease_ends_its_worker_and_saves_nothing(cloud, waiting):
    cloud.add()
    container = started(cloud, dead_after=6)
    cloud.refused.add("DictUpdate")
    assert "could not be renewed" in container.wait()
    assert (container.succeeded, cloud.snapshot["last"]) == (False, None)


def test_a_run_yields_before_the_functions_timeout(cloud, waiting):
    cloud.add()
    settings = cloud.objects[cloud.function(cloud.id).function.secret_ids[-1]]
    assert int(settings["LOOPCRON_TIMEOUT"]) == cloud.function(cloud.id).function.timeout_secs
    settings["LOOPCRON_TIMEOUT"] = "301"
    container = cloud.wake()
    container.wait()
    assert (container.succeeded, cloud.snapshot["last"]["outcome"]) == (True, "yielded")


def test_list_stops_the_app_of_an_ended_entry_that_could_not_stop_its_own(world, cloud):
    world.chore("touch done")
    cloud.add(until="settled")
    cloud.refused.add("AppStop")
    cloud.wake().wait()
    assert cloud.deployed()
    cloud.refused.clear()
    assert (world.json("list"), cloud.deployed(), world.entry.ended) == ([], {}, "settled: met")
