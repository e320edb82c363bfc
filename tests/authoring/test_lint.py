import json
import re
from pathlib import Path

import pytest

from loopcron import config
from loopcron.authoring import lint
from loopcron.authoring.lint.places import Places
from loopcron.authoring.lint.shell import fixed_result
from loopcron.config import starter
from loopcron.errors import LoopcronError
from loopcron.loop import Check
from support import ROOT

GOAL = 'goal = "a.md lists every user"\n'
SOUND = GOAL + 'checks = ["test -s a.md"]\n'
TOKEN = "ghp_" + "a1B2" * 9
STAGES = GOAL + '{}\n[[stages]]\ngoal = "b.md exists"\nchecks = ["test -s b"]\nverify = false\n[[stages]]\n{}'
EXAMPLES = ROOT / "examples"


def lint_text(text, path, schedule=None):
    return lint.findings(config.parse(text, path), text, schedule)


def found(world, text, schedule=None):
    return [(each.code, each.level, each.line) for each in lint_text(text, world.path, schedule)]


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        (f"# About\n{GOAL}", "no-check", 2),
        (GOAL + 'checks = [\n  { judge = "Each is there" },\n  "test -s a",\n  ["true"],\n]', "cannot-fail", 5),
        (GOAL + 'checks = ["test \u2013s a.md"]', "typography", 2),
        (GOAL + 'checks = ["test\u00a0-s a.md"]', "typography", 2),
        (GOAL + 'checks = ["false"]', "unreachable", 2),
        (SOUND + '[verify]\n\nmodel = "claude-sonnet-5-6"', "same-judge", 5),
        (SOUND + '[execute]\nmodel = "claude-haiku-5-5"', "same-judge", 4),
        (SOUND + '[[verify]]\nprompt = "No user is left out"\n[[verify]]\nprompt = "It looks good"', "vague-bar", 6),
        (SOUND + '[execute]\nnetwork = true\npermissions = "bypass"', "bypass", 5),
        (SOUND + f'execute = """\nLog in with\n{TOKEN}"""', "secret", 5),
        (GOAL + 'checks = ["deploy --api-key 9f8e7d6c5b4a"]', "secret", 2),
        (SOUND + '[notify]\nurls = ["mailto://me:hunter22@example.com"]', "secret", 4),
        (SOUND + 'execute = """\nWork on\n{{project}}"""', "placeholder", 5),
        (SOUND + 'execute = "Open <your repository>"', "placeholder", 3),
        (SOUND + "limits = { usd = 5, usd_per_day = 2 }", "limits", 3),
        (STAGES.format('verify = "Each is there"', 'checks = ["test -s a"]\nverify = false'), "unreachable", 2),
        (STAGES.format("limits.rounds = 1", 'checks = ["test -s a"]'), "unreachable", 2),
        (STAGES.format("", 'checks = ["make x | tail"]'), "cannot-fail", 8),
    ],
)
def test_each_fault_is_found_alone_and_at_its_line(world, text, code, line):
    assert found(world, text) == [(code, "warning", line)]
    assert TOKEN not in str(lint_text(text, world.path))


@pytest.mark.parametrize(
    "text",
    [
        SOUND,
        *map(starter.template, ("anthropic", "claude", "codex")),
        SOUND + '[execute]\ncommand = "./agent"',
        SOUND + '[[verify]]\nmodel = "claude-sonnet-5-6"\n[[verify]]\nagent = "codex"',
        SOUND + 'verify = "Every page has a good title"',
        SOUND + "execute = 'Remove each TODO, see [the guide](x), wrap it in <div>, and use ${{ matrix.os }}.'",
        GOAL + "checks = [\"docker inspect -f '{{.Id}}' x\", 'curl -H \"Authorization: Bearer $TOKEN_2\" x']",
        SOUND + '[execute]\napi_key_env = "TEAM2_API_KEY"\nprompt = "max_tokens = 4096, the key is utf8-encoded"',
        GOAL + "# lint: ignore no-check",
        GOAL + "checks = [\"grep 'a \u2014 \u201cb\u201d' a.md\"]",
    ],
)
def test_sound_loops_raise_no_alarm(world, text):
    assert found(world, text) == []


@pytest.mark.parametrize(
    "path", [path for path in EXAMPLES.glob("*/*.toml") if re.search("^goal", path.read_text(), re.M)], ids=str
)
def test_the_examples_lint_clean(path):
    assert lint.findings(config.load(path)) == [] and "lint: ignore" not in path.read_text()


@pytest.mark.parametrize(
    ("line", "result"),
    [
        *(
            (line, True)
            for line in ("true", "x || exit 0", "pytest || true", "pytest; echo done", "pytest 2>&1 | tee log")
        ),
        *((line, True) for line in ("exit 0; pytest", "sh -c 'pytest || :'", "git diff", "pytest &", "test -d .")),
        *((line, False) for line in ("false", "pytest; exit 1", "pytest && false")),
        *((line, None) for line in ("pytest && echo ok", "set -e; pytest; echo ok", "pytest || exit 1; echo ok")),
        *((line, None) for line in ("pytest | grep ok", "git diff --quiet", "grep 'a || true' x", "ls a", "echo '")),
        *((line, None) for line in ("if x; then exit 1; fi; true", 'test -z "$(x || true)"', "x || (echo no; exit 1)")),
        *((line, None) for line in ("test -f a && exit 0; exit 1", "x; exit $?", "x || { echo no; false; }")),
    ],
)
def test_what_a_shell_line_must_do(line, result):
    assert fixed_result(Check(line)) is result


