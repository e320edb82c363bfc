"""Running a spec's programs as the user. Every prompt passes `send`, which redacts it and then asks for consent."""

import fnmatch
import math
import os
import shutil
from datetime import UTC
from functools import cache
from pathlib import Path

from loopcron.compat.looper.journal import LooperJournal
from loopcron.compat.looper.prompts import quoted
from loopcron.compat.looper.spec import Member, Spec, SpecSource
from loopcron.errors import Blocked, LoopcronError, OutOfBudget
from loopcron.events import Checked, Notice
from loopcron.gate import checks, consent
from loopcron.loop import Check, Command, Role, described, shown
from loopcron.outcomes import SETTLED
from loopcron.redact import inline
from loopcron.redact.redactor import MODEL_KEYS, Redactor
from loopcron.runtime.budget import Budget
from loopcron.runtime.commands import NOT_RUN, Finished
from loopcron.runtime.context import RoundContext
from loopcron.sandbox import process
from loopcron.util.text import clip, encodable
from loopcron.util.times import duration, iso
from loopcron.workspace import scan
from loopcron.workspace.patterns import HIDDEN, Patterns

LARGEST_TEXT = 20_000_000


class Programs:
    """One for each run."""

    def __init__(self, budget: Budget, journal: LooperJournal) -> None:
        self._budget = budget
        self._journal = journal
        self._flagged: dict[tuple[str, ...], Redactor] = {}
        """By the spec's globs. Emptied whenever a program or a person may have changed the files."""

    def seconds_left(self) -> float:
        """Raises if there are none. Checking a settled goal is no part of its attempt."""
        budget = self._budget
        budget.count_time()
        if budget.state.attempt.ended in SETTLED:
            return math.inf
        if budget.seconds_left() <= 0:
            advice = "Raise loop_control.budget.wall_clock_min, or start a new attempt with `loopcron run --fresh`."
            raise OutOfBudget(f"The attempt has used its {duration(budget.limits.time or 0)}.", advice, "time")
        return budget.seconds_left()

    def send(self, context: RoundContext, member: Member, prompt: str) -> str:
        role = member.role
        self.seconds_left()
        context.before_spending()
        destination = f"the prompt for {role.name}"
        prompt = self.redact(context, prompt, destination)
        if role.sends:
            self._require_consent(context, role, destination)
        self._budget.note_unmetered()
        result = self._run(context, role.command, member.timeout, prompt)
        who = consent.member(role)
        if result.code is None:
            why = f"{who} gave no answer in {duration(member.timeout)}."
            raise LoopcronError(why, "Raise its timeout_sec.", "agent")
        if result.code:
            said = result.err.strip() or result.out.strip()
            result.fail(who, self.redact(context, said, f"the error of {role.name}", 600))
        return result.out.strip()

    def check(self, context: RoundContext, id: str, check: Check) -> Checked:
        assert check.timeout
        result = self._run(context, check.run, check.timeout)
        output = self.redact(context, result.out + result.err, f"the output of {id}, for the review and the host")
        checked = checks.evaluate(check, result, f"{id}: {described(check)}", output)
        if result.code in NOT_RUN and result.err.startswith(f"{check.run[0]}: "):  # it never started
            checked = checked._replace(ok=False)
        self._journal.log("programmatic_check", criterion=id, passed=checked.ok, returncode=result.code)
        if not checked.ok:  # by the contract, one that does as `expect` says has passed, even with exit status 75
            checks.require_ran("check", check, result, checked, context)
        context.emit(checked)
        return checked

    def context_from(self, context: RoundContext, source: SpecSource) -> str:
        if source.file is not None:
            status, text = self.read(context, context.loop.workspace / source.file)
            self._journal.log("context", source=source.file, status=status)
            return quoted(f"Context: {source.file}", text if status == "read" else f"[{status}]")
        context.run.redactor.learn_values(inline.of(source, by_shape=True))  # the loop has no copy of this command
        command = shown(source.argv)
        result = self._run(context, source.argv, source.timeout)
        output = result.out + result.err
        text = self.redact(context, output, f"the output of `{command}`, for the host")
        status = "read" if text == output else "scrubbed"
        self._journal.log("context_cmd", argv=source.argv, returncode=result.code, status=status)
        if result.code != 0:
            check = Check(source.argv)
            checks.require_ran("context command", check, result, checks.evaluate(check, result, command, text), context)
            context.emit(Notice(f"The context command `{command}` failed ({result.status})."))
        return quoted(f"Context: `{command}` ({result.status})", text.strip() or "(no output)")

    def read(self, context: RoundContext, path: Path) -> tuple[str, str]:
        """The word "read" and a file's text, or else why it may not or cannot go into a prompt."""
        loop = context.loop
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(loop.workspace):
            return "blocked: outside the spec's folder", ""
        names = (name for name in (Path(os.path.normpath(path)), real) if loop.workspace in name.parents)
        flagged = any(_patterns(loop.redact)(name.relative_to(loop.workspace).as_posix()) for name in names)
        if flagged or (context.scan.hides(real) and real not in loop.records):
            return "redacted", ""
        if not real.is_file():
            return "not a file" if real.exists() else "missing", ""
        if real.stat().st_size > LARGEST_TEXT:
            return "too large", ""
        return "read", real.read_text(encoding="utf-8-sig", errors="replace")

    def redact(self, context: RoundContext, text: str, destination: str, limit: int | None = None) -> str:
        """Records a warning that names every file whose content was in `text`."""
        globs = context.loop.redact
        if globs not in self._flagged:
            self._flagged[globs] = self._read_flagged(context.loop.workspace, globs)
        text = encodable(text)
        sources = self._flagged[globs].sources_in(text)
        text = self._flagged[globs](text)
        clean = context.redact(text)
        if clean != text:
            sources.append("a secret variable or setting")
        if sources:
            note = f"Content of {', '.join(sources)} was taken out of {destination}."
            self._journal.warn(note, "redaction_applied", sources=sources, destination=destination)
        return clip(clean, limit) if limit else clean

    def files_may_change(self) -> None:
        self._flagged.clear()

    def _read_flagged(self, folder: Path, globs: tuple[str, ...]) -> Redactor:
        """The run's own redactor spares lines that an agent may need, but the contract wants every line gone."""
        redactor = Redactor(by_shape=False)
        found = scan.matching(folder, _patterns(globs))
        for file in scan.files_in(found):
            name = file.relative_to(folder).as_posix()
            why = None
            if file.is_file():
                why = redactor.learn_file_strictly(str(file), name)
            elif file.is_dir() and file not in found:
                why = "is a link to a folder"
            if why:
                note = f"{name} {why}, so its content would not be noticed in a prompt."
                self._journal.warn(note, "redaction_unscrubbable", source=name, reason=why)
        return redactor

    def _require_consent(self, context: RoundContext, role: Role, destination: str) -> None:
        run, journal = context.run, self._journal

        def ask(question: str) -> bool:
            leaks = [f"Warning: {note}" for note in journal.values["warnings"] if f"{destination}." in str(note)]
            return bool(run.person.confirm and run.person.confirm("\n".join([*leaks, question])))

        try:
            grant = consent.require_for(role, context.loop, run.folder, ask, run.clock())
        except Blocked:
            journal.update(failure=f"consent_refused:{role.name}")
            raise
        by = "spec" if grant.written else "person"
        record = {"granted_at": iso(grant.at, UTC), "by": by, "sends": [grant.sends], "redact": [*context.loop.redact]}
        if journal.values["consent"].get(role.name) != record:
            journal.log("consent", member=role.name, **record)
            journal.update(consent={**journal.values["consent"], role.name: record})

    def _run(self, context: RoundContext, argv: Command, timeout: float, prompt: str = "") -> Finished:
        """With all of its standard output, since that may be an artifact. Only a model's program gets model keys."""
        out = bytearray()

        def keep(line: bytes) -> None:
            if len(out) <= LARGEST_TEXT:
                out.extend(line)

        keys = {name: context.run.environ[name] for name in MODEL_KEYS if prompt and name in context.run.environ}
        self.files_may_change()
        result = process.run(
            argv,
            cwd=context.loop.workspace,
            env=context.env(as_user=True) | keys,
            timeout=min(timeout, self.seconds_left()),
            stop=context.run.stop,
            stdin=prompt.encode(),
            on_line=keep,
        )
        if result.code is None:
            self.seconds_left()
        if len(out) > LARGEST_TEXT:
            raise LoopcronError(f"`{shown(argv)}` printed over {LARGEST_TEXT:,} bytes.", "Have it print less.", "agent")
        return Finished(result.code, out.decode(errors="replace").replace("\r\n", "\n"), result.err, timeout)


def require_installed(context: RoundContext, spec: Spec) -> None:
    """No work fixes a program that is not installed. One that is named by a path may be the host's to write."""
    for id, check in (spec.plan.checks | spec.delivery.checks).items():
        program = check.run[0]
        if not os.path.dirname(program) and not shutil.which(program, path=context.run.environ.get("PATH")):
            raise Blocked(f"The criterion {id} cannot run: {program} is not installed.", "Install it, or correct that.")


@cache
def _patterns(globs: tuple[str, ...]) -> Patterns:
    """In looper a glob matches at any depth and its * crosses folders. What .gitignore would mean counts as well."""
    bare = (glob.strip().replace("\\", "/").removeprefix("./").removeprefix("**/") for glob in globs)
    return Patterns(globs, HIDDEN, *(f"(?:^|/){fnmatch.translate(glob)}" for glob in bare))
