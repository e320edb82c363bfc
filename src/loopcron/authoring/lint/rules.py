"""The rules of `lint`. Each yields the faults that it finds in a loop, and yields nothing when in doubt."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from loopcron.authoring import project
from loopcron.authoring.lint import shell, wording
from loopcron.authoring.lint.places import Key, Places
from loopcron.loop import Check, Limits, LoopConfig, Role, shown
from loopcron.redact.shapes import masked
from loopcron.scheduler.schedule import Schedule
from loopcron.util.pycode import Code
from loopcron.util.text import count, dollars, one_line, some
from loopcron.util.times import DAY, HOUR, MINUTE, duration
from loopcron.workspace.patterns import Patterns

Level = Literal["warning", "advice"]
_WRITES_TESTS = r"(?i)\b(?:coverage|flak\w+|with tests|(?:add|write|new|regression|failing|has a)\b[^.]{0,20}\btest)"


class Fault(NamedTuple):
    code: str
    key: Key
    message: str
    fix: str
    level: Level = "warning"
    hint: str = ""
    """Text to look for, to find its line within a long value."""


class KeyedStage:
    """A stage, with each of its checks and roles paired with the key that defines it."""

    def __init__(self, loop: LoopConfig, number: int, places: Places) -> None:
        self.loop = loop
        self.places = places
        self.stage = loop.stages[number]
        self.key: Key = ("stages", number) if ("stages",) in places else ()
        self.goal = (*self.key, "goal") if self.stage.goal else ("goal",)
        self.last = number + 1 == len(loop.stages)
        # The list `checks` mixes commands, rubrics and questions.
        total = len(self.stage.checks) + len(self.stage.rubrics) + len(self.stage.questions)
        keys = [(*self.key, "checks", at) for at in range(total)]
        commands = [key for key in keys if (*key, "judge") not in places and (*key, "person") not in places]
        rubrics = [key for key in keys if (*key, "judge") in places or key not in places]
        self.checks = list(zip(self.stage.checks, commands, strict=False))
        self.judges = [*zip(self.stage.rubrics, rubrics, strict=False), *self._members("verify", self.stage.judges)]
        worker = self._members("execute", (self.stage.worker,))
        self.roles = worker + self.judges + self._members("reviewers", self.stage.reviewers)

    def _members(self, name: str, roles: tuple[Role, ...]) -> list[tuple[Role, Key]]:
        key = (*self.key, name) if (*self.key, name) in self.places else (name,)
        return [(role, (*key, at) if (*key, 0) in self.places else key) for at, role in enumerate(roles)]


def faults(loop: LoopConfig, places: Places, schedule: Schedule | None) -> Iterator[Fault]:
    for number in range(len(loop.stages)):
        part = KeyedStage(loop, number, places)
        for rule in (_checks, _typography, _tests, _judges, _criteria, _bypass, _blanks):
            yield from rule(part)
    yield from _unused(loop, places)
    yield from _limits(loop, schedule)


def _short(text: str) -> str:
    return one_line(masked(text[:2000]), 60)


def _quoted(check: Check) -> str:
    return f"`{_short(shown(check.run))}`"


def _checks(part: KeyedStage) -> Iterator[Fault]:
    stage = part.stage
    if not stage.checks and not (stage.questions and not part.last):
        title = f'The stage "{stage.name}"' if len(part.loop.stages) > 1 else "The loop"
        message = f"{title} has no command check, so nothing but an opinion says that it is done."
        fix = "Add a command that fails until the goal holds, such as `test -s report.md`, to `checks`."
        yield Fault("no-check", part.goal, message, fix, "warning" if part.last and not stage.questions else "advice")
    for check, key in part.checks:
        result = shell.fixed_result(check)
        hint = shown(check.run)
        fix = "Test what the goal says instead."
        if result:
            if check.expect == "any":
                fix = 'Add `contains`, or drop expect = "any".'
            elif re.search("[|;&]", hint):
                fix = "Let its exit status through: no `|| true`, and no pipe or command after it. Or add `contains`."
            yield Fault("cannot-fail", key, f"The check {_quoted(check)} cannot fail.", fix, hint=hint)
        elif result is False:
            message = f"The check {_quoted(check)} cannot pass, so whatever comes after it can never settle the loop."
            yield Fault("unreachable", key, message, fix, hint=hint)


def _typography(part: KeyedStage) -> Iterator[Fault]:
    """What word processors and web pages make of spaces, hyphens and quotes. Within quotes it may be meant."""
    for check, key in part.checks:
        bare = re.sub(r"""'[^']*'|"[^"]*\"""", "", check.run) if isinstance(check.run, str) else ""
        if odd := re.search(r"[\u00a0\u202f]|(?<= )[\u2013\u2014\u2018\u201c]", bare):
            what = unicodedata.name(odd[0]).lower()
            message = f"The check {_quoted(check)} holds a character that a shell takes for a letter: {what}."
            yield Fault("typography", key, message, "Type it again, with plain spaces, hyphens and quotes.")


