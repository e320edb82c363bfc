"""What can only be seen in a firing's own environment. None of the user's commands is run."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from loopcron import config
from loopcron.agents.access import access_for
from loopcron.alerts import preview, targets
from loopcron.doctor import DoctorFinding, command_in, disk, editing
from loopcron.errors import Blocked, LoopcronError, explain
from loopcron.gate import consent
from loopcron.loop import Command, LoopConfig, Permissions
from loopcron.runtime.context import RoundContext, RunContext
from loopcron.scheduler import preflight
from loopcron.state.home import StateDir
from loopcron.workspace import guard, scripts

_CHANGES_LOOKUP = r"\|\||PATH|\(\s*\)|<<|\b(?:source|alias|eval|if|case)\b|(?:^|[\n;&({])\s*\.\s"
"""After one of these in a shell line, only running it would show which programs it needs."""


def examine(path: Path, folder: StateDir, environ: Mapping[str, str], *, test_alerts: bool) -> list[DoctorFinding]:
    edit = editing(path)
    try:
        guard.require_approved(folder)
        loop = config.load(path)
        guard.review_others(folder, loop)
        patient = _Loop(loop, RunContext.create(folder, environ, trial=True).context_for(loop), edit)
    except (LoopcronError, OSError) as problem:
        text = str(explain(problem))
        return [DoctorFinding("fault", "loop", text, f"loopcron approve {folder.id}" if "approve`" in text else edit)]
    checks: dict[str, Callable[[], Iterator[DoctorFinding]]] = {
        "key": patient.variables,
        "agent": patient.agents,
        "consent": patient.consent,
        "program": patient.programs,
        "sandbox": patient.sandbox,
        "disk": lambda: disk(loop.workspace),
        "alerts": lambda: patient.alerts(send=test_alerts),
    }
    found: list[DoctorFinding] = []
    for name, check in checks.items():
        try:
            found += check()  # which keeps those that came before an error
        except (LoopcronError, OSError) as problem:
            text = str(explain(problem))
            found.append(DoctorFinding("fault", name, text, command_in(text, edit)))
    return list(dict.fromkeys(each._replace(text=patient.context.run.redactor(each.text)) for each in found))


class _Loop:
    def __init__(self, loop: LoopConfig, context: RoundContext, edit: str) -> None:
        self.loop, self.context, self._edit, self._environ = loop, context, edit, context.run.environ
        self._new_path = f"loopcron env set PATH --entry {context.run.folder.id}"

    def variables(self) -> Iterator[DoctorFinding]:
        for name in (*self.loop.env, *self.loop.notify.variables, *self.loop.server_variables):
            if name not in self._environ:
                fix = f"loopcron env set {name} --entry {self.context.run.folder.id}"
                yield DoctorFinding("fault", "key", f"The loop needs {name}, which is not set for it.", fix)

    def agents(self) -> Iterator[DoctorFinding]:
        asked = set()
        for role in self.loop.roles:
            try:
                preflight.require_agents(
                    self.loop, [role], self.context.run.folder, self._environ, self.context.run.due
                )
            except LoopcronError as problem:
                lacks_program = isinstance(problem, Blocked) and "program" in str(problem)
                fix = command_in(str(problem), self._new_path if lacks_program else self._edit)
                yield DoctorFinding("fault", "agent", str(problem), fix)
                continue
            if role.agent == "anthropic" and not role.base_url and (role.model, role.api_key_env) not in asked:
                from loopcron.doctor import models

                asked.add((role.model, role.api_key_env))
                yield from models.examine(role.model, access_for(role, self._environ), self._environ, self._edit)

    def consent(self) -> Iterator[DoctorFinding]:
        try:
            consent.gather(self.loop, consent.granted(self.context.run.folder), None, time.time())
        except Blocked as problem:
            yield DoctorFinding("fault", "consent", str(problem), self._edit)

    def programs(self) -> Iterator[DoctorFinding]:
        loop = self.loop
        commands = [check.run for stage in loop.stages for check in stage.checks]
        commands += [*(source.run for source in loop.context), *(server.command for server in loop.servers)]
        if loop.git:
            commands += [("git",), *[("gh",)] * loop.git.pr, *(step.run for step in loop.git.setup)]
        for program in dict.fromkeys(name for command in commands if command for name in _needed_by(command)):
            if not self._resolves(program):
                text = f"{program} is not on the PATH that the loop runs with. Install it, or give it this shell's."
                yield DoctorFinding("fault", "program", text, self._new_path)

    def _resolves(self, program: str) -> bool:
        if sys.platform == "win32":
            return True  # which shell a line goes to, and so what is built in, is settled only when it runs
        asking = ["/bin/sh", "-c", 'command -v "$1"', "sh", program]  # the shell knows its own words
        return not subprocess.run(asking, env={"PATH": self._environ.get("PATH", "")}, capture_output=True).returncode

    def sandbox(self) -> Iterator[DoctorFinding]:
        loop = self.loop
        checked = any(stage.sandboxed(check) for stage in loop.stages for check in stage.checks)
        wanted: set[Permissions] = {role.permissions for role in loop.roles}
        if checked:
            wanted.add("read")
        for permissions in sorted(wanted):
            if box := self.context.box(permissions):
                box.close()
                continue
            needed = checked or any(role.agent == "command" and not role.as_user for role in loop.roles)
            by_choice = self._environ.get("LOOPCRON_SANDBOX") == "none" or sys.platform == "win32"
            why = self.context.run.sandboxes.explain()
            text = f"{'Commands cannot run' if needed else 'The agents have no shell'}. {why}."
            yield DoctorFinding(
                "note" if by_choice and not needed else "fault", "sandbox", text, command_in(why, self._edit)
            )
            return

    def alerts(self, *, send: bool) -> Iterator[DoctorFinding]:
        if any(name not in self._environ for name in self.loop.notify.variables):
            return  # which is a finding already
        preview.validate(self.loop, self._environ, self.context.run.due)
        if send and not self.loop.notify.urls:
            yield DoctorFinding("note", "alerts", "There is no address to test. Set `urls` under [notify].", self._edit)
        for target in targets.of(self.loop.notify).urls if send else ():
            from loopcron.alerts import sending
            from loopcron.alerts.outbox import Message

            test = Message("success", f"{self.loop.name}: test", "Its alerts will arrive here.", "", [])
            try:
                sending.send(target, test, self._environ, self.context.run.folder)
            except LoopcronError as problem:
                yield DoctorFinding("fault", "alerts", f"The test message was not sent. {problem}", self._edit)


def _needed_by(command: Command) -> list[str]:
    """Plain names only: a script in the workspace may be the worker's to write."""
    if isinstance(command, str) and re.search(_CHANGES_LOOKUP, command):
        return []
    names = scripts.programs(command)
    return [name for name in names if re.fullmatch(r"/[\w./+-]+|\w[\w.+-]*", name)]
