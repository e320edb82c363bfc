"""A loop.py: a Python file whose variable `loop` is a `loopcron.Loop`."""

import linecache
import sys
import traceback
import types
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from loopcron.config.reader import build
from loopcron.config.table import read_text
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.state import home, watches
from loopcron.util import shutdown

RUNNING: ContextVar[Path | None] = ContextVar("loop_file", default=None)
"""The file being run. A loop built meanwhile takes its paths and its identity from there."""
_ran: dict[Path, tuple[str, dict[str, Any]]] = {}


def load(path: Path) -> LoopConfig:
    """The file is run again only if it has changed, and never if it was a worker that changed it."""
    source = read_text(path)
    if path not in _ran or _ran[path][0] != source:
        watches.require_unchanged(home.default(), [path])
        _ran[path] = source, _run(source, path)
    return build(_ran[path][1], path)


def _run(source: str, path: Path) -> dict[str, Any]:
    # Its folder stays off sys.path: a worker could put a module there, which would then run unconfined.
    module = types.ModuleType(f"loopcron_loop_{home.id_of(path)}")
    sys.modules[module.__name__] = module
    module.__file__ = str(path)
    shutdown.keep(module)
    linecache.checkcache(str(path))
    token = RUNNING.set(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except LoopcronError:
        raise
    except SyntaxError as problem:
        raise LoopcronError(f"{path}, line {problem.lineno}: {problem.msg}.") from None
    except (Exception, SystemExit) as problem:
        line = [frame.lineno for frame in traceback.extract_tb(problem.__traceback__) if frame.filename == str(path)]
        raise LoopcronError(f"{path}, line {line[-1]}: {type(problem).__name__}: {problem}") from None
    finally:
        RUNNING.reset(token)
    values = getattr(getattr(module, "loop", None), "settings", None)
    if not isinstance(values, dict):
        raise LoopcronError(f'{path} defines no loop. Add one: loop = Loop("The tests pass")')
    return values
