"""What a command says in passing of entries in trouble, since under most schedulers nobody reads a firing's output."""

import contextlib
import time
from pathlib import Path

from loopcron.alerts import FLAGS, outbox
from loopcron.entry import BY_PERSON
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import entries, remote, snapshot
from loopcron.state.home import StateDir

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
            lines += [] if ended_only else [f"The entry {id} cannot be read. See `loopcron doctor`."]
            continue
        if not entry or entry.ended in ("removed", "forgotten"):
            _drop(folder)
            continue
        if not entry.ended and (ended_only or (entry.place == "remote" and not (seen and _time_to_ask(folder)))):
            continue
        try:
            with remote.view(folder) as state:
                box = outbox.load(state)
                text = _trouble(state, box) if box.entry in (0, entry.created) else None
            entry = entries.load(folder) or entry  # looking may have shown that it has ended
        except LoopcronError:
            continue  # being offline is no trouble of the entry's
        if text:
            command = "status" if entry.ended else "doctor"
            lines.append(f"{name_of(Path(entry.loop))}: {text} See `loopcron {command} {id}`.")
        if (entry.ended and seen) or (entry.place != "remote" and box.entry not in (0, entry.created)):
            _drop(folder)
    return lines


def _time_to_ask(folder: StateDir) -> bool:
    flag = folder.home / FLAGS / folder.id
    if 0 <= time.time() - flag.stat().st_mtime < ASK_EVERY:
        return False
    flag.touch()
    return True


def _trouble(folder: StateDir, box: outbox.Outbox) -> str | None:
    with contextlib.suppress(OSError, LoopcronError):
        if (pause := entries.pause_of(folder)).paused and pause.reason == BY_PERSON:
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
    with contextlib.suppress(OSError):
        (folder.home / FLAGS / folder.id).unlink()
