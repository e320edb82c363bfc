"""The mention of a failing entry, `list`, `pause`, `resume`, `run --entry --now`, help and completion."""

import json
import os
import pty
import shlex
import subprocess
import time

import pytest

from loopcron import cli
from loopcron.util.times import DAY, HOUR
from support.world import program


@pytest.fixture
def say(world, capsys, monkeypatch):
    """A command in this process."""
    monkeypatch.chdir(world.project)

    def run(*arguments, code=0):
        capsys.readouterr()
        assert cli.main(list(arguments)) == code
        return capsys.readouterr()

    return run


def test_commands_mention_a_failing_entry_until_it_is_fixed_but_never_beside_json(world, chore, say):
    chore.add()
    assert say("status").err == ""
    chore.day("broken")
    note = say("init", "other.toml").err
    assert note.startswith("Note: project: rounds.") and "broken" in note and note.count("\n") == 1
    assert say("status", "other.toml").err == note
    assert say("status", "--json").err == say("list").err == say("status", "--help").err == ""
    world.write("mode", "fine")
    world.now += HOUR
    world.run()
    assert say("status").err == ""
    chore.day("broken")
    assert say("status").err == note
    chore.day("fine")
    assert not os.listdir(world.state / "attention")


@pytest.mark.parametrize("command", ["pause", "remove"])
def test_pausing_or_removing_an_entry_ends_the_mentions(chore, say, command):
    chore.add()
    chore.day("broken")
    assert say(command, "project").err == say("status").err == ""


def test_an_entry_that_ended_unmet_is_mentioned_until_a_person_has_seen_that(world, chore, say):
    chore.add("settled", {"max_runs": 1})
    chore.day("broken")
    assert "with the goal unmet" in say("status").err
    screen, terminal = pty.openpty()
    with world.start("status", stderr=terminal) as status:
        status.wait()
    assert b"with the goal unmet" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert say("status").err == ""


def test_list_shows_every_state_within_80_columns(world, say):
    def add(name, worker="touch done", ago=0, schedule="0 8 * * *"):
        path = world.write(f"{name}/loop.toml", world.chore(worker).read_text())
        world.now = time.time() - ago
        entry = world.add(schedule, path=path)
        world.now = None
        return entry, path

    world.run(add("fine-but-with-a-name-far-too-long-for-any-table", schedule="5,10,15,20,25 8-17 1-28 1-12 *")[1])
    world.run(add("failing", "true")[1])
    world.run(add("waiting", "echo >> loop.toml")[1])
    add("overdue", ago=3 * DAY)
    say("pause", add("paused")[0].id[:5])
    lost = add("missing")[0].id.encode()
    world.crontab.write_bytes(b"".join(line for line in world.table.splitlines(True) if lost not in line))
    table, details = say("list").out.split("\n\n")
    head, *rows = (line.split() for line in table.splitlines())
    assert head == ["ID", "NAME", "SCHEDULE", "NEXT", "LAST", "24H", "STATE"]
    assert [row[-1] for row in rows] == ["failing", "ok", "missing", "overdue", "paused", "waiting"]
    assert all(row[1] == row[-1] for row in rows if row[-1] != "ok") and "met" in rows[1]
    assert max(len(line) for line in (table + "\n" + details).splitlines() if " " in line.strip()) <= 80
    assert say("status", rows[0][0]).out.startswith("failing: stalled")


def test_list_shows_spend_and_the_age_of_the_last_outcome(world, api, say):
    from support import api as replies

    world.env["LOOPCRON_SANDBOX"] = "none"
    world.loop("goal = 'g'")
    api.judge = [replies.verdict(True).but(usage={"input_tokens": 2000, "output_tokens": 3000})]
    world.add("0 8 * * *")
    world.now = time.time() - 3.5 * HOUR
    spent = world.run().usd
    assert spent and say("list").out.split()[-4:] == ["met", "3h", f"${spent:.4f}", "ok"]


