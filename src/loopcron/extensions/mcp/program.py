"""A stdio server's process. The mcp package's own launcher would leave it running if we were killed."""

import os
import re
from pathlib import Path

from loopcron.errors import Blocked
from loopcron.loop import Server
from loopcron.runtime.context import RoundContext
from loopcron.runtime.environment import NETWORK_VARIABLES
from loopcron.sandbox import process
from loopcron.sandbox.box import Box, Policy
from loopcron.workspace import scripts

_LAUNCHERS = frozenset(("npx", "bunx", "pnpx"))
"""They prefer the current folder's node_modules, and obey its .npmrc."""


def value_of(name: str, server: Server, context: RoundContext) -> str:
    if name not in context.run.environ:
        raise Blocked(
            f"{name} is not set, and the MCP server {server.name} needs it. Export it; for a loop that is already "
            f"scheduled, then run `loopcron env set {name}`."
        )
    return context.run.environ[name]


class Program(process.Piped):
    """It runs as the user, so it must not load what a worker may have left in the workspace."""

    def __init__(self, server: Server, context: RoundContext) -> None:
        workspace = context.loop.workspace
        command = server.command
        env = context.env() | {name: value_of(name, server, context) for name in server.env}
        env |= {name: value for name, value in context.run.environ.items() if name in NETWORK_VARIABLES}
        named = scripts.scripts(command, workspace)
        if not named or any(path.is_relative_to(workspace) for path in named):
            env["PYTHONSAFEPATH"] = "1"  # or a json.py beside the script would be imported
        argv = Box(Policy(workspace, True, env, context.run.sandbox_folder), context.run.stop).argv(command)
        folder = workspace
        if _LAUNCHERS & {Path(program).stem for program in scripts.programs(command)}:
            argv = [os.path.normpath(workspace / word) if re.match(r"\.\.?(/|\Z)", word) else word for word in argv]
            folder = Path.home()
        super().__init__(argv, cwd=folder, env=env)
        context.run.cleanup.callback(self.close)
