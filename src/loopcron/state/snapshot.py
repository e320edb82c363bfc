"""The snapshot: the only authority on a loop's progress and spend. Only the lock's owner writes it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loopcron.entry import Entry
from loopcron.outcomes import Cutoff, Explanation, Outcome
from loopcron.state import files
from loopcron.state.home import StateDir
from loopcron.util.times import DAY, MINUTE

FILE = "state.json"
_BUCKET = 10 * MINUTE


@dataclass(repr=False, eq=False)
class Attempt:
    """One try at making the goal hold: the cursor, and how much of the allowance is used."""

    definition_hash: str = ""
    """Of the goal, prompts and checks that the attempt is for."""
    date: str = ""
    stage: int = 0
    phase: Literal["gate", "work"] = "gate"
    rounds: int = 0
    stage_began: int = 0
    """How many of the rounds earlier stages used."""
    first_run: str | None = None
    """The run that began the work since the goal was last met. A person who is asked is shown all of that."""
    usd: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    clocked: float = 0.0
    """When `seconds` was last brought up to date."""
    unmetered: bool = False
    """A command agent ran, so `usd` is not the whole cost."""
    due: float = 0.0
    """The due time of the firing that started the last round, or 0 if a run by hand did."""
    cuts: int = 0
    """Rounds that were cut short from outside, at a cost that no dollar cap bounds or by a crash."""
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    """A hash of how the last round failed."""
    idle_rounds: int = 0
    """Rounds in a row that changed nothing and failed in that way."""
    ended: Outcome | None = None
    ended_for: float = 0.0
    """The due time of the run that last ended it unmet."""


class RoundReport(NamedTuple):
    """What the judge is told of the last round."""

    date: str
    note: str
    cut: Cutoff | None
    changes: list[str]
    changed: int
    pending: bool = True
    """No verdict has been given on it yet."""
    counted: bool = True
    """It used up one of the allowance's rounds."""
    reviews: list[str] | None = None
    """None until the reviewers have had their turn."""
    gave_up: str = ""
    """The worker's reason, if it did."""


class PastObjection(NamedTuple):
    """Why a judge did not pass the work."""

    judge: str
    after_round: int
    """The snapshot's `rounds_total` at the time."""
    reason: str


class Question(NamedTuple):
    """What a person was asked, and about which work."""

    by: Literal["gate", "worker", "change", "dispute"]
    """change: may this change to tests or settings stand? dispute: the same, but the run does not wait for it."""
    text: str
    subject: str
    """A hash of the loop's definition, the stage and the round."""
    workspace: str
    without: list[str]
    files: str
    """A fingerprint of the workspace, apart from the paths in `without`."""
    evidence: str
    asked: float
    due: float
    approved: bool | None = None
    note: str = ""
    heard: bool = False
    """A gate has acted on the answer."""
    about: list[str] | None = None
    """The files of a change or a dispute."""


class VerdictRecord(NamedTuple):
    """A verdict as `status` shows it."""

    at: float
    round: int
    ok: bool
    impossible: bool
    reason: str
    by: str
    replayed: bool


class LastRun(NamedTuple):
    started: float
    ended: float
    outcome: Outcome
    why: Explanation
    rounds: int
    usd: float | None


class EntryEnd(NamedTuple):
    text: str
    """Completes the sentence "The entry ...", as in "used its 3 runs"."""
    settled: bool = False
    unmet: bool = False


@dataclass(repr=False, eq=False)
class Progress:
    """How far an entry has come."""

    entry: float = 0.0
    """When the entry was created. Progress of an earlier entry does not count for a later one."""
    handled: float = 0.0
    """Due times up to this one are done with."""
    before_jump: float = 0.0
    """What `handled` was before the clock last jumped, in case it jumps back."""
    upcoming: list[float] = field(default_factory=list)
    """The due times that follow `handled`, kept because working them out costs more than the rest of a firing."""
    runs: int = 0
    quiet_from: float = 0.0
    quiet_until: float = 0.0
    """Between these two a firing has nothing to do."""
    waiting_since: float | None = None
    waited: float = 0.0
    """Seconds spent waiting for a person, which do not count towards expiry."""
    answered_for: float | None = None
    """A due time whose run waited for a person, who has answered. It goes on at the next wake, however late."""
    lapsed: float | None = None
    """When the clock first showed the expiry as long past."""
    ending: EntryEnd | None = None
    """Why the entry is over. It may stay a few more wakes, to send its last messages."""

    def note_waiting(self, waiting: bool, now: float) -> None:
        """Stop the expiry's clock while a person is waited for, or start it again."""
        if self.waiting_since is not None:
            self.waited += max(now - self.waiting_since, 0)
        self.waiting_since = now if waiting else None


