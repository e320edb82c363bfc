"""The loop as each run had it, with its defaults and prompt files filled in. It is stored once, under its hash."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopcron.loop import LoopConfig
from loopcron.state import files
from loopcron.state.home import StateDir, private
from loopcron.util import log

KEEP = 125
"""More than there are logs of runs."""


def keep(folder: StateDir, loop: LoopConfig, redact: Callable[[str], str]) -> str:
    """Returns the hash. It is taken after scrubbing, so that nobody can test guesses at a secret against it."""
    data = json.dumps(_redacted(files.plain(loop), redact), separators=(",", ":")).encode()
    path = _path(folder, digest := _digest(data))
    with log.ignoring(OSError):  # like all history, it never fails a run
        if path.exists() and path.read_bytes() == data:
            path.touch()
        else:
            files.replace(private(path.parent) / path.name, data, sync=False)
            for unused in sorted(path.parent.glob("definition-*.json"), key=os.path.getmtime)[:-KEEP]:
                unused.unlink()
    return digest


def load(folder: StateDir, digest: str) -> dict[str, Any] | None:
    """None if it was pruned, or no longer has that hash."""
    with contextlib.suppress(OSError):
        if re.fullmatch("[0-9a-f]+", digest) and _digest(data := _path(folder, digest).read_bytes()) == digest:
            definition: dict[str, Any] = json.loads(data)
            return definition
    return None


def _path(folder: StateDir, digest: str) -> Path:
    return folder / "runs" / f"definition-{digest}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value
