"""The one place through which every model call passes: it scrubs, reserves money, retries and records.

Importing this imports the SDK, which takes longer than all the rest of a run. Do so only when a call is certain.
"""

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from anthropic.types import Message

from loopcron.agents import faults
from loopcron.agents.access import access_for
from loopcron.agents.exchange import Block, Exchange, HungUp, as_block
from loopcron.agents.prices import SEARCH_USD, Prices, input_tokens
from loopcron.errors import Deferred
from loopcron.events import Notice, Spent, Text, Who
from loopcron.loop import Role
from loopcron.runtime.budget import Budget
from loopcron.runtime.context import RoundContext
from loopcron.util.text import dollars
from loopcron.util.times import duration

if TYPE_CHECKING:
    from loopcron.agents.web import Browser, Visited, WebBudget

_USUAL_OUTPUT = {"worker": 16_000, "judge": 8_000}
_MOST_OUTPUT = 64_000
_LEAST_OUTPUT = 500
_FRAMING = 1_000
"""Tokens that the API adds around a request that has tools."""
_MOST_BYTES_A_TOKEN = 6
_SHORTEST_STALL = 60.0
_TRIES = 4
_LONGEST_WAIT = 60.0


class OutOfTime(Exception):
    pass


class ToolCall(NamedTuple):
    id: str
    tool: str
    arguments: Any


class Reply(NamedTuple):
    stop: str
    text: str
    calls: list[ToolCall]


