"""What the commands that can ask a model share."""

import math

import click

from loopcron.loop import CLIS, PROVIDERS
from loopcron.util.text import printable


def _amount(context: click.Context, option: click.Parameter, usd: float) -> float:
    if not 0 < usd < math.inf:
        raise click.BadParameter("it must be a number of dollars, more than 0.")
    return usd


agent_option = click.option(
    "--agent",
    type=click.Choice([*PROVIDERS, *CLIS]),
    help="Whom to ask. Default: the loop's own, or the first that is ready.",
)
usd_option = click.option(
    "--usd", default=0.5, callback=_amount, metavar="DOLLARS", help="The model's cap. Default: 0.50."
)


def say(text: str) -> None:
    """To stderr, so that the answer can be piped."""
    click.echo(printable(text), err=True)