@dataclass(repr=False, eq=False)
class Charge:
    """What was spent within ten minutes."""

    at: float
    moved: float
    """`at`, or where that lies on a clock that has since been set back."""
    usd: float = 0.0


@dataclass(repr=False, eq=False)
class Snapshot:
    attempt: Attempt = field(default_factory=Attempt)
    progress: Progress = field(default_factory=Progress)
    report: RoundReport | None = None
    question: Question | None = None
    date: str = ""
    """The date for which the stages before the cursor have passed."""
    rounds_total: int = 0
    accepted_at: int = 0
    """What `rounds_total` was when the goal last held. Later rounds are the work since the baseline."""
    objections: list[PastObjection] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """In the work since the baseline, as the last gate described them."""
    verdicts: list[VerdictRecord] = field(default_factory=list)
    last: LastRun | None = None
    unmet: int = 0
    """Attempts in a row that ended unmet."""
    died: int = 0
    """Runs in a row that began to cost something and never reached an outcome."""
    setbacks: int = 0
    """Runs in a row that cost something and then ended deferred or blocked."""
    stuck_since: float | None = None
    """Since then every run was killed, or ended with its due time still due."""
    worked_for: float = 0.0
    """The due time for which a round was last used."""
    impossible_on: str | None = None
    not_before: float = 0.0
    model_looked: float | None = None
    made: list[str] = field(default_factory=list)
    """Scripts that checks name but that did not exist at first: they are the work, so they are not protected."""
    spend: list[Charge] = field(default_factory=list)
    usd_total: float = 0.0

    @property
    def has_new_work(self) -> bool:
        return self.rounds_total > self.accepted_at

    def removed_itself(self, since: float, entry: Entry | None) -> bool:
        """Whether the owner that began at `since` ended `entry`. Being killed by the scheduler then is no crash."""
        return bool(self.progress.ending and entry and entry.ended_at and since <= entry.ended_at)

    def progress_of(self, entry: Entry) -> Progress:
        return self.progress if self.progress.entry == entry.created else Progress(entry.created, handled=entry.created)

    def usd_today(self, now: float) -> float:
        """Spend in the 24 hours up to `now`, whether a clock that was set back is right now or was right before."""
        return sum(c.usd for c, moved in self._moved(now) if moved > now - DAY or now - DAY < c.at <= now)

    def charge(self, usd: float, now: float) -> Charge:
        """Returns the bucket, to be corrected once the true cost is known."""
        if not self.spend or self.spend[-1].at // _BUCKET != now // _BUCKET:
            # Old buckets go by count, never by age, so that a clock set forward and back again forgets nothing.
            self.spend = [*self.spend[-(DAY // _BUCKET + 1) :], Charge(now, now)]
        bucket = self.spend[-1]
        bucket.at = bucket.moved = max(now, bucket.at)
        bucket.usd += usd
        self.usd_total += usd
        return bucket

    def meet_clock(self, now: float) -> None:
        """Let nothing wait for a time that only a clock since set back had reached."""
        for charge, moved in self._moved(now):
            charge.moved = moved
        self.spend = [charge for charge in self.spend if charge.at <= now or charge.moved > now - DAY]
        if self.last and self.last.ended > now + MINUTE:
            self.not_before = 0

    def _moved(self, now: float) -> list[tuple[Charge, float]]:
        """Charges in the future keep their distances, and the newest counts as made just now."""
        ahead = max((charge.moved for charge in self.spend), default=now) - now
        return [(charge, charge.moved - ahead * (charge.moved > now)) for charge in self.spend]


def load(folder: StateDir) -> Snapshot:
    fix = "`loopcron run --fresh` sets it aside and starts a new attempt."
    return files.load(folder / FILE, Snapshot, fix) or Snapshot()


def save(folder: StateDir, snapshot: Snapshot) -> None:
    files.save(folder / FILE, snapshot)
    folder.commit()
