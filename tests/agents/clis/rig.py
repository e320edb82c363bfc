"""The real Claude Code and Codex, each with a dummy login, before a scripted server."""

import base64
import importlib.util
import json
import re
import shlex
import sys
import time
from pathlib import Path

from support import api
from support.api import Reply, refuse, say, use
from support.world import require

USAGE = {"input_tokens": 1000, "output_tokens": 100}
USD = 0.003
"""What that costs with either CLI's default worker."""


def lent(tool, **arguments):
    return use(f"mcp__loopcron__{tool}", **arguments)


def shell(command):
    return lent("shell", command=command)


class Request(api.Request):
    """For either API."""

    @property
    def step(self):
        return len(self.results)

    @property
    def who(self):
        return "judge" if "You are the independent judge" in self.text else "worker"

    @property
    def tools(self):
        added = [tool for item in self.body.get("input", ()) for tool in item.get("tools", ())]
        names = set()
        for tool in (*self.body.get("tools", ()), *added):
            prefix = "" if tool.get("name") == "functions" else f"{tool.get('name')}__"
            names |= {prefix + inner["name"] for inner in tool.get("tools", ())} or {tool.get("name", tool.get("type"))}
        return names

    @property
    def results(self):
        blocks = [b for m in self.body.get("messages", ()) if isinstance(m["content"], list) for b in m["content"]]
        found = [block["content"] for block in blocks if block["type"] == "tool_result"]
        found += [item["output"] for item in self.body.get("input", ()) if "output" in item]
        return [result if isinstance(result, str) else result[-1]["text"] for result in found]


def _responses_events(reply, number):
    yield "response.created", {"response": {"id": f"resp_{number}"}}
    for index, block in enumerate(reply.blocks):
        if block["type"] == "text":
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": block["text"]}]}
        elif block["type"] == "tool_use":
            namespace, name = re.fullmatch(r"(?:(mcp__loopcron|web)__)?(.*)", block["name"]).groups()
            item = {"type": "function_call", "name": name, "arguments": json.dumps(block["input"])}
            item |= {"namespace": namespace} if namespace else {}
        else:
            item = block
        yield "response.output_item.done", {"item": {**item, "call_id": f"call_{number}_{index}"}}
    usage = reply.usage | {"total_tokens": reply.usage["input_tokens"] + reply.usage["output_tokens"]}
    yield "response.completed", {"response": {"id": f"resp_{number}", "usage": usage}}


class Server(api.Api):
    """The Messages API and the Responses API. `others` are the requests for anything else."""

    request_type = Request

    def __init__(self):
        super().__init__()
        self.others = []

    def hang(self, request):
        self._closing.wait(120)
        return say("Too late.")

    def _serve(self, handler, request):
        if request.path.partition("?")[0] in ("/v1/messages", "/v1/responses"):
            return super()._serve(handler, request)
        self.others.append(request)
        handler.send_error(404)

    def _vet(self, request):
        """What a CLI sends is its maker's business."""

    def _stream(self, reply, request):
        reply = reply.but(usage=USAGE | reply.usage)
        if "responses" not in request.path:
            return super()._stream(reply, request)
        request.usage = reply.usage
        return _responses_events(reply, len(self.requests))


class Installed:
    """A CLI on the world's PATH. The script there only points the real program at the scripted server."""

    def __init__(self, world, server):
        self.world, self.server = world, server
        require(self.program and self.program.exists(), self.needs)
        self.home = world.home / f".{self.name}"
        self.home.mkdir()
        self.seen = world.root / f"{self.name}.env"
        self.install()
        self.log_in()

    def log_out(self):
        self.login.unlink()

    def loop(self, execute="", top="", verify=None, limits=""):
        """It works, and `test -f done` decides. With `verify`, it judges as well."""
        judge = "" if verify is None else f'[verify]\nagent = "{self.name}"\n{verify}\n'
        head = f'goal = "It is done"\nchecks = ["test -f done"]\n{top}\n{"" if judge else "verify = false"}\n'
        return self.world.loop(f'{head}[execute]\nagent = "{self.name}"\n{execute}\n{judge}[limits]\n{limits}\n')

    def _script(self, text):
        record = f"env >> {self.seen}; echo $$ > {self.world.root}/{self.name}.pid\n"
        self.world.script(self.world.bin / self.name, f"#!/bin/sh\n{record}{text}\n")


class Claude(Installed):
    name, needs, key_name = "claude", "the package claude-agent-sdk", "ANTHROPIC_API_KEY"
    token = "dummy-claude-login-0123456789"
    _package = importlib.util.find_spec("claude_agent_sdk")
    program = _package and Path(_package.origin).parent / "_bundled" / "claude"

    def install(self, *extra, variables=""):
        self._script(
            f'export ANTHROPIC_BASE_URL="${{ANTHROPIC_BASE_URL:-{self.server.url}}}"\n'
            f"export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 {variables}\n"
            f'[ "$1" = -p ] && set -- "$@" {shlex.join(extra)}\nexec {self.program} "$@"'
        )

    def log_in(self):
        login = {"accessToken": self.token, "refreshToken": "dummy", "expiresAt": 4102444800000}
        login |= {"scopes": ["user:inference"], "subscriptionType": "max"}
        self.login = self.home / ".credentials.json"
        self.login.write_text(json.dumps({"claudeAiOauth": login}))

    def log_in_with_key(self):
        self.log_out()
        (self.world.home / ".claude.json").write_text(json.dumps({"primaryApiKey": "sk-ant-dummy-stored"}))

    def verdict(self, ok, reason="As the evidence shows.", impossible=False):
        return use("StructuredOutput", ok=ok, impossible=impossible, reason=reason)

    def usage_limit(self, until):
        said = {"status": "rejected", "reset": until, "representative-claim": "five_hour"}
        return refuse(429, "rate_limit_error", headers={f"anthropic-ratelimit-unified-{k}": v for k, v in said.items()})


class Codex(Installed):
    name, needs, key_name = "codex", "Codex, which `make test` installs with npm", "CODEX_API_KEY"
    _claims = {"exp": 4102444800, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}  # noqa: RUF012
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(_claims).encode()).decode().rstrip('=')}.dummy"
    program = Path(sys.prefix, "codex", "node_modules", ".bin", "codex")

    def install(self, *extra):
        url = self.server.url
        ours = f'openai_base_url="{url}/v1"', f'chatgpt_base_url="{url}/"', "features.enable_request_compression=false"
        added = shlex.join(f"--config={setting}" for setting in (*ours, *extra))
        self._script(f'[ "$1" = exec ] && set -- "$@" {added}\nexec {self.program} "$@"')

    def log_in(self):
        tokens = {"id_token": self.token, "access_token": self.token, "refresh_token": "dummy", "account_id": "a"}
        self.login = self.home / "auth.json"
        refreshed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.login.write_text(json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": refreshed}))

    def log_in_with_key(self):
        self.login.write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "sk-dummy-stored-0123"}))

    def verdict(self, ok, reason="As the evidence shows.", impossible=False):
        return say(json.dumps({"ok": ok, "impossible": impossible, "reason": reason}))

    def usage_limit(self, until):
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": until}
        return Reply(status=429, error=error, headers={"x-codex-promo-message": "Words before the time. " * 20})
