"""looper's specs as loops: a stage for the plan and one for the deliveries, under the rules of its runner contract."""

from pathlib import Path
from typing import TYPE_CHECKING

from loopcron.compat.looper import document
from loopcron.compat.looper.spec import CHECKPOINT, Spec, SpecGate, read_spec
from loopcron.config.reader import build
from loopcron.loop import Limits, LoopConfig, Role, Stage
from loopcron.util.pycode import Code

if TYPE_CHECKING:
    from loopcron.engine.strategy import RunStrategy
    from loopcron.runtime.budget import Budget
    from loopcron.state.snapshot import Snapshot

_OWN_KEYS = ("env", "notify", "protect", "modal")
"""Those of a loop file that a spec may give under `loopcron`."""


class Contract:
    """The value of `LoopConfig.strategy`."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.source = repr(spec)

    def __call__(self, state: "Snapshot", budget: "Budget") -> "RunStrategy":
        from loopcron.compat.looper.strategy import LooperStrategy

        return LooperStrategy(state, budget)


def load(path: Path) -> LoopConfig:
    top = document.read(path)
    spec = read_spec(top)
    own = top.table("loopcron", _OWN_KEYS).values
    plan = _stage(spec, spec.plan, 1)
    delivery = _stage(spec, spec.delivery, spec.iterations)
    pause = [Stage(plan.worker, name=CHECKPOINT, questions=(CHECKPOINT,), revisions=0)] if spec.checkpoint else []
    stages = (plan, *pause, delivery)
    members = (spec.host, *spec.plan.members, *spec.delivery.members)
    limits = Limits(
        rounds=sum((stage.revisions or 0) + 1 for stage in (plan, delivery)),
        timeout=max(member.timeout for member in members),
        time=spec.seconds,
    )
    return build({"goal": spec.goal, **own}, path, "loopcron.")._replace(
        stages=stages,
        limits=limits,
        redact=spec.redact,
        strategy=Code.of(Contract(spec)),
        records=(spec.state_file, spec.run_log),
        warnings=spec.warnings,
    )


def _stage(spec: Spec, gate: SpecGate, artifacts: int) -> Stage:
    # The cursor's count of rounds says which artifact is meant, so the cap that divides it is part of the goal.
    goal = f"{gate.artifact('N')} passes {gate.name} within {gate.revisions} revisions"
    judges: tuple[Role, ...] = (gate.judge.role._replace(prompt="\n".join(gate.rubrics)),) if gate.judge else ()
    return Stage(
        worker=spec.host.role,
        judges=judges,
        checks=tuple(gate.checks.values()),
        name=gate.stage,
        goal=goal,
        reviewers=tuple(reviewer.role for reviewer in gate.reviewers),
        questions=(*gate.questions.values(), *(["verdict"] if gate.decider == "human" else [])),
        revisions=artifacts * (gate.revisions + 1) - 1,
    )
