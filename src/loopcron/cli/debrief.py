"""debrief."""

from typing import TYPE_CHECKING

import click

from loopcron.cli import advice, common
from loopcron.errors import LoopcronError
from loopcron.util.text import count, naming, some

if TYPE_CHECKING:
    from loopcron.authoring.debrief import Diagnosis


@click.command("debrief", epilog="Example: loopcron debrief brief")
@common.loop_argument
@click.option("-n", "most", type=click.IntRange(1, 10_000), default=50, metavar="RUNS", help="How many. Default: 50.")
@click.option("--deep", is_flag=True, help="Let a model read the receipts.")
@advice.model_options
@common.json_option
def debrief_command(loop: str | None, most: int, deep: bool, agent: str | None, usd: float, as_json: bool) -> None:
    """Say why runs failed, and recommend one change."""
    from loopcron.authoring import debrief
    from loopcron.cli.history import named_chore

    chore = named_chore(loop)
    if not (found := debrief.receipts(chore, most)):
        raise LoopcronError(
            naming(f"{chore.name} has not run yet, so there is nothing to go on. Try `loopcron lint`.", loop)
        )
    causes = debrief.diagnose(found)
    if deep and causes and chore.path:
        from loopcron import config
        from loopcron.authoring import adviser

        definition = config.load(chore.path)
        with advice.asking(who := adviser.adviser(definition.workspace, agent, usd, definition)) as (stop, emit):
            causes = [debrief.by_model(who, found, stop, emit)]
    runs, met = [int(each.line.run or 0) for each in found], sum(each.line.outcome == "met" for each in found)
    missed, edited = debrief.missed(chore, found), debrief.edited_since(chore, found)
    if as_json:
        told = {"diagnosis": _as_json(causes[0]) if causes else None, "others": [*map(_as_json, causes[1:])]}
        counts = {"runs": runs, "met": met, "missed": missed}
        return common.print_json({"name": chore.name, **counts, "edited_since": edited, **told})
    span = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
    common.say(f"{chore.name}: {met} of {count(len(runs), 'run')} met the goal ({span}, all of one definition).")
    if edited:
        common.say("Its file has been saved since, so what follows may no longer hold.")
    if missed:
        common.say(f"It missed {count(missed, 'due time')}: a fault of the environment. See `loopcron doctor`.")
    if not causes:
        return common.say("None of them failed, so no change is recommended.")
    _describe(causes[0], debrief.MEANINGS[causes[0].cause.kind])
    _field("change", naming(causes[0].cause.change, loop))
    last = max(map(int, causes[0].evidence))
    if good := sum(each.line.outcome == "met" for run, each in zip(runs, found, strict=True) if run > last):
        _field("since", f"{count(good, 'run')} met the goal, so it may be mended.")
    for other in causes[1:4]:
        _field("also", f"{other.cause.what} ({other.cause.kind}; {_cited(other)})")


def _as_json(each: "Diagnosis") -> dict[str, object]:
    return {
        **each.cause._asdict(),
        "runs": [*map(int, each.evidence)],
        "pattern": each.pattern,
        "evidence": each.evidence,
    }


def _cited(each: "Diagnosis") -> str:
    return f"{'runs' if each.pattern else 'run'} {some(each.evidence, 8)}"


def _describe(each: "Diagnosis", meaning: str) -> None:
    common.say()
    _field("cause", each.cause.what)
    _field("kind", meaning)
    _field("seen", f"a pattern, in {_cited(each)}" if each.pattern else f"once, in {_cited(each)}. It may not recur.")
    for run, evidence in list(each.evidence.items())[-3:]:
        _field(f"run {run}", evidence)


def _field(label: str, text: str) -> None:
    if text:
        common.field(label, common.wrapped(text, 12))
