"""What a looper spec says. `loop.yaml` gets its compiler's defaults; `loop.resolved.json` gets none that matter."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from loopcron.compat.looper.document import Fields
from loopcron.loop import Check, Role
from loopcron.util.text import nearest, some
from loopcron.util.times import MINUTE

Decider = Literal["judge", "human", "passes"]

ALWAYS_REDACTED = (".env", ".env.*", "secrets/**", "**/*.key")
CHECKPOINT = "after_plan"
CONTEXT_FILE = "context.md"
_ARTIFACT = r"(?i)plan\.md|context\.md|delivery-\d+\.md|review-\w+-\d+\.md"
_EXPECT: dict[str, Literal["zero", "nonzero", "any"]] = {
    "exit_zero": "zero",
    "exit_nonzero": "nonzero",
    "stdout_contains": "any",
}
_VARIABLES = {
    "claude": (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR"),
    ),
    "codex": ("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_HOME"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "llm": ("OPENAI_API_KEY", "LLM_USER_PATH"),
    "ollama": ("OLLAMA_HOST",),
}
"""What the programs that looper offers read their keys and settings from."""


class Member(NamedTuple):
    """The host, or one of the council."""

    role: Role
    timeout: float
    judges: bool = False


class SpecSource(NamedTuple):
    file: str | None
    argv: tuple[str, ...] = ()
    timeout: float = 0


class SpecGate(NamedTuple):
    stage: str
    decider: Decider
    judge: Member | None
    reviewers: tuple[Member, ...]
    checks: dict[str, Check]
    questions: dict[str, str]
    """These and `checks` are by the criterion's id."""
    rubrics: tuple[str, ...]
    revisions: int

    @property
    def name(self) -> str:
        return f"{self.stage}_gate"

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.judge, *self.reviewers) if self.judge else self.reviewers

    def artifact(self, iteration: int | str) -> str:
        return "plan.md" if self.stage == "plan" else f"delivery-{iteration}.md"


class Spec(NamedTuple):
    statement: str
    done: str
    sources: tuple[SpecSource, ...]
    host: Member
    plan: SpecGate
    delivery: SpecGate
    iterations: int
    seconds: float | None
    patience: int
    """Rounds in a row that may fail alike."""
    asks_when_stalled: bool
    checkpoint: bool
    redact: tuple[str, ...]
    workspace: Path
    state_file: Path
    run_log: Path
    warnings: tuple[str, ...]

    @property
    def goal(self) -> str:
        return f"{self.statement}\n\nDone when: {self.done}" if self.done else self.statement


class Position(NamedTuple):
    """Which artifact a round is about."""

    spec: Spec
    gate: SpecGate
    round: int
    """Within the stage. 0 before its first."""
    iteration: int
    """The delivery's number, or 0 for the plan."""
    revision: int
    name: str
    path: Path


