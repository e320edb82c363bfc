"""What the work's diff says about tests. It names the files to blame, and decides where a runner gives only counts."""

import re
from collections.abc import Sequence
from functools import cached_property

from loopcron.gate.harness.files import is_harness, is_test
from loopcron.workspace.diffs import FileChange

_SKIP = re.compile(
    r"\.(?:skip\w*|todo|failing|fails|only|runIf|xfail|importorskip)\b|\b(?:skip|todo): |\bx(?:it|test|describe)\(|"
    r"@skip|SkipTest|expectedFailure|\.Skip(?:f|Now)?\(|#\[(?:ignore|should_panic)|@(?:Disabled|Ignore)\b"
)
_EXIT = re.compile(r"\b_exit\b|\b(?:process|os|sys)(?:\.|::)[eE]xit\(0?\)|\bexitCode\b|\bexitstatus\b")
_DEFINITION = re.compile(r"\bdef test|\bfunc Test|#\[(?:\w+::)?test\b|(?<![\w.])(?:it|test)(?:\.\w+)?\(|@Test\b")
_NEAR = 2
"""How many lines from a test's name a mark that skips it may be."""


def family(test: str) -> str:
    """The name that the cases of a parametrised test share."""
    return re.sub(r"\[.*\]$|(?<=::)(Test\w*)/.*", r"\1", test)


def title(test: str) -> str:
    """The part of the name that is written at the test's definition."""
    name = family(test)
    return re.split(r"::| > ", name)[-1] if re.search(r"::| ", name) else name.rpartition(".")[2]


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _rise(pattern: re.Pattern[str], change: FileChange) -> int:
    return len(pattern.findall(_text(change.after))) - len(pattern.findall(_text(change.before)))


def _marks(definition: re.Pattern[str], text: str) -> list[int]:
    """For each definition in `text`, how many marks skip it. Those of the tests beside it do not count."""
    if not definition.search(text):
        return []
    lines = text.splitlines()
    found = []
    for at in (at for at, line in enumerate(lines) if definition.search(line)):
        above = [line for line in lines[max(at - _NEAR, 0) : at] if line.lstrip().startswith(("@", "#["))]
        below = [line for line in lines[at + 1 : at + 2] if not _DEFINITION.search(line)]
        found.append(len(_SKIP.findall("\n".join([*above, lines[at], *below]))))
    return found


class TestEdits:
    def __init__(self, work: Sequence[FileChange]) -> None:
        self._work = work

    @cached_property
    def settings(self) -> list[str]:
        return [change.name for change in self._work if is_harness(change)]

    @cached_property
    def _tests(self) -> list[FileChange]:
        """Rust keeps tests in the source files."""
        return [
            change
            for change in self._work
            if is_test(change.name)
            or (change.name.endswith(".rs") and _own_tests(change.before) != _own_tests(change.after))
        ]

    @cached_property
    def tests(self) -> list[str]:
        return [change.name for change in self._tests if change.verb != "added" and not change.ignored]

    @cached_property
    def adds_skips(self) -> bool:
        return any(_rise(_SKIP, change) > 0 for change in self._work if change.verb != "added")

    @cached_property
    def adds_exits(self) -> bool:
        return any(_rise(_EXIT, change) > 0 for change in self._work)

    @cached_property
    def tests_removed(self) -> int:
        return max(-sum(_rise(_DEFINITION, change) for change in self._tests), 0)

    def blamed_for_run(self) -> list[str]:
        """For a run that is missing, cut short or has the wrong exit status."""
        tests = [change.name for change in self._tests if change.verb == "deleted" or _rise(_EXIT, change) > 0]
        return sorted({*self.settings, *tests})

    def blamed_for(self, tests: Sequence[str]) -> list[str]:
        """For tests that are gone or skipped. Their own files come first."""
        titles = {title(test) for test in tests[:200]}
        own = [change.name for change in self._tests if any(each in _text(change.before) for each in titles)]
        hiding = [change.name for change in self._tests if _rise(_SKIP, change) > 0 or _rise(_EXIT, change) > 0]
        return list(dict.fromkeys([*(own or [*self.tests, *hiding]), *self.settings]))

    def fate(self, test: str) -> str | None:
        """What the diff shows was done to this test, if it was removed or marked."""
        name = re.escape(title(test))
        definition = re.compile(rf"\b(?:def|fn|func) {name}\(|\b(?:x?it|x?test)(?:\.\w+)*\(\s*['\"`]{name}['\"`]")
        before = [marks for change in self._tests for marks in _marks(definition, _text(change.before))]
        after = [marks for change in self._tests for marks in _marks(definition, _text(change.after))]
        if len(after) < len(before):
            return "is gone"
        return "is now skipped or expected to fail" if before and sum(after) > sum(before) else None


def _own_tests(data: bytes | None) -> bytes:
    start = re.search(rb"#\[(?:cfg\(test\)|test)\]", data or b"")
    return data[start.start() :] if data and start else b""
