"""Designs a new loop, from an interview with the user or from a model's draft."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from loopcron import config
from loopcron.authoring import lint, project
from loopcron.authoring.adviser import Adviser, interruptible
from loopcron.authoring.formats.drafting import dumps, non_empty
from loopcron.errors import Blocked, LoopcronError
from loopcron.loop import Limits, locate
from loopcron.redact.shapes import secret_in
from loopcron.scheduler import schedule
from loopcron.scheduler.preflight import preflight
from loopcron.state import home
from loopcron.util.text import clip, one_line, printable
from loopcron.util.times import local

T = TypeVar("T")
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
    criteria: str = ""
    how: str = ""
    protect: tuple[str, ...] = ()
    network: bool = False
    schedule: str = ""
    until: str = "settled"
    rounds: int = Limits().rounds
    usd: float = Limits().usd
    agent: str = "anthropic"

    def text(self) -> str:
        agent = "" if self.agent == "anthropic" else self.agent
        values = non_empty(
            goal=self.goal,
            checks=list(self.checks),
            protect=list(self.protect),
            execute=non_empty(agent=agent, prompt=self.how, network=self.network),
            verify=non_empty(agent=agent, prompt=self.criteria),
            limits={"rounds": self.rounds, "usd": self.usd},
        )
        return dumps(values)


def by_model(adviser: Adviser, wish: str, path: Path) -> Draft:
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
        draft = Draft(goal, tuple(checks), bar, how, tuple(protect), network, when, until, agent=adviser.role.agent)
        text = draft.text()
        found = lint.findings(config.parse(text, path), text, when)
        silenced = "lint:" in text
        faults = [f"{each.message} {each.fix}" for each in found if silenced or each.level == "warning"]
        if silenced or faults:
            raise ValueError(" ".join(faults) or "lint may not be silenced.")
        return draft

    offered = project.checks(adviser.workspace)
    data = {
        "the wish": wish,
        "files at the top": ", ".join(sorted(os.listdir(adviser.workspace))[:100]),
        "checks that the project has": "\n".join(task.command for task in offered) or "none seen",
    }
    return adviser.ask(_TASK, data, answer)


class Interview(NamedTuple):
    say: Callable[[str], None]
    listen: Callable[[str], str | None]
    """Shows a question and returns the answer, or None once the input has ended."""

    def run(self, draft: Draft, path: Path) -> Draft:
        """Fill in a draft of the loop file at `path`."""
        self.say("Enter takes the answer in [brackets]. Ctrl-C leaves, and writes nothing.\n\nOutcome")
        goal = self.ask("What should be true when the work is done?", draft.goal or None, _no_secret)

        self.say("\nProof")
        checks = self._choose_checks(project.checks(path.parent))
        criteria = self.ask("What must a judge see, that no command can tell?", "", _no_secret)
        draft = draft._replace(goal=goal, checks=checks, criteria=criteria)

        def globs(answer: str) -> tuple[str, ...]:
            names = (name.strip() for name in answer.split("," if "," in answer else None))
            protect = () if answer.lower() == "none" else tuple(filter(None, names))
            config.parse(draft._replace(protect=protect).text(), path)
            return protect

        self.say("\nScope")
        tests = ", ".join(project.test_globs(path.parent)[:5])
        protect = self.ask('Which files must the worker leave alone? Globs, or "none".', tests, globs)
        network = self.confirm("Does the work need the network?")
        draft = self.try_checks(draft._replace(protect=protect, network=network), path)

        self.say("\nStopping point")
        rounds = self.ask("After how many rounds should it give up?", str(draft.rounds), _rounds)
        usd = self.ask("How many dollars may one attempt cost?", f"{draft.usd:g}", _dollars)
        when = self.ask('When should it run? Such as "weekdays 8am".', "", _schedule)
        forever = when and self.confirm("Should it go on once the goal holds, as a standing chore?")
        return draft._replace(rounds=rounds, usd=usd, schedule=when, until="forever" if forever else "settled")

    def _choose_checks(self, offered: list[project.Task]) -> tuple[str, ...]:
        for number, task in enumerate(offered, 1):
            self.say(f"  {number}. {task.command}  ({task.place})")

        def chosen(answer: str) -> list[str]:
            if not re.fullmatch(r"[0-9, ]{1,60}", answer):
                return [_no_secret(answer)] if answer else []
            numbers = [int(word) for word in re.findall(r"\d+", answer)]
            if not all(1 <= number <= len(offered) for number in numbers):
                raise LoopcronError("There is no such number. Choose from the list, or type a command.")
            return [offered[number - 1].command for number in numbers]

        checks: list[str] = []
        ways = "Type numbers or a command" if offered else "Type one"
        while more := self.ask("Another?" if checks else f"Which command would prove it? {ways}.", "", chosen):
            checks += more
        return tuple(dict.fromkeys(checks))

    def try_checks(self, draft: Draft, path: Path) -> Draft:
        """Offer to run each check, and to drop one that cannot run here."""
        where = "in the sandbox, with the network" if draft.network else "in the sandbox"
        kept = []
        for check in draft.checks:
            blocked = self.confirm(f"Try `{check}` now, {where}?") and not self._try(draft, check, path)
            if not blocked or self.confirm("It cannot run here. Keep it all the same?"):
                kept.append(check)
        return draft._replace(checks=tuple(kept))

    def _try(self, draft: Draft, check: str, path: Path) -> bool:
        """Run it as a gate would, in the sandbox and with its writes thrown away. Returns whether it could run."""
        loop = config.parse(draft._replace(checks=(check,)).text(), path)
        folder = home.StateDir.of(home.default(), path)
        try:
            with interruptible() as stop:
                results, notes = preflight(loop, folder, os.environ, local(time.time(), None), stop)
        except Blocked as problem:
            self._show_failure("blocked", str(problem))
            return False
        if not results:
            self._show_failure("deferred", " ".join(notes))
        elif results[0].ok:
            self.say("  It passes already, so it guards the work but does not show that there is any.")
        else:
            self._show_failure(results[0].detail, results[0].output)
        return True

    def _show_failure(self, detail: str, output: str) -> None:
        self.say(f"  It fails now ({detail}).")
        for line in clip(output, 2000).strip().splitlines()[-5:]:
            self.say(f"    {one_line(line, 300)}")

    def confirm(self, question: str) -> bool:
        return self.ask(f"{question} (y/n)", "n", _yes)

    def ask(self, question: str, default: str | None, read: Callable[[str], T]) -> T:
        """Repeat the question until `read` accepts the answer. With no `default`, an answer is required."""
        while True:
            answer = self.listen(question if default is None else f"{question} [{default or 'none'}]")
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
                self.say(f"  {problem}")


def unused_path(name: str) -> Path:
    path = locate(name)
    if path.suffix.lower() != ".toml":
        path = path.with_name(path.name + ".toml")
    if os.path.lexists(path):
        raise LoopcronError(f"{path} already exists, and is left as it is. Name another file.")
    return path


def _no_secret(answer: str) -> str:
    if what := secret_in(answer):
        raise LoopcronError(f"That seems to hold {what}, which does not belong in a loop file. Write $NAME instead.")
    return answer


def _rounds(answer: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", answer) or not int(answer):
        raise LoopcronError("Give a whole number, more than 0.")
    return int(answer)


def _dollars(answer: str) -> float:
    if not re.fullmatch(r"\$?[0-9]{0,6}\.?[0-9]{1,4}\$?", answer) or not float(answer.strip("$")):
        raise LoopcronError("Give a number of dollars such as 0.50, more than 0.")
    return float(answer.strip("$"))


def _schedule(answer: str) -> str:
    if answer:
        schedule.parse(answer)
    return answer


def _yes(answer: str) -> bool:
    if answer.lower() not in ("y", "yes", "n", "no"):
        raise LoopcronError("Answer y or n.")
    return answer.lower().startswith("y")
