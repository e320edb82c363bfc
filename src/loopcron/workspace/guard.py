"""Keeping the bar out of the worker's reach.

A sandbox makes the guarded files read-only. For what it cannot prevent, a watch is written before the worker starts,
and is removed only once the files are found as they were, or a person approves. It outlives a crash, and it binds
every loop that depends on those files.
"""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import loopcron
from loopcron.loop import LoopConfig
from loopcron.sandbox.visible import under
from loopcron.state import files, watches
from loopcron.state.home import StateDir, private
from loopcron.state.watches import Watch
from loopcron.workspace import planted, scan, scripts
from loopcron.workspace.patterns import Patterns


def own_files(loop: LoopConfig, made: Iterable[str] = ()) -> list[Path]:
    """What defines this loop's bar, apart from `protect`."""
    charter = [loop.knowledge.charter_file] if loop.knowledge else []
    named = (path for path in scripts.named_by(loop) if str(path) not in made)
    return [loop.path, *loop.defining_files, *charter, *named]


def installation() -> list[Path]:
    """loopcron's own environment."""
    package = Path(loopcron.__file__).parent
    return [Path(sys.prefix), Path(sys.base_prefix), package, *_backends()]


def _backends() -> list[Path]:
    return [path for folder in sys.path if folder and (path := Path(folder, "loopcron_backends")).is_dir()]


def _installed_code(sites: list[str]) -> list[Path]:
    """The part of the environment that is worth comparing after every round."""
    return [*scan.files_in([Path(loopcron.__file__).parent, *_backends()]), *_start_up_hooks(sites)]


def _start_up_hooks(sites: list[str]) -> list[Path]:
    return [hook for site in sites for glob in ("*.pth", "*customize.py") for hook in Path(site).glob(glob)]


def protected(workspace: Path, protect: Iterable[str]) -> list[Path]:
    """What matches, and what the links among that lead to within the workspace."""
    globs = tuple(protect)
    found = scan.matching(workspace, Patterns(globs)) if globs else []
    targets = (Path(os.path.realpath(file)) for file in scan.files_in(found) if file.is_symlink())
    return [*found, *(path for path in targets if workspace in path.parents)]


def watch(
    folder: StateDir, loop: LoopConfig, guarded: list[Path], frozen: list[Path] | None, places: list[Path]
) -> None:
    """`frozen` is what a sandbox keeps read-only; None if the worker has none."""
    sealed = [path for path in map(Path, map(os.path.realpath, frozen or ())) if path.exists()]
    sealed = [path for path in sealed if not loop.workspace.is_relative_to(path)]
    unconfined = frozen is None
    sites = [name for name in sys.path if name.endswith("-packages")] if unconfined else []
    watched = [*scan.files_in(guarded), *(_installed_code(sites) if unconfined else ())]
    if loop.shared:  # `protect` may cover these, but loopcron itself writes there during a round
        is_shared, own = under(loop.shared), set(own_files(loop))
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
        known=None if unconfined else [*map(str, places)],
    )
    private(watches.path_of(folder).parent)
    files.save(watches.path_of(folder), record)


def _states(watched: list[Path], named: set[Path], is_sealed: Callable[[Path], bool]) -> dict[str, str]:
    """What has to stay true of each file: its contents, or where it leads if the sandbox guards the contents."""
    states = {}
    for path in watched:
        # A hard link's other name is a way round a read-only mount.
        if not (path.is_file() and path.stat().st_nlink == 1 and is_sealed(Path(os.path.realpath(path)))):
            states[str(path)] = watches.contents(str(path))
        elif path in named or not is_sealed(_real_place(path)):
            states[str(path)] = os.path.realpath(path)
    return states


def held(folder: StateDir) -> list[str]:
    """The guarded files that changed while this loop's worker ran, and have not been restored or approved."""
    found = watches.load(watches.path_of(folder))
    return sorted(_changed(found)) if found else []


def approve(folder: StateDir) -> None:
    watches.path_of(folder).unlink(missing_ok=True)


def review(folder: StateDir) -> None:
    """Raise Waiting if this loop's worker changed a guarded file."""
    found = watches.load(watches.path_of(folder))
    if found is None:
        return
    if not (changed := _changed(found)):
        return approve(folder)
    # From here on only these files matter: any other edit is the user's.
    files.save(watches.path_of(folder), _only(found, changed))
    raise watches.waiting(found, changed)


def require_approved(folder: StateDir) -> None:
    """Like `review`, but it writes nothing, since the worker may still be running."""
    if (found := watches.load(watches.path_of(folder))) and (changed := _changed(found)):
        raise watches.waiting(found, changed)


def review_others(folder: StateDir, loop: LoopConfig) -> None:
    """Raise Waiting if another loop's worker changed a file that this one depends on."""
    watches.require_unchanged(folder.home, own_files(loop))


def _only(found: Watch, states: dict[str, str]) -> Watch:
    return found._replace(files=states, protect=[], sites=[], known=None)


def _changed(found: Watch) -> dict[str, str]:
    workspace, sealed = Path(found.workspace), under(map(Path, found.sealed))
    now = [path for path in scan.files_in(protected(workspace, found.protect)) if not sealed(_real_place(path))]
    now += _start_up_hooks(found.sites)
    if found.known is not None:
        new = (place for place in planted.places(workspace, found.redact) if str(place) not in found.known)
        now += [path for place in new for path in planted.powers(place)]
    expected = dict.fromkeys(map(str, now), watches.ABSENT) | found.files
    return {name: state for name, state in expected.items() if not watches.holds(name, state)}


def _real_place(path: Path) -> Path:
    """Where it lies, even if it is a link itself."""
    return Path(os.path.realpath(path.parent), path.name)
