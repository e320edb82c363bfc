"""What is the same for every model that works through loopcron's tools: its box, its record, and replayed verdicts."""

import contextlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO

from loopcron.agents import evidence, prompts
from loopcron.agents.evidence import Observation
from loopcron.agents.tools.toolbox import NAMES, Toolbox, ToolResult
from loopcron.events import Notice, Replayed, ToolAnswered, ToolUsed, Verdict, Who
from loopcron.loop import Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.util.text import clip, one_line

_BRIEF = 300
_SUBJECTS = ("command", "path", "pattern", "query", "url")
_MOST_CALLS_LOGGED = 2_000_000


class ToolAgent(ABC):
    metered = True
    _JUDGE = prompts.JUDGE + prompts.JUDGE_BY_TOOL

    def __init__(self, role: Role, context: RoundContext, budget: Budget) -> None:
        self._role, self._context, self._budget = role, context, budget

    def judge(self, prompt: str) -> Verdict:
        context = self._context
        folder, system = context.run.folder, self._JUDGE
        with self._toolbox("judge") as toolbox:
            # Extensions' tools count by their settings, so that nothing is started for a verdict that stands.
            settings = [each for extension in context.extensions for each in extension.judge_tool_settings(context)]
            tools = toolbox.definitions, settings
            question = evidence.digest(self._role, system, tools, self._context.redact(prompt))
            earlier = evidence.recorded(folder, self._role, question)
            if earlier is None:
                return self._ask(system, prompt, self._connected("judge", toolbox), question)
            if evidence.still_holds(earlier, toolbox):
                for observation in earlier.observations:
                    self._context.emit(observation.brief)
                self._context.emit(Replayed(earlier.usd))
                return earlier.verdict._replace(replayed=True)
        with self._toolbox("judge") as toolbox:  # a new view, without what the repeated commands wrote
            return self._ask(system, prompt, self._connected("judge", toolbox), question)

    @abstractmethod
    def _ask(self, system: str, prompt: str, toolbox: Toolbox, question: str) -> Verdict:
        """Buy a verdict, and record its evidence under `question`."""

    @contextlib.contextmanager
    def _toolbox(self, who: Who) -> Iterator[Toolbox]:
        context = self._context
        box = context.box(self._role.permissions)
        if box is None:
            fix = 'or set permissions = "bypass" to let it run unconfined'
            context.emit(Notice(f"The {who} has no shell. {context.run.sandboxes.explain()}, {fix}."))
        with box or contextlib.nullcontext():
            self._until = time.monotonic() + context.loop.limits.timeout
            toolbox = Toolbox(who, self._role, context, box, self._until)
            yield self._connected(who, toolbox) if who == "worker" else toolbox

    def _connected(self, who: Who, toolbox: Toolbox) -> Toolbox:
        toolbox.connect()
        self._until = toolbox.until
        return toolbox

    def _observe(self, who: Who, toolbox: Toolbox, tool: str, arguments: object) -> tuple[ToolResult, Observation]:
        self._context.run.stop.check()
        self._context.emit(used := self._used(who, tool, arguments))
        outcome = toolbox.run(tool, arguments)
        return outcome, Observation(
            tool, json.dumps(arguments), evidence.digest(outcome), self._answered(used, outcome)
        )

    def _used(self, who: Who, tool: str, arguments: object) -> ToolUsed:
        given = arguments if isinstance(arguments, dict) else {}
        if tool in (*NAMES, "web_search", "web_fetch") or not given:
            subject = next((str(given[key]) for key in _SUBJECTS if given.get(key)), "")
        else:
            subject = json.dumps(given, ensure_ascii=False)
        return ToolUsed(who, tool, one_line(self._context.redact(subject), _BRIEF))

    def _answered(self, used: ToolUsed, outcome: ToolResult) -> ToolAnswered:
        self._context.emit(brief := ToolAnswered(*used, outcome.failed, clip(outcome.text.strip(), _BRIEF)))
        return brief

    def _log_call(self, log: IO[bytes], tool: str, arguments: object, outcome: ToolResult) -> None:
        if log.tell() < _MOST_CALLS_LOGGED:
            given = one_line(self._context.redact(str(arguments)), 1000)
            log.write(f"{tool} {given}\n  -> {one_line(outcome.text, 300)}\n".encode())
