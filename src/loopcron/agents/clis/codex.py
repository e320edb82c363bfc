"""Codex, run as `codex exec`."""

import contextlib
import json
import re
import time
import tomllib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from loopcron.agents import CONTEXT_FULL
from loopcron.agents.clis.cli import SERVER, Ask, Cli, Ended, FailurePatterns, Job, Login, Report, Retrying
from loopcron.agents.meter import Prices, TokenUsage
from loopcron.agents.providers import Json, WebCall
from loopcron.errors import Blocked
from loopcron.loop import Role
from loopcron.util.text import one_line

_FEATURES_OFF = (
    *("shell_tool", "unified_exec", "shell_snapshot", "view_image", "image_generation", "browser_use", "computer_use"),
    *("apps", "plugins", "hooks", "goals", "tool_suggest", "sleep_tool", "skill_mcp_dependency_install"),
    "unbounded_connection_retries",
)
_WITHOUT_TOOLS: Json = {
    "apply_patch_tool_type": None,
    "shell_type": "disabled",
    "tool_mode": "direct",
    "multi_agent_version": "disabled",
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}
"""No setting turns off `apply_patch`, or the JavaScript through which newer models call tools. The catalog does."""
_SETTINGS: Json = {
    "approval_policy": "never",
    "agents.enabled": False,
    "analytics.enabled": False,
    "project_doc_max_bytes": 0,
    "project_root_markers": [],
    "skills.include_instructions": False,
    "skills.bundled.enabled": False,
    "include_permissions_instructions": False,  # these two would describe the empty, read-only folder
    "include_environment_context": False,
    "tools.experimental_request_user_input.enabled": False,
    **{f"features.{feature}": False for feature in _FEATURES_OFF},
}
_COUNTS = {
    "input_tokens": "input_token_count",
    "cached_input_tokens": "cached_token_count",
    "cache_write_input_tokens": "cache_write_token_count",
    "output_tokens": "output_token_count",
}
"""Each count's name in the closing total, and in the log record of one reply."""
_KEY = "CODEX_API_KEY"
_TOKEN = "LOOPCRON_TOOLS_TOKEN"
_STORE = "cli_auth_credentials_store"


