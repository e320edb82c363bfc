"""`web` and `[mcp.NAME]`: how an agent reaches beyond the workspace."""

import re

from loopcron.config.table import Table
from loopcron.loop import CLIS, LOOPBACK, VARIABLE, Role, Server, Stage, Web

_DOMAIN = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+(?:/[!-~]*)?"


def read_web(role: Table) -> Web | None:
    if not isinstance(role.values.get("web"), dict) and not role.flag("web"):
        return None
    if (url := role.text("base_url")) and (re.match(LOOPBACK, url) or "api_key_env" not in role.values):
        role.fail(
            "web",
            "runs on Anthropic's servers, so the model at `base_url` cannot use it. Give that one network = true, or "
            "an MCP server that searches.",
        )
    if role.values["web"] is True:
        return Web()
    table = role.table("web", Web._fields)
    if len(table.values) > 1:
        table.fail("block", "does not go with `allow`, which already blocks every other domain.")
    if "allow" in table.values and not table.texts("allow"):
        table.fail("allow", "is empty. List some domains, or write web = false.")
    for key in table.values:
        for domain in table.texts(key):
            if not re.fullmatch(_DOMAIN, domain):
                table.fail(
                    key, f'has "{domain}". Write a plain ASCII domain, such as "example.com" or "example.com/blog".'
                )
    return Web(table.texts("allow"), table.texts("block"))


def read_servers(top: Table, stages: tuple[Stage, ...]) -> tuple[Server, ...]:
    names = top.values.get("mcp", {})
    tables = top.table("mcp", list(names) if isinstance(names, dict) else ())
    servers = []
    for name in tables.values:
        if not isinstance(tables.values[name], dict) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            tables.fail(name, "must be a table with a plain name, such as [mcp.github], that holds `command` or `url`.")
        server = _server(name, table := tables.table(name, Server._fields[1:]))
        if server.verify and not any(_takes_tools(role) for stage in stages for role in stage.roles[1:]):
            table.fail("verify", "names tools, but no judge is a model that could call them.")
        if server.execute and not any(_takes_tools(stage.worker) for stage in stages):
            table.fail("execute", "must be [], since the worker is your own program and cannot be given tools.")
        if not (server.execute or server.verify):
            table.fail("execute", "is empty and so is `verify`, so nobody could use the server.")
        servers.append(server)
    return tuple(servers)


def with_servers(stages: tuple[Stage, ...], servers: tuple[Server, ...]) -> tuple[Stage, ...]:
    lent = any(server.execute for server in servers)
    return tuple(s._replace(worker=s.worker._replace(mcp=lent and _takes_tools(s.worker))) for s in stages)


def _takes_tools(role: Role) -> bool:
    return role.agent in ("anthropic", *CLIS)


def _server(name: str, table: Table) -> Server:
    """An address or a header may hold a secret, so no message repeats one."""
    if ("command" in table.values) == ("url" in table.values):
        table.fail("command", "or `url` is needed, but not both.")
    if "url" in table.values and "env" in table.values:
        table.fail("env", 'is for a `command`. Send a token with headers = { Authorization = "Bearer $TOKEN" }.')
    if "command" in table.values and "headers" in table.values:
        table.fail("headers", 'are for a `url`. Give a command its token with env = ["TOKEN"].')
    if isinstance(table.values.get("env"), dict):
        table.fail("env", 'is a list of names, such as ["GITHUB_TOKEN"]. Their values come from your shell.')
    url, headers = table.text("url"), table.values.get("headers", {})
    if url and not re.fullmatch(rf"(?:https?://[^/\s]|{VARIABLE})\S*", url):
        table.fail("url", 'must be an address such as "https://example.com/mcp", or a variable that holds one.')
    if not isinstance(headers, dict) or not all(_is_header(*header) for header in headers.items()):
        table.fail("headers", 'must be a table of plain ASCII texts, such as { Authorization = "Bearer $TOKEN" }.')
    usual = Server(name)
    return Server(
        name=name,
        command=table.command("command") if "command" in table.values else (),
        url=url,
        env=tuple(table.variable("env", variable) for variable in table.texts("env")),
        headers=tuple((key, value.strip()) for key, value in headers.items()),
        timeout=table.duration("timeout") or usual.timeout,
        execute=table.texts("execute") if "execute" in table.values else usual.execute,
        verify=table.texts("verify"),
    )


def _is_header(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[ -~]+", value))
