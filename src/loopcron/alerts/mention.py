"""What a command says in passing of entries in trouble, since under most schedulers nobody reads a firing's output."""

import time
from pathlib import Path

from loopcron.alerts import FLAGS, outbox
from loopcron.entry import BY_PERSON
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.store import store_of
from loopcron.util.log import ignoring

ASK_EVERY = 900
"""Seconds between looks at a remote entry, since each needs the network. Its flag's time says when the last was."""


def mentions(home: Path, ids: list[str], *, ended_only: bool, seen: bool) -> list[str]:
    """A live entry is mentioned while its trouble lasts, and one that has ended until that has been `seen`."""
    lines = []
    for id in sorted(ids):
        folder = StateDir(home, id)
        try:
            entry = entries.load(folder)
        except LoopcronError:
            if not ended_only:
                lines.append(f"The entry {id} cannot be read. See `loopcron doctor`.")
            continue
        if not entry or entry.ended in ("removed", "forgotten"):
            _drop(folder)
            continue
        store = store_of(folder, entry)
        if not entry.ended and (ended_only or not (store.fires_here or (seen and _time_to_ask(folder)))):
            continue
        with ignoring(LoopcronError), store.view() as state:  # being offline is not the entry's fault
            box = outbox.load(state)
            current = box.entry in (0, entry.created)
            ended = store.entry.ended  # looking may have shown that it has
            if text := current and _trouble(state, box):
                command = "status" if ended else "doctor"
                lines.append(f"{name_of(Path(entry.loop))}: {text} See `loopcron {command} {id}`.")
            if (ended and seen) or (store.fires_here and not current):
                _drop(folder)
    return lines


def _time_to_ask(folder: StateDir) -> bool:
    flag = folder.home / FLAGS / folder.id
    if 0 <= time.time() - flag.stat().st_mtime < ASK_EVERY:
        return False
    flag.touch()
    return True


def _trouble(folder: StateDir, box: outbox.Outbox) -> str | None:
    with ignoring(OSError, LoopcronError):
        pause = entries.pause_of(folder)
        if pause.paused and pause.reason == BY_PERSON:
            return None
        if box.trouble and box.trouble.fixed_by(snapshot.load(folder).last):
            box = box._replace(trouble=None)
    if box.trouble:
        sentences = box.trouble.headline.rstrip(".").split(". ")
        while len(sentences) > 1 and len(". ".join(sentences)) > 120:  # half of the advice would only mislead
            sentences.pop()
        return f"{box.trouble.kind}. {'. '.join(sentences)}."
    return f"a message could not be sent. {box.unsent}" if box.unsent else None


def _drop(folder: StateDir) -> None:
    with ignoring(OSError):
        (folder.home / FLAGS / folder.id).unlink()
