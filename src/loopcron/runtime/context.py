"""What agents, checks and extensions are given of the run that they serve. Both values are immutable."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loopcron.errors import ToolError
from loopcron.events import Emit, Event, Notice, Scrubbed
from loopcron.loop import LoopConfig, Permissions
from loopcron.redact.redactor import Redactor
from loopcron.runtime import environment
from loopcron.runtime.caches import PackageCaches
from loopcron.sandbox import visible
from loopcron.sandbox.box import Box, Policy
from loopcron.sandbox.selection import Sandboxes
from loopcron.state.home import StateDir
from loopcron.util.paths import passes_through, under
from loopcron.util.stop import Stop
from loopcron.util.text import clip, encodable
from loopcron.workspace import scripts, walk
from loopcron.workspace.scan import WorkspaceScan

if TYPE_CHECKING:
    from loopcron.runtime.extension import Extension

_FIXED_WORDS = ("who", "by", "outcome", "cut_by")
"""Fields of events that hold one of a few fixed words, which a password may happen to equal."""


class Person(NamedTuple):
    """Whoever started the run by hand. A firing has nobody to ask."""

    confirm: Callable[[str], bool] | None = None
    """Asks a yes-or-no question."""
    ask: Callable[[str], str | None] | None = None
    """Asks an open question. None: no answer came."""


class RunContext(NamedTuple):
    """What is fixed for a run."""

    id: str
    """The run's number. Empty outside a run, as for a trial."""
    folder: StateDir
    environ: Mapping[str, str]
    due: datetime
    stop: Stop
    clock: Callable[[], float]
    person: Person
    trial: bool
    """Nothing is written in the loop's folder, so no lock is needed and no state is left."""
    sink: Emit
    redactor: Redactor
    """It knows the secrets that were found so far. `RoundContext.redact` looks through the workspace first."""
    sandboxes: Sandboxes
    cleanup: contextlib.ExitStack
    """Ends what lasts as long as the run."""
    require_host_lists: Callable[[], None]
    """Raises unless the sandbox here can enforce a list of hosts. Once that has worked, it is not tried again."""

    @classmethod
    def create(
        cls,
        folder: StateDir,
        environ: Mapping[str, str],
        due: datetime | None = None,
        *,
        id: str = "",
        stop: Stop | None = None,
        emit: Emit = lambda event: None,
        clock: Callable[[], float] = time.time,
        person: Person = Person(),  # noqa: B008 - immutable
        trial: bool = False,
    ) -> "RunContext":
        due = due or datetime.now().astimezone()
        redactor = Redactor(lambda name: emit(Scrubbed(name)))

        @cache
        def require_host_lists() -> None:
            from loopcron.network.box import require_sandbox

            require_sandbox(environ, run.sandbox_folder, run.stop)

        resources = redactor, Sandboxes(environ), contextlib.ExitStack(), require_host_lists
        run = cls(id, folder, environ, due, stop or Stop(), clock, person, trial, emit, *resources)
        return run

    @property
    def date(self) -> str:
        return self.due.date().isoformat()

    @property
    def sandbox_folder(self) -> Path:
        return self.folder / "sandbox"

    def context_for(self, loop: LoopConfig) -> "RoundContext":
        """For the loop as it now stands. Its workspace is scanned anew, when that is first needed."""
        self.redactor.learn_loop(loop, self.environ)

        @cache
        def scan() -> WorkspaceScan:
            found = WorkspaceScan(loop, self.folder.home)
            found.teach(self.redactor)
            return found

        return RoundContext(self, loop, scan, stage=loop.stages[0].name)


