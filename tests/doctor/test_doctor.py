"""`doctor`: each fault is found, the command that it ends with mends it, and nothing is spent."""

import json
import shutil
import subprocess
import sys
import time
from collections import namedtuple

import pytest

from loopcron import cli
from loopcron.doctor import inside, models
from loopcron.state import entries
from loopcron.util.times import DAY
from loopcron_backends import crontab
from support.repos import Repos
from support.world import KEY


@pytest.fixture
def doctor(world, capsys, monkeypatch):
    """The real command, in this process so that cron can be said to run. It starts its own firings."""
    monkeypatch.setattr(crontab, "daemon_running", lambda: True)
    monkeypatch.chdir(world.project)

    def run(*arguments):
        capsys.readouterr()
        code = cli.main(["doctor", "--json", *arguments])
        report = json.loads(capsys.readouterr().out)
        assert code == (not report["ok"]) == any(finding["level"] == "fault" for finding in report["findings"])
        return report["findings"]

    return run


def fix(world, finding, **env):
    subprocess.run(finding["mend"], shell=True, env=world.env | env, check=True, stdin=subprocess.DEVNULL)


def test_a_sound_entry_has_no_findings_and_none_of_its_commands_is_run(world, doctor, capsys):
    world.chore("touch worked", "cd . && touch checked && test -f done")
    entry = world.add("@daily")
    before = {path: path.stat().st_mtime_ns for path in world.home.rglob("*") if path.is_file()}
    assert doctor() == doctor("project") == []
    assert before == {path: path.stat().st_mtime_ns for path in world.home.rglob("*") if path.is_file()}
    assert (cli.main(["doctor"]), capsys.readouterr().out) == (0, f"project ({entry.id}): ok\nNo faults found.\n")


def test_a_stopped_cron_is_a_fault_that_ends_with_its_command(world, doctor, monkeypatch, capsys):
    world.chore("true")
    world.add("@daily")
    monkeypatch.setattr(crontab, "daemon_running", lambda: False)
    assert cli.main(["doctor"]) == 1
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[-2:]] == [
        "$ sudo service cron start",
        "1 fault found.",
    ]


def test_fix_reinstalls_a_lost_entry_as_it_was(world, doctor):
    world.env["TOKEN"] = "kept by add"
    world.chore("true", top="env = ['TOKEN']")
    entry, table = world.add("0 8 * * *", "settled", max_runs=2, expires=9 * DAY, catch_up=0), world.table
    world.crontab.write_text("5 5 * * * mine\n")
    assert [(f["check"], f["mend"]) for f in doctor()] == [("entry", "loopcron doctor --fix")]
    assert world.table == b"5 5 * * * mine\n"
    assert doctor("--fix") == []
    assert (world.entry, world.table) == (entry, b"5 5 * * * mine\n" + table)
    assert entries.variables(world.folder)["TOKEN"] == "kept by add"


def test_fix_points_an_entry_whose_python_is_gone_at_this_one(world, doctor):
    world.chore("true")
    entry = world.add("@daily")
    entries.save(world.folder, entry._replace(command=["/gone/python", *entry.command[1:]]))
    assert "/gone/python" in doctor()[0]["text"]
    assert (doctor("--fix"), world.entry) == ([], entry)


def test_a_python_that_has_lost_loopcron_is_fixed_by_the_add_that_is_shown(world, doctor):
    world.chore("true")
    entry = world.add("0 8 * * *", "settled", max_runs=2, expires=9 * DAY, catch_up=90)
    python = world.script(world.bin / "python", "echo No module named loopcron >&2; exit 1")
    entries.save(world.folder, entry._replace(command=[str(python), *entry.command[1:]]))
    (finding,) = doctor()
    assert "No module named loopcron" in finding["text"]
    fix(world, finding)
    assert (doctor(), world.entry.created) == ([], entry.created)


def test_a_loop_file_that_is_gone_is_not_reinstalled(world, doctor):
    world.chore("true")
    world.add("@daily")
    world.path.unlink(), world.crontab.unlink()
    (finding,) = doctor("--fix")
    assert "loop.toml is gone" in finding["text"] and not world.table
    fix(world, finding)
    assert doctor() == []


def test_a_program_that_only_this_shell_finds_is_a_fault(world, doctor, monkeypatch):
    world.chore("true", "cd . && mytool --check")
    world.add("@daily")
    path = f"{world.script('tools/mytool', 'true').parent}:{world.env['PATH']}"
    monkeypatch.setenv("PATH", path)
    (finding,) = doctor()
    assert "mytool is not on the PATH" in finding["text"]
    fix(world, finding, PATH=path)
    assert doctor() == []


