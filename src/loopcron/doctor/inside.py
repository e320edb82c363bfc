"""The checks that must run in a firing's own environment. They run none of the user's commands."""

import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from loopcron import config, sandbox
from loopcron.agents.access import access_for
from loopcron.alerts import preview, targets
from loopcron.diagnostics import explain
from loopcron.doctor import DoctorFinding, command_in, disk, editing
from loopcron.errors import Blocked, LoopcronError, Waiting
from loopcron.gate import consent
from loopcron.loop import Command, LoopConfig, Permissions
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.scheduler import preflight
from loopcron.state.home import StateDir
from loopcron.util.log import debug
from loopcron.workspace import guard, scripts

_WORTH_SHOWING = 10_000_000
_CHANGES_LOOKUP = r"\|\||PATH|\(\s*\)|<<|\b(?:source|alias|eval|if|case)\b|(?:^|[\n;&({])\s*\.\s"
"""After one of these in a shell line, only running it would show which programs it needs."""


def examine(path: Path, folder: StateDir, environ: Mapping[str, str], *, test_alerts: bool) -> list[DoctorFinding]:
    edit = editing(path)
    try:
        guard.require_approved(folder)
        loop = config.load(path)
        guard.review_others(folder, loop)
        context = RunContext.create(folder, environ, trial=True).context_for(loop)
    except (LoopcronError, OSError) as problem:
        fix = f"loopcron approve {folder.id}" if isinstance(problem, Waiting) else edit
        return [DoctorFinding("fault", "loop", str(explain(problem)), fix)]
    checks = {  # generators: each runs when it is iterated
        "key": _variables(loop, context.run),
        "agent": _agents(loop, context.run, edit),
        "consent": _consent(loop, context.run, edit),
        "program": _programs(loop, context.run),
        "sandbox": _sandbox(context, edit),
        "disk": disk(loop.workspace),
        "space": _space(context.run),
        "alerts": _alerts(loop, context.run, edit, send=test_alerts),
    }
    found: list[DoctorFinding] = []
    for name, check in checks.items():
        try:
            found += check  # this keeps the findings that came before an error
        except (LoopcronError, OSError) as problem:
            text = str(explain(problem))
            found.append(DoctorFinding("fault", name, text, command_in(text, edit)))
    return list(dict.fromkeys(each._replace(text=context.run.redactor(each.text)) for each in found))


def _setting(name: str, run: RunContext) -> str:
    return f"loopcron env set {name} --entry {run.folder.id}"


def _variables(loop: LoopConfig, run: RunContext) -> Iterator[DoctorFinding]:
    for name in (*loop.env, *loop.notify.variables, *loop.server_variables):
        if name not in run.environ:
            yield DoctorFinding("fault", "key", f"The loop needs {name}, which is not set for it.", _setting(name, run))


def _agents(loop: LoopConfig, run: RunContext, edit: str) -> Iterator[DoctorFinding]:
    asked = set()
    for role in loop.roles:
        try:
            preflight.require_agents(loop, [role], run.folder, run.environ, run.due)
        except LoopcronError as problem:
            lacks_program = isinstance(problem, Blocked) and role.agent == "command"
            fix = command_in(str(problem), _setting("PATH", run) if lacks_program else edit)
            yield DoctorFinding("fault", "agent", str(problem), fix)
            continue
        if role.agent == "anthropic" and not role.base_url and (role.model, role.api_key_env) not in asked:
            from loopcron.doctor import models

            asked.add((role.model, role.api_key_env))
            yield from models.examine(role.model, access_for(role, run.environ), run.environ, edit)


def _consent(loop: LoopConfig, run: RunContext, edit: str) -> Iterator[DoctorFinding]:
    try:
        consent.gather(loop, consent.granted(run.folder), None, time.time())
    except Blocked as problem:
        yield DoctorFinding("fault", "consent", str(problem), edit)


def _programs(loop: LoopConfig, run: RunContext) -> Iterator[DoctorFinding]:
    if sys.platform == "win32":
        return  # which shell a line goes to, and so what is built in, is decided only when it runs
    commands = [check.run for stage in loop.stages for check in stage.checks]
    commands += [*(source.run for source in loop.context), *(server.command for server in loop.servers)]
    if loop.git:
        commands += [("git",), ("gh",)] if loop.git.pr else [("git",)]
        commands += [step.run for step in loop.git.setup]
    for program in dict.fromkeys(name for command in commands if command for name in _needed_by(command)):
        lookup = ["/bin/sh", "-c", 'command -v "$1"', "sh", program]  # this also finds the shell's built-ins
        debug("running %s", lookup)
        if subprocess.run(lookup, env={"PATH": run.environ.get("PATH", "")}, capture_output=True).returncode:
            text = f"{program} is not on the PATH that the loop runs with. Install it, or give it this shell's."
            yield DoctorFinding("fault", "program", text, _setting("PATH", run))


def _sandbox(context: RoundContext, edit: str) -> Iterator[DoctorFinding]:
    loop = context.loop
    checked = any(stage.sandboxed(check) for stage in loop.stages for check in stage.checks)
    wanted: set[Permissions] = {role.permissions for role in loop.roles}
    if checked:
        wanted.add("read")
    for permissions in sorted(wanted):
        if box := context.box(permissions):
            box.close()
            continue
        needed = checked or any(role.agent == "command" and not role.as_user for role in loop.roles)
        by_choice = context.run.environ.get("LOOPCRON_SANDBOX") == "none" or sys.platform == "win32"
        why = context.run.sandboxes.explain()
        text = f"{'Commands cannot run' if needed else 'The agents have no shell'}. {why}."
        yield DoctorFinding("note" if by_choice and not needed else "fault", "sandbox", text, command_in(why, edit))
        return


def _space(run: RunContext) -> Iterator[DoctorFinding]:
    used = sandbox.space_used(run.folder)
    if used >= _WORTH_SHOWING:
        text = f"The loop's copies and caches take {used // 10**6} MB. `loopcron remove` frees them."
        yield DoctorFinding("note", "space", text, f"du -xhd2 {shlex.quote(str(run.sandbox_folder))}")


def _alerts(loop: LoopConfig, run: RunContext, edit: str, *, send: bool) -> Iterator[DoctorFinding]:
    if any(name not in run.environ for name in loop.notify.variables):
        return  # `_variables` reports that
    preview.validate(loop, run.environ, run.due)
    if not send:
        return
    from loopcron.alerts import sending
    from loopcron.alerts.outbox import Message

    if not loop.notify.urls:
        yield DoctorFinding("note", "alerts", "There is no address to test. Set `urls` under [notify].", edit)
    test = Message("success", f"{loop.name}: test", "Its alerts will arrive here.", "", [])
    for target in targets.of(loop.notify).urls:
        try:
            sending.send(target, test, run.environ, run.folder)
        except LoopcronError as problem:
            yield DoctorFinding("fault", "alerts", f"The test message was not sent. {problem}", edit)


def _needed_by(command: Command) -> list[str]:
    """Plain names only: a script in the workspace may be the worker's to write."""
    if isinstance(command, str) and re.search(_CHANGES_LOOKUP, command):
        return []
    names = scripts.programs(command)
    return [name for name in names if re.fullmatch(r"/[\w./+-]+|\w[\w.+-]*", name)]
