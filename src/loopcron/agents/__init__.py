"""Agents: whoever fills the role of worker or judge."""

from typing import NamedTuple, Protocol

from loopcron.events import Verdict
from loopcron.loop import CLIS, Role
from loopcron.outcomes import Cutoff
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext


class Handoff(NamedTuple):
    note: str
    cut: Cutoff | None = None
    """Why the worker did not finish, if it did not."""
    question: str | None = None
    """What it asks a person before it goes on."""


class AgentDriver(Protocol):
    metered: bool
    """Its cost is known and is charged to the purse."""

    def ready(self) -> None:
        """Raise if it lacks a key, a price or a program. Costs nothing."""

    def work(self, prompt: str) -> Handoff: ...

    def judge(self, prompt: str) -> Verdict: ...

    def judging_cost(self) -> float:
        """Dollars to keep back, so that it can judge a round."""


def agent_for(role: Role, context: RoundContext, budget: Budget) -> AgentDriver:
    if role.agent == "custom":
        from loopcron.agents.custom import CustomAgent

        return CustomAgent(role, context)
    if role.agent == "command":
        from loopcron.agents.command import CommandAgent

        return CommandAgent(role, context)
    if role.agent in CLIS:
        from loopcron.agents.clis.agent import CliAgent

        return CliAgent(role, context, budget)
    from loopcron.agents.builtin import BuiltinAgent

    return BuiltinAgent(role, context, budget)
