"""What the durability tests share."""

import itertools
import os
import time

import psutil

from loopcron.util.times import HOUR
from support.world import until

HOLD = "echo $$ >> owners; while ! test -f go; do sleep 0.02; done; touch done"
"""A worker that keeps its loop until the test writes `go`."""


def add_due(world, until="forever", path=None, **wish):
    """A daily entry that was due an hour ago by the real clock. Returns a firing's arguments."""
    due = time.gmtime(time.time() - HOUR)
    world.now = time.time() - 2 * HOUR
    entry = world.add(f"{due.tm_min} {due.tm_hour} * * *", until, path, **wish)
    world.now = None
    return entry.command[4:]


def holding(world, *arguments):
    """A process whose HOLD worker has started."""
    before = len(world.lines("owners"))
    process = world.start(*(arguments or ["run"]))
    until(lambda: len(world.lines("owners")) > before)
    return process


def survivors(mark):
    """The living processes that have `mark` among their arguments."""
    return [process.pid for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or ())]


_marks = itertools.count()


def new_mark():
    """A length for `sleep`, a minute and a bit, that no other process uses."""
    return f"60.{os.getpid()}0{next(_marks)}"


def disk_used(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def billed(requests):
    """What the server would charge for the default models, worked out apart from the product."""
    return sum(_price(request.who, **request.usage) for request in requests if request.usage) / 1e6


def _price(who, input_tokens, output_tokens, cache_creation_input_tokens=0, cache_read_input_tokens=0):
    long = input_tokens + cache_creation_input_tokens + cache_read_input_tokens > 100_000
    rates = (2, 10, 2.5, 0.1) if who == "worker" else (0.5, 2.5, 0.625, 0.05) if long else (0.1, 0.5, 0.125, 0.01)
    counts = input_tokens, output_tokens, cache_creation_input_tokens, cache_read_input_tokens
    return sum(count * rate for count, rate in zip(counts, rates, strict=True))
