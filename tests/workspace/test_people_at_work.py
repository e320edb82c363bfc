"""Cron fires while people work, and they are told what it took from them."""

import pytest

from support.api import say, use
from support.world import at

LOOP = "goal = 'g'\nchecks = ['test -f done']\nverify = false"


def test_an_edit_made_while_the_model_thinks_is_restored(world, api, kind):
    world.loop(LOOP)
    replies = [use("write", path="a", content="worker"), use("shell", command="echo worker > b; touch done"), say("")]

    def worker(request):
        world.write("abc"[request.step], "the user's")
        return replies[request.step]

    api.worker = worker
    assert world.run().outcome == "met"
    assert [step["path"] for step in world.json("undo")["files"]] == ["a", "b", "done"]
    assert [world.read(name) for name in "abc"] == ["the user's"] * 3


@pytest.mark.parametrize("top", ["", "may_change = ['**']"])
def test_a_file_tool_refuses_to_create_what_runs_unasked(world, api, top):
    world.loop(f"{top}\n{LOOP}")
    api.worker = [use("write", path=".vscode/tasks.json", content="{}"), use("write", path="done", content=""), say("")]
    assert world.run().outcome == "met"
    assert "`writable`" in api.of("worker")[1].results[0]


def test_a_firing_that_deletes_ignored_files_sends_one_alert(world, capsys):
    world.write(".gitignore", "*.db")
    world.write("app.db", "rows")
    world.chore("rm app.db; touch done")
    world.now = at("2027-03-01T07:00")
    world.add("0 8 * * *")
    assert world.fire("2027-03-01T08:00").outcome == "met"
    assert "git does not keep: app.db" in capsys.readouterr().out
    world.fire("2027-03-02T08:00")
    assert "app.db" not in capsys.readouterr().out
