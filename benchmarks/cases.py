"""What is timed. Each case builds its own world, and checks that every timed run did its job."""

import contextlib
import random
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from loopcron.entry import Pause
from loopcron.state import entries, lock, snapshot
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron_backends import crontab
from measure import Case
from support.api import say, steps, use, verdict

LOOPCRON = str(Path(sys.executable).with_name("loopcron"))
LOOP = 'goal = "brief.md holds today\'s brief"\nchecks = ["test -s brief.md"]\nlimits = { usd = 1000, steps = 1000 }'
BRIEF = "# Brief\n\n" + "- Something that happened, and why it matters.\n" * 10
LOOK = use("read", path="brief.md")
WRITE = use("write", path="brief.md", content=BRIEF)


@dataclass
class Target:
    title: str
    build: object
    floor: str
    ratio: float | None = None
    mib: float | None = None
    request_bytes: int | None = None
    wide: bool = False


TARGETS = []


def case(title, floor, **limits):
    def register(build):
        TARGETS.append(Target(title, contextlib.contextmanager(build), floor, **limits))
        return build

    return register


def settled(world, api, looks=(LOOK,)):
    world.loop(LOOP)
    world.write("brief.md", BRIEF)
    api.judge = steps(*looks, verdict(True, "brief.md lists ten items for today."))
    world.cli("run")


def command(world, api, *arguments, **how):
    return Case([LOOPCRON, *arguments], world.env, world.project, requests=api.requests, **how)


def firing(world, api, **how):
    return Case(world.entry.command, world.env, world.home, requests=api.requests, **how)


def make_due(world):
    """Turn the entry's progress back, so that a due time has just passed."""
    state = world.snapshot
    progress = state.progress
    progress.handled, progress.quiet_until = time.time() - 2, 0
    progress.upcoming = [time.time() - 1, *(due for due in progress.upcoming if due > time.time())]
    snapshot.save(world.folder, state)


def scheduled(world, api):
    settled(world, api)
    world.add("0 0 * * *")
    world.fire()


def multiply(world, entries_in_all):
    """Copy the one entry, with all its state."""
    entry, lines = world.entry, []
    for number in range(entries_in_all - 1):
        path = world.write(f"loop{number}.toml", LOOP)
        folder = StateDir.of(world.state, path)
        shutil.copytree(world.folder.path, folder.path)
        argv = [word.replace(entry.id, folder.id) for word in entry.command]
        entries.save(folder, other := entry._replace(id=folder.id, loop=str(path), command=argv))
        lines.append(crontab.Backend().render(other) + "\n")
    world.crontab.write_bytes(world.table + "".join(lines).encode())


def replayed(api):
    return lambda output: not api.requests


def a_round(world, api, *replies):
    world.loop(LOOP)
    api.worker, api.judge = steps(*replies, WRITE, say("Wrote the brief.")), steps(LOOK, verdict(True))
    return {
        "prepare": lambda: (world.project / "brief.md").unlink(missing_ok=True),
        "verify": lambda output: len(api.requests) == len(replies) + 4,
    }


def shell_steps(number):
    return [use("shell", command=f"echo step {step}") for step in range(number)]


def many_files(world, number):
    rng = random.Random(number)
    words = [f"word{rng.randrange(10**6)}" for _ in range(500)]
    for index in range(number):
        world.write(f"src/p{index // 2000}/m{index // 50}/file{index}.py", " ".join(rng.choices(words, k=60)) + "\n")
    endings = ["pyc", "pyo", "so", "o", "a", "log", "tmp", "bak", "swp", "egg", "whl", "class", "jar", "prof", "exe"]
    folders = ["build", "dist", "htmlcov", ".tox", ".nox", ".idea", ".vscode", "site", "target", "coverage"]
    world.write(
        ".gitignore", "\n".join([*(f"*.{end}" for end in endings), *(f"{name}/" for name in folders), "/docs/_b"])
    )
    time.sleep(2.1)  # files this fresh are always read again


@case("Firing, not due", "json", ratio=1.5)
def not_due(world, api):
    scheduled(world, api)
    yield firing(world, api, verify=lambda output: len(world.history()) == 1)


@case("Firing, paused", "json", ratio=1.5)
def paused(world, api):
    scheduled(world, api)
    make_due(world)
    entries.set_pause(world.folder, Pause(True, time.time(), "by the benchmark"))
    yield firing(world, api, verify=lambda output: len(world.history()) == 1)


@case("Firing, lock busy", "BASE", ratio=1.0)
def busy(world, api):
    scheduled(world, api)
    make_due(world)
    with lock.own(world.folder, Stop()):
        yield firing(world, api, verify=lambda output: not output and len(world.history()) == 1)


