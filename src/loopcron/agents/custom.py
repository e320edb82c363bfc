"""A Python object of the user's as worker or judge. It runs in this process, as the user."""

from loopcron.agents import AgentDriver, Handoff, JudgePrompt
from loopcron.agents.verdict import verdict_from
from loopcron.errors import LoopcronError
from loopcron.events import Verdict
from loopcron.loop import Role
from loopcron.runtime.callbacks import call, round_of
from loopcron.runtime.context import RoundContext


class CustomAgent(AgentDriver):
    metered = False

    def __init__(self, role: Role, context: RoundContext) -> None:
        assert role.custom
        self._code = role.custom
        self._context = context

    def work(self, prompt: str) -> Handoff:
        return Handoff.printed(str(self._call("work", prompt) or ""))

    def judge(self, prompt: JudgePrompt) -> Verdict:
        answer = self._call("judge", prompt.text)
        try:
            return verdict_from(answer._asdict() if isinstance(answer, Verdict) else None)
        except ValueError:
            wrong = f"{self._code.name}.judge must return a Verdict with a reason, not {answer!r:.80}."
            raise LoopcronError(wrong) from None

    def _call(self, method: str, prompt: str) -> object:
        context = self._context
        context.run.stop.check()
        function = getattr(self._code.value, method)
        return call(f"{self._code.name}.{method}", function, context.redact(prompt), round_of(context))
