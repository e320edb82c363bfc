"""Questions about paths: which folders they lie in, and where links and pointer files lead."""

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
    return any(area(real(step)) for step in (path, *path.parents[:-1]))


def around(root: Path, holes: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The largest trees that make up `root` without `holes`, and the folders that lead to a hole. No link is one."""
    inside = set(filter(under([root]), holes))
    leading = {parent for hole in inside for parent in hole.parents}
    trees = []
    folders = []
    pending = [root]
    for path in pending:
        if path in inside or path.is_symlink():
            continue
        if path not in leading:
            trees.append(path)
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            folders.append(path)
            pending += path.iterdir()
    return trees, folders


def real(path: str | Path) -> Path:
    """Like `Path.resolve`, but a loop of links is no error."""
    return Path(os.path.realpath(path))


def is_real(path: Path) -> bool:
    """Whether no part of it is a link."""
    return os.path.realpath(path) == str(path)


def pointed_at(file: Path) -> Path | None:
    """The folder that one of git's pointer files names, such as a linked worktree's .git."""
    if not file.is_file():
        return None
    return (file.parent / os.fsdecode(file.read_bytes()[:4096]).removeprefix("gitdir:").strip()).resolve()


def is_plain_file(path: Path) -> bool:
    return is_real(path) and path.is_file() and os.access(path, os.R_OK)
