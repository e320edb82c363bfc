"""The caps on dollars, tokens and time. Money is reserved on disk before a call, so a crash can only over-count."""

import math
import time
from collections.abc import Callable

from loopcron.events import Who
from loopcron.loop import Limits
from loopcron.state.snapshot import Snapshot
from loopcron.util.text import dollars

JUDGES_SHARE = 0.1


def _plus(usd: float, more: float) -> float:
    """In whole billionths, so that a reservation that is taken back leaves no trace, not even a minus sign."""
    return round(usd + more, 9) + 0.0


class Budget:
    def __init__(self, state: Snapshot, limits: Limits, save: Callable[[], None], clock: Callable[[], float]) -> None:
        self._state, self._save, self._clock = state, save, clock
        self.limits = limits
        self.run_usd = 0.0
        self.unmetered = False
        """An agent ran whose cost is unknown."""
        self._counted_to = time.monotonic()
        self.replies = 0
        """Whole replies that it has paid for."""
        self.kept_for_judge = 0.0
        self.opening = True
        """No round has started in this run. The opening gate runs even when the allowance is used up."""

    def room(self, who: Who) -> float:
        """The dollars that the next call may cost."""
        return min(self._left_of_allowance(who), self._left_today(who))

    def tokens_left(self, who: Who) -> float:
        """As with dollars, the last tenth is kept for judges, and the opening gate always runs."""
        most = self.limits.tokens
        if most is None:
            return math.inf
        used = self._state.attempt.tokens
        if who == "judge":
            return most if self.opening else most - used
        return (most * (1 - JUDGES_SHARE) if self.kept_for_judge else most) - used

    def seconds_left(self) -> float:
        return (self.limits.time or math.inf) - self._state.attempt.seconds

    def count_tokens(self, tokens: int) -> None:
        if self._counts:
            self._state.attempt.tokens += tokens

    def count_time(self) -> None:
        attempt, since, self._counted_to = self._state.attempt, self._counted_to, time.monotonic()
        if self._counts:
            attempt.seconds = round(attempt.seconds + self._counted_to - since, 3)
        attempt.clocked = time.time()

    def keep_for_judges(self, usd: float) -> None:
        """At least a twentieth of the allowance and at most half, unless judging is free."""
        self.kept_for_judge = usd and min(max(usd, self.limits.usd / 20), self.limits.usd / 2)

    def note_unmetered(self) -> None:
        self.unmetered = self._state.attempt.unmetered = True

    @property
    def _counts(self) -> bool:
        """Judging an attempt that is over is no part of it."""
        return self._state.attempt.ended is None or not self.opening

    def shortfall(self, who: Who, *, tokens: bool = False) -> str:
        """Which cap is in the way, and what to do about it."""
        limits = self.limits
        if tokens:
            return (
                f"{self._state.attempt.tokens:,} of the attempt's {limits.tokens:,} tokens are used, and the rest "
                f"would not cover the {who}'s next call. Raise limits.tokens, or use `loopcron run --fresh`."
            )
        if self._left_today(who) <= self._left_of_allowance(who):
            spent = dollars(self._state.usd_today(self._clock()))
            return (
                f"{spent} of the {dollars(limits.usd_per_day)} for any 24 hours is spent, and the rest would not "
                f"cover the {who}'s next call. Wait, or raise limits.usd_per_day."
            )
        if not self._used(who):
            return f"The {dollars(limits.usd)} allowance would not cover the {who}'s first call. Raise limits.usd."
        return (
            f"{dollars(self._used(who))} of the {dollars(limits.usd)} allowance is spent, and the rest would not cover "
            f"the {who}'s next call. Raise limits.usd, or start a new attempt with `loopcron run --fresh`."
        )

    def reserve(self, usd: float) -> Callable[[float], None]:
        """Charge `usd` now. Call the result with the true cost; if that is less, it can wait for the next save."""
        state, attempt = self._state, self._state.attempt
        bucket = state.charge(0, self._clock())
        counts = self._counts
        usd = _plus(usd, 0)

        def add(amount: float) -> None:
            bucket.usd, state.usd_total = _plus(bucket.usd, amount), _plus(state.usd_total, amount)
            self.run_usd = _plus(self.run_usd, amount)
            if counts:
                attempt.usd = _plus(attempt.usd, amount)

        def settle(cost: float) -> None:
            add(math.ceil(round(cost * 1e9, 3)) / 1e9 - usd)
            if cost > usd:
                self._save()

        add(usd)
        try:
            if usd:
                self._save()
        except Exception:
            add(-usd)
            raise
        return settle

    def _used(self, who: Who) -> float:
        return self.run_usd if self.opening and who == "judge" else max(self.run_usd, self._state.attempt.usd)

    def _left_of_allowance(self, who: Who) -> float:
        kept = 0 if who == "judge" else self.kept_for_judge
        return self.limits.usd - self._used(who) - kept

    def _left_today(self, who: Who) -> float:
        most = self.limits.usd_per_day
        kept = 0 if who == "judge" else max(self.kept_for_judge, most * JUDGES_SHARE)
        return most - self._state.usd_today(self._clock()) - kept
