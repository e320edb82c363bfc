"""Which agents could run on this machine now."""

from collections.abc import Mapping
from pathlib import Path

from loopcron.agents.clis.account import state
from loopcron.loop import CLIS
from loopcron.redact.redactor import MODEL_KEYS


def agents_here(environ: Mapping[str, str], workspace: Path) -> dict[str, tuple[bool, str]]:
    """For each agent, in order of preference: whether it could run now, and a few words on it."""
    key = next((name for name in MODEL_KEYS if environ.get(name, "").strip()), None)
    built_in = f"built in; bills the API key in {key}" if key else f"built in; needs {MODEL_KEYS[0]}"
    return {"anthropic": (bool(key), built_in), **{name: state(name, environ, workspace) for name in CLIS}}
