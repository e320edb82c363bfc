"""craft: an interview, one question at a time."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from loopcron.cli import advice, common
from loopcron.cli.lint import report
from loopcron.errors import LoopcronError
from loopcron.loop import locate
from loopcron.util.text import clip, one_line, printable

if TYPE_CHECKING:
    from loopcron.authoring.craft import Draft

T = TypeVar("T")


@click.command("craft", epilog='Example: loopcron craft "keep my deps fresh"')
@click.argument("wish", required=False)
@click.option("--to", metavar="FILE", help="The loop file to write. Default: loop.toml.")
@click.option("--no-model", is_flag=True, help="Ask no model, even with a WISH.")
@advice.model_options
def craft_command(wish: str | None, to: str | None, no_model: bool, agent: str | None, usd: float) -> None:
    """Design a loop in an interview, or let a model draft it from a wish."""
    from loopcron import config
    from loopcron.authoring import adviser, craft, lint, show
    from loopcron.config import starter

    path = _free(locate(to), named=bool(to))
    workspace = config.parse(craft.Draft("-").text(), path).workspace
    agent, wish = agent or adviser.ready_agent(workspace), (wish or "").strip()
    if wish and agent and not no_model:
        with advice.asking(who := adviser.adviser(workspace, agent, usd)) as (stop, emit):
            draft = craft.by_model(who, wish, path, stop, emit)
        common.say(f"\nThe model's draft. None of its checks has been run.\n\n{draft.text()}")
        draft = draft._replace(network=draft.network and _yes("It asks for the network. Allow that?"))
        draft = _tried(draft, path)
    else:
        if wish and not no_model:
            common.say("No model is ready, so this is an interview.")
        common.say("Enter takes the answer in [brackets]. Ctrl-C leaves, and writes nothing.")
        draft = craft.Draft(wish, agent=agent or "anthropic")
        for step in (_outcome, _proof, _scope, _tried, _stopping):
            draft = step(draft, path)
    text = draft.text()
    loop = config.parse(text, path)
    common.say(f"\n{show.terminal(show.outline(loop, draft.schedule), common.wrapped)}\n\n# {path}\n{text}")
    if found := lint.findings(loop, text, draft.schedule):
        report(found)
    if not _yes(f"Write {path.name}?"):
        return common.say("Nothing was written.")
    starter.write(path, text)
    named = "" if path == locate(None) else f" {shlex.quote(os.path.relpath(path))}"
    common.say(f"Wrote {path}. It is not scheduled. Next:\n  loopcron run{named}")
    if draft.schedule:
        common.say(f"  loopcron add {shlex.quote(draft.schedule)}{named} --until {draft.until}")


def _free(path: Path, *, named: bool) -> Path:
    def unused(name: str) -> Path:
        chosen = locate(name)
        chosen = chosen if chosen.suffix.lower() == ".toml" else chosen.with_name(chosen.name + ".toml")
        if os.path.lexists(chosen):
            raise LoopcronError(f"{chosen} already exists, and is left as it is. Name another file.")
        return chosen

    if named or not os.path.lexists(path):
        return unused(str(path))
    return _ask(f"{path.name} exists. What shall the new file be called?", read=unused)


def _outcome(draft: "Draft", path: Path) -> "Draft":
    common.say("\nOutcome")
    return draft._replace(goal=_ask("What should be true when the work is done?", draft.goal or None, read=_no_secret))


def _proof(draft: "Draft", path: Path) -> "Draft":
    from loopcron.authoring import project

    common.say("\nProof")
    offered = project.checks(path.parent)
    for number, task in enumerate(offered, 1):
        common.say(f"  {number}. {task.command}  ({task.place})")

    def chosen(answer: str) -> list[str]:
        if not re.fullmatch(r"[0-9, ]{1,60}", answer):
            return [_no_secret(answer)] if answer else []
        if not all(1 <= int(word) <= len(offered) for word in re.findall(r"\d+", answer)):
            raise LoopcronError("There is no such number. Choose from the list, or type a command.")
        return [offered[int(word) - 1].command for word in re.findall(r"\d+", answer)]

    checks, ways = list[str](), "Type numbers or a command" if offered else "Type one"
    while more := _ask("Another?" if checks else f"Which command would prove it? {ways}.", "", read=chosen):
        checks += more
    bar = _ask("What must a judge see, that no command can tell?", "", read=_no_secret)
    return draft._replace(checks=tuple(dict.fromkeys(checks)), bar=bar)


def _scope(draft: "Draft", path: Path) -> "Draft":
    from loopcron import config
    from loopcron.authoring.lint.suites import test_files

    def globs(answer: str) -> "Draft":
        names = (name.strip() for name in answer.split("," if "," in answer else None))
        made = draft._replace(protect=tuple(name for name in names if name and answer.lower() != "none"))
        config.parse(made.text(), path)
        return made

    common.say("\nScope")
    tests = ", ".join(sorted({glob for _, glob in test_files(path.parent)})[:5])
    draft = _ask('Which files must the worker leave alone? Globs, or "none".', tests, read=globs)
    return draft._replace(network=_yes("Does the work need the network?"))


def _tried(draft: "Draft", path: Path) -> "Draft":
    from loopcron.authoring import craft

    kept = []
    for check in draft.checks:
        result = None
        if _yes(f"Try `{check}` now, in the sandbox{', with the network' * draft.network}?"):
            with advice.interruptible() as stop:
                result = craft.try_check(draft, check, path, stop)
            if result.ok:
                common.say("  It passes already, so it guards the work but does not show that there is any.")
            else:
                common.say(f"  It fails now ({result.detail}).")
                for line in clip(result.output, 2000).strip().splitlines()[-5:]:
                    common.say(f"    {one_line(line, 300)}")
        if not result or result.detail != "blocked" or _yes("It cannot run here. Keep it all the same?"):
            kept.append(check)
    return draft._replace(checks=tuple(kept))


def _stopping(draft: "Draft", path: Path) -> "Draft":
    from loopcron.scheduler import schedule

    def number(shape: str, wanted: str) -> Callable[[str], float]:
        def read(answer: str) -> float:
            if not re.fullmatch(shape, answer) or not (value := float(answer.strip("$"))):
                raise LoopcronError(f"Give {wanted}, more than 0.")
            return value

        return read

    def valid(answer: str) -> str:
        if answer:
            schedule.parse(answer)
        return answer

    whole = number(r"[0-9]{1,6}", "a whole number")
    amount = number(r"\$?[0-9]{0,6}\.?[0-9]{1,4}\$?", "a number of dollars such as 0.50")
    common.say("\nStopping point")
    rounds = _ask("After how many rounds should it give up?", str(draft.rounds), read=whole)
    usd = _ask("How many dollars may one attempt cost?", f"{draft.usd:g}", read=amount)
    when = _ask('When should it run? Such as "weekdays 8am".', "", read=valid)
    forever = bool(when) and _yes("Should it go on once the goal holds, as a standing chore?")
    return draft._replace(rounds=int(rounds), usd=usd, schedule=when, until="forever" if forever else "settled")


def _no_secret(answer: str) -> str:
    from loopcron.authoring.lint import secret_in

    if what := secret_in(answer):
        raise LoopcronError(f"That seems to hold {what}, which does not belong in a loop file. Write $NAME instead.")
    return answer


def _yes(question: str) -> bool:
    def read(answer: str) -> bool:
        if answer.lower() not in ("y", "yes", "n", "no"):
            raise LoopcronError("Answer y or n.")
        return answer.lower().startswith("y")

    return _ask(f"{question} (y/n)", "n", read=read)


def _ask(question: str, default: str | None = None, *, read: Callable[[str], T]) -> T:
    """Until `read` accepts the answer. With no `default`, one is needed."""
    while True:
        answer = common.listen(question if default is None else f"{question} [{default or 'none'}]")
        if answer is None:
            raise LoopcronError("The input ended before the interview did, so nothing was written.")
        try:
            if printable(answer) != answer:
                raise LoopcronError("That holds a control character, perhaps from an arrow key. Type it again.")
            if default == "" and answer.lower() == "none":  # as the brackets offered
                return read("")
            if answer or default is not None:
                return read(answer or default or "")
        except LoopcronError as problem:
            common.say(f"  {problem}")
