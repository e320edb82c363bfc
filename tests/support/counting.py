"""Gates without an engine: the checks run for real, and the test plays the worker and the user."""

import json

from loopcron import config
from loopcron.gate import counting
from loopcron.gate.checks import run_checks
from loopcron.runtime.context import RunContext
from loopcron.state.home import private
from loopcron.state.snapshot import RoundReport, Snapshot
from loopcron.workspace.diffs import FileChange


class Bench:
    def __init__(self, world, command, files, *, options="", top=""):
        self.world = world
        self.state = Snapshot()
        self.work = {}
        for name, text in files.items():
            world.write(name, text)
        world.loop(f"goal = 'Fix it'\nverify = false\n{top}\nchecks = [{{ run = {json.dumps(command)}{options} }}]\n")
        private(world.folder.path)
        self.opening = self.gate()

    def gate(self):
        loop = config.load(self.world.path)
        self.context = RunContext.create(self.world.folder, self.world.env).context_for(loop)
        self.results = run_checks(loop.stages[0], self.context)
        counting.observe(self.context, self.state, self.results)
        return self.results[0]

    def round(self, files):
        """A worker writes these files, or deletes those that are None. Returns the gate's result."""
        for name, text in files.items():
            path = self.world.project / name
            before = self.work[name].before if name in self.work else path.read_bytes() if path.exists() else None
            after = path.unlink() if text is None else self.world.write(name, text).read_bytes()
            verb = "added" if before is None else "deleted" if after is None else "changed"
            self.work[name] = FileChange(name, verb, before, after)
        self.state.rounds_total += 1
        self.state.report = RoundReport("", "", None, [], 0)
        result = self.gate()
        self.state.report = self.state.report._replace(pending=False)
        return result

    @property
    def _changes(self):
        return [change for change in self.work.values() if change.before != change.after]

    @property
    def objections(self):
        return counting.objections(self.context, self.state, self.results, self._changes)

    @property
    def findings(self):
        return counting.findings(self.context, self.state, self.results, self._changes)
