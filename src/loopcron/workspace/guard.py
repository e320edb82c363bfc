"""Keeps a worker from changing the acceptance criteria: the loop file, its scripts, and what `protect` names.

A sandbox makes the guarded files read-only. For what it cannot prevent, a watch is written before the worker starts,
and is removed only once the files are found as they were, or a person approves. It outlives a crash, and it stops
every loop that depends on those files.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import loopcron
from loopcron.loop import LoopConfig
from loopcron.state import files, watches
from loopcron.state.home import StateDir, private
from loopcron.state.watches import Watch
from loopcron.util import tree
from loopcron.util.paths import real, under
from loopcron.workspace import scan, scripts
from loopcron.workspace.patterns import HIDDEN, Patterns

if TYPE_CHECKING:
    from loopcron.workspace.autorun import AutorunRules

_AUTORUN = "autorun.json"
"""In the loop's folder: the rules by which a new file that runs by itself is found. It goes with the watch."""
_HARMLESS_KEYS = (
    "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat|"
    "refstorage|url|fetch|tagopt|remote|merge|name|email"
)
_HARMLESS_LINE = rf'\s*(?:\[\w+(?: "[\w./-]+")?\]|(?:{_HARMLESS_KEYS}) = [^\\]*)?'
"""What `git init`, `git clone` and setting an author write. Many other settings name a program."""


def own_files(loop: LoopConfig, made: Iterable[str] = ()) -> list[Path]:
    """The files that define this loop's acceptance criteria, apart from `protect`."""
    charter = [loop.knowledge.charter_file] if loop.knowledge else []
    named = (path for path in scripts.named_by(loop) if str(path) not in made)
    return [loop.path, *loop.defining_files, *charter, *named]


def installation() -> list[Path]:
    """loopcron's own environment."""
    return [Path(sys.prefix), Path(sys.base_prefix), *_packages()]


def _packages() -> list[Path]:
    """loopcron's code: the part of the environment that is worth comparing after every round."""
    backends = (Path(folder, "loopcron_backends") for folder in sys.path if folder)
    return [Path(loopcron.__file__).parent, *filter(Path.is_dir, backends)]


def _start_up_hooks(sites: list[str]) -> list[Path]:
    return [hook for site in sites for glob in ("*.pth", "*customize.py") for hook in Path(site).glob(glob)]


def protected(workspace: Path, protect: Iterable[str]) -> list[Path]:
    """What matches, and what the links among that lead to within the workspace."""
    globs = tuple(protect)
    found = scan.matching(workspace, Patterns(globs)) if globs else []
    targets = (real(file) for file in scan.files_in(found) if file.is_symlink())
    return [*found, *(path for path in targets if workspace in path.parents)]


def watch(
    folder: StateDir,
    loop: LoopConfig,
    guarded: list[Path],
    frozen: list[Path] | None,
    places: list[Path],
    autorun: "AutorunRules",
) -> None:
    """`frozen` is what a sandbox keeps read-only; None if the worker has none."""
    sealed = [path for path in map(real, frozen or ()) if path.exists() and not loop.workspace.is_relative_to(path)]
    watched = [*scan.files_in(guarded), *autorun.watched(loop.workspace)]
    sites = []
    if frozen is None:
        sites = [name for name in sys.path if name.endswith("-packages")]
        watched += scan.files_in(_packages()) + _start_up_hooks(sites)
    if loop.shared:  # `protect` may cover these, but loopcron itself writes there during a round
        is_shared = under(loop.shared)
        own = set(own_files(loop))
        watched = [path for path in watched if path in own or not is_shared(path)]
    # A link that is put in the place of one of these would widen the next run's sandbox.
    states = {str(path): os.path.realpath(path) for path in (*loop.granted, *filter(Path.is_dir, guarded))}
    record = Watch(
        loop=str(loop.path),
        workspace=str(loop.workspace),
        protect=[*loop.protect],
        files=states | _states(watched, set(guarded), under(sealed)),
        sealed=[*map(str, (*sealed, *loop.shared))],
        sites=sites,
        redact=[*loop.redact],
        known=None if frozen is None else [*map(str, places)],
    )
    private(watches.path_of(folder).parent)
    files.save(folder / _AUTORUN, autorun)
    files.save(watches.path_of(folder), record)


