"""A secret that `lint` would report in a loop's own text is never shown, sent or stored."""

import hashlib
import json
import subprocess
import sys
import time

import pytest

from loopcron import config
from loopcron.redact import shapes
from loopcron.redact.redactor import Redactor
from support.inbox import Web

FORMS = (  # {} is the secret part
    *("sk-{}", "sk_live_{}", "rk_test_{}", "AIza{}abc", "hf_{}", "ghp_{}", "gho_{}", "ghu_{}", "ghs_{}", "ghr_{}"),
    *("github_pat_{}", "glpat-{}", "xoxb-{}", "npm_{}", "pypi-AgE{}", "eyJ0123456789.eyJ0123456789.{}"),
    *("AKIA{:.16}", "ASIA{:.16}", "-----BEGIN RSA PRIVATE KEY----- {} -----END RSA PRIVATE KEY-----"),
    *("db://me:{:.12}@db", "db://me:{:.5}@db", "Bearer {}", "Basic {}"),
    *("hooks.slack.com/services/{}", "discord.com/api/webhooks/{}", "discordapp.com/api/webhooks/{}"),
    *(
        "tgram://{}",
        "slack://{}",
        "discord://{}",
        "pover://{}",
        "pbul://{}",
        "msteams://{}",
        "sk_test_{}",
        "rk_live_{}",
    ),
    *("api_key = {:.12}", "password: {:.8}", "--token {}", "the secret is {}."),
)
VALUES = {form: f"Z7Q{hashlib.sha256(form.encode()).hexdigest().upper()[:29]}" for form in FORMS}
WRITTEN = {form: form.format(value) for form, value in VALUES.items()}
ALL = " and ".join(WRITTEN.values())
PLACES = ("goal", "goal file", "prompt file", "stage goal", "judge", "question", "check", "charter")


def leaked(text):
    """Even the start of a value counts, since a line may be cut within one."""
    return [form for form, value in VALUES.items() if value[:5] in text]


def stored(world):
    """Apart from undo's copies of the user's own files."""
    files = [path for path in world.state.rglob("*") if path.is_file() and "undo" not in path.parts]
    return {str(path.relative_to(world.state)): path.read_text(errors="replace") for path in files}


def write_loop(world, place, secret, top=""):
    """Its programs print their prompts and the loop's files. It ends waiting for a person."""
    text = dict.fromkeys(PLACES, "It is done") | {place: f"Use {secret}"}
    world.write("goal.md", text["goal file"])
    world.write("prompt.md", text["prompt file"])
    world.write("knowledge/domains/project/README.md", f"# Project\n\n## Charter\n\n{text['charter']}\n")
    sources = "loop.toml goal.md prompt.md knowledge/domains/project/README.md"
    world.script("work", f"tee -a ../prompts; cat {sources}; touch done")
    verdict = f'{{"ok": true, "reason": "%s"}}\' "$(grep -h Use {sources} | tr -d \'"\\n\')"'
    world.script("judge", f"cat >> ../prompts; printf '{verdict}")
    goal = '{ file = "goal.md" }' if place == "goal file" else json.dumps(text["goal"])
    return world.loop(
        f"""
        goal = {goal}
        knowledge = "knowledge"
        execute = {{ command = "./work", prompt = {{ file = "prompt.md" }} }}
        verify = {{ command = "./judge", prompt = "{text["judge"]}" }}
        {top}
        [[stages]]
        goal = "{text["stage goal"]}"
        checks = ["echo {text["check"]} ; cat {sources}; test -f done", {{ person = "{text["question"]}" }}]
        """
    )


def write_spec(world, secret, notify):
    world.write(".gitignore", "out/")
    printing = ["sh", "-c", "cat >> ../prompts; cat loop.json"]
    gate = {"verdict_policy": "revise_until_clean", "verdict_source": "critic", "criteria": ["probe", "rows", "ask"]}
    spec = {
        "version": 1,
        "goal": {"statement": f"Use {secret}", "context_sources": [{"cmd": ["echo", secret]}]},
        "host": {"invoke": printing},
        "criteria_by_id": {
            "probe": {"type": "programmatic", "check": ["echo", secret], "expect": "exit_zero"},
            "rows": {"type": "judge", "rubric": secret},
            "ask": {"type": "human", "prompt": secret},
        },
        "council_by_id": {"critic": {"role": "judge", "local": True, "invoke": printing}},
        "gates": {"plan_gate": gate, "delivery_gate": gate},
        "loop_control": {"max_iterations": 1},
        "workspace": {"dir": "out"},
        "loopcron": {"notify": {"urls": [notify]}},
    }
    return world.write("loop.json", json.dumps(spec))


