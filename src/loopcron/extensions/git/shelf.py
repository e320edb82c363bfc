"""A loop's private refs: its last good commit, and the shelf, where work goes that is not to be on the branch."""

from loopcron.extensions.git.repository import Repository

KEPT = 20


def hold(git: Repository, id: str, tip: str) -> None:
    """Keep `tip` from git's garbage collection. `id` is the loop's."""
    _set(git, f"refs/loopcron/{id}/tip", tip)


def put(git: Repository, id: str, commit: str) -> str:
    """Returns a name for it that git understands. The same files on the same parents are shelved once."""
    folder = f"refs/loopcron/{id}/shelf"
    shape = git("rev-list", "-1", "--no-commit-header", "--format=%T %P", commit, "--")
    listed = git("for-each-ref", "--sort=version:refname", "--format=%(refname) %(tree) %(parent)", folder)
    held = dict(line.split(" ", 1) for line in listed.splitlines())
    ref = next((name for name in held if held[name] == shape), None)
    if not ref:
        numbers = filter(str.isdecimal, (name.rpartition("/")[2] for name in held))
        ref = f"{folder}/{max(map(int, numbers), default=0) + 1}"
        _set(git, ref, commit)
        for old in [*held, ref][:-KEPT]:
            git("update-ref", "-d", old)
    return ref.removeprefix("refs/")


def _set(git: Repository, ref: str, commit: str) -> None:
    (git.common / f"{ref}.lock").unlink(missing_ok=True)  # only a power cut leaves one: we own the loop
    git("update-ref", ref, commit)
