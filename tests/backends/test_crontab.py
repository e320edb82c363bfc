"""Other people's lines survive, byte for byte."""

import os
import subprocess
import sys
from pathlib import Path

import crontab as library
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.scheduler import removal
from loopcron_backends import crontab
from support import ROOT, cron
from support.world import World

SAMPLES = sorted((ROOT / "tests/data/crontabs").iterdir())
DEBIAN_KEEPS = [sample for sample in SAMPLES if not sample.name.startswith(("07", "10"))]
OURS = b"0 * * * * python -m loopcron run --entry abc --home /h # loopcron:abc daily"


def round_trip(world, table, original):
    world.chore("true")
    entry = world.add("0 8 * * *")
    assert table().startswith(original) and table().count(b"\n") == original.count(b"\n") + 1
    world.add("30 9 * * *", replace=True)
    assert table()[len(original) :].startswith(b"30 * * * * ") and table().count(entry.id.encode()) == 2
    removal.remove(world.folder, world.clock())
    assert table() == original


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_samples_survive_a_crontab_that_keeps_every_byte(world, sample):
    world.crontab.write_bytes(sample.read_bytes())
    round_trip(world, lambda: world.table, sample.read_bytes())


@pytest.mark.parametrize("sample", DEBIAN_KEEPS, ids=lambda path: path.stem)
def test_samples_survive_debians_crontab(world, sample):
    table = cron.use_real_crontab(world)
    subprocess.run([world.bin / "crontab", "-"], input=sample.read_bytes(), check=True)
    round_trip(world, table, sample.read_bytes())


def test_a_table_that_debian_cannot_give_back_whole_is_not_rewritten(world):
    cron.use_real_crontab(world)
    subprocess.run([world.bin / "crontab", "-"], input=SAMPLES[6].read_bytes(), check=True)
    before = (world.root / "spool/root").read_bytes()
    world.chore("true")
    assert "Windows line ends" in world.cli("add", "@daily", "--until", "forever", code=1).stderr
    assert (world.root / "spool/root").read_bytes() == before


LOOK_ALIKES = [
    b"#" + OURS,
    b" \t# " + OURS,
    OURS.replace(b"abc", b"abcd"),
    OURS.replace(b"abc", b"ABC"),
    OURS.replace(b"loopcron:abc", b"loopcron:abcd"),
    OURS.replace(b"--entry abc", b"--entry xyz"),
    OURS.partition(b" #")[0],
    b"@daily backup # loopcron:abc",
    b"@daily echo '# loopcron:abc daily'",
    b"NOTE=loopcron:abc",
    b"# a comment\r" + OURS,  # only a line feed ends a line
    b"# a comment\x0b\x0c\x1c\x85\xe2\x80\xa8" + OURS,
]
ODD = [b"", b" ", b"@daily caf\xe9", b"\xef\xbb\xbfMAILTO = me", b"\xff\xfe@\x00"]
ENDS = st.sampled_from([b"\n", b"\r\n"])
TEXT = st.sampled_from(LOOK_ALIKES + ODD) | st.binary().map(lambda line: line.replace(b"\n", b""))
THEIRS = st.lists(st.builds(bytes.__add__, TEXT, ENDS)).map(b"".join)
OLDER = st.builds(bytes.__add__, st.sampled_from([OURS, b"\t" + OURS, OURS[:-6], OURS + b" \xe9"]), ENDS)
NEW = OURS.replace(b"0 *", b"30 *")


@given(THEIRS, st.just(b"") | TEXT)
def test_a_new_line_goes_on_a_line_of_its_own_and_no_other_is_touched(lines, unended):
    table = lines + unended
    assert crontab.splice(table, "abc", None) == table
    assert crontab.splice(table, "abc", NEW) == table + (b"\n" if unended else b"") + NEW + b"\n"


@given(THEIRS, OLDER, THEIRS, st.just(b"") | OLDER, TEXT | st.just(OURS))
def test_every_older_line_goes_and_the_new_one_takes_the_place_of_the_first(above, first, between, second, unended):
    table, last = above + first + between + second + unended, b"" if unended == OURS else unended
    assert crontab.splice(table, "abc", None) == above + between + last
    assert crontab.splice(table, "abc", NEW) == above + NEW + b"\n" + between + last
    assert crontab.splice(table, "other", None) == table


@pytest.mark.parametrize(
    "edit",
    [
        *((b"0 * * * *", times) for times in (b"*/60 * * * *", b"0 22-2 * * 5#2", b"@hourly", b"-0\t*\t*\t*\t*")),
        (b"python", b"nice python"),
        (b" # ", b" # mine # "),
    ],
)
def test_a_line_that_the_user_edited_is_still_listed_and_removed(world, edit, caplog):
    world.crontab.write_bytes(OURS.replace(*edit) + b"\n")
    assert crontab.Backend().installed(Path("/h")) == {"abc"}
    crontab.Backend().remove("abc")
    assert (world.table, caplog.text) == (b"", "")


def entry_at(wakes, home="/h"):
    command = ["python", "run", "--entry", "abc", "--home", home]
    return Entry("abc", "/daily.toml", "@daily", "UTC", "crontab", "forever", 0, command, wakes)


@pytest.mark.parametrize(
    ("wakes", "field"),
    [([0], "0"), ([5, 35], "5,35"), ([0, 30], "*/30"), ([*range(0, 60, 7)], "*/7"), ([*range(60)], "*")],
)
def test_a_line_has_five_fields_and_its_marker_on_every_system(world, monkeypatch, wakes, field):
    monkeypatch.setattr(library, "SYSTEMV", True)
    line = crontab.Backend().render(entry_at(wakes))
    assert line == f"{field} * * * * python run --entry abc --home /h # loopcron:abc daily: @daily UTC"
    assert list(library.CronTab(tab=line)[0].minute) == wakes


