"""The `env` command: the variables that entries keep."""

import os
import re
import sys
from pathlib import Path

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import entries, home
from loopcron.state.home import StateDir
from loopcron.util.text import some


@click.command("env", epilog="Example: loopcron env set ANTHROPIC_API_KEY")
@click.argument("action", type=click.Choice(["list", "set", "unset"]), default="list")
@click.argument("name", required=False)
@click.option("--entry", metavar="ID", help="Only this entry.")
@common.json_option
def env_command(action: str, name: str | None, entry: str | None, as_json: bool) -> None:
    """List, set or unset the variables that entries keep.

    Values are never shown. `set NAME` changes every entry that keeps or needs NAME. It takes the value from a pipe, or
    else from this shell's variable of that name, or else asks for it.
    """
    from loopcron.scheduler import variables

    folders = [common.target(entry).folder] if entry else StateDir.all(home.default())
    live = {folder: entries.live(folder) for folder in folders}
    paths = {folder: Path(record.loop) for folder, record in live.items() if record}
    paths = dict(sorted(paths.items(), key=lambda each: name_of(each[1])))
    if entry and not paths:
        raise LoopcronError(f"{entry} has no entry. `loopcron list` shows the entries.")
    if action != "list":
        name, equals, given = (name or "").partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise LoopcronError(f"Name the variable: loopcron env {action} ANTHROPIC_API_KEY")
        paths = {folder: path for folder, path in paths.items() if entry or variables.uses(folder, path, name)}
        if not paths:
            raise LoopcronError(f"No entry keeps or needs {name}. To give it to one anyway, add --entry ID.")
        if action == "set" and not equals:
            given = _value(name)
        variables.change(list(paths), name, given if action == "set" else None)
    kept = {folder: sorted(entries.variables(folder) or ()) for folder in paths}
    if as_json:
        common.print_json([{"id": f.id, "loop": str(paths[f]), "variables": names} for f, names in kept.items()])
    elif action != "list":
        common.say(f"{action.capitalize()} {name} for {some(map(name_of, paths.values()))}, from the next firing on.")
        common.say(f"To try it now, which may spend: loopcron run --entry {next(iter(paths)).id} --now")
    else:
        common.say("\n".join(f"{name_of(paths[f])} ({f.id}): {', '.join(kept[f])}" for f in kept) or "No entries.")


def _value(name: str) -> str:
    terminal = sys.stdin is not None and sys.stdin.isatty()
    piped = "" if terminal or sys.stdin is None else sys.stdin.read(1_000_000).strip()
    value = piped or os.environ.get(name) or (terminal and click.prompt(name, hide_input=True, err=True))
    if not value or "\0" in value:
        raise LoopcronError(f"There is no value for {name}. Export it, or pipe it in.")
    return str(value)
