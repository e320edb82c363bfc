"""A run on a thread of its own, to be watched from threads or from asyncio."""

import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any

from loopcron.diagnostics import explain
from loopcron.events import Emit, Event, Exit, HandedOff
from loopcron.outcomes import Explanation
from loopcron.util.stop import Stop

Begin = Callable[[Stop, Emit, Callable[[], None]], Exit]
"""Does the run, and calls its last argument once it owns the loop."""


class Run:
    """Iterate it, with `for` or `async for`, to get every event from the first. The last is an `Exit`.

    Iterating never raises, and leaving the iteration does not end the run: `cancel` does.
    """

    def __init__(self, begin: Begin, deadline: float | None) -> None:
        self._stop = Stop(deadline)
        self._changed = threading.Condition()
        self._events: list[Event] = []
        self._wakers: set[Callable[[], object]] = set()
        self._owned = False
        self._start_error: Exception | None = None
        self.exit: Exit | None = None
        """None until the run is over and has let go of its loop."""
        threading.Thread(target=self._run, args=(begin,), name="loopcron run").start()
        with self._changed:
            self._changed.wait_for(lambda: self._owned or self.exit)
        if self._start_error:
            raise self._start_error

    def cancel(self) -> None:
        """Stop the run cleanly, as soon as it can. The next run resumes."""
        self._stop.cancel("Cancelled", by_person=True)

    def wait(self, timeout: float | None = None) -> Exit:
        """Raises TimeoutError if it is still going after `timeout` seconds. Ctrl-C while waiting cancels it."""
        with self._waiting():
            self._changed.wait_for(lambda: self.exit, timeout)
        if self.exit is None:
            raise TimeoutError("The run is still going.")
        return self.exit

    @property
    def note(self) -> str:
        """The worker's latest handoff note."""
        return next((event.note for event in reversed(self._events) if isinstance(event, HandedOff)), "")

    def __iter__(self) -> Iterator[Event]:
        seen = 0
        while self.exit is None or seen < len(self._events):  # in this order, or the last events could be missed
            with self._waiting():
                while seen == len(self._events) and self.exit is None:
                    self._changed.wait()
            for event in self._events[seen:]:
                seen += 1
                yield event
        yield self.exit

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio

        seen = 0
        news = asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(news.set)

        with self._changed:
            self._wakers.add(wake)
        try:
            while True:
                news.clear()
                exit = self.exit  # read first, or the last events could be missed
                for event in self._events[seen:]:
                    seen += 1
                    yield event
                if exit:
                    yield exit
                    return
                await news.wait()
        finally:
            with self._changed:
                self._wakers.discard(wake)

    def __await__(self) -> Generator[Any, None, Exit]:
        """As with a task, cancelling whoever awaits it cancels it. That is how asyncio delivers Ctrl-C."""
        import asyncio

        async def outcome() -> Exit:
            try:
                async for _ in self:
                    pass
            except asyncio.CancelledError:
                self.cancel()
                raise
            return self.wait()

        return outcome().__await__()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            with self._changed:
                yield
        except KeyboardInterrupt:
            self.cancel()
            raise

    def _run(self, begin: Begin) -> None:
        def owned() -> None:
            with self._notifying():
                self._owned = True

        def emit(event: Event) -> None:
            if not isinstance(event, Exit):  # that one waits until the lock is free, so that a new run can follow it
                with self._notifying():
                    self._events.append(event)

        exit = Exit.of("error", Explanation("The run's thread was ended from within."))
        try:
            exit = begin(self._stop, emit, owned)
        except Exception as problem:
            error = explain(problem)
            exit = Exit.of(error.outcome, error.why)
            self._start_error = None if self._owned else error
        finally:
            with self._notifying():
                self.exit = exit

    @contextlib.contextmanager
    def _notifying(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()
            for wake in self._wakers:
                wake()
