"""Print the tables of docs/performance.md. Run it with `make bench`; see --help."""

import argparse
import contextlib
import os
import platform
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import catalog_cases  # noqa: F401
import claude
import design_cases  # noqa: F401
import git_cases  # noqa: F401
import mcp_cases  # noqa: F401
import reporting  # noqa: F401 - registers its cases
from cases import TARGETS, settled
from loopcron import config
from loopcron.runtime.context import RunContext
from loopcron.util.times import DAY, MINUTE, local
from measure import measure
from support.api import Api
from support.world import World, at


@contextlib.contextmanager
def fresh(kind=Api):
    real = dict(os.environ)
    with tempfile.TemporaryDirectory() as root:
        world, api = World(root), kind()
        world.serve(api)
        os.environ.clear()
        os.environ.update(world.env)
        try:
            yield world, api
        finally:
            api.close()
            os.environ.clear()
            os.environ.update(real)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def seconds(value):
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.2f} s"


def beside_claude(title, repeats):
    with fresh(claude.ClaudeApi) as (world, api):
        if not (job := claude.jobs(world).get(title)):
            return ""
        found = measure(claude.case(world, api, *job), "json", repeats)
    return f"{seconds(found.seconds)}, {found.mib:.0f} MiB, {found.request_bytes:,} bytes"


def table(targets, repeats, with_claude):
    head("Case", "Time", "Against its floor", "Memory", "Requests", "Target", *["`claude -p`"] * with_claude)
    for target in targets:
        times = repeats or (3 if target.wide else 7 if target.floor == "anthropic" or "round" in target.title else 21)
        with fresh() as (world, api), target.build(world, api) as case:
            found = measure(case, target.floor, times)
        limits = [("ratio", "x"), ("mib", " MiB"), ("request_bytes", " bytes")]
        limits = [(getattr(target, name), getattr(found, name), unit) for name, unit in limits]
        goals = [f"{most:,}{unit}" + " **missed**" * (got > most) for most, got, unit in limits if most is not None]
        row(
            target.title,
            seconds(found.seconds),
            f"{found.ratio:.2f} x {target.floor} ({seconds(found.floor_seconds)})",
            f"{found.mib:.0f} MiB",
            f"{found.requests}, {found.request_bytes:,} bytes" if found.requests else "0",
            ", ".join(goals),
            *([beside_claude(target.title, min(times, 5))] if with_claude else []),
        )


def sandbox_overhead():
    head("Sandbox", "One command, `true`", "Added to a bare start")
    with fresh() as (world, _):
        context = RunContext.create(world.folder, world.env, local(0)).context_for(
            config.load(world.loop("goal = 'g'"))
        )

        def median(action):
            def timed():
                began = time.perf_counter()
                action()
                return time.perf_counter() - began

            return statistics.median(timed() for _ in range(100)) * 1000

        bare = median(lambda: os.system("true"))
        for title, permissions in (("Worker", "auto"), ("Judge and checks", "read"), ("None (`bypass`)", "bypass")):
            with context.box(permissions) as box:
                took = median(lambda box=box: box.run("true", 10, network=False))
            row(title, f"{took:.1f} ms", f"{took - bare:.1f} ms")


def watchdog():
    head("30 days of a five-minute watchdog", "Firings", "Requests", "Request bytes")
    with fresh() as (world, api):
        settled(world, api)
        api.requests.clear()
        start = world.now = at("2027-03-01T00:00") - 1
        world.add("*/5 * * * *")
        outcomes = [world.fire(start + 2 + offset).outcome for offset in range(0, 30 * DAY, 5 * MINUTE)]
        assert set(outcomes) == {"met"}
        size = sum(request.size for request in api.requests)
        row("The goal holds throughout", f"{len(outcomes):,}", str(len(api.requests)), f"{size:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="targets, wide, sandbox or watchdog; default: all")
    parser.add_argument("--only", default="", help="just the cases whose titles contain this")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--no-claude", action="store_true")
    given = parser.parse_args()
    parts = given.parts or ["targets", "wide", "sandbox", "watchdog"]
    with_claude = "targets" in parts and not given.no_claude
    if with_claude and not claude.PROGRAM:
        parser.error("claude-agent-sdk is not installed. Use `make bench`, or pass --no-claude.")
    if with_claude and [name for _, name in socket.if_nameindex()] != ["lo"]:
        # Claude Code is kept from the network: start again in a namespace that has only loopback.
        os.execvp(
            "unshare",
            [
                "unshare",
                "--net",
                "--map-root-user",
                "sh",
                "-c",
                'ip link set lo up && exec "$@"',
                "sh",
                sys.executable,
                *sys.argv,
            ],
        )
    print(f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}, Python {platform.python_version()}")
    chosen = [target for target in TARGETS if given.only in target.title]
    if "targets" in parts:
        table([target for target in chosen if not target.wide], given.repeats, with_claude)
    if "wide" in parts:
        table([target for target in chosen if target.wide], given.repeats, False)
    if "sandbox" in parts:
        sandbox_overhead()
    if "watchdog" in parts:
        watchdog()


if __name__ == "__main__":
    main()
