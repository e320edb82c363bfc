"""The real program under one kind of sandbox and one user, with shell lines for its agents."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

from loopcron.sandbox.box import Policy
from loopcron.sandbox.selection import Sandboxes
from loopcron.util.stop import Stop
from support import as_user
from support.world import program, require

KINDS = ("bubblewrap", "bubblewrap-copy", "landlock")


class Run(NamedTuple):
    events: list

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def outcome(self):
        return self.events[-1]["outcome"]

    @property
    def reason(self):
        return self.events[-1]["reason"]

    @property
    def note(self):
        return self.of("handoff")[-1]["note"]

    @property
    def outputs(self):
        return [check["output"].strip() for check in self.of("check")]


@functools.cache
def _works(kind, root):
    if sys.platform != "linux":
        return False
    if kind == "landlock":
        from loopcron.sandbox import kernel

        return kernel.abi() >= kernel.ABI_WITH_TRUNCATE
    who = {"user": as_user.UID, "group": as_user.UID} if os.getuid() == 0 and not root else {}
    probe = [program("bwrap"), "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
    return subprocess.run(probe, capture_output=True, cwd="/", **who).returncode == 0


class Cage:
    def __init__(self, world, kind, *, root):
        require(_works(kind, root), f"a working {kind}")
        self.world, self.kind, self.root = world, kind, root
        world.env["LOOPCRON_SANDBOX"] = kind
        self._prefix = []
        if not root and os.getuid() == 0:
            self._prefix = [program("unshare"), "--mount", sys.executable, "-IS", as_user.__file__, str(world.root)]

    def run(self, *arguments):
        argv = [*self._prefix, sys.executable, "-P", "-m", "loopcron", "run", "--json", *arguments]
        done = subprocess.run(argv, env=self.world.env, cwd=self.world.project, capture_output=True, timeout=300)
        assert done.stdout and not done.stderr, done.stderr.decode()
        return Run([json.loads(line) for line in done.stdout.splitlines()])

    def box(self, *, keep, **paths):
        """The sandbox alone, in this process. `paths` are a policy's, as names in the project."""
        world = self.world
        paths = {kind: [world.project / name for name in names] for kind, names in paths.items()}
        env = {name: world.env[name] for name in ("PATH", "HOME")}
        sandboxes = Sandboxes(world.env)
        sandboxes.left = [self.kind]
        return sandboxes.open(Policy(world.project, keep, env, world.folder / "sandbox", **paths), Stop(), probe=False)

    def work(self, script, check="test -f done", top="", execute=""):
        """One round in which a sandboxed worker runs `script`. What that prints is its note."""
        line = f"exec 2>&1\n{textwrap.dedent(script)}\ntouch done"
        self.world.chore(line, check, f"permissions = 'auto'\n{execute}\n[limits]\nrounds = 1", top)
        return self.run("--fresh")

    def check(self, *checks, top=""):
        """A gate alone. Each check is a shell line or a table."""
        tables = [{"run": check} if isinstance(check, str) else check for check in checks]
        listed = ", ".join("{" + ", ".join(f"{k} = {json.dumps(v)}" for k, v in t.items()) + "}" for t in tables)
        self.world.loop(f"goal = 'It is done'\nverify = false\nchecks = [{listed}]\n{top}\n")
        return self.run("-n", "0")


def git(folder, *arguments):
    settings = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run([program("git"), *settings, *arguments], cwd=folder, check=True, capture_output=True)


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "First commit")
