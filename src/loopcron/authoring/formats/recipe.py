"""A loop as a catalog lists it, whatever format it came in."""

import re
from pathlib import Path
from typing import NamedTuple

from loopcron.util.markdown import slug

BUILT_IN = "built-in"
CATEGORIES = ("engineering", "evaluation", "operations", "content", "design")
_DEVICES = r"con|prn|aux|nul|(?:com|lpt)\d"


class Blank(NamedTuple):
    text: str
    """What the answer replaces."""
    question: str
    works: bool = True
    """Whether the text is a usable value, rather than a placeholder."""


class Script(NamedTuple):
    """A file that a loop's commands run, and that travels with the loop."""

    name: str
    text: str

    @property
    def portable(self) -> bool:
        """Its name stays within the workspace and out of hidden folders, on any system."""
        return bool(re.fullmatch(r"(?:\w[\w.-]{0,99}/){0,9}\w[\w.-]{0,99}", self.name))


class Recipe(NamedTuple):
    name: str
    title: str
    origin: str
    """BUILT_IN, or the path or address of the file that lists it."""
    summary: str = ""
    goal: str = ""
    """What should be true, where it says so apart from its summary."""
    use_when: str = ""
    prompt: str = ""
    proof: str = ""
    steps: tuple[str, ...] = ()
    notes: str = ""
    category: str = ""
    keywords: tuple[str, ...] = ()
    schedule: str = ""
    modified: str = ""
    url: str = ""
    number: str = ""
    adapted: str = ""
    """What it says of its own source."""
    toml: str = ""
    """Its loop file, if it has one."""
    scripts: tuple[Script, ...] = ()
    folder: Path | None = None
    """Holds the files that come with a built-in loop."""
    knowledge: Path | None = None
    """The folder of the domain that it is."""


class Reading(NamedTuple):
    recipes: list[Recipe]
    problems: list[str]
    """What was not understood, each with its place."""


def name_for(title: str) -> str:
    """A file name on any system, and never a path."""
    name = slug(title)[:60].rstrip("-") or "unnamed"
    return f"{name}-loop" if re.fullmatch(_DEVICES, name) else name


def named_apart(recipes: list[Recipe]) -> list[Recipe]:
    found: dict[str, Recipe] = {}
    repeats: dict[str, int] = {}
    for recipe in recipes:
        name = recipe.name
        while name in found:
            repeats[recipe.name] = repeats.get(recipe.name, 1) + 1
            name = f"{recipe.name}-{repeats[recipe.name]}"
        found[name] = recipe if name == recipe.name else recipe._replace(name=name)
    return list(found.values())
