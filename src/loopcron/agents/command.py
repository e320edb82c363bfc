"""The user's own program as worker or judge: the prompt on stdin, the note or verdict on stdout."""

import json
import os
import re
import shutil
import sys

from loopcron.agents import Handoff, prompts
from loopcron.agents.verdict import verdict_from
from loopcron.errors import TRY_LATER, Blocked, Deferred, LoopcronError
from loopcron.events import Verdict
from loopcron.loop import Role, shown
from loopcron.outcomes import Cutoff
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.process import ProcessResult
from loopcron.util.text import one_line
from loopcron.util.times import duration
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
        self._role, self._context = role, context
        self._name = f"`{one_line(shown(role.command), 80)}`"

    def ready(self) -> None:
        context, command = self._context, self._role.command
        first = command[0] if isinstance(command, tuple) else _first_program(command)
        if first:
            program = str(context.loop.workspace / first) if os.path.dirname(first) else first
            if not shutil.which(program, path=context.run.environ.get("PATH")):
                fix = "Make it executable (chmod +x)" if os.path.isfile(program) else "Install it, or correct the name"
                raise Blocked(f"The program {first} cannot be run. {fix}.")

    def judging_cost(self) -> float:
        return 0.0

    def work(self, prompt: str) -> Handoff:
        reviews = any(self._role in stage.reviewers for stage in self._context.loop.stages)
        result = self._run("reviewer" if reviews else "worker", prompt)
        timeout = duration(self._context.loop.limits.timeout)
        return Handoff(
            result.out, Cutoff(f"it ran out of time ({timeout})", "timeout") if result.code is None else None
        )

    def judge(self, prompt: str) -> Verdict:
        self._context.before_spending()
        result = self._run("judge", f"{prompts.JUDGE}{prompts.JUDGE_BY_JSON}\n\n{prompt}")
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

    def _run(self, who: str, prompt: str) -> ProcessResult:
        context, role = self._context, self._role
        box = context.box(role.permissions, as_user=role.as_user)
        if box is None:
            raise Blocked(f"{context.run.sandboxes.explain()}, or drop `permissions` so that {self._name} runs as you.")
        with box:
            stdin = context.redact(prompt + "\n").encode()
            result = box.run(role.command, context.loop.limits.timeout, network=role.network, stdin=stdin)
        if not result.code:
            return result
        said = context.redact(result.err.strip() or result.out.strip(), 600)
        said = f": {said}" if said else "."
        if result.code == TRY_LATER:
            raise Deferred(f"The {who} {self._name} asked to be tried later{said}")
        if result.code in (126, 127):
            raise Blocked(f"The {who} {self._name} needs a program that cannot be run{said}")
        raise LoopcronError(f"The {who} {self._name} failed with exit status {result.code}{said}", cause="agent")
