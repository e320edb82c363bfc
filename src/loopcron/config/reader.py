"""Builds a loop from the keys of a loop file. `keys` has each key's type and default; the other rules are here."""

import os
import re
from pathlib import Path
from typing import Any

from loopcron.config import keys
from loopcron.config.servers import read_servers, with_servers
from loopcron.config.stages import read_stages
from loopcron.config.table import Table
from loopcron.loop import Check, Git, Image, Limits, LoopConfig, Notify, Source, Stage


def build(values: dict[str, Any], path: Path, prefix: str = "") -> LoopConfig:
    """From the keys of a loop file, whatever format gave them. `prefix` says where they stand in it."""
    top = Table(values, path, prefix)
    top.keys = keys.TOP
    top.only(keys.TOP)
    goal = top["goal"]
    stages = read_stages(top)
    servers = read_servers(top, stages)
    workspace = _workspace(top)
    readable = [top.beside(name) for name in top["readable"]]
    writable = [top.beside(name) for name in top["writable"]]
    loop = top.fill(
        LoopConfig(path, goal, with_servers(stages, servers), workspace),
        limits=_limits(top.table("limits"), stages),
        protect=_globs(top, "protect", workspace),
        may_change=_globs(top, "may_change", workspace),
        redact=_globs(top, "redact", workspace),
        readable=tuple(path.resolve() for path in readable),
        writable=tuple(path.resolve() for path in writable),
        granted=(*readable, *writable),
        notify=_notify(top),
        context=tuple(_source(item, workspace) for item in top.tables("context")),
        servers=servers,
        git=_git(top.table("git"), _setup(top)) if "git" in top else None,
        setup=() if "git" in top else _setup(top),
        modal=top.table("modal").fill(Image()),
    )._replace(defining_files=tuple(top.defining_files))
    if "knowledge" in top:
        from loopcron.config.knowledge import with_knowledge

        return with_knowledge(loop, top)
    return loop


def _limits(table: Table, stages: tuple[Stage, ...]) -> Limits:
    limits = table.fill(Limits(usd_per_day=5 * table["usd"]))
    if "rounds" in table:
        return limits
    rounds = sum(limits.rounds if stage.revisions is None else stage.revisions + 1 for stage in stages)
    return limits._replace(rounds=rounds)


def _workspace(top: Table) -> Path:
    workspace = top.beside(top["workspace"]).resolve()
    if workspace == workspace.parent or Path.home().resolve().is_relative_to(workspace):
        top.fail("workspace", f"is {workspace}, which holds far more than one chore. Use a folder of the loop's own.")
    if not workspace.is_dir():
        top.fail("workspace", f"is {workspace}, which is not a folder. Create it, or correct the path.")
    return workspace


def _globs(top: Table, key: str, workspace: Path) -> tuple[str, ...]:
    """Patterns relative to the workspace. Where the loop file lies elsewhere, both readings of a pattern apply."""
    globs = []
    for glob in top[key]:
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


def _notify(top: Table) -> Notify:
    if not isinstance(top.values.get("notify", {}), dict):  # it may be a secret address, so it is not repeated
        top.fail("notify", 'must be a table: [notify], and on the next line urls = ["..."]')
    table = top.table("notify")
    if odd := re.search(r"\{(?!date\})[^}]*\}?|\$\w+|\*", table["deliver"] or ""):
        table.fail("deliver", f'names one file, and only {{date}} is filled in, not "{odd[0]}".')
    return table.fill(Notify())


def _source(item: Table, workspace: Path) -> Source:
    if ("file" in item) == ("run" in item):
        item.fail("file", "or `run` is needed, but not both.")
    if "run" in item:
        return item.fill(Source())
    name = item["file"]
    item.refuse(keys.RUN, "is only for a command, given with `run`.")
    if "://" in name:
        item.fail("file", 'is an address. Fetch it with { run = "curl -fsS ...", network = true }.')
    path = Path(os.path.normpath(item.beside(name)))
    if path.is_relative_to(workspace):
        path = path.relative_to(workspace)
    return item.fill(Source(), file=path.as_posix())


def _setup(table: Table) -> tuple[Check, ...]:
    return tuple(item.fill(Check(item["run"])) for item in table.tables("setup"))


def _git(table: Table, setup: tuple[Check, ...]) -> Git:
    git = table.fill(
        Git(table["branch"]),
        remote=None if table.values.get("remote") is False else table["remote"],
        setup=(*setup, *_setup(table)),
        push=table["push"] or table["pr"],
    )
    if git.base == git.branch:
        table.fail("branch", 'is its own base. Name one for the loop, such as "chore/deps".')
    if git.pr and table["push"] is False:
        table.fail("pr", "needs the branch to be pushed. Drop `push = false`, or `pr`.")
    if git.push and not git.remote:
        table.fail("remote", "is false, so there is nowhere to push. Drop that line, or `push` and `pr`.")
    return git
