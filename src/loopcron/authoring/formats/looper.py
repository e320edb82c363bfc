"""Converts a looper spec to a loop file of two stages. There its models use tools, while looper's only print text."""

import shlex
from pathlib import Path
from typing import Any

from loopcron.authoring.formats.drafting import dumps, non_empty
from loopcron.authoring.formats.recipe import Reading, Recipe, name_for
from loopcron.compat.looper import document
from loopcron.compat.looper.spec import ALWAYS_REDACTED, Member, Spec, SpecGate, read_spec
from loopcron.loop import CLIS, Check, name_of
from loopcron.util.times import MINUTE


def read(path: Path) -> Reading:
    top = document.read(path)
    spec = read_spec(top)
    meta = top.part("meta")
    problems = [warning for warning in spec.warnings if not warning.startswith("`loop_control.budget.")]
    budget = top.part("loop_control").part("budget")
    values = non_empty(
        goal=spec.goal,
        redact=[glob for glob in spec.redact if glob not in ALWAYS_REDACTED],
        context=[{"file": source.file} if source.file else {"run": list(source.argv)} for source in spec.sources],
        limits=non_empty(
            usd=budget.amount("usd"),
            tokens=int(budget.amount("tokens") or 0),
            time=spec.seconds and _duration(spec.seconds),
            timeout=_duration(spec.host.timeout),
        ),
        execute=_agent(spec.host, problems),
        stages=[_stage(spec, gate, problems) for gate in (spec.plan, spec.delivery)],
    )
    if "loopcron" in top.values:
        problems.append("`loopcron` was left out. Copy its keys into the loop file.")
    here = path.parent.samefile(".")
    if not here and (spec.sources or spec.plan.checks or spec.delivery.checks):
        problems.append("Its checks and context name files from its own folder. Import it there, or correct the paths.")
    run = f"`loopcron run {shlex.quote(path.name if here else str(path))}`"
    problems.append(f"Its workspace, iterations and egress rules are not kept. {run} keeps them.")
    title = meta.text("name") or name_of(path)
    summary = meta.text("description") or ""
    recipe = Recipe(name_for(title), title, str(path), summary, prompt=spec.goal, toml=dumps(values))
    return Reading([recipe], [f"{path}: {problem}" for problem in dict.fromkeys(problems)])


def _duration(seconds: float) -> str:
    return f"{seconds:.0f}s" if seconds % MINUTE else f"{seconds / MINUTE:.0f}m"


def _agent(member: Member, problems: list[str]) -> dict[str, Any]:
    program = Path(member.role.command[0]).stem
    if program in CLIS:
        if len(member.role.command) > 2:
            problems.append(f"The options that {member.role.name} gives to {program} were left out.")
        return {"agent": program}
    problems.append(f"{member.role.name} ran `{program}`. The built-in agent takes its place.")
    return {}


def _stage(spec: Spec, gate: SpecGate, problems: list[str]) -> dict[str, Any]:
    planning = gate is spec.plan
    rubric = "\n".join(gate.rubrics)
    questions = list(gate.questions.values())
    if gate.decider == "human" or (planning and spec.checkpoint):
        questions.append("Is this the right plan?" if planning else "Is the work done?")
    if gate.decider == "passes":
        problems.append(f"{gate.name} makes a fixed number of passes. Here a judge decides when it is done.")

    def member(one: Member) -> dict[str, Any]:
        return non_empty(name=one.role.name, prompt=rubric, **_agent(one, problems))

    stage = non_empty(
        name=gate.stage,
        goal="plan.md holds a plan for reaching the goal" if planning else "",
        checks=[*map(_check, gate.checks.values()), *({"person": question} for question in questions)],
        verify=member(gate.judge) if gate.judge else rubric,
        reviewers=[member(reviewer) for reviewer in gate.reviewers],
    )
    return {**stage, "revisions": gate.revisions}


def _check(check: Check) -> dict[str, Any]:
    expect = "" if check.expect == "zero" else check.expect
    return non_empty(run=list(check.run), expect=expect, contains=check.contains)
