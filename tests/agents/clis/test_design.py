"""The design commands with the real CLIs: as advisers, and as writers of transcripts."""

import subprocess

from agents.clis.rig import lent
from support.api import say


def test_a_loops_own_cli_audits_it(world, server, cli):
    cli.loop()
    server.worker = [
        lent("answer", faults=[[2, "An empty file passes.", "Use -s."]], edits=[["-f", "-s"]]),
        say("Done."),
    ]
    assert '+checks = ["test -s done"]' in world.json("lint", "--deep")["repair"]
    assert not any(name.endswith(("write", "edit")) for name in server.requests[0].tools)


def test_discover_finds_what_was_typed_in_real_transcripts_and_nothing_else(world, server, cli):
    typed = "Summarise the support tickets"
    server.worker = [say("Here is the summary.")] * 4
    start = ["-p"] if cli.name == "claude" else ["exec", "--skip-git-repo-check"]
    for _ in range(2):
        how = {"env": world.env, "cwd": world.project, "stdin": subprocess.DEVNULL, "capture_output": True}
        subprocess.run([world.bin / cli.name, *start, typed], **how, check=True, timeout=100)
    found = world.json("discover", "--transcripts", cli.home)
    assert [(each["wish"], each["times"]) for each in found["repeated"]] == [(typed, 2)]
    assert found["read"]["request"] == 2
