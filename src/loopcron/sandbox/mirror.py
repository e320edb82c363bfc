"""A faithful copy of a folder, for commands whose writes are thrown away, in sandboxes that have no overlay.

Nothing is ever written back. The copy is kept between runs, and only what differs is copied: for each folder, the
index holds how the original and the copy were listed when they were last alike.
"""

import contextlib
import marshal
import operator
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.sandbox import space
from loopcron.sandbox.box import Box, make_mask, remove_tree
from loopcron.sandbox.git_index import Checkout, enclosing_git
from loopcron.state import files
from loopcron.state.home import id_of, private
from loopcron.util import log
from loopcron.util.paths import around, is_plain_file, pointed_at, under, within

assert sys.platform != "win32"

from loopcron.sandbox.copying import Copier, NoRoom, describe  # noqa: E402

_UNSETTLED_NS = 20_000_000
"""File times move in ticks, so a file changed this recently can change again and keep its stamp."""
_COARSE_NS = 10_000_000
_HOLDS_PATHS = re.compile(r"/site-packages/(?:[^/]+\.pth|__editable__[^/]*|[^/]+/direct_url\.json)$")
_JOURNALS = ("-wal", "-journal")
_TRIES = 5
_FOLDER = "folder"
_MASK = "mask"
_STAND_IN = "stand-in"

Listing = dict[str, tuple[int, ...] | str]
"""Each name's stamp, or one of the words above. The folder itself is "."."""
_stamp = operator.attrgetter("st_ctime_ns", "st_mtime_ns", "st_mode", "st_size", "st_ino")


class _Folder(NamedTuple):
    """A folder and its copy, when they were last alike."""

    real: bytes
    copies: bytes
    """The two listings, which are unpacked only if something has changed."""
    folders: list[str]
    files: list[str]
    digests: tuple[int, int] | None
    """Of the stamps of `files` on each side. None where they do not tell enough."""


