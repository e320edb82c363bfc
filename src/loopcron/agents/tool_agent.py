"""The base of the agents that work through loopcron's tools: the sandbox, the call log, and replayed verdicts."""

import contextlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from loopcron.agents import AgentStopped, Handoff, JudgePrompt, evidence, prompts
from loopcron.agents.evidence import Evidence, Observation
from loopcron.agents.tools.toolbox import NAMES, RECORDS, Toolbox, ToolResult
from loopcron.errors import LoopcronError
from loopcron.events import Notice, Replayed, ToolAnswered, ToolUsed, Verdict, Who
from loopcron.loop import Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.util.log import debug
from loopcron.util.text import clip, one_line
from loopcron.workspace import fingerprint

_CHANGE_NOTHING = ("read", "glob", "grep", "now", "ask", "give_up")
_BRIEF = 300
_SUBJECTS = ("command", "path", "pattern", "query", "url")
_LONGEST_LOG = 2_000_000
"""Bytes for one round."""


class ToolAgent(ABC):
    metered = True
    _JUDGE = prompts.JUDGE + prompts.JUDGE_BY_TOOL

    def __init__(self, role: Role, context: RoundContext, budget: Budget) -> None:
        self._role = role
        self._context = context
        self._budget = budget

    @abstractmethod
    def _work(self, prompt: str) -> Handoff: ...

    @abstractmethod
    def _judge(self, prompt: str) -> Verdict:
        """Ask the model. Raises AgentStopped if it gives no verdict."""

    def work(self, prompt: str) -> Handoff:
        with self._equipped("worker"):
            self._toolbox.connect()
            with open(self._context.run.folder / RECORDS[prompts.CALLS], "ab", buffering=0) as self._log_file:
                self._context.set_acting(False)
                handoff = self._work(prompt)
                self._context.set_acting(True)
                return handoff._replace(gave_up=self._toolbox.gave_up)

    def judge(self, prompt: JudgePrompt) -> Verdict:
        context = self._context
        left_out = context.scan.hidden_names() | context.loop.shared_names
        workspace = fingerprint.take(context.run.folder, context.loop.workspace, left_out, context.run.stop)
        with self._equipped("judge"):
            # Extensions' tools count by their settings, so that nothing is started for a verdict that stands.
            settings = [each for extension in context.extensions for each in extension.judge_tool_settings(context)]
            tools = self._toolbox.definitions, settings
            questions = [evidence.digest(self._role, self._JUDGE, tools, context.redact(text)) for text in prompt]
            earlier = evidence.recorded(context.run.folder, self._role, questions[0])
            if earlier is None:
                debug("%s has no recorded verdict for these settings and this prompt", self._role.name)
                return self._new_verdict(prompt.text, questions, workspace)
            if evidence.still_holds(earlier, workspace, self._toolbox, accepted=prompt.text == prompt.once_accepted):
                debug("replaying the verdict of %s", self._role.name)
                for observation in earlier.observations:
                    context.emit(observation.brief)
                context.emit(Replayed(earlier.usd))
                return earlier.verdict._replace(replayed=True)
        debug("the workspace or what %s saw has changed, so its verdict is not replayed", self._role.name)
        with self._equipped("judge"):  # a new view, without what the repeated commands wrote
            return self._new_verdict(prompt.text, questions, workspace)

    def _new_verdict(self, prompt: str, questions: list[str], workspace: str) -> Verdict:
        context = self._context
        self._toolbox.connect()
        context.before_spending()
        evidence.forget(context.run.folder, self._role)
        spent_before = self._budget.run_usd
        try:
            verdict = self._judge(prompt)
        except AgentStopped as stopped:
            why = stopped.cutoff.text
            raise LoopcronError(f"The judge gave no verdict: {why}.", "The next run asks again.", "agent") from None
        verdict = verdict._replace(reason=context.redact(verdict.reason))
        if self._replayable:
            usd = round(self._budget.run_usd - spent_before, 9)
            answered = questions if verdict.ok else questions[:1]
            evidence.record(context.run.folder, self._role, Evidence(answered, workspace, self._seen, verdict, usd))
        return verdict

    @contextlib.contextmanager
    def _equipped(self, who: Who) -> Iterator[None]:
        """For one round or one verdict: a sandbox, a toolbox and an empty record."""
        context = self._context
        box = context.box(self._role.permissions)
        if box is None:
            fix = 'or set permissions = "bypass" to let it run unconfined'
            context.emit(Notice(f"The {who} has no shell. {context.run.sandboxes.explain()}, {fix}."))
        self._seen: list[Observation] = []
        self._replayable = True
        self._logged = 0
        with box or contextlib.nullcontext():
            self._toolbox = Toolbox(who, self._role, context, box, time.monotonic() + context.loop.limits.timeout)
            yield

    def _use(self, tool: str, arguments: object) -> ToolResult:
        self._context.run.stop.check()
        used = self._describe(tool, arguments)
        self._announce(used, replayable=True)
        if tool in _CHANGE_NOTHING:
            result = self._toolbox.run(tool, arguments)
        else:
            self._context.set_acting(True)
            result = self._toolbox.run(tool, arguments)
            self._context.set_acting(False)
        brief = self._answered(used, result)
        self._seen.append(Observation(tool, json.dumps(arguments), evidence.digest(result), brief))
        self._log(tool, arguments, result)
        return result

    def _describe(self, tool: str, arguments: object) -> ToolUsed:
        given = arguments if isinstance(arguments, dict) else {}
        if tool in (*NAMES, "web_search", "web_fetch") or self._toolbox.is_own(tool) or not given:
            subject = next((str(given[key]) for key in _SUBJECTS if given.get(key)), "")
        else:
            subject = json.dumps(given, ensure_ascii=False)
        return self._used(tool, subject)

    def _used(self, tool: str, subject: str) -> ToolUsed:
        return ToolUsed(self._toolbox.who, tool, one_line(self._context.redact(subject), _BRIEF))

    def _announce(self, used: ToolUsed, *, replayable: bool) -> None:
        self._replayable &= replayable
        self._context.emit(used)

    def _answered(self, used: ToolUsed, result: ToolResult) -> ToolAnswered:
        brief = ToolAnswered(*used, result.failed, clip(result.text.strip(), _BRIEF))
        self._context.emit(brief)
        return brief

    def _log(self, tool: str, arguments: object, result: ToolResult) -> None:
        if self._toolbox.who == "worker" and self._logged < _LONGEST_LOG:
            heading = "" if self._logged else f"# Round {self._context.number}, {self._context.run.date}\n"
            given = one_line(self._context.redact(str(arguments)), 1000)
            self._logged += self._log_file.write(
                f"{heading}{tool} {given}\n  -> {one_line(result.text, 300)}\n".encode()
            )
