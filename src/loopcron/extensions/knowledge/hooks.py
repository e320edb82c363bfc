"""The knowledge base's hooks, and what agents are told from it. A run with no round imports only this module."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from loopcron.agents.tools.toolbox import ToolSpec
from loopcron.events import Notice, Who
from loopcron.extensions import JOURNAL
from loopcron.loop import Knowledge, Stage
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Extension, OfferedTool
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import data, one_line, printable, some

CHARTER_SIZE = 4_000
BACKLOG_SIZE = 2_000
RECORDS_SIZE = 3_000
"""Characters, for each kind of record."""
_PRINTS = ("command", "custom")
"""The agents that have no `remember` tool."""
_CLOSED = ("resolved", "wontfix", "superseded")
_WHAT = "evidence that may recur as a signal, and a lasting decision or lesson as a note. Most rounds have neither."
REMEMBER = ToolSpec(
    "remember",
    'Keep something for later runs and other loops. `kind` is "signal" (evidence that may recur) or "note" (a decision '
    "or lesson; cite records as [[name]]). To count a known signal again or add to a note, give its [[name]] as "
    "`title`. Keep dates and passing figures out of a title.",
    {"kind": str, "title": str},
    {"text": str, "new": bool},
)


class KnowledgeBase(Extension):
    """Also for a loop that no longer has a base, while a killed run's journal is yet to be written to it."""

    def before_round(self, context: RoundContext, stage: Stage, state: Snapshot) -> None:
        if context.loop.knowledge:
            from loopcron.extensions.knowledge import keeping

            keeping.before_round(stage.worker, context, state)

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        known = context.loop.knowledge
        if not known:
            return ""
        if who == "judge":  # only what people wrote, so that no loop's writing ends the replay of a verdict
            return _charter(known, context)
        how = "Use `remember` to keep"
        if stage.worker.agent in _PRINTS:
            how = "Print a line `SIGNAL: title | detail` or `NOTE: title | text` to keep"
        head = f"# Memory\nLoops share the folder {_place(known.folder, context)}. Read it, but do not edit it."
        lists = filter(None, (_most_relevant(kind, known, stage, context) for kind in ("signals", "notes")))
        return "\n".join([f"{_charter(known, context)}{head} {how} {_WHAT}", *lists, "\n"])

    def tools(self, context: RoundContext, who: Who, taken: list[str], until: Callable[[], float]) -> list[OfferedTool]:
        if who == "judge" or not context.loop.knowledge:
            return []
        from loopcron.extensions.knowledge.remember import by_tool

        return [(REMEMBER, partial(by_tool, context))]

    def after_round(self, context: RoundContext, stage: Stage, note: str) -> None:
        from loopcron.extensions.knowledge import keeping

        keeping.after_round(note if stage.worker.agent in _PRINTS else "", context)

    def after_run(self, context: RoundContext, ending: Ending, state: Snapshot) -> None:
        if (context.run.folder / JOURNAL).exists():
            from loopcron.extensions.knowledge import keeping

            keeping.after_run(ending, context, state)


def _charter(known: Knowledge, context: RoundContext) -> str:
    parts = (("charter", known.charter, CHARTER_SIZE), ("backlog", known.backlog, BACKLOG_SIZE))
    shown = [data(name, _head(context.redact(text), size)) for name, text, size in parts if text]
    heading = f"# The owner's charter for this loop, from {_place(known.charter_file, context)}"
    return "\n".join([heading, *shown, "\n"]) if shown else ""


def _most_relevant(kind: str, known: Knowledge, stage: Stage, context: RoundContext) -> str:
    from loopcron.extensions.knowledge import base
    from loopcron.util import markdown, similarity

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
        facts = filter(None, (f"frequency {record.frequency}" if kind == "signals" else "", record.status))
        parts = [(f"[[{record.path.stem}]] {record.title}", 240), (", ".join(facts), 50), (record.body, 240)]
        parts += [(f"Latest: {line.lstrip('-*+ ')}", 200) for line in record.timeline[-1:]]
        line = " | ".join(one_line(printable(context.redact(text)), size) for text, size in parts if text)
        room -= len(line) + 1
        if room < 0:
            lines.append(f"[{len(records) - len(lines)} more in {kind}/]")
            break
        lines.append(line)
    return data(kind, "\n".join(lines)) if lines else ""


def _head(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}\n[the file has {len(text) - size} more characters of this]"


def _place(path: Path, context: RoundContext) -> str:
    workspace = context.loop.workspace
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else str(path)