def read_spec(top: Fields) -> Spec:
    if top.values.get("version", 1) != 1:
        top.wrong("version", "1, the only version of looper's format")
    top.expect(
        *("version", "meta", "goal", "host", "council", "gates", "loop_control", "execution", "observability"),
        *("privacy", "workspace", "loopcron", "$schema", "compiled_at", "source", "criteria_by_id", "council_by_id"),
    )
    goal, gates, control, privacy = map(top.part, ("goal", "gates", "loop_control", "privacy"))
    goal.expect("statement", "definition_of_done", "context_sources", "verification")
    control.expect("max_iterations", "budget", "no_progress", "human_checkpoints", "stop_conditions")
    privacy.expect("egress")
    statement = goal.words("statement")
    egress = privacy.parts("egress")
    for entry in egress:
        entry.expect("to", "sends", "redact", "consent")
    criteria = _by_id(top, "criteria_by_id", goal.parts("verification"))
    listed = _by_id(top, "council_by_id", top.parts("council"))
    council = {id: _council_member(id, fields, egress) for id, fields in listed.items()}
    plan, delivery = (_gate(stage, gates, criteria, council) for stage in ("plan", "delivery"))
    gated = {id for gate in (plan, delivery) for id in gates.part(gate.name).texts("criteria")}
    for id, fields in criteria.items():
        if id not in gated:
            fields.warn("id", f'is in no gate\'s criteria, so "{id}" is not evaluated.')
    control.need("max_iterations")
    stall = control.part("no_progress")
    stall.expect("max_stalled_iterations", "signals", "action")
    workspace = _workspace(top)
    state_file, run_log = _records(top.part("observability"), workspace)
    return Spec(
        statement=statement,
        done=(goal.text("definition_of_done") or "").strip(),
        sources=tuple(map(_source, goal.parts("context_sources"))),
        host=_member("host", top.part("host")),
        plan=plan,
        delivery=delivery,
        iterations=control.count("max_iterations", 1),
        seconds=_seconds(control.part("budget")),
        patience=stall.count("max_stalled_iterations", 2),
        asks_when_stalled=stall.choice("action", ("stop", "human_checkpoint"), "stop") != "stop",
        checkpoint=CHECKPOINT in control.texts("human_checkpoints"),
        redact=tuple(dict.fromkeys([*ALWAYS_REDACTED, *(glob for entry in egress for glob in entry.texts("redact"))])),
        workspace=workspace,
        state_file=state_file,
        run_log=run_log,
        warnings=_warnings(top),
    )


def _by_id(top: Fields, index: str, listed: list[Fields]) -> dict[str, Fields]:
    """A resolved spec holds each list twice, and runners go by its index."""
    if top.compiled and index in top.values:
        indexed = top.part(index)
        return {id: indexed.part(id) for id in indexed.values}
    found: dict[str, Fields] = {}
    for fields in listed:
        id = fields.words("id")
        if id in found:
            fields.fail("id", f'is "{id}" a second time. Give each its own.')
        found[id] = fields
    return found


def _member(name: str, fields: Fields) -> Member:
    argv = fields.argv("invoke")
    variables = _VARIABLES.get(Path(argv[0]).stem) or _VARIABLES.get(fields.text("cli") or "", ())
    role = Role(agent="command", command=argv, model="", permissions="bypass", name=name, variables=variables)
    return Member(role, fields.count("timeout_sec", 600))


def _council_member(id: str, fields: Fields, egress: list[Fields]) -> Member:
    member = _member(id, fields)._replace(judges=fields.one_of("role", ("reviewer", "judge")) == "judge")
    local = fields.flag("local")
    if local or (local is None and not fields.compiled and fields.text("cli") == "ollama"):
        return member
    entries = [entry for entry in egress if entry.text("to") == id]
    named = sorted({what for entry in entries for what in entry.texts("sends")})
    sends = "the goal, the criteria, and each artifact at its gates" + (f" ({', '.join(named)})" if named else "")
    granted = bool(entries) and all(entry.values.get("consent") == "granted" for entry in entries)
    return member._replace(role=member.role._replace(sends=sends, consent=granted))


def _source(fields: Fields) -> SpecSource:
    if ("file" in fields.values) == ("cmd" in fields.values):
        fields.fail("file", "or `cmd` must be given, and not both.")
    if "file" in fields.values:
        return SpecSource(fields.words("file"))
    return SpecSource(None, fields.argv("cmd"), fields.count("timeout_sec", 60))


