"""The table of keys drives the reader, and the library's keywords."""

import subprocess
import sys
from typing import NamedTuple

import pytest

from loopcron import config, loop
from loopcron.config import keys, reader
from loopcron.config.keys import Key
from loopcron.errors import LoopcronError


def test_a_plain_key_is_one_row_and_one_field(world, monkeypatch):
    class Image(NamedTuple):
        apt: tuple = ()
        pip: tuple = ()
        cores: int = 1

    monkeypatch.setattr(reader, "Image", Image)
    monkeypatch.setitem(keys.IMAGE, "cores", Key("whole", "How many.", 2))
    assert config.parse("goal = 'g'", world.path).modal.cores == 2
    assert config.parse("goal = 'g'\nmodal.cores = 8", world.path).modal.cores == 8
    with pytest.raises(LoopcronError, match=r"`modal\.cores` must be a whole number"):
        config.parse("goal = 'g'\nmodal.cores = 'many'", world.path)
    with pytest.raises(LoopcronError, match='Did you mean "cores"'):
        config.parse("goal = 'g'\nmodal.core = 8", world.path)


@pytest.mark.parametrize(
    ("rows", "record"),
    [
        (keys.TOP.keys() - keys.STEP.keys(), loop.LoopConfig),
        (keys.STAGE, loop.Stage),
        (keys.ROLE, loop.Role),
        (keys.WEB, loop.Web),
        (keys.COMMAND, loop.Check),
        (keys.SETUP, loop.Check),
        (keys.LIMITS, loop.Limits),
        (keys.NOTIFY, loop.Notify),
        (keys.IMAGE, loop.Image),
        (keys.SOURCE, loop.Source),
        (keys.SERVER, loop.Server),
        (keys.GIT, loop.Git),
    ],
)
def test_no_key_is_accepted_and_then_dropped(rows, record):
    named_otherwise = {loop.LoopConfig: {"mcp"}, loop.Stage: {"execute", "verify"}}
    assert set(rows) - set(record._fields) == named_otherwise.get(record, set())


def test_mypy_catches_a_wrong_keyword(tmp_path):
    lines = [
        "from pathlib import Path",
        "from loopcron import Agent, Loop",
        "Loop('g', workspace=Path(), verify=[Agent(model='m'), 'Good.'], checks=[lambda round: round.number > 0])",
        "Loop('g', cheks=[])",
        "Loop('g', limits={'round': 2})",
        "Loop('g', execute=5)",
        "Agent(permissions='all')",
    ]
    argv = [sys.executable, "-m", "mypy", "--no-error-summary", "-c", "\n".join(lines)]
    said = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {int(line.split(":")[1]) for line in said.splitlines() if ": error:" in line} == {4, 5, 6, 7}, said
