"""How the knowledge base takes part in a run. A run with no round imports only this and `recall`."""

from collections.abc import Callable
from functools import partial

from loopcron.agents.tools.toolbox import ToolSpec
from loopcron.events import Who
from loopcron.extensions.knowledge import recall
from loopcron.loop import Stage
from loopcron.outcomes import Ending
from loopcron.runtime.context import RoundContext
from loopcron.runtime.extension import Extension, OfferedTool
from loopcron.state.home import JOURNAL
from loopcron.state.snapshot import Snapshot

REMEMBER = ToolSpec(
    "remember",
    'Keep something for later runs and other loops. `kind` is "signal" (evidence that may recur) or "note" (a decision '
    "or lesson; cite records as [[name]]). To count a known signal again or add to a note, give its [[name]] as "
    "`title`. Keep dates and passing figures out of a title.",
    {"kind": str, "title": str},
    {"text": str, "new": bool},
)


class KnowledgeBase(Extension):
    """Also for a loop that no longer has a base, while a killed run's journal is yet to be written to it."""

    def before_round(self, context: RoundContext, stage: Stage, state: Snapshot) -> None:
        if context.loop.knowledge:
            from loopcron.extensions.knowledge import keeping

            keeping.before_round(stage.worker, context, state)

    def prompt(self, context: RoundContext, stage: Stage, who: Who) -> str:
        if not context.loop.knowledge:
            return ""
        return recall.for_worker(context, stage) if who == "worker" else recall.for_judge(context)

    def tools(self, context: RoundContext, who: Who, taken: list[str], until: Callable[[], float]) -> list[OfferedTool]:
        if who == "judge" or not context.loop.knowledge:
            return []
        from loopcron.extensions.knowledge.remember import by_tool

        return [(REMEMBER, partial(by_tool, context))]

    def after_round(self, context: RoundContext, stage: Stage, note: str) -> None:
        from loopcron.extensions.knowledge import keeping

        keeping.after_round(stage.worker, note, context)

    def after_run(self, context: RoundContext, ending: Ending, state: Snapshot) -> None:
        if (context.run.folder / JOURNAL).exists():
            from loopcron.extensions.knowledge import keeping

            keeping.after_run(ending, context, state)