@case("`status`", "BASE", ratio=0.8)
def status(world, api):
    del world.env["LOOPCRON_HOME"]  # as users have it, so that finding the state folder is timed too
    world.state = world.home / ".local/state/loopcron"
    scheduled(world, api)
    yield command(world, api, "status", verify=lambda output: "met" in output)


@case("Replayed re-judge, firing", "BASE", ratio=1.5, mib=35, request_bytes=0)
def replayed_firing(world, api):
    scheduled(world, api)
    ran = lambda output: not api.requests and world.snapshot.last.started > time.time() - 2  # noqa: E731
    yield firing(world, api, prepare=lambda: make_due(world), verify=ran)


@case("Replayed re-judge, `run`", "BASE", ratio=1.5, mib=35, request_bytes=0)
def replayed_run(world, api):
    settled(world, api)
    yield command(world, api, "run", verify=lambda output: "(replayed)" in output)


@case("Model re-judge", "anthropic", ratio=1.15, request_bytes=11_800)
def rejudge(world, api):
    settled(world, api)
    yield command(world, api, "run", "--rejudge", verify=lambda output: len(api.requests) == 2)


@case("One round", "anthropic", ratio=1.2, mib=130, request_bytes=44_000)
def one_round(world, api):
    yield command(world, api, "run", "--fresh", **a_round(world, api))


@case("A round of 50 shell steps", "anthropic", ratio=1.35)
def fifty_steps(world, api):
    yield command(world, api, "run", "--fresh", **a_round(world, api, *shell_steps(50)))


@case("`list`, 1,000 entries", "BASE", ratio=3)
def long_list(world, api):
    scheduled(world, api)
    multiply(world, 1000)
    yield command(world, api, "list", verify=lambda output: output.count(" ok\n") == 1000)


@case("`--help`", "click")
def usage(world, api):
    yield command(world, api, "--help", verify=lambda output: "Usage" in output)


@case("A round of 500 shell steps", "anthropic", wide=True)
def five_hundred_steps(world, api):
    yield command(world, api, "run", "--fresh", **a_round(world, api, *shell_steps(500)))


for files in (10_000, 100_000):

    @case(f"Replay, {files:,} files", "BASE", wide=True)
    def replay_among_files(world, api, files=files):
        many_files(world, files)
        settled(world, api)
        yield command(world, api, "run", verify=replayed(api))

    @case(f"One round with a glob and a grep, {files:,} files", "anthropic", wide=True)
    def round_among_files(world, api, files=files):
        many_files(world, files)
        looks = use("glob", pattern="**/file9999.py") + use("grep", pattern="def \\w+needle")
        yield command(world, api, "run", "--fresh", **a_round(world, api, looks))

    @case(f"A first round, which saves {files:,} files for undo", "anthropic", wide=True)
    def first_round_among_files(world, api, files=files):
        many_files(world, files)
        how = a_round(world, api)
        prepare = lambda: (how["prepare"](), shutil.rmtree(world.state, ignore_errors=True))  # noqa: E731
        yield command(world, api, "run", prepare=prepare, verify=how["verify"])


for megabytes in (10, 100):

    @case(f"One round that greps and reads the end of a {megabytes} MB file", "anthropic", wide=True)
    def round_with_large_file(world, api, megabytes=megabytes):
        lines = megabytes * 20_000
        world.write("data.csv", "".join(f"{line:09},{line * 7919 % 10**9:039}\n" for line in range(lines)))
        time.sleep(2.1)
        looks = use("grep", pattern=f"^{lines - 1:09},") + use("read", path="data.csv", offset=lines - 5)
        yield command(world, api, "run", "--fresh", **a_round(world, api, looks))


@case("`import loopcron`", "pass")
def import_alone(world, api):
    yield Case([sys.executable, "-c", "import loopcron"], world.env, world.home)


def beside_the_cli(world, api, keywords, *options, **how):
    """The program ends as the command does, without Python's shutdown, which is no part of a run."""
    run = f"Loop.load().run({keywords}).wait().outcome"
    program = f"import os; from loopcron import Loop; print({run}, flush=True); os._exit(0)"
    cli = command(world, api, "run", *options, **how)
    return Case([sys.executable, "-c", program], world.env, world.project, requests=api.requests, floor=cli, **how)


@case("Library: replayed re-judge", "`run`", ratio=1.0)
def library_replay(world, api):
    settled(world, api)
    yield beside_the_cli(world, api, "", verify=lambda output: "met" in output and not api.requests)


@case("Library: one round", "`run`", ratio=1.0)
def library_round(world, api):
    yield beside_the_cli(world, api, "fresh=True", "--fresh", **a_round(world, api))
