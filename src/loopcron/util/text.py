"""Shaping text for prompts, logs and terminals."""

import re
from collections.abc import Iterable

_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail, which is where commands say what went wrong."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[head - limit :]}"


def one_line(text: str, limit: int = 160) -> str:
    line = " ".join(text[: limit * 20].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def encodable(text: str) -> str:
    """Replace the lone surrogates that stand for undecodable bytes in file names."""
    return text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Drop whatever a terminal would obey rather than show."""
    if text.replace("\n", "").isprintable():
        return text
    return encodable(re.sub(f"{_ESCAPES}|{_CONTROLS}", "", text))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], limit: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def naming(text: str, loop: str | None) -> str:
    """Put `loop` into the commands that a message advises. Left bare, they would act on the reader's loop.toml."""
    if not loop:
        return text
    import shlex

    bare = r"`loopcron (?:run|status|stop|undo|approve|resume|lint|debrief)(?=`| --(?!entry))"
    return re.sub(bare, lambda command: f"{command[0]} {shlex.quote(loop)}", text)


def dollars(usd: float | None) -> str:
    if usd is None:
        return "cost unknown"
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < round(usd, 4) < 0.1 else f"${usd:.2f}"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the valid word most like `word`, or else all of them."""
    import difflib

    valid = list(choices)
    close = difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0.5)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(valid)}."


def data(kind: str, text: str) -> str:
    """Text that an agent or its code wrote. It cannot close its own tag."""
    return f'<data of="{kind}">\n{escaped(text)}\n</data>'


def escaped(text: str) -> str:
    return text.strip().replace("<", "&lt;")


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The size to cut texts to, so that short ones stay whole and the long ones share the rest of `total` equally."""
    ascending = sorted(sizes)
    for done, size in enumerate(ascending):
        share = total // (len(ascending) - done)
        if size > share:
            return share
        total -= size
    return max(ascending, default=0)
