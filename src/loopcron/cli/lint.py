"""The lint command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopcron.cli import advice, common
from loopcron.loop import locate
from loopcron.state import entries
from loopcron.util.text import count

if TYPE_CHECKING:
    from loopcron.authoring.lint import Finding

schedule_option = click.option("--schedule", help="The schedule to reckon with. Default: that of the loop's entry.")


@click.command("lint", epilog="Example: loopcron lint brief.toml --strict")
@common.loop_argument
@click.option("--strict", is_flag=True, help="Exit 1 if anything is found.")
@click.option("--deep", is_flag=True, help="Also ask a model to audit it, and to offer a repair as a diff.")
@schedule_option
@advice.agent_option
@advice.usd_option
@common.json_option
def lint_command(
    loop: str | None, strict: bool, deep: bool, schedule: str | None, agent: str | None, usd: float, as_json: bool
) -> int:
    """Find faults in a loop's design, before they cost money."""
    from loopcron import config
    from loopcron.authoring import lint

    path, schedule = path_and_schedule(loop, schedule)
    definition = config.load(path)
    found = lint.findings(definition, None, schedule)
    repair = {}
    if deep:
        from loopcron.authoring import adviser, audit

        model = adviser.Adviser(definition.workspace, agent, usd, advice.say, definition)
        result = audit.audit(model, definition, found, schedule)
        found += result.findings
        repair["repair"] = result.diff or None
    if as_json:
        common.print_json({"loop": str(path), "findings": [finding.as_json() for finding in found], **repair})
    else:
        report(found)
        if deep and result.diff:
            common.say(f"\nThe model's repair, which has not been applied:\n\n{result.diff}")
            if sys.stdin and sys.stdin.isatty() and common.confirm("Apply it? Its checks will run from then on."):
                audit.apply(definition, result)
                common.say(f"Changed {path}.")
    return int(strict and bool(found))


def path_and_schedule(word: str | None, schedule: str | None) -> tuple[Path, str | None]:
    found = common.target(word)
    entry = None if schedule else entries.live(found.folder)
    return found.path or locate(word), entry.schedule if entry else schedule


def report(found: list["Finding"]) -> None:
    for finding in found:
        common.say(f"{finding.place}: {finding.level} [{finding.code}]")
        for text in (finding.message, f"Mend: {finding.fix}"):
            common.say("  " + common.wrapped(text, 2).replace("\n", "\n  "))
    warnings = sum(finding.level == "warning" for finding in found)
    parts = [count(warnings, "warning")] if warnings else []
    if len(found) > warnings:
        parts.append(f"{count(len(found) - warnings, 'piece')} of advice")
    common.say(f"\n{' and '.join(parts)}." if found else "Nothing found.")
