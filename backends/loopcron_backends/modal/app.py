"""The app that is deployed for an entry."""

import importlib.metadata
import math
import re
from pathlib import Path

import modal

from loopcron.entry import Entry
from loopcron.loop import LoopConfig
from loopcron.state.home import id_of
from loopcron.util.times import DAY
from loopcron_backends.modal import layout

HOME_TAG = "loopcron-home"
_APT = ("bubblewrap", "git")


def cron_of(entry: Entry) -> str:
    """Plain minutes only: how Modal reads days, nicknames and changes of the clock is not documented."""
    return f"{'*' if len(entry.wakes) == 60 else ','.join(map(str, entry.wakes))} * * * *"


def timeout_of(loop: LoopConfig) -> int:
    """Enough for every round and gate to use all its time, within the day that Modal allows."""
    limits = loop.limits
    # Context is gathered, and a server may have to start, for each round and each gate.
    preparing = sum(source.timeout or limits.timeout for source in loop.context if source.run)
    preparing += sum(server.timeout for server in loop.servers)
    gates = []
    for stage in loop.stages:
        checks = sum(check.timeout or limits.timeout for check in stage.checks)
        judges = 2 * limits.timeout * len(stage.roles[1:])  # each may repeat what it saw last time, then look anew
        gates.append(checks + judges + 2 * preparing)
    rounds = limits.rounds * (limits.timeout + max(gates))
    return min(math.ceil(sum(gates) + rounds) + layout.SPARE, DAY)


def apt_packages(loop: LoopConfig) -> list[str]:
    return list(dict.fromkeys((*_APT, *loop.modal.apt)))


def pip_packages(loop: LoopConfig) -> list[str]:
    """loopcron's dependencies as they are installed here, so that a model priced here has the same price there."""
    pinned = []
    for requirement in importlib.metadata.requires("loopcron") or ():
        wanted, _, marker = requirement.partition(";")
        if "extra" not in marker:
            name = re.split(r"[^\w.-]", wanted)[0]
            pinned.append(requirement if marker else f"{name}=={importlib.metadata.version(name)}")
    if loop.notify.urls:
        pinned.append(f"apprise=={importlib.metadata.version('apprise')}")
    if loop.servers:
        pinned.append(f"mcp=={importlib.metadata.version('mcp')}")
    return [*pinned, *loop.modal.pip]


def build(entry: Entry, loop: LoopConfig, home: Path) -> modal.App:
    from loopcron_backends.modal import host

    name = layout.name_for(entry.id)
    timeout = timeout_of(loop)
    image = (
        modal.Image.debian_slim()
        .apt_install(*apt_packages(loop))
        .pip_install(*pip_packages(loop))
        # loopcron is on no registry, so its own files go. By default only those that end in .py would.
        .add_local_python_source("loopcron", "loopcron_backends", ignore=["**/*.pyc"])
    )
    app = modal.App(
        name,
        tags={HOME_TAG: id_of(home)},
        image=image,
        secrets=[modal.Secret.from_name(name)],
        volumes={layout.MOUNT: modal.Volume.from_name(name)},
        include_source=False,
    )
    env: dict[str, str | None] = {
        "LOOPCRON_HOME": f"{layout.ROOT}/{layout.STATE}",
        layout.ID_VARIABLE: entry.id,
        layout.TIMEOUT_VARIABLE: str(timeout),
    }
    # A container that served a second call would have the last one's files, and the Secret as it was at its start.
    schedule = modal.Cron(cron_of(entry), timezone=entry.timezone)
    app.function(env=env, timeout=timeout, single_use_containers=True, schedule=schedule, max_containers=1)(host.tick)
    for function in (host.command, host.preflight):
        app.function(env=env, timeout=timeout, single_use_containers=True)(function)
    return app
