"""The user's Python objects within a loop, and what counts as a change to one."""

import contextlib
import hashlib
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any


class Code(str):
    """A Python object within a loop. As text it is a name and a hash of what it does, so a loop stays plain data."""

    value: Any

    @classmethod
    def of(cls, value: object) -> "Code":
        function = value.func if isinstance(value, partial) else value
        name = getattr(function, "__name__", type(function).__name__)
        source = getattr(value, "source", None) or _source(function)
        digest = hashlib.sha256(ascii((source, _constants(value))).encode()).hexdigest()
        code = cls(f"{name}@{digest[:8]}")
        code.value = value
        return code

    @property
    def name(self) -> str:
        return self.rpartition("@")[0]


def _source(value: object) -> str:
    import inspect

    try:
        return inspect.getsource(value if inspect.isroutine(value) else type(value))
    except (OSError, TypeError):
        return ""


def _constants(value: object) -> list[object]:
    """The values that are bound into a function, except those that running it could change.

    Globals do not count: one that reads the clock would bring a new allowance with every firing.
    """
    found: list[object] = []
    if isinstance(value, partial):
        found = [*value.args, *value.keywords.values(), *_constants(value.func)]
    elif isinstance(value, FunctionType):
        found = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is only set later
                found.append(cell.cell_contents)
    return [each for each in found if _is_constant(each)]


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | Path)
