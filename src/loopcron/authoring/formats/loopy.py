"""Reads and writes loopy's JSON: `catalog.json`, and the flat record in which one loop is published."""

import re
from collections.abc import Sequence
from typing import Any

from loopcron.authoring.formats.recipe import CATEGORIES, Reading, Recipe, Script, name_for, unique_names
from loopcron.errors import LoopcronError
from loopcron.util.text import one_line, some

_VERSION = 2
_KNOWN = {
    *("slug", "title", "prompt", "description", "summary", "useWhen", "verification", "verifyTitle", "steps"),
    *("verifyDetail", "note", "implementationNote", "category", "keywords", "modified", "url", "sourceUrl"),
    *("number", "loopcron", "why", "related", "author", "published", "seoTitle", "categoryLabel", "featured"),
    *("socialImageUrl", "searchText", "contributorPlaybook"),
}
_LONGEST = {"slug": 80, "title": 120, "author": 120, "prompt": 5000, "verifyDetail": 1000, "useWhen": 1200}
"""Limits of the fields that cannot be shortened without changing their meaning."""


def read(values: Any, origin: str) -> Reading:
    listed = values
    version = _VERSION
    if isinstance(values, dict):
        listed = values.get("loops", [values] if "prompt" in values else None)
        version = values.get("schemaVersion", _VERSION)
    if not isinstance(listed, list):
        raise LoopcronError(f"{origin} is neither a loopy catalog, with `loops`, nor a record, with `prompt`.")
    recipes, problems = [], []
    if version not in (1, _VERSION):
        problems.append(f"{origin}: schemaVersion is {one_line(repr(version), 20)}. It was read as {_VERSION}.")
    for number, record in enumerate(listed, 1):
        faults: list[str] = []
        if recipe := _recipe(record, origin, faults):
            recipes.append(recipe)
        problems += [f"{origin}, {recipe.name if recipe else f'loop {number}'}: {fault}" for fault in faults]
    return Reading(unique_names(recipes), problems)


def _recipe(record: Any, origin: str, faults: list[str]) -> Recipe | None:
    def text(key: str, within: Any = record) -> str:
        value = within.get(key) if isinstance(within, dict) else None
        if isinstance(value, str):
            return value.strip()
        if value is not None:
            faults.append(f"`{key}` is not text, and was left out.")
        return ""

    def texts(key: str) -> tuple[str, ...]:
        value = record.get(key) or []
        items = value if isinstance(value, list) else [value]
        kept = tuple(item for item in items if isinstance(item, str))
        if len(kept) < len(items):
            faults.append(f"`{key}` holds more than text, and that was left out.")
        return kept

    def nested(key: str, *parts: str) -> list[str]:
        return [text(part, record[key]) for part in parts] if isinstance(record.get(key), dict) else [text(key)]

    title, slug, prompt = map(text, ("title", "slug", "prompt"))
    if not (prompt and (title or slug)):
        faults.append("it needs a `prompt`, and a `title` or a `slug`. It was left out.")
        return None
    if unknown := record.keys() - _KNOWN:
        faults.append(f"{some(f'`{one_line(key, 40)}`' for key in sorted(unknown))}: not understood, and left out.")
    modified = text("modified")
    if modified and not re.match(r"\d{4}-\d\d-\d\d", modified):
        faults.append("`modified` is not a date such as 2027-01-31, and was left out.")
        modified = ""
    proof = [*nested("verification", "title", "detail"), text("verifyTitle"), text("verifyDetail")]
    own = record.get("loopcron")
    scripts = _table(own, "scripts")
    guidance = []
    for name, items in _table(record, "contributorPlaybook").items():
        guidance += [f"{name}: {item}" for item in (items if isinstance(items, list) else [items])]
    return Recipe(
        name=name_for(slug or title),
        title=title or slug,
        origin=origin,
        summary=text("description") or text("summary"),
        goal=text("verifyTitle") or (proof[0] if _table(record, "verification") else ""),
        use_when=text("useWhen"),
        prompt=prompt,
        proof="\n".join(dict.fromkeys(filter(None, proof))),
        steps=texts("steps"),
        notes="\n".join([text("implementationNote") or text("note"), *guidance]).strip(),
        category=nested("category", "slug")[0].lower(),
        keywords=texts("keywords"),
        schedule=text("schedule", own),
        modified=modified,
        url=text("url") or text("sourceUrl"),
        number=str(record.get("number", "")),
        toml=text("toml", own),
        scripts=tuple(Script(name, f"{text(name, scripts)}\n") for name in scripts),
    )


