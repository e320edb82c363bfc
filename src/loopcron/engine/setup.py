"""`setup`, for a loop that works in its own folder. It runs before a run's first gate, if any file has changed."""

import os
from typing import NamedTuple

from loopcron.agents.evidence import digest
from loopcron.engine.protection import Protection
from loopcron.events import Notice
from loopcron.loop import shown
from loopcron.runtime.context import RoundContext
from loopcron.runtime.setup import run_setup
from loopcron.state import files
from loopcron.state.home import private
from loopcron.state.snapshot import Snapshot
from loopcron.workspace import fingerprint, guard

_FILE = "sandbox/setup.json"
"""It is freed with the caches that setup filled."""


class _LastSetup(NamedTuple):
    inputs: str
    """A hash of the commands, and of the files that are not ignored, as it left them."""
    made: list[str]
    """What it added at the top of the workspace, such as .venv."""


def prepare(context: RoundContext, state: Snapshot) -> RoundContext:
    """Returns the context for the workspace as it then is."""
    loop, folder = context.loop, context.run.folder
    last = files.load_hint(folder / _FILE, _LastSetup) or _LastSetup("", [])
    before = set(os.listdir(loop.workspace))
    if last.inputs == _inputs(context) and before.issuperset(last.made):
        return context
    context.emit(Notice(f"Setting the workspace up: {'; '.join(shown(command.run) for command in loop.setup)}"))
    (folder / _FILE).unlink(missing_ok=True)
    # It may run code that a worker wrote, so it is guarded as a worker is, and then its changes count as work.
    protection = Protection(folder, state)
    guarded = protection.before_round(context, loop.stages[0].worker)
    try:
        run_setup(loop.setup, guarded)
    finally:
        if state.has_new_work:
            protection.after_round()
        guard.review(folder)
    context = context.rescanned()
    now = set(os.listdir(loop.workspace))
    private((folder / _FILE).parent)
    files.save(folder / _FILE, _LastSetup(_inputs(context), sorted(now - before | now.intersection(last.made))))
    return context


def _inputs(context: RoundContext) -> str:
    loop, run = context.loop, context.run
    without = context.scan.hidden_names() | loop.shared_names
    return digest(loop.setup, fingerprint.take(run.folder, loop.workspace, without, run.stop))
