"""Reads test results from files: those that `startup.py` records, and JUnit XML."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from loopcron.gate.counting.tally import Tally
from loopcron.gate.results import JUNIT, TestOutcome, TestReport
from loopcron.util import log, tree

_LARGEST = 200_000_000
_NO_REPORTS = re.compile(r"\.git|node_modules|site-packages|__pycache__|deps|incremental|go-build|pytest-of-.*")
_NOT_A_TEST = re.compile(r"initializationError|classMethod|TestMain|\[(?:build|setup) failed\]|\S+\.[cm]?[jt]sx?")
"""What runners call the failure of a whole file or class."""
_OUTCOMES: dict[str, TestOutcome] = {"passed": "passed", "failed": "failed", "skipped": "skipped"}


def recorded(folder: Path, *, exited_well: bool) -> list[TestReport]:
    """If the check `exited_well`, a test that failed and then passed in a later run was retried, and has passed."""
    tallies: dict[str, Tally] = {}
    for entry in tree.listing(folder):
        runner = entry.name.rpartition(".")[2]
        if runner not in ("pytest", "unittest") or not _is_readable(entry):
            continue
        tally = tallies.setdefault(runner, Tally(runner, recorded=True))
        run = _one_run(Path(entry))
        tally.broken |= run.broken
        tally.unfinished |= run.unfinished
        for name, outcome in run.outcomes.items():
            if exited_well and outcome == "passed" and tally.outcomes.get(name) == "failed":
                del tally.outcomes[name]
                tally.counts["failed"] -= 1
            tally.add(name, outcome)
    return [tally.report() for tally in tallies.values()]


def _one_run(path: Path) -> Tally:
    run = Tally("")
    run.unfinished = True
    for line in path.read_text(encoding="ascii", errors="replace").splitlines():
        event, _, name = line.partition(" ")
        if event in _OUTCOMES:
            run.name(name, _OUTCOMES[event])
        elif event == "broken":
            run.not_loaded(name)
        elif event == "end":
            run.unfinished = False
    return run


def junit(folders: Iterable[Path], since_ns: int) -> list[TestReport]:
    """From the files that were written after `since_ns`, as one report."""
    tally = Tally(JUNIT, recorded=True)
    for path in sorted({path for folder in folders for path in _new_xml(folder, since_ns)}):
        with log.ignoring(OSError, SyntaxError, ValueError, LookupError):  # it is unreadable, or not XML after all
            _read_junit(path, tally)
    return [tally.report()] if tally.seen else []


def _new_xml(folder: Path, since_ns: int) -> Iterator[Path]:
    for _, entries, enter in tree.walk(folder):
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not _NO_REPORTS.fullmatch(entry.name):
                enter.append(entry)
            elif entry.name.endswith(".xml") and _is_readable(entry):
                info = entry.stat(follow_symlinks=False)
                if min(info.st_mtime_ns, tree.changed_ns(info)) > since_ns:  # anyone can set an mtime
                    yield Path(entry)


def _is_readable(entry: os.DirEntry[str]) -> bool:
    info = tree.lstat(entry.path) if entry.is_file(follow_symlinks=False) else None
    return info is not None and info.st_size < _LARGEST and os.access(entry, os.R_OK)


def _read_junit(path: Path, tally: Tally) -> None:
    from xml.etree import ElementTree

    data = path.read_bytes()
    if b"<testsuite" not in data[:4096] or b"<!ENTITY" in data:
        return
    root = ElementTree.fromstring(data)
    tally.seen = True
    for case in root.iter("testcase"):
        name = case.get("name", "")
        problems = [child for child in case if child.tag in ("failure", "error")]
        skipped = case.find("skipped") is not None or case.get("status") in ("notrun", "disabled", "skipped")
        if problems and (_NOT_A_TEST.fullmatch(name) or problems[0].get("message") == "collection failure"):
            tally.not_loaded()
        else:
            test = "::".join(filter(None, (case.get("classname"), name)))
            tally.add(test, "skipped" if skipped else "failed" if problems else "passed")
