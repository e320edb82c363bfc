"""Finds the listed loops: built in, saved in LOOPS.md, or in the catalogs that the user names."""

from collections.abc import Sequence
from pathlib import Path

import loopcron
from loopcron.authoring.formats import reading
from loopcron.authoring.formats.recipe import BUILT_IN, Reading, Recipe, name_for, recipe_of
from loopcron.errors import LoopcronError
from loopcron.util.text import nearest

SAVED = "LOOPS.md"


def built_in() -> list[Recipe]:
    """A wheel has examples/ beside the package, and a checkout has it beside src/."""
    beside = Path(loopcron.__file__).parent.parent
    examples = beside / "loopcron_examples" if (beside / "loopcron_examples").is_dir() else beside.parent / "examples"
    texts = {path.parent: path.read_text(encoding="utf-8") for path in sorted(examples.glob("*/loop.toml"))}
    listed = {folder: text for folder, text in texts.items() if text.startswith("# Title:")}
    return [recipe_of(text, folder.name, BUILT_IN)._replace(folder=folder) for folder, text in listed.items()]


def saved_file(folder: Path) -> Path:
    """The nearest LOOPS.md within the repository, or else where one belongs."""
    upward = [folder, *folder.parents]
    top = next((at for at, each in enumerate(upward) if (each / ".git").exists()), 0)
    return next((each / SAVED for each in upward[:top] if (each / SAVED).is_file()), upward[top] / SAVED)


def everything(folder: Path, named: Sequence[str]) -> Reading:
    """In the order in which a name is looked up: named catalogs, the project's own, the built-in ones."""
    readings = [reading.read(source) for source in dict.fromkeys(named)]
    saved = saved_file(folder)
    if saved.is_file() and str(saved) not in map(reading.origin_of, named):
        try:
            readings.append(reading.read(str(saved)))
        except LoopcronError as problem:
            readings.append(Reading([], [str(problem)]))
    recipes = [recipe for each in readings for recipe in each.recipes]
    return Reading(recipes + built_in(), [problem for each in readings for problem in each.problems])


def find(name: str, recipes: Sequence[Recipe]) -> Recipe:
    """By its name or title. `built-in:NAME` reaches one that another of that name hides."""
    if name.startswith(f"{BUILT_IN}:"):
        name = name.removeprefix(f"{BUILT_IN}:")
        recipes = [recipe for recipe in recipes if recipe.origin == BUILT_IN]
    wanted = name_for(name)
    found = [recipe for recipe in recipes if recipe.name == wanted]
    found = found or [recipe for recipe in recipes if name_for(recipe.title) == wanted]
    if found:
        return found[0]
    hint = nearest(wanted, (recipe.name for recipe in recipes))
    hint = f"{hint} " if hint.endswith("?") else ""
    raise LoopcronError(f'The catalog has no loop "{name}". {hint}`loopcron catalog search` lists them.')
