"""The built-in agent: a model, its tools, and the loop between them."""

import gc
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from loopcron.agents import Handoff, evidence, prompts
from loopcron.agents.access import access_for
from loopcron.agents.evidence import Evidence, Observation
from loopcron.agents.prices import SEARCH_USD, Prices
from loopcron.agents.tool_agent import ToolAgent
from loopcron.agents.tools.toolbox import CALLS_FILE, VERDICT, Toolbox, ToolResult
from loopcron.agents.verdict import verdict_from
from loopcron.errors import LoopcronError, OutOfBudget
from loopcron.events import Verdict, Who
from loopcron.outcomes import OUT_OF_BUDGET, Cause, Cutoff
from loopcron.util.gc_tuning import uncollected
from loopcron.util.times import duration

if TYPE_CHECKING:
    from loopcron.agents.conversation import Conversation, Reply, ToolCall

_MOST_STUMBLES = 3


class Cut(Exception):
    """The agent could not go on."""

    def __init__(self, text: str, cause: Cause = "other") -> None:
        super().__init__(text)
        self.cutoff = Cutoff(text, cause)


@cache
def _import_sdk() -> None:
    with uncollected():
        import anthropic  # noqa: F401

        gc.freeze()  # or every later collection would go through all of it


class BuiltinAgent(ToolAgent):
    def ready(self) -> None:
        access_for(self._role, self._context.run.environ)
        Prices(self._role)

    def judging_cost(self) -> float:
        """A few reads and a verdict, at the worst prices."""
        prices = Prices(self._role)
        return prices.worst(100_000, 8_000) + 2 * SEARCH_USD if self._role.web else prices.worst(40_000, 4_000)

    def work(self, prompt: str) -> Handoff:
        said, steps, begun = "", 0, False
        with self._toolbox("worker") as toolbox, open(self._context.run.folder / CALLS_FILE, "ab", buffering=0) as log:

            def begin() -> None:
                """Not sooner: a round that never begins must leave the last one's record."""
                nonlocal begun
                if not begun:
                    log.truncate(log.seek(0))
                begun = True

            def record(tool: str, arguments: object, outcome: ToolResult) -> None:
                begin()
                self._log_call(log, tool, arguments, outcome)

            talk = self._converse("worker", prompts.WORKER, prompt, toolbox, record)
            try:
                for reply in self._replies(talk, prompts.ASK_FOR_NOTE):
                    begin()
                    said, steps = reply.text or said, steps + 1
                    if not reply.calls:
                        break
                    for call in reply.calls:
                        record(call.tool, call.arguments, self._use("worker", toolbox, talk, call)[0])
                        if toolbox.question:
                            return Handoff(said, question=toolbox.question)
                    if self._told_to_stop():
                        break
            except Cut as cut:
                return Handoff(said, cut.cutoff)
            except OutOfBudget:
                if not steps:
                    raise
                return Handoff(said, OUT_OF_BUDGET)
        return Handoff(said)

    def _ask(self, system: str, prompt: str, toolbox: Toolbox, question: str) -> Verdict:
        self._context.before_spending()
        evidence.forget(self._context.run.folder, self._role)
        talk = self._converse("judge", system, prompt, toolbox)
        seen: list[Observation] = []
        reminded, spent_before = False, self._budget.run_usd
        try:
            for reply in self._replies(talk, prompts.ASK_FOR_VERDICT):
                if not reply.calls:
                    if reminded:
                        raise Cut("it did not call `verdict`, even when reminded")
                    reminded = True
                    talk.say(prompts.ASK_FOR_VERDICT)
                for call in reply.calls:
                    if call.tool != VERDICT.name:
                        seen.append(self._use("judge", toolbox, talk, call)[1])
                        continue
                    try:
                        if len(reply.calls) > 1:
                            raise ValueError("give it alone, after you have seen the results of your other calls")
                        verdict = verdict_from(call.arguments)
                    except ValueError as problem:
                        if reminded:
                            raise Cut(f"its verdict could not be read ({problem})") from None
                        reminded = len(reply.calls) == 1
                        talk.answer(call, f"Not accepted: {problem}.", failed=True)
                        continue
                    verdict = verdict._replace(reason=self._context.redact(verdict.reason))
                    usd = round(self._budget.run_usd - spent_before, 9)
                    if not talk.browsed:
                        evidence.record(self._context.run.folder, self._role, Evidence(question, seen, verdict, usd))
                    return verdict
        except Cut as cut:
            raise LoopcronError(f"The judge gave no verdict: {cut}.", "The next run asks again.", "agent") from None
        raise AssertionError("the replies end by raising")

    def _converse(
        self,
        who: Who,
        system: str,
        prompt: str,
        toolbox: Toolbox,
        record: Callable[[str, object, ToolResult], None] | None = None,
    ) -> "Conversation":
        began = time.monotonic()
        _import_sdk()
        from loopcron.agents.conversation import Conversation

        self._until = toolbox.until = self._until + time.monotonic() - began  # the import is not the agent's time
        talk = Conversation(who, self._role, self._context, self._budget, system, toolbox.definitions, self._until)
        talk.say(prompt)

        def visited(tool: str, arguments: object, outcome: ToolResult | None) -> None:
            used = self._used(who, tool, arguments)
            if outcome is None:
                return self._context.emit(used)
            self._answered(used, outcome := outcome._replace(text=self._context.redact(outcome.text)))
            if record:
                record(tool, arguments, outcome)

        if self._role.web:
            talk.browse(visited)
        return talk

    def _replies(self, talk: "Conversation", wrap_up: str) -> Iterator["Reply"]:
        """Each whole reply, having dealt with every other way that one can stop."""
        from loopcron.agents.conversation import OutOfTime
        from loopcron.agents.faults import ContextFull

        limits = self._context.loop.limits
        stumbles, warned = 0, False
        for step in range(1, limits.steps + 1):
            if step > 1 and not warned and (short := self._running_short(talk, step)):
                warned = True
                talk.say(wrap_up.format(short))
            try:
                reply = talk.send()
            except OutOfTime:
                raise Cut(f"it ran out of time ({duration(limits.timeout)})", "timeout") from None
            except ContextFull:
                raise Cut("its context window was full") from None
            if reply.stop == "model_context_window_exceeded":
                raise Cut("its context window was full")
            if reply.stop == "refusal":
                raise Cut("the model refused the task")
            if reply.stop in ("tool_use", "end_turn", "stop_sequence"):
                stumbles = 0
                yield reply
            elif reply.stop != "pause_turn":
                stumbles += 1
                if stumbles == _MOST_STUMBLES:
                    raise Cut(f"its replies kept ending with {reply.stop}")
                if reply.stop == "max_tokens":
                    talk.allow_longer_replies()
                talk.say(prompts.REPLY_WAS_CUT if reply.stop == "max_tokens" else prompts.REPLY_WAS_MALFORMED)
        raise Cut(f"it used all {limits.steps} steps", "steps")

    def _running_short(self, talk: "Conversation", step: int) -> str | None:
        limits = self._context.loop.limits
        if step == limits.steps:
            return "steps"
        if self._until - time.monotonic() < min(limits.timeout / 10, 30):
            return "time"
        return "money" if talk.nearly_broke() else None

    def _use(
        self, who: Who, toolbox: Toolbox, talk: "Conversation", call: "ToolCall"
    ) -> tuple[ToolResult, Observation]:
        outcome, observation = self._observe(who, toolbox, call.tool, call.arguments)
        talk.answer(call, outcome.text, failed=outcome.failed)
        return outcome, observation

    def _told_to_stop(self) -> bool:
        if not self._role.until:
            return False
        from loopcron.runtime.callbacks import holds, round_of

        return holds(self._role.until.value, round_of(self._context))[0]
