"""The show command."""

import click

from loopcron.cli import common
from loopcron.cli.lint import path_and_schedule, schedule_option
from loopcron.state.files import plain


@click.command("show", epilog="Example: loopcron show brief.toml --mermaid")
@common.loop_argument
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@click.option("--markdown", is_flag=True, help="Print a Markdown page.")
@click.option("--prompt", is_flag=True, help="Print a brief that an interactive agent can follow by hand.")
@schedule_option
@common.json_option
def show_command(
    loop: str | None, mermaid: bool, markdown: bool, prompt: bool, schedule: str | None, as_json: bool
) -> None:
    """Draw a loop: its stages, gates, limits and worst-case spend."""
    from loopcron import config
    from loopcron.authoring import show

    if mermaid + markdown + prompt + as_json > 1:
        raise click.UsageError("Choose one of --mermaid, --markdown, --prompt and --json.")
    path, schedule = path_and_schedule(loop, schedule)
    definition = config.load(path)
    outline = show.outline(definition, schedule)
    if as_json:
        common.print_json({**plain(outline), "limits": definition.limits._asdict()})
    elif prompt:
        common.say(show.brief(definition))
    elif mermaid:
        common.say(show.mermaid(outline))
    elif markdown:
        common.say(show.markdown(outline))
    else:
        common.say(show.terminal(outline, common.wrapped))
