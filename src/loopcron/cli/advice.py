"""What the commands that can ask a model share."""

import contextlib
import math
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import click

from loopcron.loop import CLIS
from loopcron.util import program
from loopcron.util.stop import Stop
from loopcron.util.text import dollars, one_line, printable

if TYPE_CHECKING:
    from loopcron.authoring.adviser import Adviser
    from loopcron.events import Emit, Event

F = TypeVar("F", bound=Callable[..., object])


def model_options(command: F) -> F:
    def amount(context: click.Context, option: click.Parameter, usd: float) -> float:
        if not 0 < usd < math.inf:
            raise click.BadParameter("it must be a number of dollars, more than 0.")
        return usd

    agents = click.Choice(["anthropic", *CLIS])
    agent = click.option(
        "--agent", type=agents, help="Whom to ask. Default: the loop's own, or the first that is ready."
    )
    usd = click.option("--usd", default=0.5, callback=amount, metavar="DOLLARS", help="The model's cap. Default: 0.50.")
    return agent(usd(command))


@contextlib.contextmanager
def interruptible() -> Iterator[Stop]:
    """Within it Ctrl-C ends a run in good order. Afterwards it ends a question again."""
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield program.stop_on_signals()
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextlib.contextmanager
def asking(who: "Adviser") -> Iterator[tuple[Stop, "Emit"]]:
    """Progress goes to stderr, so that the answer can be piped."""
    from loopcron import events

    def emit(event: "Event") -> None:
        if isinstance(event, events.ToolUsed) and event.tool != "answer":
            click.echo(printable(f"  {event.tool} {one_line(event.subject, 70)}"), err=True)
        elif isinstance(event, events.Exit):
            click.echo(f"That cost {dollars(event.usd)}.", err=True)
        elif isinstance(event, events.Notice) and "new attempt" not in event.text:
            click.echo(printable(event.text), err=True)

    bound = "about" if who.role.agent in CLIS else "at most"
    click.echo(printable(f"Asking {who.role.model}, read-only, for {bound} {dollars(who.usd)}."), err=True)
    with interruptible() as stop:
        yield stop, emit
