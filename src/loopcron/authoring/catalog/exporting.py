"""Publishes loops, as a loopy record or as a static site, and finds the known loops that they repeat."""

import datetime
import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from loopcron import config
from loopcron.authoring.catalog import ranking, sharing, sources
from loopcron.authoring.formats import loopy
from loopcron.authoring.formats.recipe import BUILT_IN, Recipe, unique_names
from loopcron.config import starter
from loopcron.errors import LoopcronError
from loopcron.loop import locate
from loopcron.util.text import one_line, printable


def chosen(names: Sequence[str], known: Sequence[Recipe], *, built_in: bool) -> list[Recipe]:
    """The loops to publish: free of secrets, and each with a unique name and a date."""
    found = []
    for name in dict.fromkeys(names):
        is_file = locate(name).is_file() or name.lower().endswith(".toml")
        found.append(sharing.described(locate(name)) if is_file else sources.find(name, known))
    saved = str(sources.saved_file(Path.cwd()))
    found = found or [recipe for recipe in known if recipe.origin == saved]
    found += [recipe for recipe in known if built_in and recipe.origin == BUILT_IN and recipe not in found]
    if not found:
        raise LoopcronError("There is nothing to export. Name loops, `loopcron catalog save` some, or add --built-in.")
    for at, recipe in enumerate(found):
        if recipe.folder:
            recipe = sharing.in_words(recipe, config.load(recipe.folder / "loop.toml"))
        else:
            sharing.refuse_secrets(recipe)
        try:
            day = datetime.date.fromisoformat(recipe.modified[:10])
        except ValueError:
            day = datetime.date.today()
        found[at] = recipe._replace(modified=day.isoformat())
    return unique_names(found)


def overlaps(recipes: Sequence[Recipe], known: Sequence[Recipe]) -> list[str]:
    saved = str(sources.saved_file(Path.cwd()))
    found: dict[frozenset[tuple[str, str]], str] = {}
    for recipe in (recipe for recipe in recipes if recipe.origin != BUILT_IN):
        for share, other in ranking.neighbours(recipe, [*known, *recipes]):
            if other.name == recipe.name and other.origin in (recipe.origin, saved):
                continue  # its own entry, or its copy in the project's LOOPS.md
            if share >= ranking.OVERLAP or other.name == recipe.name:
                how = f"shares {share:.0%} of its words with" if share >= ranking.OVERLAP else "has the name of"
                pair = frozenset((each.name, each.origin) for each in (recipe, other))
                found.setdefault(pair, f"{recipe.name} {how} {other.name} ({other.origin}).")
    return list(found.values())


def write_record(path: Path, recipe: Recipe, known: Sequence[Recipe], author: str) -> None:
    """Its number follows those of the published loops, and it is related to the nearest of them."""
    published = [other for other in known if other.number.isdecimal()]
    nearest = (other.name for _, other in ranking.neighbours(recipe, published or known))
    related = [name for name in dict.fromkeys(nearest) if name != recipe.name and name.isascii()][:3]
    number = 1 + max((int(other.number[:9]) for other in published), default=0)
    record = loopy.record(recipe, author=author, today=str(datetime.date.today()), number=number, related=related)
    starter.write(path, json.dumps(record, indent=2) + "\n")


def write_site(folder: Path, recipes: Sequence[Recipe], title: str, url: str) -> None:
    """It needs no server, and loads nothing from elsewhere. Without `url`, links are relative."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise LoopcronError(f"{folder} is not an empty folder, and was left as it is. Name another, or delete it.")
    base = url and f"{url.rstrip('/')}/"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "pages"),
        autoescape=jinja2.select_autoescape(("html", "xml")),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["one_line"] = one_line
    catalog = loopy.catalog(recipes, name=title, base=base)
    feed = base or f"urn:loopcron:{quote(title)}/"
    values = {"title": title, "base": base, "loops": recipes, "updated": catalog["updated"], "feed": feed}
    environment.globals.update(values, built_in=BUILT_IN)
    page = environment.get_template
    files = {name: page(name).render() for name in ("index.html", "feed.xml", "llms.txt", "site.css")}
    files |= {f"loops/{recipe.name}.html": page("loop.html").render(item=recipe) for recipe in recipes}
    files["catalog.json"] = json.dumps(catalog, indent=2) + "\n"
    (folder / "loops").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
