"""Reading a loop file. Every mistake is reported with its key, before anything runs."""

import contextlib
import importlib
import tomllib
from pathlib import Path
from typing import cast

from loopcron.config.reader import build as build
from loopcron.config.table import read_text
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig

_READERS = {".py": "loopcron.config.python", **dict.fromkeys((".json", ".yaml", ".yml"), "loopcron.compat.looper")}
"""For each suffix that is not read as TOML, the module that has its `load(path)`. It is imported only when needed."""


def load(path: Path) -> LoopConfig:
    if not path.exists():
        specs = [name for name in ("loop.resolved.json", "loop.yaml") if (path.parent / name).is_file()]
        such = f", such as {specs[0]}" if specs else ""
        raise LoopcronError(f"There is no loop file at {path}. Name one{such}, or write one with `loopcron init`.")
    if reader := _READERS.get(path.suffix.lower()):
        return cast(LoopConfig, importlib.import_module(reader).load(path))
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> LoopConfig:
    """The loop that `text` would define if it were saved at `path`."""
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as problem:
        from loopcron.config import syntax

        raise syntax.invalid(path, "TOML", text, problem) from None
    return build(values, path)


def beside(path: Path) -> contextlib.AbstractContextManager[None]:
    """A loop.py's code may use relative paths, so a process that is there to run it starts in its folder."""
    is_python = path.suffix.lower() == ".py" and path.exists()
    return contextlib.chdir(path.parent) if is_python else contextlib.nullcontext()