def _gate(stage: str, gates: Fields, criteria: dict[str, Fields], council: dict[str, Member]) -> SpecGate:
    gates.need(f"{stage}_gate")
    gate = gates.part(f"{stage}_gate")
    gate.expect("when", "members", "verdict_policy", "verdict_source", "criteria", "max_revisions")
    for key, known in (("criteria", criteria), ("members", council)):
        for id in gate.texts(key):
            if id not in known:
                hint = nearest(id, known) if known else "Define it, or drop it here."
                gate.fail(key, f'names "{id}", which the spec does not define. {hint}')
    fixed = gate.one_of("verdict_policy", ("revise_until_clean", "fixed_passes")) == "fixed_passes"
    source = "" if fixed else gate.words("verdict_source")
    judge = None if source == "human" else council.get(source)
    if source not in ("", "human") and not (judge and judge.judges):
        gate.fail("verdict_source", f'is "{source}", but must be "human" or the id of a member whose role is judge.')
    checks = {}
    questions = {}
    rubrics = []
    for id in dict.fromkeys(gate.texts("criteria")):
        fields = criteria[id]
        kind = fields.one_of("type", ("programmatic", "judge", "human"))
        if kind == "programmatic":
            checks[id] = _check(fields)
        elif kind == "human":
            questions[id] = fields.words("prompt")
        else:
            rubrics.append(f"{id}: {fields.words('rubric')}")
            if not judge:
                problem = f'names "{id}", which is not evaluated: only a judge as verdict_source does that.'
                gate.warn("criteria", problem)
    reviewers = tuple(council[id] for id in dict.fromkeys(gate.texts("members")) if not council[id].judges)
    decider: Decider = "judge" if judge else "human"
    revisions = gate.count("max_revisions", 0, least=0)
    return SpecGate(
        stage, "passes" if fixed else decider, judge, reviewers, checks, questions, tuple(rubrics), revisions
    )


def _check(fields: Fields) -> Check:
    argv = fields.argv("check")
    expect = _EXPECT[fields.one_of("expect", tuple(_EXPECT))]
    if expect == "any":
        fields.need("contains")
    contains = fields.text("contains") if expect == "any" else None
    return Check(argv, network=True, timeout=fields.count("timeout_sec", 300), expect=expect, contains=contains)


def _seconds(budget: Fields) -> float | None:
    budget.expect("usd", "tokens", "wall_clock_min")
    for key in ("usd", "tokens"):
        if budget.amount(key):
            budget.warn(key, "is not enforced: what a spec's programs use cannot be measured.")
    minutes = budget.amount("wall_clock_min") or (None if budget.compiled or "wall_clock_min" in budget.nulls else 30)
    return minutes and minutes * MINUTE


def _workspace(top: Fields) -> Path:
    fields = top.part("workspace")
    folder = top.path.parent
    name = fields.words("dir") if top.compiled else fields.text("dir") or "loop-workspace"
    workspace = Path(os.path.realpath(folder / name))
    if not workspace.is_relative_to(folder):
        fields.fail("dir", f"leads to {workspace}, outside the spec's folder. Name a folder within it.")
    if os.path.lexists(workspace) and not workspace.is_dir():
        fields.fail("dir", f"is {workspace}, which is not a folder.")
    return workspace


def _records(fields: Fields, workspace: Path) -> list[Path]:
    found: list[Path] = []
    for key, default in (("state_file", "state.json"), ("run_log", "run-log.md")):
        path = Path(os.path.realpath(workspace / (fields.text(key) or default)))
        if workspace not in path.parents:
            fields.fail(key, f"leads to {path}, outside the workspace. Give a plain file name.")
        if path in (*found, fields.path) or path.is_dir() or re.fullmatch(_ARTIFACT, path.name):
            fields.fail(key, f"is {path.name}, which is the name of something else. Give it another.")
        found.append(path)
    return found


def _warnings(top: Fields) -> tuple[str, ...]:
    control, execution = top.part("loop_control"), top.part("execution")
    for name in control.texts("human_checkpoints"):
        if name != CHECKPOINT:
            control.warn("human_checkpoints", f'has "{name}", but the only checkpoint is "{CHECKPOINT}".')
    isolation = execution.text("isolation")
    if isolation not in (None, "current_workspace"):
        execution.warn("isolation", f'is "{isolation}", but the programs run as you, in the spec\'s folder.')
    if blanks := dict.fromkeys(re.findall(r"\{\{[A-Z0-9_]+\}\}", repr(top.values))):
        top.warnings.append(f"The template's {some(blanks)} should be filled in before it runs.")
    return tuple(dict.fromkeys(top.warnings))
