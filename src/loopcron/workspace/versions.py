"""The states of a file as undo stores them, and a change from one to another."""

import os
from collections.abc import Mapping
from typing import NamedTuple

Version = str
"""One state of a file, as it is stored and compared. Empty where there is no file. `parse` tells what it holds."""
NAME_ONLY = "ignored"
"""Stands for both versions of an ignored file of which only the name is reported."""
UNSAVED = "unsaved"
"""Begins the version of a file that is too large or cannot be read. It is all of it in a folder that is not saved."""
REBUILDABLE = "rebuildable"
"""A new file or whole folder that a tool can make again. Tools keep writing there, so its contents are not compared."""
LIVE = "live"
"""A file that another program had open for writing, so that the change may be that program's."""


class SavedFile(NamedTuple):
    digest: str
    size: int
    mode: int

    def __str__(self) -> Version:
        return f"file {self.digest} {self.size} {self.mode:o}"


class SavedLink(NamedTuple):
    target: str

    def __str__(self) -> Version:
        return f"link {self.target}"


def parse(version: Version) -> SavedFile | SavedLink | None:
    """None if there is nothing to restore from: no file, or one that was not saved."""
    kind, _, rest = version.partition(" ")
    if kind == "file":
        digest, size, mode = rest.split()
        return SavedFile(digest, int(size), int(mode, 8))
    return SavedLink(rest) if kind == "link" else None


class Change(NamedTuple):
    before: Version
    after: Version

    @property
    def verb(self) -> str:
        if not self.before:
            return "added"
        return "changed" if self.after else "deleted"

    @property
    def ignored(self) -> bool:
        return self.by_name_only

    @property
    def by_name_only(self) -> bool:
        return self.before == NAME_ONLY

    def describe(self, name: str) -> str:
        verb = "wrote" if self.by_name_only and self.after else self.verb
        return f"{verb} {name}{' (ignored)' if self.ignored else ''}"


class IgnoredChange(Change):
    """To a file that an ignore rule covers. It is stored as a plain Change."""

    @property
    def ignored(self) -> bool:
        return True


def merge(changes: dict[str, Change], later: Mapping[str, Change]) -> None:
    """If the user edited a file between two changes, the later one stands alone, so that undo restores that edit."""
    for name, change in later.items():
        continues = name in changes and (changes[name].after in change or change.before == UNSAVED)
        changes[name] = merged = Change(changes[name].before, change.after) if continues else change
        if merged.before == merged.after and not merged.by_name_only:
            del changes[name]


def unsaved_version(info: os.stat_result) -> Version:
    return f"{UNSAVED} {info.st_size} {info.st_mtime_ns}"
