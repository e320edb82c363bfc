"""Keeping secrets out of what is saved or published."""

from collections.abc import Mapping
from pathlib import Path

from loopcron.authoring import lint
from loopcron.authoring.formats.recipe import Recipe
from loopcron.errors import LoopcronError
from loopcron.loop import LoopConfig
from loopcron.redact import inline
from loopcron.redact.redactor import Redactor
from loopcron.util.text import some


def refuse(recipe: Recipe, folder: Path, environ: Mapping[str, str], loop: LoopConfig | None = None) -> None:
    """The message says where a secret is known from, and never what it is."""
    texts = [field for field in recipe if isinstance(field, str)]
    text = "\n".join((*texts, *recipe.steps, *recipe.keywords, *(script.text for script in recipe.scripts)))
    found: list[str] = []
    redact = Redactor(lambda name: found.append(f"a value from {name}"), values_only=True)
    redact.learn_variables(environ, ())
    for file in folder.glob(".env*"):
        redact.learn_file(str(file), file.name)
    if loop:
        redact.learn_values((f"`{key}`", value) for key, value in inline.of(loop))
    redact(text)
    found += filter(None, [lint.secret_in(text)])
    if found:
        holder = " or ".join((f'"{recipe.name}"', *(script.name for script in recipe.scripts)))
        raise LoopcronError(
            f"{holder} holds a secret ({some(found)}), so nothing was written. "
            "Put it in a variable, name that in `env`, and write $NAME in its place."
        )
