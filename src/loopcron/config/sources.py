"""`context`: what goes into a prompt besides the goal."""

import os
from pathlib import Path

from loopcron.config.table import Table
from loopcron.loop import Source


def read_context(top: Table, workspace: Path) -> tuple[Source, ...]:
    return tuple(_source(item, workspace) for item in top.items("context", Source._fields, short="file"))


def _source(item: Table, workspace: Path) -> Source:
    if ("file" in item.values) == ("run" in item.values):
        item.fail("file", "or `run` is needed, but not both.")
    verify = bool(item.flag("verify"))
    if not (name := item.text("file")):
        network, sandbox = bool(item.flag("network")), item.flag("sandbox")
        return Source(None, item.command("run"), network, sandbox, item.duration("timeout"), verify)
    for key in ("network", "sandbox", "timeout"):
        if key in item.values:
            item.fail(key, "is only for a command, given with `run`.")
    if "://" in name:
        item.fail("file", 'is an address. Fetch it with { run = "curl -fsS ...", network = true }.')
    path = Path(os.path.normpath(item.beside(name)))
    return Source((path.relative_to(workspace) if path.is_relative_to(workspace) else path).as_posix(), verify=verify)
