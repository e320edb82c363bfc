"""An agent's tools: what the model is told of them, and running its calls."""

import time
from functools import partial
from typing import Any, NamedTuple

from loopcron.agents.prompts import CALLS, DIFF
from loopcron.agents.tools import files, search
from loopcron.agents.tools.path_policy import PathPolicy
from loopcron.errors import ToolError
from loopcron.events import Who
from loopcron.loop import Role
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import OfferedTool
from loopcron.sandbox.box import Box
from loopcron.util.normalize_output import normalize_output
from loopcron.util.text import clip, printable
from loopcron.util.times import duration, iso

RECORDS = {CALLS: "calls.log", DIFF: "work.diff"}
"""What a judge may read of the work since the baseline, and the files in the loop's folder that hold it."""
OUTPUT_SIZE = 8_000
RESULT_SIZE = 50_000
"""For any tool, the user's own included."""
_SHELL_SECONDS = 120
_LONGEST_COMMAND = 100_000
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


class ToolSpec(NamedTuple):
    name: str
    description: str
    required: dict[str, type]
    optional: dict[str, type]

    def definition(self) -> dict[str, Any]:
        properties = {name: {"type": _JSON_TYPES[kind]} for name, kind in (self.required | self.optional).items()}
        schema = {"type": "object", "properties": properties, "required": list(self.required)}
        return {"name": self.name, "description": self.description, "input_schema": schema}

    def accept(self, arguments: object) -> dict[str, Any]:
        known = self.required | self.optional
        given = {k: v for k, v in arguments.items() if v is not None} if isinstance(arguments, dict) else {}
        if not self.required.keys() <= given.keys() or any(type(v) is not known.get(k) for k, v in given.items()):
            usage = ", ".join(f"{k}{'?' if k in self.optional else ''}: {_JSON_TYPES[t]}" for k, t in known.items())
            raise ToolError(f"Wrong arguments. Use {self.name}({usage}).")
        return given


READ = ToolSpec(
    "read",
    f"Read a text file: up to `limit` lines (default {files.PAGE_LINES}) from line `offset` (default 1).",
    {"path": str},
    {"offset": int, "limit": int},
)
WRITE = ToolSpec("write", "Create or replace a whole file, and any missing folders.", {"path": str, "content": str}, {})
EDIT = ToolSpec(
    "edit",
    "Replace `old` with `new` in a file. `old` must match exactly, and only once unless `all` is true.",
    {"path": str, "old": str, "new": str},
    {"all": bool},
)
GLOB = ToolSpec("glob", "List the files that match, such as `*.md` (at any depth) or `src/**`.", {"pattern": str}, {})
GREP = ToolSpec(
    "grep",
    "Search files for a regular expression; gives path:line: text. `glob` narrows it to a file, folder or pattern.",
    {"pattern": str},
    {"glob": str},
)
NOW = ToolSpec("now", "The current date and time.", {}, {})
ASK = ToolSpec(
    "ask",
    "Stop and ask a person to approve or decide something that you must not settle alone. It ends this round, and "
    "the answer may take days. Say all that they and the next worker need to know.",
    {"question": str},
    {},
)
GIVE_UP = ToolSpec(
    "give_up",
    "End the round, as the goal cannot be met honestly. Also if the right fix is to change a test or how checks run: "
    "make that change first, and a person is asked. This is always better than a shortcut.",
    {"reason": str},
    {},
)
VERDICT = ToolSpec("verdict", "Give your verdict and finish.", {"ok": bool, "impossible": bool, "reason": str}, {})
NAMES = ("shell", *(tool.name for tool in (READ, WRITE, EDIT, GLOB, GREP, NOW, ASK, GIVE_UP, VERDICT)))


def _shell_tool(role: Role) -> ToolSpec:
    limits = {"read": " What it writes is thrown away.", "auto": " .git is read-only.", "bypass": ""}[role.permissions]
    network = "" if role.network or role.permissions == "bypass" else " No network."
    if isinstance(role.network, tuple):
        network = (
            f" The network reaches only {', '.join(role.network)} (ports 80 and 443 unless one is given), through the "
            "proxy in $https_proxy. There is no DNS. A listed loopback port also works without the proxy."
        )
    description = (
        "Run a sh command in the workspace; use relative paths, and $TMPDIR for scratch. Each call is a new shell, "
        "and its processes end with it. Long output is cut to head and tail. "
        f"`timeout` is in seconds (default {_SHELL_SECONDS}).{limits}{network}"
    )
    return ToolSpec("shell", description, {"command": str}, {"timeout": int})


