"""Decides, without running it, whether a check's shell line always passes or always fails."""

import os
import re
import shlex

from loopcron.loop import Check, shown
from loopcron.util.pycode import Code

_HARMLESS = (
    r"(?:true|:|exit 0|(?:echo|printf|sleep|date|pwd|whoami|tee|touch)(?: .*)?|ls(?: -\w+)*|test [^-!\s$]+"
    r"|(?:test|\[) -[ed] \.(?: \])?|git (?:status|log)(?: -\S+)*|git diff(?! .*--(?:exit-code|quiet|check))(?: -\S+)*"
    r"|find \.(?! .*-exec)(?: .*)?|.* --exit-zero(?: .*)?)"
)
_FILTERS = r"(?:cat|tail|head|wc|sort|uniq|cut|tr)(?: .*)?"
_CONTROL_FLOW = r"if|for|while|until|case|set|trap|exec|[{!#]|[;|&\n<>]*[()][;|&\n()<>]*"
_LONGEST = 10_000
"""shlex takes quadratic time over one long word."""


def fixed_result(check: Check) -> bool | None:
    """Whether it always passes or always fails. None if it can do both, as a check should."""
    if isinstance(check.run, Code) or len(shown(check.run)) > _LONGEST:
        return None
    if check.expect == "any":
        return None if check.contains else True
    zero = _status(check.run if isinstance(check.run, str) else shlex.join(check.run))
    if zero is None:
        return None
    passes = zero == (check.expect == "zero")
    return None if passes and check.contains else passes


def _status(line: str) -> bool | None:
    """Whether it exits 0. None if that cannot be told."""
    lexer = shlex.shlex(line.strip(), punctuation_chars=";|&\n()<>")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
        if len(words) == 3 and os.path.basename(words[0]) in ("sh", "bash") and words[1] == "-c":
            return _status(shlex.split(words[2])[0])
    except ValueError:
        return None
    if any(re.fullmatch(_CONTROL_FLOW, word) for word in words):
        return None
    commands: list[tuple[str, list[str]]] = [(";", [])]
    for word in words:
        if re.fullmatch(r"[;|&\n]+", word):
            commands.append((word.strip() or ";", []))
        else:
            commands[-1][1].append(word)
    status: bool | None = None
    before: bool | None = None
    joint = ";"
    may_leave = False
    for mark, command in commands:
        text = " ".join([os.path.basename(command[0]), *command[1:]]) if command else ""
        if not text:
            status = True if mark == "&" else status
            continue
        if mark != "|":
            before = status
            joint = mark
        own = True if re.fullmatch(_HARMLESS, text) or (mark == "|" and re.fullmatch(_FILTERS, text)) else None
        own = False if re.fullmatch(r"false|exit (?!75)[1-9]\d*", text) else own
        if command[0] == "exit" and joint == ";":
            status = own if command[1:] else status
            break
        if command[0] == "exit" and not own:
            return None
        may_leave |= command[0] == "exit"
        status = _joined(before, joint, own)
    return None if may_leave and not status else status


def _joined(left: bool | None, joint: str, right: bool | None) -> bool | None:
    if joint not in ("&&", "||"):
        return right
    decisive = joint == "||"
    if decisive in (left, right):
        return decisive
    return None if None in (left, right) else not decisive
