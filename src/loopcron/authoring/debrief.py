"""Diagnoses why a loop's runs failed, from their receipts, and recommends the one change that would help most."""

import json
import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Literal, NamedTuple

from loopcron.report import plain
from loopcron.report.chores import Chore
from loopcron.report.receipt import Receipt, receipt_of
from loopcron.util.text import clip, one_line, some

if TYPE_CHECKING:
    from loopcron.authoring.adviser import Adviser

Kind = Literal["design", "execution", "environment", "goal", "unclear"]
MEANINGS: dict[Kind, str] = {
    "design": "a fault of the loop's design",
    "execution": "a fault of execution; the loop itself may be sound",
    "environment": "a fault of the environment, not of the loop",
    "goal": "a fault of the goal",
    "unclear": "no plain cause",
}
_OFFLINE = r"(?i)resolve host|name resolution|network is unreachable|ENOTFOUND|EAI_AGAIN|ENETUNREACH|getaddrinfo"
_TASK = """\
These are receipts of a loop's runs. In each round a worker works, then checks run, then a judge decides. Say why the \
runs failed. `design`: the checks, prompts, access or limits are wrong. `execution`: the loop is sound but an agent \
erred. `environment`: a key, program, service or the machine failed. `goal`: it is unclear, changed or cannot be met. \
Recommend the one smallest change. Cite only runs that show the cause, and never call one run a pattern."""


class Cause(NamedTuple):
    kind: Kind
    what: str
    change: str


class Diagnosis(NamedTuple):
    cause: Cause
    evidence: dict[str, str]
    """By run, oldest first."""

    @property
    def pattern(self) -> bool:
        return len(self.evidence) > 1

    @property
    def cited(self) -> str:
        return f"{'runs' if self.pattern else 'run'} {some(self.evidence, 8)}"

    def as_json(self) -> dict[str, object]:
        runs = [*map(int, self.evidence)]
        return {**self.cause._asdict(), "runs": runs, "pattern": self.pattern, "evidence": self.evidence}


def receipts(chore: Chore, most: int) -> list[Receipt]:
    """The latest runs since the loop was last edited, oldest first. A clean no-op's log is not read."""
    lines = list(islice((line for line in chore.lines() if line.run and line.kind != "running"), most))
    current = next((line.definition for line in lines if line.definition), None)
    same = list(takewhile(lambda line: line.definition in (None, current), lines))[::-1]
    return [Receipt(chore, line, [], [], {}, False) if line.no_op else receipt_of(chore, line) for line in same]


def missed(chore: Chore, found: list[Receipt]) -> int:
    """Due times since the first of these runs at which nothing ran. They have no receipt."""
    lines = takewhile(lambda line: line.run != found[0].line.run, chore.lines())
    return sum(line.times or 1 for line in lines if line.kind == "missed")


def edited_since(chore: Chore, found: list[Receipt]) -> bool:
    """Whether the loop's file was saved after the last of these runs began."""
    began = found[-1].line.started.timestamp() + 1  # it is recorded in whole seconds
    return bool(chore.path and chore.path.is_file() and chore.path.stat().st_mtime > began)


def failures(found: list[Receipt]) -> Iterator[tuple[Receipt, Cause, str]]:
    before = None
    for receipt in found:
        line = receipt.line
        # A run that only finds the attempt still ended, or still held, is no second occurrence.
        echo = not line.rounds and line.word == before
        echo &= line.word in ("rounds", "stalled", "budget", "impossible", "waiting")
        if not echo and (told := _cause(receipt)):
            yield receipt, told[0], one_line(told[1], 200)
        before = line.word


def diagnose(found: list[Receipt]) -> list[Diagnosis]:
    """The cause of the most runs first, and of equals the latest."""
    by_cause: dict[Cause, dict[str, str]] = {}
    for receipt, cause, evidence in failures(found):
        by_cause.setdefault(cause, {})[str(receipt.line.run)] = evidence
    made = [Diagnosis(*each) for each in by_cause.items()]
    return sorted(made, key=lambda each: (len(each.evidence), max(map(int, each.evidence))), reverse=True)


def _cause(receipt: Receipt) -> tuple[Cause, str] | None:
    word, reason = receipt.line.word, receipt.line.reason
    if word in ("met", "cancelled", "yielded", "busy"):
        return None
    if word in ("rounds", "stalled", "budget"):
        return _unmet(receipt)
    if word == "waiting" and not reason.startswith("Protected files changed"):
        return None  # a question for a person is the loop doing its job
    if (
        word == "error"
        and re.search(r"\.(?:toml|py|ya?ml|json)(?::| is not valid|, line)", reason)
        and not receipt.rounds
    ):
        return Cause("design", "The loop file cannot be read.", "Mend it where `loopcron lint` points."), reason
    if word == "error" and re.search(r"gave no (?:readable )?verdict|failed with exit status", reason):
        return Cause("execution", "An agent broke down.", "Mend or replace the agent that the reason names."), reason
    return _BY_OUTCOME.get(word, _BY_OUTCOME["error"]), reason


