import json
import tomllib

import pytest

from loopcron.authoring import project
from loopcron.errors import LoopcronError
from support.api import steps, use
from support.terminal import Terminal

DRAFT = {
    "goal": "No dependency is outdated",
    "checks": ["echo tried $((6 * 7)); test -f fresh"],
    "bar": "No dependency was removed.",
    "how": "Upgrade one at a time.",
    "protect": ["tests/**"],
    "network": True,
    "when": "mondays 7am",
    "until": "forever",
}


def test_the_interview_in_a_terminal(world, sandbox):
    world.write("check.sh", "touch litter; echo 2 widgets are missing; exit 1")
    world.write("tests/data.txt", "")
    with Terminal(world, "craft") as terminal:
        for question, answer in (
            ("What should be true", ""),
            ("What should be true", 'Every "widget" is listed'),
            ("Which command", "7"),
            ("no such number", "1"),
            ("Another?", "no-such-program"),
            ("Another?", ""),
            ("judge see", "None is invented."),
            ("[tests/**]", ""),
            ("network?", "maybe"),
            ("y or n", ""),
            ("Try `sh check.sh`", "y"),
            ("Try `no-such-program`", "y"),
            ("Keep it", "n"),
            ("rounds", "0"),
            ("more than 0", "5"),
            ("dollars", "$0.25"),
            ("When should", "whenever"),
            ("Bad schedule", "weekdays 8am"),
            ("standing chore", "y"),
            ("Write loop.toml?", "y"),
        ):
            assert not world.path.exists()
            terminal.answer(question, answer)
        assert terminal.finish() == 0
    print(terminal.screen)
    for shown in ("2 widgets are missing", "$5.50 in 30 days", "loopcron add 'weekdays 8am' --until forever"):
        assert shown in terminal.screen
    assert tomllib.loads(world.read("loop.toml")) == {
        "goal": 'Every "widget" is listed',
        "checks": ["sh check.sh"],
        "protect": ["tests/**"],
        "verify": {"prompt": "None is invented."},
        "limits": {"rounds": 5, "usd": 0.25},
    }
    assert not world.table and not (world.project / "litter").exists()


@pytest.mark.parametrize(("key", "code"), [("\x03", 130), ("\x04", 1)])
def test_ctrl_c_and_the_end_of_input_write_nothing_even_after_a_trial(world, sandbox, key, code):
    with Terminal(world, "craft") as terminal:
        terminal.answer("What should be true", "a exists\ntest -f a\n\n\n\n\ny")
        terminal.answer("rounds", key, end="")
        assert terminal.finish() == code
    assert "It fails now" in terminal.screen and not list(world.project.iterdir())


def test_a_models_draft_is_validated_and_gets_nothing_without_consent(world, api, sandbox, cli):
    world.write("Makefile", "test:\n\ttrue\n")
    api.worker = steps(use("answer", **DRAFT | {"checks": ["true"]}), use("answer", **DRAFT))
    said = cli("craft", "keep my deps fresh", input="n\nn\ny\n").output
    assert "make test" in api.requests[0].prompt and "cannot fail" in api.requests[1].results[0]
    written = tomllib.loads(world.read("loop.toml"))
    assert written["checks"] == DRAFT["checks"] and "network" not in written["execute"] and "tried 42" not in said
    said = cli("craft", "keep my deps fresh", input="loop\ndeps\ny\ny\ny\n").output
    assert "tried 42" in said and "loop.toml already exists" in said
    assert tomllib.loads(world.read("deps.toml"))["execute"]["network"]
    assert tomllib.loads(world.read("loop.toml")) == written


def test_a_wish_without_a_model_starts_the_interview_and_a_no_writes_nothing(world, cli):
    said = cli("craft", "a.md exists", input="\n" * 9).output
    assert "No model is ready" in said and 'goal = "a.md exists"' in said and "[no-check]" in said
    assert not world.path.exists()


def test_it_never_overwrites(world, cli):
    world.loop("mine")
    with pytest.raises(LoopcronError, match="already exists"):
        cli("craft", "--to", "loop.toml")


def test_only_checks_that_the_project_has_are_proposed(world):
    assert project.checks(world.project) == []
    world.write("package.json", json.dumps({"scripts": {"test": "echo no test specified", "lint": "x", "deploy": "y"}}))
    world.write("pnpm-lock.yaml", "")
    world.write("Makefile", "check := 1\ninstall:\ntest: build\n")
    world.write("pyproject.toml", "[tool.pytest.ini_options]")
    proposed = [task.command for task in project.checks(world.project)]
    assert proposed == ["make test", "pnpm run lint", "python3 -m pytest -q"]


def test_pasted_text_is_an_answer_and_none_means_none(world, cli):
    goal = "Zo\u00eb\u00a0has a \U0001f469\u200d\U0001f527 in a.md"
    answers = [goal, "None", "none", "", "n", "", "0,50", "0.50$", "none", "y"]
    assert "such as 0.50" in cli("craft", input="\r\n".join(answers)).output
    assert tomllib.loads(world.read("loop.toml")) == {"goal": goal, "limits": {"rounds": 3, "usd": 0.5}}
