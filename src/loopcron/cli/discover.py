"""discover."""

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

_MOST, _MOST_SIGNS = 8, 4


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
    from loopcron.authoring.discover import candidates, sources

    files = sources.transcript_files(transcripts)
    readers: dict[str, Callable[[], Iterable[sources.Sign]]] = {
        "commit": lambda: sources.commits(folder),
        "CI line": lambda: sources.ci(folder),
        "script": lambda: sources.scripts(folder),
        "cron job": sources.crontab,
        **({"request": lambda: sources.requests(files)} if transcripts else {}),
    }
    signs, unread = dict[str, list[sources.Sign]](), dict[str, str]()
    for name, read in readers.items():
        try:
            signs[name] = list(read())
        except LoopcronError as problem:
            unread[name] = str(problem)
    if transcripts and not signs["request"]:
        unread["request"] = "those files hold none in the form of Claude Code or Codex"
    found = candidates(sign for each in signs.values() for sign in each)
    repeated, leads = ([each for each in found if each.repeated == wanted] for wanted in (True, False))
    if as_json:
        listed = {"repeated": [*map(_as_json, repeated)], "leads": [*map(_as_json, leads)]}
        return common.print_json(
            {**listed, "read": {name: len(each) for name, each in signs.items()}, "unread": unread}
        )
    common.say(f"Read {', '.join(count(len(each), name) for name, each in signs.items())}.")
    for name, why in unread.items():
        common.say(f"No {name}s could be read: {why}")
    if not repeated:
        common.say("\nNothing fits: no work was seen twice.")
    for each in repeated[:_MOST]:
        _describe(each, f"repeated, {each.times} times")
    for each in leads[:_MOST]:
        timed = any(sign.source == "timer" for sign in each.evidence)
        _describe(each, f"only a lead: {'it is on a timer' if timed else 'it has tooling'}, but was not seen twice")
    if more := len(repeated[_MOST:]) + len(leads[_MOST:]):
        common.say(f"\n--json lists {more} more.")


def _as_json(each: "Candidate") -> dict[str, object]:
    return {"wish": each.wish, "times": each.times, "evidence": [sign._asdict() for sign in each.evidence]}


def _describe(each: "Candidate", standing: str) -> None:
    common.say(f"\n{one_line(each.wish, 70)} ({standing})")
    firsts = {sign.source: sign for sign in reversed(each.evidence)}.values()
    shown = list(dict.fromkeys([*firsts, *each.evidence]))[: max(_MOST_SIGNS, len(firsts))]
    for sign in sorted(shown, key=each.evidence.index):
        common.say("  " + "  ".join(filter(None, dict.fromkeys((sign.place, sign.when, one_line(sign.text, 80))))))
    if len(each.evidence) > len(shown):
        common.say(f"  and {len(each.evidence) - len(shown)} more")
    if each.repeated:
        common.say(f"  $ loopcron craft {shlex.quote(each.wish.lstrip('- '))}")
