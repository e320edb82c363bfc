"""Ending a process in which the user's own Python has run, without losing what that code wrote."""

import atexit
import contextlib
import gc
import os
import signal
import sys
from types import ModuleType
from typing import NoReturn

_ARCHIVES = ("GzipFile", "BZ2File", "LZMAFile", "ZstdFile", "ZipFile")
"""These write their last bytes only when they are closed."""
_FILES = ("TextIOWrapper", *_ARCHIVES, "BufferedWriter", "BufferedRandom")
"""Names of classes, each before those that it may write to."""

user_modules: list[ModuleType] = []


def keep(module: ModuleType) -> None:
    """Call this before `module` runs. It then lives until exit, even if a newer version replaces it."""
    if not user_modules:
        atexit.register(_flush_files)  # the first handler to be registered runs last
    user_modules.append(module)


def exit_normally(code: int) -> NoReturn:
    """Python now waits for the user's threads and runs their atexit handlers."""
    if "--json" in sys.argv:
        sys.stdout = sys.stderr  # what they print must not follow the JSON
    with contextlib.suppress(OSError):  # their paths are relative to the loop.py
        os.chdir(os.path.dirname(user_modules[-1].__file__ or ""))
    for number in signal.valid_signals():  # a thread may never end, and our handlers would only stop the run
        if getattr(signal.getsignal(number), "__module__", "").startswith("loopcron."):
            signal.signal(number, signal.SIG_DFL)
    sys.exit(code)


def _flush_files() -> None:
    """Python never finalizes a frozen cycle, and in any other cycle it may close a file before its buffer."""
    gc.unfreeze()
    files = [found for found in gc.get_objects() if type(found).__name__ in _FILES]
    for file in sorted(files, key=lambda file: _FILES.index(type(file).__name__)):
        with contextlib.suppress(Exception):  # it is closed already, or cannot be written
            if type(file).__name__ in _ARCHIVES:
                file.close()
            elif os.path.isfile(file.fileno()):  # a pipe could block
                file.flush()
