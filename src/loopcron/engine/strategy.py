"""The steps of the round loop that a format with rules of its own may replace, with a subclass."""

from collections.abc import Callable

from loopcron.agents import AgentDriver, Handoff
from loopcron.engine import cursor
from loopcron.gate import Decision, Gate
from loopcron.loop import Stage
from loopcron.outcomes import Ending
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.state.snapshot import Snapshot


class RunStrategy:
    def __init__(self, state: Snapshot, budget: Budget) -> None:
        self.state = state
        self.budget = budget

    def around(self, context: RoundContext, rounds: Callable[[], Ending]) -> Ending:
        if self.state.date != context.run.date:
            from loopcron.engine import dates

            dates.meet_date(self.state, context)
        return rounds()

    def decide(self, context: RoundContext, stage: Stage) -> Decision:
        decision = Gate(stage, context, self.state, self.budget).decide()
        cursor.renew_if_rejected(self.state, decision.verdict, context.run.date)
        return decision

    def limit(self, context: RoundContext, rounds_in_run: int) -> Ending | None:
        return cursor.limit(self.state, context.loop, rounds_in_run)

    def work(self, context: RoundContext, worker: AgentDriver, prompt: str) -> Handoff:
        return worker.work(prompt)
