"""Makes a project's loop file from a recipe."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from loopcron import config
from loopcron.authoring import project
from loopcron.authoring.catalog import lineage
from loopcron.authoring.formats import drafting
from loopcron.authoring.formats.recipe import BUILT_IN, Blank, Header, Recipe, header_text
from loopcron.authoring.lint import wording
from loopcron.config import starter
from loopcron.errors import LoopcronError
from loopcron.scheduler import schedule

_SHELL_LINES = ("checks", "run", "command", "setup")


class AdaptedLoop(NamedTuple):
    recipe: Recipe
    path: Path
    text: str
    withheld: list[str]
    """The settings that are in the file only as comments."""
    schedule: str
    """Its suggested schedule, if `add` would take that."""


def blanks(recipe: Recipe) -> list[Blank]:
    """A recipe that is only prose has placeholders, such as [test command] or {{AREA}}."""
    if recipe.toml:
        return Header(recipe.toml).blanks
    found = wording.placeholders("\n".join((recipe.summary, recipe.prompt, recipe.goal, recipe.proof, *recipe.steps)))
    return [Blank(text, f"What goes in place of {text}?", works=False) for text in found]


def draft(
    recipe: Recipe,
    path: Path,
    grant: Callable[[Recipe, list[str]], bool],
    answers: Mapping[str, str] | None = None,
    agent: str | None = None,
    workspace: Path | None = None,
) -> AdaptedLoop:
    """Unless the recipe is built in, `grant` is shown all that it would run or open, and decides whether that stays."""
    if odd := [script.name for script in recipe.scripts if not script.portable]:
        raise LoopcronError(f"{recipe.name} has a script named {odd[0]!r}, which is no plain path in a project.")
    text = drafting.body(recipe)
    drafting.values_of(text, recipe.name)  # so that bad TOML is refused before it is edited
    text = _filled(text, answers or {})
    withheld = []
    if recipe.origin != BUILT_IN:
        harmless, wanted = drafting.split_harmless(drafting.values_of(text, recipe.name))
        wanted += [f"the script {script.name}" for script in recipe.scripts]
        if wanted and not grant(recipe, wanted):
            text = drafting.dumps(harmless)
            withheld = wanted
    document = tomlkit.parse(text)
    if "goal" not in document:  # it was in a file, which is withheld
        document["goal"] = drafting.string(recipe.prompt)
    if any(re.search(project.RUNS_TESTS, blank.text) for blank in blanks(recipe) if blank.works):
        protected = document.setdefault("protect", [])  # the project's tests may lie elsewhere than the example's
        protected.extend([glob for glob in project.test_globs(path.parent) if glob not in protected])
    if recipe.knowledge:
        base = lineage.relative(recipe.knowledge.parent.parent, path.parent)
        document["knowledge"] = _inline(folder=base, domain=recipe.knowledge.name)
    if workspace and workspace != path.parent and "workspace" not in document:
        document["workspace"] = lineage.relative(workspace, path.parent)
    if agent and agent != "anthropic":
        _set_agent(document, agent)
    fields = {
        "Title": recipe.title,
        "Use when": recipe.use_when,
        "Category": recipe.category,
        "Keywords": ", ".join(recipe.keywords),
        "Schedule": recipe.schedule,
        "Source": lineage.source_line(recipe, path.parent),
    }
    text = header_text(fields) + tomlkit.dumps(document)
    if withheld:
        text += "\n# Its source also had these settings. Read each before you add it above.\n"
        text += "".join(f"#   {line}\n" for line in withheld)
    return AdaptedLoop(recipe, path, text, withheld, _usable(recipe.schedule))


def _usable(when: str) -> str:
    try:
        schedule.parse(when)
    except LoopcronError:
        return ""
    return when


def _filled(text: str, answers: Mapping[str, str]) -> str:
    changes = {old: new for old, new in answers.items() if new != old}
    if not changes:
        return text
    edged = (rf"(?<!\w){re.escape(old)}(?!\w)" for old in sorted(changes, key=len, reverse=True))
    pattern = re.compile("|".join(edged))

    def fill(holder: Any, name: str, in_list: bool) -> None:
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            own = key if isinstance(key, str) else name
            if isinstance(value, dict | list):
                fill(value, own, isinstance(value, list) and (own in ("run", "command") or in_list))
            elif isinstance(value, str) and pattern.search(value):
                holder[key] = drafting.string(replaced(value, shell=own in _SHELL_LINES and not in_list))

    def replaced(value: str, *, shell: bool) -> str:
        """In a shell line, a blank of one word stays one word."""
        words = {old: shlex.quote(new) for old, new in changes.items() if shell and old != value and " " not in old}
        return pattern.sub(lambda old: words.get(old[0], changes[old[0]]), value).replace("//**", "/**")

    document = tomlkit.parse(text)
    fill(document, "", False)
    return tomlkit.dumps(document)


def _inline(**values: Any) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _set_agent(document: Any, agent: str) -> None:
    """For each role that does not choose its own."""
    for holder in (document, *document.get("stages", ())):
        for key in ("execute", "verify"):
            value = holder.get(key)
            if isinstance(value, str) or (isinstance(value, dict) and "file" in value):
                holder[key] = _inline(agent=agent, prompt=value)
            elif value is None and holder is document:
                holder[key] = _inline(agent=agent)
            for role in value if isinstance(value, list) else [value]:
                if isinstance(role, dict) and not {"agent", "command", "model", "file"} & role.keys():
                    role["agent"] = agent


def write(loop: AdaptedLoop) -> tuple[list[str], list[str]]:
    """Returns the files that were copied with it, and a warning for each that the project already had."""
    files = {} if loop.withheld else lineage.bundled_files(loop.recipe)
    folder = loop.path.parent if loop.recipe.origin == BUILT_IN else config.parse(loop.text, loop.path).workspace
    starter.write(loop.path, loop.text)
    files = {name: data for name, data in files.items() if not _holds(folder / name, data)}
    # An example's sample files are not mixed into a folder of the project's own.
    owners = {name: name.split("/")[0] if loop.recipe.folder else name for name in files}
    kept = sorted({own for own in owners.values() if _taken(folder, own)})
    copied = [name for name in files if owners[name] not in kept]
    for name in copied:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o777 if files[name].startswith(b"#!") else 0o666, exist_ok=False)
        path.write_bytes(files[name])
    return copied, [f"Your own {name} stayed, and the loop will use that in place of its own." for name in kept]


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _taken(folder: Path, name: str) -> bool:
    """It exists, or a file or a link stands where one of its folders would be."""
    above = [folder / part for part in Path(name).parents[:-1]]
    return os.path.lexists(folder / name) or any(path.is_symlink() or path.is_file() for path in above)
