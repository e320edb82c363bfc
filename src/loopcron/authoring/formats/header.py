"""The comments at the top of a loop file that describe it for a catalog. A run takes no notice of them."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from loopcron.authoring.formats.recipe import Blank, Recipe
from loopcron.util.text import printable

_FIELD = re.compile(r'(?i)#\s{0,2}(title|use\s+when|category|keywords|schedule|source|blank "(.+?)")\s*:(.*)')


def split(text: str) -> tuple[dict[str, str], tuple[Blank, ...], str]:
    """The fields by their names in lower case, the blanks, and the file without either."""
    found: list[list[str]] = []
    lines, rest, open_field = text.split("\n"), [], False
    for at, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith("#"):
            rest += lines[at:]
            break
        if field := _FIELD.fullmatch(line.strip()):
            found.append([" ".join(field[1].lower().split()), field[2], field[3].strip()])
            open_field = True
        elif open_field and line.startswith("#   ") and not line.startswith("#   loopcron "):
            found[-1][2] += f" {line[1:].strip()}"
        else:
            rest.append(line)
            open_field = False
    blanks = tuple(Blank(blank, value) for _, blank, value in found if blank)
    return {name: value for name, blank, value in found if not blank}, blanks, "\n".join(rest)


def written(fields: Mapping[str, str]) -> str:
    return "".join(f"# {name}: {' '.join(printable(value).split())}\n" for name, value in fields.items() if value)


def recipe_of(text: str, name: str, origin: str) -> Recipe:
    """Of a loop file that is valid TOML. Prompts in other files are left out."""
    fields = split(text)[0]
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
        keywords=tuple(filter(None, map(str.strip, fields.get("keywords", "").split(",")))),
        schedule=fields.get("schedule", ""),
        adapted=fields.get("source", ""),
        toml=text,
    )


def _prompts(value: Any) -> str:
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_prompts, value)))
    return _prompts(value.get("prompt")) if isinstance(value, dict) else value.strip() if isinstance(value, str) else ""
