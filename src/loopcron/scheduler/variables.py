"""The variables that an entry keeps, because a scheduler gives a firing next to none."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from loopcron import config
from loopcron.agents.access import URL_VARIABLE
from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import CLIS, LoopConfig
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.runtime.environment import NETWORK_VARIABLES, TOOL_FOLDERS
from loopcron.sandbox.visible import PASSED
from loopcron.state import entries
from loopcron.state.home import StateDir
from loopcron.state.store import store_of
from loopcron.util.log import ignoring

_WINDOWS = (
    *("USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"),
    *("WINDIR", "SYSTEMDRIVE", "PROGRAMDATA", "PROGRAMFILES"),
)
SYSTEM = (*PASSED, *_WINDOWS, "LOOPCRON_SANDBOX")
_DEBUG = "LOOPCRON_DEBUG"
"""Any entry can use it, but only `env set` gives it to one."""


def to_keep(
    loop: LoopConfig, environ: Mapping[str, str], earlier: Mapping[str, str], *, machine: bool
) -> dict[str, str]:
    """What a firing of `loop` needs. A secret that this shell lacks is taken from what the entry already keeps.

    `machine` says that it will fire on this machine, whose paths and proxies mean nothing on another.
    """
    models = [role for role in loop.roles if role.agent == "anthropic"]
    needed = [*loop.env, *loop.notify.variables, *loop.server_variables]
    needed += [role.api_key_env for role in models if role.api_key_env]
    network = NETWORK_VARIABLES if models or loop.notify.addresses or loop.servers or loop.uses_network else ()
    kept = _among(environ, (*SYSTEM, *TOOL_FOLDERS, *network) if machine else ())

    def source_of(names: Iterable[str]) -> Mapping[str, str]:
        """A key and the server that it is for come from one place, never one from each."""
        return environ if any(map(environ.get, names)) or not earlier else earlier

    if any(not role.base_url for role in models):
        source = source_of(MODEL_KEYS)
        key = [name for name in MODEL_KEYS if source.get(name)][:1]
        if all(role.base_url or role.api_key_env for role in models):
            key = []
        kept |= _among(source, (*key, URL_VARIABLE, "ANTHROPIC_CUSTOM_HEADERS"))
    if any(role.agent in CLIS for role in loop.roles):
        from loopcron.agents.clis import account

        kept |= account.to_keep(loop, environ, earlier, machine=machine)
    if loop.git:
        from loopcron.extensions.git.variables import SETTINGS, TOKENS

        if loop.git.remote:
            kept |= {name: token for name, token in _among(source_of(TOKENS), TOKENS).items() if token}
        kept |= _among(environ, (*SETTINGS, *NETWORK_VARIABLES))
    if wanted := [name for role in loop.roles for name in role.variables]:
        kept |= _among(source_of(wanted), wanted)
        kept |= _among(environ, NETWORK_VARIABLES if machine else ())
    for name in needed:
        if name in PASSED and not machine:
            continue
        if name not in environ and name not in earlier:
            raise Blocked(f"{loop.path} names the variable {name}, which is not set. Export it, and add again.")
        kept[name] = environ[name] if name in environ else earlier[name]
    return kept


def change(folders: list[StateDir], name: str, value: str | None) -> None:
    """Set a variable for these entries or, with None, unset it. One that cannot be reached holds up no other."""
    failures = []
    for folder in folders:
        try:
            store_of(folder).refresh()  # it may have ended itself
            with entries.editing(folder):
                if entry := entries.live(folder):
                    values = {key: kept for key, kept in (entries.variables(folder) or {}).items() if key != name}
                    if value is not None:
                        values[name] = value
                    store_of(folder, entry).keep_variables(values)
        except LoopcronError as problem:
            failures.append(f"{name} was not changed for {folder.id}: {problem}")
    if failures:
        others = "\nIt was for the others." if len(failures) < len(folders) else ""
        raise LoopcronError("\n".join(failures) + others)


def uses(folder: StateDir, path: Path, name: str) -> bool:
    """Whether the entry of the loop at `path` keeps, needs or can use the variable."""
    with ignoring(LoopcronError):
        if name in secrets_of(config.load(path)):
            return True
    return name == _DEBUG or name in (entries.variables(folder) or ())


def secrets_of(loop: LoopConfig) -> list[str]:
    """The variables that `loop` cannot do without."""
    models = [role for role in loop.roles if role.agent == "anthropic" or role.api_key_env]
    keys = [role.api_key_env or MODEL_KEYS[0] for role in models if role.api_key_env or not role.base_url]
    return [*loop.env, *loop.notify.variables, *loop.server_variables, *keys]


def bare(variables: Mapping[str, str]) -> dict[str, str]:
    """About what a scheduler gives a firing. The firing then adds the rest of its entry's `variables` by itself."""
    return _among(variables, SYSTEM)


def _among(variables: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: variables[name] for name in names if name in variables}
