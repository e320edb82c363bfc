"""Installs authoring/skill.md, which teaches interactive agents this command line."""

import os
from pathlib import Path

import click

from loopcron import authoring
from loopcron.cli import common
from loopcron.state import files

_AGENTS = ("claude", "codex", "cursor")
_WORDS = {"written": "Wrote", "current": "Up to date:", "differs": "Left as it is, since it differs:"}


@click.group("skill", epilog="Example: loopcron skill install")
def skill_command() -> None:
    """Teach Claude Code, Codex and Cursor to design and schedule loops."""


@skill_command.command("install", epilog="Example: loopcron skill install --agent claude --project")
@click.option("--agent", "agents", multiple=True, type=click.Choice(_AGENTS), help="Default: all three.")
@click.option("--project", is_flag=True, help="For this folder's project, and not for all of yours.")
@click.option("--force", is_flag=True, help="Replace a copy that differs.")
@common.json_option
def install_command(agents: tuple[str, ...], project: bool, force: bool, as_json: bool) -> int:
    """Put a short skill where the agents look for one."""
    places: dict[Path, list[str]] = {}
    for agent in agents or _AGENTS:
        places.setdefault(_skill_file(agent, project), []).append(agent)
    states = {path: _install(path, force) for path in places}
    if as_json:
        common.print_json([{"path": str(path), "agents": places[path], "state": states[path]} for path in places])
    else:
        for path, state in states.items():
            common.say(f"{_WORDS[state]} {path} ({', '.join(places[path])})")
        common.say("--force replaces it." if "differs" in states.values() else "An agent sees it in its next session.")
    return int("differs" in states.values())


def _skill_file(agent: str, project: bool) -> Path:
    """Codex and Cursor both read `.agents/skills`, in a project and in the home folder."""
    top = Path.cwd() if project else Path.home()
    folder = top / (".claude" if agent == "claude" else ".agents")
    if agent == "claude" and not project:
        folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or folder)
    return folder / "skills" / "loopcron" / "SKILL.md"


def _install(path: Path, force: bool) -> str:
    """Returns a key of _WORDS."""
    text = Path(authoring.__file__).with_name("skill.md").read_bytes()
    if path.is_file() and path.read_bytes() == text:
        return "current"
    if os.path.lexists(path) and not force:
        return "differs"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, text, mode=0o666)
    return "written"
