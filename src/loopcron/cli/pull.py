"""The `pull` command: bringing a remote loop's results to this machine."""

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.loop import locate
from loopcron.state import entries
from loopcron.state.store import store_of
from loopcron.util.stop import Stop
from loopcron.util.text import count


@click.command("pull", epilog="Example: loopcron pull brief")
@click.argument("entry", metavar="[ID]", required=False)
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@common.json_option
def pull_command(entry: str | None, dry_run: bool, as_json: bool) -> None:
    """Bring results back from Modal. Your own edits are left alone."""
    from loopcron import config
    from loopcron.state import lock

    found = common.known(entry)
    scheduler = store_of(found.folder).results()
    if scheduler is None:
        raise LoopcronError(f"{found.name} has never been on Modal, so its results are here already.")
    loop = config.load(found.path or locate(entry))
    with lock.own(found.folder, Stop()), entries.editing(found.folder):
        pulled = scheduler.pull(found.folder, loop, dry_run=dry_run)
    if as_json:
        common.print_json({"id": found.folder.id, "dry_run": dry_run, "files": [p._asdict() for p in pulled]})
        return
    changed = sum(each.why is None for each in pulled)
    head = f"{'Would change' if dry_run else 'Changed'} {count(changed, 'file')} in {loop.workspace}"
    common.say(f"{head}:" if pulled else "There is nothing new.")
    for each in pulled:
        common.field(each.change, each.path + (f" ({each.why})" if each.why else ""))
