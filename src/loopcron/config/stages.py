"""A loop's stages, each with its worker and gate. Without `[[stages]]`, the top of the file is the only one."""

from collections.abc import Callable

from loopcron.config import keys
from loopcron.config.roles import JUDGE, WORKER, read_role
from loopcron.config.table import Table
from loopcron.loop import Check, Role, Stage
from loopcron.util.pycode import Code


def read_stages(top: Table) -> tuple[Stage, ...]:
    if "stages" not in top:
        return (_stage(top, top, "main", ""),)
    tables = top.tables("stages")
    if not tables:
        top.fail("stages", "is empty. Add a [[stages]] table, or drop that line.")
    top.refuse(["checks"], "does not go with [[stages]]. Move each check into the stage that it belongs to.")
    stages: list[Stage] = []
    for number, table in enumerate(tables, 1):
        name = table["name"] or f"stage {number}"
        goal = table["goal"] or ""
        if any(name == earlier.name for earlier in stages):
            table.fail("name", f'is "{name}" a second time. Give each stage its own.')
        if not goal and number < len(tables):
            table.fail("goal", "is missing. Say what should be true after this stage; only the last may leave it out.")
        stages.append(_stage(table, top, name, goal))
    return tuple(stages)


def _stage(own: Table, top: Table, name: str, goal: str) -> Stage:
    def holder(key: str) -> Table:
        """A stage takes from the top of the file what it does not say itself."""
        return own if key in own else top

    checks, rubrics, questions = _checks(own)
    judges = _judges(holder("verify"), by_default=not rubrics)
    if not (checks or rubrics or questions or judges):
        own.fail("verify", "is false and there are no checks, so nothing could decide. Add a check or drop that line.")
    stage = Stage(
        worker=_single(holder("execute"), "execute", WORKER),
        judges=judges,
        checks=checks,
        name=name,
        goal=goal,
        rubrics=rubrics,
        reviewers=_members(holder("reviewers"), "reviewers", "reviewer"),
        questions=questions,
    )._replace(**{key: holder(key)[key] for key, row in keys.STEP.items() if not row.keys})
    names = [role.name for role in stage.roles[1:]]
    if twice := next((name for name in names if names.count(name) > 1), None):  # evidence is kept by name
        own.fail("verify", f'has two judges or reviewers named "{twice}". Give each its own `name`.')
    return stage if len(judges) > 1 else stage._replace(agree="all")


def _judges(holder: Table, *, by_default: bool) -> tuple[Role, ...]:
    verify = holder.values.get("verify", by_default)
    if isinstance(verify, bool):
        return (JUDGE,) if verify else ()
    if isinstance(verify, list):
        return _members(holder, "verify", "judge")
    if isinstance(verify, str) and verify.strip().lower() in ("true", "false", "yes", "no", "on", "off", "none"):
        holder.wrong("verify", "true or false, without quotes, or else what the judge must see")
    return (_single(holder, "verify", JUDGE),)


def _single(holder: Table, key: str, default: Role) -> Role:
    value = holder.values.get(key)
    if isinstance(value, str) or (isinstance(value, dict) and list(value) == ["file"]):
        return default._replace(prompt=holder.prompt(key))
    return read_role(holder.table(key), default)


def _members(holder: Table, key: str, noun: str) -> tuple[Role, ...]:
    numbered = enumerate(holder.tables(key), 1)
    return tuple(read_role(table, JUDGE._replace(name=f"{noun} {number}")) for number, table in numbered)


def _checks(own: Table) -> tuple[tuple[Check, ...], tuple[Role, ...], tuple[str, ...]]:
    checks: list[Check] = []
    rubrics: list[Role] = []
    questions: list[str] = []
    for table in own.tables("checks"):
        if "person" in table:
            table.only(keys.QUESTION)
            questions.append(table["person"])
        elif "judge" in table:
            table.only(keys.RUBRIC)
            rubric = read_role(table, JUDGE._replace(name=f"rubric {len(rubrics) + 1}"))
            rubrics.append(rubric._replace(prompt=table["judge"]))
        elif "run" in table:
            table.only(keys.COMMAND)
            checks.append(_command(table))
        else:
            table.fail("run", "is missing. A check has `run` (a command), `judge` (a rubric) or `person` (a question).")
    return tuple(checks), tuple(rubrics), tuple(questions)


def _command(table: Table) -> Check:
    run = table["run"]
    if isinstance(run, Code):
        others = sorted(table.values.keys() - {"run"})
        table.refuse(others, "is only for a command. A Python check passes when it returns True.")
        if not _takes_one_argument(run.value):  # or it would fail at every gate, and buy work that cannot fix it
            table.fail("run", f"must take one argument, the round, which {run.name} does not.")
    return table.fill(Check(run))


def _takes_one_argument(function: Callable[..., object]) -> bool:
    import inspect

    try:
        inspect.signature(function).bind("round")
    except (TypeError, ValueError):
        return False
    return True
