"""Cron for goals. docs/library.md describes these names; each is imported only when it is first used."""

__version__ = "0.1.0"

_HOMES = {
    **dict.fromkeys(("Agent", "Judge", "Loop", "Worker"), "library.loops"),
    **dict.fromkeys(("all_of", "any_of"), "library.checks"),
    **dict.fromkeys(("entries", "remove"), "library.scheduling"),
    **dict.fromkeys(("Blocked", "Deferred", "LoopBusy", "LoopcronError"), "errors"),
    **dict.fromkeys(("Event", "Exit", "Verdict"), "events"),
    "Backend": "backend",
    "Entry": "entry",
    "Round": "runtime.callbacks",
    "Run": "library.running",
    "Tool": "library.tools",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from loopcron.backend import Backend as Backend
    from loopcron.entry import Entry as Entry
    from loopcron.errors import Blocked as Blocked
    from loopcron.errors import Deferred as Deferred
    from loopcron.errors import LoopBusy as LoopBusy
    from loopcron.errors import LoopcronError as LoopcronError
    from loopcron.events import Event as Event
    from loopcron.events import Exit as Exit
    from loopcron.events import Verdict as Verdict
    from loopcron.library.checks import all_of as all_of
    from loopcron.library.checks import any_of as any_of
    from loopcron.library.loops import Agent as Agent
    from loopcron.library.loops import Judge as Judge
    from loopcron.library.loops import Loop as Loop
    from loopcron.library.loops import Worker as Worker
    from loopcron.library.running import Run as Run
    from loopcron.library.scheduling import entries as entries
    from loopcron.library.scheduling import remove as remove
    from loopcron.library.tools import Tool as Tool
    from loopcron.runtime.callbacks import Round as Round
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'loopcron' has no attribute {name!r}")
        from loopcron.util.gc_tuning import uncollected

        with uncollected():
            return getattr(__import__(f"loopcron.{_HOMES[name]}", fromlist=[name]), name)
