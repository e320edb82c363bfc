"""add."""

import os
import sys
import time
from typing import TYPE_CHECKING, Literal

import click

from loopcron.cli import common
from loopcron.errors import LoopcronError
from loopcron.loop import CLIS, locate
from loopcron.state import home
from loopcron.state.home import StateDir
from loopcron.util import program
from loopcron.util.text import count, dollars, one_line
from loopcron.util.times import local, zone_named

if TYPE_CHECKING:
    from loopcron.events import Checked
    from loopcron.scheduler.adding import Added, Proposal


_EXAMPLE = 'loopcron add "weekdays 8am" brief.toml --until forever'


@click.command("add", epilog=f"Example: {_EXAMPLE}", context_settings={"allow_extra_args": True})
@click.argument("schedule")
@common.loop_argument
@click.option(
    "--until",
    type=click.Choice(["settled", "forever"], case_sensitive=False),
    help="Required. settled: remove the entry once the goal holds. forever: a standing chore.",
)
@click.option("--backend", metavar="NAME", help="The scheduler to use. Default: this system's own.")
@click.option("--tz", metavar="ZONE", help="The schedule's time zone. Default: this machine's.")
@click.option("--max-runs", type=click.IntRange(1, 10_000), metavar="N", help="End after N runs that started a worker.")
@click.option("--expires", metavar="DURATION", help="End after this long, such as 7d.")
@click.option("--catch-up", metavar="DURATION|off", help="How late a missed due time may still be made up.")
@click.option("--goal", help="Write the loop file, with this goal.")
@click.option("--check", "checks", metavar="COMMAND", multiple=True, help="With --goal: a check. May be repeated.")
@click.option("--network", is_flag=True, help="With --goal: let the worker use the network.")
@click.option("--replace", is_flag=True, help="Swap the loop's present entry for this one.")
@click.option("--dry-run", is_flag=True, help="Show what would be installed. Write and run nothing.")
@common.json_option
def add_command(
    schedule: str,
    loop: str | None,
    until: Literal["settled", "forever"] | None,
    backend: str | None,
    tz: str | None,
    max_runs: int | None,
    expires: str | None,
    catch_up: str | None,
    goal: str | None,
    checks: tuple[str, ...],
    network: bool,
    replace: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Install a schedule for a loop.

    SCHEDULE is five cron fields such as "0 8 * * 1-5", a nickname such as @hourly, or plain words: "every 15m",
    "daily 08:00", "weekdays 8am".
    """
    from loopcron import config
    from loopcron.authoring import lint
    from loopcron.scheduler import adding
    from loopcron.state import remote

    _require_schedule(schedule, loop)
    if until is None:
        raise LoopcronError(
            "Say how long the entry lives: `--until settled` removes it once the goal holds, and `--until forever` "
            "keeps it as a standing chore."
        )
    if goal is None and (checks or network):
        raise LoopcronError("--check and --network go with --goal. For a loop file that exists, edit the file.")
    late = 0.0 if catch_up and catch_up.lower() == "off" else common.duration_of("--catch-up", catch_up)
    options = adding.AddOptions(
        schedule, until, backend, tz, max_runs, common.duration_of("--expires", expires), late, replace
    )
    with common.keeping_json_clean(as_json):
        path, new_text = locate(loop), None
        if goal is None:
            path = common.target(loop).path or path
            definition = config.load(path)
        else:
            definition, new_text = adding.draft(path, goal, checks, network=network)
        if not dry_run:
            remote.live(StateDir.of(home.default(), path))  # an entry that has ended itself is no longer in the way
        now = time.time()
        proposal = adding.propose(definition, options, home.default(), os.environ, now)
        faults = [found for found in lint.findings(definition, new_text, schedule) if found.level == "warning"]
        proposal.warnings.extend(f"{found.place}: {found.message} {found.fix} [{found.code}]" for found in faults)
        if proposal.entry.place == "remote" and not dry_run and sys.stderr.isatty():
            click.echo(f"Deploying to {proposal.entry.backend}. Building a new image takes some minutes.", err=True)
        added = None if dry_run else adding.add(proposal, new_text, program.stop_on_signals, common.confirm)
    _report(proposal, added, now, wrote=bool(new_text), as_json=as_json)


def _require_schedule(text: str, loop: str | None) -> None:
    """Before the loop is looked for: left unquoted, the schedule's second word stands where that should."""
    from loopcron.scheduler import schedule

    def problem_with(words: str) -> LoopcronError | None:
        try:
            schedule.parse(words)
        except LoopcronError as problem:
            return problem
        return None

    unquoted = click.get_current_context().args or (loop and not problem_with(f"{text} {loop}"))
    problem = problem_with(text)
    if unquoted or (problem and loop and not problem_with(loop)):
        raise LoopcronError(f"The schedule comes first, in quotes: {_EXAMPLE}")
    if problem:
        raise problem


def _report(proposal: "Proposal", added: "Added | None", now: float, *, wrote: bool, as_json: bool) -> None:
    """`added` is None for a dry run."""
    from loopcron.scheduler import listing

    entry, loop = added.entry if added else proposal.entry, proposal.loop
    checks, warnings = added.preflight if added else ([], [])
    row = added and listing.row_of(proposal.folder, lambda entry: {entry.id}, now)
    row = row or listing.EntryRow(entry.id, "ok", None, entry.backend, entry, proposal.firings[0])
    if as_json:
        more = {"kept": sorted(proposal.variables), "checks": [check._asdict() for check in checks]}
        common.print_json({**row.as_json(now), "dry_run": not added, **more, "details": dict(proposal.details)})
    else:
        before = added and added.before
        verb = "Would add" if not added else "Added" if not before else "Replaced"
        if before and before.created == entry.created:
            verb = "Updated" if entry.place == "remote" else "Kept"
        if wrote:
            common.say(f"{'Wrote' if added else 'Would write'} {loop.path}")
        common.say(f"{verb} {loop.name} ({entry.id}): {entry.schedule}, {entry.timezone}, on {entry.backend}")
        _describe(proposal, checks)
        if not added:
            common.say(f"\n{proposal.rendered}")
    paused = [f"It is paused. `loopcron resume {entry.id}` goes on."] if row.state == "paused" else []
    for warning in (*warnings, *proposal.warnings, *paused):
        common.warn(warning)


def _describe(proposal: "Proposal", results: list["Checked"]) -> None:
    entry, loop = proposal.entry, proposal.loop

    def when(instant: float) -> str:
        return f"{local(instant, zone_named(entry.timezone)):%a %Y-%m-%d %H:%M}"

    common.field("next", ", ".join(when(due) for due in proposal.firings if due <= (entry.expires_at or due)))
    ends = ["when the goal is settled"] if entry.until == "settled" else []
    ends += [f"after {count(entry.max_runs, 'run')} with work"] if entry.max_runs else []
    ends += [f"on {when(entry.expires_at)}"] if entry.expires_at else []
    common.field("ends", ", or ".join(ends) or "never")
    spend = []
    if any(role.model for role in loop.roles):
        limits = loop.limits
        a_run = dollars(min(limits.usd, limits.usd_per_day))
        bound = "about" if any(role.agent in CLIS for role in loop.roles) else "at most"
        spend.append(f"{bound} {a_run} a run, and {dollars(limits.usd_per_day)} in any 24 hours")
    if any(not role.model for role in loop.roles):
        spend.append("what your command costs is unknown, and is not capped")
    common.field("spend", "\n".join(spend))
    where = "a private file" + (f", and a secret on {entry.backend}" if entry.place == "remote" else "")
    common.field("kept", f"{', '.join(proposal.variables)} (in {where})" if proposal.variables else "no variables")
    for label, text in proposal.details:
        common.field(label, text)
    for result in results:
        last = one_line((result.output.strip().splitlines() or [""])[-1], 100)
        verdict = "passes now" if result.ok else f"fails now ({result.detail})" + (f"\n{last}" if last else "")
        common.field("check", f"{one_line(result.command, 100)}: {verdict}")
