"""Reads test results from what runners print, a line at a time."""

import json
import os
import re
from collections import Counter

from loopcron.gate.counting.tally import Tally
from loopcron.gate.results import TestOutcome, TestReport

_COLOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST = 2_000
_SCRIPT = re.compile(r"\S+\.[cm]?[jt]sx?|/.*\.[cm]?[jt]sx?")


def _numbers(summary: str) -> Counter[str]:
    """From "1 failed, 2 passed"."""
    return Counter({word: int(number) for number, word in re.findall(r"(\d{1,9}) ([a-z]+)", summary)})


class _Format:
    runner = ""
    notable = ""
    """Matches the start of each line that matters while it is not `busy`."""

    def __init__(self) -> None:
        self.tally = Tally(self.runner)
        self.busy = False
        """The lines are this runner's, or its tests'. What looks like another runner's is not."""

    def read(self, line: str) -> None:
        raise NotImplementedError


class _Pytest(_Format):
    runner = "pytest"
    _SUMMARY = (
        r"(?:=+ )?((?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?|rerun|subtests \w+)"
        r"(?:, )?)+|no tests ran) in [\d.]+ ?s"
    )
    notable = rf"=+ (?:FAILURES|ERRORS|short test summary info) =|ImportError while loading conftest|{_SUMMARY}"

    def __init__(self) -> None:
        super().__init__()
        self._nested = 0
        self._in_list = False
        self._teardowns = 0
        self._unloaded = 0

    def read(self, line: str) -> None:
        summary = re.match(self._SUMMARY, line)
        if re.match(r"=+ test session starts =", line):
            self._nested += 1
        elif self._nested:
            self._nested -= bool(summary)
        elif summary:
            self._end(_numbers(summary[1]))
        elif line.startswith("ImportError while loading conftest") and not self.busy:
            self.tally.not_loaded()
        elif heading := re.match(r"=+ (FAILURES|ERRORS|short test summary info) =", line):
            self.busy = True
            self._in_list = heading[1].startswith("short")
        elif unloaded := re.match(r"_+ ERROR collecting (.+?) _+$", line):
            self._unloaded += 1
            self.tally.not_loaded(unloaded[1])
        elif re.match(r"_+ ERROR at teardown of ", line):
            self._teardowns += 1
        elif self._in_list and (failed := re.match(r"(?:FAILED|ERROR) (\S+?::[^\s\[]+(?:\[.*?\])?)(?: - |$)", line)):
            self.tally.name(failed[1], "failed")

    def _end(self, said: Counter[str]) -> None:
        passed = said["passed"] + said["xpassed"] - self._teardowns  # pytest counts such a test twice
        failed = said["failed"] + said["error"] + said["errors"] - self._unloaded
        self.tally.count(passed, failed, said["skipped"] + said["xfailed"])
        self.busy = self._in_list = False
        self._teardowns = self._unloaded = 0


class _Unittest(_Format):
    runner = "unittest"
    notable = r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): \w\S* \([\w.]+\)|Ran \d+ tests? in |OK\b|FAILED \(|NO TESTS RAN"

    def __init__(self) -> None:
        super().__init__()
        self._ran: int | None = None
        self._failed: set[str] = set()
        self._unloaded: dict[str, bool] = {}
        """Whether each was counted as a test that ran."""

    def read(self, line: str) -> None:
        if failed := re.match(r"[A-Z ]+: (\S+) \(([\w.]+)\)", line):
            name, place = failed.groups()
            if "_FailedTest" in place:
                self._unloaded[name] = True
            elif re.fullmatch(r"(?:setUp|tearDown)(?:Class|Module)", name):
                self._unloaded[place] = False
            else:
                self._failed.add(f"{place.removesuffix('.' + name)}.{name}")
        elif ran := re.match(r"Ran (\d{1,9}) ", line):
            self._ran = int(ran[1])
        elif self._ran is not None:
            skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,9})", line)))
            passed = self._ran - len(self._failed) - skipped - sum(self._unloaded.values())
            self.tally.count(passed, len(self._failed), skipped)
            for name in self._failed:
                self.tally.name(name, "failed")
            self.tally.broken.update(self._unloaded)
            self._ran, self._failed, self._unloaded = None, set(), {}


