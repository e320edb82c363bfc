"""A recipe is a loop as a catalog lists it, whatever its format. A loop file describes itself in header comments."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from loopcron.util.markdown import slug
from loopcron.util.text import printable

BUILT_IN = "built-in"
CATEGORIES = ("engineering", "evaluation", "operations", "content", "design")
_DEVICES = r"con|prn|aux|nul|(?:com|lpt)\d"
_HEADER_FIELD = re.compile(r'(?i)#\s{0,2}(title|use\s+when|category|keywords|schedule|source|blank "(.+?)")\s*:(.*)')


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
    """The source that it says it was adapted from."""
    toml: str = ""
    """Its loop file, if it has one."""
    scripts: tuple[Script, ...] = ()
    folder: Path | None = None
    """Holds the files that come with a built-in loop."""
    knowledge: Path | None = None
    """Its folder, if it is a domain of a knowledge base."""


class Reading(NamedTuple):
    recipes: list[Recipe]
    problems: list[str]
    """What was not understood, each with its place."""


def name_for(title: str) -> str:
    """A file name on any system, and never a path."""
    name = slug(title)[:60].rstrip("-") or "unnamed"
    return f"{name}-loop" if re.fullmatch(_DEVICES, name) else name


def unique_names(recipes: list[Recipe]) -> list[Recipe]:
    found: dict[str, Recipe] = {}
    repeats: dict[str, int] = {}
    for recipe in recipes:
        name = recipe.name
        while name in found:
            repeats[recipe.name] = repeats.get(recipe.name, 1) + 1
            name = f"{recipe.name}-{repeats[recipe.name]}"
        found[name] = recipe if name == recipe.name else recipe._replace(name=name)
    return list(found.values())


def split_keywords(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


class Header:
    """The comments at the top of a loop file that describe it for a catalog. A run ignores them."""

    def __init__(self, text: str) -> None:
        self.fields: dict[str, str] = {}
        self.blanks: list[Blank] = []
        lines = text.split("\n")
        at = 0
        while at < len(lines) and lines[at].lstrip()[:1] in ("", "#"):
            if field := _HEADER_FIELD.fullmatch(lines[at].strip()):
                name, blank, value = field.groups()
                value = value.strip()
                del lines[at]
                while at < len(lines) and re.match("#   (?!loopcron )", lines[at]):  # the value goes on
                    value += f" {lines.pop(at)[1:].strip()}"
                if blank:
                    self.blanks.append(Blank(blank, value))
                else:
                    self.fields[" ".join(name.lower().split())] = value
            else:
                at += 1
        self.rest = "\n".join(lines)


def header_text(fields: dict[str, str]) -> str:
    return "".join(f"# {name}: {' '.join(printable(value).split())}\n" for name, value in fields.items() if value)


def recipe_of(text: str, name: str, origin: str) -> Recipe:
    """The recipe of a loop file, which must be valid TOML. Prompts in other files are left out."""
    fields = Header(text).fields
    values = tomllib.loads(text)
    holders = [values, *values.get("stages", ())]
    return Recipe(
        name=name,
        title=fields.get("title") or name.replace("-", " ").capitalize(),
        origin=origin,
        summary=_prompts(values.get("goal")),
        use_when=fields.get("use when", ""),
        prompt=_prompts([holder.get(key) for holder in holders for key in ("goal", "execute")]),
        proof=_prompts([holder.get("verify") for holder in holders]),
        category=fields.get("category", "").lower(),
        keywords=split_keywords(fields.get("keywords", "")),
        schedule=fields.get("schedule", ""),
        adapted=fields.get("source", ""),
        toml=text,
    )


def _prompts(value: Any) -> str:
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_prompts, value)))
    if isinstance(value, dict):
        return _prompts(value.get("prompt"))
    return value.strip() if isinstance(value, str) else ""
