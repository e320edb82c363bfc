"""What belongs to the process and not to a run: signals, and the one place where an error becomes an exit code."""

import io
import os
import signal
import sys
from collections.abc import Callable

from loopcron.diagnostics import explain, start_log
from loopcron.outcomes import EXIT_CODES
from loopcron.util.stop import Stop


def stop_on_signals(deadline: float | None = None) -> Stop:
    """The first signal ends the run in good order. A second Ctrl-C ends it at once, which is safe too."""
    stop = Stop(deadline)

    def interrupted(number: int, frame: object) -> None:
        stop.cancel("Interrupted" if number == signal.SIGINT else f"Ended by {signal.Signals(number).name}")
        signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_CODES["cancelled"]))

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and not (name == "SIGHUP" and signal.getsignal(number)):  # nohup
            signal.signal(number, interrupted)
    return stop


def guarded(action: Callable[[], int]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        start_log()
        return action()
    except BrokenPipeError:
        return EXIT_CODES["error"]
    except KeyboardInterrupt:
        return EXIT_CODES["cancelled"]
    except Exception as problem:
        from loopcron.util.text import printable

        error = explain(problem)
        print(f"loopcron: {printable(str(error))}", file=sys.stderr)
        return EXIT_CODES[error.outcome]