class _NodeTap(_Format):
    """What node:test prints into a pipe before Node.js 23."""

    runner = "node:test"
    notable = r"# Subtest: "

    def __init__(self) -> None:
        super().__init__()
        self._path: list[str] = []
        self._last: tuple[list[str], TestOutcome] | None = None
        self._is_group = False
        self._in_details = False

    def read(self, line: str) -> None:
        text = line.lstrip(" ")
        depth = (len(line) - len(text)) // 4
        if self._in_details:
            self._is_group |= text in ("type: 'suite'", "failureType: 'subtestsFailed'")
            self._in_details = line != "    " * (len(self._last[0]) - 1 if self._last else 0) + "  ..."
            return
        if text == "---" and self._last:
            self._in_details = True
            return
        if self._last and not (self._is_group and self._last[1] != "skipped"):
            _add_node_test(self.tally, *self._last)
        self._last = None
        if text.startswith("# Subtest: "):
            self._path[depth:] = [text.removeprefix("# Subtest: ")]
            self.busy = self.tally.unfinished = self.tally.seen = True
        elif result := re.match(r"(not )?ok \d+ - .*?( # (?:SKIP|TODO|EXPECTED FAILURE).*)?$", text):
            self._last = self._path[: depth + 1], "skipped" if result[2] else "failed" if result[1] else "passed"
            self._is_group = False
        elif re.fullmatch(r"1\.\.\d+", line):
            self.busy = self.tally.unfinished = False


class _NodeSpec(_Format):
    """Other programs print such marks too, so they count only once node's summary follows."""

    runner = "node:test"
    notable = r" *[▶✔✖﹣⚠] |\u2139 tests \d"

    def __init__(self) -> None:
        super().__init__()
        self._groups: list[str] = []
        self._results: list[tuple[list[str], TestOutcome]] = []
        self._repeating = False

    def read(self, line: str) -> None:
        if line.startswith("\u2139"):
            self.tally.seen = True
            for path, outcome in self._results:
                _add_node_test(self.tally, path, outcome)
            self._results = []
            return
        parts = re.fullmatch(r"( *)(.) (.*?)( \([\d.]+ms\))?( # .*)?", line)
        if not parts:
            return
        indent, mark, name, timed, directive = parts.groups()
        depth = len(indent) // 2
        self._repeating = line == "✖ failing tests:" or (self._repeating and mark in "✖⚠")
        if self._repeating:
            return
        if self._groups[depth : depth + 1] == [name] and (timed or mark != "▶"):
            del self._groups[depth:]
        elif mark == "▶":
            self._groups[depth:] = [name]
        else:
            outcome = "skipped" if directive or mark in "﹣⚠" else "failed" if mark == "✖" else "passed"
            self._results.append(([*self._groups[:depth], name], outcome))


def _add_node_test(tally: Tally, path: list[str], outcome: TestOutcome) -> None:
    """node names a file in place of its tests if it has none, or if it ends before they report."""
    if len(path) != 1 or not _SCRIPT.fullmatch(path[0]):
        tally.add(" > ".join(path), outcome)
    elif outcome == "failed":
        tally.not_loaded(os.path.basename(path[0]))
    else:
        tally.name(os.path.basename(path[0]), outcome)


class _Jest(_Format):
    runner = "jest"
    notable = r" ?FAIL .*\.[cm]?[jt]sx?\b|  ● |Tests: +\d.* total$|No tests found, exiting"

    def __init__(self) -> None:
        super().__init__()
        self._file = ""
        self._failed: list[tuple[str, str]] = []

    def read(self, line: str) -> None:
        if file := re.match(r" ?FAIL .*?(\S+\.[cm]?[jt]sx?)\b", line):
            self._file = file[1]
        elif line.startswith("  ● "):
            self._failed.append((self._file, line[4:].replace(" \u203a ", " > ")))
        else:
            said = _numbers(line)
            self.tally.count(said["passed"], said["failed"], said["skipped"] + said["todo"])
            for name, title in self._failed:
                if title == "Test suite failed to run":
                    self.tally.not_loaded(name)
                elif said["failed"] and title != "Console":
                    self.tally.name(f"{name} > {title}", "failed")
            self._failed = []


class _Vitest(_Format):
    runner = "vitest"
    notable = r" FAIL  .*(?: > | \[ .* \]$)| +Tests  (?:\d.*\(\d+\)|no tests)$|No test files found, exiting"

    def __init__(self) -> None:
        super().__init__()
        self._failed: list[str] = []

    def read(self, line: str) -> None:
        if line.startswith(" FAIL  "):
            self._failed.append(line.removeprefix(" FAIL  ").strip())
            return
        said = _numbers(line)
        self.tally.count(said["passed"], said["failed"], said["skipped"] + said["todo"] + said["expected"])
        for name in self._failed:
            if unloaded := re.fullmatch(r"(.*) \[ .* \]", name):
                self.tally.not_loaded(unloaded[1])
            else:
                self.tally.name(name, "failed")
        self._failed = []


