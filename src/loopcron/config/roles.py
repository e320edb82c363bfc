"""`[execute]` and `[verify]`."""

import re

from loopcron.config.servers import read_web
from loopcron.config.table import Table
from loopcron.loop import CLIS, CODEX_MODELS, Permissions, Price, Role

_MODEL_KEYS = ("model", "base_url", "api_key_env", "price", "effort", "web")
ROLE_KEYS = ("prompt", "agent", "command", "permissions", "network", *_MODEL_KEYS)
_PERMISSIONS: tuple[Permissions, ...] = ("read", "auto", "bypass")


def role_from(table: Table, default: Role) -> Role:
    role = default._replace(prompt=table.prompt("prompt"), network=bool(table.flag("network")))
    if "command" in table.values:
        for other in ("agent", *_MODEL_KEYS):
            if other in table.values:
                table.fail(other, "does not go with `command`, which runs your own program. Keep one of the two.")
        permissions = table.choice("permissions", _PERMISSIONS, "bypass")
        return role._replace(agent="command", command=table.command("command"), model="", permissions=permissions)
    base_url, key_name = table.text("base_url"), table.text("api_key_env")
    if base_url and not re.match(r"https?://[^/\s]+\S*$", base_url):
        table.wrong("base_url", 'an address such as "http://localhost:11434"')
    price = table.table("price", Price._fields)
    agent, web = table.choice("agent", ("anthropic", *CLIS), "anthropic"), read_web(table)
    if agent == "claude" and web and (web.allow or web.block):
        table.fail("web", "cannot list domains for Claude Code, whose search has no such limit. Use web = true.")
    if agent == "codex" and web and web.block:
        table.fail("web", "cannot block domains for Codex. List those that it may use, with `allow`.")
    usual = CODEX_MODELS.get(default.model, default.model) if agent == "codex" else default.model
    return role._replace(
        agent=agent,
        model=(table.text("model") or usual).strip(),
        permissions=table.choice("permissions", _PERMISSIONS, default.permissions),
        base_url=base_url,
        web=web,
        api_key_env=key_name and table.variable("api_key_env", key_name),
        price=Price(*(price.dollars(side, free=True) for side in Price._fields)) if "price" in table.values else None,
        effort=table.text("effort") and table.choice("effort", ("low", "medium", "high", "xhigh", "max"), "medium"),
    )
