"""Which scheduler is the default, and how several get along."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from loopcron import backend
from loopcron_backends import crontab


@pytest.mark.parametrize(("platform", "name"), [("darwin", "launchd"), ("win32", "schtasks")])
def test_macos_and_windows_use_their_own(monkeypatch, platform, name):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        chosen = backend.default()
    assert chosen == name


@pytest.mark.parametrize(
    ("cron", "manager", "name"),
    [
        ("works", True, "crontab"),
        ("stopped", True, "systemd"),
        ("denied", True, "systemd"),
        ("absent", True, "systemd"),
        ("stopped", False, "crontab"),
    ],
)
def test_linux_uses_cron_if_it_works_and_else_systemd(world, harness, monkeypatch, cron, manager, name):
    systemd = harness("systemd")
    monkeypatch.setattr(crontab, "daemon_running", lambda: cron != "stopped")
    if cron == "denied":
        world.script(world.bin / "crontab", "echo 'You are not allowed to use this program' >&2; exit 1")
    if cron == "absent":
        (world.bin / "crontab").unlink()
        monkeypatch.setenv("PATH", str(world.bin))
    with contextlib.nullcontext() if manager else systemd.unreachable():
        assert backend.default() == name


def test_a_scheduler_that_cannot_be_reached_does_not_hide_the_others(world, harness):
    schedulers = {name: harness(name) for name in ("crontab", "systemd", "launchd", "schtasks")}
    for name in schedulers:
        shutil.copy(world.path, world.project / f"{name}.toml")
        world.cli("add", "@daily", f"{name}.toml", "--until", "forever", "--backend", name)
    for down, scheduler in schedulers.items():
        with scheduler.unreachable():
            states = {row["backend"]: row["state"] for row in world.json("list")}
        assert states == {name: "unknown" if name == down else "ok" for name in schedulers}


def test_an_entry_moves_from_one_scheduler_to_another(world, harness):
    schedulers = [harness(name) for name in ("crontab", "systemd", "launchd", "schtasks")]
    for chosen in (*schedulers, schedulers[0]):
        id = chosen.add()
        assert [each.held() for each in schedulers] == [{id} if each is chosen else set() for each in schedulers]


def test_schedulers_that_no_entry_uses_cost_list_no_process_and_no_word(world):
    world.chore("true")
    world.add("@daily")
    for name in ("systemctl", "launchctl"):
        world.script(world.bin / name, f"touch {world.root}/asked; exit 1")
    argv = [sys.executable, "-X", "importtime", "-m", "loopcron", "list"]
    listed = subprocess.run(argv, env=world.env, cwd=world.project, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in listed.stderr.splitlines()}
    assert "loopcron.scheduler.listing" in imported and not imported & {"plistlib", "html", "xml"}
    assert all(line.startswith("import time:") for line in listed.stderr.splitlines())
    assert (len(listed.stdout.splitlines()), (world.root / "asked").exists()) == (2, False)
