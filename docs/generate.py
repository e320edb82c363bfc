"""Writes the command reference and the loop file's schema: `make docs`."""

import json
from pathlib import Path

import click

from loopcron import cli
from loopcron.loop import CLIS, Limits

HERE = Path(__file__).parent


def commands() -> str:
    root = click.Context(cli.commands, info_name="loopcron", terminal_width=100, **cli.commands.context_settings)
    parts = [
        "# Commands",
        "This is each command's `--help`. `make docs` writes it from the code. The exit codes are in "
        "[the loop file's page](loop-file.md#how-a-run-goes).",
    ]
    for title, names in cli.SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            parts += _help(cli.commands, name, root)
    return "\n\n".join(parts) + "\n"


def _help(group: click.Group, name: str, parent: click.Context) -> list[str]:
    command = group.get_command(parent, name)
    context = click.Context(command, info_name=name, parent=parent)
    parts = [f"### `{context.command_path}`", f"```text\n{command.get_help(context)}\n```"]
    if isinstance(command, click.Group):
        parts += [part for below in command.list_commands(context) for part in _help(command, below, context)]
    return parts


def table(keys: dict[str, tuple[dict, str]], *required: str) -> dict:
    # Draft 7 ignores whatever stands beside a $ref.
    properties = {
        key: {"description": about, **({"allOf": [shape]} if "$ref" in shape else shape)}
        for key, (shape, about) in keys.items()
    }
    needs = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **needs}


def either(*shapes: dict) -> dict:
    return {"anyOf": list(shapes)}


def listed(*shapes: dict) -> dict:
    return {"type": "array", "items": either(*shapes) if len(shapes) > 1 else shapes[0]}


def choice(*words: str) -> dict:
    return {"type": "string", "enum": list(words)}


def named(name: str) -> dict:
    return {"$ref": f"#/definitions/{name}"}


TEXT, FLAG, WHOLE = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 1}
DOLLARS, RATE = {"type": "number", "exclusiveMinimum": 0}, {"type": "number", "minimum": 0}
TEXTS, PROMPT, COMMAND, DURATION, ROLE = listed(TEXT), *map(named, ("prompt", "command", "duration", "role"))

