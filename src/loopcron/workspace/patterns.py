"""Globs with .gitignore's meaning, and `{a,b}` for a choice. Paths are relative to the workspace and use `/`."""

import re
import sys
from collections.abc import Iterable

_FOLD = 0 if sys.platform == "linux" else re.IGNORECASE
_MAX_BRACES = 5

HIDDEN = r"(?i:(?:^|/)\.env(?:\.[^/]*)?$|\.key$|^secrets/.)"
"""`.env`, `.env.*`, `**/*.key` and `secrets/**`, spelled out so that most loops never import pathspec.

These are hidden by name, even before they exist. `secret_files` knows the other kinds.
"""


def regexes(lines: Iterable[str]) -> list[str]:
    """A regular expression for each pattern. A leading `!` makes no difference."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    found = []
    for line in lines:
        try:
            expression, _ = GitIgnoreSpecPattern.pattern_to_regex(line)
            if expression is not None and re.compile(expression):
                found.append(re.sub(r"\(\?P<\w+>", "(?:", expression))
        except (ValueError, re.error):
            continue  # git lets a malformed pattern match nothing
    return found


def _expand_braces(glob: str) -> list[str]:
    choice = re.search(r"\{([^{}]*,[^{}]*)\}", glob)
    if not choice or glob.count("{") > _MAX_BRACES:
        return [glob]
    options = (glob[: choice.start()] + option + glob[choice.end() :] for option in choice[1].split(","))
    return [each for option in options for each in _expand_braces(option)]


class Patterns:
    def __init__(self, globs: tuple[str, ...], *expressions: str) -> None:
        globs = (*globs, *(each for glob in globs if "," in glob for each in _expand_braces(glob)))
        if not all(map(str.isascii, globs)):  # an accent is typed as one character, and macOS may store it as two
            import unicodedata

            globs = (*globs, *(unicodedata.normalize(form, glob) for glob in globs for form in ("NFC", "NFD")))
        parts = [*expressions, *regexes(globs)] if globs else [*expressions]
        self._only_hidden = parts == [HIDDEN]
        self._search = re.compile("|".join(parts) or "(?!)", _FOLD | re.DOTALL).search

    def __call__(self, path: str) -> bool:
        return self._search(path) is not None

    def may_match(self, text: str) -> bool:
        """False only if no path within `text` can match. One look at a folder's names saves a search in each."""
        text = text.casefold()
        return not self._only_hidden or ".env" in text or ".key" in text or "secrets/" in text

    def covers(self, folder: str) -> bool:
        """Whether everything that could be in `folder` matches."""
        return self(f"{folder}/\0/\0")

    def names(self, folder: str) -> bool:
        """Whether it covers `folder` by its name, and not as it would any folder there."""
        return self.covers(folder) and not self.covers(folder + "\0")
