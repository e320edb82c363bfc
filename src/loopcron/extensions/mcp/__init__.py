"""`[mcp.NAME]`: other programs' tools. A server starts when it is first needed, and lasts until the run ends."""

import importlib.util
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from loopcron.errors import Blocked
from loopcron.events import Notice, Who
from loopcron.extensions.mcp.tools import McpTool, names_for
from loopcron.loop import Server, Stage
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Extension, OfferedTool
from loopcron.util.text import nearest, some

if TYPE_CHECKING:
    from loopcron.extensions.mcp.connection import Connection


def require_package() -> None:
    if importlib.util.find_spec("mcp") is None:
        from loopcron.util.installation import command_for

        raise Blocked(f"[mcp] needs the mcp package. Install it: `{command_for('mcp')}`")


class McpServers(Extension):
    def __init__(self) -> None:
        self._running: dict[Server, Connection] = {}

    def preflight(self, context: RoundContext, stage: Stage) -> None:
        for connection in self._connect(context.loop.servers, context):
            server = connection.server
            tools = connection.tools
            writers = [tool.name for tool in tools if not (tool.annotations and tool.annotations.read_only_hint)]
            if given := some(name for name in writers if _allows(server.verify, name)):
                context.emit(Notice(f"Judges may call {given}, which {server.name} does not describe as read-only."))

    def before_spending(self, context: RoundContext) -> None:
        self._connect(context.loop.servers, context)

    def tools(self, context: RoundContext, who: Who, taken: list[str], until: Callable[[], float]) -> list[OfferedTool]:
        """Only the allow-list decides. What a server says of a tool, such as that it only reads, is a claim."""
        servers = context.loop.servers_for(who)
        allowed = [
            (connection, tool)
            for connection in (self._connect(servers, context) if servers else ())
            for tool in connection.tools
            if _allows(connection.server.allowed(who), tool.name)
        ]
        names = names_for([(connection.server.name, tool.name) for connection, tool in allowed], taken)
        tools = [McpTool(name, *each, context, until) for name, each in zip(names, allowed, strict=True)]
        return [(tool, tool.call) for tool in tools]

    def judge_tool_settings(self, context: RoundContext) -> Sequence[object]:
        return context.loop.servers_for("judge")

    def _connect(self, servers: Sequence[Server], context: RoundContext) -> list["Connection"]:
        """Raises Blocked unless each answers and has the tools that the loop names. One that has died starts anew."""
        require_package()
        from loopcron.extensions.mcp.program import Program

        running = self._running
        for server in [old for old in running if old not in context.loop.servers or running[old].ended]:
            running.pop(server).close()
        # The programs go first, so that they load while the client does.
        new = {each: Program(each, context) if each.command else None for each in servers if each not in running}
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