_BY_OUTCOME = {
    "blocked": Cause("environment", "Something that a run needs was missing.", "Supply what the reason names."),
    "deferred": Cause(
        "environment", "A service was busy or out of reach.", "If it goes on, move the schedule to another hour."
    ),
    "crash": Cause(
        "environment", "The process was killed.", "Look for a reboot, a logout or a lack of memory at that time."
    ),
    "impossible": Cause(
        "goal", "The judge found that the goal cannot be met.", "Reword the goal to allow for what the judge found."
    ),
    "waiting": Cause(
        "execution", "The worker changed a guarded file.", "Say in `execute` that those files must stay as they are."
    ),
    "error": Cause(
        "environment", "The run could not go on.", "Mend what the reason names; `loopcron doctor` may help."
    ),
}


def _unmet(receipt: Receipt) -> tuple[Cause, str]:
    worked, reason = [each for each in receipt.rounds if each.round], receipt.line.reason
    failed = next(
        ([check for check in each.checks if not check.ok] for each in receipt.rounds[::-1] if each.checks), []
    )
    for check in failed:
        name, said = f"`{one_line(check.command, 60)}`", f"{check.detail}: {check.output.strip()[-150:]}"
        if "it ran offline" in check.detail and re.search(_OFFLINE, check.output):
            change = 'Write that check as { run = "...", network = true }.'
            return Cause("design", f"The check {name} needs the network, and has none.", change), said
        if check.detail.startswith("timed out"):
            change = "Give that check a longer `timeout`, or check less."
            return Cause("design", f"The check {name} runs out of time.", change), said
    for sign, limit in (("out of time", "timeout"), ("steps", "steps")):
        if 2 * len(cuts := [each.cut for each in worked if each.cut and sign in each.cut]) > len(worked):
            return Cause("design", "The worker is cut off before it can finish.", f"Raise limits.{limit}."), cuts[-1]
    if receipt.line.word == "budget":
        limit = named[0] if (named := re.search(r"limits\.\w+", reason)) else "limits.usd"
        return Cause("design", f"The work does not fit {limit}.", f"Raise {limit}, or ask for less."), reason
    last = next((each.verdict for each in receipt.rounds[::-1] if each.verdict), None)
    if worked and last and all(each.verdict and each.verdict.by == "judge" for each in worked):
        if any(each.checks for each in worked):
            what = "The checks pass, but the judge keeps refusing, so they miss what matters."
            change = "Turn the judge's complaint into a check, or say it in `execute`."
            return Cause("design", what, change), last.reason
        what = "No round satisfies the judge, and no check says what done is."
        return Cause("goal", what, "Reword the goal as something that a command can test."), last.reason
    if worked and not any(each.changes for each in worked):
        change = "Say in `execute` which files to write, and how."
        said = worked[-1].note or (last.reason if last else reason)
        return Cause("execution", "The worker changed no file.", change), said
    if worked and last:
        change = "Read the receipts, or let a model read them: `loopcron debrief --deep`."
        return Cause("unclear", "The worker changed files, and the gate still fails.", change), last.reason
    return Cause("unclear", "The attempt ended unmet, and no log says why.", "Run it again with --fresh."), reason


def by_model(adviser: "Adviser", found: list[Receipt]) -> Diagnosis:
    failed = {str(receipt.line.run): (receipt, evidence) for receipt, _, evidence in list(failures(found))[-8:]}

    def answer(
        kind: Literal["design", "execution", "environment", "goal"], cause: str, change: str, runs: list[int]
    ) -> Diagnosis:
        """Give the cause in a sentence or two, the one change, and the numbers of the runs that show the cause."""
        cited = [str(run) for run in sorted(set(runs))]
        if not cited or not failed.keys() >= set(cited):
            raise ValueError(f"cite one or more of the failed runs: {', '.join(failed)}.")
        if len(cited) == 1 and re.search(r"(?i)pattern|recurr|(?:every|each|most|many) runs?\b", cause):
            raise ValueError("one run is no pattern. Cite more, or say what happened once.")
        if not (cause.strip() and change.strip()):
            raise ValueError("give both a cause and a change.")
        return Diagnosis(Cause(kind, one_line(cause, 600), one_line(change, 600)), {n: failed[n][1] for n in cited})

    data = {"outcomes": ", ".join(f"run {each.line.run} {each.line.word}" for each in found)}
    definition = next((each for receipt in found[::-1] for each in receipt.definitions.values() if each), None)
    data["the loop"] = clip(json.dumps(definition), 12_000)
    data |= {f"run {run}": clip(plain.text(receipt), 6_000) for run, (receipt, _) in failed.items()}
    return adviser.ask(_TASK, data, answer)
