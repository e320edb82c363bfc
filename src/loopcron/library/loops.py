"""`Loop` and `Agent`. Their keywords are the loop file's keys, and the same reader checks them."""

import hashlib
import os
import re
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypedDict, Union, Unpack

from loopcron import config
from loopcron import loop as definitions
from loopcron.config import python
from loopcron.errors import LoopcronError
from loopcron.events import Emit, Exit, Verdict
from loopcron.library.running import Run
from loopcron.state import home
from loopcron.state.home import StateDir
from loopcron.util.gc_tuning import uncollected
from loopcron.util.pycode import Code
from loopcron.util.stop import Stop
from loopcron.util.text import naming
from loopcron.util.times import parse_duration

if TYPE_CHECKING:
    from loopcron.library.checks import Predicate
    from loopcron.library.tools import Tool
    from loopcron.runtime.callbacks import Round

Prompt = str | Mapping[str, str] | Callable[["Round"], str | Awaitable[str]]
StrPath = str | os.PathLike[str]


class Worker(Protocol):
    def work(self, prompt: str, round: "Round", /) -> str | Awaitable[str]:
        """Change `round.workspace`, and return the handoff note."""


class Judge(Protocol):
    def judge(self, prompt: str, round: "Round", /) -> Verdict | Awaitable[Verdict]: ...


Member = Union[Prompt, "Agent", Worker, Judge, Mapping[str, Any]]


# `make docs` writes from here, out of config/keys.py
class AgentKeys(TypedDict, total=False):
    prompt: Prompt
    agent: "str | Worker | Judge"
    command: str | Sequence[str]
    permissions: Literal["read", "auto", "bypass"]
    network: bool | Sequence[str]
    model: str
    base_url: str
    api_key_env: str
    price: Mapping[str, float]
    effort: str
    web: bool | Mapping[str, Sequence[str]]
    name: str
    vendor: str
    consent: bool
    ask: bool
    tools: "Sequence[Tool | Callable[..., object]]"


class LimitKeys(TypedDict, total=False):
    rounds: int
    usd: float
    timeout: str
    steps: int
    usd_per_day: float
    tokens: int
    time: str


class LoopKeys(TypedDict, total=False):
    protect: Sequence[str]
    may_change: Sequence[str]
    redact: Sequence[str]
    env: Sequence[str]
    workspace: StrPath
    readable: Sequence[StrPath]
    writable: Sequence[StrPath]
    on_impossible: Literal["stop", "pause"]
    setup: Sequence[Mapping[str, Any]]
    checks: "Sequence[str | Sequence[str] | Mapping[str, Any] | Predicate]"
    execute: Member
    verify: bool | Member | Sequence[Member]
    agree: Literal["all", "majority"]
    reviewers: Sequence[Member]
    revisions: int
    stages: Sequence[Mapping[str, Any]]
    limits: LimitKeys
    notify: Mapping[str, Any]
    modal: Mapping[str, Sequence[str]]
    context: Sequence[StrPath | Mapping[str, Any]]
    mcp: Mapping[str, Mapping[str, Any]]
    git: Mapping[str, Any]
    knowledge: StrPath | Mapping[str, StrPath]


# `make docs` writes to here


class Agent:
    """A worker or judge for a `Loop`, or by itself one ungraded pass."""

    def __init__(self, **keys: Unpack[AgentKeys]) -> None:
        self.keys = keys

    def run(
        self,
        task: str,
        *,
        until: "Predicate | None" = None,
        workspace: StrPath = ".",
        limits: LimitKeys | None = None,
        name: str | None = None,
    ) -> Run:
        """One round, with the sandbox, caps and undo of any other, but no judge: `met` only says that it ran.

        `until` is asked after each step, and ends the pass when it is true. The agent's last words are `Run.note`.
        """

        def the_agent_has_had_its_turn(round: "Round") -> bool:
            return round.number > 0

        return Loop(
            task,
            name=name or _name("agent", "", workspace),
            workspace=workspace,
            execute={**self.keys, "until": until},
            verify=False,
            may_change=["**"],
            checks=[the_agent_has_had_its_turn],
            limits={**(limits or {}), "rounds": 1},
        ).run(fresh=True)


