"""Reads a knowledge base's domains as loops. Each stays tied to its base, which holds its backlog and signals."""

import re
from pathlib import Path

from loopcron.authoring.formats.recipe import Reading, Recipe, name_for, unique_names
from loopcron.config.table import read_text
from loopcron.extensions.knowledge import front_matter
from loopcron.util import markdown


def readmes(path: Path) -> list[Path]:
    """`path` is a domain's README, a domain, `domains/`, a base, or the folder that holds `knowledge/`."""
    path = path.resolve()
    if path.is_file():
        return [path] if path.name.lower() == "readme.md" and path.parent.parent.name == "domains" else []
    homes = [home for home in (path, path / "domains", path / "knowledge/domains") if home.name == "domains"]
    folders = [path] if path.parent.name == "domains" else [each for home in homes for each in sorted(home.glob("*/"))]
    found = (page for folder in folders if not folder.is_symlink() for page in sorted(folder.iterdir()))
    return [page for page in found if page.name.lower() == "readme.md" and not page.is_symlink()]


def read(pages: list[Path]) -> Reading:
    recipes, problems = [], []
    for page in pages:
        text = read_text(page)
        name = page.parent.name
        whole = markdown.body_without(text, "backlog", "links", "timeline")
        goal = front_matter.value(text, "goal") or _first_paragraph(markdown.under(text, "charter") or whole)
        if not goal:
            problems.append(f"{page}: it has neither a `goal` nor a charter, so it was left out.")
            continue
        status = front_matter.value(text, "status")
        if status.lower() not in ("", "active"):
            problems.append(f'{page}: its status is "{status}". You may not want to schedule it.')
        title = front_matter.value(text, "title") or name
        cadence = front_matter.value(text, "cadence")
        recipe = Recipe(name_for(name), title, str(page), goal, prompt=whole, schedule=cadence, knowledge=page.parent)
        recipes.append(recipe)
    return Reading(unique_names(recipes), problems)


def _first_paragraph(text: str) -> str:
    """Without headings, or a `Goal:` label."""
    paragraphs = re.split(r"\n\s*\n", re.sub(r"(?m)^ {0,3}#+\s.*", "", text).strip())
    return re.sub(r"(?i)^[*_]*goal[*_]*:[*_]*\s*", "", paragraphs[0]).strip()
