"""A copy of a folder without its hidden files, for sandboxes that have no overlay.

It is kept between runs, and only what differs is copied. The index pairs each original's stamp with its copy's. A copy
whose stamp has moved was changed by a command; an original whose stamp has moved was changed by someone else, and is
never written over.
"""

import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.sandbox.box import Box, remove_tree
from loopcron.sandbox.git_index import Checkout, enclosing_git
from loopcron.sandbox.visible import CACHES
from loopcron.state import files
from loopcron.state.home import id_of, private
from loopcron.util import log, tree
from loopcron.util.paths import around, is_plain_file, is_real, pointed_at, under, within
from loopcron.util.tree import FOLDER, stamp

LARGEST = 200_000_000
"""A larger file is linked to, not copied, and so is read-only."""
_UNSETTLED_NS = 20_000_000
"""File times move in ticks, so a file changed this recently can change again and keep its stamp."""
_HOLDS_PATHS = re.compile(r"/site-packages/(?:[^/]+\.pth|__editable__[^/]*|[^/]+/direct_url\.json)$")

Tree = dict[str, os.stat_result]


class _Index(NamedTuple):
    originals: dict[str, str]
    copies: dict[str, str]
    unsettled: list[str]


def place(store: Path, source: Path, git: Sequence[Path]) -> Path:
    """The copy has the original's name, which tools take for the project's, and its place in a checkout."""
    top = (enclosing_git(source, git) or source).parent
    return store / "copies" / id_of(source) / "tree" / source.relative_to(top)