@pytest.fixture
def web():
    web = Web()
    yield web
    web.close()


def test_these_tests_have_every_shape_that_lint_knows():
    assert [form for form, text in WRITTEN.items() if not shapes.secret_in(text)] == []
    assert [start for _, starts, _ in shapes._SHAPES for start in starts if start not in ALL] == []


@pytest.mark.parametrize("place", PLACES)
def test_each_shape_is_learned_from_each_place(world, place):
    for form, secret in WRITTEN.items():
        redact = Redactor.for_loop(config.load(write_loop(world, place, secret)), {})
        assert leaked(redact(f"<{secret}>")) == [], form


@pytest.mark.parametrize("place", [*PLACES, "looper spec"])
def test_no_command_shows_sends_or_stores_one(world, web, place):
    if place == "looper spec":
        path = write_spec(world, ALL, web.url())
    else:
        path = write_loop(world, place, ALL, f'notify.urls = ["{web.url()}"]')
    seen = {}

    def run(line, *more):
        result = world.cli(*line.split(), *more, code=None)
        assert result.returncode != 2 and "usage:" not in result.stderr, result.stderr
        seen[f"{len(seen)}: {line}"] = result.stdout + result.stderr
        seen.update({f"{len(seen)}: {name}": text for name, text in stored(world).items() if leaked(text)})
        return result.returncode

    assert run("add @hourly --until forever", path) == 0
    assert world.fire(time.time() + 3600, path).outcome == "waiting" and web.messages()
    seen["firing"] = repr([world.events, web.messages()])
    for line in ("status", "status --json", "history", "history --json", "show", "show --json", "doctor"):
        run(line, path)
    for line in ("list", "list --json", "report -o -"):
        run(line)
    for line in ("approve --reject No.", "run", "approve --json", "run --json --fresh"):
        run(line, path)
    seen["prompts"] = world.read("../prompts")
    assert "[secret:" in seen["prompts"]
    assert {where: found for where, text in seen.items() if (found := leaked(text))} == {}


def test_approve_shows_none_that_the_worker_copied_into_a_file(world):
    write_loop(world, "goal", ALL)
    world.script("work", "cp loop.toml done")
    assert world.run().outcome == "waiting"
    assert leaked(world.cli("approve", "--dry-run").stdout) == []


@pytest.mark.parametrize(
    "mistake",
    [
        'goal = ["{}"]',
        'goal = "g"\nchecks = "{}"',
        'goal = "g"\n"{}" = 1',
        'goal = "g"\non_impossible = "{}"',
        'goal = "g"\nlimits.timeout = "{}"',
        'goal = {{ file = "{}" }}',
    ],
)
def test_an_error_about_the_loop_file_holds_none(world, web, mistake):
    world.chore("touch done", top=f'notify.urls = ["{web.url()}"]')
    world.add("@hourly")
    world.loop(mistake.format(WRITTEN["ghp_{}"]))
    assert world.fire(time.time() + 3600).outcome == "error"
    seen = {line: world.cli(line, code=None) for line in ("run", "status", "doctor")}
    seen |= {"firing": (world.events, web.messages()), **stored(world)}
    assert [where for where, text in seen.items() if leaked(str(text).upper())] == []


def test_a_syntax_error_does_not_quote_its_line(world):
    world.loop(f'goal = "{ALL}')
    assert leaked(world.cli("run", code=1).stderr) == []


def test_a_loop_without_secrets_compiles_no_pattern_for_them(world):
    world.chore("python3 fix.py --jobs 4", "python3 -m pytest -k 'a or b' && curl https://example.com/v1")
    program = f"""if True:
        import pathlib, re
        from loopcron import config
        from loopcron.redact import redactor, shapes
        loop = config.load(pathlib.Path({str(world.path)!r}))
        compiled, compile = set(), re._compile
        re._compile = lambda pattern, flags: compiled.add(pattern) or compile(pattern, flags)
        redactor.Redactor.for_loop(loop, {{"HOME": "/home/me"}})(loop.goal)
        assert compiled == {{shapes._SECRET_NAME}}, compiled
        """
    subprocess.run([sys.executable, "-c", program], check=True)
