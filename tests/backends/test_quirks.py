"""What is peculiar to each scheduler."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from loopcron import backend
from loopcron.errors import LoopcronError
from loopcron_backends import schtasks, systemd
from support.world import program, until

LOCAL = ["crontab", "systemd", "launchd", "schtasks"]


def move_state(world, name):
    world.state = world.home / name
    world.env["LOOPCRON_HOME"] = str(world.state)


def rendered(world, name, python=sys.executable, home="/state"):
    entry = world.entry._replace(command=[python, *world.entry.command[1:-1], home])
    return backend.find(name).render(entry)


def add(world, name, *more, **options):
    return world.cli("add", "* * * * *", *more, "--until", "forever", "--backend", name, **options)


@pytest.mark.parametrize("name", LOCAL)
def test_an_awkward_path_reaches_the_firing_as_it_is(world, harness, name):
    scheduler = harness(name)
    move_state(world, """it's "50%" <$HOME> & ${x}; #{é} 日本 """)
    id = scheduler.add()
    scheduler.make_due(id)
    assert scheduler.wake(id) == ""
    assert [(row["state"], row["last_outcome"]) for row in world.json("list")] == [("ok", "met")]


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        *((name, {"home": home}) for name in LOCAL[1:] for home in ("/a\nExecStart=/bin/evil", "/caf\udce9")),
        *(("systemd", {"python": python}) for python in ("/o'brien/python", "/$x/python")),
        ("schtasks", {"home": r"C:\%TEMP%\state"}),
        ("schtasks", {"python": "C:\\" + "p" * 260}),
    ],
)
def test_a_path_that_a_scheduler_would_misread_is_refused(world, harness, name, paths):
    harness(name).add()
    with pytest.raises(LoopcronError, match="cannot be given the path"):
        rendered(world, name, **paths)


@pytest.mark.parametrize("name", LOCAL[1:])
def test_a_scheduler_that_is_not_here_is_named(world, name):
    world.chore("true")
    assert re.search("There is no `.*` program.*--backend", add(world, name, env={"PATH": "/none"}, code=1).stderr)


@pytest.mark.parametrize("name", LOCAL[1:])
def test_a_program_in_the_current_folder_is_never_taken_for_the_scheduler(world, harness, name):
    control = harness(name).program
    world.script(control, "touch ran")
    add(world, name, env={"PATH": f".::{world.env['PATH']}"})
    assert (world.entry.scheduler, (world.project / "ran").exists()) == (str(world.bin / control), False)


# launchd


def test_launchd_keeps_a_running_firing_when_only_the_hour_changes(world, harness):
    launchd = harness("launchd")
    id = launchd.add("5 8 * * *")
    slow_to_end = "trap 'sleep 3; exit 7' TERM; touch ready; sleep 60"
    with launchd.spawn(["sh", "-c", slow_to_end], launchd.env) as job:
        until((world.home / "ready").exists)
        (launchd.state / f"loopcron.{id}.pid").write_text(str(job.pid))
        launchd.add("5 9 * * 1")
        assert job.poll() is None
        launchd.add("6 9 * * 1")
        assert job.wait(30) == 7
    assert launchd.job(id)["StartCalendarInterval"] == [{"Minute": 6}]


def test_a_firing_that_launchd_ends_stops_in_good_order(world, harness):
    launchd = harness("launchd")
    world.chore("touch started; sleep 60")
    launchd.make_due(id := launchd.add())
    with launchd.start(id):
        until((world.project / "started").exists)
        world.cli("remove", id)
    status = world.json("status")
    assert (status["outcome"], status["crashed"], launchd.contents()) == ("cancelled", False, {})


def test_a_job_that_outlived_its_plist_is_booted_out_at_its_next_wake(world, harness):
    launchd = harness("launchd")
    id = launchd.add()
    with launchd.unreachable():
        assert "logged in at the screen" in world.cli("remove", id, code=1).stderr
    assert (launchd.held(), list(launchd.agents.iterdir())) == ({id}, [])
    launchd.wake(id)
    assert (launchd.contents(), world.lines("log")) == ({}, [])


def test_a_damaged_plist_shows_as_missing_and_is_fixed_by_adding_again(world, harness):
    launchd = harness("launchd")
    (launchd.agents / f"loopcron.{launchd.add()}.plist").write_text("<?xml version='1.0'?><plist><dict>")
    assert [row["state"] for row in world.json("list")] == ["missing"]
    launchd.add()
    assert [row["state"] for row in world.json("list")] == ["ok"]


@pytest.mark.parametrize(
    ("file", "workspace", "named"),
    [
        ("Documents/chore/loop.toml", ".", "Documents"),
        ("chore/loop.toml", "../Downloads", "Downloads"),
        ("Library/Mobile Documents/chore/loop.toml", ".", "Library/Mobile Documents"),
        ("Documents-old/loop.toml", ".", None),
    ],
)
def test_folders_that_macos_protects_are_explained_at_add(world, harness, file, workspace, named):
    harness("launchd")
    (world.home / "Downloads").mkdir()
    path = world.write(world.home / file, f"workspace = '{workspace}'\n{world.read('loop.toml')}")
    said = add(world, "launchd", path, "--dry-run").stderr
    assert re.findall(r"out of (.*), so.*Full Disk Access", said) == ([str(world.home / named)] if named else [])


