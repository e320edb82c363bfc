"""Running checks again with some files as they were. The real workspace is never changed."""

import base64
import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from loopcron.errors import Blocked
from loopcron.events import Checked
from loopcron.gate.checks import run_one
from loopcron.gate.harness.files import Original
from loopcron.gate.results import CheckResult
from loopcron.loop import Check, Permissions, Stage, described
from loopcron.runtime.commands import CommandRunner
from loopcron.runtime.context import RoundContext
from loopcron.sandbox.box import Box, Policy
from loopcron.sandbox.selection import NoSandbox
from loopcron.util import tree
from loopcron.util.text import one_line
from loopcron.workspace import walk

_RESTORE = """
import base64, json, os, pathlib, shutil, sys
for name, encoded in json.load(sys.stdin):
    path = pathlib.Path(name)
    for folder in reversed(path.parents):
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
    executable = os.access(path, os.X_OK)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    for stale in [] if (path.parent / "__pycache__").is_symlink() else path.parent.glob("__pycache__/*.pyc"):
        if stale.name.startswith(path.stem + "."):
            stale.unlink()
    if encoded is not None:
        data = base64.b64decode(encoded)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if executable or data.startswith(b"#!") else 0o644)
"""
"""It runs where the check will run. It follows no link, since in a copy one could lead to the real workspace."""


def is_sandboxed(check: Check, stage: Stage) -> bool:
    return not stage.worker.as_user if check.sandbox is None else check.sandbox


def rerun(checks: Sequence[Check], originals: Sequence[Original], stage: Stage, context: RoundContext) -> CheckResult:
    """The result of the last of `checks`. Those before it build what it needs, and are all confined as it is."""
    with contextlib.ExitStack() as stack:
        permissions: Permissions = "read" if is_sandboxed(checks[-1], stage) else "bypass"
        if permissions == "bypass":
            real = context.loop.workspace
            context = _in_a_copy(context, stack)
            checks = [_moved_check(check, real, context.loop.workspace) for check in checks]
        runner = stack.enter_context(CommandRunner(context, as_user=stage.worker.as_user))
        listed = [
            (each.name, None if each.data is None else base64.b64encode(each.data).decode()) for each in originals
        ]
        command = (sys.executable, "-I", "-S", "-c", _RESTORE)
        done = runner.run(command, permissions, 300, network=False, stdin=json.dumps(listed).encode())
        if done.code != 0:
            said = one_line(context.redact(done.out + done.err)[-300:], 300)
            raise Blocked(f"The checks could not be run with the harness as it was: {said}", "Free some disk space.")
        return [_result(runner, check, stage, context) for check in checks][-1]


def _result(runner: CommandRunner, check: Check, stage: Stage, context: RoundContext) -> CheckResult:
    try:
        return run_one(runner, check, stage, context)
    except NoSandbox:
        raise
    except Blocked as problem:  # the real check ran, so only the old harness lacks its program
        return CheckResult(check, Checked(context.redact(described(check)), False, "it cannot run", str(problem)))


def _in_a_copy(context: RoundContext, stack: contextlib.ExitStack) -> RoundContext:
    run, real = context.run, context.loop.workspace
    top = walk.repository(real) or real
    policy = Policy(real, False, {}, run.sandbox_folder, readable=[top], git=context.scan.git, trial=True)
    box = stack.enter_context(Box(policy, run.stop))
    if sys.platform == "win32":
        copy = Path(shutil.copytree(real, box.scratch("copy") / real.name, ignore=shutil.ignore_patterns(".git")))
    else:
        from loopcron.sandbox.mirror import Mirror

        mirror = Mirror(box, real)
        mirror.refresh()
        copy = mirror.path
        for entry in tree.listing(real.parent):  # so that ../other is found
            if not os.path.lexists(copy.parent / entry.name):
                (copy.parent / entry.name).symlink_to(entry.path)
    environ = {name: _moved(value, real, copy) for name, value in run.environ.items()}
    return context._replace(run=run._replace(environ=environ), loop=context.loop._replace(workspace=copy))


def _moved_check(check: Check, real: Path, copy: Path) -> Check:
    if isinstance(check.run, str):
        return check._replace(run=_moved(check.run, real, copy))
    return check._replace(run=tuple(_moved(str(word), real, copy) for word in check.run))


def _moved(text: str, real: Path, copy: Path) -> str:
    return re.sub(rf"(?<![\w./-]){re.escape(str(real))}(?![\w.-])", lambda _: str(copy), text)
