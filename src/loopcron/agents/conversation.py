"""The one place through which the built-in agent's calls pass: it redacts, reserves money, retries and records."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from loopcron.agents import CONTEXT_FULL, REFUSED, AgentStopped, out_of_steps, out_of_time, prompts
from loopcron.agents.meter import SEARCH_USD, Meter, TokenUsage
from loopcron.agents.providers import Provider, Reply, Retryable, ToolCall, WebCall
from loopcron.agents.tools.toolbox import ToolResult
from loopcron.errors import Deferred
from loopcron.events import Notice, Text
from loopcron.loop import Role
from loopcron.outcomes import Cutoff
from loopcron.util.log import debug
from loopcron.util.text import dollars
from loopcron.util.times import duration

_USUAL_OUTPUT = {"worker": 16_000, "judge": 8_000}
_MOST_OUTPUT = 64_000
_LEAST_OUTPUT = 500
_SHORTEST_STALL = 60.0
_TRIES = 4
_LONGEST_WAIT = 60.0
_MOST_BAD_REPLIES = 3
_CUTOFFS = {"context_full": CONTEXT_FULL, "refused": REFUSED}


class Conversation:
    def __init__(self, provider: Provider, meter: Meter, until: float, on_web: Callable[[WebCall], None]) -> None:
        self._provider = provider
        self._meter = meter
        self._context = meter.context
        self._limits = meter.context.loop.limits
        self._until = until
        self._on_web = on_web
        self._output = _USUAL_OUTPUT[meter.who]

    def say(self, text: str) -> None:
        self._provider.add(self._context.redact(text))

    def answer(self, call: ToolCall, result: ToolResult) -> None:
        self._provider.add((call, result._replace(text=self._context.redact(result.text))))

    def replies(self, wrap_up: str) -> Iterator[Reply]:
        """Each whole reply, for as long as the limits allow. `wrap_up` is said once, when one of them is near."""
        bad_replies = 0
        warned = False
        for step in range(1, self._limits.steps + 1):
            if step > 1 and not warned and (short := self._running_short(step)):
                warned = True
                self.say(wrap_up.format(short))
            reply = self._send()
            if reply.stop in _CUTOFFS:
                raise AgentStopped(_CUTOFFS[reply.stop])
            if reply.stop == "done":
                bad_replies = 0
                yield reply
            elif reply.stop != "paused":
                bad_replies += 1
                if bad_replies == _MOST_BAD_REPLIES:
                    raise AgentStopped(Cutoff(f"its replies kept ending with {reply.reason}"))
                if reply.stop == "too_long":
                    self._output = min(2 * self._output, _MOST_OUTPUT)
                self.say(prompts.REPLY_WAS_CUT if reply.stop == "too_long" else prompts.REPLY_WAS_MALFORMED)
        raise AgentStopped(out_of_steps(self._limits))

    def _running_short(self, step: int) -> str | None:
        if step == self._limits.steps:
            return "steps"
        if self._until - time.monotonic() < min(self._limits.timeout / 10, 30):
            return "time"
        short_call = self._meter.prices.worst(self._provider.tokens, 4 * _LEAST_OUTPUT)
        return "money" if short_call * 1.5 > max(self._meter.room(), 0) else None

    def _send(self, tries: int = 1) -> Reply:
        try:
            return self._try()
        except Retryable as fault:
            wait = 2.0 ** (tries - 2) if fault.wait is None else fault.wait
            debug("try %d failed: %s", tries, fault)
            if tries == _TRIES or not fault.soon or wait > min(_LONGEST_WAIT, self._until - time.monotonic()):
                raise Deferred(f"{fault}.", max(wait, 30)) from None
            self._context.emit(Notice(f"{fault}. Trying again in {duration(wait)}."))
        self._context.run.stop.wait(wait)
        return self._send(tries + 1)

    def _plan(self) -> TokenUsage:
        """The next request, with its reply shortened until its worst case fits the budget."""
        meter = self._meter
        plan = self._provider.plan(self._output, meter.covers)
        output = int(min(plan.written, meter.tokens_left() - plan.read))
        if output < _LEAST_OUTPUT:
            raise meter.budget.shortfall(meter.who, tokens=True)
        room = meter.room() - plan.searches * SEARCH_USD
        output = meter.prices.affordable(plan.read, output, room)
        if output < _LEAST_OUTPUT or (plan.searches and room < 0):
            raise meter.budget.shortfall(meter.who)
        return plan._replace(written=output)

    def _try(self) -> Reply:
        meter = self._meter
        stop = self._context.run.stop
        stop.check()
        self._require_time()
        exchange = _Exchange(self._provider, meter, self._plan())
        try:
            while not stop.wait(min(0.1, self._until - time.monotonic()), exchange.done):
                self._relay(exchange)
                self._require_time()
            self._relay(exchange)
        finally:
            cost = exchange.close()
        if meter.role.web and cost > exchange.covered + 1e-9:
            over = f"{dollars(cost)}, more than the {dollars(exchange.covered)} reserved for it"
            why = "A PDF or a search result was larger than was allowed for"
            self._context.emit(Notice(f"A request cost {over}. {why}."))
        if isinstance(exchange.outcome, Exception):
            raise exchange.outcome
        assert exchange.outcome
        meter.budget.replies += 1
        return exchange.outcome

    def _require_time(self) -> None:
        if time.monotonic() >= self._until:
            raise AgentStopped(out_of_time(self._limits))

    def _relay(self, exchange: "_Exchange") -> None:
        """Pass on whole lines only, so that no secret is split between two events and missed."""
        done = exchange.done.is_set()
        text = "".join(exchange.pieces)
        end = len(text) if done else text.rfind("\n") + 1
        if end > exchange.relayed:
            self._context.emit(Text(self._meter.who, text[exchange.relayed : end]))
            exchange.relayed = end
        while exchange.web_calls:
            self._on_web(exchange.web_calls.pop(0))


class _Exchange:
    """One request and its reservation. It has its own thread, so a silent server cannot delay a timeout or a stop."""

    def __init__(self, provider: Provider, meter: Meter, plan: TokenUsage) -> None:
        self.pieces: list[str] = []
        self.relayed = 0
        self.web_calls: list[WebCall] = []
        self.outcome: Reply | Exception | None = None
        self.done = threading.Event()
        self.covered = meter.worst_cost(plan)
        """How much of the reservation is within the cap. Only a web result that is too large makes it less than all."""
        self._meter = meter
        self._worst = plan
        self._plain = TokenUsage(provider.tokens, plan.written)
        """The worst case if no web call adds to it."""
        self._usage: TokenUsage | None = None
        self._closed = False
        self._lock = threading.Lock()
        meter.reserve(self.covered)
        debug("calling %s for the %s, with $%.4f reserved", meter.role.model, meter.who, self.covered)
        threading.Thread(target=self._receive, args=(provider,), daemon=True).start()

    def close(self) -> float:
        """Abandon it if it is still under way, and charge its cost."""
        meter = self._meter
        with self._lock:
            self._closed = True
        usage = self._usage
        if usage is None or (usage.estimated and self._worst != self._plain):  # an estimate counts one pass only
            usage = self._worst._replace(estimated=True)
            cost = meter.reserved
        else:
            cost = meter.prices.cost(usage)
        meter.settle(cost)
        if cost or isinstance(self.outcome, Reply):
            meter.record(cost, usage)
        return cost

    def _receive(self, provider: Provider) -> None:
        stall = _stall(self._meter.role, self._meter.context.loop.limits.timeout)
        try:
            with contextlib.closing(provider.stream(self._worst.written, stall, self._extend)) as stream:
                for item in stream:
                    if self._closed:
                        return
                    if isinstance(item, str):
                        self.pieces.append(item)
                    elif isinstance(item, WebCall):
                        self.web_calls.append(item)
                    elif isinstance(item, TokenUsage):
                        self._usage = item
                    else:
                        self.outcome = item
        except Exception as error:
            self.outcome = error
        finally:
            self.done.set()

    def _extend(self, worst: TokenUsage, too_late: bool) -> None:
        meter = self._meter
        with self._lock:
            fits = meter.covers(worst)
            if self._closed or not (fits or too_late):
                raise meter.budget.shortfall(meter.who, tokens=worst.read + worst.written > meter.tokens_left())
            meter.reserve(meter.worst_cost(worst))
            self._worst = worst
            if fits:
                self.covered = meter.reserved


def _stall(role: Role, timeout: float) -> float:
    """How long a silence means a dead connection. An API sends pings, but a local model may take the whole round."""
    return timeout + 1 if role.base_url else max(timeout / 3, _SHORTEST_STALL)
