"""The base's part in a run: before a round, after it, and at the end. A run with no round writes nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from loopcron.diagnostics import explain
from loopcron.errors import LoopcronError, ToolError
from loopcron.events import Notice
from loopcron.extensions import JOURNAL
from loopcron.extensions.knowledge import base, journal, remember
from loopcron.extensions.knowledge.journal import Journal
from loopcron.loop import Role
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.state.snapshot import Snapshot
from loopcron.util import markdown
from loopcron.util.text import one_line, printable, some
from loopcron.util.times import local

_NEW_LOG = "# Activity log\n\nEach run that did work, newest first: time | domain | summary | links\n\n## Entries\n"
_LINKS_SHOWN = 8


def before_round(worker: Role, context: RoundContext, state: Snapshot) -> None:
    """Raises, before anything is spent, if the base cannot be written."""
    known = context.loop.knowledge
    assert known
    name = _name(context)
    todo = journal.load(context.run.folder)
    crashed = []
    if todo and (todo.runs[-1], todo.base) != (name, str(known.folder)):
        crashed = todo.runs[-10:] if not todo.summary and todo.date == context.run.date else []
        _close(context, state, todo)
        todo = None
    about = str(known.folder), str(known.log), known.domain, context.run.date
    todo = todo or Journal(*about, [*crashed, name], state.rounds_total)
    with base.locked(known.folder):  # a sandbox can make read-only only what exists
        log = base.read(known.log)
        if log is None:
            base.write(known.log, _NEW_LOG)
        elif "\0" in log:
            raise LoopcronError(f"{known.log} is not UTF-8 text, so no line can be added to it. Save it as UTF-8.")
        # A read-only mount on one file ends when another loop replaces that file, so the log is always kept.
        reached = {known.log, *(base.pages(known.folder) if worker.permissions == "bypass" else ())}
        shown = [path for path in reached - {known.charter_file} if not (path.is_symlink() or context.scan.hides(path))]
        texts = {path: base.read(path) or "" for path in shown}
    todo.kept = {str(path): text for path, text in texts.items() if path == known.log or markdown.timeline(text)}
    journal.save(context.run.folder, todo)


def after_round(output: str, context: RoundContext) -> None:
    """`output` is what a worker with no `remember` tool printed."""
    with _reported(context):
        if todo := journal.load(context.run.folder):
            if memos := remember.printed(output):
                todo.printed += dict.fromkeys(memos)
                journal.save(context.run.folder, todo)
            _flush(context, todo)


def after_run(ending: Ending, context: RoundContext, state: Snapshot) -> None:
    with _reported(context):
        if todo := journal.load(context.run.folder):
            if todo.runs[-1] == _name(context):
                note = state.report.note if state.report and ending.outcome == "met" else ""
                said = " ".join(line for line in note.splitlines() if not remember.printed(line)).strip()
                todo.summary = f"{ending.outcome}: {one_line(printable(context.redact(said or ending.why.full())))}"
                journal.save(context.run.folder, todo)
            _close(context, state, todo)


def _name(context: RoundContext) -> str:
    return f"{context.run.folder.id}/{context.run.id}"


@contextlib.contextmanager
def _reported(context: RoundContext) -> Iterator[None]:
    """The work is done and paid for by now. The journal stays, and no round starts until it is written out."""
    try:
        yield
    except (OSError, LoopcronError) as problem:
        context.emit(Notice(f"The knowledge base is not up to date, and the next run tries again. {explain(problem)}"))


def _flush(context: RoundContext, todo: Journal) -> None:
    if not todo.kept and not todo.printed:
        return
    with base.locked(Path(todo.base)):
        fixed = [Path(name).name for name, text in todo.kept.items() if _restore(Path(name), text, todo)]
    if fixed:
        context.emit(Notice(f"Timelines only grow, so what was removed during the round is back in {some(fixed)}."))
    refused: dict[str, list[str]] = {}
    for memo in todo.printed:
        try:
            remember.remember(context, todo, memo)
        except ToolError as problem:
            refused.setdefault(str(problem), []).append(one_line(memo.title, 60))
    for why, titles in refused.items():
        context.emit(Notice(f"Not remembered: {some(titles)}. {why}"))
    todo.kept.clear()
    todo.printed.clear()
    journal.save(context.run.folder, todo)


def _restore(path: Path, before: str, todo: Journal) -> bool:
    """Whatever was added meanwhile stays."""
    now = None if path.is_symlink() else base.read(path)
    if now == before:
        return False
    if now is None or not now.strip():
        base.write(path, before)
        return True
    is_log = str(path) == todo.log
    lines = markdown.log_entries if is_log else markdown.timeline
    extend = markdown.extend_log if is_log else markdown.extend_timeline
    if lost := markdown.lost(lines(before), lines(now)):
        base.write(path, extend(now, lost, oldest=True))
    return bool(lost)


def _close(context: RoundContext, state: Snapshot, todo: Journal) -> None:
    _flush(context, todo)
    if state.rounds_total != todo.rounds_before or todo.links:
        with base.locked(Path(todo.base)):
            text = base.read(Path(todo.log)) or _NEW_LOG
            if not todo.line or todo.line not in text:
                todo.line = _line(todo, context.run.clock())
                journal.save(context.run.folder, todo)
                base.write(Path(todo.log), markdown.extend_log(text, [todo.line]))
    (context.run.folder / JOURNAL).unlink()


def _line(todo: Journal, now: float) -> str:
    """In the machine's zone, not the entry's, so that the lines of all loops are in order."""
    summary = (todo.summary or f"killed while it worked for {todo.date}").replace("|", "/")
    links = some((f"[[{name}]]" for name in todo.links), _LINKS_SHOWN)
    line = f"- {local(now, None):%Y-%m-%d %H:%M} | {todo.domain} | {summary} | {links} run {todo.runs[-1]}"
    return line.replace("  ", " ")
