"""The one way to attach to the engine. `loopcron.extensions` lists the extensions, and says which loops get each."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

from loopcron.events import Who
from loopcron.loop import LoopConfig, Stage
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot

if TYPE_CHECKING:
    from loopcron.workspace.undo import UndoStep


class ToolSchema(Protocol):
    """What a model is told of a tool."""

    @property
    def name(self) -> str: ...

    def definition(self) -> dict[str, Any]: ...

    def accept(self, arguments: object) -> dict[str, Any]:
        """The arguments as keywords. Raises ToolError if they are wrong."""


OfferedTool = tuple[ToolSchema, Callable[..., str]]


class Extension:
    """Each run makes its own instance. Override the hooks that you need; they are in the order of a round."""

    def preflight(self, context: RoundContext, stage: Stage) -> None:
        """For `add`: try what a firing will need. Raise if it cannot work, and emit a Notice to warn."""

    def before_spending(self, context: RoundContext) -> None:
        """Work is likely, and money is about to be spent. Raise if the work could not be done."""

    def before_round(self, context: RoundContext, stage: Stage, state: Snapshot) -> None:
        """The workspace is yet to be saved for undo, so what changes here is not part of the work."""

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        """Text for the start of a prompt. A judge's verdict is replayed only while this stays the same."""
        return ""

    def tools(self, context: RoundContext, who: Who, taken: list[str], until: Callable[[], float]) -> list[OfferedTool]:
        """Asked only when a model will be called. `until` gives its deadline, as `time.monotonic` counts."""
        return []

    def judge_tool_settings(self, context: RoundContext) -> Sequence[object]:
        """Plain values that stand for a judge's `tools`. If they change, no verdict is replayed."""
        return []

    def after_round(self, context: RoundContext, stage: Stage, note: str) -> None: ...

    def after_run(self, context: RoundContext, ending: Ending, state: Snapshot) -> None:
        """The outcome is saved by now, so this must not raise."""


Start = Literal["new", "renewed", "resumed"]
"""A run begins a new attempt, goes on with an attempt's work on a new allowance, or goes on where one stopped."""


class Rounds(Protocol):
    """The engine, as a workspace provider sees it."""

    @property
    def state(self) -> Snapshot:
        """Only to read: the engine moves the cursor."""

    @property
    def ends_entry(self) -> bool:
        """Whether this is a firing whose entry ends once the loop is settled."""

    def load(self) -> LoopConfig:
        """The loop as its file has it now."""

    def start(self, loop: LoopConfig) -> Start:
        """How `run` would begin."""

    def forget_work(self, note: str) -> None:
        """The attempt's work is no longer in the workspace. `note` tells the next worker where it went."""

    def run(self, context: RoundContext, load: Callable[[], LoopConfig]) -> Ending:
        """Go through gates and rounds, in the workspace of `context`. `load` reads its loop again."""


class Delivery(NamedTuple):
    """Work that passed the gate, but has not reached the place that it is for. Later wakes retry it."""

    what: str
    to: str
    failure: str
    advice: str
    """`failure` and this make up the alert, if the retries are given up."""
    retry: Callable[[RoundContext], None]
    """Raises if it still cannot be done."""


@runtime_checkable
class WorkspaceProvider(Protocol):
    """An extension that decides where the work happens, and what becomes of it."""

    def around_run(self, context: RoundContext, rounds: Rounds) -> Ending: ...

    def trial(self, context: RoundContext) -> contextlib.AbstractContextManager[RoundContext]:
        """For `add`: such a workspace, which is then thrown away."""

    def differences(self, folder: StateDir, path: Path | None, state: Snapshot) -> dict[str, str]:
        """For `approve`: a diff for each file that workers changed since the baseline. `path` is the loop's file."""

    def after_undo(self, folder: StateDir, path: Path, run: str, workspace: str, steps: list["UndoStep"]) -> list[str]:
        """`undo` has reverted files. Returns sentences that say what else had to follow."""

    def undelivered(self, folder: StateDir) -> Delivery | None: ...
