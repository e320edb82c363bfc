"""Adding, listing and removing entries."""

import time
from collections.abc import Callable
from typing import Any

from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.scheduler import adding, listing, removal
from loopcron.state import home
from loopcron.state.home import StateDir


def add(loop: LoopConfig, options: adding.AddOptions, ask: Callable[[str], bool] | None) -> dict[str, Any]:
    added = adding.add(loop, options, ask)
    now = time.time()
    row = listing.row_of(added.proposal.folder, now)
    assert row
    return {**row.as_json(now), "warnings": added.warnings}


def entries(*, ended: bool = False) -> list[dict[str, Any]]:
    """What `loopcron list --json` prints."""
    return [row.as_json(time.time()) for row in listing.rows(home.default(), time.time(), ended=ended)]


def remove(id: str) -> None:
    """Take an entry out of its scheduler. Its files and history stay."""
    if id not in (entry["id"] for entry in entries(ended=True)):
        raise LoopcronError(f'There is no entry "{id}". `loopcron.entries()` lists them.')
    removal.remove(StateDir(home.default(), id), time.time())
