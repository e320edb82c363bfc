"""Where a loop was adapted from, and whether that has changed since."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.authoring.catalog import sources
from loopcron.authoring.formats import header, reading
from loopcron.authoring.formats.recipe import BUILT_IN, Recipe
from loopcron.config.table import read_text
from loopcron.errors import LoopcronError
from loopcron.util.text import encodable


class Descent(NamedTuple):
    loop: str
    name: str
    origin: str
    state: Literal["same", "changed", "gone", "unchecked"]


def companions(recipe: Recipe) -> dict[str, bytes]:
    """The files that come with it, by their names."""
    if not (folder := recipe.folder):
        return {script.name: encodable(script.text).encode() for script in recipe.scripts}
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not re.search(r"^loop\.toml$|__pycache__", name)}


def digest(recipe: Recipe) -> str:
    said = (recipe.summary, recipe.goal, recipe.prompt, recipe.proof, recipe.steps, recipe.notes, recipe.toml)
    return hashlib.sha256(ascii((said, list(companions(recipe).items()))).encode()).hexdigest()[:12]


def source_line(recipe: Recipe, folder: Path) -> str:
    origin = recipe.origin
    if origin != BUILT_IN and not reading.is_address(origin):
        origin = relative(Path(origin), folder)
    return f"{recipe.name}@{digest(recipe)} from {origin}"


def relative(path: Path, folder: Path) -> str:
    """Windows has no relative path between drives."""
    return (Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path).as_posix()


def descent(path: Path, known: Sequence[Recipe] = ()) -> Descent | None:
    """None if the file names no source. An address is never fetched: it is checked only if `known` has its loops."""
    line = header.split(read_text(path))[0].get("source", "")
    if not (found := re.fullmatch(r"(\S+)@([0-9a-f]{12}) from (.+)", line)):
        return None
    name, then, origin = found.groups()
    remote = reading.is_address(origin)
    where = origin if remote or origin == BUILT_IN else os.path.abspath(path.parent / origin)
    listed = [recipe for recipe in known if recipe.origin == where]
    if remote and not listed:
        return Descent(str(path), name, origin, "unchecked")
    try:
        listed = listed or (sources.built_in() if origin == BUILT_IN else reading.read(where).recipes)
    except (LoopcronError, OSError):
        return Descent(str(path), name, where, "unchecked")
    now = next((digest(recipe) for recipe in listed if recipe.name == name), None)
    return Descent(str(path), name, where, "gone" if now is None else "same" if now == then else "changed")


def descents(folder: Path, known: Sequence[Recipe]) -> list[Descent]:
    """Of the loop files in a folder and in those directly below it, and of the saved loops."""
    found = []
    for path in sorted([*folder.glob("*.toml"), *folder.glob("*/*.toml")]):
        try:
            found.append(descent(path, known))
        except (LoopcronError, OSError):
            continue  # some other program's file
    return [each for each in found if each] + _of_saved(known)


def _of_saved(known: Sequence[Recipe]) -> list[Descent]:
    """loopy notes a source as its address, and the date on which that was last modified."""
    published = {recipe.url.rstrip("/"): recipe for recipe in known if recipe.url}
    found = []
    for saved in (recipe for recipe in known if recipe.adapted):
        address, date = re.search(r"https?://[^\s)>,]+", saved.adapted), re.search(r"\d{4}-\d\d-\d\d", saved.adapted)
        if address and (then := date[0] if date else saved.modified) and (it := published.get(address[0].rstrip("/."))):
            found.append(Descent(saved.origin, it.name, it.origin, "changed" if it.modified[:10] > then else "same"))
    return found