class Mirror:
    def __init__(
        self, box: Box, source: Path, *, originals: Path | None = None, checkout: Checkout | None = None
    ) -> None:
        """`originals` is where commands can read `source`, if not at its path. A `checkout` gets a stand-in .git."""
        policy = box.policy
        self._source = source
        self._stop = box.stop
        self._originals = originals
        store = box.scratch("store") if policy.trial else policy.store
        self.path = private(place(store, source, policy.git))
        self._file = store / "copies" / id_of(source) / "index.json"
        self.tree = self._file.with_name("tree")
        """Holds the copy, and stands for the top of the checkout if that lies higher."""
        self.git = self._file.with_name("git")
        remove_tree(self.git)
        if checkout:
            checkout.make_stand_in(private(self.git))
        above = enclosing_git(source, policy.git)
        self._stand_ins = {".git": self.git} if checkout and not above else {}
        self._clear_around()
        if above:
            (self.tree / ".git").symlink_to(self.git if checkout else above)
            self._link_around(above.parent, policy.readable)
        self._index = files.load_hint(self._file, _Index) or _Index({}, {}, [])
        self._saved = repr(self._index)
        self._hidden = self._names(*policy.hidden, box.scratch("tmp").parent)
        self._git = self._names(*policy.git)
        self._frozen = under(filter(under([source]), (*policy.frozen, *policy.hidden)))
        self.linked: set[str] = set()
        box.cleanup.callback(self._save)

    def refresh(self) -> None:
        """Make the copy like the original again, whatever was done to either."""
        began = time.time_ns()
        real = _scan(self._source, without=self._hidden, shut=self._git)
        copies = _scan(self.path, own=True)
        stamps = tree.stamps(real)
        stamps |= {name: f"link {self._originals} {self._stand_ins.get(name)}" for name in self._git & real.keys()}
        stale = tree.differing(self._index.originals, stamps) | tree.differing(self._index.copies, tree.stamps(copies))
        good = copies.keys() - stale - {*self._index.unsettled}
        # A large file that a command wrote is in the copy already, and stays the command's to change.
        written = {name for name in good if stat.S_ISREG(copies[name].st_mode)}
        large = {name for name, info in real.items() if info.st_size > LARGEST} - written
        self.linked = (self._git & real.keys()) | large
        good -= large
        for name in sorted(copies.keys() - good, reverse=True):
            if stat.S_ISDIR(copies[name].st_mode):
                remove_tree(self.path / name)
            else:
                os.unlink(self.path / name)
        wanted = sorted(real.keys() - good)
        self._check_room(sum(real[name].st_size for name in wanted if name not in self.linked))
        self._index = _Index({n: stamps[n] for n in good}, {n: self._index.copies[n] for n in good}, [])
        for name in wanted:
            self._stop.check()
            if self._copy_in(name, real[name]):
                self._index.originals[name] = stamps[name]
                self._index.copies[name] = stamp(os.lstat(self.path / name))
                if stamps[name] != FOLDER and real[name].st_ctime_ns > began - _UNSETTLED_NS:
                    self._index.unsettled.append(name)

    def write_back(self) -> list[str]:
        """Make the changes since `refresh` in the original. Returns the names that were left as they are."""
        index = self._index
        copies = _scan(self.path, own=True)
        differing = tree.differing(index.copies, tree.stamps(copies))
        changed = sorted(differing & copies.keys())
        # What stands where a folder has to go, or the other way round, can only be replaced once it is deleted.
        swapped = {n for n in changed if n in index.copies and FOLDER in (index.copies[n], stamp(copies[n]))}
        later = under(map(Path, swapped))
        waiting = [name for name in changed if swapped and later(Path(name))]
        refused = [name for name in sorted({*changed} - {*waiting}) if not self._put(name, copies[name])]
        refused = [name for name in refused if CACHES.isdisjoint(name.split("/"))]  # as beside protected tests
        # What was refused may be another file moved there, and then deleting that one would lose it.
        safe = not refused and all(map(self._may_change, swapped))
        for name in sorted((differing - copies.keys()) | swapped, reverse=True):
            if not (safe and self._delete(name)) and index.copies[name] != FOLDER:
                refused.append(name)
        return sorted({*refused, *(name for name in waiting if not self._put(name, copies[name]))})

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

    def _names(self, *paths: Path) -> set[str]:
        return {path.relative_to(self._source).as_posix() for path in filter(under([self._source]), paths)}

    def _check_room(self, size: int) -> None:
        if size and size > shutil.disk_usage(self.path).free // 2:
            raise Blocked(
                f"The sandbox here works on a copy of {self._source}, and {size // 10**6} MB would fill the disk. "
                "Free some space, or move bulk data out of the workspace and name it in `readable`."
            )

    def _copy_in(self, name: str, info: os.stat_result) -> bool:
        original = self._source / name
        copy = self.path / name
        try:
            if name in self._stand_ins:
                copy.symlink_to(self._stand_ins[name])
            elif name in self._git and stat.S_ISREG(info.st_mode) and not self._originals:
                copy.write_bytes(os.fsencode(f"gitdir: {pointed_at(original)}\n"))
            elif name in self._git and not stat.S_ISDIR(info.st_mode):
                self.linked.discard(name)  # only a folder can be mounted without following a link
                _copy(original, copy, info, lambda target: target)
            elif name in self.linked:
                copy.symlink_to((self._originals or self._source) / name)
            else:
                _copy(original, copy, info, lambda target: self._from_copy(name, target))
                if not self._originals and " " not in str(self.path):  # a #! line cannot hold a space
                    _relocate(copy, original, info, self._source, self.path)
        except (FileNotFoundError, PermissionError):
            return False  # so it is not in the index, and its absence is never taken for a deletion
        return True

    def _from_copy(self, name: str, target: str) -> str:
        """A relative link that leaves the folder has to be spelled out, unless the copy is mounted in its place."""
        leaves = os.path.normpath(os.path.join(os.path.dirname(name), target)).split("/")[0] == ".."
        return os.path.normpath((self._source / name).parent / target) if leaves and not self._originals else target

    def _to_original(self, target: str) -> str:
        inside = Path(target).is_relative_to(self.path)
        return str(self._source / Path(target).relative_to(self.path)) if inside else target

    def _may_change(self, name: str) -> bool:
        """Whether the original may be changed: it is not frozen, lies behind no link, and is as it was."""
        original = self._source / name
        if name in self.linked or self._frozen(original) or not is_real(original.parent):
            return False
        now = stamp(os.lstat(original)) if os.path.lexists(original) else None
        return now == self._index.originals.get(name) or (now == FOLDER and name not in self._index.originals)

    def _put(self, name: str, info: os.stat_result) -> bool:
        original = self._source / name
        if not self._may_change(name) or not original.parent.is_dir():
            return False
        draft = original if stat.S_ISDIR(info.st_mode) else original.with_name(f".loopcron-{os.urandom(6).hex()}")
        try:
            _copy(self.path / name, draft, info, self._to_original)
            _relocate(draft, self.path / name, info, self.path, self._source)
            os.replace(draft, original)
        except (PermissionError, IsADirectoryError, FileExistsError):
            return False
        finally:
            if draft != original:
                draft.unlink(missing_ok=True)
        self._index.originals[name] = stamp(os.lstat(original))
        self._index.copies[name] = stamp(info)
        return True

    def _delete(self, name: str) -> bool:
        if not self._may_change(name):
            return False
        try:
            (os.rmdir if self._index.originals[name] == FOLDER else os.unlink)(self._source / name)
        except OSError:
            return False  # a folder that holds something hidden, frozen or new
        del self._index.originals[name], self._index.copies[name]
        return True

    def _save(self) -> None:
        with log.ignoring(OSError):  # an old index only means copying more
            if repr(self._index) != self._saved:
                files.save(self._file, self._index, sync=False)


