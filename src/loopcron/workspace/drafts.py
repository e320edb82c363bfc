"""Contents that files have only for a while, as when the user saves an edit and a running command then overwrites it.

Nothing tells whose they are, so undo does not restore them. They are kept for the user to find.
"""

import hashlib
import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from loopcron.util import log, tree
from loopcron.workspace import walk

PAUSE = 0.1
_PAUSE_PER_SECOND = 20
"""So looking takes at most a twentieth of a processor."""
_LARGEST = 1_000_000
_MOST_BYTES = 50_000_000
_MOST_PER_FILE = 10


class Drafts:
    """Looks at the files that are not ignored, on a thread of its own, until it is stopped."""

    def __init__(self, workspace: Path, hidden: frozenset[str]) -> None:
        self._workspace = workspace
        self._hidden = hidden
        self._since = time.time_ns()
        self._stamps: dict[str, str] = {}
        self._seen: dict[str, list[bytes]] = defaultdict(list)
        self._room = _MOST_BYTES
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def keep(self, folder: Path, known: Container[str]) -> bool:
        """Once stopped, writes each as NAME.1, NAME.2 and so on, unless the file has it or its hash is `known`."""
        kept = False
        for name, versions in self._seen.items():
            path = self._workspace / name
            if (info := tree.lstat(path)) and tree.stamp(info) == self._stamps[name]:
                versions.pop()
            for data in (data for data in versions if hashlib.sha256(data).hexdigest() not in known):
                number = 1
                while (draft := folder / f"{name}.{number}").exists():
                    number += 1
                with log.ignoring(OSError):
                    draft.parent.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(data)
                    kept = True
        self._seen.clear()
        return kept

    def _watch(self) -> None:
        took = 0.0
        while not self._stopped.wait(max(PAUSE, took * _PAUSE_PER_SECOND)):
            began = time.thread_time()
            with log.ignoring(OSError):
                self._look()
            took = time.thread_time() - began

    def _look(self) -> None:
        for name, entry in walk.files(self._workspace, enter=lambda folder: folder not in self._hidden):
            if self._stopped.is_set():
                return
            info = tree.lstat(entry.path)
            if not info or tree.changed_ns(info) < self._since or name in self._hidden:
                continue
            fits = stat.S_ISREG(info.st_mode) and 0 < info.st_size <= min(_LARGEST, self._room)
            if fits and self._stamps.get(name) != tree.stamp(info):
                with log.ignoring(OSError):
                    self._add(name, _read(entry.path))
                    self._stamps[name] = tree.stamp(info)

    def _add(self, name: str, data: bytes) -> None:
        versions = self._seen[name]
        versions.append(data)
        self._room -= len(data)
        if len(versions) > _MOST_PER_FILE:
            self._room += len(versions.pop(0))


def _read(path: str) -> bytes:
    """The worker is running, and may have put a link or a pipe in the file's place by now."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
        return file.read(_LARGEST) or b""
