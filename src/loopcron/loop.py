"""A loop: a goal, who works on it, how it is checked, and its limits."""

import hashlib
import os
import re
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.util.pycode import Code

Permissions = Literal["read", "auto", "bypass"]
Command = str | tuple[str, ...]
"""A shell line or an argument list."""
NetworkPolicy = bool | tuple[str, ...]
"""What a command may reach: everything, nothing, or a list of hosts, which is never empty.

Only a box from `RoundContext.box` may be given a list. Any other would take it for everything.
"""

WORKER_MODEL = "claude-sonnet-5-6"
JUDGE_MODEL = "claude-haiku-5-5"
CODEX_MODELS = {WORKER_MODEL: "gpt-6.2-sol", JUDGE_MODEL: "gpt-6-luna"}
"""What Codex uses in place of each."""
PROVIDERS = {"anthropic": "providers.anthropic:Anthropic"}
"""The APIs that the built-in agent can call. Each class, under loopcron.agents, is a `Provider`."""
CLIS = {"claude": "clis.claude:Claude", "codex": "clis.codex:Codex"}
"""Vendors' programs. Each class, under loopcron.agents, is a `Cli`."""
VARIABLE = r"\$(?:([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})"
LOOPBACK = r"(?i)\w+://(?:[^/@]*@)?(?:localhost|127(?:\.\d+){3}|\[::1\])(?![^:/?])"
"""The start of an address on this machine."""


def shown(command: Command) -> str:
    if isinstance(command, Code):
        return command.name
    return command if isinstance(command, str) else shlex.join(command)


def either(first: NetworkPolicy, second: NetworkPolicy) -> NetworkPolicy:
    """All that one or the other allows."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return tuple(dict.fromkeys((*first, *second)))
    return True if first is True or second is True else first or second


class Price(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float


class Web(NamedTuple):
    """Domains for search and fetch."""

    allow: tuple[str, ...] = ()
    block: tuple[str, ...] = ()


class Role(NamedTuple):
    """A worker or a judge."""

    prompt: str = ""
    agent: str = "anthropic"
    command: Command = ()
    model: str = WORKER_MODEL
    permissions: Permissions = "auto"
    network: NetworkPolicy = False
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    effort: str | None = None
    web: Web | None = None
    name: str = ""
    vendor: str | None = None
    """Whose servers see its prompts, where loopcron cannot tell."""
    consent: bool = False
    sends: str | None = None
    """What it is sent, if it needs a consent of its own whoever its vendor is."""
    variables: tuple[str, ...] = ()
    """Those that its program may need. An entry keeps the ones that are set."""
    ask: bool = False
    """The worker may stop to ask a person."""
    custom: Code | None = None
    tools: tuple[Code, ...] = ()
    until: Code | None = None
    mcp: bool = False
    """A worker that may call an MCP server."""

    @property
    def as_user(self) -> bool:
        """It is the user's own program, run as the user would run it."""
        return self.agent in ("command", "custom") and self.permissions == "bypass"

    @property
    def acts_on_world(self) -> bool:
        """`web` does not count: reading again what anyone may read does no harm."""
        return bool(self.network) or self.mcp or (self.permissions == "bypass" and not self.as_user)


class Check(NamedTuple):
    run: Command
    network: NetworkPolicy = False
    sandbox: bool | None = None
    """None: sandboxed, unless the worker itself runs as the user."""
    timeout: float | None = None
    expect: Literal["zero", "nonzero", "any"] = "zero"
    contains: str | None = None
    """Text that its output must hold."""


def described(check: Check) -> str:
    wanted = ["must fail"] * (check.expect == "nonzero") + [f'must print "{check.contains}"'] * bool(check.contains)
    return shown(check.run) + (f" ({' and '.join(wanted)})" if wanted else "")


class Stage(NamedTuple):
    worker: Role
    judges: tuple[Role, ...] = ()
    checks: tuple[Check, ...] = ()
    name: str = "main"
    goal: str = ""
    """What this stage is to achieve. Empty: the loop's goal."""
    agree: Literal["all", "majority"] = "all"
    rubrics: tuple[Role, ...] = ()
    """Judges that no majority can outvote."""
    reviewers: tuple[Role, ...] = ()
    questions: tuple[str, ...] = ()
    """What a person must approve."""
    revisions: int | None = None
    """Rounds allowed after the first."""

    @property
    def roles(self) -> tuple[Role, ...]:
        return (self.worker, *self.rubrics, *self.judges, *self.reviewers)

    def sandboxed(self, check: Check) -> bool:
        return not self.worker.as_user if check.sandbox is None else check.sandbox

    def network_of(self, check: Check) -> NetworkPolicy:
        """A check also has the worker's. Outside a sandbox it has every host anyway, so no list is passed on."""
        inherited = self.worker.network if self.sandboxed(check) else bool(self.worker.network)
        return either(check.network, inherited)


class Limits(NamedTuple):
    rounds: int = 3
    usd: float = 1.0
    timeout: float = 300.0
    steps: int = 200
    usd_per_day: float = 5.0
    tokens: int | None = None
    time: float | None = None
    """Seconds for a whole attempt."""


class Image(NamedTuple):
    """Packages to install where a loop runs in a container."""

    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()


