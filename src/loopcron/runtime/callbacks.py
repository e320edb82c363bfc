"""What the user's Python code is told of a run, and calling that code."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from loopcron.errors import LoopcronError
from loopcron.loop import Role, Stage
from loopcron.runtime.context import RoundContext
from loopcron.util.pycode import Code

T = TypeVar("T")


class Round(NamedTuple):
    """The argument of prompt functions, predicates and custom agents."""

    number: int
    """0 before the attempt's first round."""
    stage: str
    date: str
    due: datetime
    workspace: Path
    notes: tuple[str, ...]
    """The latest handoff notes, oldest first."""
    feedback: str
    """Why the gate last failed. Empty at the gate itself, so that the same evidence reads the same."""
    check_stop: Callable[[], None]
    """Raises if the run is to end. Code that takes long should call it now and then."""


def round_of(context: RoundContext) -> Round:
    run, workspace = context.run, context.loop.workspace
    notes = tuple(context.notes)
    return Round(context.number, context.stage, run.date, run.due, workspace, notes, context.feedback, run.stop.check)


def call(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """An exception is the user's own to mend, so it is reported with its place and not as a bug of ours."""
    try:
        return awaited(function(*arguments))
    except LoopcronError:
        raise
    except (Exception, SystemExit) as problem:
        raise LoopcronError(f"{name} raised {described(problem)}") from problem


def holds(predicate: Callable[[Round], object], round: Round) -> tuple[bool, str]:
    """Whether it passes, and why. One that raises has failed, as a command that crashes has."""
    try:
        result = awaited(predicate(round))
    except LoopcronError:
        raise
    except (Exception, SystemExit) as problem:
        return False, str(problem) if isinstance(problem, AssertionError) and str(problem) else described(problem)
    ok, said = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
    if not isinstance(ok, bool):  # or a message returned for a failure would count as a pass
        name = getattr(predicate, "__name__", "A check")
        raise LoopcronError(f"{name} must return True, False or (that, a reason), not {result!r:.80}.")
    return ok, str(said)


def awaited(result: T) -> T:
    """Async functions work too. A run has its thread to itself, so no event loop is in the way."""
    if not isinstance(result, Coroutine):
        return result
    import asyncio

    return cast(T, asyncio.run(result))


def described(problem: BaseException) -> str:
    import traceback

    frame = traceback.extract_tb(problem.__traceback__)[-1]
    return f"{type(problem).__name__}: {problem} ({frame.filename}, line {frame.lineno})"


def with_prompts(stage: Stage, context: RoundContext) -> Stage:
    """`stage`, with each prompt that is a function replaced by what it says now."""

    def told(role: Role) -> Role:
        if not isinstance(code := role.prompt, Code):
            return role
        text = call(f"The prompt function {code.name}", code.value, round_of(context))
        if not isinstance(text, str):
            raise LoopcronError(f"The prompt function {code.name} must return text, not {type(text).__name__}.")
        return role._replace(prompt=text.strip())

    return stage._replace(
        worker=told(stage.worker),
        judges=tuple(map(told, stage.judges)),
        rubrics=tuple(map(told, stage.rubrics)),
        reviewers=tuple(map(told, stage.reviewers)),
    )
