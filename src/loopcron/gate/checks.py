"""Running a gate's commands."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopcron.errors import Blocked
from loopcron.events import Checked
from loopcron.gate.results import CheckResult, TestReport, combined
from loopcron.loop import Check, Stage, described, shown
from loopcron.runtime.commands import NOT_RUN, CommandRunner, Finished
from loopcron.runtime.context import RoundContext
from loopcron.util.normalize_output import normalize_output
from loopcron.util.pycode import Code
from loopcron.util.text import clip, one_line, printable
from loopcron.workspace import scripts

if TYPE_CHECKING:
    from loopcron.gate.counting.watcher import TestWatcher

OUTPUT_SIZE = 6_000
_NO_TESTS = frozenset(
    (
        *("test", "[", "[[", "true", "false", ":", "exit", "cd", "fi", "echo", "printf", "date", "sleep", "ls", "stat"),
        *("cat", "head", "tail", "grep", "egrep", "rg", "diff", "cmp", "wc", "sort", "uniq", "cut", "tr", "sed", "awk"),
        *("jq", "git", "gh", "curl", "ruff", "mypy", "black", "flake8", "eslint", "prettier", "tsc", "shellcheck"),
    )
)
"""A check that has only these programs is not watched for tests, which saves time."""


def run_checks(stage: Stage, context: RoundContext) -> list[CheckResult]:
    """All of them, so that one round can fix every failure. The sandboxed ones share one throwaway view."""
    results: list[CheckResult] = []
    with CommandRunner(context, as_user=stage.worker.as_user) as runner:
        for check in stage.checks:
            after_failure = not all(each.checked.ok for each in results)
            results.append(run_one(runner, check, stage, context, after_failure=after_failure))
            context.emit(results[-1].checked)
    return results


def run_one(
    runner: CommandRunner, check: Check, stage: Stage, context: RoundContext, *, after_failure: bool = False
) -> CheckResult:
    """One check, with the report of the tests that it ran. No event is emitted."""
    watcher = None
    if _may_run_tests(check):
        from loopcron.gate.counting.watcher import TestWatcher

        watcher = TestWatcher(check, confined=runner.confines(check))
    checked, code = _run(
        runner, check, stage, context, "check", OUTPUT_SIZE, after_failure=after_failure, watcher=watcher
    )
    if watcher is None:
        return CheckResult(check, checked, code=code)
    reports = [_redacted(report, context) for report in watcher.reports(code)]
    return CheckResult(check, checked, combined(reports), reports, code)


def _may_run_tests(check: Check) -> bool:
    if isinstance(check.run, Code):
        return False
    substitutes = re.search(r"\$\(|`", shown(check.run))
    return bool(substitutes) or not _NO_TESTS.issuperset(scripts.programs(check.run))


def _redacted(report: TestReport, context: RoundContext) -> TestReport:
    """A parameter in a test's name may be a secret, and names are stored."""
    names = "\n".join(report.outcomes)
    if context.redact(names, report=False) == names:
        return report
    outcomes = {context.redact(name, report=False): outcome for name, outcome in report.outcomes.items()}
    return report._replace(outcomes=outcomes)


def run_commands(checks: Sequence[Check], stage: Stage, context: RoundContext, noun: str, size: int) -> list[Checked]:
    """Commands that are not a gate's. `noun` is what messages call one, and `size` bounds its output."""
    results: list[Checked] = []
    with CommandRunner(context, as_user=stage.worker.as_user) as runner:
        for check in checks:
            after_failure = not all(each.ok for each in results)
            results.append(_run(runner, check, stage, context, noun, size, after_failure=after_failure)[0])
    return results


