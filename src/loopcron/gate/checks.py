"""Running a gate's commands."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Generator, Sequence

from loopcron.errors import TRY_LATER, Blocked, Deferred
from loopcron.events import Checked
from loopcron.loop import Check, Stage, described, shown
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.box import Box
from loopcron.sandbox.choice import NoSandbox
from loopcron.sandbox.process import ProcessResult
from loopcron.util.normalize_output import normalize_output
from loopcron.util.pycode import Code
from loopcron.util.text import clip, one_line, printable
from loopcron.util.times import duration
from loopcron.workspace import scripts

OUTPUT_SIZE = 6_000


def run_checks(stage: Stage, context: RoundContext) -> list[Checked]:
    """All of them, so that one round can mend every failure."""
    results = []
    with contextlib.closing(run_commands(stage.checks, stage, context, "check", OUTPUT_SIZE)) as running:
        for result in running:
            context.emit(result)
            results.append(result)
    return results


def run_commands(
    checks: Sequence[Check], stage: Stage, context: RoundContext, noun: str, size: int
) -> Generator[Checked, None, None]:
    """The sandboxed ones share one throwaway view. `noun` is what messages call one, and `size` bounds its output."""
    with contextlib.ExitStack() as cleanup:
        boxes: dict[bool, Box] = {}
        after_failure = False
        for check in checks:
            sandboxed = stage.sandboxed(check)
            if isinstance(check.run, Code):
                yield _predicate(check.run, context)
                continue
            try:
                if sandboxed not in boxes:
                    boxes[sandboxed] = cleanup.enter_context(_box(stage, context, sandboxed=sandboxed))
                checked = _run(check, stage, boxes[sandboxed], context, noun, size, after_failure)
                after_failure = after_failure or not checked.ok
                yield checked
            except NoSandbox:
                raise Blocked(
                    f"The {noun} `{shown(check.run)}` would run a model's code unconfined. "
                    f"{context.run.sandboxes.explain()}, "
                    'or accept that by writing it as { run = "...", sandbox = false }.'
                ) from None


def _box(stage: Stage, context: RoundContext, *, sandboxed: bool) -> Box:
    box = context.box("read", probe=False) if sandboxed else context.box("bypass", as_user=stage.worker.as_user)
    if box is None:
        raise NoSandbox("No sandbox works here.")
    return box


def _run(
    check: Check, stage: Stage, box: Box, context: RoundContext, noun: str, size: int, after_failure: bool
) -> Checked:
    timeout = check.timeout or context.loop.limits.timeout
    network = check.network or stage.worker.network
    result = box.run(check.run, timeout, network=network)
    command, output = context.redact(described(check)), printable(context.redact(result.out))
    if len(output) > size:  # where the cut falls must not depend on timings, or no verdict could be replayed
        output = clip(normalize_output(output), size)
    if result.code == TRY_LATER:
        raise Deferred(f"The {noun} `{command}` asked to be tried later. {one_line(output)}".strip())
    if result.code and (fix := _cannot_run(check, result, box, context, after_failure=after_failure)):
        raise Blocked(f"The {noun} `{command}` cannot run: {one_line(output[-300:], 300)}. {fix}")
    detail = f"timed out after {duration(timeout)}" if result.code is None else f"exit {result.code}"
    ok = result.code is not None and (check.expect == "any" or (result.code == 0) == (check.expect == "zero"))
    if ok and check.contains and check.contains not in result.out:
        ok, detail = False, f"{detail}, without that text"
    if not ok and box.confined and not network:
        detail += "; it ran offline"
    return Checked(command, ok, detail, output)


def _predicate(code: Code, context: RoundContext) -> Checked:
    from loopcron.runtime.callbacks import holds, round_of

    context.run.stop.check()
    ok, said = holds(code.value, round_of(context))
    return Checked(code.name, ok, "true" if ok else "false", printable(context.redact(said, OUTPUT_SIZE)))


def _cannot_run(
    check: Check, result: ProcessResult, box: Box, context: RoundContext, *, after_failure: bool
) -> str | None:
    """The mend, if the check failed for want of a program. One that is yet to be written or built is none."""
    loop = context.loop
    asked = "\n".join([loop.goal, *(f"{stage.goal}\n{stage.worker.prompt}" for stage in loop.stages)])
    for program in scripts.programs(check.run):
        name = re.escape(program)
        complaint = rf"(?<![\w.-]){name}'?: (?:(?:command )?not found|No such file|Permission denied)"
        if sys.platform == "win32":
            complaint += rf"|(?m:^'{name}' )"  # the rest of cmd.exe's sentence is translated
        if not re.search(complaint, result.out) and result.code not in (126, 127):
            continue
        if not os.path.dirname(program):
            if not re.search(complaint, result.out):
                continue
            if box.confined and shutil.which(program, path=context.run.environ.get("PATH")):
                return f"The sandbox does not show {program}. Add its folder to `readable`."
            return f"Install {program}, or correct the command."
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
        if re.search(rf"python[\d.]*: No module named {module}$", result.out, re.M) and module not in asked:
            return f"Install {module} for that Python, or correct the check."
    return None
