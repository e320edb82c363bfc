"""Records which recipe a loop was adapted from, and finds out whether that recipe has changed since."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.authoring.catalog import sources
from loopcron.authoring.formats import reading
from loopcron.authoring.formats.recipe import BUILT_IN, Header, Recipe
from loopcron.config.table import read_text
from loopcron.errors import LoopcronError
from loopcron.util import log
from loopcron.util.text import encodable


class Provenance(NamedTuple):
    loop: str
    name: str
    origin: str
    state: Literal["same", "changed", "gone", "unchecked"]


def bundled_files(recipe: Recipe) -> dict[str, bytes]:
    """The files that come with it, by their names."""
    folder = recipe.folder
    if not folder:
        return {script.name: encodable(script.text).encode() for script in recipe.scripts}
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not re.search(r"^loop\.toml$|__pycache__", name)}


def digest(recipe: Recipe) -> str:
    said = (recipe.summary, recipe.goal, recipe.prompt, recipe.proof, recipe.steps, recipe.notes, recipe.toml)
    return hashlib.sha256(ascii((said, list(bundled_files(recipe).items()))).encode()).hexdigest()[:12]


def source_line(recipe: Recipe, folder: Path) -> str:
    origin = recipe.origin
    if origin != BUILT_IN and not reading.is_address(origin):
        origin = relative(Path(origin), folder)
    return f"{recipe.name}@{digest(recipe)} from {origin}"


def relative(path: Path, folder: Path) -> str:
    """Windows has no relative path between drives."""
    return (Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path).as_posix()


def provenance(path: Path, known: Sequence[Recipe] = ()) -> Provenance | None:
    """None if the file names no source. An address is never fetched: it is checked only if `known` has its loops."""
    line = Header(read_text(path)).fields.get("source", "")
    found = re.fullmatch(r"(\S+)@([0-9a-f]{12}) from (.+)", line)
    if not found:
        return None
    name, then, origin = found.groups()
    remote = reading.is_address(origin)
    where = origin if remote or origin == BUILT_IN else os.path.abspath(path.parent / origin)
    listed = [recipe for recipe in known if recipe.origin == where]
    try:
        if not (listed or remote):
            listed = sources.built_in() if origin == BUILT_IN else reading.read(where).recipes
    except (LoopcronError, OSError):
        return Provenance(str(path), name, where, "unchecked")
    now = next((digest(recipe) for recipe in listed if recipe.name == name), None)
    if now is None:
        return Provenance(str(path), name, where, "unchecked" if remote and not listed else "gone")
    return Provenance(str(path), name, where, "same" if now == then else "changed")


def provenances(folder: Path, known: Sequence[Recipe]) -> list[Provenance]:
    """For the loop files in a folder and in its direct subfolders, and for the saved loops."""
    found = []
    for path in sorted([*folder.glob("*.toml"), *folder.glob("*/*.toml")]):
        with log.ignoring(LoopcronError, OSError):  # some other program's file
            found.append(provenance(path, known))
    return [*filter(None, found), *_of_saved(known)]


def _of_saved(known: Sequence[Recipe]) -> Iterator[Provenance]:
    """loopy notes a source as its address, and the date on which that was last modified."""
    published = {recipe.url.rstrip("/"): recipe for recipe in known if recipe.url}
    for saved in (recipe for recipe in known if recipe.adapted):
        address = re.search(r"https?://[^\s)>,]+", saved.adapted)
        date = re.search(r"\d{4}-\d\d-\d\d", saved.adapted)
        then = date[0] if date else saved.modified
        source = published.get(address[0].rstrip("/.")) if address else None
        if source and then:
            changed = source.modified[:10] > then
            yield Provenance(saved.origin, source.name, source.origin, "changed" if changed else "same")
