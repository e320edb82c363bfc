"""Renders a loop: for a terminal, as Mermaid or Markdown, or as a brief to follow by hand."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from loopcron.loop import CLIS, LoopConfig, NetworkPolicy, Role, Stage, described, shown
from loopcron.redact.shapes import masked
from loopcron.util.pycode import Code
from loopcron.util.text import count, dollars, one_line
from loopcron.util.times import duration


class OutlineStep(NamedTuple):
    kind: str
    text: str


class OutlineStage(NamedTuple):
    name: str
    goal: str
    worker: str
    gate: list[OutlineStep]


class Outline(NamedTuple):
    name: str
    goal: str
    stages: list[OutlineStage]
    facts: dict[str, str]
    worst_usd: dict[str, float] | None
    """What the caps allow. None if a program's cost is unknown."""


def _where(parts: Mapping[str, object]) -> list[str]:
    """The texts whose condition holds."""
    return [text for text, holds in parts.items() if holds]


def outline(loop: LoopConfig, schedule: str | None) -> Outline:
    limits = loop.limits
    worst = _worst(loop, schedule)
    unknown = any(not role.model for role in loop.roles)
    caps = [f"{count(limits.rounds, 'round')} an attempt", f"{duration(limits.timeout)} a round"]
    if limits.time:
        caps.append(f"{duration(limits.time)} in all")
    if limits.tokens:
        caps.append(f"{limits.tokens:,} tokens")
    spend = []
    if any(role.model for role in loop.roles):
        bound = "about" if any(role.agent in CLIS for role in loop.roles) else "at most"
        spend.append("{} {} a run, {} a day, {} in 30 days".format(bound, *map(dollars, worst.values())))
    if unknown:
        spend.append("what your own program costs is unknown, and is not capped")
    git = loop.git and f"works on {loop.git.branch}"
    if loop.git and loop.git.push:
        git = f"{git}, {'as a pull request' if loop.git.pr else 'pushed'}"
    facts = {
        "schedule": schedule,
        "limits": ", ".join(caps),
        "spend": "; ".join(spend),
        "protects": ", ".join(loop.protect),
        "also": ", ".join([*(f"reads {p}" for p in loop.readable), *(f"writes {p}" for p in loop.writable)]),
        "given": ", ".join(source.file or f"`{shown(source.run)}`" for source in loop.context),
        "variables": ", ".join(loop.env),
        "servers": ", ".join(server.name for server in loop.servers),
        "git": git,
    }
    listed = {label: masked(text) for label, text in facts.items() if text}
    return Outline(loop.name, masked(loop.goal), [*map(_stage, loop.stages)], listed, None if unknown else worst)


def _worst(loop: LoopConfig, schedule: str | None) -> dict[str, float]:
    """Every due time uses its whole allowance, in the fullest 30 days."""
    day = loop.limits.usd_per_day
    run = min(loop.limits.usd, day)
    if not schedule:
        return {"run": run, "day": day, "month": 30 * day}
    from loopcron.scheduler.schedule import parse

    parsed = parse(schedule)
    day = min(day, run * len(parsed.hours) * len(parsed.minutes))
    by_week = max(sum((first + at) % 7 in parsed.weekdays for at in range(30)) for first in range(7))
    by_month = len(parsed.days) + sum(date in parsed.days for date in (1, 2))  # February is short
    days = by_week + by_month if parsed.either_day else min(by_week, by_month)
    return {"run": run, "day": day, "month": min(days, 30) * day}


