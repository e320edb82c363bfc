"""A catalog as a static site, which needs no server and loads nothing from elsewhere."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from loopcron.authoring.formats import loopy
from loopcron.authoring.formats.recipe import BUILT_IN, Recipe
from loopcron.errors import LoopcronError
from loopcron.util.text import one_line, printable


def pages(recipes: Sequence[Recipe], *, title: str, url: str) -> dict[str, str]:
    """Each file's text by its name. Without `url`, links are relative."""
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
    environment.globals.update(
        title=title, base=base, loops=recipes, updated=catalog["updated"], feed=feed, built_in=BUILT_IN
    )
    found = {
        name: environment.get_template(name).render() for name in ("index.html", "feed.xml", "llms.txt", "site.css")
    }
    page = environment.get_template("loop.html")
    found |= {f"loops/{recipe.name}.html": page.render(item=recipe) for recipe in recipes}
    return found | {"catalog.json": json.dumps(catalog, indent=2) + "\n"}


def write(folder: Path, files: dict[str, str]) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise LoopcronError(f"{folder} is not an empty folder, and was left as it is. Name another, or delete it.")
    (folder / "loops").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
