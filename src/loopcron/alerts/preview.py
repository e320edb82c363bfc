"""What `add` checks and says of a loop's alerts."""

from collections.abc import Mapping
from datetime import datetime

from loopcron.alerts import targets
from loopcron.loop import LoopConfig


def validate(loop: LoopConfig, variables: Mapping[str, str], due: datetime) -> None:
    """Raise if `[notify]` could never work. Sends nothing."""
    if loop.notify.addresses:
        from loopcron.alerts import sending

        sending.validate(targets.of(loop.notify), variables)
    if loop.notify.deliver:
        from loopcron.alerts import deliverable

        deliverable.name_of(loop, due)


def describe(loop: LoopConfig, backend: str) -> str:
    wanted = targets.of(loop.notify)
    read = {"crontab": "cron's mail, and your next loopcron command", "modal": "nowhere but Modal's logs"}
    unset = f"{read.get(backend, 'your next loopcron command')} (set [notify] urls for more)"
    lines = [f"on change, to {', '.join(target.label for target in wanted.urls) or unset}"]
    if loop.notify.deliver:
        lines.append(f"{loop.notify.deliver} is sent there too")
    if wanted.ping:
        lines.append(f"every run is signalled to {wanted.ping.label}")
    return "\n".join(lines)
