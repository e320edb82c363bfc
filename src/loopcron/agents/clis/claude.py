"""Claude Code, run as `claude -p`."""

import json
import sys
from collections.abc import Iterator, Mapping

from loopcron.agents import CONTEXT_FULL, REFUSED
from loopcron.agents.clis.cli import SERVER, Cli, Ended, FailurePatterns, Job, Login, Report, Retrying
from loopcron.agents.meter import Prices
from loopcron.agents.providers import Json, WebCall
from loopcron.agents.providers.anthropic import Anthropic, usage_from
from loopcron.errors import Blocked
from loopcron.loop import JUDGE_MODEL, WORKER_MODEL
from loopcron.outcomes import OUT_OF_BUDGET, Cutoff
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.util.text import one_line, some

_ALIASES = {"sonnet": WORKER_MODEL, "haiku": JUDGE_MODEL, "opus": "claude-opus-5-6", "fable": "claude-fable-5-2"}
"""Only for pricing calls as they come. The CLI picks the model, and its own total stands if that is higher."""
_OFF = (
    *("CLAUDE_MDS", "AUTO_MEMORY", "BACKGROUND_TASKS", "NONESSENTIAL_TRAFFIC"),
    *("FILE_MENTIONS", "ATTACHMENTS"),  # or `@path` in a worker's note could put that file into the judge's prompt
    "ENVIRONMENT_INFO",  # it would name the empty folder as the place to work in
)
_CUTS = {
    "error_max_turns": Cutoff("it used all its steps", "steps"),
    "error_max_budget_usd": OUT_OF_BUDGET,
    "error_max_structured_output_retries": Cutoff("its verdicts could not be read"),
}
_OUR_TOOLS = f"mcp__{SERVER}"


