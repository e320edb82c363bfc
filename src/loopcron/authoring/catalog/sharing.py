"""Turns a project's loop into a recipe that holds no secret, and saves it in LOOPS.md."""

import os
import shlex
from pathlib import Path
from typing import Any

import tomlkit

from loopcron import config
from loopcron.authoring.formats import drafting, loopsmd, reading
from loopcron.authoring.formats.recipe import Recipe, Script, name_for, recipe_of
from loopcron.config.table import decoded, read_text
from loopcron.errors import LoopcronError
from loopcron.loop import Check, LoopConfig, name_of
from loopcron.redact import inline
from loopcron.redact.redactor import Redactor
from loopcron.redact.shapes import secret_in
from loopcron.state import files
from loopcron.util import log
from loopcron.util.text import count, dollars, one_line, printable, some
from loopcron.workspace import scripts
from loopcron.workspace.patterns import HIDDEN, Patterns

MAX_SCRIPT_BYTES = 50_000
_PROMPTS = ("goal", "execute", "verify", "prompt", "judge", "person")


def described(path: Path, title: str | None = None) -> Recipe:
    """A loop file with its scripts, and its prompts, checks and limits in words. One that holds a secret is refused."""
    if path.suffix.lower() != ".toml":
        raise LoopcronError(f"{path} is not a .toml loop file. `loopcron import` makes one from a looper spec.")
    loop = config.load(path)
    recipe = recipe_of(_self_contained(loop), name_for(name_of(path)), str(path))
    title = one_line(printable(title or "")) or recipe.title
    recipe = in_words(recipe._replace(name=name_for(title), title=title, scripts=_scripts(loop)), loop)
    refuse_secrets(recipe, loop)
    return recipe


def refuse_secrets(recipe: Recipe, loop: LoopConfig | None = None) -> None:
    """The message says where a secret is known from, and never what it is."""
    texts = [field for field in recipe if isinstance(field, str)]
    text = "\n".join((*texts, *recipe.steps, *recipe.keywords, *(script.text for script in recipe.scripts)))
    found: list[str] = []
    redact = Redactor(lambda name: found.append(f"a value from {name}"), values_only=True)
    redact.learn_variables(os.environ, ())
    for file in (loop.workspace if loop else Path.cwd()).glob(".env*"):
        redact.learn_file(str(file), file.name)
    if loop:
        redact.learn_values((f"`{key}`", value) for key, value in inline.of(loop))
    redact(text)
    found += filter(None, [secret_in(text)])
    if found:
        holder = " or ".join((f'"{recipe.name}"', *(script.name for script in recipe.scripts)))
        raise LoopcronError(
            f"{holder} holds a secret ({some(found)}), so nothing was written. "
            "Put it in a variable, name that in `env`, and write $NAME in its place."
        )


def _self_contained(loop: LoopConfig) -> str:
    """Its file, with the text of each prompt file in place of the name."""

    def embed(holder: Any) -> None:
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if key in _PROMPTS and isinstance(value, dict) and list(value) == ["file"]:
                holder[key] = drafting.string(read_text(loop.path.parent / os.path.expanduser(value["file"])).strip())
            elif isinstance(value, dict | list):
                embed(value)

    document = tomlkit.parse(read_text(loop.path))
    embed(document)
    return tomlkit.dumps(document)


def _scripts(loop: LoopConfig) -> tuple[Script, ...]:
    """The small text files in the workspace that its commands run. Nothing is read that the loop hides."""
    found = []
    hidden = Patterns(loop.redact, HIDDEN)
    for path in dict.fromkeys(scripts.named_by(loop)):
        if loop.workspace in path.parents and path == path.resolve() and path.is_file():
            name = path.relative_to(loop.workspace).as_posix()
            if path.stat().st_size <= MAX_SCRIPT_BYTES and not hidden(name):
                with log.ignoring(LoopcronError):  # it is not text
                    found.append(Script(name, read_text(path)))
    return tuple(script for script in found if script.portable)


def left_behind(recipe: Recipe, loop: LoopConfig) -> list[str]:
    """The project's files that its commands or its context name, and that do not travel with it."""
    named = [*scripts.named_by(loop), *(loop.workspace / source.file for source in loop.context if source.file)]
    names = (path.relative_to(loop.workspace).as_posix() for path in named if loop.workspace in path.parents)
    return [name for name in dict.fromkeys(names) if name not in dict(recipe.scripts)]


def in_words(recipe: Recipe, loop: LoopConfig) -> Recipe:
    work = [text for stage in loop.stages for text in (stage.goal, stage.worker.prompt)]
    checks = [_sentence(check) for stage in loop.stages for check in stage.checks]
    criteria = [judge.prompt for stage in loop.stages for judge in (*stage.rubrics, *stage.judges)]
    asks = [f"A person approves: {question}" for stage in loop.stages for question in stage.questions]
    protect = f"Do not change {', '.join(loop.protect)}." if loop.protect else ""
    stop = f"Stop when it is verified, or after {count(loop.limits.rounds, 'round')} or {dollars(loop.limits.usd)}."
    steps = (
        "Verify first. If the goal already holds, stop.",
        "Work on what failed, and leave a note for the next round.",
        "Verify again, independently of the worker.",
        stop,
    )
    return recipe._replace(
        summary=loop.goal.strip(),
        prompt="\n\n".join(dict.fromkeys(text.strip() for text in (loop.goal, *work, protect, stop) if text)),
        proof="\n".join(dict.fromkeys(text.strip() for text in (*checks, *criteria, *asks) if text))
        or loop.goal.strip(),
        steps=steps,
    )


def _sentence(check: Check) -> str:
    line = check.run if isinstance(check.run, str) else shlex.join(check.run)
    ending = {"zero": "succeeds", "nonzero": "fails", "any": "runs"}[check.expect]
    return f"`{line}` {ending}" + (f' and prints "{check.contains}".' if check.contains else ".")


def save(recipe: Recipe, path: Path) -> None:
    """Append it to a LOOPS.md, without changing a byte of what is there."""
    before = path.read_bytes() if path.exists() else b""
    if before and recipe.name in (saved.name for saved in reading.read(str(path)).recipes):
        raise LoopcronError(f'{path} already has "{recipe.title}", and was left as it is. Give another --title.')
    ending = b"\r\n" if b"\r\n" in before else b"\n"
    gap = "\n" if before.endswith(b"\n") else "\n\n"
    start = gap if before else "# Project loops\n\n"
    after = before + (start + loopsmd.entry(recipe)).encode().replace(b"\n", ending)
    if recipe.name not in (saved.name for saved in loopsmd.read(decoded(after, path), str(path)).recipes):
        raise LoopcronError(f"{path} ends inside a code block or a comment, which would hide the loop. Close that.")
    if len(after) > reading.MAX_MARKDOWN:
        raise LoopcronError(f"{path} would be larger than {reading.MAX_MARKDOWN:,} bytes. Move some loops out of it.")
    files.replace(Path(os.path.realpath(path)), after, mode=path.stat().st_mode & 0o777 if path.exists() else 0o666)
