"""Charging the budget for a CLI's calls. loopcron hears of each only afterwards, so the cap is not hard."""

from loopcron.agents.meter import Meter, TokenUsage

_FRAMING = 4_000
"""Tokens that a CLI adds to a request."""
_LEAST_OUTPUT = 2_000
_MOST_OUTPUT = 32_000
_SHARE_OF_A_REPLY = 0.25
"""Of the money that is left when the CLI starts. Its limit on output cannot be changed after that."""


class CliMeter(Meter):
    def open(self, request: str, *, reserve_all: bool) -> None:
        self._reserve_all = reserve_all
        self._tokens = _FRAMING + len(request.encode())
        self._spent = 0.0
        self.replies = 0
        self.allowance = self.room()
        affordable = self.prices.affordable(0, _MOST_OUTPUT, self.allowance * _SHARE_OF_A_REPLY)
        self.most_output = max(affordable, _LEAST_OUTPUT)
        if self.exhausted():
            raise self.budget.shortfall(self.who, tokens=self._out_of_tokens())
        self._reserve_next()

    def exhausted(self) -> bool:
        """Whether the budget would not cover the worst case of another call."""
        return self._out_of_tokens() or self._worst(0) > self._left()

    def tight(self, result: str) -> bool:
        """Whether a reply that is not reported yet could leave too little for the call that carries `result`."""
        return self._worst(0) + self._worst(self.most_output + len(result.encode())) > self._left()

    def add(self, text: str) -> None:
        """It will be part of the next request. No token is shorter than a byte."""
        self._tokens += len(text.encode())

    def charge(self, usage: TokenUsage) -> None:
        self.replies += 1
        self.budget.replies += 1
        self._spend(self.prices.cost(usage), usage)
        self._tokens = usage.read + usage.written
        self._reserve_next()

    def close(self, total: float | None) -> None:
        """`total` is the CLI's own figure, with calls that it made on the side. None: one may have been under way."""
        rest = self.reserved if total is None else total - self._spent
        self._spend(rest if rest > 1e-6 else 0.0, TokenUsage(0, 0, estimated=total is None))

    def _left(self) -> float:
        return max(self.room() + self.reserved, 0)

    def _worst(self, more_input: int) -> float:
        return self.prices.worst(self._tokens + more_input, self.most_output)

    def _out_of_tokens(self) -> bool:
        return self.tokens_left() < self._tokens + _LEAST_OUTPUT

    def _reserve_next(self) -> None:
        room = max(self.room(), 0)
        self.reserve(room if self._reserve_all else min(room, self.prices.worst(self._tokens, _MOST_OUTPUT)))

    def _spend(self, usd: float, usage: TokenUsage) -> None:
        self.settle(usd)
        self._spent += usd
        if usd or usage.read:
            self.record(usd, usage)
