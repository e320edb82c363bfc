"""Versioned JSON files that are replaced whole or not at all. `migrations.py` upgrades those of older releases."""

import contextlib
import json
import os
import sys
import time
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, Union, cast, get_args, get_origin

from loopcron.errors import LoopcronError
from loopcron.state import migrations
from loopcron.util import log

DRAFT = ".loopcron-new"
"""Ends the name of a file while it is being written."""
T = TypeVar("T")
_PLAIN = (str, float, int, type(None))


class Damaged(LoopcronError):
    pass


def replace(path: Path, data: bytes, *, sync: bool = True, mode: int = 0o600) -> None:
    """After a crash `path` holds the old bytes or the new; with `sync`, after a power cut too.

    Writers of one path take turns, under the loop's lock or the entries' lock.
    """
    draft = path.with_name(path.name + DRAFT)
    try:
        draft.unlink(missing_ok=True)  # left by a crash, or a link that a worker put there
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if sync:
                _sync(file.fileno())
        patiently(lambda: os.replace(draft, path))
    except OSError as problem:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise OSError(problem.errno, problem.strerror, str(path)) from None
    if sync and sys.platform != "win32":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there fsync stops at the drive's cache
        import fcntl

        with contextlib.suppress(OSError):  # network disks refuse
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def patiently(action: Callable[[], T]) -> T:
    """Windows refuses to replace or delete a file that is open, and to open one that is being replaced."""
    for _ in range(100 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(0.02)
    return action()


def save(path: Path, record: object, *, sync: bool = True) -> None:
    values = {"version": migrations.current_version(type(record)), **plain(record)}
    replace(path, json.dumps(values, separators=(",", ":")).encode(), sync=sync)


def load(path: Path, kind: type[T], fix: str = "Move it away to start afresh.") -> T | None:
    """None if there is no such file. One that cannot be read is reported and left as it is."""
    try:
        data = json.loads(patiently(lambda: _read(path)))
        current = migrations.current_version(kind)
        if data["version"] > current:
            raise LoopcronError(f"{path} was written by a newer loopcron, and was left as it is. Upgrade loopcron.")
        if data["version"] < current:
            migrations.upgrade(kind, data)
        record: T = decoder(cast(Any, kind))(data)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as problem:
        raise Damaged(f"{path} is damaged ({problem}), and was left as it is. {fix}") from None
    return record


def _read(path: Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # half the cost of `Path.read_bytes`, which `list` notices
        return file.read()


def load_hint(path: Path, kind: type[T]) -> T | None:
    """For files that only save time: a damaged one counts as absent."""
    with log.ignoring(Damaged):
        return load(path, kind)
    return None


def plain(value: Any) -> Any:
    """Dataclasses and named tuples as JSON values."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return {name: plain(getattr(value, name)) for name in type(value).__annotations__}


@cache
def decoder(kind: Any) -> Callable[[Any], Any]:
    """A function that builds `kind` from JSON values, and raises on any of the wrong type."""
    origin = get_origin(kind)
    args = get_args(kind)
    if origin in (Union, types.UnionType):
        present = decoder(args[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = decoder(args[0])
        return lambda value: [*map(item, value)] if type(value) is list else _unexpected(value)
    if origin is dict:
        item = decoder(args[1])
        return lambda value: {key: item(each) for key, each in value.items()}
    if origin is Literal:
        return lambda value: value if value in args else _unexpected(value)
    if kind is float:
        return lambda value: value if type(value) in (int, float) and abs(value) < 1e11 else _unexpected(value)
    if kind in (str, int, bool):
        return lambda value: value if type(value) is kind else _unexpected(value)
    fields = {name: decoder(annotation) for name, annotation in kind.__annotations__.items()}
    # Every field must be there: a default in place of a lost one would quietly reset spend or progress.
    return lambda value: kind(**{name: decode(value[name]) for name, decode in fields.items()})


def _unexpected(value: Any) -> NoReturn:
    raise TypeError(f"unexpected value {repr(value)[:40]}")
