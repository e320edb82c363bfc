"""Where a CLI is, what it is given of the environment, and who pays for its calls."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from loopcron.agents import load
from loopcron.agents.clis.cli import Cli, Login
from loopcron.errors import Blocked
from loopcron.loop import CLIS, LoopConfig, Role
from loopcron.runtime.environment import NETWORK_VARIABLES
from loopcron.sandbox import process, visible
from loopcron.sandbox.process import ProcessResult
from loopcron.util.paths import passes_through, under, within
from loopcron.util.stop import Stop

_LOGINS = get_args(Login)
_NOBODY = "nobody"
"""A server named in the loop file, with no key."""


def billing_variable(name: str) -> str:
    """An entry keeps its source under this name: a kind of login, or the variable that holds a key."""
    return f"LOOPCRON_{name.upper()}_BILLING"


class Account:
    def __init__(self, role: Role, environ: Mapping[str, str], changeable: Sequence[Path], stop: Stop) -> None:
        """A worker can write to `changeable`, and the CLI runs unconfined, so none of its programs comes from there."""
        self._role = role
        self._environ = environ
        self._stop = stop
        self.kind: type[Cli] = load(CLIS[role.agent])
        writable = under(changeable)
        folders = filter(os.path.isabs, environ.get("PATH", "").split(os.pathsep))
        path = os.pathsep.join(name for name in folders if not passes_through(name, writable))
        program = shutil.which(role.agent, path=path)
        if not program or not os.path.isabs(program) or writable(Path(program).resolve()):
            raise Blocked(
                f"There is no `{role.agent}` on PATH outside the workspace. Install it: `{self.kind.install}`."
            )
        self.program = program
        self._env = _picked(environ, (*visible.PASSED, *NETWORK_VARIABLES)) | {"PATH": path}
        direct = ",".join(filter(None, (environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1")))
        self._env |= {"no_proxy": direct, "NO_PROXY": direct}  # loopcron's own server

    def require_hidden(self, shown: Iterable[Path]) -> None:
        home = Path(self._environ.get("HOME") or Path.home()).resolve()
        folder = Path(self._environ.get(self.kind.home) or home / f".{self._role.agent}").resolve()
        system = () if folder.is_relative_to(home) else map(Path, visible.SYSTEM)
        if within(folder, (*shown, *system)):
            raise Blocked(
                f"{self.kind.title} keeps its login in {folder}, where this loop's commands could read it. Narrow "
                f"`readable` and `writable`, or move it with {self.kind.home}."
            )

    def source(self, fixed: str | None, *, may_take_key: bool = True) -> str:
        """Who pays: what the loop file says, else what `add` chose, else the CLI's login, else a key."""
        kind = self.kind
        if stated := _stated_source(self._role):
            return stated
        if fixed and fixed not in _LOGINS:
            return fixed
        login = self.cli().login()
        if login and fixed in (None, login):
            return login
        if login:
            raise Blocked(
                f"{kind.title} now bills {described(login)}, but this loop was added for {described(fixed or '')}. Log "
                f"in as before with {kind.log_in}, or accept the change by running `loopcron add` again."
            )
        keys = [name for name in kind.keys if self._environ.get(name, "").strip()]
        if keys and may_take_key and not fixed:
            return keys[0]
        raise Blocked(
            f"{kind.title} is not logged in. Run {kind.log_in} or, to pay by the token, add api_key_env = "
            f'"{kind.keys[0]}" beside `agent`.'
        )

    def cli(self, source: str = _LOGINS[0], folder: Path | None = None) -> Cli:
        """It is given only `source`: with a login it gets no key, and with a key the empty `folder` as its home."""
        kind = self.kind
        environ = self._environ
        env = dict(self._env)
        cli = kind(self._role, env, lambda *arguments: self._ask(arguments, env))
        if source in _LOGINS:
            env |= _picked(environ, kind.login_variables)
            return cli
        if source != _NOBODY and not environ.get(source, "").strip():
            fix = f"Export it; for a loop that is already scheduled, then run `loopcron env set {source}`."
            raise Blocked(f"{source} is not set, and {kind.title} is to run on it. {fix}")
        env |= _picked(environ, () if self._role.base_url else kind.server_variables)
        env |= cli.key_variables(source, "no-key" if source == _NOBODY else environ[source].strip())
        env |= {kind.home: str(folder)} if folder else {}
        return cli

    def _ask(self, arguments: Sequence[str], env: Mapping[str, str]) -> ProcessResult:
        lines: list[bytes] = []  # all of them, however long
        with tempfile.TemporaryDirectory(prefix="loopcron-") as empty:
            argv = [self.program, *arguments]
            result = process.run(
                argv, cwd=Path(empty), env=env, timeout=60, stop=self._stop, stdin=b"", on_line=lines.append
            )
        return result._replace(out=b"".join(lines).decode(errors="replace"))


