"""What a model call costs, the most that it could, and charging it to the budget."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from loopcron.errors import LoopcronError
from loopcron.events import Spent, Who
from loopcron.loop import Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext

SEARCH_USD = 0.01
_CACHE_WRITE_PREMIUM = 0.25


class TokenUsage(NamedTuple):
    """The tokens of one request."""

    read: int
    """All its input, cached or not."""
    written: int
    searches: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    markup: float = 1.0
    """On the list price."""
    estimated: bool = False


class Prices:
    def __init__(self, role: Role, vendor: str, highest_markup: float = 1.0) -> None:
        """`vendor` is a provider's id in the genai-prices package."""
        self._role = role
        self._vendor = vendor
        self._highest_markup = highest_markup
        self.cost = lru_cache(maxsize=8)(self._cost)
        """Each step asks several times about one request, and the price list is slow."""
        try:
            if not (self.worst(1, 0) and self.worst(0, 1)) and not role.price:
                raise LookupError  # a rate that the list lacks comes out as zero
        except LookupError:
            raise LoopcronError(
                f'The price of the model "{role.model}" is not known, so no cap could be kept. Correct the name, or '
                "add price = { input = 0, output = 0 } beside it, in dollars per million tokens."
            ) from None

    def _cost(self, usage: TokenUsage) -> float:
        fees = usage.searches * SEARCH_USD
        if price := self._role.price:
            # A stated price has no cache rates: reads count in full, and writes at the usual premium.
            read = usage.read + usage.cache_write * _CACHE_WRITE_PREMIUM
            return (read * price.input + usage.written * price.output) / 1_000_000 + fees
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.read,
            output_tokens=usage.written,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=usage.cache_write_1h or None,
        )
        listed = genai_prices.calc_price(counts, self._role.model, provider_id=self._vendor)
        return float(listed.total_price) * usage.markup + fees

    def worst(self, read: int, written: int, searches: int = 0) -> float:
        """If nothing is read from the cache and all is written to it."""
        return self.cost(TokenUsage(read, written, searches, cache_write=read, markup=self._highest_markup))

    def affordable(self, read: int, wanted: int, usd: float) -> int:
        """The most output, up to `wanted`, whose worst case fits in `usd`."""
        full = self.worst(read, wanted)
        if full <= usd or not full:
            return wanted
        fixed = self.worst(read, 0)
        if fixed >= usd or fixed == full:
            return 0
        return max(0, int((usd - fixed) / (full - fixed) * wanted) - 1)


class Meter:
    """One agent's spending. The worst case of its next call is reserved on disk, so a kill charges that."""

    def __init__(self, who: Who, role: Role, context: RoundContext, budget: Budget, prices: Prices) -> None:
        self.who = who
        self.role = role
        self.context = context
        self.budget = budget
        self.prices = prices
        self.reserved = 0.0
        self._reservations: list[Callable[[float], None]] = []

    def room(self) -> float:
        return self.budget.room(self.who)

    def tokens_left(self) -> float:
        return self.budget.tokens_left(self.who)

    def worst_cost(self, usage: TokenUsage) -> float:
        return self.prices.worst(usage.read, usage.written, usage.searches)

    def covers(self, worst: TokenUsage) -> bool:
        more = self.worst_cost(worst) - self.reserved
        return more <= max(self.room(), 0) and worst.read + worst.written <= self.tokens_left()

    def reserve(self, usd: float) -> None:
        """Bring the reservation to `usd` in all."""
        self._reservations.append(self.budget.reserve(usd - self.reserved))
        self.reserved = usd

    def settle(self, usd: float) -> None:
        """Replace the reservation with the true cost."""
        self.reserved = 0.0
        while self._reservations:
            settle = self._reservations.pop()
            settle(0 if self._reservations else usd)

    def record(self, usd: float, usage: TokenUsage) -> None:
        self.budget.count_tokens(usage.read + usage.written)
        total = self.budget.run_usd
        self.context.emit(Spent(self.who, self.role.model, usd, total, usage.read, usage.written, usage.estimated))
