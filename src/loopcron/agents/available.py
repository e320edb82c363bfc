"""Which agents could run on this machine now."""

from collections.abc import Mapping
from pathlib import Path

from loopcron.agents import load
from loopcron.agents.clis.account import login_state
from loopcron.loop import CLIS, PROVIDERS


def agents_here(environ: Mapping[str, str], workspace: Path) -> dict[str, tuple[bool, str]]:
    """For each agent, in order of preference: whether it could run now, and a few words on it."""
    found = {}
    for name, where in PROVIDERS.items():
        keys = load(where).keys
        key = next((key for key in keys if environ.get(key, "").strip()), None)
        found[name] = bool(key), f"built in; bills the API key in {key}" if key else f"built in; needs {keys[0]}"
    return found | {name: login_state(name, environ, workspace) for name in CLIS}
