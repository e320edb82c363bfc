"""Importing makes a great many objects that all last, so collecting garbage meanwhile wastes a tenth of its time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this moves them to the oldest generation, without going through them
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
