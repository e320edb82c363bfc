"""A loop's stages, each with its worker and gate. Without `[[stages]]`, the top of the file is the only one."""

from collections.abc import Callable
from typing import Literal

from loopcron.config.roles import ROLE_KEYS, role_from
from loopcron.config.table import Table
from loopcron.loop import JUDGE_MODEL, WORKER_MODEL, Check, Role, Stage
from loopcron.util.pycode import Code

STAGE_KEYS = ("checks", "execute", "verify", "agree", "reviewers", "revisions")
MEMBER_KEYS = (*ROLE_KEYS, "name", "vendor", "consent", "ask", "tools", "until")
_WORKER = Role(model=WORKER_MODEL)
_JUDGE = Role(model=JUDGE_MODEL, permissions="read")
_EXPECT: tuple[Literal["zero", "nonzero", "any"], ...] = ("zero", "nonzero", "any")


def read_stages(top: Table) -> tuple[Stage, ...]:
    if "stages" not in top.values:
        return (_stage(top, top, "main", ""),)
    tables = top.items("stages", ("name", "goal", *STAGE_KEYS), short="goal")
    if not tables:
        top.fail("stages", "is empty. Add a [[stages]] table, or drop that line.")
    if "checks" in top.values:
        top.fail("checks", "does not go with [[stages]]. Move each check into the stage that it belongs to.")
    stages: list[Stage] = []
    for number, table in enumerate(tables, 1):
        name, goal = (table.text("name") or f"stage {number}").strip(), table.prompt("goal")
        if any(name == earlier.name for earlier in stages):
            table.fail("name", f'is "{name}" a second time. Give each stage its own.')
        if not goal and number < len(tables):
            table.fail("goal", "is missing. Say what should be true after this stage; only the last may leave it out.")
        stages.append(_stage(table, top, name, goal))
    return tuple(stages)


def _stage(own: Table, top: Table, name: str, goal: str) -> Stage:
    def holder(key: str) -> Table:
        """A stage takes from the top of the file what it does not say itself."""
        return own if key in own.values else top

    checks, rubrics, questions = _checks(own)
    verify = holder("verify").values.get("verify", not rubrics)
    if isinstance(verify, str) and verify.strip().lower() in ("true", "false", "yes", "no", "on", "off", "none"):
        holder("verify").wrong("verify", "true or false, without quotes, or else what the judge must see")
    if isinstance(verify, list):
        judges = _members(holder("verify"), "verify", "judge")
    else:
        judges = (_single(holder("verify"), "verify", _JUDGE._replace(name="judge")),) if verify is not False else ()
    if not (checks or rubrics or questions or judges):
        own.fail("verify", "is false and there are no checks, so nothing could decide. Add a check or drop that line.")
    agree = holder("agree").choice("agree", ("all", "majority"), "all")
    revisions = holder("revisions").values.get("revisions")
    if revisions is not None and (type(revisions) is not int or revisions < 0):
        holder("revisions").wrong("revisions", "a whole number, 0 or more")
    stage = Stage(
        worker=_single(holder("execute"), "execute", _WORKER._replace(name="worker")),
        judges=judges,
        checks=checks,
        name=name,
        goal=goal,
        agree="majority" if agree == "majority" and len(judges) > 1 else "all",
        rubrics=rubrics,
        reviewers=_members(holder("reviewers"), "reviewers", "reviewer"),
        questions=questions,
        revisions=revisions,
    )
    names = [role.name for role in stage.roles[1:]]
    if twice := next((name for name in names if names.count(name) > 1), None):  # evidence is kept by name
        own.fail("verify", f'has two judges or reviewers named "{twice}". Give each its own `name`.')
    return stage


def _single(holder: Table, key: str, default: Role) -> Role:
    value = holder.values.get(key, {})
    if key == "verify" and value is True:
        return default
    if isinstance(value, str) or (isinstance(value, dict) and list(value) == ["file"]):
        return default._replace(prompt=holder.prompt(key))
    return _member(holder.table(key, MEMBER_KEYS), default)


