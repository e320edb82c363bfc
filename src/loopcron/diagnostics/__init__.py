"""Finding out afterwards what went wrong. `debug_log` is imported only once there is something to write."""

import errno
import os
import sys

import loopcron
from loopcron.errors import LoopcronError, Unreachable
from loopcron.util import log

DEBUG_VARIABLE = "LOOPCRON_DEBUG"
_FIXES = {
    errno.ENOSPC: "Free some disk space and run again.",
    errno.EDQUOT: "Free some disk space and run again.",
    errno.EROFS: "Make it writable and run again.",
    errno.EACCES: "Check its owner and permissions, and run again.",
    errno.EPERM: "Check its owner and permissions, and run again.",
}


BUG = "This is a bug in loopcron"


def start_log(*, echo: bool = True) -> None:
    """Turn the debug log on, if the user asks for it. With `echo`, it goes to stderr too."""
    if os.environ.get(DEBUG_VARIABLE, "") not in ("", "0") and not log.handlers:
        from loopcron.diagnostics import debug_log

        log.handlers += [debug_log.write, debug_log.echo] if echo else [debug_log.write]


def explain(error: Exception) -> LoopcronError:
    """Put any error in the user's terms."""
    if isinstance(error, LoopcronError):
        return error
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        kind = Unreachable if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS) else LoopcronError
        return kind(f"{where}{error.strerror or error}. {_FIXES.get(error.errno or 0, '')}".strip())
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        text = error.object[error.start : error.end]
        return LoopcronError(f"This locale's encoding cannot hold {text!a}. Use a UTF-8 one: export LC_ALL=C.UTF-8")
    return _crash(error)


def _crash(error: Exception) -> LoopcronError:
    import traceback

    from loopcron.diagnostics import debug_log

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    summary = debug_log.redacted(f"{BUG}; please report it: {type(error).__name__} at {place}: {error}")
    versions = f"loopcron {loopcron.__version__}, Python {sys.version.split()[0]}, {sys.platform}\n"
    try:
        path = debug_log.save_crash(place.replace(":", "-"), versions + "".join(traceback.format_exception(error)))
    except OSError as problem:
        return LoopcronError(summary, f"(Its traceback could not be saved: {problem.strerror}.)")
    return LoopcronError(summary, f"(The traceback is in {path})")
