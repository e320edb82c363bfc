"""What agents and checks are given of the run that they serve."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from loopcron.errors import ToolError
from loopcron.events import Emit, Event, Scrubbed
from loopcron.loop import LoopConfig, Permissions, Server
from loopcron.redact import inline
from loopcron.redact.redactor import MODEL_KEYS, Redactor
from loopcron.sandbox import visible
from loopcron.sandbox.box import Box, Policy
from loopcron.sandbox.choice import Sandboxes
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron.util.text import clip, encodable
from loopcron.workspace import scripts, walk
from loopcron.workspace.scan import WorkspaceScan

_WORDS = ("who", "by", "outcome")
"""Fields of events that hold one of a few fixed words, which a password may happen to equal."""


class Context:
    def __init__(
        self,
        loop: LoopConfig,
        folder: StateDir,
        environ: Mapping[str, str],
        due: datetime,
        *,
        stop: Stop,
        emit: Emit = lambda event: None,
        clock: Callable[[], float] = time.time,
        trial: bool = False,
    ) -> None:
        """A `trial` writes nothing in the loop's folder, so it needs no lock and leaves no state."""
        self.folder, self.environ, self.due, self.stop, self.clock = folder, environ, due, stop, clock
        self._emit = emit
        self._redactor = Redactor(lambda name: emit(Scrubbed(name)))
        self._sandboxes = Sandboxes(environ)
        self._trial = trial
        self.round = 0
        self.frozen: Sequence[Path] = ()
        """What the worker may not change in this round."""
        self.made: Sequence[str] = ()
        """Scripts that checks name but that are the worker's to write."""
        self.before_spending: Callable[[], None] = lambda: None
        """A judge calls this once it knows that it cannot replay its verdict."""
        self.stage, self.feedback = loop.stages[0].name, ""
        self.notes: Sequence[str] = ()
        self.ask: Callable[[str], bool] | None = None
        """Puts a yes-or-no question to the person who started the run, if there is one."""
        self.listen: Callable[[str], str | None] | None = None
        """Puts an open question to that person. None: no answer came."""
        self.work_ahead = False
        """A worker is likely to start, so whatever would stop it is to be found before a judge is paid."""
        self.connections: dict[Server, Any] = {}
        self.cleanup = contextlib.ExitStack()
        """Ends what lasts as long as the run."""
        self.adopt(loop)

    @property
    def date(self) -> str:
        return self.due.date().isoformat()

    def adopt(self, loop: LoopConfig) -> None:
        """Take the loop as it now stands, and look at the workspace anew."""
        self.loop = loop
        self.__dict__.pop("survey", None)
        self._redactor.learn_variables(self.environ, (*loop.env, *self._keys(), *self._for_servers()))
        self._redactor.learn_values(inline.of(loop))
        sent = (name for server in loop.servers if server.url for name in server.variables)
        for name in (*self._for_alerts(), *(name for name in sent if name not in visible.PASSED)):
            self._redactor.learn_address(name, self.environ.get(name, ""))
        for address in loop.notify.addresses:
            if "://" in address:
                self._redactor.learn_address("notify", address)

    @cached_property
    def scan(self) -> WorkspaceScan:
        scan = WorkspaceScan(self.loop, self.folder.home)
        scan.teach(self._redactor)
        return scan

    def redact(self, text: str, limit: int | None = None, *, report: bool = True) -> str:
        """Secrets go before the text is cut to `limit`, so that no cut leaves half of one."""
        self.scan  # noqa: B018 - taking it teaches the scrubber what the hidden files hold
        clean = encodable(self._redactor(text, report=report))
        return clip(clean, limit) if limit else clean

    def redact_known(self, text: str) -> str:
        """Like `scrub`, but for the secrets known so far, so it cannot fail."""
        return self._redactor(text)

    def refuse_markers(self, text: str, unless_in: bytes = b"") -> None:
        """A model may copy what it was shown in place of a secret. In a file, that would break the code unseen."""
        self.scan  # noqa: B018
        for marker in self._redactor.markers_in(text):
            if marker.encode(errors="replace") not in unless_in:
                raise ToolError(
                    f"{marker} stands for a secret that you are not shown, and is not the real text. Leave it out: "
                    "edit only the parts around it."
                )

    def emit(self, event: Event) -> None:
        fields = event._asdict().items()
        texts = {
            name: self.redact_known(value) for name, value in fields if isinstance(value, str) and name not in _WORDS
        }
        lists = {name: [*map(self.redact_known, value)] for name, value in fields if isinstance(value, list)}
        self._emit(event._replace(**texts, **lists))  # type: ignore[arg-type]

    def env(self, *, as_user: bool = False) -> dict[str, str]:
        """The user's own programs get the user's variables. A model's code gets only those that the loop names."""
        withheld = (*self._keys(), *self._for_alerts(), *self._for_servers())
        keys = {name.upper() for name in withheld}  # Windows ignores the case of names
        passed = [name for name in self.environ if name.upper() not in keys] if as_user else visible.PASSED
        return {
            **{name: self.environ[name] for name in (*passed, *self.loop.env) if name in self.environ},
            "LOOPCRON_DATE": self.date,
            "LOOPCRON_DUE": self.due.isoformat(timespec="seconds"),
            "LOOPCRON_ROUND": str(self.round),
        }

    def box(self, permissions: Permissions, *, as_user: bool = False, probe: bool = True) -> Box | None:
        """None where `permissions` calls for a sandbox and none works here. Without `probe`, `run` may find that."""
        loop = self.loop
        policy = Policy(loop.workspace, permissions != "read", self.env(as_user=as_user), self.store, trial=self._trial)
        if permissions == "bypass":
            return Box(policy, self.stop)
        git = self.scan.git
        policy = policy._replace(
            readable=[*loop.readable, *self._needed()],
            writable=loop.writable,
            frozen=[Path(os.path.realpath(path)) for path in (*self.frozen, *git)] if policy.keep else (),
            hidden=self.scan.hidden,
            git=git,
        )
        return self._sandboxes.open(policy, self.stop, probe=probe)

    def _needed(self) -> list[Path]:
        """What the loop's commands need from outside the workspace: git's files, its scripts, installed packages."""
        loop, named = self.loop, scripts.named_by(self.loop)
        top = walk.repository(loop.workspace)
        above = [folder for folder in loop.workspace.parents if top and folder.is_relative_to(top)]
        prefixes = [script.parent.parent for script in named if script.parent.name == "bin"]
        extras = [*filter(visible.is_environment, (*prefixes, *(folder / ".venv" for folder in above)))]
        extras += [folder / name for folder in above for name in ("node_modules", ".gitignore")]
        # A path that a worker can write to may be a link by now, so only others may widen what is shown.
        theirs = visible.under((loop.workspace, *loop.writable))
        extras = [path.resolve() for path in extras if not visible.passes_through(str(path), theirs)]
        too_wide = {*loop.workspace.parents, Path(self.environ.get("HOME") or Path.home()).resolve()}
        extras = [path for path in extras if path not in too_wide]
        return [*(path.resolve() for path in (*self.scan.git, *named) if not theirs(path)), *extras]

    @property
    def store(self) -> Path:
        return self.folder / "sandbox"

    def no_sandbox(self) -> str:
        return self._sandboxes.explain()

    def _for_alerts(self) -> list[str]:
        return [name for name in self.loop.notify.variables if name not in visible.PASSED]

    def _for_servers(self) -> list[str]:
        return [name for name in self.loop.server_variables if name not in visible.PASSED]

    def _keys(self) -> list[str]:
        return [*MODEL_KEYS, *(role.api_key_env for role in self.loop.roles if role.api_key_env)]
