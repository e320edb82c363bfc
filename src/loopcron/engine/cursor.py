"""How the cursor and the allowance move. These are decisions on the snapshot alone; the engine saves it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from loopcron.agents import Handoff, prompts
from loopcron.entry import Until
from loopcron.events import Verdict
from loopcron.loop import LoopConfig
from loopcron.outcomes import RETRIED, SETTLED, UNMET, Cause, Cutoff, Ending, Explanation, Outcome
from loopcron.state.snapshot import Attempt, RoundReport, Snapshot, VerdictRecord
from loopcron.util.text import clip, count, encodable
from loopcron.util.times import HOUR, MINUTE, duration

if TYPE_CHECKING:
    from loopcron.workspace.undo_store import Change

UNMET_BEFORE_DAILY = 3
"""After this many unmet attempts in a row, a `forever` entry gets one allowance a day."""
STALLED_AFTER = 2
FREE_CUTS = 2
"""A crash gives its round back this often in an attempt. After that it may be the round that causes it."""
FREE_SETBACKS = 2
"""This many runs in a row may cost something and be postponed before firings start to wait longer."""
LONGEST_BACKOFF = 6 * HOUR
_CHANGES_SHOWN = 50
_ORDER_SHOWN = ("deleted", "changed", "added")
"""The order in which changes are shown, so that no number of new files can push a deleted test out of view."""
_VERDICTS_KEPT = 10


class Occurrence(NamedTuple):
    """What a firing was started for. Work that is bought for one is never bought for it again."""

    time: float
    """The due time, which tells it from any other."""
    until: Until


# Attempts


def start_over(state: Snapshot, definition_hash: str, date: str, usd: float = 0) -> None:
    """A new attempt at the first stage. `usd` is what this run has already spent on it."""
    last = state.attempt
    state.attempt = Attempt(definition_hash, date, usd=usd, first_run=None if last.ended == "met" else last.first_run)
    state.impossible_on = None
    state.question = None


def start_afresh(state: Snapshot, definition_hash: str, date: str, seconds: float = 0) -> None:
    """As the user asked, so earlier attempts no longer count either. `seconds` is time that is used already."""
    start_over(state, definition_hash, date)
    state.attempt.seconds = seconds
    state.report = None
    state.unmet = 0


def reopen(state: Snapshot, date: str, usd: float) -> None:
    """A settled goal no longer holds. This run may be catching up on an earlier date, so `impossible_on` stays."""
    settled, impossible_on = state.attempt, state.impossible_on
    start_over(state, settled.definition_hash, date, usd)
    state.attempt.failure = settled.failure
    state.impossible_on = impossible_on


def forget_work(state: Snapshot, note: str) -> None:
    """What earlier stages made is gone too."""
    if note:
        state.attempt.notes = prompts.with_note(state.attempt.notes, note)
    state.attempt.stage = 0
    state.report = None
    state.question = None
    new_baseline(state)


def new_baseline(state: Snapshot) -> None:
    """No round so far is new work any more."""
    state.accepted_at = state.rounds_total
    state.objections = []
    state.findings = []


def next_stage(state: Snapshot) -> None:
    enter_stage(state.attempt, state.attempt.stage + 1)
    state.question = None


def enter_stage(attempt: Attempt, stage: int) -> None:
    attempt.stage = stage
    attempt.stage_began = attempt.rounds
    attempt.idle_rounds = 0


def end_attempt(state: Snapshot, outcome: Outcome, due: float) -> None:
    attempt = state.attempt
    if outcome in SETTLED:
        attempt.ended = outcome
        state.unmet = 0
        if outcome == "met":
            new_baseline(state)
        if state.question and state.question.approved is None:
            state.question = None
    elif outcome in UNMET and attempt.ended is None and (outcome != "error" or attempt.rounds):
        if not attempt.ended_for:  # one that is resumed and ends again is still one attempt
            state.unmet += 1
        attempt.ended = outcome
        attempt.ended_for = due


# The allowance


def limit(state: Snapshot, loop: LoopConfig, rounds_in_run: int) -> Ending | None:
    """What keeps the attempt from another round."""
    attempt, limits = state.attempt, loop.limits
    stage = loop.stages[attempt.stage]
    if attempt.idle_rounds >= STALLED_AFTER and state.report and state.report.gave_up:
        return limit_reached("stalled", "gave_up", "The goal does not hold.", "Remove what is in the worker's way")
    if attempt.idle_rounds >= STALLED_AFTER:
        why = "Two rounds in a row changed nothing and failed alike."
        return limit_reached("stalled", "no_progress", why, "Change the goal or the prompts")
    if max(attempt.rounds, rounds_in_run) >= limits.rounds:
        if _cut_by_budget(state.report):
            why = "The last round was cut off by a spending limit."
            return limit_reached("budget", "usd", why, "Raise it and limits.rounds")
        why = f"The goal does not hold after {count(limits.rounds, 'round')}."
        return limit_reached("rounds", "rounds", why, "Raise limits.rounds")
    if stage.revisions is not None and attempt.rounds - attempt.stage_began > stage.revisions:
        why = f'The stage "{stage.name}" does not pass after {count(stage.revisions, "revision")}.'
        return limit_reached("rounds", "revisions", why, "Raise its `revisions`")
    if limits.time and attempt.seconds >= limits.time:
        why = f"The attempt has used its {duration(limits.time)}."
        return limit_reached("budget", "time", why, "Raise limits.time")
    if limits.tokens and attempt.tokens >= limits.tokens:
        why = f"The attempt has used its {limits.tokens:,} tokens."
        return limit_reached("budget", "tokens", why, "Raise limits.tokens")
    return None


def limit_reached(outcome: Outcome, cause: Cause, summary: str, fix: str) -> Ending:
    return Ending(outcome, Explanation(summary, f"{fix}, or start a new attempt with `loopcron run --fresh`.", cause))


def _cut_by_budget(report: RoundReport | None) -> bool:
    return bool(report and report.cut and report.cut.cause == "usd")


def end_if_spent(state: Snapshot, loop: LoopConfig, due: float) -> None:
    """End an attempt that used its allowance for an earlier due time, but whose last gate was postponed or killed."""
    attempt = state.attempt
    if attempt.ended is not None or not attempt.rounds or attempt.due >= due:
        return
    if ending := limit(state, loop, 0):
        end_attempt(state, ending.outcome, attempt.due)
    elif _cut_by_budget(state.report):
        end_attempt(state, "budget", attempt.due)


def renews(state: Snapshot, firing: Occurrence, date: str) -> bool:
    """Whether a firing brings a new allowance."""
    attempt = state.attempt
    if attempt.ended not in UNMET or attempt.ended_for == firing.time:
        return False
    one_a_day = firing.until == "forever" and state.unmet >= UNMET_BEFORE_DAILY
    return not one_a_day or attempt.date != date


def renew(state: Snapshot, date: str) -> None:
    """The same work goes on, so the notes stay."""
    last = state.attempt
    state.attempt = Attempt(last.definition_hash, date, stage=last.stage, notes=last.notes, first_run=last.first_run)


def renew_if_rejected(state: Snapshot, verdict: Verdict, date: str, rounds_used: int = 0) -> None:
    """A person's no reopens a met goal at this stage. From the first, they would only be asked the same again."""
    if state.attempt.ended != "met" or verdict.by != "person" or verdict.ok:
        return
    renew(state, date)
    state.attempt.first_run = None
    state.attempt.rounds = rounds_used


