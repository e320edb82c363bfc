"""The command line, as a user meets it."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from datetime import datetime

import pytest

from loopcron import cli
from support import ROOT
from support.api import say, use, verdict
from support.terminal import Terminal
from support.world import KEY, World, program, until

EXAMPLES = ROOT / "examples"
FOREVER = ("--until", "forever")


def digest_example(world):
    shutil.copytree(EXAMPLES / "digest", world.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("digests"))
    git = [program("git"), "-C", world.project, "-c", "user.name=Tester", "-c", "user.email=tester@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Teach it to whistle"], check=True)


def test_the_readmes_example_needs_no_key_and_works_once(world):
    digest_example(world)
    assert world.cli("run").stdout.endswith("met (1 round, cost unknown)\n")
    assert "Teach it to whistle" in next((world.project / "digests").iterdir()).read_text()
    assert world.cli("run").stdout.endswith("met (0 rounds, $0.00)\n")


def test_the_readmes_claude_example(world, api, sandbox):
    digest_example(world)
    api.worker = [use("shell", command="mkdir digests; git log > digests/$LOOPCRON_DATE-summary.md"), say("Done.")]
    api.judge = [verdict(True)]
    world.cli("run", "summary.toml")
    assert "Teach it to whistle" in next((world.project / "digests").iterdir()).read_text()
    world.cli("add", "weekdays 8am", "summary.toml", *FOREVER)


def test_init_writes_a_loop_that_loads_and_never_overwrites_one(world):
    world.cli("init")
    assert world.json("status")["outcome"] is None
    assert "ANTHROPIC_API_KEY is not set" in world.cli("run", code=6).stdout
    world.loop("mine")
    assert "already exists" in world.cli("init", code=1).stderr
    assert world.read("loop.toml") == "mine"


def test_json_is_one_event_a_line_and_ends_with_the_exit(world):
    world.chore("echo note; touch done")
    events = [json.loads(line) for line in world.cli("run", "--json").stdout.splitlines()]
    assert (
        " ".join(event["type"] for event in events) == "start definition check verdict round handoff check verdict exit"
    )
    assert {"outcome": "met", "reason": "1 check passed.", "rounds": 1, "usd": None}.items() <= events[-1].items()
    status = world.json("status")
    assert {"running": False, "pid": None, "round": 1, "usd": None, "outcome": "met"}.items() <= status.items()
    assert [ruling["ok"] for ruling in status["verdicts"]] == [False, True]
    assert datetime.fromisoformat(status["ended"]).tzinfo


def test_json_ends_with_an_exit_even_for_a_bad_file(world):
    world.loop("goal =")
    assert {"type": "exit", "outcome": "error", "rounds": 0, "usd": 0}.items() <= world.json("run", code=1).items()


@pytest.mark.parametrize(
    ("worker", "options", "code", "outcome"),
    [
        ("exit 9", [], 1, "error"),
        ("echo x >> log", [], 4, "rounds"),
        ("true", [], 5, "stalled"),
        ("no-such-program", [], 6, "blocked"),
        ("exit 75", [], 75, "deferred"),
        ("true", ["-n", "1"], 75, "yielded"),
        ("sleep 60", ["--deadline", "1s"], 75, "yielded"),
    ],
)
def test_exit_codes(world, worker, options, code, outcome):
    world.chore(worker)
    assert world.json("run", *options, code=code)["outcome"] == outcome


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "No such command"),
        (["run", "--frsh"], "--fresh"),
        (["run", "--deadline", "soon"], '--deadline: "soon" is not a duration'),
        (["run", "gone.toml"], "There is no loop file at"),
        (["status", "gone.toml"], "There is no loop file at"),
        (["run", "--entry", "0123456789"], "loopcron list"),
        (["remove", "0123456789"], "loopcron list"),
        (["remove", "loop.toml"], "has no entry"),
        (["add", "@daily"], "--until settled"),
        (["add", "@daily", "--until", "tomorrow"], "settled"),
        (["add", "0", "8", "*", "*", "*", *FOREVER], "comes first, in quotes"),
        (["add", "daily", "08:00", *FOREVER], "comes first, in quotes"),
        (["add", "loop.toml", "@daily", *FOREVER], "comes first, in quotes"),
        (["add", "0 25 * * *", *FOREVER], "0 to 23"),
        (["add", "0 0 30 2 *", *FOREVER], "never fires"),
        (["add", "0 0 29 2 *", *FOREVER, "--expires", "1s"], "expire before it first fires"),
        (["add", "@daily", *FOREVER, "--expires", "7"], "--expires"),
        (["add", "@daily", *FOREVER, "--max-runs", "0"], "--max-runs"),
        (["add", "@daily", *FOREVER, "--tz", "berlin"], 'Did you mean "Europe/Berlin"?'),
        (["add", "@daily", *FOREVER, "--backend", "cron"], 'Did you mean "crontab"?'),
        (["add", "@daily", *FOREVER, "--check", "true"], "go with --goal"),
        (["add", "@daily", *FOREVER, "--goal", "Another"], "was left as it is"),
    ],
)
def test_bad_usage_exits_1_with_its_cause_and_writes_nothing(world, arguments, cause):
    before = world.chore("touch done").read_text()
    assert cause in world.cli(*arguments, code=1).stderr
    assert (world.read("loop.toml"), world.table, world.state.exists()) == (before, b"", False)


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "stop"])
def test_an_interrupted_run_ends_cleanly_and_the_next_resumes(world, how):
    world.chore("cat > prompt; test -f begun && touch done || { touch begun; sleep 60; }", extra="[limits]\nrounds = 1")
    with world.start("run") as run:
        until((world.project / "begun").exists)
        assert {"running": True, "pid": run.pid, "round": 1}.items() <= world.json("status").items()
        assert str(run.pid) in world.cli("run", code=75).stderr
        world.cli("stop") if how == "stop" else run.send_signal(getattr(signal, how))
        out, err = run.communicate(timeout=30)
    assert (run.returncode, err) == (130, "") and "cancelled" in out
    world.cli("run")
    assert "was cut off" in world.read("prompt")


def test_force_takes_over(world):
    world.chore("test -f begun && touch done || { touch begun; sleep 60; }")
    with world.start("run") as first:
        until((world.project / "begun").exists)
        world.cli("run", "--force")
        assert first.wait(30) == 130


def test_a_terminal_shows_round_tool_spend_and_verdict_and_a_log_gets_plain_lines(world, api, sandbox):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    api.worker, api.judge = (
        [use("shell", command="sleep 1; touch done"), say("[red]Done.")],
        [verdict(True, "Seen.")] * 2,
    )
    ours, theirs = pty.openpty()
    with (
        world.start("run", stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100"}) as run,
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert run.returncode == 0
    assert re.search(r"round 1 of 3 · \$0\.00\d+ · \w+ · worker: shell sleep 1", shown.decode())
    assert b"verdict: ok. Seen." in shown and b"[red]Done." in shown
    assert re.fullmatch(
        r"  check passed: test -f done\n  verdict: ok. Seen.\nmet \(0 rounds, \$0.000\d\)\n", world.cli("run").stdout
    )


def test_the_live_line_stands_aside_while_a_question_waits(world):
    judge = json.dumps("""echo '{"ok": true, "reason": "Fine."}'""")
    world.loop(
        "goal = 'g'\nchecks = ['sleep 0.3; test -f done']\nexecute = { command = 'touch done', vendor = 'A' }\n"
        f"verify = {{ command = {judge}, vendor = 'B' }}"
    )
    with Terminal(world, "run") as terminal:
        terminal.answer("[y/N]", "", end="")
        time.sleep(0.3)
        terminal.answer("", "y")
        assert terminal.finish() == 0
    assert "opening gate" in terminal.screen and "[y/N] y\r\n" in terminal.screen


def test_add_says_when_it_fires_what_it_can_spend_and_what_it_kept(world, api, sandbox):
    world.loop("goal = 'g'\nchecks = ['test -f done']\nenv = ['BROKER_TOKEN']\nlimits.usd = 2")
    env = {"BROKER_TOKEN": "token-value", "UNRELATED_SECRET": "other-value"}
    said = world.cli("add", "0 8 * * 1-5", *FOREVER, env=env).stdout
    assert len(re.findall(r"(?:Mon|Tue|Wed|Thu|Fri) \d{4}-\d\d-\d\d 08:00", said)) == 3
    assert "at most $2.00 a run, and $10.00 in any 24 hours" in said and "test -f done: fails now" in said
    assert all(
        name in said for name in ("PATH", "HOME", "USER", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "BROKER_TOKEN")
    )
    kept = world.folder / "env.json"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (kept, kept.parent, world.state)] == [0o600, 0o700, 0o700]
    assert KEY in kept.read_text() and "token-value" in kept.read_text() and "other-value" not in kept.read_text()
    assert not any(secret in said + world.table.decode() for secret in (KEY, "token-value"))
    assert api.requests == []


@pytest.mark.parametrize(
    ("loop", "cause"),
    [
        ("", "ANTHROPIC_API_KEY is not set"),
        ("verify = false\nchecks = ['true']\nexecute.command = ['no-such-agent']", "no-such-agent"),
        ("verify = false\nchecks = ['true']\nexecute.command = 'no-such-agent --go'", "no-such-agent"),
        ("verify = false\nchecks = ['no-such-linter']\nexecute.command = 'true'", "no-such-linter"),
        ("verify = false\nchecks = ['true']\nexecute.command = 'true'\nenv = ['UNSET_TOKEN']", "UNSET_TOKEN"),
    ],
)
def test_add_fails_at_once_if_a_firing_would(world, loop, cause):
    world.loop(f"goal = 'g'\n{loop}")
    assert cause in world.cli("add", "@daily", *FOREVER, code=6).stderr
    assert (world.table, world.folder.path.exists()) == (b"", False)


def test_the_same_entry_twice_is_one_and_another_needs_replace(world):
    world.chore("true")
    first = world.json("add", "0 8 * * 1-5", *FOREVER)
    created, table = world.entry.created, world.table
    world.cli("add", "0 8 * * 1-5", *FOREVER)
    assert (world.entry.created, world.table) == (created, table)
    refusal = world.cli("add", "15 9 * * *", *FOREVER, code=1).stderr
    assert first["id"] in refusal and "0 8 * * 1-5" in refusal and "--replace" in refusal
    world.cli("add", "15 9 * * *", *FOREVER, "--replace")
    (listed,) = world.json("list")
    expected = {"loop": str(world.path), "schedule": "15 9 * * *", "timezone": "UTC", "backend": "crontab"}
    assert {**expected, "until": "forever", "state": "ok", "last_outcome": None}.items() <= listed.items()
    assert listed["next"].endswith("T09:15:00+00:00") and world.table.count(b"\n") == 1
    world.cli("remove", listed["id"])
    assert (world.json("list"), world.table, world.path.exists()) == ([], b"", True)


def test_a_run_that_failed_before_the_entry_was_added_does_not_count_against_it(world, api, sandbox):
    world.loop("goal = 'g'")
    world.cli("run", env={"ANTHROPIC_API_KEY": None}, code=6)
    world.cli("add", "@daily", *FOREVER)
    assert [(row["state"], row["last_outcome"]) for row in world.json("list")] == [("ok", "blocked")]


def test_a_dry_run_writes_and_runs_nothing(world, api):
    said = world.cli("add", "every 15m", *FOREVER, "--goal", "g", "--check", "touch ran", "--dry-run").stdout
    assert "*/15 * * * * " in said
    assert (list(world.project.iterdir()), world.table, world.state.exists()) == ([], b"", False)


def test_the_one_liner_writes_the_loop_and_can_be_repeated(world, api, sandbox):
    for _ in range(2):
        world.cli("add", "0 8 * * 1-5", *FOREVER, "--goal", 'The "brief" exists', "--check", "test -s b", "--network")
    assert (
        world.read("loop.toml")
        == 'goal = "The \\"brief\\" exists"\nchecks = ["test -s b"]\n\n[execute]\nnetwork = true\n'
    )
    assert len(world.json("list")) == 1


def test_a_firing_works_in_a_bare_environment_from_an_awkward_folder(tmp_path):
    world = World(tmp_path / "it's 100% \u00e9t\u00e9", project='my "project" $HOME')
    world.script(world.bin / "my-agent", 'echo "$NAMED/$UNNAMED" > done')
    world.chore(["my-agent"], top="env = ['NAMED']")
    world.env |= {"NAMED": "yes", "UNNAMED": "no"}
    world.now = world.clock() - 120
    entry = world.add("* * * * *")
    (world.home / "loopcron.py").write_text("raise SystemExit('imported from the home folder')")
    bare = {"HOME": str(world.home), "PATH": "/usr/bin:/bin"}
    fired = subprocess.run(entry.command, env=bare, cwd=world.home, capture_output=True)
    assert (fired.returncode, fired.stdout, fired.stderr, world.read("done")) == (0, b"", b"", "yes/\n")


def test_a_log_of_the_run_in_the_workspace_is_not_taken_for_work(world):
    world.chore("true")
    with open(world.project / "nohup.out", "w") as log:
        assert world.start("run", stdout=log, stderr=log).wait(120) == 5
    assert "nothing to undo" in world.cli("undo").stdout


def test_a_loop_file_here_goes_by_its_name_before_it_is_scheduled(world):
    world.chore("touch done").rename(world.project / "brief.toml")
    assert world.json("run", "brief")["outcome"] == "met"


def test_advice_names_the_loop_that_it_is_about(world):
    path = world.chore("true").rename(world.project / "my brief.toml")
    for command in ("run", "status"):
        assert "`loopcron run 'my brief.toml' --fresh`" in world.cli(command, path.name, code=None).stdout
    entry = world.add("* * * * *", path=path)
    assert f"`loopcron run {entry.id} --fresh`" in world.cli("run", "--entry", entry.id, "--now", code=5).stderr
    assert f"`loopcron run {entry.id} --fresh`" in world.json("list")[0]["detail"]
    for command in (["history"], ["history", "last"], ["logs"]):
        said = world.cli(*command, cwd=world.home).stdout
        assert f"`loopcron run {entry.id} --fresh`" in said and "`loopcron run --fresh`" not in said


def test_a_name_that_is_a_file_here_and_an_entry_elsewhere_is_not_guessed_at(world):
    text = world.chore("touch done").read_text()
    world.write("brief.toml", text)
    entry = world.add("@daily", path=world.write("../other/brief.toml", text))
    doubt = world.cli("run", "brief", code=1).stderr
    assert "brief.toml here" in doubt and entry.id in doubt and not (world.home / "other/done").exists()
    world.cli("remove", entry.id)
    world.cli("run", "brief")
    assert (world.project / "done").exists() and not (world.home / "other/done").exists()


def test_list_and_status_tell_of_an_entry_that_has_removed_itself(world):
    world.chore("touch done")
    world.now = world.clock() - 120
    world.add("* * * * *", "settled")
    world.fire(world.now + 60)
    assert "`loopcron list --all` shows the 1 that ended" in world.cli("list").stdout
    assert "ended (settled: met)" in world.cli("status").stdout


def test_a_firing_that_failed_is_tried_again_as_a_firing_and_its_fault_is_told_once(world):
    world.chore("touch done")
    world.now = world.clock() - 120
    entry = world.add("* * * * *")
    world.run()
    world.loop("goal =")
    world.fire(world.now + 60)
    assert f"`loopcron run --entry {entry.id} --now`" in world.cli("history", "last").stdout
    assert re.search(r"verdict +ok, \d{4}-", world.cli("status").stdout)
    texts = [finding["text"] for finding in world.json("doctor", code=1)["findings"]]
    assert sum("loop.toml" in text for text in texts) == 1
    changed = world.cli("env", "set", "PATH")
    assert f"--entry {entry.id} --now" in changed.stdout and not changed.stderr


def test_a_user_with_no_home_is_told_to_name_one(world, monkeypatch, capsys):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("LOOPCRON_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cli.main(["list"]) == 1
    assert "Export HOME" in capsys.readouterr().err


def test_the_user_sees_why_the_worker_cannot_fix_the_script_that_a_check_runs(world, api, sandbox):
    world.loop("goal = 'Mend app.sh'\nchecks = ['sh app.sh']\nverify = false\nlimits.rounds = 1")
    world.write("app.sh", "false")
    api.worker = [use("write", path="app.sh", content="true"), say("Done.")]
    assert re.search("app.sh is protected.*`writable`", world.cli("run", code=4).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always Unicode")
def test_a_locale_that_cannot_hold_a_command_is_named_as_the_cause(world):
    world.chore("true", "echo é")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "export LC_ALL=C.UTF-8" in world.cli("run", env=ascii_only, code=1).stdout


def test_bad_usage_ends_a_json_run_with_an_exit_line_too(world):
    exit = world.json("run", "-n", "-1", code=1)
    assert (exit["type"], exit["outcome"]) == ("exit", "error") and "-1" in exit["reason"]


def test_the_debug_variable_is_kept_only_when_it_is_set_for_entries(world):
    world.chore("true")
    added = world.json("add", "@daily", *FOREVER, env={"LOOPCRON_DEBUG": "1"})
    assert "LOOPCRON_DEBUG" not in added["kept"]
    assert "LOOPCRON_DEBUG" in world.json("env", "set", "LOOPCRON_DEBUG=1")[0]["variables"]
    assert "LOOPCRON_DEBUG" not in world.json("env", "unset", "LOOPCRON_DEBUG")[0]["variables"]