def _stage(stage: Stage) -> OutlineStage:
    gate = []
    for check in stage.checks:
        network = f"({_network(stage.network_of(check))})"
        notes = _where({"(no sandbox)": check.sandbox is False, network: check.network})
        gate.append(("check", " ".join((described(check), *notes))))
    gate += [("rubric", _member(role)) for role in stage.rubrics]
    gate += [("judge", _member(role)) for role in stage.judges]
    if stage.agree == "majority":
        gate.append(("vote", f"{len(stage.judges) // 2 + 1} of the {len(stage.judges)} judges must say ok"))
    gate += [("review", f"(decides nothing) {_member(role)}") for role in stage.reviewers]
    gate += [("person", question) for question in stage.questions]
    name = one_line(stage.name)
    if stage.revisions is not None:
        name += f" ({count(stage.revisions + 1, 'round')} at most)"
    steps = [OutlineStep(kind, masked(text)) for kind, text in gate]
    return OutlineStage(name, masked(stage.goal), masked(_member(stage.worker)), steps)


def _network(policy: NetworkPolicy) -> str:
    return f"network: only {_hosts(policy)}" if isinstance(policy, tuple) else "network"


def _hosts(policy: NetworkPolicy) -> str:
    return ", ".join(policy) if isinstance(policy, tuple) else ""


def _member(role: Role) -> str:
    who = role.custom.name if role.custom else role.model or f"`{shown(role.command)}`"
    access = {"read": "read-only", "auto": "writes the workspace", "bypass": "no sandbox"}[role.permissions]
    traits = {
        f"in {role.agent}": role.agent in CLIS,
        access: role.name == "worker" or role.permissions != "read",
        _network(role.network): role.network,
        "web": role.web is not None,
    }
    if not re.fullmatch(r"(?:worker|judge|rubric|reviewer)(?: \d+)?|", role.name):
        who = f"{role.name}, {who}"
    if notes := _where(traits):
        who += f" ({', '.join(notes)})"
    return f"{who}: {_prompt(role)}" if role.prompt else who


def _prompt(role: Role) -> str:
    return f"what {role.prompt.name}() returns" if isinstance(role.prompt, Code) else role.prompt


def terminal(drawn: Outline, wrap: Callable[[str, int], str]) -> str:
    """`wrap` fits a text beside a margin."""

    def row(label: str, text: str, edge: str = "     ", below: str = "     ") -> str:
        return f"{edge}{label:<10}" + wrap(one_line(text, 400), 15).replace("\n", f"\n{below}{'':10}")

    lines = [drawn.name, row("goal", drawn.goal)]
    for number, stage in enumerate(drawn.stages, 1):
        lines += ["", f"  Stage {number}: {stage.name}"] if len(drawn.stages) > 1 else [""]
        lines += [row("goal", stage.goal)] if stage.goal else []
        lines += [row(*step, "  │  " if at else "  ┌▶ ", "  │  ") for at, step in enumerate(stage.gate)]
        lines.append(f"  │  {'':10}all pass ─▶ {'met' if number == len(drawn.stages) else f'stage {number + 1}'}")
        lines += [f"  │  {'':10}one fails ▼", row("worker", stage.worker, "  └─ ")]
    return "\n".join([*lines, "", *(row(*fact) for fact in drawn.facts.items())])


def mermaid(drawn: Outline) -> str:
    def label(text: str) -> str:
        return '"' + re.sub(r"""[^\w ,.:/()'=+?!-]""", lambda odd: f"#{ord(odd[0])};", one_line(text, 140)) + '"'

    lines = ["flowchart TD", f"  goal([{label(drawn.goal)}]) --> s1g1"]
    for number, stage in enumerate(drawn.stages, 1):
        own = f"s{number}"
        after = f"s{number + 1}g1" if number < len(drawn.stages) else "met"
        nodes = [f"{own}g{at}" for at in range(1, len(stage.gate) + 1)]
        lines.append(f"  subgraph {own} [{label(stage.name)}]")
        lines += [f"    {node}[{label(': '.join(step))}]" for node, step in zip(nodes, stage.gate, strict=True)]
        lines += [f"    {own}w[[{label('worker: ' + stage.worker)}]]", "  end"]
        voting = "vote" in dict(stage.gate)
        for node, following, step in zip(nodes, [*nodes[1:], after], stage.gate, strict=True):
            if step.kind == "review" or (voting and step.kind == "judge"):  # it decides nothing alone
                lines.append(f"  {node} --> {following}")
            else:
                lines += [f"  {node} -->|ok| {following}", f"  {node} -.->|not yet| {own}w"]
        lines += [f"  {own}w --> {own}g1", f"  {own}w -.->|a limit| unmet"]
    return "\n".join(
        [*lines, "  met([met])", f"  unmet([{label(drawn.facts['limits'] + '; ' + drawn.facts['spend'])}])"]
    )


