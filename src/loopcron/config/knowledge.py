"""`knowledge`: where the base is, which domain the loop is, and that domain's charter."""

import re
from pathlib import Path

from loopcron.config import keys
from loopcron.config.table import Table, read_text
from loopcron.loop import Knowledge, LoopConfig
from loopcron.util import markdown
from loopcron.util.text import nearest
from loopcron.util.tree import listing
from loopcron.workspace import walk


def with_knowledge(loop: LoopConfig, top: Table) -> LoopConfig:
    values = top.values["knowledge"]
    if not isinstance(values, dict):
        values = {"folder": top["knowledge"]}
    table = top.child("knowledge", values, keys.KNOWLEDGE)
    as_written = top.beside(table["folder"])
    folder = _folder(top, as_written.resolve(), loop)
    domain = _domain(table, folder, loop)
    file = _charter_file(folder / "domains" / domain)
    page = read_text(file) if file.exists() else ""
    # The charter leads, since a prompt takes only the start. The rest may hold rules too.
    parts = markdown.under(page, "charter"), markdown.body_without(page, "charter", "backlog", "links", "timeline")
    charter = "\n\n".join(filter(None, parts))
    links = re.findall(r"\[\[([^\]|#]+)", page) + re.findall(r"(?:signals|notes)/[\w./-]+\.md", page)
    stems = tuple(sorted({link.strip().rpartition("/")[2].removesuffix(".md") for link in links}))
    known = Knowledge(folder, _log(top, folder), domain, file, charter, markdown.under(page, "backlog"), stems)
    outside = () if folder.is_relative_to(loop.workspace) else (folder,)
    return loop._replace(knowledge=known, readable=(*loop.readable, *outside), granted=(*loop.granted, as_written))


def _folder(top: Table, folder: Path, loop: LoopConfig) -> Path:
    if loop.workspace.is_relative_to(folder) or Path.home().resolve().is_relative_to(folder):
        top.fail(
            "knowledge", f'is {folder}, which holds more than a base. Give it its own folder, such as "knowledge".'
        )
    if not (folder if folder.exists() else folder.parent).is_dir():
        top.fail("knowledge", f"is {folder}, which is not a folder. Create it, or correct the path.")
    checkout = walk.repository(loop.workspace) if loop.git else None
    if checkout and folder.is_relative_to(checkout):
        top.fail(
            "knowledge",
            f"lies in {checkout}, and a loop with [git] never writes to your checkout. Keep the base outside the "
            'repository, as with knowledge = "../knowledge".',
        )
    return folder


def _domain(table: Table, folder: Path, loop: LoopConfig) -> str:
    """The loop's domain, spelled as the name of its folder if that exists."""
    named = table["domain"]
    wanted = markdown.slug(named or loop.name)
    names = [entry.name for entry in listing(folder / "domains") if entry.is_dir()]
    found = [name for name in names if name == (named or loop.name)] or [n for n in names if markdown.slug(n) == wanted]
    if named and names and not found:
        table.fail("domain", f"is not in {folder / 'domains'}. Make a folder for it there. {nearest(named, names)}")
    return found[0] if found else wanted or "loop"


def _charter_file(folder: Path) -> Path:
    names = (entry.name for entry in listing(folder) if entry.name.lower() == "readme.md")
    return folder / next(names, "README.md")


def _log(top: Table, folder: Path) -> Path:
    """LOG.md belongs beside knowledge/. It goes inside if that name is taken, or would be in the home folder."""
    within = folder / "LOG.md"
    beside = folder.parent / "LOG.md"
    if within.is_symlink():
        top.fail("knowledge", f"has a link as {within}, and loopcron writes through none. Make it a file.")
    if within.exists() or folder.name.lower() != "knowledge" or beside.is_symlink():
        return within
    if not beside.exists():
        return within if folder.parent == Path.home().resolve() else beside
    with open(beside, encoding="utf-8", errors="replace") as file:
        start = file.read(100_000)
    return beside if "\0" not in start and markdown.is_log(start) else within
