"""The disk space that a loop's sandboxes keep between runs: copies of its workspace, and its download cache."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from loopcron.sandbox.box import remove_stale_scratch, remove_tree
from loopcron.sandbox.git_index import enclosing_git
from loopcron.state.home import id_of
from loopcron.util import tree
from loopcron.util.times import DAY

LARGEST_CACHE = 5_000_000_000
UNUSED_COPY_LASTS = 30 * DAY


def place(store: Path, source: Path, git: Sequence[Path]) -> Path:
    """The copy has the original's name, which tools take for the project's, and its place in a checkout."""
    top = (enclosing_git(source, git) or source).parent
    return store / "copies" / id_of(source) / "tree" / source.relative_to(top)


def size_of(folder: Path) -> int:
    """Bytes on disk. A file with several names counts once, and a clone in full."""
    sizes = {}
    for _, entries, enter in tree.walk(folder):
        enter += entries
        for info in filter(None, map(tree.lstat, (entry.path for entry in entries))):
            sizes[info.st_ino] = getattr(info, "st_blocks", info.st_size // 512) * 512
    return sum(sizes.values())


def free(store: Path) -> None:
    if store.parent.exists():
        remove_stale_scratch(store)
    remove_tree(store)


def bound_cache(cache: Path) -> None:
    """Empty a cache that has grown too large. Measuring takes long, so it is done once a day."""
    mark = cache.with_name("cache-measured")
    last = tree.lstat(mark)
    if not cache.is_dir() or (last and abs(time.time() - last.st_mtime) < DAY):
        return
    mark.touch()
    if size_of(cache) > LARGEST_CACHE:
        remove_tree(cache)
        cache.mkdir(mode=0o700, exist_ok=True)


def bound_copies(in_use: Path) -> None:
    """Remove the copies beside this one that nothing has used for a long time, as of a workspace that has moved."""
    os.utime(in_use)
    for entry in tree.listing(in_use.parent):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - entry.stat().st_mtime > UNUSED_COPY_LASTS:
                remove_tree(Path(entry))
