"""Choosing what to publish, and finding what it repeats."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loopcron import config
from loopcron.authoring.catalog import leaks, ranking, sharing, sources
from loopcron.authoring.formats import loopy
from loopcron.authoring.formats.recipe import BUILT_IN, Recipe, named_apart
from loopcron.errors import LoopcronError
from loopcron.loop import locate


def chosen(
    names: Sequence[str], known: Sequence[Recipe], environ: Mapping[str, str], today: str, *, built_in: bool
) -> list[Recipe]:
    """Free of secrets, and each with a name of its own and a date."""
    saved = str(sources.saved_file(Path.cwd()))
    found = [
        sharing.described(locate(name), environ)
        if locate(name).is_file() or name.lower().endswith(".toml")
        else sources.find(name, known)
        for name in dict.fromkeys(names)
    ] or [recipe for recipe in known if recipe.origin == saved]
    found += [recipe for recipe in known if built_in and recipe.origin == BUILT_IN and recipe not in found]
    if not found:
        raise LoopcronError("There is nothing to export. Name loops, `loopcron catalog save` some, or add --built-in.")
    for at, recipe in enumerate(found):
        if recipe.folder:
            recipe = sharing.in_words(recipe, config.load(recipe.folder / "loop.toml"))
        else:
            leaks.refuse(recipe, Path.cwd(), environ)
        try:
            day = datetime.date.fromisoformat(recipe.modified[:10]).isoformat()
        except ValueError:
            day = today
        found[at] = recipe._replace(modified=day)
    return named_apart(found)


def _others(recipe: Recipe, neighbours: ranking.Neighbours) -> list[tuple[float, Recipe]]:
    """A loop does not overlap with its own entry, or with its copy in the project's LOOPS.md."""
    own = (recipe.origin, str(sources.saved_file(Path.cwd())))
    return [(share, it) for share, it in neighbours.of(recipe) if it.name != recipe.name or it.origin not in own]


def overlaps(recipes: Sequence[Recipe], known: Sequence[Recipe]) -> list[str]:
    neighbours, found = ranking.Neighbours([*known, *recipes]), dict[frozenset[tuple[str, str]], str]()
    for recipe in (recipe for recipe in recipes if recipe.origin != BUILT_IN):
        for share, other in _others(recipe, neighbours):
            if share >= ranking.OVERLAP or other.name == recipe.name:
                how = f"shares {share:.0%} of its words with" if share >= ranking.OVERLAP else "has the name of"
                pair = frozenset((each.name, each.origin) for each in (recipe, other))
                found.setdefault(pair, f"{recipe.name} {how} {other.name} ({other.origin}).")
    return list(found.values())


def record(recipe: Recipe, known: Sequence[Recipe], author: str, today: str) -> dict[str, Any]:
    """It follows the published loops, which have numbers, and relates to the nearest of them."""
    published = [other for other in known if other.number.isdecimal()]
    nearest = (other.name for _, other in ranking.Neighbours(published or known).of(recipe))
    related = [name for name in dict.fromkeys(nearest) if name != recipe.name and name.isascii()][:3]
    number = 1 + max((int(other.number[:9]) for other in published), default=0)
    return loopy.record(recipe, author=author, today=today, number=number, related=related)
