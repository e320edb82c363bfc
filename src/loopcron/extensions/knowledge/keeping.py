"""The base's part in a run: before a round, after it, and at the end. A run with no round writes nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from loopcron.errors import LoopcronError, ToolError, explain
from loopcron.events import Notice
from loopcron.extensions.knowledge import base, journal, remember
from loopcron.extensions.knowledge.journal import Journal
from loopcron.extensions.knowledge.recall import PRINTS
from loopcron.loop import Role
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.state.home import JOURNAL
from loopcron.state.snapshot import Snapshot
from loopcron.util import markdown
from loopcron.util.text import one_line, printable, some
from loopcron.util.times import local

_NEW_LOG = "# Activity log\n\nEach run that did work, newest first: time | domain | summary | links\n\n## Entries\n"
_LINKS_SHOWN = 8


def before_round(worker: Role, context: RoundContext, state: Snapshot) -> None:
    """Raises, before anything is spent, if the base cannot be written."""
    known, name = context.loop.knowledge, _name(context)
    assert known
    owed, crashed = journal.load(context.run.folder), []
    if owed and (owed.runs[-1], owed.base) != (name, str(known.folder)):
        crashed = owed.runs[-10:] if not owed.summary and owed.date == context.run.date else []
        _close(context, state, owed)
        owed = None
    about = str(known.folder), str(known.log), known.domain, context.run.date
    owed = owed or Journal(*about, [*crashed, name], state.rounds_total)
    with base.locked(known.folder):  # a sandbox can make read-only only what exists
        if (log := base.read(known.log)) is None:
            base.write(known.log, _NEW_LOG)
        elif "\0" in log:
            raise LoopcronError(f"{known.log} is not UTF-8 text, so no line can be added to it. Save it as UTF-8.")
        # A read-only mount on one file ends when another loop replaces that file, so the log is always kept.
        reached = {known.log, *(base.pages(known.folder) if worker.permissions == "bypass" else ())}
        texts = {path: base.read(path) or "" for path in reached - {known.charter_file} if _shown(path, context)}
    owed.kept = {str(path): text for path, text in texts.items() if path == known.log or markdown.timeline(text)}
    journal.save(context.run.folder, owed)


def after_round(worker: Role, note: str, context: RoundContext) -> None:
    with _reported(context):
        if owed := journal.load(context.run.folder):
            if worker.agent in PRINTS and (memos := remember.printed(note)):
                owed.printed += dict.fromkeys(memos)
                journal.save(context.run.folder, owed)
            _settle(context, owed)


def after_run(ending: Ending, context: RoundContext, state: Snapshot) -> None:
    with _reported(context):
        if owed := journal.load(context.run.folder):
            if owed.runs[-1] == _name(context):
                note = state.report.note if state.report and ending.outcome == "met" else ""
                said = " ".join(line for line in note.splitlines() if not remember.printed(line)).strip()
                owed.summary = f"{ending.outcome}: {one_line(printable(context.redact(said or ending.why.full())))}"
                journal.save(context.run.folder, owed)
            _close(context, state, owed)


def _name(context: RoundContext) -> str:
    return f"{context.run.folder.id}/{context.run.id}"


def _shown(path: Path, context: RoundContext) -> bool:
    return not path.is_symlink() and not context.scan.hides(path)


@contextlib.contextmanager
def _reported(context: RoundContext) -> Iterator[None]:
    """The work is done and paid for by now. What is owed stays in the journal, and no round starts before it is met."""
    try:
        yield
    except (OSError, LoopcronError) as problem:
        context.emit(Notice(f"The knowledge base is not up to date, and the next run tries again. {explain(problem)}"))


def _settle(context: RoundContext, owed: Journal) -> None:
    if not owed.kept and not owed.printed:
        return
    with base.locked(Path(owed.base)):
        fixed = [Path(name).name for name, text in owed.kept.items() if _restore(Path(name), text, owed)]
    if fixed:
        context.emit(Notice(f"Timelines only grow, so what was removed during the round is back in {some(fixed)}."))
    refused: dict[str, list[str]] = {}
    for memo in owed.printed:
        try:
            remember.remember(context, owed, memo)
        except ToolError as problem:
            refused.setdefault(str(problem), []).append(one_line(memo.title, 60))
    for why, titles in refused.items():
        context.emit(Notice(f"Not remembered: {some(titles)}. {why}"))
    owed.kept, owed.printed = {}, []
    journal.save(context.run.folder, owed)


def _restore(path: Path, before: str, owed: Journal) -> bool:
    """Whatever was added meanwhile stays."""
    now = None if path.is_symlink() else base.read(path)
    if now == before:
        return False
    if now is None or not now.strip():
        base.write(path, before)
        return True
    is_log = str(path) == owed.log
    lines, extend = (
        (markdown.log_entries, markdown.extend_log) if is_log else (markdown.timeline, markdown.extend_timeline)
    )
    if lost := markdown.lost(lines(before), lines(now)):
        base.write(path, extend(now, lost, oldest=True))
    return bool(lost)


def _close(context: RoundContext, state: Snapshot, owed: Journal) -> None:
    _settle(context, owed)
    if state.rounds_total != owed.rounds_before or owed.links:
        with base.locked(Path(owed.base)):
            text = base.read(Path(owed.log)) or _NEW_LOG
            if not owed.line or owed.line not in text:
                owed.line = _line(owed, context.run.clock())
                journal.save(context.run.folder, owed)
                base.write(Path(owed.log), markdown.extend_log(text, [owed.line]))
    (context.run.folder / JOURNAL).unlink()


def _line(owed: Journal, now: float) -> str:
    """In the machine's zone, not the entry's, so that the lines of all loops are in order."""
    summary = (owed.summary or f"killed while it worked for {owed.date}").replace("|", "/")
    links = some((f"[[{name}]]" for name in owed.links), _LINKS_SHOWN)
    return f"- {local(now, None):%Y-%m-%d %H:%M} | {owed.domain} | {summary} | {links} run {owed.runs[-1]}".replace(
        "  ", " "
    )
