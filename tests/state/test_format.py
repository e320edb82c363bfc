"""State in the first format must open for ever.

`PYTHONPATH=tests python tests/durability/test_format.py` writes the sample. Once that format is released, a change that
fails here needs a new version number and an upgrade, not a new sample.
"""

import os
import shutil
import sys
import tempfile

import pytest

from loopcron.entry import Pause
from loopcron.state import entries
from loopcron.util.times import DAY, HOUR
from support import ROOT
from support.api import Api, say, use, verdict
from support.world import KEY, World, at, ended

pytestmark = pytest.mark.durability

SAMPLE = ROOT / "tests/data/state-v1"
START = at("2027-03-01T08:00")
LOOP = "goal = 'note.md is final'\nlimits.rounds = 2\n"


def local_words(world):
    return {"@ROOT@": str(world.root), "@ID@": world.folder.id, "@BIN@": os.path.dirname(sys.executable)}


def write_sample(world, api):
    """An entry that was paused when its attempt had one round left."""
    world.serve(api)
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop(LOOP)
    world.write("note.md", "first\n")
    world.now = START - HOUR
    world.add("0 8 * * *", "settled", timezone="UTC")
    edit = use("write", path="note.md", content="draft\n").but(usage={"input_tokens": 10_000, "output_tokens": 1000})
    free = {"input_tokens": 0, "output_tokens": 0}
    look = [use("read", path="note.md").but(usage=free), verdict(False, "It is not final.").but(usage=free)]
    api.worker = [edit, say("Made a draft.").but(usage=free), say("").but(status=402, error={"message": "No credit."})]
    api.judge = lambda request: look[request.step]
    assert world.fire(START).outcome == "blocked"
    entries.set_pause(world.folder, Pause(True, START + 1, "Paused by `loopcron pause`"))
    shutil.rmtree(SAMPLE, ignore_errors=True)
    for path in world.folder.path.rglob("*"):
        if path.is_file() and path.name != "lock":
            text = path.read_text().replace(api.url, "http://127.0.0.1:9")
            for placeholder, word in local_words(world).items():
                text = text.replace(word, placeholder)
            (copy := SAMPLE / path.relative_to(world.folder.path)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)


@pytest.fixture
def restored(world, api):
    world.loop(LOOP)
    world.write("note.md", "draft\n").chmod(0o644)
    for path in shutil.copytree(SAMPLE, world.folder.path).rglob("*.json*"):
        text = path.read_text().replace("http://127.0.0.1:9", api.url)
        for placeholder, word in local_words(world).items():
            text = text.replace(placeholder, word)
        path.write_text(text)
    return world


def test_the_first_format_is_read(restored):
    status = restored.json("status")
    assert (status["outcome"], status["round"], status["usd"], status["usd_total"]) == ("blocked", 1, 0.03, 0.03)
    assert (status["paused"], status["verdicts"][-1]["reason"]) == ("Paused by `loopcron pause`", "It is not final.")
    (row,) = restored.json("list")
    assert (row["schedule"], row["until"], row["max_runs"]) == ("0 8 * * *", "settled", 3)
    assert [(line["outcome"], line["rounds"]) for line in restored.history()] == [("blocked", 1)]
    assert restored.fire(START + DAY) is None


def test_a_firing_resumes_from_the_first_format(restored, api):
    entries.set_pause(restored.folder, Pause())
    api.worker = [use("write", path="note.md", content="final\n"), say("Done.")]
    api.judge = lambda r: verdict("final" in r.results[0]) if r.step else use("read", path="note.md")
    assert ended(restored.fire(START + HOUR)) == ("met", 1, None)
    assert "Round 1: Made a draft." in api.of("worker")[0].prompt and api.requests[0].key == KEY
    assert (restored.snapshot.attempt.rounds, restored.entry.ended) == (2, "settled: met")


def test_a_round_recorded_in_the_first_format_can_be_undone(restored):
    restored.cli("undo")
    assert restored.read("note.md") == "first\n"


if __name__ == "__main__":
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as root:
        world = World(root)
        os.environ.clear()
        os.environ.update(world.env)
        write_sample(world, Api())
