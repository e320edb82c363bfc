"""Charging the purse for calls that a CLI makes. loopcron hears of each only afterwards, so the cap is not hard."""

from loopcron.agents.clis.cli import Json
from loopcron.agents.prices import Prices, input_tokens
from loopcron.events import Spent, Who
from loopcron.loop import Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext

_FRAMING = 4_000
"""Tokens that a CLI adds to a request."""
_LEAST_OUTPUT, _MOST_OUTPUT = 2_000, 32_000
_SHARE_OF_A_REPLY = 0.25
"""Of the money that is left when the CLI starts. Its limit on output cannot be changed after that."""


class Meter:
    """Until it is closed, the next call's worst case stands reserved on disk, so a kill charges that."""

    def __init__(self, who: Who, role: Role, context: RoundContext, budget: Budget, prices: Prices, size: int) -> None:
        self._who, self._role, self._context, self._budget, self._prices = who, role, context, budget, prices
        self._tokens, self._held, self._usd = _FRAMING + size, 0.0, 0.0
        self.replies = 0
        self.room = budget.room(who)
        self.most_output = max(prices.affordable(0, _MOST_OUTPUT, self.room * _SHARE_OF_A_REPLY)[0], _LEAST_OUTPUT)
        if self.broke():
            raise budget.shortfall(who, tokens=self._out_of_tokens())
        self._hold()

    def broke(self) -> bool:
        """Whether the purse would not cover the worst case of another call."""
        return self._out_of_tokens() or self._worst(0) > self._left

    def tight(self, result: str) -> bool:
        """Whether a reply that is not reported yet could leave too little for the call that carries `result`."""
        return self._worst(0) + self._worst(self.most_output + len(result.encode())) > self._left

    def add(self, text: str) -> None:
        """It will be part of the next request. No token is shorter than a byte."""
        self._tokens += len(text.encode())

    def charge(self, usage: Json) -> None:
        read, written = input_tokens(usage), usage["output_tokens"]
        self.replies += 1
        self._budget.replies += 1
        self._spend(self._prices.cost(usage), read, written, estimated=False)
        self._tokens = read + written
        self._hold()

    def close(self, total: float | None) -> None:
        """`total` is the CLI's own figure, with calls that it made on the side. None: one may have been under way."""
        rest = self._held if total is None else total - self._usd
        self._spend(rest if rest > 1e-6 else 0.0, 0, 0, estimated=total is None)

    @property
    def _left(self) -> float:
        return max(self._budget.room(self._who) + self._held, 0)

    def _worst(self, more_input: int) -> float:
        return self._prices.worst(self._tokens + more_input, self.most_output)

    def _out_of_tokens(self) -> bool:
        return self._budget.tokens_left(self._who) < self._tokens + _LEAST_OUTPUT

    def _hold(self) -> None:
        room = max(self._budget.room(self._who), 0)
        unseen = self._role.web and self._role.agent == "claude"  # its searches are in its closing total alone
        self._held = room if unseen else min(room, self._prices.worst(self._tokens, _MOST_OUTPUT))
        self._settle = self._budget.reserve(self._held)

    def _spend(self, usd: float, read: int, written: int, *, estimated: bool) -> None:
        settle, self._settle, self._held = self._settle, lambda cost: None, 0.0
        settle(usd)
        self._usd += usd
        if usd or read:
            self._budget.count_tokens(read + written)
            self._context.emit(Spent(self._who, self._role.model, usd, self._budget.run_usd, read, written, estimated))
