"""The `add` command: installing a schedule, and saying what was installed."""

import sys
import time
from typing import TYPE_CHECKING, Any

import click

from loopcron.cli import common
from loopcron.diagnostics import program
from loopcron.errors import LoopcronError
from loopcron.loop import CLIS, locate
from loopcron.state.store import store_of
from loopcron.util.text import count, dollars, one_line
from loopcron.util.times import local, zone_named

if TYPE_CHECKING:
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
@click.option("--tz", "timezone", metavar="ZONE", help="The schedule's time zone. Default: this machine's.")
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
    loop: str | None,
    goal: str | None,
    checks: tuple[str, ...],
    network: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Install a schedule for a loop.

    SCHEDULE is five cron fields such as "0 8 * * 1-5", a nickname such as @hourly, or plain words: "every 15m",
    "daily 08:00", "weekdays 8am".
    """
    from loopcron import config
    from loopcron.authoring import lint
    from loopcron.scheduler import adding

    options = adding.AddOptions(**given)
    _require_schedule(options.schedule, loop)
    if given["until"] is None:
        raise LoopcronError(
            "Say how long the entry lives: `--until settled` removes it once the goal holds, and `--until forever` "
            "keeps it as a standing chore."
        )
    if goal is None and (checks or network):
        raise LoopcronError("--check and --network go with --goal. For a loop file that exists, edit the file.")

    def review(proposal: "Proposal") -> None:
        for found in lint.findings(definition, new_text, options.schedule):
            if found.level == "warning":
                proposal.warnings.append(f"{found.place}: {found.message} {found.fix} [{found.code}]")
        notice = store_of(proposal.folder, proposal.entry).install_notice
        if notice and not dry_run and sys.stderr.isatty():
            click.echo(notice, err=True)

    with common.keeping_json_clean(as_json):
        if goal is None:
            definition = config.load(common.target(loop).path or locate(loop))
            new_text = None
        else:
            definition, new_text = adding.draft(locate(loop), goal, checks, network=network)
        stop = program.stop_on_signals
        added = adding.add(
            definition, options, common.confirm, new_text=new_text, stop=stop, review=review, dry_run=dry_run
        )
    _report(added, dry_run=dry_run, wrote=bool(new_text), as_json=as_json)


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


def _report(added: "Added", *, dry_run: bool, wrote: bool, as_json: bool) -> None:
    from loopcron.scheduler import listing

    proposal = added.proposal
    entry = added.entry
    now = time.time()
    row = None if dry_run else listing.row_of(proposal.folder, now)
    row = row or listing.EntryRow(entry.id, listing.Health("ok"), entry.backend, entry, proposal.firings[0])
    if as_json:
        more = {"kept": sorted(proposal.variables), "checks": [check._asdict() for check in added.preflight.checks]}
        common.print_json({**row.as_json(now), "dry_run": dry_run, **more, "details": dict(proposal.details)})
    else:
        if wrote:
            common.say(f"{'Would write' if dry_run else 'Wrote'} {proposal.loop.path}")
        _describe(added, dry_run)
    for warning in added.warnings:
        common.warn(warning)
    if row.state == "paused":
        common.warn(f"It is paused. `loopcron resume {entry.id}` goes on.")


def _describe(added: "Added", dry_run: bool) -> None:
    proposal = added.proposal
    entry = proposal.entry
    loop = proposal.loop
    store = store_of(proposal.folder, entry)
    verb = "Would add" if dry_run else "Added"
    if added.before:
        verb = store.added_again if added.before.created == added.entry.created else "Replaced"
    common.say(f"{verb} {loop.name} ({entry.id}): {entry.schedule}, {entry.timezone}, on {entry.backend}")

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
    kept = ", ".join(proposal.variables)
    common.field("kept", f"{kept} (in {store.variables_in})" if kept else "no variables")
    for label, text in proposal.details:
        common.field(label, text)
    for result in added.preflight.checks:
        last = one_line((result.output.strip().splitlines() or [""])[-1], 100)
        verdict = "passes now" if result.ok else f"fails now ({result.detail})\n{last}".rstrip()
        common.field("check", f"{one_line(result.command, 100)}: {verdict}")
    if dry_run:
        common.say(f"\n{proposal.rendered}")
