"""Finishing a push between runs. It needs no gate and no worker."""

from collections.abc import Mapping

from loopcron.errors import LoopcronError
from loopcron.extensions.git.branch import Branch, Moved
from loopcron.extensions.git.record import UNPUSHED_FILE
from loopcron.loop import LoopConfig
from loopcron.runtime.context import RunContext
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop


def branch_of(folder: StateDir, loop: LoopConfig, environ: Mapping[str, str], stop: Stop) -> Branch:
    """For use outside a run, by the loop's owner."""
    return Branch(RunContext.create(folder, environ, stop=stop).context_for(loop))


def retry(folder: StateDir, loop: LoopConfig, environ: Mapping[str, str], stop: Stop) -> None:
    """Raises if it still cannot be done."""
    if not loop.git or not (branch := branch_of(folder, loop, environ, stop)).record.tip:
        return (folder / UNPUSHED_FILE).unlink(missing_ok=True)
    try:
        branch.deliver()
    except Moved as moved:
        raise LoopcronError(f"{moved} `loopcron run` takes that in, checks the result and pushes it.") from None