# systemd


def test_systemd_itself_reads_the_command_that_was_meant(world, harness):
    scheduler = harness("systemd")
    move_state(world, 'a "b" \\n %h; é')
    unit = scheduler.units / f"loopcron-{scheduler.add()}.service"
    env = {"SYSTEMD_LOG_LEVEL": "debug", "XDG_RUNTIME_DIR": str(world.tmp), "HOME": str(world.home)}
    dump = subprocess.run([program("systemd-analyze"), "--user", "verify", unit], env=env, capture_output=True).stdout
    assert shlex.split(re.search(r"Command Line: (.*)", dump.decode())[1]) == world.entry.command


def test_systemd_has_a_word_on_linger_until_it_is_on(world, harness, monkeypatch):
    harness("systemd").add()
    monkeypatch.setattr(systemd, "LINGERING", world.tmp)
    (warning,) = systemd.Backend().warnings(world.entry)
    assert "loginctl enable-linger" in warning
    (world.tmp / "tester").touch()
    assert systemd.Backend().warnings(world.entry) == []


def test_a_firing_tried_by_hand_can_end_its_timer(world, harness):
    scheduler = harness("systemd")
    id = world.json("add", "@yearly", "--until", "settled", "--backend", "systemd")["id"]
    world.cli("run", "--entry", id, "--now")
    assert (world.entry.ended, scheduler.contents()) == ("settled: met", {})


def test_a_firing_goes_on_when_its_timer_is_removed(world, harness):
    scheduler = harness("systemd")
    world.chore("touch started; until test -f go; do sleep 0.05; done; touch done")
    scheduler.make_due(id := scheduler.add())
    with scheduler.start(id):
        until((world.project / "started").exists)
        world.cli("remove", id)
        world.write("go", "")
    assert (world.json("status")["outcome"], scheduler.contents()) == ("met", {})


def test_a_timer_whose_files_were_deleted_is_still_stopped(world, harness):
    scheduler = harness("systemd")
    id = scheduler.add()
    for unit in scheduler.units.glob("loopcron-*"):
        unit.unlink()
    assert [row["state"] for row in world.json("list")] == ["missing"]
    world.cli("remove", id)
    assert scheduler.contents() == {}


# Task Scheduler


def test_a_task_runs_on_battery_for_as_long_as_it_needs(harness):
    scheduler = harness("schtasks")
    settings = {node.tag.partition("}")[2]: node.text for node in scheduler.task(scheduler.add()).find("{*}Settings")}
    assert settings["DisallowStartIfOnBatteries"] == settings["StopIfGoingOnBatteries"] == "false"
    assert (settings["StartWhenAvailable"], settings["ExecutionTimeLimit"]) == ("true", "PT0S")


def test_a_task_starts_pythonw_which_opens_no_console(world, harness):
    scheduler, scripts = harness("schtasks"), world.home / "Program Files/bin"
    assert "flash a console window" in add(world, "schtasks", "--dry-run").stderr
    scripts.mkdir(parents=True)
    world.write(scripts.parent / "pyvenv.cfg", f"home = {Path(sys.executable).resolve().parent}")
    site = sysconfig.get_path("purelib", vars={"base": scripts.parent})
    world.write(Path(site, "ours.pth"), f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    for name in ("python.exe", "pythonw.exe"):
        (scripts / name).symlink_to(sys.executable)
    argv = [scripts / "python.exe", "-m", "loopcron", "add", "* * * * *", "--until", "forever", "--backend", "schtasks"]
    assert subprocess.run(argv, env=world.env, cwd=world.project, capture_output=True).stderr == b""
    scheduler.make_due(id := world.entry.id)
    assert (scheduler.action(id)[0], scheduler.wake(id)) == (str(scripts / "pythonw.exe"), "")
    assert world.lines("log") == ["worked"]


@pytest.mark.parametrize(
    ("minutes", "triggers"),
    [(range(60), 1), (range(5, 60, 15), 1), (range(30), 30), (range(1, 60), 9), ([*range(0, 60, 4), 1, 31], 16)],
)
def test_any_minutes_fit_in_thirty_triggers(minutes, triggers):
    found = schtasks.repetitions(list(minutes))
    assert sorted(minute for first, step in found for minute in range(first, 60, step)) == sorted(minutes)
    assert len(found) <= triggers


def test_a_task_that_was_disabled_is_missing(world, harness):
    scheduler = harness("schtasks")
    file = scheduler.state / f"loopcron-{scheduler.add()}.xml"
    file.write_text(file.read_text("utf-16").replace("<Settings>", "<Settings><Enabled>false</Enabled>"), "utf-16")
    assert [row["state"] for row in world.json("list")] == ["missing"]


def test_a_refused_deletion_is_not_taken_for_no_such_task(world, harness):
    scheduler = harness("schtasks")
    id = scheduler.add()
    with scheduler.refusing():
        assert "Zugriff verweigert" in world.cli("remove", id, code=1).stderr
    assert [row["state"] for row in world.json("list")] == ["stray"]
    assert os.listdir(scheduler.state) == [f"loopcron-{id}.xml"]
