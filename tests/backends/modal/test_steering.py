"""Reading and steering an entry on Modal from the user's machine."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from loopcron.errors import LoopcronError
from loopcron.state.store import store_of
from support.world import until


def logs_from(world, first):
    """In a process of its own, since the client reads its settings once."""
    code = f"""if True:
        from loopcron.state import home, store
        with store.store_of(home.StateDir(home.default(), "{world.folder.id}")).view(logs_from={first}) as state:
            print(*(path.name for path in state.path.glob("**/*.jsonl")))"""
    return subprocess.check_output([sys.executable, "-c", code], env=world.env, text=True).split()


def test_status_stop_pause_and_resume_reach_a_run_on_modal(world, cloud, waiting):
    cloud.add()
    container = cloud.wake()
    until(lambda: "started" in cloud.files())
    status = world.json("status")
    assert (status["running"], status["phase"], status["round"], status["pid"]) == (True, "work", 1, None)
    assert world.json("run", code=75)["outcome"] == "busy"
    world.cli("pause")
    assert world.json("stop") == {"stopped": True, "pid": None}
    container.wait()
    status = world.json("status")
    assert container.succeeded and (status["running"], status["outcome"]) == (False, "cancelled")
    assert status["paused"] and [row["state"] for row in world.json("list")] == ["paused"]
    paused = cloud.wake()
    paused.wait()
    assert "DictUpdate" not in cloud.calls_of(paused)
    (cloud.state / "evidence").mkdir()
    (cloud.state / "evidence/judge.json").write_text("{}")
    world.cli("resume")
    assert not list((cloud.state / "evidence").iterdir())  # or a replayed `impossible` would pause it again
    assert not json.loads((cloud.state / "pause.json").read_text())["paused"]


def test_a_manual_run_happens_on_modal_or_not_at_all(world, cloud):
    world.chore("echo $TOKEN${SPARE+ and a blank} >> log; touch done", top='env = ["TOKEN"]')
    cloud.add(schedule="@yearly", due=False, env={"TOKEN": "old", "SPARE": "unused"})
    world.cli("env", "set", "TOKEN=new")
    world.cli("env", "set", "SPARE=gone", "--entry", cloud.id)
    world.cli("env", "unset", "SPARE")
    assert cloud.named("st", cloud.id) == {"TOKEN": "new", "SPARE": "", "LOOPCRON_KEPT": "TOKEN"}
    ran = world.cli("run", "--json", "--fresh", "-n", "1")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert (events[0]["type"], events[-1]["outcome"]) == ("start", "met") and "On modal" in ran.stderr
    assert (cloud.files()["log"], world.lines("log")) == ("new\n", [])

    for first, logs in ((1, ["1.jsonl"]), (2, [])):
        assert sorted(logs_from(world, first)) == logs

    # A forwarded command is not done twice if Modal runs its input again.
    (container,) = cloud.containers.values()
    again = cloud.rerun(container)
    again.wait()
    assert "VolumeReload" not in cloud.calls_of(again)

    with pytest.raises(LoopcronError, match="is scheduled on modal"):
        world.run()
    world.cli("run", "--entry", cloud.id, "--home", world.state, code=1)  # a crontab line left from before
    world.chore("echo edited >> log")
    assert "lacks your edits to loop.toml" in world.cli("run", code=1).stderr
    assert (len(cloud.containers), world.lines("log")) == (2, [])


def test_ctrl_c_ends_the_run_on_modal(world, cloud, waiting):
    cloud.add(schedule="@yearly", due=False)
    with world.start("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as running:
        until(lambda: "started" in cloud.files())
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=120)
    assert (running.returncode, cloud.snapshot["last"]["outcome"], cloud.leases()) == (130, "cancelled", [True, True])


def test_a_command_whose_container_dies_says_so(world, cloud, waiting):
    cloud.add(schedule="@yearly", due=False)
    with world.start("run") as running:
        until(lambda: "started" in cloud.files())
        next(iter(cloud.containers.values())).kill()
        assert "without an answer" in running.communicate(timeout=120)[1]
    assert running.returncode == 1


def test_undo_asks_here_and_acts_there_and_so_does_approve(world, cloud):
    world.write("bar.txt", "high")
    world.chore("echo low > bar.txt; touch done", top='protect = ["bar.txt"]')
    cloud.add()
    assert not cloud.wake().wait().startswith("Traceback") and [row["state"] for row in world.json("list")] == [
        "waiting"
    ]
    assert [each.endswith("/bar.txt") for each in world.json("approve")["changed"]] == [True]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    said = world.cli("undo", stdin=terminal).stdout
    os.close(keyboard), os.close(terminal)
    assert said.index("restore ") < said.index("Go on?") < said.index("restored ")
    assert (cloud.files()["bar.txt"], "done" in cloud.files()) == ("high", False)


def test_removal_lets_the_run_save_and_keeps_results_history_and_logs(world, cloud, waiting):
    cloud.background_commits = False
    cloud.add()
    until((cloud.workspace(cloud.wake()) / "started").exists)
    assert "loopcron pull" in world.cli("remove", "project").stdout
    assert (cloud.deployed(), cloud.named("st", cloud.id), cloud.named("di", cloud.id)) == ({}, None, None)
    assert world.json("pull")["files"] == [{"path": "started", "change": "added", "why": None}]
    asked = len(cloud.log)
    assert world.json("status")["outcome"] == "cancelled"
    assert [row["detail"] for row in world.json("list", "--all")] == ["removed"]
    with store_of(world.folder).view(history=True) as state:
        assert '"cancelled"' in (state / "history.jsonl").read_text() and (state / "runs/1.jsonl").exists()
    world.write("go", "")
    assert "loopcron pull" in world.cli("run").stderr
    assert (world.json("status")["outcome"], len(cloud.log)) == ("met", asked)


def test_a_person_answers_a_python_loop_on_modal_from_here(world, cloud):
    world.write(
        "loop.py",
        """
        from loopcron import Loop
        checks = ["test -f done", {"person": "Good enough?"}]
        loop = Loop("It is done", checks=checks, verify=False, execute={"command": "echo worked >> log; touch done"})
        """,
    )
    world.path = world.project / "loop.py"
    cloud.add("loop.py", until="settled")
    cloud.wake().wait()
    assert world.json("approve", "loop.py", "--note", "Fine.")["question"]["text"] == "Good enough?"
    cloud.wake().wait()
    assert (cloud.deployed(), cloud.files()["log"]) == ({}, "worked\n")
