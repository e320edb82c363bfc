"""The `list` command: a table of the entries, fitted to the terminal."""

import time
from collections import Counter
from typing import TYPE_CHECKING

import click

from loopcron.cli import common
from loopcron.state import home
from loopcron.util.text import dollars, one_line
from loopcron.util.times import DAY, duration, local, zone_named

if TYPE_CHECKING:
    from loopcron.scheduler.listing import EntryRow

_HEAD = ("ID", "NAME", "SCHEDULE", "NEXT", "LAST", "24H", "STATE")


@click.command("list", epilog="Example: loopcron list --all")
@click.option("--all", "ended", is_flag=True, help="Show ended entries too, and why they ended.")
@click.option("--backend", metavar="NAME", help="Only this scheduler's. Modal is asked for strays only if it is named.")
@common.json_option
def list_command(ended: bool, backend: str | None, as_json: bool) -> None:
    """Show every entry and how it is doing."""
    from loopcron.scheduler import listing

    now = time.time()
    every = listing.rows(home.default(), now, ended=True, only=backend)
    rows = [row for row in every if ended or row.state != "ended"]
    if as_json:
        common.print_json([row.as_json(now) for row in rows])
    elif rows:
        common.say(_table([_cells(row, now) for row in rows]))
        _show_details(rows)
    elif every:
        common.say(f"No live entries. `loopcron list --all` shows the {len(every)} that ended.")
    else:
        common.say('No entries. Add one: loopcron add "daily 08:00" --until forever')


def _show_details(rows: list["EntryRow"]) -> None:
    names = Counter(row.name for row in rows)
    details = []
    for row in rows:
        label = row.name if names[row.name] == 1 else f"{row.name} ({row.id})"
        details += [f"{label}: {text}" for text in dict.fromkeys((row.detail, row.unsent)) if text]
    if details:
        common.say("\n" + "\n".join(common.wrapped(text, 2).replace("\n", "\n  ") for text in details))


def _cells(row: "EntryRow", now: float) -> tuple[str, ...]:
    entry = row.entry
    state = row.snapshot
    following = outcome = spend = "-"
    if entry and row.next:
        layout = "%a %H:%M" if row.next - now < 6 * DAY else "%Y-%m-%d"
        following = local(row.next, zone_named(entry.timezone)).strftime(layout)
    if state and state.last:
        outcome = f"{state.last.outcome} {duration(max(now - state.last.ended, 1)).split()[0]}"
    if state and state.attempt.unmetered:
        spend = "?"
    elif usd := state and state.usd_today(now):
        spend = dollars(usd)
    return row.id, row.name, entry.schedule if entry else "-", following, outcome, spend, row.state


def _table(rows: list[tuple[str, ...]]) -> str:
    """To fit the terminal, ids are shortened first, and then the longer of the names and the schedules."""
    table = [_HEAD, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    room = common.columns() - 2 * (len(widths) - 1)
    if sum(widths) > room:
        widths[0] = 6  # a prefix of the id serves wherever the id does
        table = [(cells[0][:6], *cells[1:]) for cells in table]
    while sum(widths) > room:
        widths[1 if widths[1] > widths[2] else 2] -= 1
    fitted = ([one_line(cell, width).ljust(width) for cell, width in zip(row, widths, strict=True)] for row in table)
    return "\n".join("  ".join(cells).rstrip() for cells in fitted)
