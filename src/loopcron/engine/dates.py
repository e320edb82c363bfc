"""On a new date, a stage that is about the date has not passed any more, so the cursor goes back to it.

That an earlier stage's check now fails is not enough, since a later stage may have used up what it looks for.
"""

import re
from datetime import date, datetime, timedelta
from functools import cached_property

from loopcron.engine import cursor, date_mentions
from loopcron.errors import Blocked, Deferred
from loopcron.events import Checked
from loopcron.gate.checks import run_one
from loopcron.loop import Stage, shown
from loopcron.runtime.callbacks import with_prompts
from loopcron.runtime.commands import CommandRunner
from loopcron.runtime.context import RoundContext
from loopcron.state.snapshot import Snapshot
from loopcron.util.log import debug
from loopcron.util.normalize_output import normalize_output
from loopcron.workspace import guard


def meet_date(state: Snapshot, context: RoundContext) -> None:
    """For a run whose date is not the one for which the stages before the cursor have passed."""
    attempt, asked, loop = state.attempt, state.question, context.loop
    if asked and asked.approved is None and asked.by != "dispute":
        return
    if attempt.stage and attempt.definition_hash == loop.definition_hash:  # or else a new attempt starts anyway
        guard.review_others(context.run.folder, loop)  # before any of the loop's scripts is run
        before = date.fromisoformat(state.date) if state.date else context.run.due.date() - timedelta(days=1)
        for at, stage in enumerate(loop.stages[: attempt.stage]):
            if _PassedStage(stage, context, before).has_lapsed():
                debug("the stage %s is about the date, so it is judged again", stage.name)
                cursor.enter_stage(attempt, at)
                break
    state.date = context.run.date


class _PassedStage:
    """No model is asked, and checks are run only as far as the answer needs them."""

    def __init__(self, stage: Stage, context: RoundContext, passed_on: date) -> None:
        self._stage = stage
        self._judged = bool(stage.judges or stage.rubrics or stage.questions)
        self._now = context._replace(stage=stage.name)
        due = datetime.combine(passed_on, context.run.due.timetz())
        self._then = self._now._replace(run=context.run._replace(due=due))

    def has_lapsed(self) -> bool:
        checks = self._stage.checks
        if any(re.search(date_mentions.VARIABLE, shown(check.run)) for check in checks):
            return True
        if self._judged and self._criteria_are_dated:
            return True
        return any(self._check_has_lapsed(at) for at in range(len(checks)))

    @cached_property
    def _criteria_are_dated(self) -> bool:
        criteria = self._criteria(self._now)
        dates = self._then.run.due.date(), self._now.run.due.date()
        if criteria != self._criteria(self._then) or date_mentions.in_words(criteria, *dates):
            return True
        judges = (*self._stage.rubrics, *self._stage.judges)
        return any(date_mentions.in_code(judge.custom or judge.command, self._now) for judge in judges)

    def _criteria(self, context: RoundContext) -> str:
        """A prompt that is a function may read the date too."""
        stage = with_prompts(self._stage._replace(worker=self._stage.worker._replace(prompt="")), context)
        prompts = [judge.prompt for judge in (*stage.rubrics, *stage.judges)]
        return "\n".join([stage.goal or context.loop.goal, *prompts, *stage.questions])

    def _check_has_lapsed(self, at: int) -> bool:
        now = self._results_now[at]
        if now.ok and not self._judged:
            return False
        reads_date = date_mentions.in_code(self._stage.checks[at].run, self._now)
        if now.ok:  # the judges are shown what it prints
            return reads_date and (self._names_today(now) or _said(now) != _said(self._results_then[at]))
        return reads_date or self._criteria_are_dated or self._names_today(now) or self._results_then[at].ok

    def _names_today(self, checked: Checked) -> bool:
        """With a time after it, a date is only a log line's stamp."""
        spelled = self._now.run.date.replace("-", "[-/_.]?")
        return bool(re.search(rf"(?<!\d){spelled}(?!\d|[T _-]\d\d)", checked.output))

    @cached_property
    def _results_now(self) -> list[Checked]:
        return self._run_checks(self._now)

    @cached_property
    def _results_then(self) -> list[Checked]:
        return self._run_checks(self._then)

    def _run_checks(self, context: RoundContext) -> list[Checked]:
        """One that cannot run counts as failed. If the stage is dated, its gate says why."""
        results = []
        with CommandRunner(context, as_user=self._stage.worker.as_user) as runner:
            for check in self._stage.checks:
                try:
                    results.append(run_one(runner, check, self._stage, context).checked)
                except (Blocked, Deferred) as problem:
                    results.append(Checked(shown(check.run), False, "not run", str(problem)))
        return results


def _said(checked: Checked) -> str:
    """Without the time of day, which a log line may begin with."""
    return re.sub(r"\d\d:\d\d:\d\d[.,]?\d*", "", normalize_output(checked.output))
