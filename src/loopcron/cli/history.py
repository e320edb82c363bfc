"""The `history` and `logs` commands, and finding the loops whose past is asked for."""

import heapq
import shutil
import sys
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.loop import locate
from loopcron.state import home
from loopcron.state.home import StateDir
from loopcron.state.store import store_of
from loopcron.util.text import one_line, some

if TYPE_CHECKING:
    from loopcron.report.chores import Chore
    from loopcron.report.lines import Line

_words = click.argument("words", nargs=-1, metavar="[LOOP] [RUN]")


@click.command("history", epilog="Example: loopcron history brief last")
@_words
@click.option("-n", "most", type=click.IntRange(0), default=20, metavar="LINES", help="How many. Default: 20. All: 0.")
@click.option("--all", "every", is_flag=True, help="Every chore, even within a loop's folder.")
@click.option("--notable", is_flag=True, help="Leave out clean no-ops.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@common.json_option
def history_command(
    words: tuple[str, ...], most: int, every: bool, notable: bool, markdown: bool, as_json: bool
) -> None:
    """List runs, skips and misses, or print one run's receipt.

    RUN is a number from the list, or "last". With no LOOP, outside a loop's folder, every chore is listed.
    """
    from loopcron.report import plain, receipt

    loop, run = _split(words)
    if markdown and as_json:
        raise click.UsageError("Choose --markdown or --json.")
    if every and loop:
        raise click.UsageError("Name a loop or give --all, not both.")
    every = every or _outside(loop)
    found = all_chores() if every else [named_chore(loop)]
    if run:
        chore = _having(found, run) if every else found[0]
        made = receipt.receipt_of(chore, receipt.line_of(chore, run))
        if as_json:
            common.print_json(made.as_json())
        else:
            common.say(plain.markdown(made) if markdown else plain.text(made))
        return
    each = [[(chore, line) for line in islice(_lines(chore, notable), most + 1 if most else None)] for chore in found]
    newest = list(heapq.merge(*each, key=lambda row: row[1].started, reverse=True))
    rows = newest[: most or None][::-1]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    if as_json:
        common.print_json([receipt.row_json(*row) for row in rows])
    elif not rows:
        common.say("Nothing but clean no-ops." if notable else "Nothing has run yet.")
    elif markdown:
        common.say(plain.markdown_table(rows, named=every))
    else:
        common.say(plain.table(rows, width, named=every))
        if width:
            earlier = " -n 0 lists the earlier ones too." if len(newest) > len(rows) else ""
            common.say(f"\n`loopcron history {'NAME ' if every or loop else ''}RUN` prints a receipt.{earlier}")


@click.command("logs", epilog="Example: loopcron logs brief --follow")
@_words
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the run ends.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON event a line.")
def logs_command(words: tuple[str, ...], follow: bool, as_json: bool) -> None:
    """Show a run's events: those of the live run, or else the last."""
    from loopcron.report import following, receipt
    from loopcron.state import history

    loop, run = _split(words)
    chore = _having(all_chores(), run or "last") if _outside(loop) else named_chore(loop)
    run = None if run == "last" else run
    if follow and chore.running and run in (None, *chore.logs):
        records = following.follow(chore.store.folder, run)
    else:
        run = run or next(reversed(chore.logs), None) or "last"
        if not (log := chore.log(run)):
            run = receipt.line_of(chore, run).run
            raise LoopcronError(
                f"The log of run {run} was pruned. `loopcron history {chore.handle} {run}` has its gist."
            )
        records = history.lines(log)
    last: dict[str, Any] = {}
    for record in records:
        if as_json:
            common.print_json(record)
        else:
            _show(chore, record, last)
        last = record
    if last and last.get("type") != "exit":
        live = not follow and chore.running and run == next(reversed(chore.logs))
        click.echo("It is still running. --follow shows the rest." if live else "The run was killed here.", err=True)


def _show(chore: "Chore", record: dict[str, Any], before: dict[str, Any]) -> None:
    from loopcron import events
    from loopcron.cli.progress import describe
    from loopcron.report import lines, receipt

    if not (event := receipt.event_from(record)):
        return
    if isinstance(event, events.Exit):
        event = event.reworded(chore.named)
    texts = [text for text, _ in describe(event)]
    if isinstance(event, events.Started):
        texts = [f"{chore.name}, run {event.run}, for {event.date}"]
    elif isinstance(event, events.ToolAnswered):
        answer = f"{'failed' if event.failed else 'gave'}: {one_line(event.result, 80)}"
        follows_its_call = receipt.event_from(before) == events.ToolUsed(event.who, event.tool, event.subject)
        call = "" if follows_its_call else one_line(f"{event.tool} {event.subject}", 40) + " "
        texts = [f"    {call}{answer}"]
    stamps = lines.typed([{"kind": "event", "started": record.get("at")}])
    stamp = next((f"{each.started.astimezone(chore.zone):%H:%M:%S}" for each in stamps), " " * 8)
    if texts:
        common.say(f"{stamp}  " + "\n".join(texts).replace("\n", "\n" + " " * 10))


def _lines(chore: "Chore", notable: bool) -> Iterator["Line"]:
    return (line for line in chore.lines() if not (notable and line.no_op))


def _split(words: tuple[str, ...]) -> tuple[str | None, str | None]:
    """The loop and the run. A number alone is a run, unless it is a whole id."""
    last = words[-1] if words else ""
    is_run = last == "last" or (last.isascii() and last.isdecimal() and len(last) < 19)
    if len(words) > 2 or (len(words) == 2 and not is_run):
        raise click.UsageError('Give a loop, a run, or both in that order. A run is a number, or "last".')
    if not is_run or (len(words) == 1 and StateDir(home.default(), last).path.is_dir()):
        return last or None, None
    return words[0] if len(words) == 2 else None, last if last == "last" else str(int(last))


def _outside(loop: str | None) -> bool:
    path = locate(None)
    return loop is None and not path.exists() and not StateDir.of(home.default(), path).path.is_dir()


def named_chore(word: str | None) -> "Chore":
    """As for any command, but a loop that is only ever run by hand also answers to its name and id."""
    from loopcron.report.chores import Chore

    try:
        found = common.known(word)
    except LoopcronError:
        others = (Chore(store_of(folder)) for folder in StateDir.all(home.default()))
        matches = [each for each in others if word and (each.name == word or each.id.startswith(word))]
        if not matches:
            raise
        return _only(matches, f'"{word}" could mean')
    store = store_of(found.folder)
    return Chore(store, click.get_current_context().with_resource(store.view(history=True)), found.path)


def all_chores() -> list["Chore"]:
    from loopcron.report import chores

    problems: dict[str, str] = {}
    found = click.get_current_context().with_resource(chores.opened(StateDir.all(home.default()), problems))
    for chore in found:
        if chore.id in problems:
            common.warn(f"{chore.name}: its history could not be fetched. {problems[chore.id]}")
    return found


def _having(found: list["Chore"], run: str) -> "Chore":
    """The chore that is meant when none is named."""
    latest = {chore: line for chore in found for line in islice((ln for ln in chore.lines() if ln.run), 1)}
    if not latest:
        raise LoopcronError("Nothing has run yet. `loopcron list` shows the entries.")
    if run == "last":
        return max(latest, key=lambda chore: (latest[chore].kind == "running", latest[chore].started))
    matches = [chore for chore, line in latest.items() if int(line.run or 0) >= int(run)]
    if not matches:
        raise LoopcronError(f"No chore has a run {run}. `loopcron history` lists them.")
    return _only(matches, f"Run {run} could be that of")


def _only(matches: list["Chore"], doubt: str) -> "Chore":
    if len(matches) > 1:
        raise LoopcronError(f"{doubt} {some(f'{each.name} ({each.id})' for each in matches)}. Name one by its id.")
    return matches[0]
