"""The caps on dollars, tokens and time. Money is reserved on disk before a call, so a crash can only over-count."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from loopcron.errors import OutOfBudget
from loopcron.events import Who
from loopcron.loop import Limits
from loopcron.state.snapshot import Snapshot
from loopcron.util import log
from loopcron.util.text import dollars

JUDGES_SHARE = 0.1


def _plus(usd: float, more: float) -> float:
    """In whole billionths, so that a reservation that is taken back leaves no trace, not even a minus sign."""
    return round(usd + more, 9) + 0.0


class Ledger(Protocol):
    """One cap on dollars. A call is made only if every ledger has room for it."""

    def left(self, who: Who) -> float: ...

    def open(self) -> Callable[[float], None]:
        """For one call. The result adds to its cost, or with a negative amount takes from it."""

    def shortfall(self, who: Who) -> OutOfBudget: ...


class Budget:
    def __init__(self, state: Snapshot, limits: Limits, save: Callable[[], None], clock: Callable[[], float]) -> None:
        self.state = state
        self.limits = limits
        self._save = save
        self._ledgers: list[Ledger] = [_DailyCap(self, clock), _Allowance(self)]
        self._counted_to = time.monotonic()
        self.run_usd = 0.0
        self.unmetered = False
        """An agent ran whose cost is unknown."""
        self.replies = 0
        """Whole replies that it has paid for."""
        self.kept_for_judge = 0.0
        self.at_opening_gate = True
        """No round has started in this run. The opening gate runs even when the allowance is used up."""

    @property
    def in_attempt(self) -> bool:
        """Judging an attempt that is over is no part of it."""
        return self.state.attempt.ended is None or not self.at_opening_gate

    def room(self, who: Who) -> float:
        """The dollars that the next call may cost."""
        return min(ledger.left(who) for ledger in self._ledgers)

    def tokens_left(self, who: Who) -> float:
        """As with dollars, the last tenth is kept for judges, and the opening gate always runs."""
        most = self.limits.tokens
        if most is None:
            return math.inf
        used = self.state.attempt.tokens
        if who == "judge":
            return most if self.at_opening_gate else most - used
        return (most * (1 - JUDGES_SHARE) if self.kept_for_judge else most) - used

    def seconds_left(self) -> float:
        return (self.limits.time or math.inf) - self.state.attempt.seconds

    def count_tokens(self, tokens: int) -> None:
        if self.in_attempt:
            self.state.attempt.tokens += tokens

    def count_time(self) -> None:
        attempt, now = self.state.attempt, time.monotonic()
        if self.in_attempt:
            attempt.seconds = round(attempt.seconds + now - self._counted_to, 3)
        self._counted_to = now
        attempt.clocked = time.time()

    def keep_for_judges(self, usd: float) -> None:
        """At least a twentieth of the allowance and at most half, unless judging is free."""
        self.kept_for_judge = usd and min(max(usd, self.limits.usd / 20), self.limits.usd / 2)

    def note_unmetered(self) -> None:
        self.unmetered = True
        self.state.attempt.unmetered = True

    def shortfall(self, who: Who, *, tokens: bool = False) -> OutOfBudget:
        """Which cap is in the way, and what to do about it."""
        if not tokens:
            return min(self._ledgers, key=lambda ledger: ledger.left(who)).shortfall(who)
        used = f"{self.state.attempt.tokens:,} of the attempt's {self.limits.tokens:,} tokens are used"
        return OutOfBudget(_too_little(used, who), "Raise limits.tokens, or use `loopcron run --fresh`.", "tokens")

    def reserve(self, usd: float) -> Callable[[float], None]:
        """Charge `usd` now. Call the result with the true cost; if that is less, it can wait for the next save."""
        charges = [ledger.open() for ledger in self._ledgers]
        usd = _plus(usd, 0)

        def add(amount: float) -> None:
            self.run_usd = _plus(self.run_usd, amount)
            for charge in charges:
                charge(amount)

        def settle(cost: float) -> None:
            add(math.ceil(round(cost * 1e9, 3)) / 1e9 - usd)
            if cost > usd:
                self._save()

        log.debug("reserving $%s", usd)
        add(usd)
        try:
            if usd:
                self._save()
        except Exception:
            add(-usd)
            raise
        return settle


class _Allowance:
    """limits.usd: for one attempt, and for any one run."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def _used(self, who: Who) -> float:
        budget = self._budget
        if budget.at_opening_gate and who == "judge":
            return budget.run_usd
        return max(budget.run_usd, budget.state.attempt.usd)

    def left(self, who: Who) -> float:
        kept = 0 if who == "judge" else self._budget.kept_for_judge
        return self._budget.limits.usd - self._used(who) - kept

    def open(self) -> Callable[[float], None]:
        attempt, counts = self._budget.state.attempt, self._budget.in_attempt

        def add(amount: float) -> None:
            if counts:
                attempt.usd = _plus(attempt.usd, amount)

        return add

    def shortfall(self, who: Who) -> OutOfBudget:
        allowance = f"{dollars(self._budget.limits.usd)} allowance"
        if not self._used(who):
            return OutOfBudget(f"The {allowance} would not cover the {who}'s first call.", "Raise limits.usd.", "usd")
        advice = "Raise limits.usd, or start a new attempt with `loopcron run --fresh`."
        return OutOfBudget(_too_little(f"{dollars(self._used(who))} of the {allowance} is spent", who), advice, "usd")


class _DailyCap:
    """limits.usd_per_day: for any 24 hours."""

    def __init__(self, budget: Budget, clock: Callable[[], float]) -> None:
        self._budget = budget
        self._clock = clock

    def left(self, who: Who) -> float:
        most = self._budget.limits.usd_per_day
        kept = 0 if who == "judge" else max(self._budget.kept_for_judge, most * JUDGES_SHARE)
        return most - self._budget.state.usd_today(self._clock()) - kept

    def open(self) -> Callable[[float], None]:
        state = self._budget.state
        bucket = state.charge(0, self._clock())

        def add(amount: float) -> None:
            bucket.usd = _plus(bucket.usd, amount)
            state.usd_total = _plus(state.usd_total, amount)

        return add

    def shortfall(self, who: Who) -> OutOfBudget:
        spent = dollars(self._budget.state.usd_today(self._clock()))
        used = f"{spent} of the {dollars(self._budget.limits.usd_per_day)} for any 24 hours is spent"
        return OutOfBudget(_too_little(used, who), "Wait, or raise limits.usd_per_day.", "usd_per_day")


def _too_little(used: str, who: Who) -> str:
    return f"{used}, and the rest would not cover the {who}'s next call."
