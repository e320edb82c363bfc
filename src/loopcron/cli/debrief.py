"""The debrief command."""

import click

from loopcron.cli import advice, common
from loopcron.errors import LoopcronError
from loopcron.util.text import count, naming


@click.command("debrief", epilog="Example: loopcron debrief brief")
@common.loop_argument
@click.option("-n", "most", type=click.IntRange(1, 10_000), default=50, metavar="RUNS", help="How many. Default: 50.")
@click.option("--deep", is_flag=True, help="Let a model read the receipts.")
@advice.agent_option
@advice.usd_option
@common.json_option
def debrief_command(loop: str | None, most: int, deep: bool, agent: str | None, usd: float, as_json: bool) -> None:
    """Say why runs failed, and recommend one change."""
    from loopcron.authoring import debrief
    from loopcron.cli.history import named_chore

    chore = named_chore(loop)
    found = debrief.receipts(chore, most)
    if not found:
        message = f"{chore.name} has not run yet, so there is nothing to go on. Try `loopcron lint`."
        raise LoopcronError(naming(message, loop))
    causes = debrief.diagnose(found)
    if deep and causes and chore.path:
        from loopcron import config
        from loopcron.authoring import adviser

        definition = config.load(chore.path)
        model = adviser.Adviser(definition.workspace, agent, usd, advice.say, definition)
        causes = [debrief.by_model(model, found)]
    runs = [int(each.line.run or 0) for each in found]
    met = [int(each.line.run or 0) for each in found if each.line.outcome == "met"]
    missed = debrief.missed(chore, found)
    edited = debrief.edited_since(chore, found)
    if as_json:
        diagnoses = {"diagnosis": causes[0].as_json() if causes else None, "others": [c.as_json() for c in causes[1:]]}
        counts = {"runs": runs, "met": len(met), "missed": missed}
        common.print_json({"name": chore.name, **counts, "edited_since": edited, **diagnoses})
        return
    span = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
    common.say(f"{chore.name}: {len(met)} of {count(len(runs), 'run')} met the goal ({span}, all of one definition).")
    if edited:
        common.say("Its file has been saved since, so what follows may no longer hold.")
    if missed:
        common.say(f"It missed {count(missed, 'due time')}: a fault of the environment. See `loopcron doctor`.")
    if not causes:
        common.say("None of them failed, so no change is recommended.")
        return
    top = causes[0]
    common.say()
    _field("cause", top.cause.what)
    _field("kind", debrief.MEANINGS[top.cause.kind])
    _field("seen", f"a pattern, in {top.cited}" if top.pattern else f"once, in {top.cited}. It may not recur.")
    for run, evidence in list(top.evidence.items())[-3:]:
        _field(f"run {run}", evidence)
    _field("change", naming(top.cause.change, loop))
    last = max(map(int, top.evidence))
    if good := sum(run > last for run in met):
        _field("since", f"{count(good, 'run')} met the goal, so it may be mended.")
    for other in causes[1:4]:
        _field("also", f"{other.cause.what} ({other.cause.kind}; {other.cited})")


def _field(label: str, text: str) -> None:
    if text:
        common.field(label, common.wrapped(text, 12))