def _members(holder: Table, key: str, noun: str) -> tuple[Role, ...]:
    tables = holder.items(key, MEMBER_KEYS, short="prompt")
    return tuple(_member(table, _JUDGE._replace(name=f"{noun} {number}")) for number, table in enumerate(tables, 1))


def _member(table: Table, default: Role) -> Role:
    values, working = table.values, default.name == "worker"
    if isinstance(custom := values.get("agent"), Code):
        role = _custom(table, custom, "work" if working or default.name.startswith("reviewer") else "judge")
    else:
        role = role_from(table, default)
        if role.permissions == "auto" and not working:  # nothing would check, guard or undo what it changed
            role = role._replace(permissions="read")
    built_in = role.agent == "anthropic"
    if values.get("tools") and not built_in:
        table.fail("tools", "is only for the built-in agent.")
    for key in ("ask", "until"):
        if values.get(key) and not (built_in and working):
            table.fail(key, "is only for the built-in worker.")
    tools, until = values.get("tools", []), values.get("until")
    if not isinstance(tools, list) or not all(isinstance(code, Code) for code in (*tools, *filter(None, [until]))):
        table.fail("until" if until else "tools", "takes Python functions, so it needs a loop.py. See docs/library.md.")
    return role._replace(
        name=(table.text("name") or default.name).strip(),
        vendor=table.text("vendor"),
        consent=bool(table.flag("consent")),
        ask=bool(table.flag("ask")),
        tools=tuple(tools),
        until=until,
    )


def _custom(table: Table, agent: Code, method: str) -> Role:
    if not callable(getattr(agent.value, method, None)):
        table.fail("agent", f"must have a method {method}(prompt, round), which {agent.name} lacks.")
    for key in ROLE_KEYS:
        if key in table.values and key not in ("agent", "prompt", "network"):
            table.fail(key, "does not go with an agent of your own, which runs in this process, as you.")
    prompt, network = table.prompt("prompt"), bool(table.flag("network"))
    return Role(prompt, "custom", model="", permissions="bypass", network=network, custom=agent)


def _checks(own: Table) -> tuple[tuple[Check, ...], tuple[Role, ...], tuple[str, ...]]:
    checks, rubrics, questions = list[Check](), list[Role](), list[str]()
    judge_keys = ("judge", *(key for key in MEMBER_KEYS if key != "prompt"))
    for table in own.items("checks", (*Check._fields, *judge_keys, "person"), short="run"):
        if "person" in table.values:
            table.only(("person",))
            questions.append(table.prompt("person"))
        elif "judge" in table.values:
            table.only(judge_keys)
            rubric = _member(table, _JUDGE._replace(name=f"rubric {len(rubrics) + 1}"))
            rubrics.append(rubric._replace(prompt=table.prompt("judge")))
        elif "run" in table.values:
            table.only(Check._fields)
            checks.append(_command(table))
        else:
            table.fail("run", "is missing. A check has `run` (a command), `judge` (a rubric) or `person` (a question).")
    return tuple(checks), tuple(rubrics), tuple(questions)


def _command(table: Table) -> Check:
    if isinstance(code := table.values["run"], Code):
        for key in sorted(table.values.keys() - {"run"}):
            table.fail(key, "is only for a command. A Python check passes when it returns True.")
        if not _takes_one_argument(code.value):  # or it would fail at every gate, and buy work that cannot mend it
            table.fail("run", f"must take one argument, the round, which {code.name} does not.")
    return Check(
        run=table.command("run"),
        network=bool(table.flag("network")),
        sandbox=table.flag("sandbox"),
        timeout=table.duration("timeout"),
        expect=table.choice("expect", _EXPECT, "zero"),
        contains=table.text("contains"),
    )


def _takes_one_argument(function: Callable[..., object]) -> bool:
    import inspect

    try:
        inspect.signature(function).bind("round")
    except (TypeError, ValueError):
        return False
    return True