class _Cargo(_Format):
    runner = "cargo"
    notable = r"running \d+ tests?$| +(?:Running .*\(.*deps|Doc-tests )|error: could not compile `.*` \(.*test"

    def __init__(self) -> None:
        super().__init__()
        self._cut_short = False
        self._target = ""
        self._section = ""

    def read(self, line: str) -> None:
        if not self.busy:
            self._before_tests(line)
        elif line.startswith("test result: "):
            said = _numbers(line)
            self.tally.count(said["passed"], said["failed"], said["ignored"])
            self.busy = False
            self.tally.unfinished = self._cut_short
            self._section = ""
        elif not self._section and re.match(r" +(?:Running .*\(.*deps|Doc-tests )", line):  # cargo has moved on
            self._cut_short = True
            self.busy = False
            self._before_tests(line)
        elif line in ("failures:", "successes:") or line.startswith("---- "):
            self._section = line
        elif self._section == "failures:" and line.startswith("    "):
            self.tally.name(self._name(line.strip()), "failed")
        elif not self._section and (result := re.match(r"test (.+) \.\.\. (ok$|ignored)", line)):
            self.tally.name(self._name(result[1]), "passed" if result[2] == "ok" else "skipped")

    def _before_tests(self, line: str) -> None:
        if line.startswith("running "):
            self.busy = self.tally.unfinished = self.tally.seen = True
        elif line.startswith("error"):
            self.tally.not_loaded()
        else:
            target = re.search(r"deps[/\\](\w+)-\w+", line)
            self._target = f"{target[1]}::" if target else ""

    def _name(self, printed: str) -> str:
        """A doctest is named for its line, which moves."""
        name = re.sub(r" - (?:should panic|compile(?: fail)?)$", "", printed)
        return self._target + re.sub(r" \(line (\d+)\)$", r"[\1]", name)


class _Go(_Format):
    runner = "go"
    _END = r"(ok  |FAIL)\t(\S+)(?:\t(?:[\d.]+s|\(cached\))| \[(?:build|setup) failed\])"
    notable = rf'=== RUN   |{_END}|\{{"(?:Time|Action)":'

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[str, TestOutcome] = {}

    def read(self, line: str) -> None:
        if line.startswith('{"') and not self.busy:
            self._read_event(line)
        elif started := re.match(r"=== RUN   (\S+)", line):
            self.busy = True
            self._results[started[1]] = "failed"  # unless it ends otherwise
        elif result := re.search(r"--- (PASS|SKIP): (\S+) \(", line):
            self._results[result[2]] = "passed" if result[1] == "PASS" else "skipped"
        elif end := re.match(self._END, line):
            for name, outcome in self._results.items():
                self.tally.add(f"{end[2]}::{name}", outcome)
            self._end(end[2], failed=end[1] == "FAIL", empty="[no tests to run]" in line)
            self._results = {}
            self.busy = False

    def _read_event(self, line: str) -> None:
        try:
            event = json.loads(line)
            outcome = _GO_ACTIONS[event["Action"]]
            package = str(event["Package"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return
        if "Test" in event:
            self.tally.add(f"{package}::{event['Test']}", outcome)
        elif outcome != "skipped":
            self._end(package, failed=outcome == "failed", empty=False)

    def _end(self, package: str, *, failed: bool, empty: bool) -> None:
        """A package stands for its tests where go names none."""
        outcomes = {outcome for name, outcome in self.tally.outcomes.items() if name.startswith(f"{package}::")}
        if failed and "failed" not in outcomes:
            self.tally.not_loaded(package)
        elif not outcomes:
            self.tally.name(package, "skipped" if empty else "passed")


_GO_ACTIONS: dict[str, TestOutcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_FORMATS = (_Pytest, _Unittest, _NodeTap, _NodeSpec, _Jest, _Vitest, _Cargo, _Go)


class PrintedResults:
    def __init__(self) -> None:
        self._formats = [kind() for kind in _FORMATS]
        self._notable = re.compile("|".join(kind.notable for kind in _FORMATS)).match
        self._busy: _Format | None = None

    def read(self, line: str) -> None:
        line = _COLOR.sub("", line[:_LONGEST]).rstrip("\r\n")
        if self._busy:
            readers = [self._busy]
        elif self._notable(line):
            readers = [reader for reader in self._formats if re.match(reader.notable, line)]
        else:
            return
        for reader in readers:
            reader.read(line)
        self._busy = next((reader for reader in readers if reader.busy), None)

    def reports(self) -> list[TestReport]:
        return [reader.tally.report() for reader in self._formats if reader.tally.seen]
