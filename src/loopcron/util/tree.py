"""Walking a tree of files, and telling which have changed without reading them."""

import operator
import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

Entries = list[os.DirEntry[str]]
FOLDER = "folder"
"""The stamp of every folder. What changes within one is told by the stamps of its files."""
UNSETTLED_NS = 2_000_000_000
"""A file that changed this recently could change again without its times moving."""


def listing(folder: str | Path) -> Entries:
    """Sorted by name. Empty if the folder is gone or cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=operator.attrgetter("name"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def walk(root: Path, list_folder: Callable[[str], Entries] = listing) -> Iterator[tuple[str, Entries, Entries]]:
    """Depth first, yields each folder's prefix ("" or "a/b/"), its entries, and a list for the entries to enter.

    Of what the caller adds to that list only real folders are entered, so a link is never followed.
    """
    top = os.path.join(root, "")
    pending = [""]
    while pending:
        prefix = pending.pop()
        enter: Entries = []
        yield prefix, list_folder(top + prefix), enter
        pending += [f"{prefix}{entry.name}/" for entry in reversed(enter) if is_folder(entry)]


def is_folder(entry: os.DirEntry[str]) -> bool:
    """False for a link to a folder, and for a junction on Windows."""
    if sys.platform == "win32" and entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return False
    return entry.is_dir(follow_symlinks=False)


def lstat(path: str | Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def stamp(info: os.stat_result) -> str:
    """Changes whenever the file does. Stamps are stored, so the format must stay."""
    if stat.S_ISDIR(info.st_mode):
        return FOLDER
    return f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{info.st_ino}"


def stamps(infos: Mapping[str, os.stat_result]) -> dict[str, str]:
    return {name: stamp(info) for name, info in infos.items()}


def settled_stamp(info: os.stat_result, now_ns: int) -> str:
    """The stamp to store. It is empty for a file that has only just changed, so that the file is read again."""
    return stamp(info) if now_ns - changed_ns(info) > UNSETTLED_NS else ""


def changed_ns(info: os.stat_result) -> int:
    """On Windows, ctime is when the file was created."""
    return max(info.st_mtime_ns, info.st_ctime_ns) if sys.platform == "win32" else info.st_ctime_ns


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    """The names that were added, removed or changed, given the stamp of each."""
    return {name for name, _ in old.items() ^ new.items()}