def _tests(part: KeyedStage) -> Iterator[Fault]:
    loop, stage = part.loop, part.stage
    running = [(check, key) for check, key in part.checks if re.search(project.RUNS_TESTS, shown(check.run))]
    if not running or stage.worker.permissions == "read":
        return
    if re.search(_WRITES_TESTS, f"{loop.goal}. {stage.goal}. {stage.worker.prompt}") and len(stage.roles) > 1:
        return  # tests are the work, and a judge sees what became of them
    protected = Patterns(loop.protect)
    files = dict(project.test_files(loop.workspace))
    if any(map(protected, files)) or (loop.protect and not files):
        return  # the author has chosen what to protect
    check, key = running[0]
    globs = sorted(set(files.values()))[:5] or ["tests/**"]
    message = f"The worker may edit the tests that {_quoted(check)} runs, and so pass by weakening them."
    fix = f"Add {'to' if loop.protect else 'at the top of the file:'} protect = {json.dumps(globs)}"
    yield Fault("tests-editable", key, message, fix, "warning" if files else "advice", shown(check.run))


def _judges(part: KeyedStage) -> Iterator[Fault]:
    worker, worker_key = part.roles[0]
    runs = worker.model or worker.command or worker.custom
    same = [key for judge, key in part.judges if not judge.custom and (judge.model or judge.command) == runs]
    outvote = part.stage.agree == "majority" and not part.stage.rubrics and 2 * len(same) > len(part.judges)
    if same and (len(same) == len(part.judges) or outvote):
        key = same[0] if same[0] in part.places else worker_key
        what = worker.model or "the same program"
        message = f"The worker and its judge are both {what}, so they share their blind spots."
        fix = "Give the judge another model, or add a second judge that has one."
        yield Fault("same-judge", (*key, "model"), message, fix)


def _criteria(part: KeyedStage) -> Iterator[Fault]:
    goal = part.stage.goal or part.loop.goal
    fix = "Say what one would see: which file, figure or behaviour."
    for judge, key in part.judges:
        if wording.vague(judge.prompt):
            message = f'The bar "{_short(judge.prompt)}" names nothing that a judge could observe.'
            yield Fault("vague-bar", (*key, "prompt"), message, fix, hint=judge.prompt)
    if part.judges and not any(judge.prompt for judge, _ in part.judges) and wording.vague(goal):
        message = f'The goal "{_short(goal)}" is the judge\'s only bar, and names nothing that it could observe.'
        yield Fault("vague-bar", part.goal, message, fix, "advice" if part.stage.checks else "warning")


def _bypass(part: KeyedStage) -> Iterator[Fault]:
    for role, key in part.roles:
        if role.permissions == "bypass" and not role.as_user:
            message = f'With "bypass", the {role.name} runs unattended with no sandbox, and can reach all that you can.'
            fix = "Drop that line. Grant only what it needs, with `network`, `readable`, `writable` and `env`."
            yield Fault("bypass", (*key, "permissions"), message, fix)


def _blanks(part: KeyedStage) -> Iterator[Fault]:
    loop = part.loop
    texts: list[tuple[str, Key]] = [(loop.goal, ("goal",)), (part.stage.goal, part.goal)]
    texts += [(role.prompt, key) for role, key in part.roles if not isinstance(role.prompt, Code)]
    imported = re.search(r"(?m)^# Source: \S+@\w+ from (?!built-in$)", part.places.text)
    found = [(blank, key) for text, key in texts if imported for blank in wording.placeholders(text)[:10]]
    texts += [(shown(check.run), key) for check, key in part.checks]
    texts += [(text, key) for role, key in part.roles for text in (shown(role.command), role.model)]
    texts += [(question, (*part.key, "checks")) for question in part.stage.questions]
    texts += [(source.file or shown(source.run), ("context",)) for source in loop.context]
    texts += [(glob, ("protect",)) for glob in loop.protect]
    texts += [(address, ("notify",)) for address in loop.notify.addresses]
    texts += [(shown(step.run), ("git",)) for step in (loop.git.setup if loop.git else ())]
    found += [(blank, key) for text, key in texts for blank in wording.blanks(text)[:10]]
    for blank, key in found:
        message = f"{one_line(blank, 80)} looks like a blank that was never filled."
        yield Fault("placeholder", key, message, "Fill it in.", hint=blank)


