"""A loop in the making: its answers, its file, a model's first draft, and trying a check."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from loopcron import config
from loopcron.authoring import lint, project
from loopcron.authoring.formats.drafting import dumps, given
from loopcron.errors import Blocked
from loopcron.events import Checked, Emit
from loopcron.loop import Limits
from loopcron.scheduler import schedule
from loopcron.state import home
from loopcron.state.home import StateDir
from loopcron.util.stop import Stop
from loopcron.util.times import local

if TYPE_CHECKING:
    from loopcron.authoring.adviser import Adviser

_TASK = """\
Draft a loop for the user's wish, from what this project really has. Do not do the work itself.
A loop runs unattended. In each round a worker works at the goal; then the checks run; then an independent judge \
applies the bar. A run starts with the checks, so a goal that holds buys no work. So state the goal as what is true \
when the work is done, and give checks that fail until then, using only programs and files that the project has. \
Commands see $LOOPCRON_DATE. Protect what the worker could change in order to cheat."""


class Draft(NamedTuple):
    """All that a model or an interview can decide. It has no key that lifts the sandbox or passes a variable."""

    goal: str
    checks: tuple[str, ...] = ()
    bar: str = ""
    how: str = ""
    protect: tuple[str, ...] = ()
    network: bool = False
    schedule: str = ""
    until: str = "settled"
    rounds: int = Limits().rounds
    usd: float = Limits().usd
    agent: str = "anthropic"

    def text(self) -> str:
        agent = self.agent != "anthropic" and self.agent
        return dumps(
            given(
                goal=self.goal,
                checks=list(self.checks),
                protect=list(self.protect),
                execute=given(agent=agent, prompt=self.how, network=self.network),
                verify=given(agent=agent, prompt=self.bar),
                limits={"rounds": self.rounds, "usd": self.usd},
            )
        )


def by_model(who: "Adviser", wish: str, path: Path, stop: Stop, emit: Emit) -> Draft:
    from loopcron.authoring.adviser import ask

    def answer(
        goal: str,
        checks: list[str],
        bar: str,
        how: str,
        protect: list[str],
        network: bool,
        when: str,
        until: Literal["settled", "forever"],
    ) -> Draft:
        """Give the draft. `checks` are shell lines that must exit 0. `bar` is what the judge must see for itself, and
        `how` is advice to the worker. `protect` has globs. `network`: whether the work cannot be done offline. `when`
        is like "daily 08:00" or "mondays 7am". `until` is "settled" for a task, "forever" for a standing chore."""
        schedule.parse(when)
        if not all(check.isprintable() for check in checks):
            raise ValueError("each check must be one line of printable text.")
        made = Draft(goal, tuple(checks), bar, how, tuple(protect), network, when, until, agent=who.role.agent)
        found = lint.lint_text(made.text(), path, when)
        if "lint:" in made.text() or (found := [each for each in found if each.level == "warning"]):
            raise ValueError(" ".join(f"{each.message} {each.fix}" for each in found) or "lint may not be silenced.")
        return made

    data = {
        "the wish": wish,
        "files at the top": ", ".join(sorted(os.listdir(who.workspace))[:100]),
        "checks that the project has": "\n".join(task.command for task in project.checks(who.workspace)) or "none seen",
    }
    return ask(who, _TASK, data, answer, stop, emit)


def try_check(draft: Draft, check: str, path: Path, stop: Stop) -> Checked:
    """As a gate would run it: in the sandbox, with its writes thrown away."""
    from loopcron.scheduler.preflight import preflight

    loop = config.parse(draft._replace(checks=(check,)).text(), path)
    try:
        results, notes = preflight(loop, StateDir.of(home.default(), path), os.environ, local(time.time(), None), stop)
    except Blocked as problem:
        return Checked(check, False, "blocked", str(problem))
    return results[0] if results else Checked(check, False, "deferred", " ".join(notes))
