"""What the round loop leaves open. A format whose contract has other rules brings a subclass, as `Loop.conduct`."""

from collections.abc import Callable

from loopcron.agents import AgentDriver, Handoff, agent_for
from loopcron.engine import cursor
from loopcron.errors import Outcome
from loopcron.events import Verdict
from loopcron.gate import Decision, Gate
from loopcron.loop import Role, Stage
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import Context
from loopcron.state.snapshot import Snapshot

Ending = tuple[Outcome, str]


class RunStrategy:
    """One for each run. The engine moves the cursor and saves it."""

    def __init__(self, context: Context, state: Snapshot, budget: Budget) -> None:
        self.context, self.state, self.budget = context, state, budget

    def around(self, rounds: Callable[[], Ending]) -> Ending:
        cursor.meet_date(self.state, self.context.loop.stages, self.context.date)
        return rounds()

    def decide(self, stage: Stage) -> Decision:
        decision = Gate(stage, self.context, self.state, self.budget, self.agent).decide()
        self._renew_if_rejected(decision.verdict)
        return decision

    def _renew_if_rejected(self, verdict: Verdict) -> bool:
        """A person's no reopens a met goal at this stage. From the first, they would only be asked the same again."""
        state = self.state
        if state.attempt.ended != "met" or verdict.by != "person" or verdict.ok:
            return False
        cursor.renew(state, state.attempt.bar, self.context.date)
        state.attempt.first_run = None
        return True

    def limit(self, rounds_in_run: int) -> Ending | None:
        loop = self.context.loop
        return cursor.limit(self.state, loop.stages[self.state.attempt.stage], loop.limits, rounds_in_run)

    def work(self, worker: AgentDriver, prompt: str) -> Handoff:
        return worker.work(prompt)

    def agent(self, role: Role) -> AgentDriver:
        return agent_for(role, self.context, self.budget)
