"""Full and read-only disks, damaged files, and things that are no longer where they were."""

import contextlib
import json
import os
import subprocess
import venv
from pathlib import Path

import pytest

from loopcron.state import files, history, snapshot
from loopcron.state.home import StateDir
from loopcron.util.times import DAY, HOUR
from support.api import say, use, verdict
from support.faults import HOLD, add_due, billed, holding
from support.world import FULL, at, program, require

pytestmark = pytest.mark.durability

START = at("2027-03-01T08:00")
PAGE = 4096


class SmallDisk:
    """The state folder on a tmpfs, in a mount namespace that only these commands enter."""

    def __init__(self, world, pid):
        self.world, self.pid = world, pid
        self.folder = StateDir(Path(f"/proc/{pid}/root{world.state}"), world.folder.id)

    def run(self, *argv):
        enter = [program("nsenter"), "-t", str(self.pid), "-U", "-m", "--preserve-credentials"]
        return subprocess.run([*enter, *map(str, argv)], env=self.world.env, capture_output=True, text=True)

    def fire(self):
        fired = self.run(*self.world.entry.command)
        assert not fired.stderr
        return fired.returncode, fired.stdout

    def remount(self, how):
        assert self.run("mount", "-o", f"remount,bind,{how}", self.world.state).returncode == 0

    def fill(self, leaving=0):
        room = os.statvfs(self.folder.home)
        (self.folder.home / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - leaving))

    def free(self):
        (self.folder.home / "filler").unlink()
        if (state := snapshot.load(self.folder)).not_before:  # as if the half minute had passed
            state.not_before = state.progress.quiet_until = 0
            snapshot.save(self.folder, state)


@contextlib.contextmanager
def small_disk(world):
    setup = 'mount -t tmpfs -o size=1m small "$1" && cp -a "$2/." "$1" && mount --bind "$1" "$2" && echo ready && cat'
    (world.root / "disk").mkdir(exist_ok=True)
    argv = [program("unshare"), "-rm", "sh", "-c", setup, "sh", world.root / "disk", world.state]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require(holder.stdout.readline(), "a private mount namespace")
        yield SmallDisk(world, holder.pid)


@pytest.mark.parametrize("pages", range(0, 12, 1 if FULL else 2))
def test_a_disk_that_fills_at_any_point_says_so_and_loses_nothing(world, pages):
    world.chore("echo x >> log; touch done")
    add_due(world)
    with small_disk(world) as disk:
        disk.fill(leaving=pages * PAGE)
        code, said = disk.fire()
        assert (code, said) == (0, "") or (code == 1 and "Free some disk space" in said)
        assert code == 1 or pages > 2
        disk.free()
        assert disk.fire()[0] == 0
        state = snapshot.load(disk.folder)
        assert (state.last.outcome, state.progress.runs, world.lines("log")) == ("met", 1, ["x"])


def test_work_that_fills_the_disk_is_not_bought_again(world):
    world.chore(f"echo x >> log; touch done; cat /dev/zero > {world.state}/filler; true")
    add_due(world)
    with small_disk(world) as disk:
        code, said = disk.fire()
        assert code == 1 and "No space left on device. Free some disk space" in said
        disk.free()
        assert disk.fire()[0] == 0
        assert (snapshot.load(disk.folder).last.outcome, world.lines("log")) == ("met", ["x"])


def test_no_call_is_made_whose_cost_could_not_be_recorded(world, api):
    world.loop("goal = 'g'")
    add_due(world)
    with small_disk(world) as disk:
        api.judge, api.worker = [verdict(False)], [lambda _: disk.fill() or use("now")]
        assert disk.fire()[0] == 1
        assert len(api.requests) == 2 and snapshot.load(disk.folder).usd_total >= billed(api.requests)


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_a_state_folder_that_cannot_be_written_is_reported_once_not_at_every_wake(world, fault):
    world.chore("echo x >> log; touch done")
    add_due(world)
    with small_disk(world) as disk:
        disk.fill() if fault == "full" else disk.remount("ro")
        wakes = [disk.fire() for _ in range(3)]
        fix = "Free some disk space" if fault == "full" else "Read-only file system. Make it writable"
        assert fix in wakes[0][1] and wakes[1:] == [(1, "")] * 2
        by_hand = disk.run(*world.entry.command[:4], "run", world.path)
        assert by_hand.returncode == 1 and fix in by_hand.stderr and not world.lines("log")
        assert disk.run(*world.entry.command[:4], "status", world.path).returncode == 0
        disk.free() if fault == "full" else disk.remount("rw")
        assert (disk.fire()[0], world.lines("log")) == (0, ["x"])


@pytest.mark.parametrize("torn", [b'{"kind":"run","star', b"\0" * 512, b'"\xff\xfe', b"[" * 100_000], ids=len)
def test_a_torn_history_line_costs_only_that_line(world, torn):
    world.chore("touch done")
    world.run()
    with open(world.folder / history.FILE, "ab") as file:
        file.write(torn)
    assert world.run().outcome == "met"
    assert [line["rounds"] for line in world.history()] == [1, 0]


