"""The `report` command: writing the HTML page to a safe place."""

import os
import time
from pathlib import Path

import click

from loopcron.cli import common
from loopcron.cli.history import all_chores, named_chore
from loopcron.errors import LoopcronError
from loopcron.state import home

DEFAULT_FILE = "report.html"


@click.command("report", epilog="Example: loopcron report --open")
@click.argument("loops", nargs=-1, metavar="[LOOP]...")
@click.option("--output", "-o", metavar="FILE", help="Where to write it; - prints it. Default: the state folder.")
@click.option("--days", type=click.IntRange(1, 732), default=30, metavar="DAYS", help="How far back. Default: 30.")
@click.option("--open", "show", is_flag=True, help="Open it in a browser.")
@common.json_option
def report_command(loops: tuple[str, ...], output: str | None, days: int, show: bool, as_json: bool) -> None:
    """Write one HTML page of every chore's outcomes, spend and receipts."""
    from loopcron.report.page import Page
    from loopcron.scheduler import listing

    if output == "-" and (show or as_json):
        raise click.UsageError("-o - prints the page, so it goes with neither --open nor --json.")
    now = time.time()
    path = _destination(output) if output else home.private(home.default()) / DEFAULT_FILE
    chores = list({chore.id: chore for chore in map(named_chore, loops)}.values()) if loops else all_chores()
    page = Page(chores, listing.rows(home.default(), now, ended=True), now, days)
    data = page.html().encode()
    if output == "-":
        click.echo(data)
        return
    _write(path, data)
    if as_json:
        troubled = [card.chore.id for card in page.cards if card.troubled]
        common.print_json({"path": str(path), "chores": len(chores), "troubled": troubled, **page.totals._asdict()})
    else:
        common.say(f"Wrote {path}")
    if show:
        import webbrowser

        if not webbrowser.open(path.as_uri()):
            common.warn("No browser could be started. Open the file yourself.")


def _destination(output: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(output)))
    if path.is_dir():
        path /= DEFAULT_FILE
    if output != "-" and os.path.lexists(path) and not _is_a_report(path):
        raise LoopcronError(f"{path} exists and is not a loopcron report. Choose another name, or delete it first.")
    if not path.parent.is_dir():
        raise LoopcronError(f"There is no folder {path.parent}. Create it, or choose another --output.")
    return path


def _is_a_report(path: Path) -> bool:
    """Or empty, as mktemp leaves it."""
    if path.is_symlink() or not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(1000)
    return not head or b'<meta name="generator" content="loopcron ' in head


def _write(path: Path, data: bytes) -> None:
    """A new file, made 0600 under a name that nobody else can have prepared."""
    import tempfile

    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".loopcron-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
