"""Commands that need a loop's lock or its workspace are run where the loop lives."""

import copy
import sys
from typing import TYPE_CHECKING, Any

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.state.store import store_of
from loopcron.util.text import printable

if TYPE_CHECKING:
    from loopcron.state.remote import RemoteStore


def where_it_lives(command: click.Command) -> click.Command:
    """`command` takes a LOOP. If it asks before it acts, it also has --dry-run and --yes."""
    here = command.callback
    assert here

    def anywhere(**given: Any) -> Any:
        try:
            folder = common.target(given.get("entry") or given["loop"]).folder
        except LoopcronError:
            return here(**given)  # which reports that in its own way
        if given.get("state"):
            return here(**given)
        store = store_of(folder)
        try:
            if remote := store.refresh():
                return _there(command, given, remote)
        except LoopcronError as problem:
            if command.name == "run" and given["as_json"]:
                from loopcron import events

                common.print_json(events.as_json(events.Exit.of(problem.outcome, problem.why)))
            raise
        with store.view() as state:
            if state is not folder:
                common.warn(
                    f"Its entry has ended, so this acts on the files here. `loopcron pull {folder.id}` updates them."
                )
        return here(**given)

    forwarding = copy.copy(command)
    forwarding.callback = anywhere
    return forwarding


def _there(command: click.Command, given: dict[str, Any], store: "RemoteStore") -> int:
    entry = store.entry

    def run(**changes: Any) -> int:
        return store.scheduler.command(entry.id, _arguments(command, given | changes, entry.id), _write)

    if stale := command.name == "run" and store.staleness():
        if not given["entry"]:
            raise LoopcronError(f"This loop runs where it is scheduled, and {stale}")
        common.warn(stale)
    if given.get("force"):
        store.stop()
    _write(f"On {entry.backend}, where it is scheduled. `loopcron pull {entry.id}` brings files back.\n", True)
    if given.get("yes") is False and not (given["dry_run"] or given["as_json"]) and sys.stdin.isatty():
        code = run(dry_run=True)
        if code or not click.confirm("Go on?"):
            return code
        return run(yes=True)
    return run()


def _arguments(command: click.Command, given: dict[str, Any], id: str) -> list[str]:
    """The command line again, with the loop named by its id, since its path differs there."""
    words = [str(command.name), *([id] if given["loop"] or not given.get("entry") else [])]
    for option in command.params:
        value = id if option.name == "entry" and given["entry"] else given.get(str(option.name))
        if isinstance(option, click.Option) and value is not None and value is not False:
            for each in value if option.multiple else [value]:
                words += [option.opts[0]] if option.is_flag else [option.opts[0], str(each)]
    return words


def _write(text: str, error: bool) -> None:
    click.echo(printable(text), nl=False, err=error)
