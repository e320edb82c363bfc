"""Why a file is not valid TOML, JSON or YAML, where the parser's own message would not tell a person."""

import re

from loopcron.errors import LoopcronError
from loopcron.util.text import one_line

_ANY_FORMAT = {
    r"^\s*```": "Remove the ``` lines, which belong to the Markdown that it was copied from.",
    r"[=:\[,]\s*[\u201c\u201d\u2018\u2019]": 'That line has curly quotes. Use straight ones (").',
    r"[\u00a0\u2000-\u200b\u202f\u3000\ufeff]": "That line has a no-break or invisible space. Use a plain one.",
}
_HINTS = {
    "TOML": {
        **_ANY_FORMAT,
        r"\\": "Inside \"...\" a backslash starts an escape. Use '...' for such text.",
        r"=\s*(?i:true|false|yes|no)\s*(?:#|$)": "Write true or false, in lower case.",
        r"=\s*(?:\$[\d.,]+|\d+,\d+|\.\d+)\s*(?:#|$)": "Write a number as in 0.50, with a point and no $.",
        r'^[^"]*"[^"]*$': 'A quote is left open. Text of several lines goes between """ and """.',
        r"^\s*\w+\s*(?:=\s*[\w.]|:|\s\w)": 'Each line is key = value, with text in quotes: timeout = "5m".',
    },
    "JSON": {**_ANY_FORMAT, r"^\s*(?://|/\*|#)": "JSON has no comments.", r",\s*[]}]": "Drop the last comma."},
    "YAML": {**_ANY_FORMAT, r"^ *\t": "Indent with spaces, not tabs."},
}


def invalid(origin: object, kind: str, text: str, problem: Exception) -> LoopcronError:
    """It never quotes the line, which may hold a secret."""
    if not text.strip():
        return LoopcronError(f"{origin} is empty.")
    why = one_line(str(problem), 300)
    lines = text.strip("\n").split("\n")[-1:]
    if named := re.search(r"line (\d+)", why):
        # JSON and YAML notice a mistake only at the next token, which may be on the next line.
        lines = text.split("\n")[: int(named[1])][-1 if kind == "TOML" else -2 :]
    hints = (hint for sign, hint in _HINTS[kind].items() if re.search(sign, "\n".join(lines), re.M))
    return LoopcronError(f"{origin} is not valid {kind}: {why}. {next(hints, '')}".strip())
