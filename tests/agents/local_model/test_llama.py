"""A round against a real model on loopback. It shows the protocol, not judgement. Opt in as docs/agents.md says."""

import contextlib
import json
import os
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from support.world import until

SERVER, MODEL = os.environ.get("LOOPCRON_LLAMA_SERVER"), os.environ.get("LOOPCRON_LLAMA_MODEL")
pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="opt-in: set LOOPCRON_LLAMA_SERVER and _MODEL")


@pytest.fixture
def url(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    template = Path(__file__).with_name("examples.jinja")
    options = ["--host", "127.0.0.1", "--port", str(port), "-c", "4096", "-t", "1", "-np", "1", "--temp", "0"]
    argv = [SERVER, "-m", MODEL, *options, "--jinja", "--chat-template-file", template]

    def healthy():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with open(world.root / "llama.log", "w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as server:
        try:
            until(healthy, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_real_model_works_a_round_and_another_call_judges_it(world, url):
    local = f'model = "smol"\nbase_url = "{url}"\nprice = {{ input = 0, output = 0 }}\n'
    goal = 'goal = "A text file holds a word"\nchecks = ["grep -q . *.txt"]\n'
    world.loop(f"{goal}[execute]\n{local}[verify]\n{local}")
    events = [json.loads(line) for line in world.cli("run", "--json").stdout.splitlines()]
    assert [bool(path.read_text()) for path in world.project.glob("*.txt")] == [True]
    assert [event["tool"] for event in events if event["type"] == "tool"] == ["write"]
    assert [event["by"] for event in events if event["type"] == "verdict"] == ["checks", "judge"]
    assert all(event["input_tokens"] > 500 and event["output_tokens"] for event in events if event["type"] == "spend")
    assert [events[-1][key] for key in ("outcome", "rounds", "usd")] == ["met", 1, 0]
