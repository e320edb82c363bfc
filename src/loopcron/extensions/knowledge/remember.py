"""Writing a signal or a note for a worker."""

import itertools
import os
import re
from pathlib import Path

from loopcron.errors import ToolError
from loopcron.extensions.knowledge import base, front_matter, journal
from loopcron.extensions.knowledge.base import Record
from loopcron.extensions.knowledge.journal import Journal, Memo
from loopcron.runtime.context import RoundContext
from loopcron.util import markdown, similarity
from loopcron.util.text import one_line, printable

MOST_RECORDS = 30
"""For one run."""
TITLE_SIZE = 160
TEXT_SIZES = {"signal": 1_000, "note": 8_000}
_ALIKE = 0.3
_UNUSABLE = r"readme|con|prn|aux|nul|(?:com|lpt)\d|"
"""A schema's name, those that Windows keeps for devices, and none."""


def by_tool(context: RoundContext, kind: str, title: str, text: str = "", new: bool = False) -> str:
    """A model knows better than a count of words whether two signals are one, so in doubt it is asked."""
    todo = journal.load(context.run.folder)
    assert todo
    if kind not in TEXT_SIZES:
        raise ToolError('`kind` is "signal" or "note".')
    if len(text) > TEXT_SIZES[kind]:
        raise ToolError(f"The text of a {kind} has at most {TEXT_SIZES[kind]} characters. Shorten it.")
    return remember(context, todo, Memo(kind, title, text), new=new, may_ask=True)


def printed(output: str) -> list[Memo]:
    lines = re.findall(r"^(SIGNAL|NOTE):[ \t]*([^|\n]*[^|\s])[ \t]*\|?(.*)", output, re.M)
    return [Memo(kind.lower(), title, text.strip()) for kind, title, text in lines]


def remember(context: RoundContext, todo: Journal, memo: Memo, *, new: bool = False, may_ask: bool = False) -> str:
    """Doing it twice is the same as doing it once. Raises ToolError if it wrote nothing."""
    kind = memo.kind
    folder = Path(todo.base, f"{kind}s")
    title = one_line(printable(context.redact(memo.title)), TITLE_SIZE)
    text = printable(context.redact(memo.text, TEXT_SIZES[kind])).strip()
    if not title or (kind == "note" and not text):
        raise ToolError("A note needs a title and a text." if kind == "note" else "A signal needs a title.")
    if folder.is_symlink():
        raise ToolError(f"{folder} is a link, and loopcron writes through none. Make it a folder.")
    with base.locked(folder.parent):
        known = [r for r in base.records(folder.parent, folder.name)[0] if not context.scan.hides(r.path)]
        record = _known_as(title, known, loosely=kind == "signal" and not new)
        if record is None and kind == "signal" and may_ask and not new:
            _ask_if_alike(title, known)
        path = record.path if record else _free_name(folder, title, kind)
        if path.stem not in todo.links:
            if len(todo.links) >= MOST_RECORDS:
                raise ToolError(f"A run writes to at most {MOST_RECORDS} signals and notes.")
            todo.links.append(path.stem)
            journal.save(context.run.folder, todo)
        after = _again(record, todo, kind, text) if record else _first(todo, kind, title, text)
        verb = "Already recorded in"
        if record is None or after != record.text:
            base.write(path, after)
            verb = "Added to" if record else "Created"
    now = Record(path, after)
    about = f", frequency {now.frequency}, status {now.status or 'open'}" if kind == "signal" else ""
    return f"{verb} the {kind} [[{path.stem}]]{about}."


def _known_as(title: str, known: list[Record], *, loosely: bool) -> Record | None:
    words = similarity.words(title)
    name = title.removeprefix("[[").removesuffix("]]")
    found = [record for record in known if name == record.path.stem or name.casefold() == record.title.casefold()]
    found = found or [r for r in known if words == r.words or (loosely and similarity.same(words, r.words))]
    found = found or [record for record in known if words == similarity.words(record.path.stem)]
    if not found and re.fullmatch(r"\[\[[^]]*\]\]", title):
        raise ToolError(f"There is no {title} of that kind. For a new one, give a title in plain words.")
    return max(found, key=lambda record: similarity.overlap(words, record.words), default=None)


def _ask_if_alike(title: str, known: list[Record]) -> None:
    words = similarity.words(title)
    nearest = sorted(known, key=lambda record: -similarity.overlap(words, record.words))[:5]
    if alike := [record for record in nearest if similarity.overlap(words, record.words) >= _ALIKE]:
        listed = "\n".join(f"[[{record.path.stem}]] {one_line(record.title)}" for record in alike)
        advice = "If so, call again with that [[name]] as the title. If not, call again with new=true."
        raise ToolError(f"Nothing was written, as it may be one of these:\n{listed}\n{advice}")


def _free_name(folder: Path, title: str, kind: str) -> Path:
    stem = markdown.slug(title)[:60].rstrip("-")
    stem = f"{stem}-{kind}".lstrip("-") if re.fullmatch(_UNUSABLE, stem) else stem
    names = (folder / (f"{stem}-{number}.md" if number > 1 else f"{stem}.md") for number in itertools.count(1))
    return next(path for path in names if not os.path.lexists(path))


def _links(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\[\[[^\[\]\n]+\]\]", text)))


def _first(todo: Journal, kind: str, title: str, text: str) -> str:
    counted = {"category": "observation", "frequency": 1, "sources": [todo.domain]} if kind == "signal" else {}
    state = {"status": "open"} if kind == "signal" else {"links": _links(text)}
    head = front_matter.written({"title": title, "type": kind, **counted, "domain": [todo.domain], **state})
    line = f"{todo.stamp(todo.runs[-1])} — {'first seen' if kind == 'signal' else 'written'}"
    return f"{head}\n{markdown.as_body(text or title)}\n\n## Timeline\n{line}\n"


def _again(record: Record, todo: Journal, kind: str, text: str) -> str:
    """The body may be a person's, so what is new goes on the timeline."""
    page = record.text
    said = " ".join(text.split())
    if kind == "signal":
        if any(line.startswith(f"{todo.stamp(run)} ") for run in todo.runs for line in record.timeline):
            return page
        page = front_matter.with_number(page, "frequency", record.frequency + 1)
    else:
        latest = record.timeline[-1].partition(" — ")[2] if record.timeline else ""
        if said == latest or (latest in ("", "written") and said == " ".join(record.body.split())):
            return page
        for link in _links(text):
            if link not in front_matter.values(page, "links"):
                page = front_matter.with_item(page, "links", link)
    if markdown.slug(todo.domain) not in record.domains:
        page = front_matter.with_item(page, "domain", todo.domain)
    return markdown.extend_timeline(page, [f"{todo.stamp(todo.runs[-1])} — {said or 'seen again'}"])
