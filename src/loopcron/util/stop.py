"""How a run is told to end early."""

import threading
import time

from loopcron.errors import Cancelled, Yielded

_POLL = 0.05


class Stop:
    def __init__(self, deadline: float | None = None) -> None:
        self._deadline = None if deadline is None else time.monotonic() + deadline
        self._reason: str | None = None
        self.by_person = False
        """`loopcron stop` asked, so a firing gives its due time up. A signal may only mean a shutdown."""

    def cancel(self, reason: str, *, by_person: bool = False) -> None:
        """Safe in a signal handler and from any thread."""
        self.by_person |= by_person
        self._reason = reason

    def check(self) -> None:
        if self._reason is not None:
            raise Cancelled(f"{self._reason}. The next run resumes from here.")
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise Yielded("The deadline passed. The next run resumes from here.")

    def wait(self, seconds: float, event: threading.Event | None = None) -> bool:
        """Whether `event` was set within `seconds`. Raises as soon as the run is to end."""
        event = event or threading.Event()
        end = time.monotonic() + seconds
        while not event.wait(max(0, min(_POLL, end - time.monotonic()))):
            self.check()
            if time.monotonic() >= end:
                return False
        return True
