"""The `approve` command: showing what a waiting loop asks, and recording the answer."""

import sys
from typing import TYPE_CHECKING

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.util.text import clip, count, naming

if TYPE_CHECKING:
    from loopcron.engine.approval import Asked

_DIFF_SIZE = 20_000


@click.command("approve", epilog='Example: loopcron approve brief --reject "The totals are wrong."')
@common.loop_argument
@click.option("--reject", metavar="WHY", help="Send the work back. The next worker reads why.")
@click.option("--note", metavar="TEXT", default="", help="Say something with your approval.")
@click.option("--dry-run", is_flag=True, help="Only show what is being asked.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@common.json_option
def approve_command(loop: str | None, reject: str | None, note: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Show what a waiting loop asks of you, and answer it."""
    from loopcron.engine import approval

    if reject is not None and not reject.strip():
        raise LoopcronError('Say why, since the next worker has nothing else to go on: --reject "..."')
    found = common.known(loop)
    approved = reject is None
    answer = "approved" if approved else "rejected"
    with approval.asked(found.folder) as asked:
        waiting = bool(asked.changed or asked.question)
        diffs = asked.differences(found.path) if asked.question else {}
        if waiting and not as_json:
            _show(asked, diffs)
            if not (yes or dry_run) and sys.stdin.isatty() and not click.confirm("Approve?" if approved else "Reject?"):
                return
        if not dry_run:
            asked.answer(approved=approved, note=reject or note)
    if as_json:
        question = asked.question and {"text": asked.question.text, "evidence": asked.question.evidence, "diffs": diffs}
        given = answer if waiting and not dry_run else None
        common.print_json({"answer": given, "question": question, "changed": asked.changed})
    elif not waiting:
        common.say(f"{found.name} is not waiting for approval.")
    elif not dry_run:
        common.say(naming(f"{answer.capitalize()}. The next run goes on; `loopcron run` starts it now.", loop))


def _show(asked: "Asked", diffs: dict[str, str]) -> None:
    if not asked.question:
        common.say("These protected files changed while the worker ran:\n  " + "\n  ".join(asked.changed))
        return
    for name, diff in diffs.items():
        common.say(f"--- {name}\n{clip(diff, _DIFF_SIZE)}\n")
    common.field("files", f"{count(len(diffs), 'file')} changed in {asked.question.workspace}, ignored ones aside")
    for label, text in (("note", asked.note), ("gate", asked.question.evidence)):
        if text:
            common.field(label, text)
    common.field("asks" if asked.question.by == "worker" else "question", asked.question.text)
