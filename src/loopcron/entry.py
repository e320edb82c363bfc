"""An entry: a schedule and a lifetime for a loop, installed in a backend."""

from typing import Literal, NamedTuple

Until = Literal["settled", "forever"]
BY_PERSON = "Paused by `loopcron pause`"


class Entry(NamedTuple):
    id: str
    """The id of its loop. A loop has at most one entry."""
    loop: str
    schedule: str
    timezone: str
    backend: str
    until: Until
    created: float
    command: list[str]
    """What the backend runs at each wake."""
    wakes: list[int]
    """The minutes of every hour at which it does so, on the backend's clock."""
    scheduler: str = ""
    """The scheduler's own program as found by `add`, so that a firing never looks for it where a worker can write."""
    max_runs: int | None = None
    expires: float | None = None
    """Seconds after `created`, as the user asked."""
    expires_at: float | None = None
    catch_up: float | None = None
    """How late a due time may be caught up, in seconds. None: half the gap to the next, and at least an hour."""
    ended: str | None = None
    """Why it is over. An ended entry is kept, so that `list --all` can say so."""
    ended_at: float | None = None
    place: Literal["local", "remote", "host"] = "local"
    """remote: the backend keeps the loop's files and state. host: this is the record that it keeps with them."""


class Pause(NamedTuple):
    paused: bool = False
    since: float = 0.0
    reason: str = ""
    holds_worker: bool = False
    """Even a manual run may start no worker."""
