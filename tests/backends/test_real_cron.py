"""The main job, from end to end, under Debian's cron daemon."""

import subprocess

from support import ROOT, cron
from support.api import say, steps, use, verdict
from support.world import KEY, World, until

THEIRS = (ROOT / "tests/data/crontabs/01-stock-header.txt").read_bytes().replace(b"17 3 ", b"#17 3 ")


def test_cron_fires_an_entry_until_the_judge_settles_it_and_the_entry_vanishes(tmp_path, api, sandbox):
    world = World(tmp_path / 'Ren\u00e9e\'s 100% "own"', project="my project")
    world.serve(api)
    table = cron.use_real_crontab(world)
    subprocess.run([world.bin / "crontab", "-"], input=THEIRS, check=True)
    api.worker = [use("shell", command='echo "brief for $LOOPCRON_DATE" > brief.md'), say("Wrote brief.md.")]
    api.judge = steps(use("read", path="brief.md"), verdict(True, "brief.md is there."))

    world.cli("add", "* * * * *", "--until", "settled", "--goal", "brief.md exists", "--check", "test -s brief.md")
    assert table().startswith(THEIRS) and b"loopcron:" in table() and KEY.encode() not in table()
    assert api.requests == []
    with cron.daemon(world):
        until(lambda: table() == THEIRS, seconds=150)

    assert world.read("brief.md").startswith("brief for 20")
    assert [(request.who, request.key) for request in api.requests] == [("worker", KEY)] * 2 + [("judge", KEY)] * 2
    assert world.json("status")["outcome"] == "met"
    assert world.json("list") == []
    assert world.json("list", "--all")[0]["detail"] == "settled: met"
    assert not (world.root / "mail").exists(), "a firing that goes well prints nothing"
    assert not [path for path in world.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