@pytest.mark.parametrize("home", ["/%", "/5% #1 ", '/it\'s "a" $b', "/@daily", "/caf\udce9", "/a\u2028b\x85\xa0"])
def test_any_path_reaches_the_shell_and_is_found_again(world, home):
    backend = crontab.Backend()
    backend.install(entry_at([0], home))
    arguments = world.table.split(b"python", 1)[1]
    assert subprocess.check_output(b"printf '%s\\n'" + arguments, shell=True).endswith(os.fsencode(f"\n{home}\n"))
    assert (backend.installed(Path(home)), backend.installed(Path("/other"))) == ({"abc"}, set())
    backend.remove("abc")
    assert world.table == b""


@pytest.mark.parametrize("command", ["list", "status", "run"])
def test_only_adding_and_removing_import_the_library(world, command):
    world.chore("true")
    entry = world.add("@yearly")
    arguments = entry.command[4:] if command == "run" else [command]
    argv = [sys.executable, "-X", "importtime", "-m", "loopcron", *arguments]
    done = subprocess.run(argv, env=world.env, cwd=world.project, capture_output=True, text=True, check=True)
    assert "crontab" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_line_says_which_loop_it_is_for(world):
    world.add("@daily", path=world.write("digest.toml", world.chore("true").read_text()))
    assert world.table.endswith(b" digest: @daily UTC\n")


def test_busybox_has_its_own_words_for_no_table_and_its_own_reading_of_a_line(world):
    """As seen of 1.35: its daemon cuts a line at the first #, and leaves % and backslashes to the shell."""
    none = "crontab: can't open 'tester': No such file or directory"
    world.script(world.bin / "crontab", world.read(world.bin / "crontab").replace("no crontab for tester", none))
    world.chore("touch done")
    home = {"LOOPCRON_HOME": str(world.home / "50% of C#")}
    world.cli("add", "@daily", "--until", "forever", "--backend", "crontab", env=home)
    command = world.table.split(None, 5)[5].partition(b"#")[0]
    subprocess.run(command + b"--now", shell=True, capture_output=True, check=True)
    assert [(row["state"], row["last_outcome"]) for row in world.json("list", env=home)] == [("ok", "met")]


@pytest.mark.parametrize(
    "failure",
    [
        "exit 1",
        "echo 'Permission denied' >&2; exit 1",
        "echo '@daily half'; exit 2",
        "echo \"crontab: can't open 'tester': Permission denied\" >&2; exit 1",
    ],
)
def test_a_failed_read_writes_nothing(world, failure):
    world.script(world.bin / "crontab", f'[ "$1" = -l ] && {{ {failure}; }}; touch {world.crontab}')
    added = world.cli("add", "@daily", "--until", "forever", "--goal", "g", env={"ANTHROPIC_API_KEY": "dummy"}, code=1)
    assert "nothing was changed" in added.stderr
    assert not world.crontab.exists() and not world.path.exists() and not world.folder.path.exists()


def test_a_refused_replacement_leaves_the_old_entry(world):
    world.chore("true")
    before = world.add("@daily")
    world.script(world.bin / "crontab", f'[ "$1" = -l ] && exec cat {world.crontab}; echo "bad minute" >&2; exit 1')
    with pytest.raises(LoopcronError, match="bad minute"):
        world.add("5 * * * *", replace=True)
    assert world.entry == before


def test_parallel_adds_all_land(world):
    table = cron.use_real_crontab(world)
    loop = world.chore("true").read_text()
    files = [world.write(f"loop{number}.toml", loop) for number in range(10)]
    homes = [{"LOOPCRON_HOME": f"{world.state}{number % 2}"} for number in range(10)]
    adds = [
        world.start("add", "@daily", file, "--until", "forever", env=home)
        for file, home in zip(files, homes, strict=True)
    ]
    assert [(add.communicate(), add.returncode)[1] for add in adds] == [0] * 10
    assert table().count(b"# loopcron:") == 10
    assert [row["state"] for home in homes[:2] for row in world.json("list", env=home)] == ["ok"] * 10


@pytest.mark.parametrize(("folder", "cause"), [("a\\b", "backslashes"), ("a\nb", "control"), ("x" * 240 + "/", "998")])
def test_a_path_that_cron_would_misread_is_refused(tmp_path, folder, cause):
    world = World(tmp_path / "w")
    world.chore("true")
    added = world.cli(
        "add", "@daily", "--until", "forever", env={"LOOPCRON_HOME": str(tmp_path / (folder * 4))}, code=1
    )
    assert cause in added.stderr and world.table == b""


def test_a_folders_name_cannot_add_a_line_or_a_command(tmp_path):
    world = World(tmp_path / "w", project="x%\n* * * * * touch pwned\n")
    world.chore("true")
    world.cli("add", "@daily", "--until", "forever")
    assert world.table.count(b"\n") == 1 and b"%" not in world.table


def test_add_says_when_no_daemon_is_running(world):
    world.chore("true")
    cron.use_real_crontab(world)
    alone = ["unshare", "--pid", "--fork", "--mount-proc", "loopcron", "add", "@daily", "--until", "forever"]
    added = subprocess.run(alone, cwd=world.project, capture_output=True, text=True, check=True)
    assert "No cron daemon is running" in added.stderr