class Mirror:
    def __init__(self, box: Box, source: Path, *, mounted: bool = False, checkout: Checkout | None = None) -> None:
        """A `mounted` copy is shown at the original's path. In a `checkout`, the index can be replaced."""
        policy = box.policy
        self._source = source
        self._stop = box.stop
        self._mounted = mounted
        store = box.scratch("store") if policy.trial else policy.store
        self.path = private(space.place(store, source, policy.git))
        self._file = store / "copies" / id_of(source) / ("mounted.index" if mounted else "moved.index")
        space.bound_copies(self._file.parent)
        self.tree = self._file.with_name("tree")
        """Holds the copy, and stands for the top of the checkout if that lies higher."""
        self.git = self._file.with_name("git")
        """Holds the checkout's index."""
        remove_tree(self.git)
        self._special: dict[str, dict[str, str]] = {}
        above = enclosing_git(source, policy.git)
        if checkout and checkout.folder.is_relative_to(source):
            self.git = self.path / checkout.folder.relative_to(source)
        elif checkout:
            checkout.make_stand_in(private(self.git))
            self._special = {} if above else {"": {".git": _STAND_IN}}
        self._clear_around()
        if above:
            (self.tree / ".git").symlink_to(self.git if checkout else above)
            self._link_around(above.parent, policy.readable)
        for path in filter(under([source]), (*policy.hidden, store, box.scratch("tmp").parent)):
            folder, slash, name = path.relative_to(source).as_posix().rpartition("/")
            if path != source:
                self._special.setdefault(folder + slash, {})[name] = _MASK
        self._linked: dict[tuple[int, int], str] = {}
        """The first copy of each file that has several names."""

    def refresh(self) -> None:
        """Make the copy like the original again, whatever was done to either."""
        self._linked = {}
        try:
            self._refresh(Copier(shutil.disk_usage(self.path).free // 2))
        except NoRoom:
            remove_tree(self._file.parent)
            raise Blocked(
                f"The sandbox here runs checks on a copy of {self._source}, and that would fill the disk. Free some "
                "space, move bulk data out of the workspace and name it in `readable`, or install bubblewrap 0.11, "
                "which needs no copy."
            ) from None

    def _refresh(self, copier: Copier) -> None:
        known = self._load()
        index: dict[str, _Folder] = {}
        mended: dict[str, Listing] = {}
        source = f"{self._source}/"
        copy = f"{self.path}/"
        pending = [""]
        while pending:
            folder = pending.pop()
            old = known.get(folder)
            if old and self._is_unchanged(folder, old):
                index[folder] = old
                inner = old.folders
            else:
                mended[folder] = self._mend(folder, old, copier)
                inner = [name for name, stamp in mended[folder].items() if stamp == _FOLDER]
            pending += [f"{folder}{name}/" for name in inner]
        # Only now, since a new link changes the stamp of a file's other names, and a folder may be read-only.
        for folder, real in reversed(mended.items()):
            dated = False
            with contextlib.suppress(FileNotFoundError, PermissionError):
                info = os.stat(source + folder)
                describe(copy + folder, info, without=0 if real else stat.S_IRWXU)
                # On a local disk with fine times, a folder whose stamp is the same has the same names.
                dated = bool(os.major(info.st_dev) and info.st_ctime_ns % _COARSE_NS) and folder not in self._special
            index[folder] = _record(real, _listing(copy + folder), dated=dated)
        if mended:
            with log.ignoring(OSError):  # an old index only means copying more
                files.replace(self._file, marshal.dumps({name: (*each,) for name, each in index.items()}), sync=False)

    def _load(self) -> dict[str, _Folder]:
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError, AttributeError):
            return {name: _Folder(*each) for name, each in marshal.loads(self._file.read_bytes()).items()}
        return {}

    def _is_unchanged(self, folder: str, old: _Folder) -> bool:
        original = f"{self._source}/{folder}"
        copy = f"{self.path}/{folder}"
        if old.digests and folder not in self._special:
            return old.digests == (_digest(original, old.files), _digest(copy, old.files))
        return _packed(self._originals(original, folder)) == old.real and _packed(_listing(copy)) == old.copies

    def _originals(self, path: str, folder: str) -> Listing:
        real = _listing(path)
        if special := self._special.get(folder):
            real |= {name: word for name, word in special.items() if name in real}
        return real

    def _mend(self, folder: str, old: _Folder | None, copier: Copier) -> Listing:
        """Make one folder's entries alike. Returns the listing to remember."""
        copy = f"{self.path}/{folder}"
        os.chmod(copy, stat.S_IRWXU)  # a command may have closed it
        real = self._originals(f"{self._source}/{folder}", folder)
        copies = _listing(copy)
        was_real = _unpacked(old.real) if old else {}
        was_copied = _unpacked(old.copies) if old else {}
        for _ in range(_TRIES):
            settled = time.time_ns() - _UNSETTLED_NS
            untouched = {name for name, stamp in copies.items() & was_copied.items() if stamp != _FOLDER}
            good = untouched & {name for name, _ in real.items() & was_real.items()}
            good |= {name for name, stamp in real.items() if stamp == _FOLDER == copies.get(name)}
            for name in copies.keys() - good - {"."}:
                if copies[name] == _FOLDER:
                    remove_tree(Path(copy, name))
                else:
                    os.unlink(copy + name)
            for name in sorted(real.keys() - good - {"."}):
                self._stop.check()
                self._copy_in(folder + name, real[name], copier)
            if not any(name.endswith(_JOURNALS) for name in real):
                break
            # A database and its journal are of use only if they are copied from one moment.
            was_real, real = real, self._originals(f"{self._source}/{folder}", folder)
            was_copied = copies = _listing(copy)
            if real == was_real:
                break
            self._linked = {}
        else:
            real = was_real
        return {name: () if type(stamp) is tuple and stamp[0] > settled else stamp for name, stamp in real.items()}

    def _copy_in(self, name: str, stamp: tuple[int, ...] | str, copier: Copier) -> None:
        original = f"{self._source}/{name}"
        copy = f"{self.path}/{name}"
        if stamp == _FOLDER:
            os.mkdir(copy, stat.S_IRWXU)
        elif stamp == _MASK:
            make_mask(Path(copy), folder=os.path.isdir(original))
        elif stamp == _STAND_IN:
            os.symlink(self.git, copy)
        else:
            with contextlib.suppress(FileNotFoundError):  # it has just been removed
                self._copy_entry(name, original, copy, copier)

    def _copy_entry(self, name: str, original: str, copy: str, copier: Copier) -> None:
        info = os.lstat(original)
        if stat.S_ISLNK(info.st_mode):
            os.symlink(self._from_copy(name, os.readlink(original)), copy)
            describe(copy, info)
        elif not stat.S_ISREG(info.st_mode):
            with contextlib.suppress(PermissionError):  # macOS lets only root make a socket in this way
                kind = stat.S_IFMT(info.st_mode)
                if kind in (stat.S_IFIFO, stat.S_IFSOCK):
                    os.mknod(copy, kind)
                    describe(copy, info)
        elif not self._mounted and (moved := self._moved(original, info)):
            Path(copy).write_bytes(moved)
            describe(copy, info)
        elif first := self._linked.get((info.st_dev, info.st_ino)):
            os.link(first, copy)
        else:
            copier.copy(original, copy, info)
            if info.st_nlink > 1:
                self._linked[info.st_dev, info.st_ino] = copy

    def _moved(self, original: str, info: os.stat_result) -> bytes | None:
        """What a file must hold in the copy, if it names a place: git's pointers, and a Python environment's paths."""
        folder, _, name = original.rpartition("/")
        in_bin = folder.endswith("/bin") and os.path.exists(f"{folder}/../pyvenv.cfg")
        named = name == ".git" or in_bin or _HOLDS_PATHS.search(original)
        if not named or info.st_size > 100_000 or not os.access(original, os.R_OK):
            return None
        data = Path(original).read_bytes()
        if name == ".git":
            target = pointed_at(Path(original)) if data.startswith(b"gitdir:") else None
            return os.fsencode(f"gitdir: {target}\n") if target and not within(target, [self._source]) else None
        if b"\0" in data or " " in str(self.path):  # a #! line cannot hold a space
            return None
        moved = re.sub(re.escape(os.fsencode(self._source)) + rb"(?![\w.-])", lambda _: os.fsencode(self.path), data)
        return moved if moved != data else None

    def _from_copy(self, name: str, target: str) -> str:
        """A relative link that leaves the folder has to be spelled out, unless the copy is mounted in its place."""
        leaves = os.path.normpath(os.path.join(os.path.dirname(name), target)).split("/")[0] == ".."
        return os.path.normpath((self._source / name).parent / target) if leaves and not self._mounted else target

    def _clear_around(self) -> None:
        for folder in self.path.parents[: len(self.path.relative_to(self.tree).parts)]:
            for entry in folder.iterdir():
                if entry.is_symlink() or not entry.is_dir():
                    entry.unlink()
                elif not self.path.is_relative_to(entry):
                    remove_tree(entry)

    def _link_around(self, top: Path, readable: Sequence[Path]) -> None:
        """What may be read in the rest of the checkout is found by the same relative path from the copy."""
        done = [self._source, top / ".git"]
        for root in sorted(top if top.is_relative_to(path) else path for path in readable if path.exists()):
            for path in around(root, [self._source])[0] if root.is_relative_to(top) else ():
                if not within(path, done):
                    link = self.tree / path.relative_to(top)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    if path.name == ".gitignore" and is_plain_file(path):  # git follows no link to one
                        shutil.copyfile(path, link)
                    else:
                        link.symlink_to(path)
                    done.append(path)


def _listing(folder: str) -> Listing:
    """Empty if the folder cannot be read."""
    try:
        handle = os.open(folder.rstrip("/"), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return {}
    try:
        found: Listing = {".": _stamp(os.fstat(handle))}
        with os.scandir(handle) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    found[entry.name] = _FOLDER
                    continue
                try:
                    info = entry.stat(follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                found[entry.name] = _stamp(info)
        return found
    finally:
        os.close(handle)


def _record(real: Listing, copies: Listing, *, dated: bool) -> _Folder:
    folders = [name for name, stamp in real.items() if stamp == _FOLDER]
    names = [name for name, stamp in real.items() if stamp != _FOLDER]
    digests = None
    if dated and real and real.keys() == copies.keys():
        digests = hash(tuple(real[name] for name in names)), hash(tuple(copies[name] for name in names))
    return _Folder(_packed(real), _packed(copies), folders, names, digests)


def _digest(folder: str, names: list[str]) -> int | None:
    """This runs for every file at every use, and is a third faster than listing the folder."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return hash(tuple([_stamp(os.lstat(name, dir_fd=handle)) for name in names]))
        finally:
            os.close(handle)
    except OSError:
        return None


def _packed(listing: Listing) -> bytes:
    return marshal.dumps(listing, 2)  # later versions write equal values in different ways


def _unpacked(data: bytes) -> Listing:
    with contextlib.suppress(EOFError, ValueError, TypeError):
        return dict(marshal.loads(data))
    return {}
