"""The user's own program as worker or judge: the prompt on stdin, the note or verdict on stdout."""

import json
import os
import re
import shutil
import sys

from loopcron.agents import Handoff, JudgePrompt, out_of_time, prompts
from loopcron.agents.verdict import verdict_from
from loopcron.errors import Blocked, LoopcronError
from loopcron.events import Verdict
from loopcron.loop import Role, shown
from loopcron.runtime.commands import CommandRunner, Finished
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.selection import NoSandbox
from loopcron.util.text import one_line
from loopcron.workspace import scripts

_SHELL_WORDS = (
    *(".", "source", "cd", "test", "echo", "printf", "exit", "set", "unset", "export", "eval", "read", "trap", "umask"),
    *("ulimit", "true", "false", "for", "case", "function", "wait", "kill", "pwd", "type", "alias", "readonly"),
)


def _first_program(line: str) -> str | None:
    """What a shell line starts with, if that can be known without running it."""
    first = next(iter(scripts.programs(line)), "")
    plain = re.match(r"\s*[\w./+-]+(?:\s+[^\s(]|\s*$)", line) and re.fullmatch(r"[\w./+-]+", first)
    guarded = "||" in line or not line.lstrip().startswith(first) or sys.platform == "win32"
    return first if plain and not guarded and first not in _SHELL_WORDS else None


class CommandAgent:
    metered = False

    def __init__(self, role: Role, context: RoundContext) -> None:
        self._role = role
        self._context = context
        self._name = f"`{one_line(shown(role.command), 80)}`"

    def ready(self) -> None:
        command = self._role.command
        first = command[0] if isinstance(command, tuple) else _first_program(command)
        if first:
            program = str(self._context.loop.workspace / first) if os.path.dirname(first) else first
            if not shutil.which(program, path=self._context.run.environ.get("PATH")):
                fix = "Make it executable (chmod +x)" if os.path.isfile(program) else "Install it, or correct the name"
                raise Blocked(f"The program {first} cannot be run.", f"{fix}.")

    def judging_cost(self) -> float:
        return 0.0

    def work(self, prompt: str) -> Handoff:
        reviews = any(self._role in stage.reviewers for stage in self._context.loop.stages)
        result = self._run("reviewer" if reviews else "worker", prompt)
        return Handoff.printed(result.out, out_of_time(self._context.loop.limits) if result.code is None else None)

    def judge(self, prompt: JudgePrompt) -> Verdict:
        self._context.before_spending()
        result = self._run("judge", f"{prompts.JUDGE}{prompts.JUDGE_BY_JSON}\n\n{prompt.text}")
        if result.code is None:
            raise LoopcronError(f"The judge {self._name} gave no verdict in time.", "Raise limits.timeout.", "agent")
        try:
            return verdict_from(json.loads(result.out.encode()))
        except (ValueError, RecursionError) as problem:
            raise LoopcronError(
                f"The judge {self._name} gave no readable verdict ({problem}). It must print one JSON object with ok, "
                f"impossible and reason. It printed: {one_line(self._context.redact(result.out)) or 'nothing'}",
                cause="agent",
            ) from None

    def _run(self, who: str, prompt: str) -> Finished:
        context, role = self._context, self._role
        stdin = context.redact(prompt + "\n").encode()
        timeout = context.loop.limits.timeout
        try:
            with CommandRunner(context, as_user=role.as_user) as runner:
                result = runner.run(role.command, role.permissions, timeout, network=role.network, stdin=stdin)
        except NoSandbox:
            why = context.run.sandboxes.explain()
            raise Blocked(f"{why}, or drop `permissions` so that {self._name} runs as you.") from None
        if result.code:
            result.fail(f"The {who} {self._name}", context.redact(result.err.strip() or result.out.strip(), 600))
        return result
