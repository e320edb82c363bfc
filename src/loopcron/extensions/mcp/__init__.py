"""`[mcp.NAME]`: other programs' tools. A server starts when it is first needed, and lasts until the run ends."""

import importlib.util
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from loopcron.errors import Blocked
from loopcron.events import Who
from loopcron.extensions.mcp.tools import McpTool, names_for
from loopcron.loop import Server
from loopcron.runtime.context import Context
from loopcron.util.text import nearest, some

if TYPE_CHECKING:
    from loopcron.extensions.mcp.connection import Connection


def require_package() -> None:
    if importlib.util.find_spec("mcp") is None:
        from loopcron.util.installation import command_for

        raise Blocked(f"[mcp] needs the mcp package. Install it: `{command_for('mcp')}`")


def connect(servers: Sequence[Server], context: Context) -> list["Connection"]:
    """Raises Blocked unless each one answers and has the tools that the loop names. One that has died starts anew."""
    require_package()
    from loopcron.extensions.mcp.program import Program

    running = context.connections
    for server in [old for old in running if old not in context.loop.servers or running[old].ended]:
        running.pop(server).close()
    # The programs go first, so that they load while the client does.
    new = {server: Program(server, context) if server.command else None for server in servers if server not in running}
    from loopcron.extensions.mcp.connection import Connection, Declined

    # The probe ends some older programs, and others ignore it for ten seconds. So only one that needs it gets it.
    for server, program in new.items():
        running[server] = Connection(server, program, context, probe=not program)
    for server in servers:
        try:
            running[server].wait_for_start()
        except Declined:
            running.pop(server).close()
            running[server] = Connection(server, Program(server, context), context, probe=True)
            running[server].wait_for_start()
        _require_named(server, [tool.name for tool in running[server].tools])
    return [running[server] for server in servers]


def tools_for(who: Who, context: Context, taken: Sequence[str]) -> list[McpTool]:
    """Only the allow-list decides. What a server says of a tool, such as that it only reads, is a claim."""
    allowed = [
        (connection, tool)
        for connection in connect(context.loop.servers_for(who), context)
        for tool in connection.tools
        if _allows(connection.server.allowed(who), tool.name)
    ]
    names = names_for([(connection.server.name, tool.name) for connection, tool in allowed], taken)
    return [McpTool(name, connection, tool, context) for name, (connection, tool) in zip(names, allowed, strict=True)]


def preflight(context: Context) -> list[str]:
    """Start every server, and return the warnings."""
    warnings = []
    for connection in connect(context.loop.servers, context):
        server = connection.server
        writers = [tool.name for tool in connection.tools if not (tool.annotations and tool.annotations.read_only_hint)]
        if given := [name for name in writers if _allows(server.verify, name)]:
            warnings.append(f"Judges may call {some(given)}, which {server.name} does not describe as read-only.")
    return warnings


def _allows(patterns: Sequence[str], name: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _require_named(server: Server, offered: Sequence[str]) -> None:
    if not offered:
        raise Blocked(f"The MCP server {server.name} offers no tools. Check its settings, or drop [mcp.{server.name}].")
    for key, patterns in (("execute", server.execute), ("verify", server.verify)):
        for pattern in patterns:
            if not any(_allows([pattern], name) for name in offered):
                raise Blocked(
                    f'`mcp.{server.name}.{key}` names "{pattern}", but that server has no such tool. '
                    + nearest(pattern, offered)
                )
