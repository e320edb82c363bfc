"""import, and init --from: making loop files from what others wrote."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopcron.cli import advice, common
from loopcron.errors import LoopcronError
from loopcron.util.text import count, one_line, some

if TYPE_CHECKING:
    from loopcron.authoring.formats.recipe import Blank, Recipe


def _grant(recipe: "Recipe", settings: list[str]) -> bool:
    for script in recipe.scripts:
        advice.say(f"==> {script.name}\n{script.text}")
    shown = "".join(f"\n  {setting}" for setting in settings)
    advice.say(f"{recipe.name} comes with settings that run commands or widen what it may do:{shown}")
    return common.confirm("Keep them? If not, they become comments.")


@click.command("import", epilog="Example: loopcron import LOOPS.md --into loops")
@click.argument("source")
@click.argument("names", nargs=-1)
@click.option("--into", default=".", type=click.Path(file_okay=False, path_type=Path), help="Default: this folder.")
@click.option("--dry-run", is_flag=True, help="Print the files, and write none.")
@common.json_option
def import_command(source: str, names: tuple[str, ...], into: Path, dry_run: bool, as_json: bool) -> int:
    """Make loop files from a LOOPS.md, loopy's JSON, a looper spec or a knowledge base.

    SOURCE is a path or a URL. NAMES picks some of its loops. Each works in this folder, wherever its file goes.
    """
    from loopcron import config
    from loopcron.authoring.catalog import adapting, sources
    from loopcron.authoring.formats import reading

    recipes, problems = reading.read(source)
    here = Path.cwd().resolve()
    into = into.resolve()
    workspace = here if into.is_relative_to(here) else into
    if workspace.is_dir():
        config.build({"goal": "-"}, workspace / "loop.toml")  # refuses the home folder once, and not for each loop
    made = []
    failed = not recipes
    for recipe in [sources.find(name, recipes) for name in dict.fromkeys(names)] or recipes:
        path = into / f"{recipe.name}.toml"
        try:
            if os.path.lexists(path):
                raise LoopcronError(f"{path} already exists, and was left as it is. Use --into for another folder.")
            draft = adapting.draft(recipe, path, (lambda *_: False) if dry_run else _grant, workspace=workspace)
            if not dry_run:
                into.mkdir(parents=True, exist_ok=True)
                _, warnings = adapting.write(draft)
                problems += warnings
        except (LoopcronError, UnicodeEncodeError) as problem:
            unnamable = f"{recipe.name} cannot be a file's name in this locale. Set PYTHONUTF8=1."
            problems.append(str(problem) if isinstance(problem, LoopcronError) else unnamable)
            failed = True
            continue
        made.append(draft)
        if recipe.schedule and not draft.schedule:
            problems.append(f'{recipe.name}: "{one_line(recipe.schedule)}" is not a schedule. Choose one for `add`.')
        if blanks := [one_line(blank.text, 60) for blank in adapting.blanks(recipe) if not blank.works]:
            problems.append(f"{path}: fill in {some(blanks)} before it runs.")
    if not recipes:
        problems.append(f"{reading.origin_of(source)} holds no loop that could be read.")
    if as_json:
        listed = [{"name": d.recipe.name, "path": str(d.path), "withheld": d.withheld, "text": d.text} for d in made]
        common.print_json({"loops": listed, "written": not dry_run, "problems": problems})
        return int(failed)
    for draft in made:
        more = some(script.name for script in draft.recipe.scripts)
        if draft.withheld:
            more = f"{count(len(draft.withheld), 'setting')} as comments"
        wrote = f"Wrote {draft.path}, with {more}" if more else f"Wrote {draft.path}"
        common.say(f"==> {draft.path}\n{draft.text}" if dry_run else wrote)
    for text in problems:
        common.warn(text)
    if made and not dry_run:
        common.say("Nothing was run or scheduled. Read each file, and see what it lacks with `loopcron lint FILE`.")
    return int(failed)


def init_from(name: str, path: Path, catalogs: Sequence[str], settings: Sequence[str], agent: str) -> None:
    from loopcron.authoring.catalog import adapting, sources

    if os.path.lexists(path):
        raise LoopcronError(f"{path} already exists, and was left as it is. Name another file, such as b.toml.")
    recipe = sources.find(name, sources.everything(path.parent, catalogs).recipes)
    blanks = adapting.blanks(recipe)
    answers = dict(_answer(setting, blanks) for setting in settings)
    for blank in blanks:
        if blank.text not in answers:
            default = f" [{blank.text}]" if blank.works else ""
            answers[blank.text] = common.listen(blank.question + default) or blank.text
    draft = adapting.draft(recipe, path, _grant, answers, agent)
    copied, warnings = adapting.write(draft)
    common.say(f"Wrote {path}, from {recipe.name} ({recipe.origin})" + (f", with {some(copied)}." if copied else "."))
    for text in warnings:
        common.warn(text)
    if unfilled := [blank.text for blank in blanks if not blank.works and answers[blank.text] == blank.text]:
        common.warn(f"Fill in {some(unfilled)} before it runs.")
    named = "" if path == Path.cwd() / "loop.toml" else f" {shlex.quote(os.path.relpath(path))}"
    common.say(f"Nothing was run or scheduled. Read it, then:\n  loopcron lint{named}\n  loopcron run{named}")
    if draft.schedule:
        own = recipe.folder and re.search(r"(?m)^#   loopcron add .*? (--.*?)(?:  |$)", draft.text)
        common.say(f"  loopcron add {shlex.quote(draft.schedule)}{named} {own[1] if own else '--until forever'}")


def _answer(setting: str, blanks: Sequence["Blank"]) -> tuple[str, str]:
    """A blank may itself hold an equals sign."""
    for blank in sorted(blanks, key=lambda blank: -len(blank.text)):
        for name in (blank.text, blank.text.strip("[]{} ")):
            value = setting.removeprefix(f"{name}=").strip()
            if setting.startswith(f"{name}=") and value:
                return blank.text, value
    known = ", ".join(f'"{blank.text}"' for blank in blanks)
    raise LoopcronError(f"--set takes BLANK=VALUE. This loop's blanks: {known or 'none'}.")
