"""The files that match a spec's redaction globs, and finding what they hold in other text.

This takes out more than `Redactor` alone, which spares lines that an agent may need: the contract wants every line.
"""

import fnmatch
import os
from pathlib import Path

from loopcron.redact.redactor import MARK, Redactor
from loopcron.workspace import scan
from loopcron.workspace.patterns import HIDDEN, Patterns

LARGEST = 1_000_000
_SHORTEST_LINE = 8
_SHORTEST_FILE = 4


class Flagged:
    """As the files are now. A program may write another at any time, so each send takes a new look."""

    def __init__(self, folder: Path, globs: tuple[str, ...]) -> None:
        self._folder = folder
        # In looper a glob matches at any depth and its * crosses folders. What .gitignore would mean counts as well.
        bare = (glob.strip().replace("\\", "/").removeprefix("./").removeprefix("**/") for glob in globs)
        self._patterns = Patterns(globs, HIDDEN, *(f"(?:^|/){fnmatch.translate(glob)}" for glob in bare))
        self._pieces: dict[str, set[str]] = {}
        self._values: dict[str, Redactor] = {}
        self.blind_spots: dict[str, str] = {}
        """For each file that cannot be looked for, why."""
        found = scan.matching(folder, self._patterns)
        for file in scan.files_in(found):
            if file.is_file():
                self._learn(file, file.relative_to(folder).as_posix())
            elif file.is_dir() and file not in found:
                self.blind_spots[file.relative_to(folder).as_posix()] = "is a link to a folder"

    def covers(self, path: Path) -> bool:
        """By its name, or by where it leads."""
        names = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
        within = (name.relative_to(self._folder).as_posix() for name in names if self._folder in name.parents)
        return any(map(self._patterns, within))

    def redact(self, text: str) -> tuple[str, list[str]]:
        """The text without their content, and every file whose content it held."""
        spans = sorted(
            (at, at + len(piece), name)
            for name, pieces in self._pieces.items()
            for piece in pieces
            for at in _places(piece, text)
        )
        by_value = [name for name, values in self._values.items() if values(text) != text]
        kept, done = [], 0
        for start, end, name in spans:
            if start >= done:
                kept += [text[done:start], f"{MARK}{name}]"]
            done = max(done, end)
        clean = "".join([*kept, text[done:]])
        for name in by_value:
            clean = self._values[name](clean)
        return clean, sorted({*by_value, *(name for _, _, name in spans)})

    def _learn(self, file: Path, name: str) -> None:
        try:
            with open(file, "rb") as stream:
                data = stream.read(LARGEST + 1)
        except OSError as problem:
            self.blind_spots[name] = f"cannot be read ({problem.strerror})"
            return
        text = data.decode("utf-8-sig", "replace").strip()
        if len(data) > LARGEST:
            self.blind_spots[name] = f"is larger than {LARGEST:,} bytes"
        elif "\0" in text or "\ufffd" in text:
            self.blind_spots[name] = "is not UTF-8 text"
        elif len(text) >= _SHORTEST_FILE:
            lines = (line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE)
            self._pieces[name] = {text, text.replace("\r\n", "\n"), *lines}
            self._values[name] = Redactor()
            self._values[name].learn_file(str(file), name)
        elif text:
            self.blind_spots[name] = "is too short to tell from other text"


def _places(piece: str, text: str) -> list[int]:
    found = [text.find(piece)]
    while found[-1] >= 0:
        found.append(text.find(piece, found[-1] + len(piece)))
    return found[:-1]