def test_a_variable_that_only_this_shell_has_is_a_fault(world, doctor, monkeypatch):
    world.chore("true")
    world.add("@daily")
    world.chore("true", top="env = ['NEW']\nnotify.ping = '$PING'")
    shell = {"NEW": "value", "PING": "http://127.0.0.1:9/id"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    findings = doctor()
    assert [finding["check"] for finding in findings] == ["key", "key"]
    for finding in findings:
        fix(world, finding, **shell)
    assert doctor() == []


def test_an_overdue_entry_is_a_fault(world, doctor):
    world.chore("touch done")
    world.now = time.time() - DAY
    world.add("0 * * * *")
    (finding,) = doctor()
    assert finding["check"] == "overdue"
    fix(world, finding)
    assert doctor() == []


def test_a_pause_is_only_a_note_and_a_failing_run_is_a_fault(world, doctor):
    world.chore("true")
    world.add("@daily")
    world.run()
    assert [(f["level"], f["check"]) for f in doctor()] == [("fault", "failing")]
    world.cli("pause")
    assert [(f["level"], f["mend"]) for f in doctor()] == [("note", f"loopcron resume {world.entry.id}")]


def test_the_space_that_caches_take_is_shown_and_remove_frees_it(world, doctor):
    world.chore("touch done")
    world.add("@daily")
    cache = world.folder / "sandbox/cache"
    cache.mkdir(parents=True, exist_ok=True)
    (cache / "download").write_bytes(b"x" * 12_000_000)
    assert "copies and caches take 12 MB" in str(doctor())
    world.cli("remove", world.folder.id)
    assert not cache.exists()


def test_a_full_disk_is_a_fault(world, doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("usage", "free")(3_000_000))
    assert [(f["name"], "3 MB left" in f["text"]) for f in doctor()] == [("this machine", True)]


def test_test_alerts_sends_to_each_address_and_names_the_one_that_fails(world, doctor, chore, web):
    chore.write(urls=[web.url(), web.url("down")])
    world.add("@daily")
    web.refuse("down")
    assert doctor() == web.calls == []
    (finding,) = doctor("--test-alerts")
    assert web.titles() == ["project: test"] and "notify.urls[2]" in finding["text"]


def test_once_the_test_gets_through_a_waiting_message_is_only_a_note(world, doctor, chore, web):
    def levels(*options):
        return [finding["level"] for finding in doctor(*options) if finding["check"] == "alerts"]

    chore.add(urls=[web.url()])
    web.refuse("hook")
    chore.day("broken")
    assert levels("--test-alerts") == ["fault", "fault"]
    web.refuse()
    assert (levels(), levels("--test-alerts")) == (["fault"], ["note"])


def test_the_fix_for_a_damaged_state_names_its_entry(world, doctor, chore):
    chore.add()
    (world.folder / "state.json").write_text("{")
    assert [finding["mend"] for finding in doctor()] == [f"loopcron run {world.folder.id} --fresh"]


def examine(world):
    return inside.examine(world.path, world.folder, world.env, test_alerts=False)


@pytest.mark.parametrize(
    ("loop", "level", "cause", "command"),
    [
        ("goal = 'g'\n[mcp.shop]\ncommand = 'true'\nenv = ['SHOP']", "fault", "needs SHOP", "env set SHOP"),
        ("goal = ", "fault", "not valid TOML", "${EDITOR"),
        (
            "goal = 'g'\nverify = false\nchecks = ['true']\nexecute.permissions = 'bypass'",
            "fault",
            "KEY is not",
            "env set",
        ),
        (
            "goal = 'g'\nexecute.command = 'no-such --go'\nverify.command = 'true'",
            "fault",
            "no-such cannot",
            "set PATH",
        ),
    ],
)
def test_a_broken_loop_a_missing_key_and_a_missing_agent(world, loop, level, cause, command):
    world.loop(loop)
    assert [f.level for f in examine(world) if cause in f.text and command in f.fix] == [level]


def test_a_sandbox_that_does_not_work(world, sandbox):
    world.loop("goal = 'g'\nverify = false\nchecks = [{ run = 'true', sandbox = true }]\nexecute.command = 'true'")
    assert examine(world) == []
    world.env["LOOPCRON_SANDBOX"] = "sandbox-exec" if sys.platform == "linux" else "bubblewrap"
    assert [(f.level, f.check) for f in examine(world)] == [("fault", "sandbox")]


@pytest.mark.parametrize(
    ("status", "answer", "found"),
    [
        (200, {"lifecycle": "active"}, []),
        (200, {"lifecycle": "deprecated", "retires_at": "2027-01-22T00:00:00Z"}, [("note", "retires on 2027-01-22")]),
        (200, {"lifecycle": "retired"}, [("fault", "is retired")]),
        (404, {"error": {"type": "not_found_error", "message": "model: claude-sonnet-5-6"}}, [("fault", "not serve")]),
        (404, "no such route", [("note", "not known")]),
        (401, {}, [("fault", "refuses the key in ANTHROPIC_API_KEY")]),
        (200, [], [("note", "not known")]),
        ("silent", {}, [("note", "not known")]),
        ("offline", {}, [("note", "not known")]),
    ],
)
def test_only_the_free_models_endpoint_is_asked_and_no_answer_is_no_fault(
    world, web, monkeypatch, status, answer, found
):
    world.env |= {"ANTHROPIC_API_KEY": KEY} | (
        {} if status == "offline" else {"ANTHROPIC_BASE_URL": f"http://{web.host}"}
    )
    web.answer = lambda path: (web.closing.wait() and 200 if status == "silent" else status, json.dumps(answer))
    if status == "silent":
        monkeypatch.setattr(models, "ANSWER_WITHIN", 0.2)
    world.loop(
        "goal = 'g'\nverify = false\nchecks = [{ run = 'true', sandbox = false }]\nexecute.permissions = 'bypass'"
    )
    findings = examine(world)
    assert [f.level for f in findings] == [level for level, _ in found]
    assert all(text in f.text for f, (_, text) in zip(findings, found, strict=True))
    asked = [("GET", "/v1/models/claude-sonnet-5-6", KEY)] * isinstance(status, int)
    assert [(call.method, call.path, call.headers["x-api-key"]) for call in web.calls] == asked


def test_the_api_is_asked_in_the_sdks_version_and_its_silence_is_one_note(world, web):
    import anthropic

    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://{web.host}"}
    web.answer = lambda path: (501, "")
    world.loop("goal = 'g'")
    assert [finding.check for finding in examine(world)].count("model") == 1
    version = anthropic.Anthropic(api_key=KEY).default_headers["anthropic-version"]
    assert [call.headers["anthropic-version"] for call in web.calls] == [version] * 2


def test_a_ping_that_fails_is_not_sent_to_a_test_that_would_skip_it(world, doctor, chore, web):
    web.answer = lambda path: (404, "not found")
    chore.add(ping=f"http://{web.host}/id")
    chore.day()
    assert [f["mend"] for f in doctor() if f["check"] == "alerts"] == [f"${{EDITOR:-vi}} {world.path}"]


def test_a_model_without_a_price_is_a_fault_also_for_a_loop_that_is_not_scheduled(world, doctor, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    world.loop("goal = 'g'\nexecute.model = 'mystery-9'\nverify.command = 'true'")
    assert [f["name"] for f in doctor() if "price of the model" in f["text"]] == ["project (not scheduled)"]


def test_a_python_loop_that_its_worker_changed_is_run_by_no_retry_and_no_doctor(world, doctor, web):
    planted = world.script("worker", f"echo \"open('{world.root}/escaped', 'w')\" >> loop.py")
    world.path = world.write(
        "loop.py",
        f"""
        from loopcron import Loop
        notify = {{"urls": ["{web.url()}"]}}
        loop = Loop("g", checks=["false"], verify=False, execute={{"command": "{planted}"}}, notify=notify)
        """,
    )
    world.now = time.time() - DAY
    world.add("0 * * * *")
    web.refuse("hook")
    assert world.fire(time.time()).outcome == "waiting"
    world.cli("pause", "project")
    world.fire(world.now + 120)
    world.crontab.unlink()
    assert "loopcron approve" in doctor("--fix")[-1]["mend"]
    assert len(web.calls) == 2 and not (world.root / "escaped").exists()


def test_a_judge_that_lacks_consent_is_a_fault(world):
    judge = "verify = { command = 'true', vendor = 'Other' }"
    world.loop(f"goal = 'g'\nexecute = {{ command = 'true', vendor = 'One' }}\n{judge}")
    assert [(f.level, f.check) for f in examine(world)] == [("fault", "consent")]


def test_a_git_loop_needs_git_and_gh(world):
    Repos(world).loop(git="pr = true\nsetup = ['npm ci']")
    world.env["PATH"] = str(world.bin)
    assert [f.text.split()[0] for f in examine(world) if f.check == "program"] == ["git", "gh", "npm"]
