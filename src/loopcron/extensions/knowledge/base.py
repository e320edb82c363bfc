"""The base's files: reading records, and replacing them in turn with other loops."""

import contextlib
import re
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from loopcron.errors import Deferred
from loopcron.extensions.knowledge import front_matter
from loopcron.state import files, lock
from loopcron.util import markdown, similarity
from loopcron.util.log import ignoring
from loopcron.workspace import walk

LARGEST_RECORD = 20_000_000
_OWN = ".loopcron"
_PATIENCE = 60.0


def read(path: Path) -> str | None:
    """Bytes that are not UTF-8 are written back as they were."""
    try:
        return files.patiently(path.read_bytes).decode(errors="surrogateescape")
    except FileNotFoundError:
        return None


class Record:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text

    @cached_property
    def title(self) -> str:
        heading = re.search(r"^#\s+(.*\S)", self.body, re.M)
        return front_matter.value(self.text, "title") or (heading[1] if heading else self.path.stem)

    @cached_property
    def words(self) -> similarity.Words:
        return similarity.words(self.title)

    @cached_property
    def body(self) -> str:
        return markdown.body_without(self.text, "timeline")

    @cached_property
    def timeline(self) -> list[str]:
        return markdown.timeline(self.text)

    @cached_property
    def status(self) -> str:
        return front_matter.value(self.text, "status").casefold()

    @cached_property
    def domains(self) -> list[str]:
        return [markdown.slug(name) for names in front_matter.values(self.text, "domain") for name in names.split(",")]

    @cached_property
    def frequency(self) -> int:
        written = re.match(r"\d{1,9}", front_matter.value(self.text, "frequency"))
        return int(written[0]) if written else max(1, sum(line[0] in "-*+" for line in self.timeline))


def pages(folder: Path) -> Iterator[Path]:
    """A link is none of them, since it could lead to any file of the user's."""
    for name, entry in walk.files(folder, ignore=False) if not folder.is_symlink() else ():
        seen = not any(part.startswith(".") for part in name.split("/"))
        if seen and name.lower().endswith(".md") and entry.is_file(follow_symlinks=False):
            yield Path(entry)


def records(base: Path, kind: str) -> tuple[list[Record], list[Path]]:
    """And the files that cannot be read as one. The README of a kind's folder is its schema."""
    found = []
    unread = []
    for path in pages(base / kind):
        if path.parent == base / kind and path.name.lower() == "readme.md":
            continue
        text = None
        with ignoring(OSError):
            text = read(path) if path.stat().st_size <= LARGEST_RECORD else None
        if text is None or "\0" in text:
            unread.append(path)
        else:
            found.append(Record(path, text))
    return found, unread


@contextlib.contextmanager
def locked(base: Path) -> Iterator[None]:
    """The lock lies in the base, so it binds every loop that writes there, whatever its LOOPCRON_HOME."""
    (base / _OWN).mkdir(parents=True, exist_ok=True)
    limit = time.monotonic() + _PATIENCE

    def wait() -> None:
        if time.monotonic() > limit:
            raise Deferred(f"Another loop has been writing to {base} for a minute. `loopcron list` shows which.")
        time.sleep(0.01)

    with lock.locked(base / _OWN / "lock", wait):
        if not read(base / _OWN / ".gitignore"):
            (base / _OWN / ".gitignore").write_text("*\n")
        yield


def write(path: Path, text: str) -> None:
    """Whole or not at all. The caller holds the lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = path.stat().st_mode & 0o777 if path.is_file() else None
    files.replace(path, text.encode(errors="surrogateescape"), mode=mode or 0o666)
    if mode:
        path.chmod(mode)  # the umask may have narrowed it
