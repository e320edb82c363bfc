"""The discover command."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.util.text import count, one_line

if TYPE_CHECKING:
    from loopcron.authoring.discover import Candidate

_MOST = 8
_MOST_SIGNS = 4


@click.command("discover", epilog="Example: loopcron discover --transcripts ~/.codex/sessions")
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--transcripts",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A transcript of Claude Code or Codex, or a folder of them. May be repeated.",
)
@common.json_option
def discover_command(folder: Path, transcripts: tuple[Path, ...], as_json: bool) -> None:
    """Find repeated work that could be a loop."""
    from loopcron.authoring import discover

    files = discover.transcript_files(transcripts)
    readers: dict[str, Callable[[], Iterable[discover.Sign]]] = {
        "commit": lambda: discover.commits(folder),
        "CI line": lambda: discover.ci(folder),
        "script": lambda: discover.scripts(folder),
        "cron job": discover.crontab,
    }
    if transcripts:
        readers["request"] = lambda: discover.requests(files)
    signs = {}
    unread = {}
    for name, read in readers.items():
        try:
            signs[name] = list(read())
        except LoopcronError as problem:
            unread[name] = str(problem)
    if transcripts and not signs["request"]:
        unread["request"] = "those files hold none in the form of Claude Code or Codex"
    found = discover.candidates(sign for each in signs.values() for sign in each)
    repeated = [each for each in found if each.repeated]
    leads = [each for each in found if not each.repeated]
    counts = {name: len(each) for name, each in signs.items()}
    if as_json:
        listed = {"repeated": [*map(_as_json, repeated)], "leads": [*map(_as_json, leads)]}
        common.print_json({**listed, "read": counts, "unread": unread})
        return
    common.say(f"Read {', '.join(count(number, name) for name, number in counts.items())}.")
    for name, why in unread.items():
        common.say(f"No {name}s could be read: {why}")
    if not repeated:
        common.say("\nNothing fits: no work was seen twice.")
    for each in (*repeated[:_MOST], *leads[:_MOST]):
        _describe(each)
    if more := len(repeated[_MOST:]) + len(leads[_MOST:]):
        common.say(f"\n--json lists {more} more.")


def _as_json(each: "Candidate") -> dict[str, object]:
    return {"wish": each.wish, "times": each.times, "evidence": [sign._asdict() for sign in each.evidence]}


def _describe(each: "Candidate") -> None:
    hint = "it is on a timer" if each.timed else "it has tooling"
    standing = f"repeated, {each.times} times" if each.repeated else f"only a lead: {hint}, but was not seen twice"
    common.say(f"\n{one_line(each.wish, 70)} ({standing})")
    firsts = {sign.source: sign for sign in reversed(each.evidence)}.values()
    shown = list(dict.fromkeys([*firsts, *each.evidence]))[: max(_MOST_SIGNS, len(firsts))]
    for sign in sorted(shown, key=each.evidence.index):
        common.say("  " + "  ".join(filter(None, dict.fromkeys((sign.place, sign.when, one_line(sign.text, 80))))))
    if len(each.evidence) > len(shown):
        common.say(f"  and {len(each.evidence) - len(shown)} more")
    if each.repeated:
        common.say(f"  $ loopcron craft {shlex.quote(each.wish.lstrip('- '))}")
