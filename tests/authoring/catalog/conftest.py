import io
import sys
from types import SimpleNamespace

import pytest

from loopcron.cli import main
from loopcron.diagnostics import BUG


@pytest.fixture
def cli(world, monkeypatch, capsys):
    """The command line, in this process and in the project."""
    monkeypatch.chdir(world.project)

    def call(*arguments, code=0, input=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(input))
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status == code and BUG not in out + err, out + err
        return SimpleNamespace(out=out, err=err)

    return call
