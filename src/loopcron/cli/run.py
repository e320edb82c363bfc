"""The `init` and `run` commands."""

import contextlib
import io
import os
import shlex
import sys
from pathlib import Path

import click

from loopcron.cli import common
from loopcron.diagnostics import explain, program
from loopcron.errors import LoopcronError
from loopcron.loop import CLIS, PROVIDERS, locate
from loopcron.outcomes import EXIT_CODES
from loopcron.state import entries, home
from loopcron.state.store import store_of
from loopcron.util.text import naming
from loopcron.util.times import parse_duration


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from importlib.resources import files

        click.echo(files("loopcron.config").joinpath("loop.schema.json").read_bytes(), nl=False)
        context.exit()


@click.command("init", epilog="Example: loopcron init brief.toml")
@common.loop_argument
@click.option("--agent", type=click.Choice([*PROVIDERS, *CLIS]), help="Default: the first that is ready.")
@click.option("--from", "source", metavar="NAME", help="Adapt a loop from `loopcron catalog`.")
@click.option("--catalog", "catalogs", multiple=True, metavar="PATH|URL", help="With --from: look here first.")
@click.option("--set", "settings", multiple=True, metavar="BLANK=VALUE", help="With --from: fill a blank.")
@click.option(
    "--schema",
    is_flag=True,
    expose_value=False,
    callback=_print_schema,
    help="Only print the loop file's JSON Schema, for an editor.",
)
def init_command(
    loop: str | None, agent: str | None, source: str | None, catalogs: tuple[str, ...], settings: tuple[str, ...]
) -> None:
    """Write a short, commented loop file, for an agent that this machine has."""
    from loopcron import config
    from loopcron.config import starter

    path = locate(loop)
    if path.suffix.lower() != ".toml":
        path = path.with_name(path.name + ".toml")
    workspace = config.parse(starter.template("anthropic"), path).workspace
    from loopcron.agents.available import agents_here

    found = agents_here(os.environ, workspace)
    agent = agent or next((name for name, (ready, _) in found.items() if ready), "anthropic")
    if source:
        from loopcron.cli.importing import init_from

        init_from(source, path, catalogs, settings, agent)
        return
    if catalogs or settings:
        raise LoopcronError("--catalog and --set go with --from NAME.")
    starter.write(path, starter.template(agent))
    common.say("Agents on this machine:")
    for name, (_, words) in found.items():
        common.say(f"  {name:<10} {words}")
    named = f" {shlex.quote(os.path.relpath(path))}" if loop else ""
    common.say(f'Wrote {path}, with agent = "{agent}". Put your goal in it, then:')
    common.say(f"  loopcron run{named}")
    common.say(f'  loopcron add "weekdays 8am"{named} --until forever')


@click.command("run", epilog="Example: loopcron run brief.toml -n 1")
@common.loop_argument
@click.option("--json", "as_json", is_flag=True, help="Print one JSON event a line.")
@click.option("-n", "max_rounds", type=click.IntRange(0), metavar="ROUNDS", help="Yield after this many rounds.")
@click.option("--deadline", metavar="DURATION", help="Yield after this long, such as 10m.")
@click.option("--fresh", is_flag=True, help="Forget progress and start a new attempt. Files and spend stay.")
@click.option("--force", is_flag=True, help="End the run that holds the loop, and take over.")
@click.option("--rejudge", is_flag=True, help="Ask the judge even if the evidence is unchanged.")
@click.option("--entry", metavar="ID", help="Be a firing of this entry: run only if something is due.")
@click.option("--now", is_flag=True, help="With --entry: run at once, in the firing's own environment.")
@click.option("--home", "state", hidden=True, type=click.Path(path_type=Path))
def run_command(
    loop: str | None,
    as_json: bool,
    max_rounds: int | None,
    deadline: str | None,
    fresh: bool,
    force: bool,
    rejudge: bool,
    entry: str | None,
    now: bool,
    state: Path | None,
) -> int:
    """Work at a loop until its goal holds or a limit is reached."""
    from loopcron.cli.progress import display
    from loopcron.events import Exit

    if entry and (loop or fresh or force or rejudge or max_rounds is not None):
        raise click.UsageError("--entry goes only with --now, --json and --deadline.")
    if now and not entry:
        raise click.UsageError("--now goes with --entry. Plain `loopcron run` always runs at once.")
    if state:
        os.environ["LOOPCRON_HOME"] = str(state)
    elif entry and now and (code := _as_its_scheduler(entry, as_json, deadline)) is not None:
        return code
    printed = io.StringIO()  # what a firing prints for cron's mail would garble the display
    with display(entry or loop, as_json=as_json, silent=bool(entry) and not now) as emit:
        try:
            stop = program.stop_on_signals(_seconds(deadline))
            found = common.target(entry or loop)
            if entry:
                from loopcron import wake

                with contextlib.redirect_stdout(printed if as_json or now else sys.stdout):
                    exit = wake.fire(found.folder.home, found.folder.id, stop, emit, now=now)
            else:
                from loopcron import config
                from loopcron.engine.rounds import RunOptions
                from loopcron.engine.runner import run_file

                path = found.path or locate(loop)
                options = RunOptions(max_rounds, fresh, rejudge)
                if not as_json:
                    options = options._replace(ask=common.confirm, listen=common.listen)
                with common.keeping_json_clean(as_json), config.beside(path):
                    exit = run_file(
                        path, home.default(), os.environ, stop=stop, emit=emit, options=options, force=force
                    )
        except Exception as problem:
            if as_json:
                error = explain(problem)
                emit(Exit.of(error.outcome, error.why))
            if isinstance(problem, LoopcronError):
                problem.why = problem.why.mapped(lambda text: naming(text, entry or loop))
            raise
    if printed.tell():
        click.echo(printed.getvalue(), nl=False, err=True)
    return EXIT_CODES[exit.outcome] if exit else 0


def _seconds(deadline: str | None) -> float | None:
    try:
        return None if deadline is None else parse_duration(deadline)
    except LoopcronError as problem:
        raise LoopcronError(f"--deadline: {problem}") from None


def _as_its_scheduler(word: str, as_json: bool, deadline: str | None) -> int | None:
    """Start the entry's own command, so that nothing of this shell can make it work. None: there is no such command."""
    import subprocess

    from loopcron.scheduler.variables import bare

    try:
        folder = common.target(word).folder
        entry = entries.load(folder)
        environ = bare(entries.variables(folder) or {})
    except LoopcronError:
        return None  # the firing reports that
    command = store_of(folder, entry).firing_command()
    if not entry or not command:
        return None
    if entry.ended:
        raise LoopcronError(f"That entry has ended ({entry.ended}). `loopcron run {entry.id}` runs its loop.")
    if not os.path.exists(command[0]):
        raise LoopcronError(f"{command[0]}, which its firings run, is gone. `loopcron doctor --fix` mends that.")
    argv = [*command, "--now", *(["--json"] if as_json else []), *(["--deadline", deadline] if deadline else [])]
    os.chdir(os.sep)
    if sys.platform == "win32":  # there `exec` does not wait
        return subprocess.call(argv, env=environ)
    os.execve(argv[0], argv, environ)