def test_a_missed_due_time_shows_in_list_although_the_last_run_was_met(world, say):
    world.chore("touch done")
    hour = (time.gmtime().tm_hour + 6) % 24
    world.now = time.time() - DAY
    world.add(f"0 {hour} * * *")
    world.run()
    world.fire(time.time())
    (row,) = json.loads(say("list", "--json").out)
    assert (row["state"], row["last_outcome"], "too long ago" in row["detail"]) == ("failing", "met", True)


def test_a_name_that_two_entries_share_is_refused_and_pause_and_resume_can_be_repeated(world, say):
    text = world.chore("true").read_text()
    first, second = (world.add("@daily", path=world.write(f"{top}/brief.toml", text)) for top in "ab")
    refusal = say("pause", "brief", code=1).err
    assert first.id in refusal and second.id in refusal
    said = [say(verb, first.id).out for verb in ("pause", "pause", "resume", "resume")]
    paused = f"Paused brief. `loopcron resume {first.id}` goes on.\n"
    assert said == [paused, paused, "Resumed brief.\n", "brief was not paused.\n"]


def test_now_fires_in_the_schedulers_environment_and_leaves_the_schedule_alone(world):
    world.env["KEPT"] = "as added"
    world.chore("echo $KEPT:$STRAY > seen; touch done", top="env = ['KEPT']")
    entry = world.add("0 8 1 1 *")
    # Only the shell's Python would read this.
    world.write("site/sitecustomize.py", f"open({str(world.project / 'started')!r}, 'a').write('x')")
    shell = {"KEPT": "changed", "STRAY": "set", "PYTHONPATH": str(world.project / "site")}
    assert world.json("run", "--entry", "project", "--now", env=shell)["outcome"] == "met"
    assert (world.lines("seen"), world.read("started")) == (["as added:"], "x")
    assert world.snapshot.progress.handled == entry.created
    world.cli("remove", "project")
    assert "has ended" in world.cli("run", "--entry", "project", "--now", code=1).stderr


def test_help_groups_every_command_with_an_example_that_parses(world, say):
    (world.home / ".codex/sessions").mkdir(parents=True)
    page = say("--help").out
    examples = [line.strip()[2:] for line in page.splitlines() if line.strip().startswith("$ ")]
    names = [name for section in cli.SECTIONS.values() for name in section]
    assert all(f"\n{title}:\n" in page for title in cli.SECTIONS) and max(map(len, page.splitlines())) <= 80
    assert len(examples) == len(names) and page.count("...") == 1
    for name, example in zip(names, examples, strict=True):
        words = shlex.split(example.partition("loopcron ")[2].removesuffix(')"').split(" > ")[0])
        assert words[0] == name and "Example" in say(name, "--help").out
        cli.commands.get_command(None, name).make_context(name, list(map(os.path.expanduser, words[1:])))


BASH = """eval "$(loopcron completion bash)"
for line; do COMP_WORDS=($line); [[ $line = *' ' ]] && COMP_WORDS+=(''); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
COMPREPLY=(); _loopcron_completion loopcron; echo "${COMPREPLY[*]}"; done"""


def test_bash_completes_commands_options_and_entries(world):
    text = world.chore("true").read_text()
    world.add("@daily", path=world.write("a/brief.toml", text))
    odd = world.add("@daily", path=world.write("a/$(touch x) y.toml", text))
    lines = ["pa", "doctor --f", "pause br", "run --entry br", "history lo", "add x --until s", "list --backend cr"]
    argv = [program("bash"), "-c", BASH, "bash", *(f"loopcron {line}" for line in (*lines, "remove "))]
    offered = subprocess.run(argv, env=world.env, cwd=world.project, capture_output=True, text=True).stdout.splitlines()
    assert offered[:-1] == ["pause", "--fix", "brief", "brief", "loop.toml", "settled", "crontab"]
    assert sorted(offered[-1].split()) == sorted(["brief", odd.id])