class Loop:
    """A goal, who works on it, how it is checked, and its limits. A mistake raises LoopcronError, naming its key."""

    def __init__(self, goal: str | Mapping[str, str], *, name: str | None = None, **keys: Unpack[LoopKeys]) -> None:
        """Its state is kept under `name` and the current folder. Without a name, goal and workspace give it one."""
        if name is not None and not re.fullmatch(r"\w[\w -]{0,63}", name):
            raise LoopcronError(f'A loop cannot be named "{name}". Use letters, digits, spaces, - and _.')
        self.settings: dict[str, Any] | None = _plain({"goal": goal, **keys})
        name = name or _name("goal", goal, keys.get("workspace") or ".")
        self.path = python.RUNNING.get() or Path.cwd() / f"{name}.loop"
        self._program = () if python.RUNNING.get() else _calling_files()
        self._define()

    @classmethod
    def load(cls, path: StrPath = "loop.toml") -> Self:
        """Any file that `loopcron run` takes. It shares its state and its lock with the command line."""
        loop = cls.__new__(cls)
        loop.settings = None
        loop.path = definitions.locate(path)
        loop._define()
        return loop

    def run(
        self,
        *,
        fresh: bool = False,
        rejudge: bool = False,
        max_rounds: int | None = None,
        deadline: str | None = None,
        environ: Mapping[str, str] | None = None,
        ask: Callable[[str], bool] | None = None,
    ) -> Run:
        """Start a run, and return at once. Raises LoopBusy if another run has this loop.

        `environ` stands in for the process's variables. `ask` answers any question about consent.
        """
        with uncollected():
            from loopcron.engine.rounds import RunOptions
            from loopcron.engine.runner import run_file

        if python.RUNNING.get():
            raise LoopcronError(
                f'{self.path} runs its loop as it is read. Put that under `if __name__ == "__main__":`.'
            )
        state = self._home
        variables = dict(os.environ if environ is None else environ)
        options = RunOptions(max_rounds, fresh, rejudge, ask=ask)

        def begin(stop: Stop, emit: Emit, owned: Callable[[], None]) -> Exit:
            exit = run_file(
                self.path, state, variables, stop=stop, emit=emit, options=options, load=self._define, owned=owned
            )
            return exit.reworded(self._advising)

        return Run(begin, parse_duration(deadline) if deadline else None)

    def status(self) -> dict[str, Any]:
        """What `loopcron status --json` prints."""
        from loopcron.state.status import status_of

        return status_of(self._folder, time.time())

    def approve(self, note: str = "") -> None:
        """Answer the question that the last run ended `waiting` with."""
        self._answer(True, note)

    def reject(self, why: str) -> None:
        self._answer(False, why)

    def add(
        self,
        schedule: str,
        *,
        until: Literal["settled", "forever"],
        backend: str | None = None,
        tz: str | None = None,
        max_runs: int | None = None,
        expires: str | None = None,
        catch_up: str | None = None,
        replace: bool = False,
        ask: Callable[[str], bool] | None = None,
    ) -> dict[str, Any]:
        """As `loopcron add`. Returns the entry as `entries` lists it, with any `warnings`."""
        from loopcron.library import scheduling

        if not self.path.is_file():
            raise LoopcronError(
                "A scheduler can only run a loop that is in a file. Put it in a loop.py, and load that."
            )
        if until not in ("settled", "forever") or (max_runs is not None and max_runs < 1):
            raise LoopcronError('`until` is "settled" or "forever", and `max_runs` is 1 or more.')
        from loopcron.scheduler.adding import AddOptions

        options = AddOptions(schedule, until, backend, tz, max_runs, expires, catch_up, replace)
        return scheduling.add(self._define(), options, ask)

    @property
    def _home(self) -> Path:
        return home.default()

    @property
    def _folder(self) -> StateDir:
        return StateDir.of(self._home, self.path)

    def _define(self) -> definitions.LoopConfig:
        if self.settings is None:
            return config.load(self.path)
        loop = config.build(self.settings, self.path)
        writable = (loop.workspace, *loop.writable)
        within_reach = [path for path in self._program if any(map(path.is_relative_to, writable))]
        return loop._replace(defining_files=(*loop.defining_files, *within_reach))

    def _advising(self, text: str) -> str:
        """Name this loop in the commands that a message suggests, or they would act on the nearest loop.toml."""
        if not self.path.is_file():
            text = text.replace("`loopcron run --fresh`", "`run(fresh=True)`").replace("`loopcron run`", "`run()`")
        return naming(text, str(self.path))

    def _answer(self, approved: bool, note: str) -> None:
        from loopcron.engine import approval

        with approval.asked(self._folder) as asked:
            if asked.changed:  # moving the bar takes a person who has seen the change
                raise LoopcronError(
                    self._advising("Protected files changed. Run `loopcron approve`, or `loopcron undo`.")
                )
            if not asked.question:
                raise LoopcronError(f"{self.path} is not waiting for an answer.")
            asked.answer(approved=approved, note=note)


def _name(kind: str, goal: object, workspace: object) -> str:
    """One goal in several workspaces is several loops, each with a lock and an allowance of its own."""
    subject = ascii((goal, os.path.realpath(os.path.expanduser(str(workspace)))))
    return f"{kind}-{hashlib.sha256(subject.encode()).hexdigest()[:8]}"


def _calling_files() -> tuple[Path, ...]:
    """The program that builds a loop is that loop's file, so no worker may change it."""
    names = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)]
    names.append(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    return tuple(sorted({Path(name).resolve() for name in names if os.path.isfile(name)}))


def _plain(value: Any, key: str = "") -> Any:
    """A keyword's value as TOML would give it, with a `Code` for each Python object. None counts as absent."""
    if isinstance(value, Agent):
        value = value.keys
    elif key in ("execute", "verify", "reviewers") and (hasattr(value, "work") or hasattr(value, "judge")):
        value = {"agent": value}
    if isinstance(value, Mapping):
        return {name: _plain(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key == "tools" and not isinstance(value, str):
        from loopcron.library.tools import Tool

        return Code.of(value if isinstance(value, Tool) else Tool(value))
    takes_code = key in ("checks", "run", "prompt", "judge", "execute", "verify", "reviewers", "until")
    if (takes_code and callable(value)) or (key == "agent" and not isinstance(value, str)):
        return Code.of(value)
    return value
