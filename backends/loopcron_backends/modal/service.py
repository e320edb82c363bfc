"""Calls to Modal: connecting, its errors, the Volume from outside, and taking an entry down."""

import contextlib
import functools
import io
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import modal
from modal.exception import (
    AuthError,
    ImageBuildError,
    InternalError,
    NotFoundError,
    ResourceExhaustedError,
    ServiceError,
)
from modal.types import FileEntry

from loopcron.errors import Blocked, LoopcronError
from loopcron.util.log import ignoring
from loopcron.util.text import one_line
from loopcron_backends.modal import layout

CONNECT_WITHIN = 8.0
"""By itself the client tries a dead server for a minute."""
_WAITS = (0.5, 1, 2, 4, 8)
T = TypeVar("T")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except AuthError as problem:
        raise Blocked(
            f"Modal did not let you in ({one_line(str(problem).partition('. ')[0])}). Run `modal token new`, or set "
            "MODAL_TOKEN_ID and MODAL_TOKEN_SECRET."
        ) from None
    except ImageBuildError as problem:
        raise LoopcronError(
            f"Modal could not build the image. `modal image logs {problem.image_id}` says why. Most often a name in "
            "[modal] apt or pip is wrong."
        ) from None
    except Exception as problem:
        # The client lets some errors of its two transports through, and behind a proxy it asks for another package.
        theirs = type(problem).__module__.startswith(("modal", "grpclib", "aiohttp"))
        if not theirs and not isinstance(problem, ImportError):
            raise
        said = one_line(str(problem), 600).rstrip(".") or type(problem).__name__
        raise LoopcronError(f"Modal failed: {said}. Mend that or wait, then try again.") from None


@functools.cache
def _environment() -> Future[str]:
    found: Future[str] = Future()

    def ask() -> None:
        try:
            environment = modal.Environment.from_context().hydrate()
            found.set_result(f"{environment.name} ({environment.object_id})")
        except Exception as problem:
            found.set_exception(problem)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(CONNECT_WITHIN)
    return found


def connect() -> str:
    """The environment that the user's token and settings lead to. Its id is unique among workspaces."""
    if not _environment().done():
        raise LoopcronError(f"Modal did not answer in {CONNECT_WITHIN:.0f} seconds. Check the network, and try again.")
    return _environment().result()


def app_of(id: str) -> modal.App | None:
    try:
        return modal.App.lookup(layout.name_for(id))
    except NotFoundError:
        return None


def dismantle(id: str) -> None:
    """The Volume stays. The app goes last, since stopping it ends its containers, and we may be in one."""
    app = app_of(id)
    modal.Secret.objects.delete(layout.name_for(id), allow_missing=True)
    modal.Dict.objects.delete(layout.name_for(id), allow_missing=True)
    if app:
        app.stop()


def in_parallel(action: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    listed = list(names)
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(listed, pool.map(action, listed), strict=True))


def _retrying(ask: Callable[[], T]) -> T:
    """Modal limits how often Volumes are asked. The client does not wait that out, and never repeats a listing."""
    for wait in _WAITS:
        with ignoring(ResourceExhaustedError, InternalError, ServiceError):
            return ask()
        time.sleep(wait)
    return ask()


class Disk:
    """An entry's Volume, seen from outside a container. One that does not exist reads as empty."""

    def __init__(self, id: str) -> None:
        self.volume = modal.Volume.from_name(layout.name_for(id))

    def exists(self) -> bool:
        try:
            self.volume.hydrate()
        except NotFoundError:
            return False
        return True

    def listing(self, folder: str, *, recursive: bool) -> dict[str, FileEntry]:
        """Files, links and folders, by their paths on the Volume."""
        try:
            found = _retrying(lambda: self.volume.listdir(folder, recursive=recursive))
        except NotFoundError:
            return {}
        return {each.path.lstrip("/"): each for each in found}

    def read(self, name: str) -> bytes | None:
        try:
            return _retrying(lambda: b"".join(self.volume.read_file(name)))
        except (FileNotFoundError, NotFoundError):
            return None

    def delete(self, names: Iterable[str], *, folders: bool = False) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self.volume.remove_file(name, recursive=folders)

    def write(self, contents: Mapping[str, Path | bytes]) -> None:
        """They arrive together or not at all."""
        if contents:
            with self.volume.batch_upload(force=True) as batch:
                for name, content in contents.items():
                    batch.put_file(io.BytesIO(content) if isinstance(content, bytes) else content, name)
