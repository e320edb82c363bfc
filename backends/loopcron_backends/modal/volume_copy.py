"""The container's working copy of the Volume.

Modal commits a Volume by itself every few seconds, so a run that worked in it could not be kept from writing once it
had lost its lease. Nor do locks work there, and `commit` may reload, which fails while a file is open. So a run works
on the container's own disk, and only `push` writes to the Volume.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from loopcron.util import tree
from loopcron_backends.modal import layout

_Version = tuple[int, str]
"""The kind of a file, and its stamp."""
_FOLDER = (stat.S_IFDIR, tree.FOLDER)


class VolumeCopy:
    def __init__(self, volume: Path, copy: Path, stays: Callable[[str], bool]) -> None:
        """`stays` picks the paths that are never pushed."""
        self._volume = volume
        self._copy = copy
        self._stays = stays
        self._pushed: dict[str, _Version] = {}

    def load(self) -> None:
        for part in (layout.FILES, layout.STATE):
            if (self._volume / part).is_dir():
                shutil.copytree(self._volume / part, self._copy / part, symlinks=True, dirs_exist_ok=True)
        self._pushed = {name: stamp for name, stamp, _ in self._scan()}

    def push(self, may_write: Callable[[], None]) -> bool:
        """Whether anything had changed. Only what this container changed is written, so the user's uploads stay."""
        changed = False
        present = set()
        for name, stamp, parent in self._scan():
            present.add(name)
            if self._pushed.get(name) != stamp:
                with contextlib.suppress(FileNotFoundError):  # a command is still at work
                    self._write(name, stamp[0], parent, may_write)
                    self._pushed[name] = stamp
                    changed = True
            if name == layout.STATE:
                changed |= self._delete(f"{layout.FILES}/", present, may_write)
        return self._delete("", present, may_write) or changed

    def _scan(self) -> Iterator[tuple[str, _Version, int]]:
        """Files come before state, so that the snapshot never speaks of work that the Volume lacks.

        Unlike `tree.walk`, this holds folders open, or a worker could swap one for a link to what its sandbox hides.
        """
        if sys.platform == "win32":
            raise NotImplementedError
        for part in (layout.FILES, layout.STATE):
            (self._copy / part).mkdir(parents=True, exist_ok=True)
            yield part, _FOLDER, -1
            for folder, folders, files, parent in os.fwalk(self._copy / part):
                above = Path(folder).relative_to(self._copy).as_posix()
                folders[:] = [each for each in folders if not self._stays(f"{above}/{each}")]
                for each in (*folders, *files):
                    with contextlib.suppress(FileNotFoundError):
                        info = os.lstat(each, dir_fd=parent)
                        kind = stat.S_IFMT(info.st_mode)
                        name = f"{above}/{each}"
                        if kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK) and not self._stays(name):
                            yield name, (kind, tree.stamp(info)), parent

    def _write(self, name: str, kind: int, parent: int, may_write: Callable[[], None]) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        target = self._volume / name
        draft = self._volume / "draft"
        may_write()
        if kind != self._pushed.get(name, (kind,))[0]:
            self._remove(name)
        if kind == stat.S_IFDIR:
            target.mkdir(exist_ok=True)
            return
        draft.unlink(missing_ok=True)
        if kind == stat.S_IFLNK:
            draft.symlink_to(os.readlink(target.name, dir_fd=parent))
        else:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(target.name, flags, dir_fd=parent), "rb") as source, open(draft, "wb") as copy:
                shutil.copyfileobj(source, copy)
                draft.chmod(stat.S_IMODE(os.fstat(source.fileno()).st_mode))
        may_write()
        os.replace(draft, target)  # Modal may commit at any moment, and must never find half a file

    def _delete(self, within: str, present: set[str], may_write: Callable[[], None]) -> bool:
        gone = sorted((name for name in self._pushed.keys() - present if name.startswith(within)), reverse=True)
        for name in gone:
            may_write()
            if self._pushed.pop(name) != _FOLDER:
                (self._volume / name).unlink(missing_ok=True)
            else:
                with contextlib.suppress(OSError):  # the user has uploaded something into it
                    (self._volume / name).rmdir()
        return bool(gone)

    def _remove(self, name: str) -> None:
        """What was of another kind. Its contents are forgotten, so that none is later sought through a link."""
        if self._pushed.pop(name) == _FOLDER:
            shutil.rmtree(self._volume / name)
            self._pushed = {each: stamp for each, stamp in self._pushed.items() if not each.startswith(f"{name}/")}
        else:
            (self._volume / name).unlink(missing_ok=True)
