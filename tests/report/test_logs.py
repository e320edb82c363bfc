"""A run can be watched from any shell."""

import json

from loopcron.report import following
from loopcron.state import lock
from loopcron.util.stop import Stop
from support.world import until

WAITS = "touch started; until test -f go; do sleep 0.05; done; echo All done.; touch done"


def read_until(process, text):
    assert any(text in line for line in iter(process.stdout.readline, ""))


def test_follow_prints_a_run_as_it_goes_and_ends_with_it(world, ask):
    world.chore(WAITS)
    with world.start("run"):
        try:
            until((world.project / "started").exists)
            assert "round 1 of 3" in ask("logs") and "met" not in ask("logs")
            watcher = world.start("logs", "--follow", cwd=world.home)
            read_until(watcher, "round 1 of 3")
        finally:
            world.write("go", "")
    with watcher:
        rest = watcher.stdout.read()
    assert (
        watcher.returncode == 0
        and rest.count("note: All done.") == 1
        and rest.endswith("met (1 round, cost unknown)\n")
    )
    assert ask("logs", "--follow") == ask("logs", 1)
    types = [json.loads(line)["type"] for line in ask("logs", "--json").splitlines()]
    assert types == ["start", "definition", "check", "verdict", "round", "handoff", "check", "verdict", "exit"]


def test_follow_ends_when_the_run_is_killed(world):
    world.chore(WAITS)
    with world.start("run") as run:
        try:
            until((world.project / "started").exists)
            watcher = world.start("logs", "-f")
            read_until(watcher, "round 1 of 3")
        finally:
            run.kill()
    assert "killed" in watcher.communicate(timeout=60)[1]


def test_follow_waits_for_a_run_that_has_the_lock_but_no_log_yet(world, monkeypatch):
    world.chore("touch done")
    world.run()
    (held := lock.own(world.folder, Stop())).__enter__()

    def meanwhile(seconds):
        monkeypatch.undo()
        held.__exit__(None, None, None)
        world.run()

    monkeypatch.setattr(following.time, "sleep", meanwhile)
    first, *_, last = following.follow(world.folder, None)
    assert (first["run"], last["type"]) == ("2", "exit")
