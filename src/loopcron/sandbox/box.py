"""What a sandbox allows, and the base classes of all sandboxes. A box runs a gate's checks or an agent's commands."""

import contextlib
import io
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from loopcron.loop import Command, NetworkPolicy
from loopcron.sandbox import process, visible
from loopcron.sandbox.process import ProcessResult
from loopcron.util import tree
from loopcron.util.paths import is_plain_file, is_real
from loopcron.util.stop import Stop
from loopcron.util.text import one_line

_LONG_AGO = 1_000_000_000


class Caches(Protocol):
    """Package caches within the loop's cache, which start with what the user's own hold."""

    def attach(self, box: "Confined", home: Path, *, masks: bool) -> "Policy":
        """The box's policy, with what tools need to find them. It is asked before the first command."""

    def fill(self, cache: Path) -> None: ...


class Policy(NamedTuple):
    """What a sandbox is to allow. Paths are real paths, and those that do not exist are skipped."""

    workspace: Path
    keep: bool
    """Writes to the workspace and to `writable` last. Otherwise they go when the box closes."""
    env: Mapping[str, str]
    store: Path
    """A private folder of the loop's, for what a sandbox keeps between runs."""
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    frozen: Sequence[Path] = ()
    """Read-only, although they lie within what is writable."""
    hidden: Sequence[Path] = ()
    git: Sequence[Path] = ()
    """Each .git, and the folders that they point to."""
    trial: bool = False
    """Leave nothing in `store`."""
    caches: Caches | None = None

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def cache(self) -> Path:
        return self.store / "cache"

    @property
    def changeable(self) -> list[Path]:
        return [path for path in (self.workspace, *self.writable) if path.exists()]


class BoxView(NamedTuple):
    """How loopcron reaches what a command writes."""

    shared: Path
    """A scratch folder that the command can read and write."""
    shared_inside: Path
    """The command's name for that folder."""
    written: Sequence[Path]
    """The folders in which its other writes land, while the box is open."""


class Watcher(Protocol):
    """Follows one command."""

    def variables(self, view: BoxView, env: Mapping[str, str]) -> Mapping[str, str]:
        """What to add to `env`. It is asked again if the first kind of sandbox does not start."""

    def on_line(self, line: bytes) -> None:
        """Gets all of the output, however long, on another thread."""


class Unavailable(Exception):
    """This kind of sandbox does not work here. The message says why."""


