"""Fast tests of whether a path lies inside a set of folders."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path


def within(path: Path, roots: Iterable[Path]) -> bool:
    return under(roots)(path)


def under(roots: Iterable[Path]) -> Callable[[Path], bool]:
    """Tells whether a path is one of `roots` or lies below one. Text is compared, as Path's methods are slow."""
    prefixes = tuple(map(_normalized, roots))
    return lambda path: _normalized(path).startswith(prefixes)


def _normalized(path: Path) -> str:
    """The same for each spelling of a path, on systems that ignore letter case."""
    text = str(path).rstrip(os.sep) + os.sep
    if sys.platform != "linux":
        import unicodedata

        text = unicodedata.normalize("NFC", text).casefold()
    return text


def passes_through(name: str, area: Callable[[Path], bool]) -> bool:
    """Whether the way to `name` leads through `area`, where a link could have been put."""
    if name.startswith(("/usr/bin", "/usr/sbin", "/bin", "/sbin")):
        return False
    path = Path(name)
    return any(area(Path(os.path.realpath(step))) for step in (path, *path.parents[:-1]))
