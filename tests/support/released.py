"""Lays out what a released version stored, as if the test's user had just upgraded from it.

Each file in `tests/data/released/v1/` is one user's machine, as `capture.py` beside it found it. Its paths, its ports
and the ids that are hashes of paths are placeholders. Its times are as they were written, since dates go into hashes:
the programs that a test starts are told the time instead.

This imports nothing of loopcron's. How ids were made is part of the format, so it is stated here again.
"""

import base64
import hashlib
import json
import re
import subprocess
import sys
import sysconfig
import time
from datetime import UTC, datetime
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SAMPLES = CHECKOUT / "tests/data/released/v1"
MINUTE, HOUR, DAY = 60, 3600, 86400
START = datetime(2040, 3, 5, 8, tzinfo=UTC).timestamp()
"""The first due time, on a Monday. It lies ahead, so that files laid out today are older than a sample's crash."""

_CLOCK = """\
import os, time
with open(os.path.join(os.path.dirname(__file__), "offset")) as file:
    offset = float(file.read())
time.time = lambda real=time.time: real() + offset
time.time_ns = lambda real=time.time_ns: real() + int(offset * 1e9)
"""


def id_of(path):
    return hashlib.sha256(bytes(path)).hexdigest()[:10]


def swap(text, words):
    """Replace each key of `words`, longest first, in one pass."""
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(pattern, lambda found: words[found[0]], text)


class Machine:
    """A world with one loop, seen from outside: by its files, its commands and its crontab."""

    def __init__(self, world, loop="loop.toml"):
        self.world, self.loop = world, world.project / loop
        self.id = id_of(self.loop)
        self.clock = {}
        """The variables that tell a Python program the time."""

    def placeholders(self, checkout, api=None, web=None):
        return {
            "@ROOT@": str(self.world.root).lstrip("/"),  # a Volume holds whole paths below a folder of its own
            "@ID@": self.id,
            "@HOME_ID@": id_of(self.world.state),
            "@PYTHON@": sys.executable,
            "@SITE@": sysconfig.get_path("purelib"),
            "@VENV@": sys.prefix,
            "@CHECKOUT@": str(checkout),
            "@API@": api.url if api else "http://127.0.0.1:9",
            "@WEB@": web.host if web else "127.0.0.1:9",
        }

    def set_time(self, instant):
        """For each program that starts from now on. The clock runs on from there."""
        folder = self.world.root / "clock"
        folder.mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(_CLOCK)
        (folder / "offset").write_text(str(instant - time.time()))
        self.clock = {"PYTHONPATH": str(folder)}
        self.world.env |= self.clock

    def start_firing(self, when):
        """Start the crontab's line as cron does."""
        self.set_time(when)
        (line,) = (line for line in self.world.crontab.read_text().splitlines() if self.id in line)
        argv = ["/bin/sh", "-c", line.split(None, 5)[5]]
        env = {"HOME": str(self.world.home), "PATH": "/usr/bin:/bin", **self.clock}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, env=env, cwd=self.world.home, text=True, **streams)

    def fire(self, when, scheduler=None):
        """One wake of cron, or of a harness's scheduler. Returns what it printed."""
        if scheduler:
            self.set_time(when)
            scheduler.env |= self.clock
            return scheduler.wake(self.id)
        with self.start_firing(when) as firing:
            try:
                said = firing.communicate(timeout=120)[0]
            finally:
                firing.kill()
        assert "Traceback" not in said, said
        return said

    def printed(self, *arguments, **options):
        """Each JSON value that a command prints."""
        return [json.loads(line) for line in self.world.cli(*arguments, "--json", **options).stdout.splitlines()]

    def git(self, *words, cwd=None):
        argv, cwd = ["git", *words], cwd or self.world.project
        return subprocess.run(argv, cwd=cwd, env=self.world.env, capture_output=True, text=True, check=True).stdout


class Released(Machine):
    """`shown` has what the released version's commands printed, and `now` when they did."""

    def __init__(self, world, name, api=None, web=None):
        text = (SAMPLES / f"{name}.json").read_text(encoding="utf-8")
        super().__init__(world, json.loads(text)["loop"])
        sample = json.loads(_rehashed(swap(text, self.placeholders(CHECKOUT, api, web))))
        self.now, self.shown, self.modal = sample["now"], sample["shown"], sample.get("modal")
        for path, file in sample["files"].items():
            _write(world.root / path, file)
        self.set_time(self.now)

    def deploy(self, modal):
        """Give Modal's stand-in the app, Volume, Secret and Dict. The app has no functions: they were the old code."""
        from modal_proto import api_pb2 as pb

        from support.modal_service import App

        name = f"loopcron-{self.id}"
        modal.apps["ap-released"] = App(name, self.modal["tags"], state=pb.APP_STATE_DEPLOYED)
        leases = {base64.b64decode(key): base64.b64decode(value) for key, value in self.modal["dict"].items()}
        for kind, held in {"vo": self.world.root / "volume", "st": self.modal["secret"], "di": leases}.items():
            modal.names[kind][name] = f"{kind}-released"
            modal.objects[f"{kind}-released"] = held


def _rehashed(text):
    """A loop's definition is stored under its hash, and has paths in it."""
    hashes = {
        found[1]: hashlib.sha256(file["text"].encode()).hexdigest()[:16]
        for path, file in json.loads(text)["files"].items()
        if (found := re.search(r"/definition-(\w+)\.json$", path))
    }
    return swap(text, hashes) if hashes else text


def _write(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    if "link" in file:
        return path.symlink_to(file["link"])
    if "text" in file:
        path.write_bytes(file["text"].encode(file.get("encoding", "utf-8")))
    elif "base64" in file:
        path.write_bytes(base64.b64decode(file["base64"]))
    else:
        path.mkdir(exist_ok=True)
    path.chmod(int(file["mode"], 8))