class Notify(NamedTuple):
    urls: tuple[str, ...] = ()
    deliver: str | None = None
    ping: str | None = None

    @property
    def addresses(self) -> tuple[str, ...]:
        return (*self.urls, self.ping) if self.ping else self.urls

    @property
    def variables(self) -> list[str]:
        return [bare or braced for address in self.addresses for bare, braced in re.findall(VARIABLE, address)]


class Source(NamedTuple):
    """A file or glob, relative to the workspace if within it, or else a command, whose text goes into prompts."""

    file: str | None = None
    run: Command = ()
    network: NetworkPolicy = False
    sandbox: bool | None = None
    timeout: float | None = None
    verify: bool = False
    """Judges see it too."""


class Server(NamedTuple):
    """An MCP server: a command, or else an address."""

    name: str
    command: Command = ()
    url: str | None = None
    env: tuple[str, ...] = ()
    headers: tuple[tuple[str, str], ...] = ()
    timeout: float = 120.0
    execute: tuple[str, ...] = ("*",)
    verify: tuple[str, ...] = ()
    """With `execute`, the tools that each role may call."""

    def allowed(self, who: str) -> tuple[str, ...]:
        return self.execute if who == "worker" else self.verify

    @property
    def variables(self) -> list[str]:
        texts = (self.url or "", *(value for _, value in self.headers))
        return [*self.env, *(bare or braced for text in texts for bare, braced in re.findall(VARIABLE, text))]


class Git(NamedTuple):
    branch: str
    base: str | None = None
    remote: str | None = "origin"
    setup: tuple[Check, ...] = ()
    push: bool = False
    pr: bool = False


class Knowledge(NamedTuple):
    """A knowledge base, and what it says of this loop's domain."""

    folder: Path
    log: Path
    domain: str
    charter_file: Path
    charter: str
    backlog: str
    links: tuple[str, ...]
    """The records that the charter's file names."""


class LoopConfig(NamedTuple):
    path: Path
    """The loop's identity: its state is kept under this path's id."""
    goal: str
    stages: tuple[Stage, ...]
    workspace: Path
    limits: Limits = Limits()
    protect: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    on_impossible: Literal["stop", "pause"] = "stop"
    defining_files: tuple[Path, ...] = ()
    """Those besides `path`: its prompt files, and the program that built it."""
    granted: tuple[Path, ...] = ()
    """`readable` and `writable` as written, with their links unresolved."""
    notify: Notify = Notify()
    context: tuple[Source, ...] = ()
    servers: tuple[Server, ...] = ()
    git: Git | None = None
    knowledge: Knowledge | None = None
    modal: Image = Image()
    strategy: Code | None = None
    """Makes each run's `Conduct`, for a format that has rules of its own."""
    records: tuple[Path, ...] = ()
    """Files in the workspace where runs keep account. They are no part of the work, to undo or to approve."""
    warnings: tuple[str, ...] = ()
    """What its file asks for that will not be done."""
    may_change: tuple[str, ...] = ()
    """Tests and settings that are the worker's job, so that a pass may depend on changing them."""
    setup: tuple[Check, ...] = ()
    """With `git`, these are among its own."""

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(role for stage in self.stages for role in stage.roles)

    @property
    def all_setup(self) -> tuple[Check, ...]:
        return (*self.setup, *(self.git.setup if self.git else ()))

    @property
    def _networks(self) -> list[NetworkPolicy]:
        checks = (check for stage in self.stages for check in stage.checks)
        users: list[Role | Check | Source] = [*self.roles, *checks, *self.context, *self.all_setup]
        return [each.network for each in users]

    @property
    def uses_network(self) -> bool:
        """Whether any of its commands may."""
        return any(self._networks) or any(role.permissions == "bypass" for role in self.roles)

    @property
    def lists_hosts(self) -> bool:
        return any(isinstance(network, tuple) for network in self._networks)

    def servers_for(self, who: str) -> list[Server]:
        return [server for server in self.servers if server.allowed(who)]

    @property
    def server_variables(self) -> list[str]:
        return [name for server in self.servers for name in server.variables]

    @property
    def shared(self) -> tuple[Path, ...]:
        """Where loopcron writes for this loop and for others. What changes there is not a round's work."""
        return (self.knowledge.folder, self.knowledge.log) if self.knowledge else ()

    @property
    def shared_names(self) -> frozenset[str]:
        inside = (path for path in self.shared if path.is_relative_to(self.workspace))
        return frozenset(path.relative_to(self.workspace).as_posix() for path in inside)

    @property
    def definition_hash(self) -> str:
        """A hash of the goal, charter, prompts and checks. When it changes, a new attempt starts."""
        stages = [
            (s.goal, s.questions, [role.prompt for role in s.roles], [(c.run, c.expect, c.contains) for c in s.checks])
            for s in self.stages
        ]
        goal = self.goal + (self.knowledge.charter if self.knowledge else "")
        return hashlib.sha256(ascii((goal, stages)).encode()).hexdigest()[:16]


def locate(name: str | os.PathLike[str] | None = None) -> Path:
    """The path by which a loop is known. A folder stands for its loop.toml."""
    path = Path(os.path.expanduser(name or "."))
    if path.is_dir():
        path /= "loop.toml"
    return path.parent.resolve() / path.name


def name_of(path: Path) -> str:
    return path.parent.name if path.stem.lower() in ("loop", "loop.resolved") else path.stem