def _table(within: Any, key: str) -> dict[str, Any]:
    """Empty if it is missing, or is no JSON object."""
    value = within.get(key) if isinstance(within, dict) else None
    return value if isinstance(value, dict) else {}


def _category(recipe: Recipe) -> str:
    return recipe.category if recipe.category in CATEGORIES else CATEGORIES[0]


def record(recipe: Recipe, *, author: str, today: str, number: int, related: Sequence[str]) -> dict[str, Any]:
    """Within the limits that loopy's publisher enforces."""
    keywords = list({word.lower(): word for word in recipe.keywords}.values())
    values: dict[str, Any] = {
        "number": f"{number:03}",
        "slug": recipe.name,
        "title": recipe.title,
        "summary": one_line(recipe.summary, 240),
        "seoTitle": recipe.title,
        "description": one_line(recipe.summary, 320),
        "category": _category(recipe),
        "featured": False,
        "categoryLabel": _category(recipe).capitalize(),
        "author": author.strip(),
        "published": today,
        "modified": today,
        "prompt": recipe.prompt,
        "verifyTitle": one_line(recipe.goal or recipe.summary, 240),
        "verifyDetail": recipe.proof,
        "useWhen": recipe.use_when,
        "steps": list(recipe.steps),
        "why": "The work counts as done only when its verification passes, and not when the worker says so.",
        "note": one_line(recipe.notes, 1600) or "Set a limit on rounds and on cost before running it unattended.",
        "keywords": keywords,
        "related": list(related),
    }
    faults = [
        f"`{key}` has {len(values[key])} characters, and needs 1 to {most}"
        for key, most in {**_LONGEST, "summary": 240}.items()
        if not 0 < len(values[key].encode("utf-16-le", "replace")) // 2 <= most  # as JavaScript counts
    ]
    for key, least, most, longest in (("steps", 3, 12, 1200), ("keywords", 3, 20, 100), ("related", 1, 8, 80)):
        if not least <= len(values[key]) <= most or any(len(item) > longest for item in values[key]):
            faults.append(f"`{key}` needs {least} to {most} items of at most {longest} characters")
    if not recipe.name.isascii():
        faults.append("`slug` must be in ASCII letters and digits")
    if number > 999:
        faults.append("`number` must be below 1000")
    if faults:
        raise LoopcronError(
            f"loopy would refuse {recipe.name}: {'; '.join(faults)}. In a loop file, the comments `# Title:`, "
            "`# Use when:` and `# Keywords:` at the top give those fields."
        )
    return values


def catalog(recipes: Sequence[Recipe], *, name: str, base: str) -> dict[str, Any]:
    """With each loop's file and scripts under `loopcron`, a key that loopy ignores."""
    loops = [
        {
            "number": f"{number:03}",
            "slug": recipe.name,
            "title": recipe.title,
            "url": f"{base}loops/{recipe.name}.html",
            "category": {"slug": _category(recipe), "label": _category(recipe).capitalize()},
            "modified": recipe.modified,
            "description": recipe.summary,
            "useWhen": recipe.use_when,
            "prompt": recipe.prompt,
            "verification": {"title": recipe.goal or recipe.summary, "detail": recipe.proof},
            "steps": list(recipe.steps),
            "why": "",
            "implementationNote": recipe.notes,
            "keywords": list(recipe.keywords),
            "related": [],
            "loopcron": {"schedule": recipe.schedule, "toml": recipe.toml, "scripts": dict(recipe.scripts)},
        }
        for number, recipe in enumerate(recipes, 1)
    ]
    updated = max(recipe.modified for recipe in recipes)
    return {"schemaVersion": _VERSION, "name": name, "updated": updated, "loopCount": len(loops), "loops": loops}
