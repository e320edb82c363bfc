"""The table of a worker, a judge or a reviewer."""

import re

from loopcron.config import keys
from loopcron.config.table import Table
from loopcron.loop import CODEX_MODELS, JUDGE_MODEL, LOOPBACK, PROVIDERS, WORKER_MODEL, Price, Role, Web
from loopcron.util.pycode import Code

WORKER = Role(name="worker", model=WORKER_MODEL)
JUDGE = Role(name="judge", model=JUDGE_MODEL, permissions="read")
_DOMAIN = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+(?:/[!-~]*)?"


def read_role(table: Table, default: Role) -> Role:
    working = default is WORKER
    if isinstance(table.values.get("agent"), Code):
        role = _custom(table, default)
    elif "command" in table:
        problem = "does not go with `command`, which runs your own program. Keep one of the two."
        table.refuse(("agent", *keys.MODEL), problem)
        role = default._replace(agent="command", model="", permissions="bypass")
    else:
        role = _model(table, default)
    built_in = role.agent in PROVIDERS
    if table.values.get("tools") and not built_in:
        table.fail("tools", "is only for the built-in agent.")
    for key in ("ask", "until"):
        if table.values.get(key) and not (built_in and working):
            table.fail(key, "is only for the built-in worker.")
    role = table.fill(role, agent=role.agent)
    if role.permissions == "auto" and not working:  # nothing would check, guard or undo what it changed
        return role._replace(permissions="read")
    return role


def _custom(table: Table, default: Role) -> Role:
    agent = table.values["agent"]
    method = "work" if default.name.startswith(("worker", "reviewer")) else "judge"
    if not callable(getattr(agent.value, method, None)):
        table.fail("agent", f"must have a method {method}(prompt, round), which {agent.name} lacks.")
    problem = "does not go with an agent of your own, which runs in this process, as you."
    table.refuse(("command", "permissions", *keys.MODEL), problem)
    if isinstance(table["network"], tuple):
        table.fail("network", "cannot list hosts for an agent of your own, which runs in this process, as you.")
    return default._replace(agent="custom", model="", permissions="bypass", custom=agent)


def _model(table: Table, default: Role) -> Role:
    if table["base_url"] and not re.match(r"https?://[^/\s]+\S*$", table["base_url"]):
        table.wrong("base_url", 'an address such as "http://localhost:11434"')
    agent = table["agent"]
    web = _web(table)
    if agent == "claude" and web and (web.allow or web.block):
        table.fail("web", "cannot list domains for Claude Code, whose search has no such limit. Use web = true.")
    if agent == "claude" and web and isinstance(table["network"], tuple):
        table.fail("web", "does not go with a list in `network` for Claude Code, whose fetch would ignore the list.")
    if agent == "codex" and web and web.block:
        table.fail("web", "cannot block domains for Codex. List those that it may use, with `allow`.")
    prices = table.table("price")
    price = Price(prices["input"], prices["output"]) if "price" in table else None
    model = CODEX_MODELS[default.model] if agent == "codex" else default.model
    return default._replace(agent=agent, model=model, web=web, price=price)


def _web(role: Table) -> Web | None:
    if not isinstance(role.values.get("web"), dict) and not role["web"]:
        return None
    url = role["base_url"]
    if url and (re.match(LOOPBACK, url) or "api_key_env" not in role):
        role.fail(
            "web",
            "runs on Anthropic's servers, so the model at `base_url` cannot use it. Give that one network = true, or "
            "an MCP server that searches.",
        )
    if role.values["web"] is True:
        return Web()
    table = role.table("web")
    if "allow" in table:
        table.refuse(["block"], "does not go with `allow`, which already blocks every other domain.")
        if not table["allow"]:
            table.fail("allow", "is empty. List some domains, or write web = false.")
    advice = 'Write a plain ASCII domain, such as "example.com" or "example.com/blog".'
    for key in table.values:
        for domain in table[key]:
            if not re.fullmatch(_DOMAIN, domain):
                table.fail(key, f'has "{domain}". {advice}')
    return table.fill(Web())
