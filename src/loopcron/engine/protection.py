"""What is done around each round, so that it can be undone and cannot change how it is judged."""

import time
from pathlib import Path

from loopcron import config
from loopcron.agents.tools.toolbox import RECORDS
from loopcron.errors import Blocked, LoopcronError
from loopcron.events import Notice
from loopcron.gate.harness import leftovers
from loopcron.loop import Role
from loopcron.runtime.context import RoundContext
from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Snapshot
from loopcron.util import log
from loopcron.util.paths import real, under
from loopcron.util.text import some
from loopcron.workspace import autorun, guard, losses, scan, scripts
from loopcron.workspace.baseline import Baseline
from loopcron.workspace.drafts import Drafts
from loopcron.workspace.undo_store import WRITTEN, Change, UndoStore

MOST_FROZEN = 500
_MOST_SECRETS = 1000
_FREE_SECONDS = 1.0
_SHARE_OF_ROUND = 0.2
"""Looking between steps may take that long, and then this share of the time. Only a huge workspace needs more."""


class Protection:
    """One for each run. Only a run with a round imports this."""

    def __init__(self, folder: StateDir, state: Snapshot) -> None:
        self._folder = folder
        self._state = state
        self._undo = UndoStore(folder)
        self._context: RoundContext | None = None
        self._drafts: Drafts | None = None
        self._told: list[Path] = []

    def before_round(self, context: RoundContext, worker: Role) -> RoundContext:
        """Returns the worker's context, which says what is read-only."""
        run, loop, state = context.run, context.loop, self._state
        state.made = [str(path) for path in scripts.named_by(loop) if str(path) in state.made or not path.exists()]
        if not state.has_new_work:
            for name in RECORDS.values():
                (run.folder / name).unlink(missing_ok=True)
        rules = autorun.AutorunRules.of(loop, autorun.git_hooks(loop.workspace, context.scan.git, run.environ))
        definitions = [*guard.own_files(loop, state.made), *others_files(run.folder)]
        protected = guard.protected(loop.workspace, loop.protect)
        read_only = [*definitions]
        for paths in (protected, rules.read_only(loop.workspace)):
            read_only += paths if len(paths) <= MOST_FROZEN else []
        sealed = None if worker.permissions == "bypass" else read_only
        # The user's own tools and servers run outside the sandbox.
        unsaved = self._save(context, None if worker.tools or worker.mcp else sealed)
        if worker.permissions == "auto":
            self._check_unsaved(context, unsaved)
        guard.watch(run.folder, loop, [*definitions, *protected], sealed, context.scan.places, rules)
        self._context = context
        self._drafts = Drafts(loop.workspace, context.scan.hidden_names() | loop.shared_names)
        run.cleanup.callback(self._drafts.stop)
        self._confined = sealed is not None
        self._began = time.monotonic()
        self._spent = 0.0
        self._idle = False
        frozen = [*read_only, *unsaved, *loop.shared, *guard.installation()]
        return context._replace(made=state.made, frozen=frozen, set_acting=self.set_acting)

    def _save(self, context: RoundContext, sealed: list[Path] | None) -> list[Path]:
        run, loop = context.run, context.loop
        hidden = context.scan.hidden_names() | loop.shared_names
        existing = None if sealed is None else [path for path in map(real, sealed) if path.exists()]
        unsaved = self._undo.save(run.id, loop.workspace, hidden, run.stop, existing, loop.writable)
        if sealed is None:
            home = [] if loop.workspace.is_relative_to(run.folder.home) else [run.folder.home]
            ours = under((*home, *loop.records))
            secret = [path for path in context.scan.hidden if loop.workspace in path.parents and not ours(path)]
            self._undo.hold_secrets(loop.workspace, scan.files_in(secret)[:_MOST_SECRETS])
        return unsaved

    def _check_unsaved(self, context: RoundContext, unsaved: list[Path]) -> None:
        workspace = context.loop.workspace
        if len(unsaved) > MOST_FROZEN:
            raise Blocked(
                f"{workspace} holds more than can be saved for undo, such as {unsaved[0]}. Free some disk space, "
                "put bulk data in a folder that .gitignore lists, or use a smaller workspace."
            )
        if unsaved and unsaved != self._told:
            self._told = unsaved
            names = some(path.relative_to(workspace).as_posix() for path in unsaved)
            context.emit(Notice(f"Too large to save for undo, and so read-only unless `writable` names it: {names}."))

    def set_acting(self, acting: bool) -> None:
        """A worker that changes files only through its tools says when it starts and stops. The rest is the user's."""
        began = time.monotonic()
        was_idle, self._idle = self._idle, False
        if acting and was_idle:
            self._save_edits()
        elif not acting and self._spent <= _FREE_SECONDS + _SHARE_OF_ROUND * (began - self._began):
            changes = self._undo.compare(last=False)
            if changes or self._undo.lost:
                self._record(changes)
                self._undo.keep_progress()
            self._idle = True
        self._spent += time.monotonic() - began

    def _save_edits(self) -> None:
        assert self._context
        if edited := self._undo.save_edits():
            self._undo.keep_progress()
        # An unconfined worker may have left a process running, so only a sandbox makes an edit surely the user's.
        if self._confined and (theirs := {*edited} - self._undo.round_changes().keys()):
            guard.accept_edits(self._folder, [self._context.loop.workspace / name for name in theirs])

    def after_round(self, killed_at: float | None = None) -> dict[str, Change]:
        """What the round changed, which joins the work since the baseline."""
        if self._drafts:
            self._drafts.stop()
        workspace, began = self._undo.last_workspace(), self._undo.last_saved_at()
        planted = leftovers.sweep(workspace, began, killed_at) if workspace and began else []
        self._record(dict.fromkeys(planted, WRITTEN) | self._undo.compare(killed_at))
        if self._drafts:
            self._undo.keep_drafts(self._drafts)
        return self._undo.round_changes()

    def _tell_of_losses(self) -> None:
        """What the loop names in `writable` is the worker's to delete."""
        lost, self._undo.lost = self._undo.lost, []
        if context := self._context:
            workspace = context.loop.workspace
            theirs = under(path for path in context.loop.writable if workspace in path.parents)
            lost = [name for name in lost if not theirs(workspace / name)]
        if lost and context:
            context.emit(Notice(losses.describe(lost)))
        if lost and not (context and context.run.person.confirm):  # whoever is at the terminal has just been told
            losses.add(self._folder, lost)

    def _record(self, changes: dict[str, Change]) -> None:
        if workspace := self._undo.last_workspace():
            Baseline(self._folder, self._state).record(workspace, changes)
        self._tell_of_losses()


def others_files(folder: StateDir) -> list[Path]:
    """What other scheduled loops will later run, perhaps unconfined."""
    found = []
    for other in StateDir.all(folder.home):
        with log.ignoring(LoopcronError, OSError):  # that loop's own firing reports it
            if other.id != folder.id and (entry := entries.live(other)):
                found += [Path(entry.loop), Path(entry.command[0])]
                if not entry.loop.lower().endswith(".py"):  # reading one of those would run it, with this loop's keys
                    found += guard.own_files(config.load(Path(entry.loop)), snapshot.load(other).made)
    return found