def accept_edits(folder: StateDir, paths: Iterable[Path]) -> None:
    """The user has changed these files while the worker was idle, so they are now as they should be."""
    found = watches.load(watches.path_of(folder))
    names = {*map(str, paths)} & _changed(folder, found).keys() if found else set()
    if found and names:
        states = {name: watches.content_state(name) for name in names}
        files.save(watches.path_of(folder), found._replace(files=found.files | states))


def _states(watched: list[Path], named: set[Path], is_sealed: Callable[[Path], bool]) -> dict[str, str]:
    """What has to stay true of each file: its contents, or where it leads if the sandbox guards the contents."""
    states = {}
    for path in watched:
        # A hard link's other name is a way round a read-only mount.
        if not (path.is_file() and path.stat().st_nlink == 1 and is_sealed(real(path))):
            states[str(path)] = watches.content_state(str(path))
        elif path in named or not is_sealed(_real_location(path)):
            states[str(path)] = os.path.realpath(path)
    return states


def changed_files(folder: StateDir) -> list[str]:
    """The guarded files that changed while this loop's worker ran, and have not been restored or approved."""
    found = watches.load(watches.path_of(folder))
    return sorted(_changed(folder, found)) if found else []


def approve(folder: StateDir) -> None:
    watches.path_of(folder).unlink(missing_ok=True)
    (folder / _AUTORUN).unlink(missing_ok=True)


def review(folder: StateDir) -> None:
    """Raise Waiting if this loop's worker changed a guarded file."""
    found = watches.load(watches.path_of(folder))
    if found is None:
        return
    if not (changed := _changed(folder, found)):
        approve(folder)
        return
    # From here on only these files matter: any other edit is the user's.
    files.save(watches.path_of(folder), found._replace(files=changed, protect=[], sites=[], known=None))
    (folder / _AUTORUN).unlink(missing_ok=True)
    raise watches.waiting(found, changed)


def require_approved(folder: StateDir) -> None:
    """Like `review`, but it writes nothing, since the worker may still be running."""
    found = watches.load(watches.path_of(folder))
    if found and (changed := _changed(folder, found)):
        raise watches.waiting(found, changed)


def review_others(folder: StateDir, loop: LoopConfig) -> None:
    """Raise Waiting if another loop's worker changed a file that this one depends on."""
    watches.require_unchanged(folder.home, own_files(loop))


def _changed(folder: StateDir, found: Watch) -> dict[str, str]:
    """Each watched file that has changed, with the state that it should be in."""
    workspace = Path(found.workspace)
    sealed = under(map(Path, found.sealed))
    now = [*scan.files_in(protected(workspace, found.protect)), *_autorun_files(folder, workspace)]
    now = [path for path in now if not sealed(_real_location(path))]
    now += _start_up_hooks(found.sites)
    if found.known is not None:
        # No sandbox can forbid a name that does not exist yet, so a worker can create a .git or a hidden link.
        places = scan.search(workspace, Patterns(tuple(found.redact), HIDDEN)).places
        now += [path for place in places if str(place) not in found.known for path in _needing_review(place)]
    expected = dict.fromkeys(map(str, now), watches.ABSENT) | found.files
    return {name: state for name, state in expected.items() if not watches.is_unchanged(name, state)}


def _autorun_files(folder: StateDir, workspace: Path) -> list[Path]:
    from loopcron.workspace.autorun import AutorunRules

    rules = files.load_hint(folder / _AUTORUN, AutorunRules)
    return rules.watched(workspace) if rules else []


def _real_location(path: Path) -> Path:
    """Where it lies, even if it is a link itself."""
    return Path(os.path.realpath(path.parent), path.name)


def _needing_review(place: Path) -> list[Path]:
    """The files of a new .git or link that a person should see first: git runs hooks and settings unconfined."""
    if place.is_symlink() or not place.is_dir():
        return [place] if place.lstat().st_size else []
    found = [place / name for name in ("commondir", "config.worktree", "modules") if os.path.lexists(place / name)]
    hooks = place / "hooks"
    found += [Path(hook) for hook in tree.listing(hooks) if not hook.name.endswith(".sample")]
    found += [path for path in (place, hooks) if path.is_symlink() or (path.exists() and not os.access(path, os.R_OK))]
    config = place / "config"
    return [*found, config] if os.path.lexists(config) and not _is_harmless(config) else found


def _is_harmless(config: Path) -> bool:
    if config.is_symlink() or not config.is_file() or not os.access(config, os.R_OK) or config.stat().st_size > 100_000:
        return False
    return all(re.fullmatch(_HARMLESS_LINE, line) for line in config.read_text(errors="replace").splitlines())
