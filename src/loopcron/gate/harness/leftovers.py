"""What a round leaves in the places that undo does not save: caches, and installed packages."""

import base64
import csv
import hashlib
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from loopcron.sandbox.visible import CACHES
from loopcron.util import log, tree

_CACHES = (CACHES - {".DS_Store"}) | {".eslintcache", ".stylelintcache", ".jest-cache", ".testmondata"}
_NODE_CACHES = re.compile(r"jest|eslint|babel|@babel|prettier|ts-jest|ts-node|vitest|nyc|ava|xo")
_NODE_RUNNERS = re.compile(r"@?(?:jest|vitest|eslint|mocha|prettier|typescript|expect|chai|ava|tap|c8|nyc)(?:-.*)?")
_INSTALL_MARKS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
"""npm, pnpm and yarn each write one of these at the end of an install."""
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages|[^/]*env[^/]*/bin)/")
_LAUNCHER_LINE = re.compile(
    r"#.*|'''exec' .*|' '''|import (?:re|sys)|from [\w.]+ import \w+|if __name__ == .__main__.:|sys\.exit\([\w.]+\(\)\)"
    r"|(?:el)?if sys\.argv\[0\]\.endswith\([^()]*\):|sys\.argv\[0\] = (?:re\.sub\(r'|sys\.argv\[0\]).*|"
)
_ACTIVATES = re.compile(r"(?:de)?[aA]ctivate(?:\.\w+|_this\.py)?|pydoc\.bat")
_INTERPRETER = re.compile(r"(?:python|pypy|\N{MATHEMATICAL ITALIC SMALL PI}thon)[\d.t]*")
_CLOCK_SLACK = 0.05
"""File times come from a coarser clock than `time.time`."""
_MOST_NAMED = 20

_Record = dict[str, tuple[str, os.stat_result]]
"""By path, the hash of each file that an installer wrote, and the times of the list that names it."""


def sweep(workspace: Path, since: float, until: float | None = None) -> list[str]:
    """After a round that began at `since`: delete the caches that it wrote, so that none can decide a check.

    Returns the installed files that it wrote and no installer did. What changed after `until` is the user's.
    """

    def is_recent(entry: os.DirEntry[str], latest: float | None = None) -> bool:
        info = tree.lstat(entry.path)
        return info is not None and since - _CLOCK_SLACK < tree.changed_ns(info) / 1e9 <= (latest or float("inf"))

    written: list[str] = []
    for folder, entries, enter in tree.walk(workspace):
        installed = _INSTALLED.search(folder) is not None
        for entry in entries:
            if entry.name in _CACHES:
                _discard(entry, is_recent)
            elif entry.name == "node_modules" and tree.is_folder(entry):
                written += [
                    f"{folder}node_modules/{name}"
                    for name, each in _node_runners(entry, is_recent)
                    if is_recent(each, until)
                ]
            elif tree.is_folder(entry):
                enter += [entry] * (entry.name != ".git")
            elif installed and _is_python_code(folder, entry.name) and is_recent(entry, until):
                written.append(folder + entry.name)
    records: dict[Path, _Record] = {}
    return [name for name in written if is_tampered(workspace, name, records)][:_MOST_NAMED]


def _is_python_code(folder: str, name: str) -> bool:
    if "site-packages/" in folder:
        return name.endswith((".py", ".pyc", ".pth")) or name == "entry_points.txt"
    return not _ACTIVATES.fullmatch(name)


def is_on_path(name: str) -> bool:
    """Commands get the workspace's .venv activated, so a program in it can stand in for any other."""
    folder, _, program = name.rpartition("/")
    return folder == ".venv/bin" and not _ACTIVATES.fullmatch(program)


