"""`[mcp.NAME]`: the MCP servers whose tools agents may call."""

import re

from loopcron.config import keys
from loopcron.config.table import Table
from loopcron.loop import CLIS, PROVIDERS, VARIABLE, Role, Server, Stage


def read_servers(top: Table, stages: tuple[Stage, ...]) -> tuple[Server, ...]:
    tables = top.table("mcp", top.values.get("mcp", ()))
    servers = []
    for name, values in tables.values.items():
        if not isinstance(values, dict) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            tables.fail(name, "must be a table with a plain name, such as [mcp.github], that holds `command` or `url`.")
        table = tables.child(name, values, keys.SERVER)
        server = _server(name, table)
        if server.verify and not any(_takes_tools(role) for stage in stages for role in stage.roles[1:]):
            table.fail("verify", "names tools, but no judge is a model that could call them.")
        if server.execute and not any(_takes_tools(stage.worker) for stage in stages):
            table.fail("execute", "must be [], since the worker is your own program and cannot be given tools.")
        if not (server.execute or server.verify):
            table.fail("execute", "is empty and so is `verify`, so nobody could use the server.")
        servers.append(server)
    return tuple(servers)


def with_servers(stages: tuple[Stage, ...], servers: tuple[Server, ...]) -> tuple[Stage, ...]:
    offered = any(server.execute for server in servers)
    return tuple(s._replace(worker=s.worker._replace(mcp=offered and _takes_tools(s.worker))) for s in stages)


def _takes_tools(role: Role) -> bool:
    return role.agent in (*PROVIDERS, *CLIS)


def _server(name: str, table: Table) -> Server:
    """An address or a variable's value may be a secret, so no message repeats one."""
    if ("command" in table) == ("url" in table):
        table.fail("command", "or `url` is needed, but not both.")
    if "url" in table:
        table.refuse(["env"], 'is for a `command`. Send a token with headers = { Authorization = "Bearer $TOKEN" }.')
        if not re.fullmatch(rf"(?:https?://[^/\s]|{VARIABLE})\S*", table["url"]):
            table.fail("url", 'must be an address such as "https://example.com/mcp", or a variable that holds one.')
    else:
        table.refuse(["headers"], 'are for a `url`. Give a command its token with env = ["TOKEN"].')
    if isinstance(table.values.get("env"), dict):
        table.fail("env", 'is a list of names, such as ["GITHUB_TOKEN"]. Their values come from your shell.')
    return table.fill(Server(name))
