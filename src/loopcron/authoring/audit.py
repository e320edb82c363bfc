"""`lint --deep`: a model's audit of a loop, and its repair, which must pass the reader and lint to be offered."""

import difflib
import os
from collections import Counter
from typing import NamedTuple

from loopcron import config
from loopcron.authoring import lint
from loopcron.authoring.adviser import Adviser
from loopcron.config.table import read_text
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig, NetworkPolicy
from loopcron.redact.shapes import masked, secret_in
from loopcron.state import files
from loopcron.util.text import clip, one_line, some

_TASK = """\
Audit the design of a loop, which will run unattended on a schedule. Do not do its work, and run none of its commands.
In each round a worker with a fresh context works at `goal`. Then `checks` (commands that must exit 0) run, and then \
an independent judge applies the bar in `verify`. A run starts with the checks, so a goal that holds buys no work. \
`protect` lists globs that the worker may not change. Commands have no network unless `network` is true or \
lists hosts, and see $LOOPCRON_DATE. `[limits]` has rounds, usd, usd_per_day and timeout.
Could the gate pass while the goal is false, or fail while it is true? Could the worker cheat? Do the files and \
commands that it names exist? Can it end? Report only faults that matter; a sound loop has none. Then give the \
smallest repair of the worst, keeping the author's intent and style, and granting no new access."""


class Audit(NamedTuple):
    findings: list[lint.Finding]
    before: str
    after: str
    diff: str
    """With secrets masked. Empty if there is no repair."""


def audit(adviser: Adviser, loop: LoopConfig, known: list[lint.Finding], schedule: str | None) -> Audit:
    before = read_text(loop.path)

    def answer(faults: list[tuple[int, str, str]], edits: list[tuple[str, str]]) -> Audit:
        """Give your audit. Each fault is [line in the loop file, what is wrong, the mend]. Each edit is [old, new]:
        text that occurs once in the loop file, and what takes its place. Either list may be empty."""
        if any(not 1 <= line <= before.count("\n") + 1 for line, _, _ in faults):
            raise ValueError("a fault's line is not in the loop file.")
        if edits and not (faults or known):
            raise ValueError("there are edits, but no fault that they mend.")
        found = [
            lint.Finding("audit", "advice", str(loop.path), line, *(one_line(masked(t), 600) for t in texts))
            for line, *texts in faults[:10]
        ]
        after = before
        if edits:
            after = _repaired(loop, before, edits)
            remaining = lint.findings(config.parse(after, loop.path), after, schedule)
            if worse := Counter(each.code for each in remaining) - Counter(each.code for each in known):
                messages = (each.message for each in remaining if each.code in worse)
                raise ValueError(f"the repair brings new faults: {' '.join(messages)}")
        old, new = ([f"{line}\n" for line in masked(text).splitlines()] for text in (before, after))
        diff = difflib.unified_diff(old, new, f"a/{loop.path.name}", f"b/{loop.path.name}")
        return Audit(found, before, after, "".join(diff))

    data = {f"the loop file, {os.path.relpath(loop.path, loop.workspace)}": clip(before, 30_000)}
    data |= {f"prompt file {at}": clip(read_text(path), 10_000) for at, path in enumerate(loop.defining_files[:5], 1)}
    data["its schedule"] = schedule or "none yet"
    data["faults already found"] = "\n".join(f"line {each.line}: {each.message}" for each in known) or "none"
    return adviser.ask(_TASK, data, answer)


def apply(loop: LoopConfig, result: Audit) -> None:
    if read_text(loop.path) != result.before:
        raise LoopcronError(f"{loop.path} was edited meanwhile, so it was left as it is.")
    path = loop.path.resolve()
    text = result.after.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else result.after
    mode = path.stat().st_mode & 0o777
    files.replace(path, text.encode(), mode=mode)
    path.chmod(mode)  # whatever the umask


def _repaired(loop: LoopConfig, text: str, edits: list[tuple[str, str]]) -> str:
    if loop.path.suffix.lower() != ".toml":
        raise ValueError("only a TOML loop can be repaired. Give no edits.")
    for old, new in edits:
        if not old or text.count(old) != 1:
            raise ValueError(f"{one_line(old, 60)!r} must occur exactly once in the loop file.")
        if not new.replace("\n", "").replace("\t", "").isprintable() or "lint:" in new.replace(old, ""):
            raise ValueError("an edit may hold no control characters, and may not silence lint.")
        if secret_in(new):  # the diff would hide it
            raise ValueError("an edit may hold nothing that looks like a secret.")
        text = text.replace(old, new)
    repaired = config.parse(text, loop.path)
    lifted = {*loop.protect} - {*repaired.protect, *repaired.redact}
    lifted |= {*loop.redact} - {*repaired.redact}
    hosts = _hosts(repaired)
    if wider := sorted({name for name, _ in _access(repaired, hosts) - _access(loop, hosts)} | lifted):
        raise ValueError(f"a repair may not widen access, as this does with {some(wider)}. Report it as a fault only.")
    return text


def _hosts(loop: LoopConfig) -> set[str]:
    users = [*(role.network for role in loop.roles), *(c.network for stage in loop.stages for c in stage.checks)]
    return {host for network in users if isinstance(network, tuple) for host in network}


def _reach(network: NetworkPolicy, hosts: set[str]) -> set[str]:
    """`true` covers all of `hosts` and more, so that a list in its place is not wider."""
    return {"*", *hosts} if network is True else set(network or ())


def _access(loop: LoopConfig, hosts: set[str]) -> set[tuple[str, object]]:
    """Everything by which a loop reaches beyond a sandboxed worker in its workspace."""
    found: set[tuple[str, object]] = set()
    for key in ("env", "readable", "writable", "servers", "context", "setup", "defining_files"):
        found |= {(key, item) for item in getattr(loop, key)}
    found |= {(key, getattr(loop, key)) for key in ("workspace", "git", "notify", "knowledge", "modal")}
    for stage in loop.stages:
        for role in stage.roles:
            side = role is stage.worker and stage.name
            keys = ("command", "web", "base_url", "api_key_env", "consent", "vendor", "price")
            found |= {(key, (side, getattr(role, key))) for key in keys if getattr(role, key)}
            found |= {("network", (side, host)) for host in _reach(role.network, hosts)}
            levels = {"read": (), "auto": ("auto",), "bypass": ("auto", "bypass")}[role.permissions]
            found |= {("permissions", (side, level)) for level in levels} | {("agent", role.agent)}
        found |= {("a check's network", (c.run, host)) for c in stage.checks for host in _reach(c.network, hosts)}
        found |= {("a check's sandbox", check.run) for check in stage.checks if check.sandbox is False}
    return found