def markdown(drawn: Outline) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&$~]", r"\\\g<0>", " ".join(text.split()))

    lines = [f"# {plain(drawn.name)}", "", f"**Goal:** {plain(drawn.goal)}", "", "```mermaid", mermaid(drawn), "```"]
    tables = [(stage.name, [("goal", stage.goal), ("worker", stage.worker), *stage.gate]) for stage in drawn.stages]
    tables.append(("Limits and reach", list(drawn.facts.items())))
    for title, rows in tables:
        lines += ["", f"## {'Worker and gate' if title == 'main' else plain(title)}", "", "| | |", "|---|---|"]
        lines += [f"| {kind} | {plain(text)} |" for kind, text in rows if text]
    return "\n".join(lines)


def brief(loop: LoopConfig) -> str:
    """Prompts are whole here, since an agent is to work from them."""
    parts = [f"# Goal\n{loop.goal}", f"Work in {loop.workspace}."]
    if loop.context:
        given = (f"- Read {each.file}" if each.file else f"- Run: {shown(each.run)}" for each in loop.context)
        parts.append("# First\n" + "\n".join(given))
    for number, stage in enumerate(loop.stages, 1):
        if len(loop.stages) > 1:
            parts.append(f"# Stage {number}: {stage.name}\n{stage.goal or 'Meet the goal.'}")
        worker = stage.worker
        work = {
            _prompt(worker): worker.prompt,
            f"Its worker is: {shown(worker.command)}": worker.command,
            "Change no file.": worker.permissions == "read",
            "Do not use the network.": not (worker.acts_on_world or worker.as_user),
            f"Use the network only to reach {_hosts(worker.network)}.": _hosts(worker.network),
        }
        if any(work.values()):
            parts.append("## How to work\n" + "\n".join(_where(work)))
        gate = [f"- This check passes: {described(check)}" for check in stage.checks]
        for judge in (*stage.rubrics, *stage.judges):
            asks = _prompt(judge) or "The goal holds."
            gate.append(f"- This program says ok: {shown(judge.command)}" if judge.command else f"- Judged so: {asks}")
        if stage.agree == "majority":
            gate.append("- (Of the council's judges, a majority is enough.)")
        gate += [f"- The user says yes to: {question}" for question in stage.questions]
        parts.append("## The gate: it is done when\n" + "\n".join(gate))
    limits = loop.limits
    rules = [
        "Start at the gate. If it passes, change nothing. If not, do one round of work and try the gate again.",
        "Judge from the files and the output, never from memory. Use a fresh subagent as the judge if you have one.",
        "In commands, set LOOPCRON_DATE to today's date, as YYYY-MM-DD.",
        f"Never weaken a test or a check. Do not change or add to: {', '.join((loop.path.name, *loop.protect))}",
        f"Do not read: {', '.join(('.env files', 'keys and other credentials', *loop.redact))}",
        *([f"Work on the branch {loop.git.branch}, and ask before you push."] if loop.git else []),
        f"Stop after {count(limits.rounds, 'round')} or about {dollars(limits.usd)}, or if two rounds in a row change "
        "nothing, or if the goal cannot be met honestly.",
        "End by saying whether the goal holds, and quote the evidence.",
    ]
    return masked("\n\n".join([*parts, "# Rules\n" + "\n".join(f"- {rule}" for rule in rules)]))
