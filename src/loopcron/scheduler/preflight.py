"""Trying what a firing will need, before anything is installed or spent."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from datetime import datetime

from loopcron.agents import agent_for
from loopcron.backend import Preflight
from loopcron.entry import Entry
from loopcron.errors import Blocked, Deferred
from loopcron.events import Checked, Event, Notice
from loopcron.extensions import Extensions, workspace_provider
from loopcron.gate.checks import run_checks
from loopcron.loop import LoopConfig, Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RunContext
from loopcron.scheduler.variables import bare
from loopcron.state import snapshot
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron.util.text import one_line
from loopcron.workspace import guard


def require_agents(
    loop: LoopConfig, roles: Iterable[Role], folder: StateDir, variables: Mapping[str, str], due: datetime
) -> None:
    """Raise if one of `roles` lacks a key, a price or a program."""
    context = RunContext.create(folder, variables, due).context_for(loop)
    budget = Budget(snapshot.load(folder), loop.limits, lambda: None, context.run.clock)
    for role in roles:
        agent_for(role, context, budget).ready()


def require_start(entry: Entry, variables: Mapping[str, str]) -> None:
    """Start loopcron as a scheduler on this machine would."""
    argv = [*entry.command[:4], "--version"]
    started = subprocess.run(argv, env=bare(variables), cwd=os.sep, capture_output=True, errors="replace")
    if started.returncode:
        raise Blocked(
            f"A scheduler could not start loopcron with {entry.command[0]}: {one_line(started.stderr[-300:])}. "
            "Install it with pip, pipx or `uv tool`."
        )


def preflight(loop: LoopConfig, folder: StateDir, variables: Mapping[str, str], due: datetime, stop: Stop) -> Preflight:
    """Run each check, and open each agent's sandbox, as a firing would."""
    guard.require_approved(folder)
    results: list[Checked] = []
    warnings: list[str] = []

    def collect(event: Event) -> None:
        if isinstance(event, Checked):
            results.append(event)
        elif isinstance(event, Notice):
            warnings.append(event.text)

    run = RunContext.create(folder, variables, due, stop=stop, emit=collect, trial=True)
    extensions = Extensions()
    checkout = extensions.attach(run.context_for(loop))
    guard.review_others(folder, loop)
    with workspace_provider(checkout).trial(checkout) as inside, run.cleanup:
        context = extensions.attach(inside)._replace(made=snapshot.load(folder).made)
        if loop.setup:
            warnings.append(
                "`setup` changes your files, so it was not tried, and nor were the checks. `loopcron run` tries both."
            )
        for stage in () if loop.setup else loop.stages:
            try:
                run_checks(stage, context)
                for extension in context.extensions:
                    extension.preflight(context, stage)
            except Deferred as later:
                warnings.append(str(later))
        for role in loop.roles:
            if box := context.box(role.permissions):
                box.close()
            elif role.agent == "command":
                raise Blocked(
                    f"{context.run.sandboxes.explain()}, or drop `permissions` so that the command runs as you."
                )
            else:
                warnings.append(f"The agents will have no shell. {context.run.sandboxes.explain()}.")
    return Preflight(results, list(dict.fromkeys(warnings)))
