"""On a new date a staged loop goes back to a stage that is about the date, and to no other."""

import json
from datetime import date
from functools import partial

import pytest

from loopcron import config
from loopcron.engine import date_mentions
from loopcron.runtime.context import RunContext
from loopcron.util.pycode import Code
from loopcron.util.times import local
from support.api import steps, use, verdict
from support.world import at

pytestmark = pytest.mark.usefixtures("sandbox")


def two_stages(world, first, second="touch b"):
    world.loop(f"""
        goal = "The whole aim"
        verify = false
        [[stages]]
        name = "first"
        goal = "The data is there"
        checks = [{first}]
        execute.command = "touch a a-$LOOPCRON_DATE"
        [[stages]]
        name = "second"
        checks = ["test -f b"]
        execute.command = "{second}"
    """)


def rounds_on(world, day):
    world.now = at(f"2027-01-0{day}T08:00")
    exit = world.run()
    assert exit.outcome == "met"
    return exit.rounds


@pytest.mark.parametrize(
    ("script", "second"),
    [
        ("test -f a-$LOOPCRON_DATE", "touch b"),
        ("test -f a-$LOOPCRON_DATE", "mv a-* b"),
        ("test -f a-$(env | sed -n 's/^LOOP.*_DATE=//p')", "touch b"),
        ("ls a-$(env | sed -n 's/^LOOP.*_DATE=//p')", "mv a-* b"),
    ],
    ids=["plainly", "and its file is moved", "seen only by its result", "seen only by its output"],
)
def test_a_stage_whose_script_reads_the_date_is_done_again_each_day(world, script, second):
    world.script("fetched.sh", script)
    two_stages(world, "'./fetched.sh'", second)
    assert [rounds_on(world, day) for day in (1, 1, 2, 2)] == [2, 0, 1, 0]


def test_an_undated_stage_whose_work_was_used_up_is_not_done_again(world):
    world.script("made.sh", '# Not about $LOOPCRON_DATE.\necho "$(date +%FT%T) looking"; test -f a')
    two_stages(world, "'./made.sh'", "mv a b")
    assert [rounds_on(world, day) for day in (1, 2, 3)] == [2, 0, 0]


@pytest.mark.parametrize(("criteria", "requests"), [("It holds today's data.", 2), ("It holds the data.", 0)])
def test_an_earlier_judge_is_asked_again_only_if_its_criteria_speak_of_the_date(world, api, criteria, requests):
    api.judge = steps(use("read", path="a"), verdict(True))
    two_stages(world, f"'test -f a', {{ judge = {json.dumps(criteria)} }}")
    rounds_on(world, 1)
    api.requests.clear()
    rounds_on(world, 2)
    assert len(api.requests) == requests


def todays_name():
    return f"{date.today()}.md"


def has_todays_file(round):
    return (round.workspace / todays_name()).exists()


def has_file(round, name="a"):
    return (round.workspace / name).exists()


@pytest.mark.parametrize(
    ("command", "dated"),
    [
        ("test -f $(date +%F)", True),
        ("test -f $(date -u -d yesterday '+%Y%m%d')", True),
        ("test -f $(date -I)", True),
        ("sh bin/outer.sh", True),
        ("cd bin && ./outer.sh", True),
        ("python3 check.py", True),
        ("python3 -m check", True),
        ("make fetched", True),
        ("npm run fetched", True),
        (Code.of(has_todays_file), True),
        (Code.of(lambda round: round.date in "text"), True),
        ("make", False),
        ("make planned", False),
        ("npm test", False),
        ("grep -q x notes.md", False),
        ("echo $(date) $(date '+%F %T'); ./update +x", False),
        (Code.of(partial(has_file, name="b")), False),
    ],
)
def test_code_is_followed_to_where_it_reads_the_date(world, command, dated):
    world.script("bin/outer.sh", '"$(dirname "$0")/inner.sh"')
    world.script("bin/inner.sh", "test -f $(date +%F)")
    world.write("check.py", "from lib.days import name")
    world.write("lib/days.py", "import datetime\nname = datetime.date.today()")
    world.write("Makefile", "DAY := $(shell date +%F)\nplanned:\n\tls a\nfetched: data\ndata:\n\tls $(DAY)\n")
    world.write("package.json", json.dumps({"scripts": {"test": "ls a", "fetched": "bin/inner.sh"}}))
    world.write("notes.md", "Run date +%F")
    loop = config.load(world.loop("goal = 'g'"))
    context = RunContext.create(world.folder, world.env, local(0)).context_for(loop)
    assert date_mentions.in_code(command, context) == dated


@pytest.mark.parametrize(
    ("criteria", "day", "dated"),
    [
        ("Yesterday's commits are listed", 6, True),
        ("It covers the last 24 hours", 6, True),
        ("This week's figures are in", 6, False),
        ("This week's figures are in", 12, True),
        ("plan.md describes the daily import, and is up to date", 6, False),
    ],
)
def test_criteria_are_dated_if_they_mean_something_else_on_the_new_date(criteria, day, dated):
    assert date_mentions.in_words(criteria, date(2027, 1, 5), date(2027, 1, day)) == dated
