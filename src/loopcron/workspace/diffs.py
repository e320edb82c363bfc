"""How a file has changed, as a value and as a unified diff."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from loopcron.util.text import encodable

_LARGEST_DIFFED = 1_000_000


class FileChange(NamedTuple):
    name: str
    """Relative to the workspace, with forward slashes. An ignored folder with many changes ends in one."""
    verb: str
    """added, changed or deleted. Where only the name of an ignored file or folder is known: wrote or deleted."""
    before: bytes | None
    after: bytes | None
    """None where there is no file, or its contents are not known: it is a link, very large, or not saved."""
    ignored: bool = False

    @property
    def line(self) -> str:
        return encodable(f"{self.verb} {self.name}{' (ignored)' if self.ignored else ''}")[:200]

    def diff(self) -> str:
        """The hunks, or else a few words on why there are none."""
        if self.ignored:
            return "(ignored, so it is not shown)"
        before = [] if self.verb == "added" else _lines(self.before)
        after = [] if self.verb == "deleted" else _lines(self.after)
        if before is None or after is None:
            return "(not text, or too large to show)"
        if before == after:
            return {"added": "(a new, empty file)", "deleted": "(deleted)"}.get(
                self.verb, "(only its mode or line ends)"
            )
        _, _, *hunks = difflib.unified_diff(before, after, lineterm="")
        return "\n".join(hunks)


def _lines(data: bytes | None) -> list[str] | None:
    if data is None or len(data) > _LARGEST_DIFFED or b"\0" in data:
        return None
    return data.decode(errors="replace").splitlines()


def without_edit(current: bytes, old: bytes, new: bytes) -> bytes:
    """`current` without the edit from `old` to `new`. Lines of that edit which were changed again stay as they are."""
    old_lines, new_lines, lines = (text.splitlines(keepends=True) for text in (old, new, current))
    surviving = _line_map(new_lines, lines)
    for tag, old_start, old_end, start, end in reversed(_matcher(old_lines, new_lines).get_opcodes()):
        places = [surviving[at] for at in range(start, end) if at in surviving]
        if tag == "equal" or (start < end and not places):
            continue
        above = max((surviving[at] + 1 for at in range(start) if at in surviving), default=0)
        for place in reversed(places):
            del lines[place]
        at = places[0] if places else above
        lines[at:at] = old_lines[old_start:old_end]
    return b"".join(lines)


def _line_map(earlier: Sequence[bytes], later: Sequence[bytes]) -> dict[int, int]:
    """Where each line of `earlier` stands in `later`, if it is still there."""
    blocks = _matcher(earlier, later).get_matching_blocks()
    return {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}


def _matcher(one: Sequence[bytes], other: Sequence[bytes]) -> "difflib.SequenceMatcher[bytes]":
    return difflib.SequenceMatcher(None, one, other)
