"""Running a loop's `setup` commands."""

from collections.abc import Sequence

from loopcron.errors import Blocked
from loopcron.loop import Check, shown
from loopcron.runtime.commands import CommandRunner
from loopcron.runtime.context import RoundContext
from loopcron.util.text import one_line

TIMEOUT = 900.0


def run_setup(commands: Sequence[Check], context: RoundContext) -> None:
    """Installing runs code that a model may have written, so it is confined as the checks are."""
    as_user = all(stage.worker.as_user for stage in context.loop.stages)
    for command in commands:
        with CommandRunner(context._replace(for_setup=True), as_user=as_user) as runner:
            result = runner.run_check("setup command", command, "auto", command.timeout or TIMEOUT)
        context = context.rescanned()
        who = f"The setup command `{shown(command.run)}`"
        said = one_line(context.redact(result.out + result.err)[-500:], 500)
        result.defer_if_asked(who, said)
        if result.code != 0:
            how = result.status if result.code is None else f"failed ({result.status})"
            raise Blocked(f"{who} {how}, so no work was bought. {said}".strip())
