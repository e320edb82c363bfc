"""The skill that teaches interactive agents this command line, and where each of them looks for skills."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from loopcron.state import files

AGENTS = ("claude", "codex", "cursor")


def text() -> bytes:
    return Path(__file__).with_name("skill.md").read_bytes()


def place(agent: str, project: Path | None, environ: Mapping[str, str]) -> Path:
    """Codex and Cursor both read `.agents/skills`, in a project and in the home folder."""
    folder = (project or Path.home()) / (".claude" if agent == "claude" else ".agents")
    if agent == "claude" and not project:
        folder = Path(environ.get("CLAUDE_CONFIG_DIR") or folder)
    return folder / "skills" / "loopcron" / "SKILL.md"


def install(path: Path, *, force: bool) -> Literal["written", "current", "differs"]:
    if path.is_file() and path.read_bytes() == text():
        return "current"
    if os.path.lexists(path) and not force:
        return "differs"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, text(), mode=0o666)
    return "written"