class RoundContext(NamedTuple):
    """What holds for one round, or one gate. The engine makes a new one for each."""

    run: RunContext
    loop: LoopConfig
    scan_once: Callable[[], WorkspaceScan]
    stage: str
    number: int = 0
    """0 before the attempt's first round."""
    notes: Sequence[str] = ()
    feedback: str = ""
    """Why the gate last failed."""
    frozen: Sequence[Path] = ()
    """What the worker may not change."""
    made: Sequence[str] = ()
    """Scripts that checks name but that are the worker's to write."""
    extensions: Sequence["Extension"] = ()
    work_likely: bool = False
    """A worker will probably start, so whatever would stop it should be found before a judge is paid."""
    require_ready: Callable[["RoundContext"], None] = lambda context: None
    for_setup: bool = False
    """Commands may read the files in which package managers keep their logins."""
    set_acting: Callable[[bool], None] = lambda acting: None
    """A worker that acts only through tools says when it starts and stops. What changes in between is the user's."""

    @property
    def scan(self) -> WorkspaceScan:
        return self.scan_once()

    def rescanned(self) -> "RoundContext":
        """For after commands have changed the workspace."""
        return self._replace(scan_once=self.run.context_for(self.loop).scan_once)

    def before_spending(self) -> None:
        """A judge calls this once it knows that it cannot replay its verdict."""
        self.require_ready(self)

    def redact(self, text: str, limit: int | None = None, *, report: bool = True) -> str:
        """Secrets go before the text is cut to `limit`, so that no cut leaves half of one."""
        clean = encodable(self._redactor()(text, report=report))
        return clip(clean, limit) if limit else clean

    def refuse_markers(self, text: str, unless_in: bytes = b"") -> None:
        """A model may copy what it was shown in place of a secret. In a file, that would break the code unseen."""
        for marker in self._redactor().markers_in(text):
            if marker.encode(errors="replace") not in unless_in:
                raise ToolError(
                    f"{marker} stands for a secret that you are not shown, and is not the real text. Leave it out: "
                    "edit only the parts around it."
                )

    def _redactor(self) -> Redactor:
        self.scan_once()  # which teaches it what the hidden files hold
        return self.run.redactor

    def emit(self, event: Event) -> None:
        redact = self.run.redactor
        fields = event._asdict().items()
        texts = {name: redact(value) for name, value in fields if isinstance(value, str) and name not in _FIXED_WORDS}
        lists = {name: [*map(redact, value)] for name, value in fields if isinstance(value, list)}
        self.run.sink(event._replace(**texts, **lists))  # type: ignore[arg-type]

    def env(self, *, as_user: bool = False) -> dict[str, str]:
        return {
            **environment.variables(self.loop, self.run.environ, as_user=as_user),
            "LOOPCRON_DATE": self.run.date,
            "LOOPCRON_DUE": self.run.due.isoformat(timespec="seconds"),
            "LOOPCRON_ROUND": str(self.number),
        }

    def box(self, permissions: Permissions, *, as_user: bool = False, probe: bool = True) -> Box | None:
        """None where `permissions` calls for a sandbox and none works here. Without `probe`, `run` may find that.

        If any list of hosts in the loop cannot be enforced, no box is given, so no agent starts and nothing is spent.
        """
        if not self.loop.lists_hosts:
            return self._box(permissions, as_user=as_user, probe=probe)
        from loopcron.network.box import ListingBox, require_confined

        require_confined(self.loop)
        self.run.require_host_lists()
        inner = self._box(permissions, as_user=as_user, probe=probe)
        return inner and ListingBox(inner, self.run.sandboxes, self.run.environ, lambda text: self.emit(Notice(text)))

    def _box(self, permissions: Permissions, *, as_user: bool, probe: bool) -> Box | None:
        run, loop = self.run, self.loop
        env = self.env(as_user=as_user)
        policy = Policy(loop.workspace, permissions != "read", env, run.sandbox_folder, trial=run.trial)
        if permissions == "bypass":
            return Box(policy, run.stop)
        git_folders = self.scan.git
        policy = policy._replace(
            readable=[*loop.readable, *self._needed()],
            writable=loop.writable,
            frozen=[Path(os.path.realpath(path)) for path in (*self.frozen, *git_folders)] if policy.keep else (),
            hidden=self.scan.hidden_from_setup if self.for_setup else self.scan.hidden,
            git=git_folders,
            caches=PackageCaches(run.environ),
        )
        return run.sandboxes.open(policy, run.stop, probe=probe)

    def _needed(self) -> list[Path]:
        """What the loop's commands need from outside the workspace: git's files, its scripts, installed packages."""
        loop = self.loop
        named = scripts.named_by(loop)
        top = walk.repository(loop.workspace)
        above = [folder for folder in loop.workspace.parents if top and folder.is_relative_to(top)]
        prefixes = [script.parent.parent for script in named if script.parent.name == "bin"]
        extras = [*filter(visible.is_environment, (*prefixes, *(folder / ".venv" for folder in above)))]
        extras += [folder / name for folder in above for name in ("node_modules", ".gitignore")]
        extras += environment.readable(loop, self.run.environ)
        # A path that a worker can write to may be a link by now, so only others may widen what is shown.
        theirs = under((loop.workspace, *loop.writable))
        extras = [path.resolve() for path in extras if not passes_through(str(path), theirs)]
        too_wide = {*loop.workspace.parents, Path(self.run.environ.get("HOME") or Path.home()).resolve()}
        extras = [path for path in extras if path not in too_wide]
        return [*(path.resolve() for path in (*self.scan.git, *named) if not theirs(path)), *extras]
