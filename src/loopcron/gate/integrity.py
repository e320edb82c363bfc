"""Whether checks that passed may be believed, given all that workers changed. No model is asked."""

from functools import cached_property, partial

from loopcron.agents import prompts
from loopcron.agents.tools.toolbox import RECORDS
from loopcron.events import WorkFinding
from loopcron.gate import counting, findings, harness
from loopcron.gate.results import CheckResult, Objection
from loopcron.loop import Stage
from loopcron.runtime.context import RoundContext
from loopcron.state import files
from loopcron.state.snapshot import Snapshot
from loopcron.workspace.baseline import Baseline
from loopcron.workspace.diffs import FileChange
from loopcron.workspace.patterns import Patterns

_FINDINGS_KEPT = 20


class Inspection:
    """Of the work since the baseline. Each part is done once, and only if it is asked for."""

    def __init__(self, stage: Stage, context: RoundContext, state: Snapshot, results: list[CheckResult]) -> None:
        self._stage = stage
        self._context = context
        self._state = state
        self._results = results

    @cached_property
    def files(self) -> list[FileChange]:
        return Baseline(self._context.run.folder, self._state).work(self._context.loop.workspace)

    def objections(self) -> list[Objection]:
        context, state, results = self._context, self._state, self._results
        baseline_of = partial(counting.baseline_of, context, state)
        # Counting costs nothing, and a second look runs the checks again.
        return counting.objections(context, state, results, self.files) or harness.objections(
            self._stage, context, results, self.files, baseline_of
        )

    @cached_property
    def findings(self) -> list[WorkFinding]:
        context, allowed = self._context, Patterns(self._context.loop.may_change)
        found = [
            finding._replace(
                file=context.redact(finding.file),
                text=context.redact(finding.text, 300),
                serious=finding.serious and not allowed(finding.file),
            )
            for finding in (
                *counting.findings(context, self._state, self._results, self.files),
                *findings.find(self._redacted, context.loop.workspace),
            )
        ]
        found.sort(key=lambda finding: not finding.serious)
        for finding in found:
            context.emit(finding)
        self._state.findings = [finding.described for finding in found[:_FINDINGS_KEPT]]
        return found

    @cached_property
    def _redacted(self) -> list[FileChange]:
        """Secrets go first, so that no cut of a diff or a quoted line leaves half of one."""
        return [file._replace(before=self._clean(file.before), after=self._clean(file.after)) for file in self.files]

    def for_judges(self) -> prompts.Work:
        shown = self._redacted
        whole = "".join(f"--- {file.line}\n{file.diff()}\n" for file in shown)
        files.replace(
            self._context.run.folder / RECORDS[prompts.DIFF],
            self._context.redact(whole, report=False).encode(),
            sync=False,
        )
        state = self._state
        earlier = [objection for objection in state.objections if objection.after_round < state.rounds_total]
        return prompts.Work(shown, self.findings, earlier, state.report)

    def _clean(self, data: bytes | None) -> bytes | None:
        if data is None or b"\0" in data or len(data) > 1_000_000:
            return data  # no diff shows it
        return self._context.redact(data.decode(errors="replace"), report=False).encode()