class Conversation:
    """History only grows: the cache depends on that, and so do the signatures of thinking blocks."""

    def __init__(
        self,
        who: Who,
        role: Role,
        context: RoundContext,
        budget: Budget,
        system: str,
        tools: Sequence[Block],
        until: float,
    ) -> None:
        self._who, self._role, self._context, self._budget, self._until = who, role, context, budget, until
        self._access = access_for(role, context.run.environ)
        self._prices = Prices(role)
        self._messages: list[Block] = []
        self._fixed: Block = {"system": system, "tools": list(tools), "cache_control": {"type": "ephemeral"}}
        if role.effort:
            self._fixed["output_config"] = {"effort": role.effort}
        self._output = _USUAL_OUTPUT[who]
        self._tokens = _FRAMING + _size(self._fixed)
        """The most input tokens that the next request can have. No token is shorter than a byte."""
        self._said = _size(self._fixed)
        """The bytes of it that are ours."""
        self._browser: Browser | None = None
        self._unsaid: list[str] = []

    def browse(self, visited: "Visited") -> None:
        """Add the role's web tools, sized to the money that is left. Call this before the first `send`."""
        from loopcron.agents import web

        assert self._role.web
        self._tokens += web.FRAMING
        self._browser = web.Browser(self._role.web, self._who, self._prices, self._budget, self._tokens, self._output)
        self._visited = visited
        self._fixed["tools"] += self._browser.tools
        self._fixed["system"] += self._browser.guide

    @property
    def browsed(self) -> bool:
        return bool(self._browser and self._browser.used)

    def say(self, text: str) -> None:
        if self._browser and self._browser.pending:  # the API refuses text while a call of its own is open
            self._unsaid.append(text)
        else:
            self._add({"type": "text", "text": self._context.redact(text)})

    def answer(self, call: ToolCall, result: str, *, failed: bool) -> None:
        block = {"type": "tool_result", "tool_use_id": call.id, "content": self._context.redact(result)}
        self._add({**block, "is_error": True} if failed else block)

    def allow_longer_replies(self) -> None:
        self._output = min(2 * self._output, _MOST_OUTPUT)

    def nearly_broke(self) -> bool:
        """Whether the next call may be the last that the purse covers."""
        return self._prices.worst(self._tokens, 4 * _LEAST_OUTPUT) * 1.5 > max(self._budget.room(self._who), 0)

    def send(self) -> Reply:
        unsaid, self._unsaid = self._unsaid, []
        for text in unsaid:
            self.say(text)
        for tries in range(1, _TRIES + 1):
            outcome = self._try()
            if isinstance(outcome, Exchange):
                return self._accept(outcome)
            wait = 2.0 ** (tries - 2) if outcome.wait is None else outcome.wait
            if tries == _TRIES or not outcome.soon or wait > min(_LONGEST_WAIT, self._until - time.monotonic()):
                break
            self._context.emit(Notice(f"{outcome.what}. Trying again in {duration(wait)}."))
            self._context.run.stop.wait(wait)
        assert isinstance(outcome, faults.Retryable)
        raise Deferred(f"{outcome.what}.", max(wait, 30))

    def _add(self, block: Block) -> None:
        if not self._messages or self._messages[-1]["role"] != "user":
            self._messages.append({"role": "user", "content": []})
        self._messages[-1]["content"].append(block)
        size = _size(block)
        self._tokens, self._said = self._tokens + size, self._said + size

    def _reservation(self) -> tuple[int, float, "WebBudget | None"]:
        """The next request's `max_tokens` and worst cost. With the web, that is for its first pass."""
        budget, browser = self._budget, self._browser
        tokens, output, fees = self._tokens, self._output, 0.0
        if browser:
            output, advice = browser.plan(tokens, output)
            if advice:
                self.say(advice)
            opening = browser.opening(self._tokens, output)
            tokens, fees = opening.read, opening.searches * SEARCH_USD
        if (output := int(min(output, budget.tokens_left(self._who) - tokens))) < _LEAST_OUTPUT:
            raise budget.shortfall(self._who, tokens=True)
        max_tokens, worst = self._prices.affordable(tokens, output, budget.room(self._who) - fees)
        if max_tokens < _LEAST_OUTPUT or (fees and fees > budget.room(self._who)):
            raise budget.shortfall(self._who)
        return max_tokens, worst + fees, browser.tab(self._tokens, max_tokens) if browser else None

    def _try(self) -> Exchange | faults.Retryable:
        context, budget = self._context, self._budget
        context.run.stop.check()
        if time.monotonic() >= self._until:
            raise OutOfTime
        max_tokens, worst, tab = self._reservation()
        settle = budget.reserve(worst)
        body, stall = {**self._fixed, "messages": self._messages}, _stall(self._role, context.loop.limits.timeout)
        exchange = Exchange(self._access, self._role.model, max_tokens, body, stall, tab)
        try:
            while not context.run.stop.wait(min(0.1, self._until - time.monotonic()), exchange.done):
                self._relay(exchange)
                if time.monotonic() >= self._until:
                    raise OutOfTime
            self._relay(exchange)
        finally:
            exchange.abandoned = True
            most = self._tokens, max_tokens
            if tab:
                tab.close()
                worst, most = tab.usd, (tab.worst.read, tab.worst.passes * max_tokens)
            usage, estimated = exchange.billed()
            if estimated and most != (self._tokens, max_tokens):  # only the first pass was counted
                usage = None
            cost = worst if usage is None else self._prices.cost(usage)
            settle(cost)
            if cost or exchange.message:
                read, written = (input_tokens(usage), usage["output_tokens"]) if usage else most
                budget.count_tokens(read + written)
                context.emit(Spent(self._who, self._role.model, cost, budget.run_usd, read, written, estimated))
        if tab and cost > tab.covered + 1e-9:
            over = f"{dollars(cost)}, more than the {dollars(tab.covered)} reserved for it"
            context.emit(Notice(f"A request cost {over}. A PDF or a search result was larger than was allowed for."))
        if tab and isinstance(exchange.error, HungUp):
            raise budget.shortfall(self._who, tokens=tab.short_of_tokens)
        if exchange.error:
            return faults.classify(exchange.error, self._access, self._role.model)
        return exchange

    def _relay(self, exchange: Exchange) -> None:
        """Pass on whole lines only, so that no secret is split between two events and missed."""
        text = "".join(exchange.pieces)
        end = len(text) if exchange.done.is_set() else text.rfind("\n") + 1
        if end > exchange.relayed:
            self._context.emit(Text(self._who, text[exchange.relayed : end]))
            exchange.relayed = end
        while self._browser and exchange.web_blocks:
            self._browser.report(exchange.web_blocks.pop(0), self._visited)

    def _accept(self, exchange: Exchange) -> Reply:
        message = exchange.message
        assert message and exchange.opening
        stop = str(message.stop_reason)
        calls = [ToolCall(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        self._budget.replies += 1
        if stop != "tool_use" and (calls or stop in ("max_tokens", "schema_enforcement_failed")):
            calls = []  # a cut call looks whole, with arguments missing, so the reply is dropped
        elif blocks := [as_block(block) for block in message.content if block.type != "text" or block.text.strip()]:
            self._messages.append({"role": "assistant", "content": blocks})
            counted = input_tokens(message.usage.to_dict())
            # A count too low to be true is no bound on the next one, which may be true.
            read = counted if counted * _MOST_BYTES_A_TOKEN >= self._said else self._tokens
            if self._browser:
                read, blocks = self._browser.keep(blocks, read, input_tokens(exchange.opening))
            self._tokens = read + max(message.usage.output_tokens, _size(blocks)) + 100
        return Reply(stop, _words(message), calls)


def _stall(role: Role, timeout: float) -> float:
    """How long a silence means a dead line. The API sends pings, but a local model may take the whole round."""
    return timeout + 1 if role.base_url else max(timeout / 3, _SHORTEST_STALL)


def _words(message: Message) -> str:
    """A citation splits a sentence into blocks, and its address is not in the text."""
    cited = any(block.type == "text" and block.citations for block in message.content)
    parts = []
    for block in message.content:
        if block.type == "text":
            urls = dict.fromkeys(url for each in block.citations or () if (url := getattr(each, "url", None)))
            parts.append(block.text + (f" ({', '.join(urls)})" if urls else "") + "\n" * (not cited))
        elif parts and not parts[-1].endswith("\n"):
            parts.append("\n")
    return "".join(parts).strip()


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
