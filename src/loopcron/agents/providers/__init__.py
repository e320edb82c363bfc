"""The APIs that the built-in agent can call, and the neutral terms in which a `Conversation` talks to them."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from loopcron.agents.access import Access
from loopcron.agents.meter import Prices, TokenUsage
from loopcron.agents.tools.toolbox import ToolResult
from loopcron.loop import Role

Json = dict[str, Any]
StopKind = Literal["done", "paused", "too_long", "malformed", "refused", "context_full"]


class ToolCall(NamedTuple):
    id: str
    tool: str
    arguments: object


Turn = str | tuple[ToolCall, ToolResult]
"""What loopcron says to a model, or its answer to a tool call."""


class Reply(NamedTuple):
    stop: StopKind
    reason: str
    """The API's own word for why it stopped."""
    text: str
    calls: list[ToolCall]


class WebCall(NamedTuple):
    """A tool that the API runs itself. It is streamed first without its result, and again with it."""

    tool: str
    arguments: object
    result: ToolResult | None = None


StreamItem = str | WebCall | TokenUsage | Reply
"""A `TokenUsage` is what to charge if the stream ends there. Until the first, that is the whole reservation."""
Extend = Callable[[TokenUsage, bool], None]
"""Reserves a larger worst case for the request under way. Raises OutOfBudget, unless told it is too late to stop."""


class Retryable(Exception):
    """A fault that may be gone at the next try. `soon` is false if the server asks not to be tried again now."""

    def __init__(self, what: str, wait: float | None = None, *, soon: bool = True) -> None:
        super().__init__(what)
        self.wait = wait
        self.soon = soon


class Provider(Protocol):
    """An instance holds one conversation in its API's format. Only making an instance may import an SDK."""

    keys: ClassVar[tuple[str, ...]]
    """The variables that may hold its key."""
    tokens: int
    """The most input tokens that the next request can have."""

    @staticmethod
    def access(role: Role, environ: Mapping[str, str]) -> Access: ...

    @staticmethod
    def prices(role: Role) -> Prices: ...

    def __init__(self, role: Role, access: Access, system: str, tools: Sequence[Json]) -> None: ...

    def add(self, turn: Turn) -> None: ...

    def plan(self, output: int, covers: Callable[[TokenUsage], bool]) -> TokenUsage:
        """What to reserve for the next request, with a reply of at most `output` tokens."""

    def stream(self, max_tokens: int, stall: float, extend: Extend) -> Generator[StreamItem]:
        """Send the request, and add the reply to the history. Raises Retryable, AgentStopped or LoopcronError.

        Yield at every event, if only "", so that the request can be abandoned.
        """