def _stated_source(role: Role) -> str | None:
    return role.api_key_env or (_NOBODY if role.base_url else None)


def described(source: str) -> str:
    words = {"subscription": "your subscription", "stored-key": "the API key that it is logged in with"}
    return {**words, _NOBODY: "nobody: it calls the server at base_url"}.get(source, f"the API key in {source}")


def to_keep(
    loop: LoopConfig, environ: Mapping[str, str], earlier: Mapping[str, str], *, machine: bool
) -> dict[str, str]:
    """What an entry keeps for its CLIs, with the source that is fixed now. A secret may come from `earlier`."""
    kept = _picked(environ, NETWORK_VARIABLES)
    for role in (role for role in loop.roles if role.agent in CLIS):
        kind: type[Cli] = load(CLIS[role.agent])
        variable = billing_variable(role.agent)
        if not machine:
            raise Blocked(
                f'agent = "{role.agent}" runs only on this machine: {kind.title} and its login are not sent to a '
                "remote backend. Use the built-in agent there, or a local backend."
            )
        # A key and the server that it is for come from one place, never one from each.
        paying = environ if any(map(environ.get, kind.keys)) or not any(map(earlier.get, kind.keys)) else earlier
        own = _picked(earlier, kind.login_variables) | _picked(environ, kind.login_variables)
        others = {name: value for name, value in environ.items() if name not in kind.server_variables}
        known = {**others, **own, **_picked(paying, (*kind.keys, *kind.server_variables))}
        known = _picked(earlier, [role.api_key_env or ""]) | known
        account = Account(role, known, (loop.workspace, *loop.writable), Stop())
        source = account.source(None, may_take_key=earlier.get(variable) not in _LOGINS)
        if not _stated_source(role):
            kept[variable] = source
        if source in _LOGINS:
            kept |= own
        else:
            kept |= _picked(known, (source, *(() if role.base_url else kind.server_variables)))
    return kept


def describe(loop: LoopConfig, kept: Mapping[str, str]) -> list[str]:
    """For `add`: who pays, and what the caps mean."""
    lines = []
    for role in (role for role in loop.roles if role.agent in CLIS):
        kind: type[Cli] = load(CLIS[role.agent])
        source = _stated_source(role) or kept[billing_variable(role.agent)]
        lines.append(f"{kind.title} bills {described(source)}")
        if source == "subscription":
            lines.append("on a subscription, dollars are what the tokens would cost at API prices")
        if source in _LOGINS:
            lines += kind.login_advice(kept)
    soft = "the caps are not hard: a CLI reports a call's cost afterwards, so a round can pass one by about a call"
    return [*dict.fromkeys(lines), soft]


def login_state(name: str, environ: Mapping[str, str], workspace: Path) -> tuple[bool, str]:
    """For `init`: whether the CLI is logged in, and a few words on it."""
    try:
        account = Account(Role(agent=name), environ, [workspace], Stop())
    except Blocked:
        return False, "not installed"
    try:
        login = account.cli().login()
    except Blocked as problem:
        return False, str(problem)
    return bool(login), f"logged in; bills {described(login)}" if login else f"not logged in: run {account.kind.log_in}"


def _picked(environ: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: environ[name] for name in names if environ.get(name)}
