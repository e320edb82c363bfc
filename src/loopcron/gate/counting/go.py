"""Has `go test` name the tests that pass or are skipped, and keeps those extra lines from the worker and the judge."""

import contextlib
import os
import re
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path

_KEPT_LINES = 2_000


def verbose_variables(folder: Path, inside: Path, env: Mapping[str, str], *, confined: bool) -> dict[str, str]:
    """The flag goes in a settings file, as makefiles use $GOFLAGS for flags of their own, and hand it to `go build`."""
    if env.get("GOFLAGS"):
        return {"GOFLAGS": f"-v {env['GOFLAGS']}"}
    if confined and env.get("GOENV"):
        return {}
    settings = "" if confined else _own_settings(env)
    flags = re.findall(r"^GOFLAGS=(.*)", settings, re.M)[-1:]
    (folder / "go.env").write_text(f"{settings}\nGOFLAGS={' '.join(['-test.v=true', *flags])}\n", encoding="utf-8")
    return {"GOENV": str(inside / "go.env")}


def _own_settings(env: Mapping[str, str]) -> str:
    """What `go env -w` has stored."""
    home = env.get("HOME", "")
    usual = {"darwin": f"{home}/Library/Application Support", "win32": env.get("APPDATA", "")}
    folder = usual.get(sys.platform) or env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    with contextlib.suppress(OSError):
        return Path(env.get("GOENV") or os.path.join(folder, "go", "env")).read_text("utf-8", "replace")
    return ""


class QuietOutput:
    """The output without the lines of Go tests that did not fail."""

    def __init__(self) -> None:
        self.differs = False
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_KEPT_LINES)
        self._cut = False
        self._logs: dict[str, deque[str]] = {}
        self._running: str | None = None

    def read(self, line: str) -> None:
        if started := re.match(r"=== (?:RUN|CONT|NAME|PAUSE) +(\S*)", line):
            self.differs = True
            self._running = started[1]
        elif self.differs and (ended := re.match(r" *--- (PASS|SKIP|FAIL): (\S+) \(", line)):
            logged = self._logs.pop(ended[2], ())
            self._running = None
            if ended[1] == "FAIL":
                self._keep(line, *logged)
        elif self._running is None or re.match(r"(?:ok  |FAIL)\t", line):
            self._flush()
            if not (self.differs and line == "PASS\n"):
                self._keep(line)
        else:
            self._logs.setdefault(self._running, deque(maxlen=_KEPT_LINES)).append(line)

    def text(self) -> str:
        self._flush()
        return "".join([*self._head, "[... cut ...]\n" * self._cut, *self._tail])

    def _flush(self) -> None:
        """A test that crashes or hangs has no last line."""
        if self._running is not None:
            self._keep(*(line for logged in self._logs.values() for line in logged))
            self._logs = {}
            self._running = None

    def _keep(self, *lines: str) -> None:
        for line in lines:
            self._cut = len(self._tail) == _KEPT_LINES
            (self._head if len(self._head) < _KEPT_LINES else self._tail).append(line)
