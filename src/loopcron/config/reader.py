"""From the keys of a loop file to a loop."""

import os
from pathlib import Path
from typing import Any

from loopcron.config.git import read_git
from loopcron.config.notify import read_notify
from loopcron.config.servers import read_servers, with_servers
from loopcron.config.sources import read_context
from loopcron.config.stages import MEMBER_KEYS, STAGE_KEYS, read_stages
from loopcron.config.table import Table
from loopcron.loop import Image, Limits, LoopConfig, Stage

_TOP_KEYS = (
    *("goal", "protect", "redact", "env", "workspace", "readable", "writable", "on_impossible"),
    *STAGE_KEYS,
    *("stages", "limits", "notify", "modal"),
    *("context", "mcp", "git", "knowledge"),
)


def build(values: dict[str, Any], path: Path, prefix: str = "") -> LoopConfig:
    """From the keys of a loop file, whatever format gave them. `prefix` says where they stand in it."""
    top = Table(values, path, prefix)
    top.places = {
        **dict.fromkeys(MEMBER_KEYS, "execute"),
        **dict.fromkeys(Limits._fields, "limits"),
        **dict.fromkeys(_TOP_KEYS, ""),
    }
    top.only(_TOP_KEYS)
    goal = top.prompt("goal") or top.fail("goal", 'is missing. Say what should be true: goal = "The tests pass"')
    stages = read_stages(top)
    servers = read_servers(top, stages)
    workspace = _workspace(top)
    readable, writable = ([top.beside(name) for name in top.paths(key)] for key in ("readable", "writable"))
    loop = LoopConfig(
        path=path,
        goal=goal,
        stages=with_servers(stages, servers),
        workspace=workspace,
        limits=_limits(top.table("limits", Limits._fields), stages),
        protect=_globs(top, "protect", workspace),
        redact=_globs(top, "redact", workspace),
        env=tuple(top.variable("env", name) for name in top.texts("env")),
        readable=tuple(path.resolve() for path in readable),
        writable=tuple(path.resolve() for path in writable),
        granted=(*readable, *writable),
        on_impossible=top.choice("on_impossible", ("stop", "pause"), "stop"),
        defining_files=tuple(top.defining_files),
        notify=read_notify(top),
        context=read_context(top, workspace),
        servers=servers,
        git=read_git(top),
        modal=Image(*map(top.table("modal", Image._fields).texts, Image._fields)),
    )
    if "knowledge" in values:
        from loopcron.config.knowledge import with_knowledge

        return with_knowledge(loop, top)
    return loop


def _limits(table: Table, stages: tuple[Stage, ...]) -> Limits:
    default = Limits()
    usd = table.dollars("usd", default.usd)
    rounds = sum(default.rounds if stage.revisions is None else stage.revisions + 1 for stage in stages)
    return Limits(
        rounds=table.whole("rounds", rounds),
        usd=usd,
        timeout=table.duration("timeout") or default.timeout,
        steps=table.whole("steps", default.steps),
        usd_per_day=table.dollars("usd_per_day", 5 * usd),
        tokens=table.whole("tokens", 1) if "tokens" in table.values else None,
        time=table.duration("time"),
    )


def _workspace(top: Table) -> Path:
    workspace = top.beside(top.text("workspace") or ".").resolve()
    if workspace == workspace.parent or Path.home().resolve().is_relative_to(workspace):
        top.fail("workspace", f"is {workspace}, which holds far more than one chore. Use a folder of the loop's own.")
    if not workspace.is_dir():
        top.fail("workspace", f"is {workspace}, which is not a folder. Create it, or correct the path.")
    return workspace


def _globs(top: Table, key: str, workspace: Path) -> tuple[str, ...]:
    """Patterns relative to the workspace. Where the loop file lies elsewhere, both readings of a pattern apply."""
    globs = []
    for glob in top.paths(key):
        glob = glob.replace("\\", "/")
        if glob.startswith("!"):
            top.fail(key, f'cannot take the exception "{glob}". List only what it covers.')
        from_file = Path(os.path.normpath(top.beside(glob)))
        rebase = workspace != top.path.parent or glob.startswith(("./", "../", "/", "~"))
        if rebase and from_file.is_relative_to(workspace):
            globs.append("/" + ("**" if from_file == workspace else from_file.relative_to(workspace).as_posix()))
        elif glob.startswith(("../", "~")):
            top.fail(key, f'has "{glob}", which is outside the workspace.')
        globs.append(glob)
    return tuple(globs)