# Rounds


def open_round(state: Snapshot, run: str, due: float) -> None:
    """`due` is 0 for a run by hand."""
    attempt = state.attempt
    attempt.first_run = attempt.first_run or run
    attempt.phase = "work"
    attempt.ended = None
    attempt.due = due
    attempt.rounds += 1


def withdraw_round(state: Snapshot, ended: Outcome | None) -> None:
    """The worker never got to act, so the notes, the report and how the attempt had `ended` stay as they were."""
    attempt = state.attempt
    attempt.phase = "gate"
    attempt.ended = ended
    attempt.rounds -= 1


def close_round(
    state: Snapshot, date: str, handoff: Handoff, changes: Mapping[str, "Change"], *, counted: bool
) -> RoundReport:
    """Keep what the worker left, for the judge and the next worker. A round that is not `counted` is given back."""
    attempt = state.attempt
    note = clip(handoff.note.strip(), prompts.NOTES_SIZE - 200)
    _keep_note(
        attempt, f"Gave up: {clip(handoff.gave_up, 600)} {note}".strip() if handoff.gave_up else note, handoff.cut
    )
    state.report = RoundReport(
        date, note, handoff.cut, _shown(changes), len(changes), counted=counted, gave_up=clip(handoff.gave_up, 600)
    )
    if state.question and state.question.by == "dispute":
        state.question = None
    attempt.phase = "gate"
    state.rounds_total += 1
    if counted:
        _credit_due_time(state)
    else:
        attempt.rounds -= 1
    return state.report


