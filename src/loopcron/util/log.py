"""Writing to the debug log. `diagnostics/debug_log.py` turns it on, and redacts and stores what is written."""

import contextlib
import sys
from collections.abc import Callable
from types import TracebackType

handlers: list[Callable[[str], None]] = []


def debug(text: str, *values: object) -> None:
    """Record a decision or a command. `values` are put into `text` with %, and only if the log is on."""
    for handler in handlers:
        handler(text % values if values else text)


class ignoring(contextlib.suppress):
    """`contextlib.suppress` for an error that would help with a diagnosis. The debug log says what it was."""

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> bool:
        ignored = bool(super().__exit__(kind, error, at))
        if ignored and handlers:
            caller = sys._getframe(1)
            debug(
                "ignored in %s.%s: %s: %s",
                caller.f_globals["__name__"],
                caller.f_code.co_name,
                type(error).__name__,
                error,
            )
        return ignored
