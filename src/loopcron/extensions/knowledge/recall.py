"""What agents are told from the base. A judge gets only what people wrote, so no loop's writing ends its replay."""

from pathlib import Path

from loopcron.events import Notice
from loopcron.loop import Knowledge, Stage
from loopcron.runtime.context import RoundContext
from loopcron.util.text import data, one_line, printable, some

CHARTER_SIZE, BACKLOG_SIZE, RECORDS_SIZE = 4_000, 2_000, 3_000
"""Characters. The last is for each kind."""
PRINTS = ("command", "custom")
"""The agents that have no `remember` tool."""
_CLOSED = ("resolved", "wontfix", "superseded")
_WHAT = "evidence that may recur as a signal, and a lasting decision or lesson as a note. Most rounds have neither."


def for_judge(context: RoundContext) -> str:
    known = context.loop.knowledge
    assert known
    parts = (("charter", known.charter, CHARTER_SIZE), ("backlog", known.backlog, BACKLOG_SIZE))
    shown = [data(name, _head(context.redact(text), size)) for name, text, size in parts if text]
    if not shown:
        return ""
    return "\n".join([f"# The owner's charter for this loop, from {_place(known.charter_file, context)}", *shown, "\n"])


def for_worker(context: RoundContext, stage: Stage) -> str:
    known = context.loop.knowledge
    assert known
    how = "Use `remember` to keep"
    if stage.worker.agent in PRINTS:
        how = "Print a line `SIGNAL: title | detail` or `NOTE: title | text` to keep"
    head = (
        f"# Memory\nLoops share the folder {_place(known.folder, context)}. Read it, but do not edit it. {how} {_WHAT}"
    )
    lists = filter(None, (_most_relevant(kind, known, stage, context) for kind in ("signals", "notes")))
    return "\n".join([for_judge(context) + head, *lists, "\n"])


def _most_relevant(kind: str, known: Knowledge, stage: Stage, context: RoundContext) -> str:
    from loopcron.extensions.knowledge import base, similarity
    from loopcron.util import markdown

    records, unread = base.records(known.folder, kind)
    if unread:
        names = some(_place(path, context) for path in unread)
        context.emit(Notice(f"Left out of memory: {names}. A record is readable UTF-8 text, of at most 20 MB."))
    task = similarity.words(f"{context.loop.goal} {stage.goal} {stage.worker.prompt} {context.feedback}")
    task |= similarity.words(f"{known.charter[:CHARTER_SIZE]} {known.backlog[:BACKLOG_SIZE]}")
    task = frozenset(word for word in task if not word.isdigit())  # such as an exit status

    def rank(record: base.Record) -> tuple[object, ...]:
        mine = markdown.slug(known.domain) in record.domains or record.path.stem in known.links
        often = record.frequency if kind == "signals" else 0
        return record.status not in _CLOSED, mine, min(len(record.words & task), 3), often, record.timeline[-1:]

    records = sorted((record for record in records if not context.scan.hides(record.path)), key=rank, reverse=True)
    lines: list[str] = []
    room = RECORDS_SIZE
    for record in records:
        facts = filter(None, (f"frequency {record.frequency}" * (kind == "signals"), record.status))
        parts = [(f"[[{record.path.stem}]] {record.title}", 240), (", ".join(facts), 50), (record.body, 240)]
        parts += [(f"Latest: {line.lstrip('-*+ ')}", 200) for line in record.timeline[-1:]]
        line = " | ".join(one_line(printable(context.redact(text)), size) for text, size in parts if text)
        if (room := room - len(line) - 1) < 0:
            lines.append(f"[{len(records) - len(lines)} more in {kind}/]")
            break
        lines.append(line)
    return data(kind, "\n".join(lines)) if lines else ""


def _head(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}\n[the file has {len(text) - size} more characters of this]"


def _place(path: Path, context: RoundContext) -> str:
    workspace = context.loop.workspace
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else str(path)