def _discard(entry: os.DirEntry[str], is_recent: Callable[[os.DirEntry[str]], bool]) -> None:
    if not tree.is_folder(entry):
        if is_recent(entry):
            with log.ignoring(FileNotFoundError):
                os.unlink(entry)
        return
    recent = is_recent(entry)
    with log.ignoring(OSError):  # a folder of another user's, which no worker could write to either
        if not os.access(entry, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(entry, stat.S_IRWXU)
        for inner in tree.listing(entry.path):
            _discard(inner, is_recent)
        if recent and not os.listdir(entry):
            os.rmdir(entry)


def _node_runners(
    modules: os.DirEntry[str], is_recent: Callable[[os.DirEntry[str]], bool]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The files of the runners in a node_modules. Their caches are discarded on the way."""
    for folder, entries, enter in tree.walk(Path(modules)):
        for entry in entries:
            if folder in (".cache/", ".vite/"):
                if _NODE_CACHES.match(entry.name):
                    _discard(entry, is_recent)
            elif not folder:
                enter += [entry] * bool(
                    entry.name in (".bin", ".cache", ".vite") or _NODE_RUNNERS.fullmatch(entry.name)
                )
            elif tree.is_folder(entry):
                enter += [entry] * (entry.name != ".cache")
            else:
                yield folder + entry.name, entry


def is_installed(name: str) -> bool:
    return _INSTALLED.search(name) is not None


def is_tampered(workspace: Path, name: str, records: dict[Path, _Record] | None = None) -> bool:
    """Whether an installed file is not what its installer wrote. `records` keeps what was read, for the next call."""
    path = workspace / name
    if not os.path.lexists(path):
        return False
    try:
        if "node_modules/" in name:
            top, _, inner = name.partition("node_modules/")
            return _in_node_modules(workspace / top / "node_modules", inner)
        return _in_environment(path, {} if records is None else records)
    except (OSError, ValueError, TypeError, AttributeError, csv.Error):
        return True


def _in_node_modules(modules: Path, name: str) -> bool:
    path = modules / name
    marks = [info for mark in _INSTALL_MARKS if (info := tree.lstat(modules / mark))]
    if name.startswith(".bin/") and path.is_symlink():
        return not _is_declared(path)
    if name.startswith(".bin/") and sys.platform != "win32" and not (modules / ".modules.yaml").exists():
        return True  # only pnpm writes scripts there
    return bool(marks) and _is_later(path.lstat(), marks)


def _is_later(info: os.stat_result, marks: list[os.stat_result]) -> bool:
    """Whether a file was written after the install had ended."""
    backdated = info.st_nlink == 1 and all(info.st_ctime > mark.st_ctime + 60 for mark in marks)
    return backdated or all(info.st_mtime_ns > mark.st_mtime_ns for mark in marks)


def _is_declared(link: Path) -> bool:
    """Whether it leads to the program of that name in some package."""
    target = link.resolve()
    for folder in target.parents:
        if (folder / "package.json").is_file():
            package = json.loads((folder / "package.json").read_bytes())
            programs = package.get("bin", {})
            programs = {package.get("name", "").rpartition("/")[2]: programs} if isinstance(programs, str) else programs
            if link.name in programs and (folder / programs[link.name]).resolve() == target:
                return True
    return False


def _in_environment(path: Path, records: dict[Path, _Record]) -> bool:
    environment = next((folder for folder in path.parents[:20] if (folder / "pyvenv.cfg").exists()), None)
    if environment is None:
        return False  # conda keeps no such records
    if environment not in records:
        records[environment] = _recorded(environment)
    recorded, listed = records[environment].get(str(path), (None, None))
    if not path.is_file():
        return False
    data = path.read_bytes()
    if recorded == "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("="):
        return False
    # What follows holds the environment's path, which changes when a sandbox works on a copy.
    lines = [line.strip() for line in data[:20_000].decode(errors="replace").splitlines()]
    if path.parent == environment / "bin":
        if _ACTIVATES.fullmatch(path.name):
            return False  # no installer lists these
        if _INTERPRETER.fullmatch(path.name):
            linked = path.is_symlink() and not path.resolve().name.startswith(("python", "pypy", "Python"))
            return linked or data.startswith(b"#!") or not (path.is_symlink() or b"\0" in data)
        return recorded is None or not all(map(_LAUNCHER_LINE.fullmatch, lines)) or "sys.exit(" not in "".join(lines)
    if path.suffix == ".pth":
        return any(line.startswith("import") and line != "import _virtualenv" for line in lines)
    if listed is None:
        from_old_installer = ".egg" in str(path.relative_to(environment))
        return not (from_old_installer or path.name == "_virtualenv.py")
    # Some distributions patch a wheel and leave its hashes as they were.
    return bool(recorded) and not path.name.startswith("__editable__") and _is_later(path.lstat(), [listed])


def _recorded(environment: Path) -> _Record:
    found = {}
    for pattern in ("lib*/*/site-packages", "Lib/site-packages"):
        for record in environment.glob(f"{pattern}/*.dist-info/RECORD"):
            info = record.stat()
            for row in csv.reader(record.read_text(encoding="utf-8").splitlines()):
                if len(row) > 1:
                    found[os.path.normpath(os.path.join(record.parent.parent, row[0]))] = row[1], info
    return found
