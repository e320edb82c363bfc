"""The harness is whatever decides how a check measures. A pass must not depend on a change to it."""

from collections.abc import Callable
from functools import partial

from loopcron.gate.harness import tools
from loopcron.gate.harness.plan import WorkerChanges
from loopcron.gate.harness.reach import Reach
from loopcron.gate.harness.rerun import is_sandboxed, rerun
from loopcron.gate.harness.second_look import SecondLook
from loopcron.gate.results import CheckResult, Objection, TestReport
from loopcron.loop import Check, Stage
from loopcron.runtime.context import RoundContext
from loopcron.util.pycode import Code
from loopcron.workspace.diffs import FileChange


def objections(
    stage: Stage,
    context: RoundContext,
    results: list[CheckResult],
    work: list[FileChange],
    baseline_of: Callable[[Check], TestReport | None],
) -> list[Objection]:
    """For checks that all passed. One is run again only if the work touched its harness, or a test that failed."""
    changes = WorkerChanges(context, work)
    builders: list[Check] = []
    found = []
    for result in results:
        check = result.check
        if isinstance(check.run, Code):
            continue
        reach = Reach(check.run, changes.versions)
        earlier = [other for other in builders if is_sandboxed(other, stage) == is_sandboxed(check, stage)]
        run = partial(rerun, [*earlier, check], stage=stage, context=context)
        if objection := SecondLook(result, baseline_of(check), reach, changes, run).objection():
            found.append(objection)
        if reach.runs(tools.BUILDERS):
            builders.append(check)
    return found