def _scan(root: Path, *, without: Container[str] = (), shut: Container[str] = (), own: bool = False) -> Tree:
    """Folders, files and links, but not what is within the `shut` folders.

    In our `own` copy, what a command made unreadable is made readable again, so that it is not taken for deleted.
    """
    found: Tree = {}
    absent = (FileNotFoundError,) if own else (FileNotFoundError, PermissionError)
    for folder, entries, enter in tree.walk(root, _unlock_and_list if own else tree.listing):
        for entry in entries:
            name = folder + entry.name
            if name in without:
                continue
            try:
                info = entry.stat(follow_symlinks=False)
            except absent:
                continue
            kind = stat.S_IFMT(info.st_mode)
            if own and kind == stat.S_IFREG and not info.st_mode & stat.S_IRUSR:
                os.chmod(entry, info.st_mode | stat.S_IRUSR)
                info = os.lstat(entry)
            if kind in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                found[name] = info
            elif own:
                os.unlink(entry)
            if kind == stat.S_IFDIR and name not in shut:
                enter.append(entry)
    return found


def _unlock_and_list(folder: str) -> tree.Entries:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, stat.S_IRWXU)
    return list(os.scandir(folder))


def _copy(source: Path, target: Path, info: os.stat_result, relink: Callable[[str], str]) -> None:
    """Times are kept, for make and for Python's bytecode."""
    if stat.S_ISDIR(info.st_mode):
        target.mkdir(mode=info.st_mode & 0o777 | stat.S_IRWXU, exist_ok=True)
    elif stat.S_ISLNK(info.st_mode):
        target.symlink_to(relink(os.readlink(source)))
    elif sys.platform != "win32":
        unlinked = os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
        with open(unlinked, "rb") as reading, open(target, "xb") as writing:
            os.fchmod(writing.fileno(), info.st_mode & 0o777)
            shutil.copyfileobj(reading, writing)
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def _relocate(file: Path, source: Path, info: os.stat_result, old: Path, new: Path) -> None:
    """A Python environment holds absolute paths to itself and its project. Rewrite them from `old` to `new`."""
    in_bin = source.parent.name == "bin" and (source.parents[1] / "pyvenv.cfg").exists()
    if stat.S_ISREG(info.st_mode) and info.st_size < 100_000 and (in_bin or _HOLDS_PATHS.search(str(source))):
        data = file.read_bytes()
        moved = re.sub(re.escape(os.fsencode(old)) + rb"(?![\w.-])", lambda _: os.fsencode(new), data)
        if moved != data and b"\0" not in data:
            file.write_bytes(moved)
