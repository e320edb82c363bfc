"""The `status` command: where one loop stands, in words or as JSON."""

import time
from collections.abc import Iterator
from typing import Any

import click

from loopcron.cli import common
from loopcron.outcomes import Explanation
from loopcron.state.status import status_of
from loopcron.util.text import clip, count, dollars, naming


@click.command("status", epilog="Example: loopcron status brief --json")
@common.loop_argument
@common.json_option
def status_command(loop: str | None, as_json: bool) -> None:
    """Show where a loop stands."""
    found = common.known(loop)
    status = status_of(found.folder, time.time())
    if as_json:
        common.print_json({"loop": found.path and str(found.path), **status})
        return
    common.say(f"{found.name}: {naming(_headline(status), loop)}")
    for label, text in _fields(status, loop):
        common.field(label, text)


def _headline(status: dict[str, Any]) -> str:
    if status["hung"]:
        return f"hung (process {status['pid']} has no heartbeat). `loopcron stop` ends it."
    if status["running"]:
        where = f"process {status['pid']}" if status["pid"] else "in a container"
        return f"running, {'at the gate' if status['phase'] == 'gate' else 'working'} ({where})"
    if status["crashed"]:
        return "its last run was killed. The next one resumes."
    return f"{status['outcome']}, {_when(status['ended'])}" if status["outcome"] else "not run yet"


def _fields(status: dict[str, Any], loop: str | None) -> Iterator[tuple[str, str]]:
    if status["outcome"] not in (None, "met") and not status["running"]:
        yield "reason", naming(Explanation(**status["why"]).brief(), loop)
    if status["verdicts"]:
        last = status["verdicts"][-1]
        word = common.ruling(ok=last["ok"], impossible=last["impossible"], replayed=last["replayed"])
        if status["outcome"] != "met":  # the last run may have failed before it came to a verdict
            word += f", {_when(last['at'])}"
        if status["outcome"] != "waiting":  # a gate that ends by asking gives none, so this one is out of date
            yield "verdict", f"{word}. {clip(last['reason'], 500)}"
        yield "attempt", f"{count(status['round'], 'round')}, {dollars(status['usd'])}"
    if status["model_looked"]:
        yield "judge", f"a model last looked {_when(status['model_looked'])}"
    if status["usd_total"]:
        yield "spend", f"{dollars(status['usd_24h'])} in 24 hours, {dollars(status['usd_total'])} in all"
    if status["not_before"]:
        yield "retry", f"not before {_when(status['not_before'])}"
    if status["entry"]:
        yield "entry", f"{status['entry']}, {status['schedule']}"
    if status["entry_ended"]:
        yield "entry", f"ended ({status['entry_ended']}), so nothing is scheduled"
    if status["paused"]:
        yield "paused", naming(f"{status['paused']}. `loopcron resume` goes on.", loop)


def _when(instant: str) -> str:
    return instant[:16].replace("T", " ")