def test_expectations_change_what_can_fail():
    assert fixed_result(Check("pytest || true", contains="passed")) is None
    assert fixed_result(Check("pytest", expect="any")) is True
    assert fixed_result(Check("false", expect="nonzero")) is True


def test_tests_that_the_worker_may_edit(world):
    text = 'goal = "The tests pass"\nchecks = ["python -m pytest"]\n'
    assert found(world, text) == [("tests-editable", "advice", 2)]
    world.write("pkg/tests/test_a.py", "")
    (finding,) = lint_text(text + 'protect = ["README.md"]', world.path)
    assert finding.level == "warning" and finding.fix.endswith('["pkg/tests/**"]')
    assert not found(world, text + 'protect = ["pkg/tests/**"]')
    assert not found(world, text.replace("The tests pass", "Coverage is over 90%"))


def test_limits_against_the_schedule(world, cli):
    assert found(world, SOUND, "daily 8am") == []
    assert found(world, SOUND, "@hourly") == []
    assert found(world, SOUND.replace("a.md", "$LOOPCRON_DUE.md"), "@hourly") == [("limits", "advice", 1)]
    assert {level for _, level, _ in found(world, SOUND, "every 1m")} == {"advice"}
    world.loop(SOUND + 'verify = false\n[execute]\ncommand = "true"\n[limits]\ntimeout = "1h"')
    assert "Nothing found" in cli("lint").output
    world.add("every 15m")
    assert "loop.toml:7: warning [limits]" in cli("lint").output


def test_prompt_files_and_other_formats_have_places_too(world):
    prompt = world.write("how.md", f"Hello.\nUse [PROJECT NAME].\ntoken: {TOKEN}\n")
    places = [(f.code, f.file, f.line) for f in lint_text(SOUND + 'execute.file = "how.md"', world.path)]
    assert places == [("placeholder", str(prompt), 2), ("secret", str(prompt), 3)]
    python = world.write("loop.py", 'from loopcron import Loop\nloop = Loop("a.md exists",\n  checks=["echo hi"])')
    assert [(each.code, each.line) for each in lint.findings(config.load(python))] == [("cannot-fail", 3)]


def test_a_spec_with_members_and_checks_that_no_gate_names(world):
    gate = {"verdict_policy": "revise_until_clean", "verdict_source": "critic", "max_revisions": 1}
    spec = {
        "version": 1,
        "goal": {"statement": "Lay out a bed."},
        "host": {"cli": "sh", "invoke": ["host"]},
        "criteria_by_id": {name: {"type": "judge", "rubric": "No row is bare."} for name in ("rows", "spare")},
        "council_by_id": {name: {"role": "judge", "invoke": [name]} for name in ("critic", "idle")},
        "gates": {f"{s}_gate": {**gate, "members": ["critic"], "criteria": ["rows"]} for s in ("plan", "delivery")},
        "loop_control": {"max_iterations": 1},
        "workspace": {"dir": "./out"},
    }
    path = world.write("loop.resolved.json", json.dumps(spec, indent=1))
    lines = [
        path.read_text().split("\n")[each.line - 1]
        for each in lint.findings(config.load(path))
        if each.code == "unreachable"
    ]
    assert [line.split('"')[1] for line in lines] == ["spare", "idle"]


def test_places_are_not_fooled_by_strings_and_comments():
    text = (
        'a = """\n[b]\nc = \\""""" # [d]\n"e.f" . g = [ # ,\n \'\'\'x\n\'\'\', {h = []},\n]\n[[b]]\n[[b]]\n[[b.c]]\nd=1'
    )
    places = Places(Path("a.toml"), text)
    assert [places.line(key) for key in (("e.f", "g", 1, "h"), ("b", 1), ("b", 1, "c", 0, "d"))] == [6, 9, 11]


def test_a_changed_source_is_noticed(world, cli):
    world.write("LOOPS.md", "## Tidy\n\nPrompt:\n> List every user in a.md.\n")
    cli("init", "--from", "tidy", input="\n" * 9)
    assert "[source]" not in cli("lint").output
    world.write("LOOPS.md", world.read("LOOPS.md").replace("a.md", "b.md"))
    assert "advice [source]" in cli("lint").output


def test_strict_and_json(world, cli):
    world.loop(GOAL)
    cli("lint")
    (finding,) = json.loads(cli("lint", "--strict", "--json", code=1).stdout)["findings"]
    assert (finding["code"], finding["file"], finding["line"]) == ("no-check", str(world.path), 1) and finding["mend"]
    world.loop(SOUND)
    cli("lint", "--strict")


def test_add_warns_and_gives_no_advice(world, api, cli):
    said = cli("add", "every 5m", "--until", "forever", "--goal", "a.md exists", "--check", "true", "--dry-run").stderr
    assert "loop.toml:2: The check `true` cannot fail" in said and "[limits]" not in said


def test_a_large_file_is_refused(world, cli):
    world.loop(SOUND + "#" * 1_000_000)
    for command in ("lint", "show"):
        with pytest.raises(LoopcronError, match="larger than 1,000,000 bytes"):
            cli(command)


@pytest.mark.parametrize("word", ["sk-", "a1", "eyJ-"])
def test_one_huge_word_does_not_hang_it(world, word):
    world.loop(f'{GOAL}checks = ["{word * 200_000}"]')
    assert "Nothing found" in world.cli("lint").stdout


def test_runs_import_nothing_of_design(world):
    world.chore("touch done")
    entry = world.add("* * * * *")
    for arguments in (["run"], ["status"], entry.command[4:]):
        imported = world.cli(*arguments, env={"PYTHONVERBOSE": "1"}).stderr
        assert "import 'loopcron.state" in imported and "import 'loopcron.authoring" not in imported
