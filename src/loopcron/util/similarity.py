"""Whether two titles say the same. A wrong merge hides a signal, so a word put in another's place is never merged."""

import re

from loopcron.util import markdown

_FILLERS = (
    "a again am an and are as at be been being by did do does for from get gets getting got had has have in is it its "
    "keep keeps kept of once quite really repeatedly s so still that the their there this to too very was were with"
)
_FILLER = frozenset(_FILLERS.split())
_DENIAL = {"not", "no", "never", "non", "none", "t", "cannot", "without", "longer"}

Words = frozenset[str]


def words(text: str) -> Words:
    """Without letter case, order, punctuation, English fillers and English endings."""
    found = markdown.words(text, ending=r"(?:\.\d+)*[+#]*")  # 3.11, C++
    kept = [word for word in found if word not in _FILLER]
    if not text.isupper():  # a last "A" is a name, as in "Server A"
        kept += re.findall(r"(?<=\w )A\b", text)
    return frozenset(map(_stem, kept or found or markdown.folded(text).split()))


def _stem(word: str) -> str:
    if word in _DENIAL:
        return "not"
    stem = re.sub(r"(?<=[a-z]{3})(?:ures?|ing|ed|es|ly|e|(?<!s)s)$", "", re.sub(r"(?<=[a-z]{2})ie[sd]$", "y", word))
    return re.sub(r"(?<=[a-z]{2})([a-z])\1$", r"\1", stem)


def overlap(one: Words, other: Words) -> float:
    return len(one & other) / (len(one | other) or 1)


def same(one: Words, other: Words) -> bool:
    """The same words, or one more in four, if it is no number, name or denial."""
    plain = all(word.isalpha() and len(word) > 2 and word != "not" for word in one ^ other)
    return (one <= other or other <= one) and plain and overlap(one, other) >= 0.75
