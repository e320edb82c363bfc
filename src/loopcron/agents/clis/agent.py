"""A CLI as worker or judge."""

import json
from functools import cached_property

from loopcron.agents import AgentStopped, Handoff, prompts
from loopcron.agents.clis.account import Account, billing_variable, described
from loopcron.agents.clis.cli import Ended, Job
from loopcron.agents.clis.meter import CliMeter
from loopcron.agents.clis.server import serving
from loopcron.agents.clis.session import Session
from loopcron.agents.providers import WebCall
from loopcron.agents.tool_agent import ToolAgent
from loopcron.agents.tools.toolbox import VERDICT, ToolResult
from loopcron.agents.verdict import verdict_from
from loopcron.events import Notice, Verdict
from loopcron.outcomes import Cutoff
from loopcron.sandbox.box import remove_tree
from loopcron.state import entries
from loopcron.state.home import private
from loopcron.util.log import debug

_SCHEMA = {**VERDICT.definition()["input_schema"], "additionalProperties": False}


class CliAgent(ToolAgent):
    _JUDGE = prompts.JUDGE + "\nFinish by giving `ok`, `impossible` and `reason` as structured output."

    def ready(self) -> None:
        cli = self._account.cli(self._source)
        cli.prices()
        if self._source in cli.keys and not (self._role.api_key_env or self._fixed):
            self._context.emit(Notice(f"{cli.title} is not logged in, so it bills {described(self._source)}."))

    def judging_cost(self) -> float:
        return self._account.cli().prices().worst(40_000, 4_000)

    def _work(self, prompt: str) -> Handoff:
        ended = self._run(prompts.WORKER, prompt)
        return Handoff(ended.text, ended.cut)

    def _judge(self, prompt: str) -> Verdict:
        ended = self._run(self._JUDGE, prompt)
        try:
            return verdict_from(ended.answer)
        except ValueError as problem:
            raise AgentStopped(ended.cut or Cutoff(f"its answer could not be read ({problem})")) from None

    def _run(self, system: str, prompt: str) -> Ended:
        context = self._context
        who = self._toolbox.who
        # Not a temporary folder: a CLI looks for settings in the folders above its own, and anyone can write to /tmp.
        folder = context.run.folder / "cli"
        remove_tree(folder)
        cli = self._account.cli(self._source, private(folder / "home"))
        debug("%s bills %s", cli.title, described(self._source))
        tools = [tool for tool in self._toolbox.definitions if tool["name"] != VERDICT.name]
        prompt = context.redact(prompt)
        meter = CliMeter(who, self._role, context, self._budget, cli.prices())
        meter.open(
            f"{system}{prompt}{json.dumps(tools)}", reserve_all=bool(self._role.web) and cli.reports_searches_late
        )
        session = Session(cli, meter, self._toolbox.until, self._use, self._browsed)
        try:
            with serving(tools, session.inbox.put) as (url, token):
                schema = _SCHEMA if who == "judge" else None
                work = private(folder / "work")
                job = Job(work, system, schema, url, token, meter.allowance, meter.most_output, context.loop.limits)
                arguments, env = cli.start(job)
                return session.run([self._account.program, *arguments], work, {**cli.env, **env}, prompt)
        finally:
            meter.close(session.total)
            remove_tree(folder)

    def _browsed(self, call: WebCall) -> None:
        self._announce(self._used(call.tool, str(call.arguments)), replayable=False)
        self._log(call.tool, call.arguments, ToolResult("(not seen by loopcron)"))

    @cached_property
    def _account(self) -> Account:
        run = self._context.run
        loop = self._context.loop
        account = Account(self._role, run.environ, (loop.workspace, *loop.writable), run.stop)
        account.require_hidden((loop.workspace, *loop.writable, *loop.readable))
        return account

    @cached_property
    def _kept(self) -> dict[str, str] | None:
        return entries.variables(self._context.run.folder)

    @property
    def _fixed(self) -> str | None:
        """The billing source that `add` chose. A manual run of a scheduled loop bills the same one."""
        name = billing_variable(self._role.agent)
        return self._context.run.environ.get(name) or (self._kept or {}).get(name)

    @cached_property
    def _source(self) -> str:
        return self._account.source(self._fixed, may_take_key=self._kept is None)