class ToolResult(NamedTuple):
    text: str
    failed: bool = False


class Toolbox:
    def __init__(self, who: Who, role: Role, context: RoundContext, box: Box | None, until: float) -> None:
        self.who = who
        self._role = role
        self._context = context
        self._box = box
        self.until = until
        self._paths = PathPolicy(context)
        offered: list[OfferedTool] = [(READ, self._read)]
        if who == "worker" and role.permissions != "read":
            offered.append((WRITE, partial(files.write, context, self._paths)))
            offered.append((EDIT, partial(files.edit, context, self._paths)))
        offered.append((GLOB, partial(search.glob, context, self._paths)))
        offered.append((GREP, partial(search.grep, context, self._paths)))
        if box:
            offered.append((_shell_tool(role), self._shell))
        offered.append((NOW, lambda: iso(context.run.clock(), context.run.due.tzinfo)))
        if who == "worker":
            offered.append((GIVE_UP, self._give_up))
        if role.ask:
            offered.append((ASK, self._ask))
        offered += [(code.value, code.value.run) for code in role.tools]
        self.question: str | None = None
        self.gave_up = ""
        self._tools = {tool.name: (tool, run) for tool, run in offered}
        self.definitions = [tool.definition() for tool, _ in offered]
        if who == "judge":
            self.definitions.append(VERDICT.definition())

    def connect(self) -> None:
        """Add the extensions' tools. Starting those is not the agent's time."""
        began = time.monotonic()
        for extension in self._context.extensions:
            for tool, run in extension.tools(self._context, self.who, [*self._tools], lambda: self.until):
                self._tools[tool.name] = (tool, run)
                self.definitions.append(tool.definition())
        self.until += time.monotonic() - began

    def is_own(self, name: str) -> bool:
        """Whether loopcron defines this tool, and not the user or a server."""
        return name in self._tools and isinstance(self._tools[name][0], ToolSpec)

    def run(self, name: str, arguments: object) -> ToolResult:
        """The result as the model will see it."""
        try:
            if name not in self._tools:
                raise ToolError(f"There is no tool {name}. Use {', '.join(self._tools)}.")
            tool, run = self._tools[name]
            return ToolResult(self._context.redact(run(**tool.accept(arguments)), RESULT_SIZE))
        except (ToolError, ValueError) as problem:
            return ToolResult(self._context.redact(str(problem), OUTPUT_SIZE), failed=True)
        except OSError as problem:
            return ToolResult(f"{problem.strerror}.", failed=True)

    def _ask(self, question: str) -> str:
        self.question = question.strip() or None
        return "Asked." if self.question else "Say what you want to know."

    def _give_up(self, reason: str) -> str:
        self.gave_up = reason.strip()
        return "Noted. Call no more tools." if self.gave_up else "Say why."

    def _read(self, path: str, **page: int) -> str:
        if path in RECORDS and self.who == "judge":
            return files.page(self._context.run.folder / RECORDS[path], **page)
        return files.read(self._paths, path, **page)

    def _shell(self, command: str, timeout: int = _SHELL_SECONDS) -> str:
        assert self._box
        if len(command.encode()) > _LONGEST_COMMAND:
            raise ToolError("The command is too long. Put it in a file.")
        if self.who == "worker":
            self._context.refuse_markers(command)
        seconds = max(min(timeout, self.until - time.monotonic()), 0.01)
        result = self._box.run(command, seconds, network=self._role.network)
        output = printable(self._context.redact(result.out + result.err))
        output = clip(normalize_output(output) if self.who == "judge" else output, OUTPUT_SIZE).rstrip()
        if result.code is None:
            return f"{output}\n[timed out after {duration(seconds)}]".lstrip()
        return f"{output}\n[exit {result.code}]".lstrip() if result.code else output or "[no output]"
