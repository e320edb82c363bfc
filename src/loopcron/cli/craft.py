"""craft: an interview, one question at a time."""

import os
import shlex

import click

from loopcron.cli import advice, common
from loopcron.cli.lint import report
from loopcron.loop import locate


@click.command("craft", epilog='Example: loopcron craft "keep my deps fresh"')
@click.argument("wish", required=False)
@click.option("--to", metavar="FILE", help="The loop file to write. Default: loop.toml.")
@click.option("--no-model", is_flag=True, help="Ask no model, even with a WISH.")
@advice.agent_option
@advice.usd_option
def craft_command(wish: str | None, to: str | None, no_model: bool, agent: str | None, usd: float) -> None:
    """Design a loop in an interview, or let a model draft it from a wish."""
    from loopcron import config
    from loopcron.authoring import adviser, craft, lint, show
    from loopcron.config import starter

    interview = craft.Interview(common.say, common.listen)
    path = locate(to)
    if to or not os.path.lexists(path):
        path = craft.unused_path(str(path))
    else:
        path = interview.ask(f"{path.name} exists. What shall the new file be called?", None, craft.unused_path)
    workspace = config.parse(craft.Draft("-").text(), path).workspace
    agent = agent or adviser.ready_agent(workspace)
    wish = (wish or "").strip()
    if wish and agent and not no_model:
        draft = craft.by_model(adviser.Adviser(workspace, agent, usd, advice.say, None), wish, path)
        common.say(f"\nThe model's draft. None of its checks has been run.\n\n{draft.text()}")
        network = draft.network and interview.confirm("It asks for the network. Allow that?")
        draft = interview.try_checks(draft._replace(network=network), path)
    else:
        if wish and not no_model:
            common.say("No model is ready, so this is an interview.")
        draft = interview.run(craft.Draft(wish, agent=agent or "anthropic"), path)
    text = draft.text()
    loop = config.parse(text, path)
    common.say(f"\n{show.terminal(show.outline(loop, draft.schedule), common.wrapped)}\n\n# {path}\n{text}")
    if found := lint.findings(loop, text, draft.schedule):
        report(found)
    if not interview.confirm(f"Write {path.name}?"):
        common.say("Nothing was written.")
        return
    starter.write(path, text)
    named = "" if path == locate(None) else f" {shlex.quote(os.path.relpath(path))}"
    common.say(f"Wrote {path}. It is not scheduled. Next:\n  loopcron run{named}")
    if draft.schedule:
        common.say(f"  loopcron add {shlex.quote(draft.schedule)}{named} --until {draft.until}")
