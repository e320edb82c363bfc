"""Where the body of a private key lies in a text.

Only base64 counts. Code that mentions a key's first line stays readable, and so do the quotes around each line of a key
in a source file. Nor can a worker hide code from the judge by putting it between a key's first and last lines.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_SIGNS = (
    "PRIVATE KEY",
    "Private-Lines:",
    "IBAAK",
    "IBADAN",
    "MHcCAQEE",
    "MIGHAgEA",
    "MIGkAgEB",
    "MC4CAQAw",
    "b3BlbnNz",
)
"""Each match of _EDGE holds one of these."""
_EDGE = (
    r"(?P<end>-+ ?END [A-Z0-9 ]{0,30}PRIVATE KEY)|BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-+|Private-Lines:"
    # The ways in which a key's own bytes start, for one that has lost its first line.
    r"|(?=MII[\w+/]{3}IBA(?:AK|DAN)|MHcCAQEE|MIGHAgEA|MIGkAgEB|MC4CAQAw|b3BlbnNzaC1rZXktdjE)"
)
_RUN = r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{%d,}+=*(?![\w:]|\.\w|-\w)"
"""What may not follow it tells base64 from the file's name that grep puts before each line."""
_LARGEST = 20_000
_LONGEST_GAP = 300
_FULL_LINE = 60


def spans(text: str) -> list[Span]:
    if not any(sign in text for sign in _SIGNS):
        return []
    # As in JSON. Each replacement keeps the offsets.
    text = text.replace("\\\\n", "  \n").replace("\\n", " \n").replace("\\r", "  ").replace("\\/", "//")
    found: list[Span] = []
    done = 0
    for edge in re.finditer(_EDGE, text):
        if edge.start() < done:
            continue
        body = _before(text, done, edge.start()) if edge["end"] else _after(text, edge.end())
        found += body
        done = body[-1][1] if body else done
    return found


def _after(text: str, start: int) -> list[Span]:
    end = text.find("----", start, start + _LARGEST)
    closed = end >= 0 and text[end : end + 12].lstrip("- ").startswith("END")
    end = end if end >= 0 else start + _LARGEST
    if closed and re.fullmatch(r"\s*[\w+/=-]{16}[\w+/=-]*+\s*", text[start:end]):
        return [word.span() for word in re.compile(r"\S+").finditer(text, start, end)]
    body: list[Span] = []
    for span in _runs(text, start, end, 20):
        if span[0] - (body[-1][1] if body else start) > _LONGEST_GAP:
            break
        body.append(span)
    return _with_last_line(text, body, end) if closed else body


def _before(text: str, done: int, end: int) -> list[Span]:
    """For output that shows only the end of a key."""
    start = max(done, end - _LARGEST)
    start = max(start, text.rfind("----", start, end))
    body: list[Span] = []
    for span in reversed([*_runs(text, start, end, _FULL_LINE)]):
        if (body[0][0] if body else end) - span[1] > _LONGEST_GAP:
            break
        body.insert(0, span)
    return _with_last_line(text, body, end)


def _runs(text: str, start: int, end: int, shortest: int) -> Iterator[Span]:
    for run in re.compile(_RUN % shortest).finditer(text, start, end):
        capitals = sum(map(str.isupper, run[0]))
        if capitals > len(run[0]) / 4 or ("/" not in run[0] and sum(map(str.isdigit, run[0])) > 3):
            yield run.span()


def _with_last_line(text: str, body: list[Span], end: int) -> list[Span]:
    """That line may be too short to know by its look."""
    if not body or end - body[-1][1] > 2 * _LONGEST_GAP:
        return body
    last = re.compile(_RUN % 2).finditer(text, body[-1][1], end)
    return body + [run.span() for run in last if len(run[0]) >= 4 and not run[0].isdigit()][:1]
