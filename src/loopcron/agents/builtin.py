"""The built-in agent: a model, its tools, and the loop between them."""

import time
from typing import TYPE_CHECKING

from loopcron.agents import AgentStopped, Handoff, load, prompts
from loopcron.agents.tool_agent import ToolAgent
from loopcron.agents.tools.toolbox import VERDICT, ToolResult
from loopcron.agents.verdict import verdict_from
from loopcron.errors import OutOfBudget
from loopcron.events import Verdict
from loopcron.loop import PROVIDERS
from loopcron.outcomes import OUT_OF_BUDGET, Cutoff

if TYPE_CHECKING:  # a replayed verdict needs none of these
    from loopcron.agents.conversation import Conversation
    from loopcron.agents.providers import Provider, WebCall


class BuiltinAgent(ToolAgent):
    @property
    def _provider(self) -> "type[Provider]":
        provider: type[Provider] = load(PROVIDERS[self._role.agent])
        return provider

    def ready(self) -> None:
        self._provider.access(self._role, self._context.run.environ)
        self._provider.prices(self._role)

    def judging_cost(self) -> float:
        """A few reads and a verdict, at the worst prices."""
        prices = self._provider.prices(self._role)
        return prices.worst(100_000, 8_000, searches=2) if self._role.web else prices.worst(40_000, 4_000)

    def _work(self, prompt: str) -> Handoff:
        conversation = self._start(prompts.WORKER, prompt)
        note = ""
        replied = False
        try:
            for reply in conversation.replies(prompts.ASK_FOR_NOTE):
                note = reply.text or note
                replied = True
                for call in reply.calls:
                    conversation.answer(call, self._use(call.tool, call.arguments))
                    if self._toolbox.question or self._toolbox.gave_up:
                        return Handoff(note, question=self._toolbox.question)
                if not reply.calls or self._told_to_stop():
                    break
        except AgentStopped as stopped:
            return Handoff(note, stopped.cutoff)
        except OutOfBudget:
            if not replied:
                raise
            return Handoff(note, OUT_OF_BUDGET)
        return Handoff(note)

    def _judge(self, prompt: str) -> Verdict:
        conversation = self._start(self._JUDGE, prompt)
        reminded = False
        for reply in conversation.replies(prompts.ASK_FOR_VERDICT):
            if not reply.calls:
                if reminded:
                    break
                reminded = True
                conversation.say(prompts.ASK_FOR_VERDICT)
            for call in reply.calls:
                if call.tool != VERDICT.name:
                    conversation.answer(call, self._use(call.tool, call.arguments))
                    continue
                try:
                    if len(reply.calls) > 1:
                        raise ValueError("give it alone, after you have seen the results of your other calls")
                    return verdict_from(call.arguments)
                except ValueError as problem:
                    if reminded:
                        raise AgentStopped(Cutoff(f"its verdict could not be read ({problem})")) from None
                    reminded = len(reply.calls) == 1
                    conversation.answer(call, ToolResult(f"Not accepted: {problem}.", failed=True))
        raise AgentStopped(Cutoff("it did not call `verdict`, even when reminded"))

    def _start(self, system: str, prompt: str) -> "Conversation":
        began = time.monotonic()
        from loopcron.agents.conversation import Conversation
        from loopcron.agents.meter import Meter

        role = self._role
        toolbox = self._toolbox
        access = self._provider.access(role, self._context.run.environ)
        meter = Meter(toolbox.who, role, self._context, self._budget, self._provider.prices(role))
        provider = self._provider(role, access, system, toolbox.definitions)
        toolbox.until += time.monotonic() - began  # importing is not the agent's time
        conversation = Conversation(provider, meter, toolbox.until, self._browsed)
        conversation.say(prompt)
        return conversation

    def _browsed(self, call: "WebCall") -> None:
        used = self._describe(call.tool, call.arguments)
        if call.result is None:
            self._announce(used, replayable=False)
        else:
            result = call.result._replace(text=self._context.redact(call.result.text))
            self._answered(used, result)
            self._log(call.tool, call.arguments, result)

    def _told_to_stop(self) -> bool:
        if not self._role.until:
            return False
        from loopcron.runtime.callbacks import holds, round_of

        return holds(self._role.until.value, round_of(self._context))[0]
