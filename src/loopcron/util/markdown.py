"""Reads and extends the sections and timelines of Markdown that people wrote. An edit only adds lines."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

BOM = "\ufeff"
_FRONT = re.compile(r"\ufeff?\s*---[ \t]*(?:\r\n|\r|\n)(.*?)(?<=[\r\n])(?:---|\.\.\.)[ \t]*(?:\r\n|\r|\n|\Z)", re.S)
_HEADING = re.compile(r"\ufeff? {0,3}(#{1,6})\s+(.*)")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_DATED = re.compile(r"\ufeff?(?:[-*+]\s+)?\W{0,2}\d{4}-\d\d-\d\d.*\|")


class Section(NamedTuple):
    name: str
    """The heading's words, in lower case."""
    start: int
    body: int
    end: int
    """Where the next heading of its level or a higher one starts."""


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str, ending: str = "") -> list[str]:
    """In lower case. The vowels of Hindi, Thai and other scripts are marks, which `\\w` would leave out."""
    text = folded(text)
    marks = "".join(f"|{mark}" for mark in sorted(set(text)) if unicodedata.category(mark).startswith("M"))
    return re.findall(rf"[^\W_](?:[^\W_]{marks})*{ending}", text)


def slug(text: str) -> str:
    return "-".join(words(text))


def front(text: str) -> tuple[int, int, int]:
    """Where the front matter's keys start and end, and where the body starts. All 0 if there is none."""
    found = _FRONT.match(text)
    return (*found.span(1), found.end()) if found else (0, 0, 0)


def line_end(text: str) -> str:
    found = re.search(r"\r\n|\r|\n", text)
    return found[0] if found else "\n"


def _lines(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each line of the body, and the code fence that is open after it."""
    fence = ""
    for line in re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+").finditer(text, front(text)[2]):
        mark = _FENCE.match(line[0])
        if mark and not fence:
            fence = mark[1]
        elif mark and mark[1].startswith(fence):
            fence = ""
        yield line, fence


def _prose(text: str) -> Iterator[re.Match[str]]:
    return (line for line, fence in _lines(text) if not fence)


def _closed(text: str) -> str:
    """Ready for more lines: the last one is ended, and so is a code block that was left open."""
    fence = next((fence for _, fence in reversed(list(_lines(text)))), "")
    ended = text if text.endswith(("\r", "\n")) or text in ("", BOM) else text + line_end(text)
    return ended + fence + line_end(text) if fence else ended


def sections(text: str) -> list[Section]:
    headings = list(filter(None, (_HEADING.match(text, *line.span()) for line in _prose(text))))
    found = []
    for at, heading in enumerate(headings):
        later = (other.start() for other in headings[at + 1 :] if len(other[1]) <= len(heading[1]))
        found.append(Section(slug(heading[2]), heading.start(), heading.endpos, next(later, len(text))))
    return found


def section(text: str, name: str) -> Section | None:
    """The last of that name, since a title may be the same word."""
    return next((found for found in reversed(sections(text)) if found.name == name), None)


def under(text: str, name: str) -> str:
    found = section(text, name)
    return text[found.body : found.end].strip() if found else ""


def body_without(text: str, *names: str) -> str:
    kept = []
    _, _, at = front(text)
    for part in sorted(filter(None, (section(text, name) for name in names)), key=lambda part: part.start):
        kept.append(text[at : part.start])
        at = max(at, part.end)
    return re.sub(r"\r\n?", "\n", "".join([*kept, text[at:]])).removeprefix(BOM).strip()


def as_body(text: str) -> str:
    """An agent's text, escaped so that it neither reads as a timeline nor hides the one that follows it."""
    text = _closed(f"#\n{text.strip()}")  # under a heading, so that a first line of --- is no front matter
    for part in reversed(sections(text)):
        if part.name == "timeline":
            text = f"{text[: part.start]}\\{text[part.start :].lstrip()}"
    return text[2:].strip()


def timeline(text: str) -> list[str]:
    return [line.rstrip() for line in re.split(r"[\r\n]+", under(text, "timeline")) if line.strip()]


def _insert(text: str, at: int, lines: Sequence[str]) -> str:
    head = text[:at] if at < len(text) else _closed(text)
    return head + "".join(line + line_end(text) for line in lines) + text[at:]


def extend_timeline(text: str, lines: Sequence[str], *, oldest: bool = False) -> str:
    found = section(text, "timeline")
    if found is None:
        return _insert(text, len(text), ["", "## Timeline", *lines])
    filled = [line for line, _ in _lines(text[: found.end]) if line.start() >= found.body and line[0].strip()]
    if not filled:
        return _insert(text, found.body, lines)
    return _insert(text, filled[0].start() if oldest else filled[-1].end(), lines)


def log_entries(text: str) -> list[str]:
    return [line[0].removeprefix(BOM).rstrip() for line in _prose(text) if _DATED.match(line[0])]


def is_log(text: str) -> bool:
    heads = {part.name for part in sections(text)}
    return not body_without(text) or bool(heads & {"entries", "activity-log"} or log_entries(text))


def extend_log(text: str, lines: Sequence[str], *, oldest: bool = False) -> str:
    """Newest first. What stands above the entries is their introduction."""
    heading = section(text, "entries")
    start = heading.body if heading else 0
    dated = [line for line in _prose(text) if line.start() >= start and _DATED.match(line[0])]
    if dated:
        first = max(dated[0].start(), len(BOM) if text.startswith(BOM) else 0)
        return _insert(text, dated[-1].end() if oldest else first, lines)
    return _insert(text, heading.body if heading else len(text), ["", *lines])


def lost(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """The lines of `before` that `after` lacks, in order."""
    left = Counter(after)
    missing = []
    for line in before:
        left[line] -= 1
        if left[line] < 0:
            missing.append(line)
    return missing