class Box:
    """Confines nothing. Subclasses do, and raise Unavailable rather than run a command unconfined."""

    confined = False

    def __init__(self, policy: Policy, stop: Stop) -> None:
        self.policy = policy
        self.stop = stop
        self._scratch: Path | None = None
        self.cleanup = contextlib.ExitStack()

    def run(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None = None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        policy = self.policy
        argv = self.argv(command)
        env = dict(policy.env)
        if watcher:
            shared = self.scratch("tmp")
            env |= watcher.variables(BoxView(shared, shared, policy.changeable), env)
        return self._execute(argv, policy.workspace, env, timeout, stdin, watcher)

    def _execute(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        timeout: float,
        stdin: bytes | None,
        watcher: Watcher | None,
        *,
        contained: bool = False,
    ) -> ProcessResult:
        run = partial(process.run, argv, cwd=cwd, env=env, timeout=timeout, stop=self.stop, stdin=stdin)
        if watcher is None:
            return run(contained=contained)
        kept = process.HeadAndTail()

        def on_line(line: bytes) -> None:
            kept.drain(io.BytesIO(line))
            watcher.on_line(line.removeprefix(b"\x01"))  # the mark of Confined.LAUNCH

        return run(contained=contained, on_line=on_line)._replace(out=kept.text())

    def argv(self, command: Command) -> list[str]:
        if not isinstance(command, str):
            return list(command)
        if sys.platform != "win32":
            return ["/bin/sh", "-c", command]
        # Git for Windows puts only its `cmd` folder on PATH, and has its shell in `bin` beside that.
        folders = [Path(name) for name in self.policy.env.get("PATH", "").split(os.pathsep) if os.path.isabs(name)]
        folders += [folder.parent / "bin" for folder in folders if (folder / "git.exe").is_file()]
        if shells := [folder / "sh.exe" for folder in folders if (folder / "sh.exe").is_file()]:
            return [str(shells[0]), "-c", command]
        return ["cmd", "/c", re.sub(r"\$(\{)?(LOOPCRON_\w+)(?(1)\})", r"%\2%", command)]

    def scratch(self, name: str) -> Path:
        """A folder that lasts as long as the box."""
        if self._scratch is None:
            self._scratch = Path(tempfile.mkdtemp(prefix=_scratch_prefix(self.policy.store))).resolve()
            self.cleanup.callback(remove_tree, self._scratch)
        (self._scratch / name).mkdir(exist_ok=True)
        return self._scratch / name

    def close(self) -> None:
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Confined(Box):
    confined = True
    mounts = False
    """Its own home folder is mounted over the user's."""
    LAUNCH = ("/bin/sh", "-c", 'printf "\\001" && exec "$@"', "sh")
    """Prints a mark to show that the sandbox started. If we died during set-up, printing it ends the command."""

    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        self._checkout = None
        if policy.git:
            from loopcron.sandbox.git_index import partly_visible

            self._checkout = partly_visible(policy.workspace, policy.git, policy.hidden)
        self._begun = False
        self._cache_bounded = False
        self._index: Path | None = None
        """What commands are shown in place of git's own index."""

    def run(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None = None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        caches = self.policy.caches
        if caches and not self._begun:
            home = self.policy.home if self.mounts else self.scratch("home")
            self.policy = caches.attach(self, home, masks=self.mounts)
            caches.fill(self.policy.cache)
        if self._checkout and not self._begun:
            draft = self.scratch("tmp") / "loopcron-index"
            marked = self._confine(self._checkout.marking_command(draft.name), 60, network=False, stdin=None)
            if marked.code == 0 and is_plain_file(draft) and is_real(self._git_folder):
                self._index = self._git_folder / "index"
                before = self._git_folder.stat()
                self._index.unlink(missing_ok=True)
                shutil.move(draft, self._index)
                os.utime(self._git_folder, ns=(before.st_atime_ns, before.st_mtime_ns))  # it may be a copy's .git
        self._begun = True
        if network and self.policy.keep and not self.policy.trial and not self._cache_bounded:
            from loopcron.sandbox import space

            self._cache_bounded = True
            space.bound_cache(self.policy.cache)  # only now, since what it held can be downloaded again
            if caches and not tree.listing(self.policy.cache):
                caches.fill(self.policy.cache)
        return self._confine(command, timeout, network=network, stdin=stdin, watcher=watcher)

    def _confine(
        self,
        command: Command,
        timeout: float,
        *,
        network: NetworkPolicy,
        stdin: bytes | None,
        watcher: Watcher | None = None,
    ) -> ProcessResult:
        raise NotImplementedError

    @property
    def _git_folder(self) -> Path:
        """Where that index is kept."""
        return self.scratch("git")

    def _variables(self, *, network: NetworkPolicy) -> dict[str, str]:
        """uv rebuilds a project whose files it finds copied or touched, and offline that could only fail."""
        installed = not network and (self.policy.workspace / ".venv").is_dir()
        return {"UV_NO_SYNC": "1", **self.policy.env} if installed else dict(self.policy.env)

    def _copy_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """In a copy every file has a new inode and change time. git would read them all, or call them changed."""
        if not self.policy.git:
            return {}
        count = env.get("GIT_CONFIG_COUNT", "")
        first = int(count) if count.isdecimal() else 0
        added = {"GIT_CONFIG_COUNT": str(first + 2)}
        for number, (key, value) in enumerate((("core.checkStat", "minimal"), ("core.trustctime", "false")), first):
            added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return added

    def trusted(self, name: str) -> str | None:
        return visible.trusted_program(name, self.policy.env.get("PATH", ""), *self.policy.changeable)

    def require(self, program: str, package: str) -> str:
        if path := self.trusted(program):
            return path
        raise Unavailable(f"{package} is not installed")

    @staticmethod
    def launched(result: ProcessResult) -> ProcessResult:
        """Raise unless the sandbox got as far as LAUNCH."""
        warnings, mark, out = result.out.partition("\x01")
        if result.code is not None and not mark:
            raise Unavailable(one_line(result.err or warnings, 300) or f"it ended with status {result.code}")
        return result._replace(out=out)


def make_mask(path: Path, *, folder: bool) -> None:
    """What is shown in place of a hidden path: empty, with a fixed time.

    /dev/null would be an error to `grep -r`, which `!` turns into a pass.
    """
    if folder:
        path.mkdir()
    else:
        path.touch()
    os.utime(path, (_LONG_AGO, _LONG_AGO))


def _scratch_prefix(store: Path) -> str:
    return f"loopcron-{store.parent.name}-"


def remove_stale_scratch(store: Path) -> None:
    """Remove the scratch folders that a crashed run of this loop left."""
    for left in Path(tempfile.gettempdir()).glob(_scratch_prefix(store) + "*"):
        if not left.is_symlink() and left.stat().st_uid == store.parent.stat().st_uid:
            remove_tree(left)


def remove_tree(folder: Path) -> None:
    """Also where a command, or overlayfs, left folders that even their owner may not enter."""
    with contextlib.suppress(FileNotFoundError):
        os.chmod(folder, stat.S_IRWXU)
    for parent, folders, _ in os.walk(folder):
        for name in folders:
            if not os.path.islink(path := os.path.join(parent, name)):
                os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
