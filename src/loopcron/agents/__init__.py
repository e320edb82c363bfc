"""Agents are workers or judges. To add one, write its module and add a row to PROVIDERS, CLIS or _DRIVERS."""

import importlib
from typing import Any, NamedTuple, Protocol

from loopcron.events import Verdict
from loopcron.loop import CLIS, PROVIDERS, Limits, Role
from loopcron.outcomes import Cutoff
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.util.times import duration

_DRIVERS = {
    **dict.fromkeys(PROVIDERS, "builtin:BuiltinAgent"),
    **dict.fromkeys(CLIS, "clis.agent:CliAgent"),
    "command": "command:CommandAgent",
    "custom": "custom:CustomAgent",
}

CONTEXT_FULL = Cutoff("its context window was full")
REFUSED = Cutoff("the model refused the task")


def out_of_time(limits: Limits) -> Cutoff:
    return Cutoff(f"it ran out of time ({duration(limits.timeout)})", "timeout")


def out_of_steps(limits: Limits) -> Cutoff:
    return Cutoff(f"it used all {limits.steps} steps", "steps")


class AgentStopped(Exception):
    """The agent could not go on."""

    def __init__(self, cutoff: Cutoff) -> None:
        self.cutoff = cutoff


class Handoff(NamedTuple):
    note: str
    cut: Cutoff | None = None
    """Why the worker did not finish, if it did not."""
    question: str | None = None
    """What it asks a person before it goes on."""
    gave_up: str = ""
    """Why it thinks that the goal cannot be met honestly, or only by changing tests or settings."""

    @classmethod
    def printed(cls, output: str, cut: Cutoff | None = None) -> "Handoff":
        """From a worker without tools, which gives up by printing a line `GIVE_UP: reason`."""
        reasons = (line.removeprefix("GIVE_UP:") for line in output.splitlines() if line.startswith("GIVE_UP:"))
        return cls(output, cut, gave_up=" ".join(reasons).strip())


class JudgePrompt(NamedTuple):
    text: str
    once_accepted: str
    """How it reads when the work is no longer new. A pass stands for that too."""


class AgentDriver(Protocol):
    metered: bool
    """Its cost is known, so it is given the budget to charge."""

    def ready(self) -> None:
        """Raise if it lacks a key, a price or a program. Costs nothing."""
        return

    def work(self, prompt: str) -> Handoff: ...

    def judge(self, prompt: JudgePrompt) -> Verdict: ...

    def judging_cost(self) -> float:
        """Dollars to keep back, so that it can judge a round."""
        return 0.0


def load(where: str) -> Any:
    """Import the class that a row of a table names."""
    module, _, name = where.partition(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def agent_for(role: Role, context: RoundContext, budget: Budget) -> AgentDriver:
    driver = load(_DRIVERS[role.agent])
    agent: AgentDriver = driver(role, context, budget) if driver.metered else driver(role, context)
    return agent
