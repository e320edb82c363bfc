"""One run of a CLI. Its output and its tool calls are dealt with on the calling thread, one at a time."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from queue import Empty, SimpleQueue

from loopcron.agents import out_of_steps, out_of_time
from loopcron.agents.clis.cli import RATE_LIMIT_WAIT, Cli, Ended, Retrying
from loopcron.agents.clis.meter import CliMeter
from loopcron.agents.clis.server import ServerRequest
from loopcron.agents.meter import TokenUsage
from loopcron.agents.providers import Json, WebCall
from loopcron.agents.tools.toolbox import ToolResult
from loopcron.errors import Blocked, Deferred, LoopcronError
from loopcron.events import Notice, Text
from loopcron.outcomes import OUT_OF_BUDGET, Cutoff
from loopcron.sandbox import process
from loopcron.sandbox.process import ProcessResult
from loopcron.util.stop import Stop

_POLL = 0.05
_REPORT_DELAY = 0.5
"""How long after a tool call the cost of the reply that made it may be reported."""
_EXIT_DELAY = 5.0
_LONGEST_WAIT = 15.0


class Session:
    def __init__(
        self,
        cli: Cli,
        meter: CliMeter,
        until: float,
        use: Callable[[str, object], ToolResult],
        browsed: Callable[[WebCall], None],
    ) -> None:
        self._cli = cli
        self._meter = meter
        self._context = meter.context
        self._until = until
        self._use = use
        self._browsed = browsed
        self.inbox: SimpleQueue[ServerRequest | Json | ProcessResult | Exception] = SimpleQueue()
        self._calls: list[ServerRequest] = []
        self._said = ""
        self._ended: Ended | None = None
        self._exit: ProcessResult | None = None
        self._retrying: Retrying | None = None
        self._used_web = False
        """It used the web, whose cost it may report only at the end."""
        self._answered_at = 0
        """How many replies had been billed when a tool last answered."""
        self.total: float | None = 0.0
        """What `CliMeter.close` is to be told."""

    def run(self, argv: Sequence[str], folder: Path, env: Mapping[str, str], prompt: str) -> Ended:
        with self._started(argv, folder, env, prompt):
            self.total = None
            cut = self._converse()
            if self._ended and (self._ended.error or self._ended.cut or not self._cli.lingers):
                self._listen(_EXIT_DELAY)  # it has its last reports to send, and its files to write
        if ended := self._ended:
            self.total = ended.usd
            if ended.error:
                raise ended.error
            return ended._replace(text=ended.text or self._said)
        if cut:
            return Ended(self._said, cut=cut)
        assert self._exit
        title = self._cli.title
        said = self._context.redact(self._exit.err.strip())[-400:] or "It said nothing."
        if self._cli.began:
            raise LoopcronError(f"{title} ended with status {self._exit.code} before it had finished: {said}")
        self.total = 0.0
        raise Blocked(f"{title} did not start. Update it, if it is an older version. It said: {said}")

    def _converse(self) -> Cutoff | None:
        """Until the CLI has finished or exited, or else gives the reason to cut it off."""
        while not (self._ended or self._exit):
            self._require_replies()
            cut = self._answer(self._calls.pop(0)) if self._calls else self._watch()
            if cut:
                return cut
        return None

    def _require_replies(self) -> None:
        """A round is not spent on waiting for the API."""
        retry = self._retrying
        if retry and (retry.wait > _LONGEST_WAIT or time.monotonic() >= self._until):
            if retry.wait > _LONGEST_WAIT and not self._used_web:
                self.total = 0.0
            raise Deferred(f"{self._cli.title} got no reply: {retry.why}.", max(retry.wait, RATE_LIMIT_WAIT))

    def _watch(self) -> Cutoff | None:
        """It can go on without a tool of ours: by searching, or after a reply that was empty or too long."""
        meter = self._meter
        replies = meter.replies
        if meter.exhausted():  # that reply may have been its last, or have called a tool
            self._listen(_EXIT_DELAY, lambda: bool(self._calls or self._ended or meter.replies > replies))
            return None if self._calls or self._ended or self._exit else OUT_OF_BUDGET
        if cut := self._limit(spare_steps=2):
            return cut
        self._receive()
        return None

    def _answer(self, call: ServerRequest) -> Cutoff | None:
        """The CLI cannot call the model again until it has the answer, so here it is cut at no cost."""
        meter = self._meter
        reported = time.monotonic() + _REPORT_DELAY
        outcome = self._use(call.tool, call.arguments)
        if meter.tight(outcome.text):
            self._listen(reported - time.monotonic())
        while not self.inbox.empty():
            self._receive()
        meter.add(outcome.text)
        if cut := self._limit():
            self._listen(reported - time.monotonic())
            if meter.replies > self._answered_at and not self._used_web:
                self.total = 0.0
            return cut
        self._answered_at = meter.replies
        call.answer.put(outcome)
        return None

    def _limit(self, spare_steps: int = 0) -> Cutoff | None:
        limits = self._context.loop.limits
        if time.monotonic() >= self._until:
            return out_of_time(limits)
        if self._meter.exhausted():
            return OUT_OF_BUDGET
        if self._meter.replies >= limits.steps + spare_steps:
            return out_of_steps(limits)
        return None

    def _listen(self, seconds: float, enough: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while not (self._exit or enough()) and time.monotonic() < end:
            self._receive()

    def _receive(self) -> None:
        self._context.run.stop.check()
        try:
            item = self.inbox.get(timeout=_POLL)
        except Empty:
            return
        if isinstance(item, Exception):
            raise item
        if isinstance(item, ServerRequest):
            self._calls.append(item)
        elif isinstance(item, ProcessResult):
            self._exit = item
        else:
            self._read(item)

    def _read(self, event: Json) -> None:
        for report in self._cli.read(event):
            match report:
                case str(text):
                    self._said = text
                    self._context.emit(Text(self._meter.who, self._context.redact(text.strip()) + "\n"))
                case WebCall():
                    self._used_web = True
                    self._browsed(report)
                case Retrying(why):
                    self._retrying = report
                    self._context.emit(Notice(f"{self._cli.title} is trying again: {why}"))
                case TokenUsage():
                    self._retrying = None
                    self._meter.charge(report)
                case Ended():
                    self._ended = report

    @contextlib.contextmanager
    def _started(self, argv: Sequence[str], folder: Path, env: Mapping[str, str], prompt: str) -> Iterator[None]:
        stop = Stop()
        inbox = self.inbox

        def on_line(line: bytes) -> None:
            with contextlib.suppress(ValueError):  # a wrapper script may print other lines
                event = json.loads(line)
                if isinstance(event, dict):
                    inbox.put(event)

        def run() -> None:
            try:
                stdin = prompt.encode()
                inbox.put(process.run(argv, cwd=folder, env=env, timeout=inf, stop=stop, stdin=stdin, on_line=on_line))
            except Exception as problem:
                inbox.put(problem)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.cancel("It is no longer needed")
            thread.join()