def _unused(loop: LoopConfig, places: Places) -> Iterator[Fault]:
    for name in ("execute", "verify", "reviewers"):
        if (name,) in places and all(("stages", at, name) in places for at in range(len(loop.stages))):
            message = f"Every stage has its own `{name}`, so this one is never used."
            yield Fault("unreachable", (name,), message, "Move it into the stage that needs it, or delete it.")
    rounds = loop.limits.rounds
    worked = [stage for stage in loop.stages if stage.goal or stage.checks or stage.judges or stage.rubrics]
    if rounds < len(worked):
        allowance = f"{count(rounds, 'round')} for {len(worked)} stages"
        message = f'With {allowance}, an attempt that works at each never finishes "{worked[-1].name}".'
        yield Fault("unreachable", ("limits", "rounds"), message, f"Raise limits.rounds to {len(worked)} or more.")
    last = loop.stages[-1]
    if last.reviewers and rounds == 1 and not last.questions:
        message = f"With one round, no worker reads the notes of {some(role.name for role in last.reviewers)}."
        yield Fault("unreachable", ("reviewers",), message, "Raise limits.rounds, or drop the reviewers.", "advice")
    if loop.strategy:
        yield from _ungated(loop)


def _ungated(loop: LoopConfig) -> Iterator[Fault]:
    """A looper spec defines its checks and council apart from the gates that use them."""
    from loopcron.compat.looper import document

    values = document.read(loop.path).values
    gates = json.dumps(values.get("gates"), default=str)
    kinds = {
        "check": (values["goal"].get("verification"), values.get("criteria_by_id")),
        "council member": (values.get("council"), values.get("council_by_id")),
    }
    for noun, (listed, by_id) in kinds.items():
        for id in by_id or [item.get("id") for item in listed or ()]:
            if json.dumps(id, default=str) not in gates:
                message = f'No gate names the {noun} "{id}", so it is never used.'
                yield Fault("unreachable", (), message, "Add it to a gate, or delete it.", hint=str(id))


def _limits(loop: LoopConfig, schedule: Schedule | None) -> Iterator[Fault]:
    limits = loop.limits
    metered = any(role.model for role in loop.roles)
    if metered and limits.usd_per_day < limits.usd:
        message = f"An attempt may spend {dollars(limits.usd)}, but a day only {dollars(limits.usd_per_day)}."
        yield Fault("limits", ("limits", "usd_per_day"), message, "Raise limits.usd_per_day, or lower limits.usd.")
    if not schedule:
        return
    times = [hour * HOUR + minute * MINUTE for hour in schedule.hours for minute in schedule.minutes]
    daily = len(schedule.weekdays) > 1 and len(schedule.days) > 1
    gap = min(b - a for a, b in itertools.pairwise([*times, times[0] + (DAY if daily else 7 * DAY)]))
    longest = min(limits.time or float("inf"), limits.rounds * limits.timeout)
    if longest > gap:
        deliberate = min(limits.timeout, longest) > max(gap, Limits().timeout)
        overrun = f"An attempt may work for {duration(longest)}, but it is due every {duration(gap)}."
        message = f"{overrun} Due times that fall within a run get no run of their own."
        fix = f'Schedule it less often, or set limits.time = "{duration(gap)}".'
        yield Fault("limits", ("limits", "timeout"), message, fix, "warning" if deliberate else "advice")
    # Most firings find that the goal holds, and cost nothing. Only a check of the due time fails anew at each.
    anew = any("LOOPCRON_DUE" in shown(check.run) for stage in loop.stages for check in stage.checks)
    runs = int(limits.usd_per_day // limits.usd) if metered and anew else 0
    if 0 < runs < len(times):
        message = (
            f"It has new work at each of {len(times)} due times a day, but the {dollars(limits.usd_per_day)} for a day "
            f"covers only {count(runs, 'full attempt')} of {dollars(limits.usd)}."
        )
        fix = "Raise limits.usd_per_day, lower limits.usd, or schedule it less often."
        yield Fault("limits", ("limits", "usd_per_day"), message, fix, "advice")