class Claude(Cli):
    title = "Claude Code"
    install = "npm install -g @anthropic-ai/claude-code"
    log_in = "`claude auth login`"
    home = "CLAUDE_CONFIG_DIR"
    login_variables = (home, "CLAUDE_CODE_OAUTH_TOKEN")
    keys = MODEL_KEYS
    server_variables = ("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS")
    failures = FailurePatterns(
        usage_limit=r"^You've (?:hit|reached) your|^You're out of",
        no_credit=r"billing_error|status 402|reached your specified",
        refused=r"authentication_failed|status 40[13]|disabled organization|organization has been disabled",
        no_model=r"model_not_found",
        transient=r"rate_limit|overloaded|server_error|status 40[89]",
    )
    reports_searches_late = True
    _usage: Mapping[str, object] = {}
    _fault: str | None = None
    _resets: float | None = None

    @property
    def _web(self) -> list[str]:
        # WebFetch makes its requests from this machine, so it can reach whatever `network` can.
        tools = ["WebSearch", "WebFetch"] if self.role.network else ["WebSearch"]
        return tools if self.role.web else []

    @staticmethod
    def login_advice(kept: Mapping[str, str]) -> list[str]:
        hint = "a firing may not reach the Keychain; CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token` always works"
        return [hint] if sys.platform == "darwin" and "CLAUDE_CODE_OAUTH_TOKEN" not in kept else []

    def prices(self) -> Prices:
        return Anthropic.prices(self.role._replace(model=_ALIASES.get(self.role.model, self.role.model)))

    def login(self) -> Login | None:
        result = self.ask("--restricted", "auth", "status")  # as in a run, without a key from its settings
        try:
            status = json.loads(result.out)
        except ValueError:
            said = one_line(result.err or result.out) or "nothing"
            raise Blocked(f"`claude auth status` said {said}. Update Claude Code: `claude update`.") from None
        if not status.get("loggedIn"):
            return None
        return "subscription" if status.get("authMethod") in ("claude.ai", "oauth_token") else "stored-key"

    def key_variables(self, name: str, key: str) -> dict[str, str]:
        server = {"ANTHROPIC_BASE_URL": self.role.base_url} if self.role.base_url else {}
        return {name if name in MODEL_KEYS else MODEL_KEYS[0]: key, **server}

    def start(self, job: Job) -> tuple[list[str], dict[str, str]]:
        role = self.role
        server = {"type": "http", "url": f"{job.url}/mcp", "headers": {"Authorization": f"Bearer {job.token}"}}
        (job.folder / "mcp.json").write_text(json.dumps({"mcpServers": {SERVER: server}}), encoding="utf-8")
        (job.folder / "system.md").write_text(job.system, encoding="utf-8")
        # Each value is joined to its flag, since a list flag swallows the words after it.
        arguments = [
            *("-p", "--output-format=stream-json", "--verbose", "--include-partial-messages"),
            *("--restricted", "--disable-slash-commands", "--no-session-persistence", "--system-prompt-file=system.md"),
            *(f"--tools={','.join(self._web)}", "--strict-mcp-config", "--mcp-config=mcp.json"),
            *("--permission-mode=dontAsk", f"--allowedTools={','.join([_OUR_TOOLS, *self._web])}"),
            *(f"--model={role.model}", f"--max-turns={job.limits.steps}"),
            *([] if role.price else [f"--max-budget-usd={job.usd:.6f}"]),  # it counts at list prices
            *([f"--effort={role.effort}"] if role.effort else []),
            *([f"--json-schema={json.dumps(job.schema)}"] if job.schema else []),
        ]
        timeout_ms = str(int(job.limits.timeout + 60) * 1000)
        return arguments, {
            **{f"CLAUDE_CODE_DISABLE_{part}": "1" for part in _OFF},
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(job.most_output),
            "CLAUDE_CODE_MAX_RETRIES": "3",
            "ENABLE_TOOL_SEARCH": "false",
            "MCP_TOOL_TIMEOUT": timeout_ms,
            "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": timeout_ms,
        }

    def read(self, event: Json) -> Iterator[Report]:
        match event:
            case {"type": "system", "subtype": "init", "tools": [*tools]}:
                self._require_only(tools)
                self.began = True
            case {"type": "stream_event", "event": {"type": "message_start", "message": {"usage": usage}}}:
                self._usage = usage
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                yield usage_from({**self._usage, **{name: n for name, n in usage.items() if n is not None}})
            case {"type": "system", "subtype": "api_retry", "error": why, "retry_delay_ms": delay}:
                yield Retrying(f"{why}, status {event.get('error_status') or 'none'}", delay / 1000)
            case {"type": "assistant", "error": str(fault)}:
                self._fault = fault
            case {"type": "assistant", "message": {"content": [*blocks]}}:
                for block in blocks:
                    if block["type"] == "text":
                        yield block["text"]
                    elif block["type"] == "tool_use" and block["name"] in self._web:
                        yield WebCall(block["name"], str(block["input"].get("query") or block["input"].get("url")))
            case {"type": "rate_limit_event", "rate_limit_info": info}:
                self._resets = info.get("resetsAt") if info.get("status") == "rejected" else None
            case {"type": "result"}:
                yield self._ending(event)._replace(usd=0.0 if self.role.price else event.get("total_cost_usd") or 0.0)

    def _require_only(self, tools: list[str]) -> None:
        own = {tool for tool in tools if not tool.startswith(f"{_OUR_TOOLS}__")}
        if extra := own - {*self._web, "StructuredOutput"}:
            raise Blocked(f"Claude Code has tools that loopcron turned off and cannot confine: {some(sorted(extra))}.")
        if own == set(tools) or not own >= set(self._web):
            raise Blocked("Claude Code did not take up its tools. See whether its managed settings deny them.")

    def _ending(self, result: Json) -> Ended:
        said = result.get("result") or "; ".join(result.get("errors") or ())
        if denied := sorted({denial["tool_name"] for denial in result.get("permission_denials") or ()}):
            error = Blocked(f"Claude Code denied the tool {some(denied)}. Allow it in its managed settings.")
            return Ended(error=error)
        if result.get("subtype") in _CUTS:
            return Ended(cut=_CUTS[result["subtype"]])
        if result.get("terminal_reason") == "prompt_too_long":
            return Ended(cut=CONTEXT_FULL)
        if result.get("stop_reason") == "refusal":
            return Ended(cut=REFUSED)
        if self._fault == "max_output_tokens" and result.get("is_error"):
            return Ended(cut=Cutoff("its replies kept hitting the output limit"))
        if result.get("is_error") or result.get("subtype") != "success":  # a failed API call is a "success" too
            codes = f"{self._fault}, status {result.get('api_error_status')}"
            return Ended(error=self.failure(said, codes=codes, resets=self._resets))
        return Ended(said, result.get("structured_output"))
