"""What the commands share: finding the loop that is meant, and printing."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import click

from loopcron.errors import LoopcronError
from loopcron.loop import locate, name_of
from loopcron.outcomes import verdict_word
from loopcron.state import entries, home
from loopcron.state.home import StateDir
from loopcron.util.text import printable, some

loop_argument = click.argument("loop", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_SUFFIXES = (".toml", ".py", ".json", ".yaml", ".loop")
"""The last is that of a loop defined in code, whose path names no file."""


class LoopRef(NamedTuple):
    folder: StateDir
    path: Path | None
    """None if its entry's record cannot be read."""

    @property
    def name(self) -> str:
        return name_of(self.path) if self.path else self.folder.id


def target(word: str | None) -> LoopRef:
    """A loop file or its folder, or else an entry by its id, a unique prefix of that, or its loop's name."""
    state = home.default()
    path = locate(word)
    if not word or path.is_file() or word.lower().endswith(_SUFFIXES) or os.path.basename(word) != word:
        return LoopRef(StateDir.of(state, path), path)
    live, ended = _entries_called(word, state)
    file = locate(f"{word}.toml")
    here = [LoopRef(StateDir.of(state, file), file)] if file.is_file() else []
    # A file here competes with an entry elsewhere, or `undo brief` could revert another project's files.
    matches = list({each.folder.id: each for each in (*here, *live)}.values()) or ended
    if len(matches) > 1:
        options = some(f"{word}.toml here" if each in here else f"{each.folder.id} ({each.path})" for each in matches)
        raise LoopcronError(f'"{word}" could mean {options}. Name the file, or use the id.')
    if not matches:
        raise LoopcronError(f'There is no loop file or entry "{word}". `loopcron list` shows the entries.')
    return matches[0]


def _entries_called(word: str, state: Path) -> tuple[list[LoopRef], list[LoopRef]]:
    """Those that are live, and those that have ended."""
    live: list[LoopRef] = []
    ended: list[LoopRef] = []
    for folder in StateDir.all(state):
        by_id = folder.id.startswith(word.lower())
        try:
            entry = entries.load(folder)
        except LoopcronError:
            if by_id:
                live.append(LoopRef(folder, None))
            continue
        if entry and (by_id or name_of(Path(entry.loop)) == word):
            (ended if entry.ended else live).append(LoopRef(folder, Path(entry.loop)))
    return live, ended


def known(word: str | None) -> LoopRef:
    """A loop that exists, or once did."""
    found = target(word)
    if not found.folder.path.is_dir() and not (found.path and found.path.is_file()):
        raise LoopcronError(
            f"There is no loop file at {found.path}. Name one, or an entry from `loopcron list`, or write one with "
            "`loopcron init`."
        )
    return found


def say(text: str = "") -> None:
    click.echo(printable(text))


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def keeping_json_clean(as_json: bool) -> contextlib.AbstractContextManager[object]:
    """What a loop.py prints goes to stderr."""
    return contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)


def ruling(*, ok: bool, impossible: bool, replayed: bool) -> str:
    word = verdict_word(ok=ok, impossible=impossible)
    return f"{word} (replayed)" if replayed else word


def columns() -> int:
    import shutil

    return max(shutil.get_terminal_size().columns, 80)


def wrapped(text: str, margin: int) -> str:
    """In lines that fit beside `margin` columns. Paths and quoted commands stay whole, to be copied."""
    import re
    import textwrap

    whole = re.sub(r"`[^`\n]{1,200}`", lambda command: command[0].replace(" ", "\0"), printable(text))
    return textwrap.fill(whole, columns() - margin, break_long_words=False, break_on_hyphens=False).replace("\0", " ")


def field(label: str, text: str) -> None:
    say(f"  {label:<10}" + text.replace("\n", "\n" + " " * 12))


def confirm(question: str) -> bool:
    """Anything but a yes is a no, and so is having no input."""
    return (listen(f"{question} [y/N]") or "").lower() in ("y", "yes")


def listen(question: str) -> str | None:
    """A line of input. None if there is no more."""
    from loopcron.cli import footer

    with footer.hidden():
        click.echo(f"{printable(question)} ", nl=False, err=True)
        line = sys.stdin.readline() if sys.stdin else ""
        if not (line and sys.stdin.isatty()):  # no typed line end was shown
            click.echo(err=True)
    return line.strip() if line else None
