import os

import pytest
from click.testing import CliRunner

from loopcron.cli import commands


@pytest.fixture
def cli(world, monkeypatch):
    """A command in this process. Its errors are raised."""
    monkeypatch.chdir(world.project)

    def invoke(*arguments, input=None, code=0):
        os.environ.update(world.env)
        result = CliRunner().invoke(commands, arguments, input, catch_exceptions=False, standalone_mode=False)
        assert (result.return_value or 0) == code, result.output
        return result

    return invoke
