"""A loop's private refs: its last good commit, and the shelf, where work goes that is not to be on the branch."""

from loopcron.extensions.git.repository import Repository

KEPT = 20


class Shelf:
    def __init__(self, repository: Repository, id: str) -> None:
        self._git, self._prefix = repository, f"refs/loopcron/{id}"

    def hold(self, tip: str) -> None:
        """Keep `tip` from git's garbage collection."""
        self._set(f"{self._prefix}/tip", tip)

    def put(self, commit: str) -> str:
        """Returns a name for it that git understands. The same files on the same parents are shelved once."""
        git, shape = self._git, self._git("rev-list", "-1", "--no-commit-header", "--format=%T %P", commit, "--")
        listed = git("for-each-ref", "--sort=version:refname", "--format=%(refname) %(tree) %(parent)", self._folder)
        held = dict(line.partition(" ")[::2] for line in listed.splitlines())
        if not (ref := next((name for name in held if held[name] == shape), None)):
            numbers = [int(last) for name in held if (last := name.rpartition("/")[2]).isdecimal()]
            self._set(ref := f"{self._folder}/{max(numbers, default=0) + 1}", commit)
            for old in [*held, ref][:-KEPT]:
                git("update-ref", "-d", old)
        return ref.removeprefix("refs/")

    @property
    def _folder(self) -> str:
        return f"{self._prefix}/shelf"

    def _set(self, ref: str, commit: str) -> None:
        (self._git.common / f"{ref}.lock").unlink(missing_ok=True)  # only a power cut leaves one: we own the loop
        self._git("update-ref", ref, commit)
