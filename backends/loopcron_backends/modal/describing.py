"""What `add` says of a loop on Modal: what travels, and what guards it there."""

import math
import re
from pathlib import Path

from loopcron.errors import LoopcronError
from loopcron.extensions import mcp
from loopcron.loop import LOOPBACK, LoopConfig, shown
from loopcron.util.text import count, one_line, some
from loopcron.util.times import duration
from loopcron_backends.modal import app, manifest


def describe(loop: LoopConfig, home: Path) -> list[tuple[str, str]]:
    if loop.git:
        raise LoopcronError(
            f"{loop.path} has [git], which works in this machine's repository, with its credentials. Neither "
            "travels to Modal. Schedule it with a local backend."
        )
    for server in loop.servers:
        mcp.require_package()
        if re.match(LOOPBACK, server.url or ""):
            raise LoopcronError(
                f"{loop.path}: the MCP server {server.name} is on this machine, which Modal cannot reach. Give it a "
                "`command` or a public `url`."
            )
    if loop.knowledge:
        raise LoopcronError(
            f"{loop.path} has `knowledge`, but on Modal each loop works on its own copy of its files, so no other loop "
            "would see what it wrote. Schedule it on this machine, or drop `knowledge`."
        )
    for package in (*loop.modal.apt, *loop.modal.pip):
        if package.startswith("-") or not package.isprintable():
            raise LoopcronError(f"{loop.path}: [modal] takes names of packages, not {package!r}.")
    sending = manifest.of(loop, home)
    size = sum(path.stat().st_size for path in sending.files if path.exists())
    left = [f"{why}: {manifest.names(paths, loop, 12)}" for why, paths in sending.left.items()]
    servers = [role.base_url or "" for role in loop.roles]
    left += [f"the server at {url}" for url in set(servers) if re.match(LOOPBACK, url)]
    return [
        ("image", f"Debian with this loopcron, {', '.join((*app.apt_packages(loop), *loop.modal.pip))}"),
        ("timeout", f"{duration(app.timeout_of(loop))} for each firing"),
        ("sends", f"{count(len(sending.files), 'file')}, {math.ceil(size / 1000):,} kB"),
        *([("not sent", "\n".join(left))] if left else []),
        ("boundary", _boundary(loop)),
    ]


def _boundary(loop: LoopConfig) -> str:
    """The container keeps everything from the user's machine, and nothing within itself from anything else."""
    unconfined = []
    for stage in loop.stages:
        free = (role for role in stage.roles if role.permissions == "bypass")
        unconfined += ["the worker" if role is stage.worker else "a judge" for role in free]
        unconfined += [f"`{one_line(shown(check.run), 40)}`" for check in stage.checks if not stage.sandboxed(check)]
    unconfined += [f"the MCP server {server.name}" for server in loop.servers if server.command]
    limit = "the container keeps the loop from this machine, but not from\n"
    limit += "the network, its keys, its state or your Modal workspace"
    if not unconfined:
        return f"{limit}.\nA sandbox within it does that; without one, agents get no shell"
    return f"{limit}.\nAll of those are open to {some(dict.fromkeys(unconfined))}"
