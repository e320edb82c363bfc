"""The built-in agent over a provider that knows nothing of Anthropic's format."""

import sys
from types import SimpleNamespace

import pytest

from loopcron import agents
from loopcron.agents.meter import Prices, TokenUsage
from loopcron.agents.providers import Reply, Retryable, ToolCall
from loopcron.events import Spent

SECRET = "hunter2-0123456789"


def test_any_provider_gets_redaction_retries_and_charging(world, monkeypatch):
    write = ToolCall("1", "write", {"path": "done", "content": ""})
    script = [Retryable("Busy", wait=0), Reply("done", "calls", "", [write]), Reply("done", "stop", "Done.", [])]
    turns = []

    class Scripted:
        tokens = 1000
        add = turns.append
        access = staticmethod(lambda role, environ: None)
        prices = staticmethod(lambda role: Prices(role, "nobody"))

        def __init__(self, role, access, system, tools):
            pass

        def plan(self, output, covers):
            return TokenUsage(self.tokens, output)

        def stream(self, max_tokens, stall, extend):
            yield TokenUsage(1000, 100)
            step = script.pop(0)
            if isinstance(step, Retryable):
                raise step
            yield step

    monkeypatch.setitem(sys.modules, "loopcron.agents.scripted", SimpleNamespace(Scripted=Scripted))
    monkeypatch.setitem(agents.PROVIDERS, "anthropic", "scripted:Scripted")
    world.write(".env", f"PASSWORD={SECRET}\n")
    price = "execute.price = { input = 1, output = 10 }"
    world.loop(f"goal = 'Use {SECRET}'\nchecks = ['test -f done']\nverify = false\n{price}")
    assert world.run().outcome == "met"
    assert SECRET not in turns[0]
    assert turns[1] == (write, ("Wrote done.", False))
    assert [spent.usd for spent in world.seen(Spent)] == pytest.approx([0.002] * 3)
