"""Running a spec's programs as the user. Every prompt passes `send`, which scrubs it and then asks for consent."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC
from pathlib import Path

from loopcron.compat.looper.flagged import Flagged
from loopcron.compat.looper.journal import LooperJournal
from loopcron.compat.looper.prompts import quoted
from loopcron.compat.looper.spec import Member, SpecSource
from loopcron.errors import TRY_LATER, Blocked, Deferred, LoopcronError, OutOfBudget
from loopcron.events import Checked
from loopcron.gate import consent
from loopcron.gate.checks import OUTPUT_SIZE
from loopcron.loop import Check, Role, described, shown
from loopcron.outcomes import SETTLED
from loopcron.redact.redactor import MODEL_KEYS
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.sandbox import process
from loopcron.sandbox.process import ProcessResult
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import clip, encodable, printable
from loopcron.util.times import duration, iso

LARGEST_TEXT = 20_000_000
_NOT_RUN = (126, 127)


class Programs:
    def __init__(self, context: RoundContext, state: Snapshot, budget: Budget, journal: LooperJournal) -> None:
        self._context, self._state, self._budget, self._journal = context, state, budget, journal

    def seconds_left(self) -> float:
        """Raises if there are none. Checking a settled goal is no part of its attempt."""
        self._budget.count_time()
        if self._state.attempt.ended in SETTLED:
            return math.inf
        if (left := self._budget.seconds_left()) <= 0:
            raise OutOfBudget(
                f"The attempt has used its {duration(self._context.loop.limits.time or 0)}. Raise "
                "loop_control.budget.wall_clock_min, or start a new attempt with `loopcron run --fresh`."
            )
        return left

    def redact(self, text: str, destination: str, limit: int | None = None) -> str:
        clean, sources = self._flagged().redact(encodable(text))
        if (cleaner := self._context.redact(clean)) != clean:
            sources.append("a secret variable or setting")
        if sources:
            note = f"Content of {', '.join(sources)} was taken out of {destination}."
            self._journal.warn(note, "redaction_applied", sources=sources, destination=destination)
        return clip(cleaner, limit) if limit else cleaner

    def send(self, member: Member, prompt: str) -> str:
        context, role = self._context, member.role
        self.seconds_left()
        context.before_spending()
        prompt = self.redact(prompt, destination := f"the prompt for {role.name}")
        if role.sends:
            self._consent(role, destination)
        self._budget.note_unmetered()
        keys = {name: context.run.environ[name] for name in MODEL_KEYS if name in context.run.environ}
        result = self._run(role.command, member.timeout, prompt, keys)
        if result.code == 0:
            return result.out.strip()
        who = f"{role.name} (`{shown(role.command)}`)"
        if result.code is None:
            raise LoopcronError(f"{who} gave no answer in {duration(member.timeout)}. Raise its timeout_sec.")
        said = self.redact(result.err.strip() or result.out.strip(), f"the error of {role.name}", 600)
        kind = Deferred if result.code == TRY_LATER else Blocked if result.code in _NOT_RUN else LoopcronError
        raise kind(f"{who} failed with exit status {result.code}" + (f": {said}" if said else "."))

    def require(self, checks: Mapping[str, Check]) -> None:
        """No work mends a program that is not installed. One that is named by a path may be the host's to write."""
        for id, check in checks.items():
            program = check.run[0]
            if not os.path.dirname(program) and not shutil.which(program, path=self._context.run.environ.get("PATH")):
                raise Blocked(
                    f"The criterion {id} cannot run: {program} is not installed. Install it, or correct that."
                )

    def check(self, id: str, check: Check) -> Checked:
        assert check.timeout
        result = self._run(check.run, check.timeout)
        detail = _ending(result, check.timeout)
        started = not (result.code in _NOT_RUN and result.err.startswith(f"{check.run[0]}: "))
        if check.contains:
            ok = result.code is not None and check.contains in result.out
            detail += "" if ok else ", without that text"
        else:
            ok = result.code is not None and started and (result.code == 0) == (check.expect == "zero")
        self._journal.log("programmatic_check", criterion=id, passed=ok, returncode=result.code)
        output = self.redact(result.out + result.err, f"the output of {id}, for the review and the host", OUTPUT_SIZE)
        self._context.emit(checked := Checked(f"{id}: {described(check)}", ok, detail, printable(output)))
        return checked

    def context_from(self, source: SpecSource) -> str:
        if source.file is not None:
            status, text = self.read(self._context.loop.workspace / source.file)
            self._journal.log("context", source=source.file, status=status)
            return quoted(f"Context: {source.file}", text if status == "read" else f"[{status}]")
        result, command = self._run(source.argv, source.timeout), shown(source.argv)
        text = self.redact(output := result.out + result.err, f"the output of `{command}`, for the host")
        status = "read" if text == output else "scrubbed"
        self._journal.log("context_cmd", argv=source.argv, returncode=result.code, status=status)
        return quoted(f"Context: `{command}` ({_ending(result, source.timeout)})", text.strip() or "(no output)")

    def read(self, path: Path) -> tuple[str, str]:
        """The word "read" and a file's text, or else why it may not or cannot go into a prompt."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._context.loop.workspace):
            return "blocked: outside the spec's folder", ""
        if self._flagged().covers(path) or (self._context.scan.hides(real) and real not in self._context.loop.records):
            return "redacted", ""
        if not real.is_file():
            return "not a file" if real.exists() else "missing", ""
        if real.stat().st_size > LARGEST_TEXT:
            return "too large", ""
        return "read", real.read_text(encoding="utf-8-sig", errors="replace")

    def _flagged(self) -> Flagged:
        flagged = Flagged(self._context.loop.workspace, self._context.loop.redact)
        for name, why in flagged.blind_spots.items():
            note = f"{name} {why}, so its content would not be noticed in a prompt."
            self._journal.warn(note, "redaction_unscrubbable", source=name, reason=why)
        return flagged

    def _consent(self, role: Role, destination: str) -> None:
        context, journal = self._context, self._journal
        leaks = [f"Warning: {note}" for note in journal.values["warnings"] if f"{destination}." in str(note)]

        def ask(question: str) -> bool:
            return bool(context.run.person.confirm and context.run.person.confirm("\n".join([*leaks, question])))

        try:
            grant = consent.require_for(role, context.loop, context.run.folder, ask, context.run.clock())
        except Blocked:
            journal.update(failure=f"consent_refused:{role.name}")
            raise
        by = "spec" if grant.written else "person"
        record = {"granted_at": iso(grant.at, UTC), "by": by, "sends": [grant.sends], "redact": [*context.loop.redact]}
        if journal.values["consent"].get(role.name) != record:
            journal.log("consent", member=role.name, **record)
            journal.update(consent={**journal.values["consent"], role.name: record})

    def _run(self, argv: Sequence[str], timeout: float, stdin: str = "", keys: Mapping[str, str] = {}) -> ProcessResult:
        """With all of its standard output, since that may be an artifact."""
        context, out = self._context, bytearray()

        def keep(line: bytes) -> None:
            if len(out) <= LARGEST_TEXT:
                out.extend(line)

        result = process.run(
            argv,
            cwd=context.loop.workspace,
            env={**context.env(as_user=True), **keys},
            timeout=min(timeout, self.seconds_left()),
            stop=context.run.stop,
            stdin=stdin.encode(),
            on_line=keep,
        )
        if result.code is None:
            self.seconds_left()
        if len(out) > LARGEST_TEXT:
            raise LoopcronError(f"`{shown(tuple(argv))}` printed over {LARGEST_TEXT:,} bytes. Have it print less.")
        return result._replace(out=out.decode(errors="replace").replace("\r\n", "\n"))


def _ending(result: ProcessResult, timeout: float) -> str:
    return f"timed out after {duration(timeout)}" if result.code is None else f"exit {result.code}"