class Codex(Cli):
    title = "Codex"
    install = "npm install -g @openai/codex"
    log_in = "`codex login`"
    home = "CODEX_HOME"
    login_variables = (home, "CODEX_ACCESS_TOKEN", "DBUS_SESSION_BUS_ADDRESS")
    keys = (_KEY, "OPENAI_API_KEY")
    server_variables = ("OPENAI_BASE_URL",)
    failures = FailurePatterns(
        usage_limit=r"hit your usage limit",
        no_credit=r"Quota exceeded|out of credits|spend (?:cap|limit)|billing_hard_limit|upgrade to Plus|status:? 402",
        refused=r"status:? 40[13]|(?:log|sign) in again",
        no_model=r"status:? 404|model_not_found|model is not supported",
        transient=r"status:? (?:408|429|5\d\d)|disconnected|high demand|capacity|connection|timed out|rate limit",
    )
    lingers = True

    def __init__(self, role: Role, env: Mapping[str, str], ask: Ask) -> None:
        super().__init__(role, env, ask)
        self._counted = dict.fromkeys(_COUNTS, 0)
        self._searches = 0
        self._said = ""

    def prices(self) -> Prices:
        return Prices(self.role, "openai")

    def login(self) -> Login | None:
        result = self.ask("login", "status")
        if result.code == 0:
            return "subscription" if re.search("using ChatGPT|access token", result.err + result.out) else "stored-key"
        if "Not logged in" not in result.err + result.out:
            raise Blocked(f"`codex login status` failed: {_last(result.err)}")
        return None

    def key_variables(self, name: str, key: str) -> dict[str, str]:
        return {_KEY: key}

    def start(self, job: Job) -> tuple[list[str], dict[str, str]]:
        role = self.role
        files = {"system.md": job.system, "models.json": self._catalog(), "schema.json": json.dumps(job.schema)}
        for name, text in files.items():
            (job.folder / name).write_text(text, encoding="utf-8")
        server = {
            "url": f"{job.url}/mcp",
            "bearer_token_env_var": _TOKEN,
            "required": True,
            "default_tools_approval_mode": "approve",
            "tool_timeout_sec": int(job.limits.timeout + 60),
        }
        settings = {
            **_SETTINGS,
            **self._account(),
            **{f"mcp_servers.{SERVER}.{name}": value for name, value in server.items()},
            "model_instructions_file": str(job.folder / "system.md"),
            "model_catalog_json": str(job.folder / "models.json"),
            # Its output gives usage only once it has succeeded. Its log gives that of each reply, as it comes.
            "otel.exporter.otlp-http.endpoint": f"{job.url}/log",
            "otel.exporter.otlp-http.protocol": "json",
            "web_search": "live" if role.web else "disabled",
            **({"tools.web_search.allowed_domains": role.web.allow} if role.web and role.web.allow else {}),
            **({"model_reasoning_effort": role.effort} if role.effort else {}),
        }
        arguments = [
            *("exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only", f"--model={role.model}"),
            *("--ignore-user-config", "--ignore-rules", "--strict-config"),
            *(f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
            *(["--output-schema=schema.json"] if job.schema else []),
            "-",
        ]
        return arguments, {
            _TOKEN: job.token,
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{job.token}",
            "OTEL_BLRP_SCHEDULE_DELAY": "10",
            "TZ": "UTC",  # it gives the end of a usage limit only in words, with no zone
        }

    def _catalog(self) -> str:
        result = self.ask("debug", "models", "--bundled")
        try:
            return json.dumps({"models": [model | _WITHOUT_TOOLS for model in json.loads(result.out)["models"]]})
        except (ValueError, KeyError, TypeError):
            raise Blocked(f"Codex did not list its models ({_last(result.err)}). Update it: `codex update`.") from None

    def _account(self) -> Json:
        if url := self.role.base_url:
            provider = {"name": SERVER, "base_url": url, "env_key": _KEY}
            return {"model_provider": SERVER, **{f"model_providers.{SERVER}.{k}": v for k, v in provider.items()}}
        if url := self.env.get("OPENAI_BASE_URL"):
            return {"openai_base_url": url}
        # Of the user's settings, only the one that says where the login is kept is taken over.
        config = Path(self.env.get(self.home) or Path(self.env.get("HOME") or Path.home(), ".codex"), "config.toml")
        with contextlib.suppress(OSError, ValueError, KeyError):
            return {_STORE: tomllib.loads(config.read_text(encoding="utf-8"))[_STORE]}
        return {}

    def read(self, event: Json) -> Iterator[Report]:
        match event:
            case {"type": "turn.started"}:
                self.began = True
            case {"resourceLogs": [*resources]}:
                for record in (r for each in resources for scope in each["scopeLogs"] for r in scope["logRecords"]):
                    values = {a["key"]: next(iter(a["value"].values()), 0) for a in record.get("attributes", ())}
                    # A record with no output is the warming up of a WebSocket, which its total leaves out too.
                    if values.get("event.name") == "codex.sse_event" and int(values.get("output_token_count", 0)):
                        yield self._bill({name: int(values.get(logged, 0)) for name, logged in _COUNTS.items()})
            case {"type": "error", "message": str(said)} if said.startswith("Reconnecting"):
                yield Retrying(one_line(said, 300))
            case {"item": {"type": "command_execution" | "file_change" as kind}}:
                raise Blocked(f"Codex used a tool that loopcron turned off and cannot confine ({kind}).")
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self._said = text
                yield text
            case {"type": "item.completed", "item": {"type": "web_search", "query": query}}:
                self._searches += 1
                yield WebCall("web_search", str(query))
            case {"item": {"type": "mcp_tool_call", "tool": tool, "error": {"message": why}}} if "approv" in why:
                raise Blocked(f"Codex denied the tool {tool}: {why}. Allow it in its managed settings.")
            case {"type": "turn.completed", "usage": total}:
                rest = {name: max(total.get(name, 0) - counted, 0) for name, counted in self._counted.items()}
                if any(rest.values()) or self._searches:
                    yield self._bill(rest)
                yield Ended(self._said, _parsed(self._said))
            case {"type": "turn.failed", "error": {"message": str(said)}} if "context window" in said:
                yield Ended(cut=CONTEXT_FULL)
            case {"type": "turn.failed", "error": {"message": str(said)}}:
                yield Ended(error=self.failure(said, resets=reset_time(said, time.time())))

    def _bill(self, counts: dict[str, int]) -> TokenUsage:
        for name, count in counts.items():
            self._counted[name] += count
        searches = 0 if self.role.price else self._searches
        self._searches = 0
        cache_read = counts["cached_input_tokens"]
        cache_write = counts["cache_write_input_tokens"]
        read = max(counts["input_tokens"], cache_read + cache_write)
        return TokenUsage(read, counts["output_tokens"], searches, cache_read, cache_write)


def reset_time(said: str, now: float) -> float | None:
    """From "try again at 7:35 PM" or "at Jan 5th, 2027 2:58 AM", which is rounded down to the minute.

    Not by `strptime`, which would read the words in the locale of a program that uses the library.
    """
    found = re.search(r"again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M", said)
    if not found:
        return None
    month, day, year, hour, minute, half = found.groups()
    midnight = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if month:
        number = "JanFebMarAprMayJunJulAugSepOctNovDec".find(month) // 3 + 1
        midnight = midnight.replace(year=int(year), month=number or 1, day=int(day))
    hours = int(hour) % 12 + (12 if half == "P" else 0)
    return (midnight + timedelta(hours=hours, minutes=int(minute) + 1)).timestamp()


def _parsed(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _last(output: str) -> str:
    return one_line(output.strip().rpartition("\n")[2], 300) or "it said nothing"
