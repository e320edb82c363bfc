"""Ranks loops against a search, and finds those that say much the same."""

import functools
import math
import re
from collections.abc import Sequence

from loopcron.authoring.formats.recipe import Recipe
from loopcron.util import similarity
from loopcron.util.markdown import folded

OVERLAP = 0.6
_BOILERPLATE = r"(?m)^(?:Stop when it is verified, or after|Do not change) .*"
"""The sentences that `sharing.in_words` adds to every loop."""
_WEIGHTS = (6, 4, 2, 1)
_STOP_WORDS = similarity.words("loop my our me we i want how on or not should can")


def _fields(recipe: Recipe) -> tuple[str, ...]:
    return (
        f"{recipe.name} {recipe.title}",
        " ".join((*recipe.keywords, recipe.category)),
        f"{recipe.use_when} {recipe.summary}",
        " ".join((recipe.prompt, recipe.proof, *recipe.steps)),
    )


def search(query: str, recipes: Sequence[Recipe]) -> list[tuple[float, Recipe]]:
    """Best first. A word counts by the best field that has it and by its rarity; having more of the words wins."""
    asked = similarity.words(query)
    texts = [tuple(map(folded, _fields(recipe))) for recipe in recipes]
    scores = [0.0] * len(recipes)
    hits = [0] * len(recipes)
    for stem in sorted(asked - _STOP_WORDS or asked):
        stem = stem[:-1] if len(stem) > 4 and stem.endswith("y") else stem  # for "dependencies"
        # Other scripts have endings that are not stemmed, or no spaces.
        ending = r"(?:s|es|ed|ing|e)?\b" if len(stem) < 3 else ""
        whole_word = rf"(?<![a-z].{{{len(stem)}}}){ending}" if stem.isascii() else ""
        word = re.compile(re.escape(stem) + whole_word)
        weights = [_weight(word, fields) for fields in texts]
        rarity = math.log(1 + len(recipes) / (sum(map(bool, weights)) or 1))
        for at, weight in enumerate(weights):
            scores[at] += weight * rarity
            hits[at] += bool(weight)
    ranked = [(round(score * hit, 2), recipe) for score, hit, recipe in zip(scores, hits, recipes, strict=True) if hit]
    return sorted(ranked, key=lambda found: -found[0])


def _weight(word: re.Pattern[str], fields: tuple[str, ...]) -> int:
    for weight, text in zip(_WEIGHTS, fields, strict=True):
        if word.search(text):
            return weight
    return 0


@functools.cache
def _words(summary: str, prompt: str) -> similarity.Words:
    return similarity.words(re.sub(_BOILERPLATE, "", f"{summary} {prompt}"))


def neighbours(recipe: Recipe, known: Sequence[Recipe]) -> list[tuple[float, Recipe]]:
    """The others, each with the share of words that it has in common, nearest first."""
    own = _words(recipe.summary, recipe.prompt)
    found = [(similarity.overlap(own, _words(it.summary, it.prompt)), it) for it in known if it != recipe]
    return sorted(found, key=lambda pair: -pair[0])
