from agents.clis.rig import lent
from support.api import say


def test_it_can_remember(world, server, cli):
    cli.loop(top='knowledge = "knowledge"')
    signal = lent("remember", kind="signal", title="Slow export")
    server.worker = [signal, lent("write", path="done", content="yes"), say("Done.")]
    assert world.run().outcome == "met" and "frequency: 1" in world.read("knowledge/signals/slow-export.md")
