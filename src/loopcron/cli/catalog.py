"""catalog: search, show, check, save and export."""

import datetime
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.loop import locate
from loopcron.util.text import count, one_line, some

if TYPE_CHECKING:
    from loopcron.authoring.catalog.lineage import Provenance
    from loopcron.authoring.formats.recipe import Recipe

catalog_option = click.option(
    "--catalog", "catalogs", multiple=True, metavar="PATH|URL", help="Also a loopy catalog.json or a LOOPS.md."
)
_STATES = {
    "same": "is as it was",
    "changed": "has changed since. Compare it with `loopcron catalog show`",
    "gone": "is no longer there",
    "unchecked": "was not checked. Name its catalog with --catalog",
}


@click.group("catalog", invoke_without_command=True, epilog="Example: loopcron catalog search flaky tests")
@click.pass_context
def catalog_command(context: click.Context) -> None:
    """Find a loop to start from, save yours, or publish them."""
    if not context.invoked_subcommand:
        context.invoke(search_command)


def _known(catalogs: Sequence[str]) -> list["Recipe"]:
    from loopcron.authoring.catalog import sources

    recipes, problems = sources.everything(Path.cwd(), catalogs)
    if problems:
        more = f" `loopcron import --dry-run` shows {len(problems) - 1} more." if problems[1:] else ""
        common.warn(problems[0] + more)
    return recipes


def _json(recipe: "Recipe") -> dict[str, object]:
    names = ("name", "title", "origin", "summary", "use_when", "category", "keywords", "schedule", "url")
    return {name: getattr(recipe, name) for name in names}


def _sentence(found: "Provenance") -> str:
    return f"{os.path.relpath(found.loop)} came from {found.name} ({found.origin}), which {_STATES[found.state]}."


@catalog_command.command("search", epilog="Example: loopcron catalog search docs --catalog catalog.json")
@click.argument("words", nargs=-1)
@catalog_option
@click.option("-n", "most", type=click.IntRange(1), metavar="COUNT", help="Default: the best 10, or all with no words.")
@common.json_option
def search_command(words: tuple[str, ...], catalogs: tuple[str, ...], most: int | None, as_json: bool) -> None:
    """Rank the built-in loops, those in LOOPS.md and those of any catalog that you name."""
    from loopcron.authoring.catalog import lineage, ranking

    known = _known(catalogs)
    query = " ".join(words or ())
    found = (ranking.search(query, known)[: most or 10] if query else [(0.0, recipe) for recipe in known])[:most]
    if as_json:
        common.print_json([{**_json(recipe), "score": score} for score, recipe in found])
        return
    for _, recipe in found:
        about = ", ".join(filter(None, (recipe.origin.removeprefix(f"{Path.cwd()}{os.sep}"), recipe.schedule)))
        common.say(f"{recipe.name:<18} {one_line(recipe.title, 80)} ({one_line(about)})")
        use = common.wrapped(one_line(recipe.use_when or recipe.summary or recipe.prompt, 200), 19)
        common.say(textwrap.indent(use, " " * 19))
    if found:
        common.say("\n`loopcron catalog show NAME` prints one, and `loopcron init --from NAME` adapts it.")
    else:
        common.say(f"None of the {len(known)} loops has those words. `loopcron craft` designs a new one.")
    for provenance in lineage.provenances(Path.cwd(), known):
        if provenance.state in ("changed", "gone"):
            common.warn(_sentence(provenance))


@catalog_command.command("show", epilog="Example: loopcron catalog show coverage")
@click.argument("name")
@catalog_option
@common.json_option
def show_command(name: str, catalogs: tuple[str, ...], as_json: bool) -> None:
    """Print a listed loop as a loop file, with its blanks."""
    from loopcron.authoring.catalog import adapting, lineage, sources
    from loopcron.authoring.formats import drafting
    from loopcron.authoring.formats.recipe import header_text

    recipe = sources.find(name, _known(catalogs))
    text = recipe.toml or header_text({"Title": recipe.title, "Use when": recipe.use_when}) + drafting.body(recipe)
    files = list(lineage.bundled_files(recipe))
    if as_json:
        blanks = {blank.text: blank.question for blank in adapting.blanks(recipe)}
        common.print_json({**_json(recipe), "text": text, "blanks": blanks, "files": files})
        return
    common.say(text.rstrip())
    if recipe.folder and files:
        common.say(f"\n# It comes with {', '.join(files)}, from {recipe.folder}")
    for script in recipe.scripts:
        common.say(f"\n==> {script.name}\n{script.text.rstrip()}")