def _credit_due_time(state: Snapshot) -> None:
    """Work by hand has no due time, and must not hide a firing's work that is yet to be counted as a run."""
    state.worked_for = state.attempt.due or state.worked_for


def _keep_note(attempt: Attempt, note: str, cut: Cutoff | None) -> None:
    how = f" was cut off: {cut.text}. Its work may be half done." if cut else ":"
    line = f"Round {attempt.rounds}{how} {note}".strip()
    if (note or cut) and [line] != attempt.notes[-1:]:
        attempt.notes = prompts.with_note(attempt.notes, line)


def _shown(changes: Mapping[str, "Change"]) -> list[str]:
    ordered = sorted(changes, key=lambda name: (changes[name].ignored, _ORDER_SHOWN.index(changes[name].verb)))
    return [encodable(changes[name].describe(name))[:200] for name in ordered[:_CHANGES_SHOWN]]


def count_cut(state: Snapshot) -> bool:
    """Count a round that was cut from outside. Returns whether it is used up."""
    state.attempt.cuts += 1
    return state.attempt.cuts > FREE_CUTS


def close_crashed_round(state: Snapshot, changes: Mapping[str, "Change"]) -> None:
    handoff = Handoff("", Cutoff("its process was killed"))
    close_round(state, state.attempt.date, handoff, changes, counted=count_cut(state))


def count_crashed_time(state: Snapshot, began: float, last_beat: float) -> None:
    if state.attempt.ended is None and began <= state.attempt.clocked:
        state.attempt.seconds += max(last_beat - state.attempt.clocked, 0)


# Verdicts


def accept_giving_up(state: Snapshot) -> None:
    """No judge has said that the worker should try again, so no other starts until the failure changes."""
    state.attempt.idle_rounds = STALLED_AFTER


def record_verdict(state: Snapshot, verdict: Verdict, signature: str, date: str, now: float) -> VerdictRecord:
    """`signature` is the same for two failures that are alike."""
    attempt = state.attempt
    judged = state.report if state.report and state.report.pending else None
    _count_idle_rounds(attempt, judged, signature)
    if judged:
        state.report = judged._replace(pending=False, date=date)
        if verdict.ok:  # even a round that was given back did the work
            _credit_due_time(state)
    if verdict.impossible:
        state.impossible_on = date
    ok, impossible, reason, by, replayed = verdict
    recorded = VerdictRecord(now, attempt.rounds if judged else 0, ok, impossible, clip(reason, 500), by, replayed)
    earlier = state.verdicts
    if not judged and earlier and (earlier[-1].round, earlier[-1].reason) == (0, recorded.reason):
        earlier = earlier[:-1]  # or repeats of one opening verdict would push the rounds' verdicts out
    state.verdicts = [*earlier, recorded][-_VERDICTS_KEPT:]
    return recorded


def _count_idle_rounds(attempt: Attempt, judged: RoundReport | None, signature: str) -> None:
    """`judged` is the round that the verdict is on, if there is one."""
    alike = signature == attempt.failure
    attempt.failure = signature
    if judged is None:
        if not alike:
            attempt.idle_rounds = 0
    elif judged.counted:
        if judged.changed or _cut_by_budget(judged):  # then it is money that is lacking, not ideas
            attempt.idle_rounds = 0
        else:
            attempt.idle_rounds = attempt.idle_rounds + 1 if alike else 1


# Runs whose due time is tried again


def postpone(state: Snapshot, outcome: Outcome, wait: float, now: float, *, costly: bool) -> None:
    """Set when a firing may try again. Rounds that are given back cost money too, so those tries grow rarer."""
    if outcome not in RETRIED and not wait:
        state.setbacks = 0
        state.stuck_since = None
        return
    state.stuck_since = state.stuck_since or now
    if costly and outcome not in ("yielded", "cancelled"):
        state.setbacks += 1
        if (beyond := state.setbacks - FREE_SETBACKS) > 0:
            wait = max(wait, min(5 * MINUTE * 2 ** min(beyond, 20), LONGEST_BACKOFF))
    state.not_before = now + wait if wait else 0


def will_retry(state: Snapshot) -> bool:
    """Whether the last run left its due time to be tried again."""
    return state.last is not None and (state.last.outcome in RETRIED or state.not_before > 0)
