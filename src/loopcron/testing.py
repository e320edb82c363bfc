"""Test your own loops offline: a scripted agent stands in for the model, and the checks and the gate are real."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from loopcron import config
from loopcron.errors import LoopcronError
from loopcron.events import Verdict
from loopcron.library.loops import Loop
from loopcron.loop import Check, LoopConfig, Role, Source
from loopcron.runtime.callbacks import Round
from loopcron.util.pycode import Code

Step = Mapping[str, str | None] | str | Verdict | Callable[[Round], "Step | None"]

_Command = TypeVar("_Command", Check, Source)


class ScriptedAgent:
    """Takes one step each time that it is called, and keeps the prompts that it was given.

    A worker's step is a mapping of files to write (None deletes one), or a note. A judge's is a `Verdict`. Either can
    be a function of the round that returns one.
    """

    def __init__(self, *steps: Step) -> None:
        self.steps, self.prompts = list(steps), list[str]()

    def work(self, prompt: str, round: Round) -> str:
        step = self._next(prompt, round)
        if not isinstance(step, Mapping):
            return str(step or "")
        for name, text in step.items():
            path = round.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text, encoding="utf-8")
        return f"Changed {', '.join(step)}."

    def judge(self, prompt: str, round: Round) -> Any:
        return self._next(prompt, round)

    def _next(self, prompt: str, round: Round) -> "Step | None":
        self.prompts.append(prompt)
        if not self.steps:
            raise LoopcronError(f"The scripted agent has no step left for its call number {len(self.prompts)}.")
        step = self.steps.pop(0)
        return step(round) if callable(step) else step


def passes(reason: str = "The goal holds.") -> Verdict:
    return Verdict(True, False, reason)


def fails(reason: str) -> Verdict:
    return Verdict(False, False, reason)


def impossible(reason: str) -> Verdict:
    return Verdict(False, True, reason)


def _confined(command: _Command) -> _Command:
    """Beside a scripted worker it would run as the user, where no list of hosts holds."""
    listed = isinstance(command.network, tuple) and command.sandbox is None
    return command._replace(sandbox=True) if listed else command


@contextlib.contextmanager
def scripted(path: str | os.PathLike[str], worker: ScriptedAgent, judge: ScriptedAgent | None = None) -> Iterator[Loop]:
    """The loop in that file with scripts for its agents, and with state of its own that is gone afterwards.

    It works in the file's real workspace, so copy the project first. Reviewers, `[git]` and `[mcp]` are left out, and
    so is a knowledge base outside the file's folder, which would be the real one.
    """

    def replaced(role: Role, script: ScriptedAgent | None) -> Role:
        code = Code.of(script or ScriptedAgent())
        return Role(
            role.prompt,
            "custom",
            model="",
            permissions="bypass",
            network=role.network or role.acts_on_world,
            name=role.name,
            custom=code,
        )

    class Scripted(Loop):
        def _define(self) -> LoopConfig:
            loop = config.load(self.path)
            if loop.strategy:
                raise LoopcronError(f"{self.path} is a looper spec, whose programs cannot be replaced by scripts.")
            stages = [
                stage._replace(
                    worker=replaced(stage.worker, worker),
                    checks=tuple(check._replace(sandbox=stage.sandboxed(check)) for check in stage.checks),
                    judges=tuple(replaced(role, judge) for role in stage.judges),
                    rubrics=tuple(replaced(role, judge) for role in stage.rubrics),
                    reviewers=(),
                )
                for stage in loop.stages
            ]
            inside = all(path.is_relative_to(self.path.parent) for path in loop.shared)
            knowledge = loop.knowledge if inside else None
            loop = loop._replace(context=tuple(map(_confined, loop.context)), setup=tuple(map(_confined, loop.setup)))
            return loop._replace(stages=tuple(stages), git=None, servers=(), knowledge=knowledge)

        @property
        def _home(self) -> Path:
            return Path(state).resolve()

    with tempfile.TemporaryDirectory(prefix="loopcron-") as state:
        yield Scripted.load(path)