@catalog_command.command("check", epilog="Example: loopcron catalog check")
@catalog_option
@common.json_option
def check_command(catalogs: tuple[str, ...], as_json: bool) -> int:
    """Say whether the sources of this folder's loops have changed. Exits 1 if one has."""
    from loopcron.authoring.catalog import lineage

    found = lineage.provenances(Path.cwd(), _known(catalogs))
    if as_json:
        common.print_json([provenance._asdict() for provenance in found])
    else:
        common.say("\n".join(map(_sentence, found)) or "No loop file here names a source.")
    return int(any(provenance.state in ("changed", "gone") for provenance in found))


@catalog_command.command("save", epilog='Example: loopcron catalog save brief.toml --title "Morning brief"')
@common.loop_argument
@click.option("--title", help="Default: its `# Title:` comment, or its name.")
@common.json_option
def save_command(loop: str | None, title: str | None, as_json: bool) -> None:
    """Append a loop and its scripts to the project's LOOPS.md, unless they hold a secret."""
    from loopcron import config
    from loopcron.authoring.catalog import sharing, sources

    recipe = sharing.described(locate(loop), title)._replace(modified=datetime.date.today().isoformat())
    path = sources.saved_file(Path.cwd())
    sharing.save(recipe, path)
    scripts = [script.name for script in recipe.scripts]
    left = sharing.left_behind(recipe, config.load(locate(loop)))
    if as_json:
        common.print_json({"name": recipe.name, "path": str(path), "scripts": scripts, "left": left})
        return
    common.say(f"Saved {recipe.name} in {path}" + (f", with {some(scripts)}." if scripts else "."))
    if left:
        common.warn(f"It also needs {some(left)}, which another project must bring.")


@catalog_command.command("export", epilog="Example: loopcron catalog export --site public")
@click.argument("loops", nargs=-1)
@click.option("--record", type=click.Path(dir_okay=False, path_type=Path), help="Write one loop as a loopy record.")
@click.option("--author", help="The record's author.")
@click.option("--site", "folder", type=click.Path(path_type=Path), help="Write a static site into this new folder.")
@click.option("--title", default="Loops", help="The site's title.")
@click.option("--url", default="", help="Where the site will be, for the links in its feed and data.")
@click.option("--built-in", "built_in", is_flag=True, help="Put the built-in loops on the site too.")
@click.option("--despite-overlap", is_flag=True, help="Go on even if a known loop says much the same.")
@catalog_option
@common.json_option
def export_command(
    loops: tuple[str, ...],
    record: Path | None,
    author: str | None,
    folder: Path | None,
    title: str,
    url: str,
    built_in: bool,
    despite_overlap: bool,
    catalogs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Check for overlap, then write a loopy record or a static site. Nothing is sent.

    LOOPS are loop files or listed names. Without any, a record is of loop.toml, and a site of those in LOOPS.md.
    """
    from loopcron.authoring.catalog import exporting

    if (record is None) == (folder is None):
        raise LoopcronError("Give either --record FILE or --site FOLDER.")
    if record and (not author or len(loops) > 1 or built_in):
        raise LoopcronError("A record is of one loop, and needs --author NAME.")
    if url and not url.startswith(("https://", "http://")):
        raise LoopcronError("--url must start with https:// or http://.")
    known = _known(catalogs)
    chosen = exporting.chosen(["loop.toml"] if record and not loops else loops, known, built_in=built_in)
    overlaps = exporting.overlaps(chosen, known)
    if overlaps and not despite_overlap:
        raise LoopcronError("\n".join([*overlaps, "Nothing was written. Improve that one, or pass --despite-overlap."]))
    if record:
        exporting.write_record(record, chosen[0], known, author or "")
    elif folder:
        exporting.write_site(folder, chosen, title, url)
    if as_json:
        common.print_json({"path": str(record or folder), "loops": [one.name for one in chosen], "overlaps": overlaps})
        return
    common.say("\n".join(overlaps) or f"No overlap among {count(len(known), 'known loop')}.")
    common.say(f"Wrote {record or folder}, with {count(len(chosen), 'loop')}. Nothing was sent.")
    scripts = [script.name for recipe in chosen for script in recipe.scripts]
    if folder and scripts:
        common.say(f"The site shows the text of {some(scripts)}.")
    if record and not catalogs:
        common.warn("Its overlap, `number` and `related` hold only here. Name the destination's list with --catalog.")