RUN = {
    "run": (COMMAND, "A shell line or an argument list."),
    "sandbox": (FLAG, "false runs it as you, outside the sandbox."),
    "timeout": (DURATION, "For this command."),
}
ONLINE = {"network": (FLAG, "Whether it may use the network.")}
MEMBER = {
    "agent": (choice("anthropic", *CLIS), "The built-in agent, Claude Code or Codex."),
    "command": (COMMAND, "Your own program, in place of an agent. It gets the prompt on stdin."),
    "model": (TEXT, "The model's name."),
    "effort": (choice("low", "medium", "high", "xhigh", "max"), "How hard the model thinks."),
    "permissions": (
        choice("read", "auto", "bypass"),
        "read throws its writes away, auto keeps those in the workspace, and bypass is no sandbox.",
    ),
    **ONLINE,
    "web": (
        either(FLAG, table({"allow": (TEXTS, "Only these domains."), "block": (TEXTS, "All but these domains.")})),
        "Web search and fetch.",
    ),
    "base_url": (TEXT, "Another server, such as a local model's."),
    "api_key_env": (TEXT, "The variable that holds that server's key."),
    "price": (
        table({"input": (RATE, "For what it reads."), "output": (RATE, "For what it writes.")}, "input", "output"),
        "Dollars per million tokens, in place of the known price.",
    ),
    "name": (TEXT, "What output and history call it."),
    "vendor": (TEXT, "Who receives what it is shown."),
    "consent": (FLAG, "true agrees in advance to send it the work."),
    "ask": (FLAG, "Lets the built-in worker ask a person."),
}
CHECK = {
    **RUN,
    **ONLINE,
    "expect": (choice("zero", "nonzero", "any"), "The exit status that passes."),
    "contains": (TEXT, "Text that its output must hold."),
}
STAGE = {
    "checks": (listed(COMMAND, named("check")), "Commands, rubrics for a judge, and questions for a person."),
    "execute": (either(PROMPT, ROLE), "The worker: its prompt, or a table."),
    "verify": (
        either(FLAG, PROMPT, ROLE, listed(TEXT, ROLE)),
        "The judge: its bar, a table, a list for a council, or false to let the checks decide.",
    ),
    "agree": (choice("all", "majority"), "How many of a council must pass the work."),
    "reviewers": (listed(TEXT, ROLE), "Agents that give the worker notes, and no verdict."),
    "revisions": ({"type": "integer", "minimum": 0}, "The rounds that a stage may use after its first."),
}
LIMITS = {
    "rounds": (WHOLE | {"default": Limits().rounds}, "For one attempt."),
    "usd": (DOLLARS | {"default": Limits().usd}, "For one attempt, and for any one run."),
    "usd_per_day": (DOLLARS, "For any 24 hours. By default, five times usd."),
    "timeout": (DURATION, "For one round, one judge, or one check that has no timeout of its own."),
    "steps": (WHOLE | {"default": Limits().steps}, "Model calls in one round."),
    "tokens": (WHOLE, "For one attempt."),
    "time": (DURATION, "For one attempt."),
}
NOTIFY = {
    "urls": (TEXTS, "Apprise addresses, or variables such as $ALERT_URL."),
    "deliver": (TEXT, "A file to send when the goal is met. {date} is filled in."),
    "ping": (TEXT, "An address that speaks healthchecks.io's protocol."),
}
GIT = {
    "branch": (TEXT, "The loop's own branch."),
    "base": (TEXT, "What the branch starts from, and is kept up to date with."),
    "remote": (either(TEXT, {"const": False}), "false: no network at all."),
    "setup": (listed(COMMAND, table(RUN, "run")), "Commands that prepare the worktree."),
    "push": (FLAG, "Push the branch."),
    "pr": (FLAG, "Push it, and keep one pull request up to date through gh."),
}
SOURCE = {"file": (TEXT, "A file, a folder or a glob."), **RUN, **ONLINE, "verify": (FLAG, "Show it to judges too.")}
SERVER = {
    "command": (COMMAND, "The program to start."),
    "env": (TEXTS, "Names of variables for that program."),
    "url": (TEXT, "The address of a server that is already running."),
    "headers": ({"type": "object", "additionalProperties": TEXT}, "For that address. $NAME is filled in."),
    "execute": (TEXTS, "The tools that workers may call. By default, all."),
    "verify": (TEXTS, "The tools that judges may call. By default, none."),
    "timeout": (DURATION, "For starting, and for each call."),
}
KNOWLEDGE = {"folder": (TEXT, "Where the base is."), "domain": (TEXT, "This loop's folder under domains/.")}
IMAGE = {"apt": (TEXTS, "Debian packages."), "pip": (TEXTS, "Python packages.")}
OWN = {"name": (TEXT, "The stage's name."), "goal": (PROMPT, "What should be true after this stage.")}
TOP = {
    "goal": (PROMPT, "What should be true."),
    **STAGE,
    "stages": (listed(TEXT, table(OWN | STAGE)), "Steps, each with its own worker and gate."),
    "workspace": (TEXT, "The folder to work in."),
    "protect": (TEXTS, "Globs that the worker may not change or add to."),
    "redact": (TEXTS, "Globs that agents may not read."),
    "env": (TEXTS, "Names of variables that tools and checks receive."),
    "readable": (TEXTS, "Paths that the sandbox shows."),
    "writable": (TEXTS, "Paths that the sandbox lets the worker change."),
    "on_impossible": (choice("stop", "pause"), "pause holds the loop until `loopcron resume`."),
    "limits": (table(LIMITS), "Rounds, dollars and time."),
    "notify": (table(NOTIFY), "Where alerts and results go."),
    "git": (table(GIT, "branch"), "Work on a branch, in a worktree of the loop's own."),
    "context": (listed(TEXT, table(SOURCE)), "Files and command output that the prompt starts with."),
    "mcp": ({"type": "object", "additionalProperties": table(SERVER)}, "MCP servers, by name."),
    "knowledge": (either(TEXT, table(KNOWLEDGE)), "A Markdown knowledge base that loops share."),
    "modal": (table(IMAGE), "What to install where the loop runs on Modal."),
}
DEFINITIONS = {
    "prompt": either(TEXT, table({"file": (TEXT, "A file that holds the text.")}, "file")),
    "command": either(TEXT, TEXTS | {"minItems": 1}),
    "duration": TEXT | {"pattern": r"^\s*([0-9]+(\.[0-9]+)?\s*[A-Za-z]+\s*)+$", "examples": ["90s", "5m", "1h 30m"]},
    "role": table({"prompt": (PROMPT, "How to work, or the judge's bar."), **MEMBER}),
    "check": either(
        table(CHECK, "run"),
        table({"judge": (PROMPT, "A rubric for a model to judge."), **MEMBER}, "judge"),
        table({"person": (PROMPT, "A question for a person.")}, "person"),
    ),
}


def schema() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A loopcron loop file"}
    return json.dumps(head | table(TOP, "goal") | {"definitions": DEFINITIONS}, indent=1) + "\n"


FILES = {"docs/commands.md": commands, "src/loopcron/config/loop.schema.json": schema}

if __name__ == "__main__":
    for name, make in FILES.items():
        (HERE.parent / name).write_text(make(), encoding="utf-8", newline="\n")
