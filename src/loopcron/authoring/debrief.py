"""Diagnoses why a loop's runs failed, from their receipts, and recommends the one change that would help most."""

import json
import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from loopcron.outcomes import Limit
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
_LIMITED = ("rounds", "stalled", "budget")
_OFFLINE = r"(?i)resolve host|name resolution|network is unreachable|ENOTFOUND|EAI_AGAIN|ENETUNREACH|getaddrinfo"
_TASK = """\
These are receipts of a loop's runs. In each round a worker works, then checks run, then a judge decides. Say why the \
runs failed. `design`: the checks, prompts, access or limits are wrong. `execution`: the loop is sound but an agent \
erred. `environment`: a key, program, service or the machine failed. `goal`: it is unclear, changed or cannot be met. \
Recommend the one smallest change. Cite only runs that show the cause, and never call one run a pattern."""


class RootCause(NamedTuple):
    kind: Kind
    what: str
    change: str


class Diagnosis(NamedTuple):
    cause: RootCause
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


def failures(found: list[Receipt]) -> Iterator[tuple[Receipt, RootCause, str]]:
    """Each failed run, with its cause and the evidence for that."""
    before = None
    for receipt in found:
        line = receipt.line
        # A run that only finds the attempt still ended, or still held, is not a second occurrence.
        repeats = not line.rounds and line.word == before and line.word in (*_LIMITED, "impossible", "waiting")
        # A question for a person is the loop doing its job.
        asks = line.word == "waiting" and line.cause != "protected_files"
        before = line.word
        if repeats or asks or line.word in ("met", "cancelled", "yielded", "busy"):
            continue
        gave_up = next((each.gave_up for each in reversed(receipt.rounds) if each.gave_up), "")
        if gave_up and line.word in (*_LIMITED, "impossible"):
            cause = RootCause(
                "goal", "The worker gave up.", "Remove what it names, or reword the goal to allow for that."
            )
            evidence = gave_up
        elif line.word in _LIMITED:
            cause, evidence = _unmet(receipt)
        else:
            cause, evidence = _interrupted(receipt), line.reason
        yield receipt, cause, one_line(evidence, 200)


def diagnose(found: list[Receipt]) -> list[Diagnosis]:
    """The cause of the most runs first, and of equals the latest."""
    by_cause: dict[RootCause, dict[str, str]] = {}
    for receipt, cause, evidence in failures(found):
        by_cause.setdefault(cause, {})[str(receipt.line.run)] = evidence
    made = [Diagnosis(*each) for each in by_cause.items()]
    return sorted(made, key=lambda each: (len(each.evidence), max(map(int, each.evidence))), reverse=True)


def _interrupted(receipt: Receipt) -> RootCause:
    """Why a run ended before it reached a limit."""
    match receipt.line.word, receipt.line.cause:
        case "blocked", _:
            return RootCause("environment", "Something that a run needs was missing.", "Supply what the reason names.")
        case "deferred", _:
            change = "If it goes on, move the schedule to another hour."
            return RootCause("environment", "A service was busy or out of reach.", change)
        case "crash", _:
            change = "Look for a reboot, a logout or a lack of memory at that time."
            return RootCause("environment", "The process was killed.", change)
        case "impossible", _:
            change = "Reword the goal to allow for what the judge found."
            return RootCause("goal", "The judge found that the goal cannot be met.", change)
        case "waiting", _:
            change = "Say in `execute` that those files must stay as they are."
            return RootCause("execution", "The worker changed a guarded file.", change)
        case "error", "loop_file" if not receipt.rounds:
            return RootCause("design", "The loop file cannot be read.", "Mend it where `loopcron lint` points.")
        case "error", "agent":
            return RootCause("execution", "An agent broke down.", "Mend or replace the agent that the reason names.")
    return RootCause(
        "environment", "The run could not go on.", "Mend what the reason names; `loopcron doctor` may help."
    )


def _unmet(receipt: Receipt) -> tuple[RootCause, str]:
    reason = receipt.line.reason
    worked = [each for each in receipt.rounds if each.round]
    checks = next((each.checks for each in receipt.rounds[::-1] if each.checks), [])
    for check in (check for check in checks if not check.ok):
        name = f"`{one_line(check.command, 60)}`"
        said = f"{check.detail}: {check.output.strip()[-150:]}"
        if check.offline and re.search(_OFFLINE, check.output):
            change = 'Write that check as { run = "...", network = true }.'
            return RootCause("design", f"The check {name} needs the network, and has none.", change), said
        if check.timed_out:
            change = "Give that check a longer `timeout`, or check less."
            return RootCause("design", f"The check {name} runs out of time.", change), said
    for limit in ("timeout", "steps"):
        cuts = [each.cut for each in worked if each.cut and each.cut_by == limit]
        if 2 * len(cuts) > len(worked):
            return RootCause("design", "The worker is cut off before it can finish.", f"Raise limits.{limit}."), cuts[
                -1
            ]
    if receipt.line.word == "budget":
        limit = f"limits.{receipt.line.cause}" if receipt.line.cause in get_args(Limit) else "limits.usd"
        return RootCause("design", f"The work does not fit {limit}.", f"Raise {limit}, or ask for less."), reason
    last = next((each.verdict for each in receipt.rounds[::-1] if each.verdict), None)
    if worked and last and all(each.verdict and each.verdict.by == "judge" for each in worked):
        if any(each.checks for each in worked):
            what = "The checks pass, but the judge keeps refusing, so they miss what matters."
            change = "Turn the judge's complaint into a check, or say it in `execute`."
            return RootCause("design", what, change), last.reason
        what = "No round satisfies the judge, and no check says what done is."
        return RootCause("goal", what, "Reword the goal as something that a command can test."), last.reason
    if worked and not any(each.changes for each in worked):
        change = "Say in `execute` which files to write, and how."
        said = worked[-1].note or (last.reason if last else reason)
        return RootCause("execution", "The worker changed no file.", change), said
    if worked and last:
        change = "Read the receipts, or let a model read them: `loopcron debrief --deep`."
        return RootCause("unclear", "The worker changed files, and the gate still fails.", change), last.reason
    return RootCause("unclear", "The attempt ended unmet, and no log says why.", "Run it again with --fresh."), reason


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
        return Diagnosis(RootCause(kind, one_line(cause, 600), one_line(change, 600)), {n: failed[n][1] for n in cited})

    data = {"outcomes": ", ".join(f"run {each.line.run} {each.line.word}" for each in found)}
    definition = next((each for receipt in found[::-1] for each in receipt.definitions.values() if each), None)
    data["the loop"] = clip(json.dumps(definition), 12_000)
    data |= {f"run {run}": clip(plain.text(receipt), 6_000) for run, (receipt, _) in failed.items()}
    return adviser.ask(_TASK, data, answer)
