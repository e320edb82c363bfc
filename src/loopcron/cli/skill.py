"""skill install."""

import os
from pathlib import Path

import click

from loopcron.authoring import skill
from loopcron.cli import common

_WORDS = {"written": "Wrote", "current": "Up to date:", "differs": "Left as it is, since it differs:"}


@click.group("skill", epilog="Example: loopcron skill install")
def skill_command() -> None:
    """Teach Claude Code, Codex and Cursor to design and schedule loops."""


@skill_command.command("install", epilog="Example: loopcron skill install --agent claude --project")
@click.option("--agent", "agents", multiple=True, type=click.Choice(skill.AGENTS), help="Default: all three.")
@click.option("--project", is_flag=True, help="For this folder's project, and not for all of yours.")
@click.option("--force", is_flag=True, help="Replace a copy that differs.")
@common.json_option
def install_command(agents: tuple[str, ...], project: bool, force: bool, as_json: bool) -> int:
    """Put a short skill where the agents look for one."""
    places: dict[Path, list[str]] = {}
    for agent in agents or skill.AGENTS:
        places.setdefault(skill.place(agent, Path.cwd() if project else None, os.environ), []).append(agent)
    states = {path: skill.install(path, force=force) for path in places}
    if as_json:
        common.print_json([{"path": str(path), "agents": places[path], "state": states[path]} for path in places])
    else:
        for path, state in states.items():
            common.say(f"{_WORDS[state]} {path} ({', '.join(places[path])})")
        common.say("--force replaces it." if "differs" in states.values() else "An agent sees it in its next session.")
    return int("differs" in states.values())
