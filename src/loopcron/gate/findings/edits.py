"""The work as pairs of versions, and what is new in it rather than moved or renamed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from loopcron.events import WorkFinding
from loopcron.gate.findings.source import SourceFile
from loopcron.util.text import one_line, printable

_Item = TypeVar("_Item")


class FileEdit(NamedTuple):
    before: SourceFile
    after: SourceFile
    """A file that is not there is empty."""

    def finding(self, kind: str, line: int, text: str, *, serious: bool) -> WorkFinding:
        return WorkFinding(kind, self.after.name, line, text, serious)

    def had(self, scope: str) -> bool:
        """Whether the file, and this function or test in it, were there before the work."""
        return bool(self.before.text) and scope in self.before.scopes


class Mark(NamedTuple):
    """Something of note in one version of a file."""

    what: str
    """The same wherever it is moved."""
    line: int
    scope: str = ""
    strong: bool = True


def new_marks(edits: list[FileEdit], marks: Callable[[SourceFile], Iterable[Mark]]) -> Iterator[tuple[FileEdit, Mark]]:
    """One that left a function which is still there, and came to another old one, is new to that one."""
    unmatched = []
    left: Counter[str] = Counter()
    homeless: Counter[str] = Counter()
    for edit in edits:
        old = Counter((mark.what, mark.scope) for mark in marks(edit.before))
        unmatched += [(edit, mark) for mark in marks(edit.after) if not take(old, (mark.what, mark.scope))]
        for (what, scope), times in old.items():
            (left if scope and scope in edit.after.scopes else homeless)[what] += times
    for edit, mark in unmatched:
        stayed = mark.scope and edit.had(mark.scope)
        if not take(homeless, mark.what) and (stayed or not take(left, mark.what)):
            yield edit, mark


def take(stock: Counter[_Item], item: _Item) -> bool:
    if stock[item] <= 0:
        return False
    stock[item] -= 1
    return True


def quote(text: str) -> str:
    return f"`{one_line(printable(text), 50)}`"