def _run(
    runner: CommandRunner,
    check: Check,
    stage: Stage,
    context: RoundContext,
    noun: str,
    size: int,
    *,
    after_failure: bool,
    watcher: "TestWatcher | None" = None,
) -> tuple[Checked, int | None]:
    """With its exit status, if it has one."""
    if isinstance(check.run, Code):
        return _predicate(check.run, context), None
    check = check._replace(network=stage.network_of(check))
    result = runner.run_check(noun, check, "read", check.timeout or context.loop.limits.timeout, watcher)
    output = watcher.quiet_output() if watcher else None
    if output is None:
        output = result.out
    else:
        result = result._replace(out=result.out + output)  # `contains` may be in either
    checked = evaluate(check, result, context.redact(described(check)), context.redact(output + result.err), size)
    require_ran(noun, check, result, checked, context, after_failure=after_failure)
    return checked, result.code


def evaluate(check: Check, result: Finished, name: str, output: str, size: int = OUTPUT_SIZE) -> Checked:
    """Whether it did what is expected of it. `name` and `output` are redacted already."""
    output = printable(output)
    if len(output) > size:  # where the cut falls must not depend on timings, or no verdict could be replayed
        output = clip(normalize_output(output), size)
    detail = result.status
    ok = result.code is not None and (check.expect == "any" or (result.code == 0) == (check.expect == "zero"))
    if ok and check.contains and check.contains not in result.out:
        ok = False
        detail += ", without that text"
    offline = not ok and result.confined and not check.network
    if offline:
        detail += "; it ran offline"
    return Checked(name, ok, detail, output, result.code is None, offline)


def require_ran(
    noun: str, check: Check, result: Finished, checked: Checked, context: RoundContext, *, after_failure: bool = False
) -> None:
    """Raises if it asked to be tried later, or lacks a program. No round of work would help with either."""
    who = f"The {noun} `{checked.command}`"
    result.defer_if_asked(who, one_line(checked.output))
    if result.code and (fix := _cannot_run(check, result, context, after_failure=after_failure)):
        raise Blocked(f"{who} cannot run: {one_line(checked.output[-300:], 300)}.", fix)


def _predicate(code: Code, context: RoundContext) -> Checked:
    from loopcron.runtime.callbacks import holds, round_of

    context.run.stop.check()
    ok, said = holds(code.value, round_of(context))
    return Checked(code.name, ok, "true" if ok else "false", printable(context.redact(said, OUTPUT_SIZE)))


def _cannot_run(check: Check, result: Finished, context: RoundContext, *, after_failure: bool) -> str | None:
    """What to do, if the check failed for want of a program that is not the worker's to write or build."""
    loop = context.loop
    output = result.out + result.err
    asked = "\n".join([loop.goal, *(f"{stage.goal}\n{stage.worker.prompt}" for stage in loop.stages)])
    for program in scripts.programs(check.run):
        name = re.escape(program)
        complaint = rf"(?<![\w.-]){name}'?: (?:(?:command )?not found|No such file|Permission denied)"
        if sys.platform == "win32":
            complaint += rf"|(?m:^'{name}' )"  # the rest of cmd.exe's sentence is translated
        complained = re.search(complaint, output)
        is_path = os.path.dirname(program)
        if complained and not is_path:
            if result.confined and shutil.which(program, path=context.run.environ.get("PATH")):
                return f"The sandbox does not show {program}. Add its folder to `readable`."
            return f"Install {program}, or correct the command."
        if not is_path or not (complained or result.code in NOT_RUN):
            continue
        path = (loop.workspace / os.path.expanduser(program)).resolve()
        told = path.name in asked
        if path.is_relative_to(loop.workspace) and (told or path in loop.writable or str(path) in context.made):
            continue
        if not path.exists():
            if after_failure and path in scripts.built(loop):
                continue
            return f"Create {program}. If the worker is to write it, name it in the goal or in `writable`."
        if not os.access(path, os.X_OK):
            return f"Make it executable: chmod +x {program}"
        if result.code == 127:
            return "Install the program that it needs."
    for module in re.findall(r"python[\d.]* -m (\w+)", shown(check.run)):
        if re.search(rf"python[\d.]*: No module named {module}$", output, re.M) and module not in asked:
            return f"Install {module} for that Python, or correct the check."
    return None
