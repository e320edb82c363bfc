"""An unattended run can be diagnosed afterwards, and what is kept for that holds no secret."""

import re
import stat
from pathlib import Path

import pytest

from loopcron import diagnostics, wake
from loopcron.agents import command
from loopcron.diagnostics import debug_log
from loopcron.state import definitions
from loopcron.util import log
from loopcron.util.stop import Stop
from support.world import at

DEBUG = {"LOOPCRON_DEBUG": "1"}
HIDDEN, OPTION = "hunter2-Zx81-in-a-file", "Zx12345678"
TOKEN = "ghp_" + "a1B2c3D4" * 5


def written(world):
    return (world.state / "logs/debug.log").read_text()


def crash(world):
    world.now = at("2027-03-01T07:00")
    world.add("0 8 * * *")
    return wake.fire(world.state, world.folder.id, Stop(), clock=lambda: at("2027-03-01T08:00"))


def test_nothing_is_logged_unless_it_is_asked_for(world):
    world.chore("touch done")
    assert "debug" not in world.cli("run", env={"LOOPCRON_DEBUG": "0"}).stderr
    assert not (world.state / "logs").exists()


def test_decisions_and_commands_are_logged_without_secrets(world):
    world.write(".env", f"PASSWORD={HIDDEN}\n")
    world.chore(f"touch done # {HIDDEN} {TOKEN} --api-key {OPTION}")
    shown = world.cli("run", "--json", env=DEBUG)
    for text in (written(world), shown.stderr):
        assert "touch done" in text
        assert "gate of stage main, by checks: ok=False" in text
        assert "ends met" in text
        assert not [secret for secret in (HIDDEN, TOKEN, OPTION) if secret in text]
    assert "debug" not in shown.stdout
    assert stat.S_IMODE((world.state / "logs/debug.log").stat().st_mode) == 0o600


def test_an_error_that_is_ignored_is_logged(world, monkeypatch):
    monkeypatch.setenv("LOOPCRON_DEBUG", "1")
    monkeypatch.setattr(definitions, "private", lambda folder: Path("/nowhere"))
    world.chore("touch done")
    assert world.run().outcome == "met"
    assert "ignored in loopcron.state.definitions.keep: FileNotFoundError" in written(world)


def test_an_entry_logs_its_firings_and_sends_no_mail(world):
    world.chore("touch done")
    world.add("* * * * *")
    world.cli("env", "set", "LOOPCRON_DEBUG", "--entry", world.folder.id, env=DEBUG)
    (world.state / "logs/debug.log").unlink(missing_ok=True)
    assert "debug" not in world.cli("run", "--entry", world.folder.id, "--home", world.state).stderr
    assert written(world)


def test_an_idle_firing_says_so_and_imports_nothing_for_it(world):
    world.chore("touch done")
    world.add("0 8 1 1 *")
    firing = ("run", "--entry", world.folder.id, "--home", world.state)
    world.cli(*firing)
    said = world.cli(*firing, env=DEBUG | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "is paused or not due" in said
    assert "diagnostics" not in said


def test_the_log_is_bounded(world, monkeypatch):
    monkeypatch.setattr(debug_log, "MAX_BYTES", 1000)
    for number in range(200):
        debug_log.write(f"line {number}")
    assert sum(path.stat().st_size for path in (world.state / "logs").iterdir()) < 2200
    assert written(world).endswith("line 199\n")


def test_a_crash_keeps_its_whole_redacted_traceback_and_says_where(world, monkeypatch):
    def work(*_):
        try:
            {}[HIDDEN]
        except KeyError as cause:
            raise RuntimeError(f"{TOKEN} {OPTION}") from cause

    monkeypatch.setattr(command.CommandAgent, "work", work)
    world.write(".env", f"PASSWORD={HIDDEN}\n")
    world.chore(f"true --api-key {OPTION}")
    exit = crash(world)
    saved = Path(re.search(r"traceback is in (\S+)\)", exit.reason)[1])
    report = saved.read_text()
    assert saved.parent == world.state / "logs"
    assert "KeyError" in report
    assert "engine/runner.py" in report
    assert not [secret for secret in (HIDDEN, TOKEN, OPTION) if secret in report + exit.reason]


def test_a_crash_that_recurs_keeps_one_report_and_old_ones_go(world, monkeypatch):
    monkeypatch.setattr(debug_log, "KEEP_CRASHES", 3)
    for name in "aaabcd":
        debug_log.save_crash(name, "text")
    assert len(list((world.state / "logs").iterdir())) == 3


def test_a_crash_is_reported_even_if_it_cannot_be_saved(world):
    world.write(world.state / "logs", "a file is in the way")
    with pytest.raises(ZeroDivisionError) as caught:
        _ = 1 / 0
    said = str(diagnostics.explain(caught.value))
    assert "ZeroDivisionError at test_debug_log.py" in said
    assert "could not be saved" in said
    assert not log.handlers
