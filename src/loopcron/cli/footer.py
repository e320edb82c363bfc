"""A terminal's last line, which is redrawn while other lines scroll past above it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import TextIO

_ERASE = "\r\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_screen = threading.RLock()
_drawn_on: list[TextIO] = []


@contextlib.contextmanager
def shown(out: TextIO, text: Callable[[], str]) -> Iterator[None]:
    done = threading.Event()

    def redraw() -> None:
        for frame in itertools.cycle("|/-\\"):
            if done.wait(0.1):
                return
            with hidden():  # a line that wrapped could not be erased
                _put(out, f"{_NO_WRAP}{frame} {text()}{_WRAP}")
                _drawn_on.append(out)

    ticker = threading.Thread(target=redraw, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        _erase()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """For printing a line, or for asking a question: the footer would write over it."""
    with _screen:
        _erase()
        yield


def _erase() -> None:
    while _drawn_on:
        _put(_drawn_on.pop(), _ERASE)


def _put(out: TextIO, text: str) -> None:
    with contextlib.suppress(OSError):  # a terminal that has gone does not end the run
        print(text, end="", file=out, flush=True)
