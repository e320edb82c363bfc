"""Finds blanks that were never filled in, and acceptance criteria that nobody could test."""

import re

_BLANK = (
    r"(?<!\$)\{\{ ?(?!end\b|else\b)[A-Za-z][\w -]{0,60}\}\}"
    r"|<(?:(?i:your|insert|describe|fill|path.to)[^<>\n]{0,60}|[A-Z][A-Z_ -]{3,40}|[a-z]+(?:[ _][a-z]+){1,5})>"
    r"|\[(?:(?i:your|insert|describe|fill in|placeholder)\b[^][\n]{0,60}|[A-Z]{2,20}(?:[ _][A-Z]{2,20}){1,4})\](?!\()"
    r"|\b(?:YOUR_[A-Z_]+|CHANGE_?ME|REPLACE_?ME|FILL_?ME(?:_?IN)?)\b|^(?:TODO|TBD|FIXME)(?::|$)|\bTBD\.?$|: TODO\.?$"
)
_PLACEHOLDER = (
    r"(?<!\$)\{\{[^{}]{1,200}\}\}|"
    r"(?<![\w\[\]])\[(?![xX]\])[^\W\d][^\[\]\n`\"]{0,100}\](?![\[\](:])"
)
_VAGUE = (
    r"(?i)\b(?:good|great|better|best|nicer?|clean(?:er)?|improve[sd]?|quality|polish(?:ed)?|perfect|excellent|awesome"
    r"|fine|okay|ok|satisf\w+|elegant|beautiful|professional|robust|optimi[sz]ed?|acceptable|reasonable"
    r"|(?:is|are|be|looks?|seems?) (?:right|done|ready|correct)|production.ready)\b"
)
_OBSERVABLE = (
    r"""(?i)\d|[`"/]|\w\.[a-z]{1,4}\b|\b(?:every|each|no|none|nothing|never|without|under|least|most|than|pass(?:es)?"""
    r"|fails?|exists?|exits?|prints?|contains?|lists?|has|have|match(?:es)?|cites?|names?|says?|shows?|covers?|builds?)\b"
)


def blanks(text: str) -> list[str]:
    return list(dict.fromkeys(match[0] for match in re.finditer(_BLANK, text)))


def placeholders(prose: str) -> list[str]:
    """In prose that was published as a template, whatever stands in brackets is a blank, such as [test command]."""
    return list(dict.fromkeys(re.findall(_PLACEHOLDER, re.sub(r"`[^`]*`", "", prose))))


def vague(text: str) -> bool:
    """It praises, and names nothing to look at."""
    return len(text) < 200 and bool(re.search(_VAGUE, text)) and not re.search(_OBSERVABLE, text)
