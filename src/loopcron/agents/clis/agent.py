"""A CLI as worker or judge."""

import json
from collections.abc import Callable
from functools import cached_property

from loopcron.agents import Handoff, evidence, prompts
from loopcron.agents.clis.account import Account, billing_variable, described
from loopcron.agents.clis.cli import Job
from loopcron.agents.clis.meter import Meter
from loopcron.agents.clis.reports import Browsed, Ended
from loopcron.agents.clis.server import serving
from loopcron.agents.clis.session import Session
from loopcron.agents.evidence import Evidence, Observation
from loopcron.agents.tool_agent import ToolAgent
from loopcron.agents.tools.toolbox import CALLS_FILE, VERDICT, Toolbox, ToolResult
from loopcron.agents.verdict import verdict_from
from loopcron.errors import LoopcronError
from loopcron.events import Notice, ToolUsed, Verdict, Who
from loopcron.sandbox.box import remove_tree
from loopcron.state import entries
from loopcron.state.home import private
from loopcron.util.text import one_line

Record = Callable[[str, object, ToolResult, Observation | None], None]
"""Is told of each tool call. One of the CLI's own has no observation."""

_SCHEMA = {**VERDICT.definition()["input_schema"], "additionalProperties": False}


class CliAgent(ToolAgent):
    _JUDGE = prompts.JUDGE + "\nFinish by giving `ok`, `impossible` and `reason` as structured output."

    def ready(self) -> None:
        role, source = self._role, self._source
        self._account.cli(source).prices()
        if source in self._account.kind.keys and not (role.api_key_env or self._fixed):
            title = self._account.kind.title
            self._context.emit(Notice(f"{title} is not logged in, so it bills {described(source)}."))

    def judging_cost(self) -> float:
        return self._account.cli().prices().worst(40_000, 4_000)

    def work(self, prompt: str) -> Handoff:
        with self._toolbox("worker") as toolbox, open(self._context.run.folder / CALLS_FILE, "ab", buffering=0) as log:
            replies, calls = self._budget.replies, 0

            def record(tool: str, arguments: object, outcome: ToolResult, _: Observation | None) -> None:
                nonlocal calls
                if not calls:  # not sooner: a round that never begins must leave the last one's record
                    log.truncate(log.seek(0))
                calls += 1
                self._log_call(log, tool, arguments, outcome)

            ended = self._run("worker", prompts.WORKER, prompt, toolbox, record)
            if not calls and self._budget.replies > replies:
                log.truncate(0)
        return Handoff(ended.text, ended.cut)

    def _ask(self, system: str, prompt: str, toolbox: Toolbox, question: str) -> Verdict:
        context, role = self._context, self._role
        context.before_spending()
        evidence.forget(context.run.folder, role)
        seen: list[Observation | None] = []
        spent_before = self._budget.run_usd

        def record(tool: str, arguments: object, outcome: ToolResult, observation: Observation | None) -> None:
            seen.append(observation)

        ended = self._run("judge", system, prompt, toolbox, record)
        try:
            verdict = verdict_from(ended.answer)
        except ValueError as problem:
            why = ended.cut.text if ended.cut else f"its answer could not be read ({problem})"
            raise LoopcronError(f"The judge gave no verdict: {why}.", "The next run asks again.", "agent") from None
        verdict = verdict._replace(reason=context.redact(verdict.reason))
        if None not in seen:
            usd = round(self._budget.run_usd - spent_before, 9)
            evidence.record(context.run.folder, role, Evidence(question, [*filter(None, seen)], verdict, usd))
        return verdict

    def _run(self, who: Who, system: str, prompt: str, toolbox: Toolbox, record: Record) -> Ended:
        context, limits = self._context, self._context.loop.limits
        # Not a temporary folder: a CLI looks for settings in the folders above its own, and anyone can write to /tmp.
        folder = context.run.folder / "cli"
        remove_tree(folder)
        cli = self._account.cli(self._source, private(folder / "home"))
        tools = [tool for tool in toolbox.definitions if "input_schema" in tool and tool["name"] != VERDICT.name]
        prompt = context.redact(prompt)

        def use(tool: str, arguments: object) -> ToolResult:
            outcome, observation = self._observe(who, toolbox, tool, arguments)
            record(tool, arguments, outcome, observation)
            return outcome

        def browsed(call: Browsed) -> None:
            context.emit(ToolUsed(who, call.tool, one_line(context.redact(call.subject), 300)))
            record(call.tool, call.subject, ToolResult("(not seen by loopcron)"), None)

        size = len(f"{system}{prompt}{json.dumps(tools)}".encode())
        meter = Meter(who, self._role, context, self._budget, cli.prices(), size)
        session = Session(who, cli, context, meter, use, browsed)
        try:
            with serving(tools, session.inbox.put) as (url, token):
                schema = _SCHEMA if who == "judge" else None
                bounds = meter.room, meter.most_output, limits.steps, limits.timeout
                job = Job(private(folder / "work"), system, schema, url, token, *bounds)
                arguments, env = cli.start(job)
                argv = [self._account.program, *arguments]
                return session.run(argv, job.folder, {**cli.env, **env}, prompt, toolbox.until)
        finally:
            meter.close(session.total)
            remove_tree(folder)

    @cached_property
    def _account(self) -> Account:
        context, loop = self._context, self._context.loop
        account = Account(self._role, context.run.environ, (loop.workspace, *loop.writable), context.run.stop)
        account.require_hidden((loop.workspace, *loop.writable, *loop.readable))
        return account

    @cached_property
    def _kept(self) -> dict[str, str] | None:
        return entries.variables(self._context.run.folder)

    @property
    def _fixed(self) -> str | None:
        """A manual run of a scheduled loop bills what its firings do."""
        name = billing_variable(self._role.agent)
        return self._context.run.environ.get(name) or (self._kept or {}).get(name)

    @cached_property
    def _source(self) -> str:
        return self._account.source(self._fixed, may_take_key=self._kept is None)