def paid_chore(world, api):
    """About 16 cents whenever `done` is missing."""
    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop("goal = 'g'\nchecks = [{ run = 'test -f done && rm done', sandbox = false }]")
    write = use("write", path="done", content="x").but(usage={"output_tokens": 16_000})
    api.worker, api.judge = lambda r: [write, say("Done.")][r.step], lambda r: verdict(True)


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "no spend": lambda data: data.replace(b'"spend"', b'"spent"'),
    "wrong type": lambda data: data.replace(b'"rounds":1', b'"rounds":"1"'),
    "not a number": lambda data: data.replace(b'"not_before":0', b'"not_before":NaN'),
    "a list": lambda data: b"[]",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_snapshot_is_kept_and_reported_never_reset(world, capsys, damage):
    world.chore("echo x >> log", extra="[limits]\nrounds = 1")
    world.run()
    add_due(world)
    path = world.folder / snapshot.FILE
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    assert [world.fire().outcome for _ in range(3)] == ["error"] * 3
    assert capsys.readouterr().out.count("state.json is damaged") == 1
    assert "run --fresh" in world.cli("run", code=1).stderr
    assert (path.read_bytes(), world.lines("log")) == (damaged, ["x"])
    world.run(fresh=True)
    assert [kept.read_bytes() for kept in world.folder.path.glob("state.damaged-*")] == [damaged]


def test_setting_a_damaged_snapshot_aside_keeps_the_spend_and_the_count_of_runs(world, api):
    paid_chore(world, api)
    world.now = START - HOUR
    world.add("0 */6 * * *", max_runs=9)
    for due in range(7):
        world.fire(START + 4 * HOUR + due * 6 * HOUR)
    before, lines = world.snapshot, (world.folder / history.FILE).read_bytes().splitlines(keepends=True)
    (world.folder / history.FILE).write_bytes(b"".join([*lines[2:4], b"torn\n", *lines[5:]]))
    (world.folder / snapshot.FILE).write_bytes(b"")
    world.run(fresh=True, max_rounds=0)
    after = world.snapshot
    assert after.usd_total == pytest.approx(before.usd_total) == pytest.approx(billed(api.requests))
    assert after.usd_today(world.now) == pytest.approx(before.usd_today(world.now))
    assert world.fire(world.now + HOUR) is None and not world.history("missed")
    assert after.progress.runs == 7


def test_a_run_that_was_killed_before_the_damage_is_counted_at_its_cap(world):
    world.chore(HOLD)
    with holding(world) as process:
        process.kill()
    (world.folder / snapshot.FILE).write_bytes(b"")
    world.cli("run", code=1)
    world.run(fresh=True, max_rounds=0)
    assert world.json("status")["usd_24h"] == 1


@pytest.mark.parametrize("name", ["state.json", "entry.json"])
def test_state_from_a_newer_version_is_refused_untouched(world, name):
    world.chore("echo x >> log", extra="[limits]\nrounds = 1")
    world.run()
    firing = add_due(world)
    (world.folder / name).write_text(json.dumps({"version": 99, "shape": "unheard of"}))

    def contents():
        return {path: path.read_bytes() for path in world.state.rglob("*.json*") if path.name != "told.json"}

    before = contents()
    for arguments in (["run"], ["run", "--fresh"], ["status"], firing):
        done = world.cli(*arguments, code=1)
        assert "written by a newer loopcron" in done.stdout + done.stderr
    assert contents() == before and world.lines("log") == ["x"]


def test_a_moved_project_is_reported_once_and_keeps_its_due_time(world, capsys):
    world.chore("echo x >> log; touch done")
    world.now = START - HOUR
    world.add("0 8 * * *", "settled", max_runs=1)
    away = world.project.rename(world.home / "away")
    assert {world.fire(START + hour * HOUR).outcome for hour in range(30) if not 12 < hour < 24} == {"error"}
    (said,) = capsys.readouterr().out.splitlines()
    assert "loop.toml is gone. If the project moved" in said
    assert world.json("list", cwd=away)[0]["state"] == "missing" and not world.project.exists()
    away.rename(world.project)
    assert (world.fire(START + DAY + 7 * HOUR).outcome, world.lines("log")) == ("met", ["x"])


def test_a_project_that_moved_after_a_crash_resumes_when_it_is_back(world):
    world.chore(HOLD)
    firing = add_due(world)
    with holding(world, *firing) as process:
        process.kill()
    away = world.project.rename(world.home / "away")
    assert "is gone" in world.cli(*firing, cwd=away, code=1).stdout
    away.rename(world.project)
    assert world.run(max_rounds=0).outcome == "yielded"
    assert world.snapshot.report.changes == ["added owners"]


def test_a_deleted_virtual_environment_is_shown_and_adding_again_fixes_it(world):
    world.chore("touch done")
    venv.create(world.root / "venv", symlinks=True)
    python = world.root / "venv/bin/python"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.executable", str(python))
        add_due(world)
    created = world.entry.created
    python.unlink()
    (row,) = world.json("list")
    assert row["state"] == "missing" and f"{python}, which its firings run, is gone" in row["detail"]
    world.cli("add", world.entry.schedule, "--until", "forever", "--backend", "crontab", "--tz", "UTC")
    assert str(python).encode() not in world.table and world.entry.created == created
    assert world.fire().outcome == "met"


def test_replacing_a_file_spares_the_users_neighbouring_file_and_follows_no_link(world):
    theirs, target = world.write("plan.md.new", "theirs"), world.write("../elsewhere", "outside")
    (world.project / f"plan.md{files.DRAFT}").symlink_to(target)
    files.replace(world.project / "plan.md", b"ours")
    assert [world.read("plan.md"), theirs.read_text(), target.read_text()] == ["ours", "theirs", "outside"]
