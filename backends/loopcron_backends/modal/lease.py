"""The loop's lock on Modal, where file locks do not reach across containers.

A Dict can store a key if it is absent, but cannot compare and swap. So each holder claims the next numbered key, and
a holder knows that it has been replaced when the key after its own exists. No key is ever deleted, since that would let
a slow claimant in; Modal drops them after seven idle days. No decision compares two machines' clocks.
"""

import errno
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Self

import modal

from loopcron.errors import LoopBusy
from loopcron.state.remote import Holder
from loopcron.util.log import ignoring
from loopcron_backends.modal import layout

BEAT = 2.0
DEAD_AFTER = 45.0
"""A claimant that sees no beat for this long takes over."""
LONGEST_WAIT = 120.0
"""How long it waits for a live holder that is not running the loop, and so will soon be done."""
RUN = "run"


class Claim(NamedTuple):
    token: str
    purpose: str
    beat: float
    released: bool = False


class Lease:
    def __init__(self, id: str, *, create: bool = True) -> None:
        self._dict = modal.Dict.from_name(layout.name_for(id), create_if_missing=create)
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._number = 0
        self.lost = False
        self.asked_to_stop = False
        self.on_end: Callable[[], object] = lambda: None
        """Called at each beat once the holder must end: it was asked to, or it can no longer show that it holds."""

    def take(self, purpose: str, token: str = "") -> Self:
        """Raises LoopBusy. Use the result as a context, which releases it."""
        token = token or os.urandom(8).hex()
        began = since = time.monotonic()
        watched = None
        while True:
            seen = self._latest()
            number, claim = seen
            now = time.monotonic()
            if claim is None or claim.released or (seen == watched and now - since >= DEAD_AFTER):
                if self._claim(number + 1, Claim(token, purpose, time.time())):
                    return self
                continue
            if seen != watched:
                beats = watched is not None and watched[0] == number
                if beats and (claim.purpose == RUN or now - began > LONGEST_WAIT):
                    raise LoopBusy("Modal is running this loop. `loopcron stop` ends that run.")
                watched, since = seen, now
            time.sleep(BEAT / 8)

    def __enter__(self) -> Self:
        self._heart = threading.Thread(target=self._keep_beating, name="loopcron lease", daemon=True)
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._heart.join()
        try:
            self._put(self._number, self._mine._replace(released=True))
        except modal.Error:
            self.lost = True  # the next claimant waits for the beat, and takes over

    def confirm(self) -> None:
        """Raise OSError unless the lease is still ours. It beats first, so it stays ours for DEAD_AFTER."""
        with self._lock:
            try:
                kept = None if self.lost else self._get(self._number)
                if kept and kept.token == self._mine.token:
                    self._put(self._number, self._mine._replace(beat=time.time()))
                    if self._get(self._number + 1) is None:
                        return
            except Exception as problem:
                raise OSError(errno.EIO, f"The loop's lease on Modal could not be renewed ({problem})") from None
            self.lost = True
            raise OSError(errno.EIO, "The loop's lease on Modal was taken over, so this run may save nothing more")

    def holder(self) -> Holder | None:
        """For showing only: this does compare clocks."""
        _, claim = self._latest()
        if claim is None or claim.released or claim.purpose != RUN:
            return None
        return Holder(claim.token, alive=time.time() - claim.beat < DEAD_AFTER)

    def ask_to_stop(self, within: float) -> bool:
        """Whether the holder let go in time."""
        number, _ = self._latest()
        limit = time.monotonic() + within
        self._dict.put(f"stop/{number}", True)
        while (claim := self._get(number)) and not claim.released:
            if time.monotonic() > limit:
                return False
            time.sleep(BEAT / 8)
        return True

    def first_try(self, token: str) -> bool:
        """Modal runs an input again after a preemption or a crash. This says whether this is the first time."""
        return self._dict.put(f"call/{token}", True, skip_if_exists=True)

    def _keep_beating(self) -> None:
        confirmed = time.monotonic()
        while not self._done.wait(BEAT):
            with ignoring(OSError, modal.Error):  # one missed beat costs nothing
                self.confirm()
                confirmed = time.monotonic()
                self.asked_to_stop |= bool(self._dict.get(f"stop/{self._number}"))
            if self.asked_to_stop or self.lost or time.monotonic() - confirmed > DEAD_AFTER / 2:
                self.on_end()

    def _latest(self) -> tuple[int, Claim | None]:
        number = self._dict.get("latest", 0)  # only a hint: a slow claimant may set it back
        claim = self._get(number)
        while following := self._get(number + 1):
            number, claim = number + 1, following
        return number, claim

    def _claim(self, number: int, claim: Claim) -> bool:
        # If a reply is lost the client asks again, and is then told that the key exists.
        if not self._put(number, claim, only_if_absent=True) and self._get(number) != claim:
            return False
        self._number, self._mine = number, claim
        self._dict.put("latest", number)
        # Keys expire one by one, so after an idle week the count may start again below one that is left.
        return self._get(number + 1) is None

    def _get(self, number: int) -> Claim | None:
        value = self._dict.get(f"lease/{number}")
        return Claim(*value) if value else None

    def _put(self, number: int, claim: Claim, *, only_if_absent: bool = False) -> bool:
        return self._dict.put(f"lease/{number}", tuple(claim), skip_if_exists=only_if_absent)
