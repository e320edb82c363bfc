"""Every key of a loop file. The reader follows this table, and `make docs` writes the schema, the library's keywords
and the reference from it.

To add a plain key, add its row here and a field of the same name to its record in `loopcron.loop`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from loopcron.loop import CLIS, JUDGE_MODEL, PROVIDERS, WORKER_MODEL, Limits, Server


class Key(NamedTuple):
    type: str
    """The method of `Table` that checks a plain value. docs/generate.py lists all types; "a|b" means either."""
    about: str
    default: Any = None
    choices: tuple[str, ...] = ()
    keys: Mapping[str, Any] = {}
    """The rows of a nested table."""
    short: str = ""
    """In a list of tables, an item that is not a table is the value of this key."""
    missing: str = ""
    """For a required key, the error when it is absent."""


Keys = Mapping[str, Key]
_MISSING = "is missing."
_NO_GOAL = 'is missing. Say what should be true: goal = "The tests pass"'

FILE = {"file": Key("text", "A file that holds the text.", missing=_MISSING)}
RUN = {
    "run": Key("command", "A shell line or an argument list.", missing="is missing. Say which command to run."),
    "network": Key("network", "Whether it may use the network, or the only hosts that it may reach.", False),
    "sandbox": Key("flag", "`false` runs it as you, outside the sandbox."),
    "timeout": Key("duration", "For this command."),
}
WEB = {"allow": Key("texts", "Only these domains."), "block": Key("texts", "All but these domains.")}
PRICE = {side: Key("rate", f"For its {side} tokens.", missing=_MISSING) for side in ("input", "output")}
MODEL = {
    "model": Key("name", f"By default, `{WORKER_MODEL}` works and `{JUDGE_MODEL}` judges."),
    "base_url": Key("text", "Another server, such as a local model's."),
    "api_key_env": Key("variable", "The variable that holds that server's key."),
    "price": Key("table", "Dollars per million tokens, in place of the known price.", keys=PRICE),
    "effort": Key("word", "How hard the model thinks.", choices=("low", "medium", "high", "xhigh", "max")),
    "web": Key("flag|table", "[Web search and fetch](reach.md).", False, keys=WEB),
}
AGENT = {
    "agent": Key("word", "The built-in [agent](agents.md), Claude Code or Codex.", "anthropic", (*PROVIDERS, *CLIS)),
    "command": Key("command", "Your own program, in place of an agent. It gets the prompt on stdin."),
    "permissions": Key("word", "By default, a worker has `auto` and others `read`.", None, ("read", "auto", "bypass")),
    "network": RUN["network"],
    **MODEL,
    "name": Key("name", "What output and history call it."),
    "vendor": Key("text", "Who receives what it is shown."),
    "consent": Key("flag", "`true` [agrees in advance](gates.md#consent) to send it the work.", False),
    "ask": Key("flag", "Lets the built-in worker [ask a person](gates.md#approvals).", False),
    "tools": Key("functions", "Python functions that the built-in agent may call."),
    "until": Key("function", "Set by `Agent.run`: ends the built-in worker's pass when it is true."),
}
ROLE = {"prompt": Key("prompt", "How to work or, for a judge, the acceptance criteria."), **AGENT}
COMMAND = {
    **RUN,
    "expect": Key("word", "The exit status that passes.", "zero", ("zero", "nonzero", "any")),
    "contains": Key("text", "Text that its output must hold."),
}
RUBRIC = {"judge": Key("prompt", "A rubric for a model to judge.", missing=_MISSING), **AGENT}
QUESTION = {"person": Key("prose", "A question for a person.", missing=_MISSING)}
CHECK = COMMAND | RUBRIC | QUESTION
STEP = {
    "checks": Key("checks", "[Commands, rubrics and questions](gates.md#checks).", keys=CHECK, short="run"),
    "execute": Key("role", "The worker: its prompt, or a table.", keys=ROLE),
    "verify": Key("flag|role|roles", "The judge or judges. `false` lets the checks decide.", keys=ROLE, short="prompt"),
    "agree": Key("word", "How many judges must pass the work.", "all", ("all", "majority")),
    "reviewers": Key("roles", "Agents that give the worker notes, and no verdict.", keys=ROLE, short="prompt"),
    "revisions": Key("natural", "The rounds that a stage may use after its first."),
}
STAGE = {"name": Key("name", "The stage's name."), "goal": Key("prose", "What should be true after it."), **STEP}
LIMITS = {
    "rounds": Key("whole", "For one attempt.", Limits().rounds),
    "usd": Key("dollars", "For one attempt, and for any one run.", Limits().usd),
    "timeout": Key("duration", "For one round, one judge, or one check that has none of its own.", Limits().timeout),
    "steps": Key("whole", "Model calls in one round.", Limits().steps),
    "usd_per_day": Key("dollars", "For any 24 hours. By default, five times `usd`."),
    "tokens": Key("whole", "[For one attempt](gates.md#tokens-and-time)."),
    "time": Key("duration", "[For one attempt](gates.md#tokens-and-time)."),
}
NOTIFY = {
    "urls": Key("addresses", "Apprise addresses, or variables such as `$ALERT_URL`."),
    "deliver": Key("text", "A file to send when the goal is met. `{date}` is filled in."),
    "ping": Key("address", "An address that speaks healthchecks.io's protocol."),
}
IMAGE = {"apt": Key("texts", "Debian packages."), "pip": Key("texts", "Python packages.")}
SOURCE = {
    "file": Key("text", "A file, a folder or a glob."),
    **RUN,
    "run": RUN["run"]._replace(missing=""),
    "verify": Key("flag", "Show it to judges too.", False),
}
SERVER = {
    "command": Key("command", "The program to start."),
    "url": Key("text", "The address of a server that is already running."),
    "env": Key("variables", "Names of variables for the program."),
    "headers": Key("headers", "For the address. `$NAME` is filled in."),
    "timeout": Key("duration", "For starting, and for each call.", Server("").timeout),
    "execute": Key("texts", "The tools that workers may call. By default, all."),
    "verify": Key("texts", "The tools that judges may call. By default, none."),
}
SETUP = RUN | {"network": RUN["network"]._replace(default=True)}
GIT = {
    "branch": Key("ref", "The loop's own branch.", missing='is missing. Name the loop\'s own, such as "chore/deps".'),
    "base": Key("ref", "What the branch starts from, and is kept up to date with."),
    "remote": Key("ref|false", "`false` means no network at all.", "origin"),
    "setup": Key("tables", "Commands that prepare the worktree.", keys=SETUP, short="run"),
    "push": Key("flag", "Push the branch."),
    "pr": Key("flag", "Push it, and keep one pull request up to date through `gh`.", False),
}
KNOWLEDGE = {
    "folder": Key("text", "Where the base is.", "knowledge"),
    "domain": Key("text", "This loop's folder under domains/."),
}
TOP = {
    "goal": Key("prose", "What should be true.", missing=_NO_GOAL),
    "protect": Key("paths", "Globs that the worker may not change or add to.", ()),
    "may_change": Key(
        "paths", "Globs of [tests and settings](integrity.md) that it is the worker's job to change.", ()
    ),
    "redact": Key("paths", "Globs that agents may not read.", ()),
    "env": Key("variables", "Names of variables that tools and checks receive. `add` keeps their values."),
    "workspace": Key("text", "The folder to work in. Your home folder and the root are refused.", "."),
    "readable": Key("paths", "Paths that the [sandbox](safety.md) shows.", ()),
    "writable": Key("paths", "Paths that the sandbox lets the worker change.", ()),
    "on_impossible": Key("word", "`pause` holds the worker until `loopcron resume`.", "stop", ("stop", "pause")),
    "setup": Key("tables", "Commands that [prepare the workspace](safety.md#setup).", keys=SETUP, short="run"),
    **STEP,
    "stages": Key("tables", "[Steps](gates.md), each with its own worker and gate.", keys=STAGE, short="goal"),
    "limits": Key("table", "Rounds, dollars and time.", keys=LIMITS),
    "notify": Key("table", "Where [alerts](alerts.md) and results go.", keys=NOTIFY),
    "modal": Key("table", "What to install where the loop runs on [Modal](modal.md).", keys=IMAGE),
    "context": Key("tables", "[Files and command output](reach.md) for the prompt.", keys=SOURCE, short="file"),
    "mcp": Key("named", "[MCP servers](reach.md), by name.", keys=SERVER),
    "git": Key("table", "Work on a [branch](git.md), in a worktree of the loop's own.", keys=GIT),
    "knowledge": Key("text|table", "A Markdown [knowledge base](memory.md) that loops share.", keys=KNOWLEDGE),
}

PLACES = dict.fromkeys(ROLE, "execute") | dict.fromkeys(LIMITS, "limits") | dict.fromkeys(TOP, "")
"""The table in which a key belongs, for telling a misplaced key from a misspelt one."""
