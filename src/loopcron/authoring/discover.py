"""Finds repeated work that could be a loop, in commits, CI files, scripts, the crontab and agents' transcripts."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from loopcron import backend
from loopcron.authoring import project
from loopcron.errors import LoopcronError
from loopcron.redact.shapes import masked
from loopcron.util.git import GitRunner
from loopcron.util.markdown import folded
from loopcron.util.text import one_line

MOST_COMMITS = 2_000
MOST_YEARS = 2
MAX_TRANSCRIPT_BYTES = 100_000_000
_CI = (".github/workflows/*.y*ml", ".gitlab-ci.yml", ".circleci/config.yml", "azure-pipelines.yml", ".ci/*")
_SCRIPTS = ("*.sh", "scripts/*", "script/*", "bin/*", "tools/*")
_NOT_TYPED = ("<", "[Request interrupted", "Caveat:", "# AGENTS.md")
_NOT_NEW_WORK = r"Revert |(?:fixup|squash|amend)!"
_OCCURRENCES = ("commit", "transcript")
_UPDATE = r"\b(?:bump|updat|upgrad|refresh|sync|regenerat|rebuild)\w*\b"
_CHORES = {
    "Prepare the next release": r"^(?:\w+: )?(?:(?:bump|release|start|prepare)(?: the)? version\b"
    r"|release:? v?\d|v?\d+\.\d+\.\d)",
    "Keep the dependencies up to date": rf"{_UPDATE}.{{0,30}}\b(?:deps|dependenc|lock ?file|packages|requirements)"
    r"|^bump \S+ (?:from|to) v?\d|\(deps(?:-dev)?\)|\b(?:npm|pnpm|cargo|poetry|bundle|go) (?:update|outdated)\b"
    r"|\bpip.compile|\buv lock|dependabot|renovate|pre.commit autoupdate|^deps:|^\w+: \S+@[\^~]?\d",
    "Fix known vulnerabilities": r"\bCVE \d|\b(?:npm|pip|cargo).audit\b|vulnerabilit|security (?:fix|patch|scan)",
    "Keep the changelog up to date": rf"(?:{_UPDATE}|\b(?:write|draft)\b).{{0,20}}(?:changelog|release notes)",
    "Keep the docs true to the code": rf"{_UPDATE}.{{0,20}}\b(?:docs|documentation|readme)\b",
    "Fix flaky tests": r"\b(?:de)?flak(?:y|e|iness)\b",
    "Keep the tests passing": r"\b(?:fix|repair|mend)\w* (?:the |a )?(?:failing |broken )?(?:tests?|ci|build)\b",
    "Keep lint and formatting clean": r"\b(?:fix|appease|satisfy)\w* (?:the )?(?:lint|formatting|mypy|clippy)"
    r"|\b(?:run|apply) (?:black|prettier|gofmt|rustfmt|cargo fmt|the formatter)|^reformat\b",
    "Fix typos and dead links": r"\b(?:fix|correct)\w*\b.{0,20}\b(?:typos?|spelling|(?:dead|broken) links?)\b",
    "Keep the translations up to date": rf"{_UPDATE}.{{0,20}}\b(?:translations?|locales?|i18n)\b",
    "Keep generated files fresh": rf"\bregenerat|{_UPDATE}.{{0,20}}\b(?:snapshots|fixtures|generated)\b",
    "Triage new issues": r"^triage\b|\btriag(?:e|ed|ing)\b.{0,20}\b(?:issues|bugs|tickets)\b|\b(?:issue|bug) triage\b",
}
_FILLER = (
    "a an the to of for in on and or it this that is please can could you me my our now again from with at yes ok "
    "go ahead continue do fix fixes wip minor small more some stuff changes update commit initial thanks try"
)


class Sign(NamedTuple):
    source: Literal["commit", "transcript", "timer", "ci", "script"]
    place: str
    text: str
    when: str = ""


class Candidate(NamedTuple):
    wish: str
    evidence: list[Sign]

    @property
    def times(self) -> int:
        """How often it was seen to be done or asked for. A script only shows that it could be."""
        return sum(sign.source in _OCCURRENCES for sign in self.evidence)

    @property
    def months(self) -> int:
        """A chore comes back month after month, while a migration is many commits in one week."""
        return len({sign.when[:7] for sign in self.evidence if sign.source in _OCCURRENCES})

    @property
    def repeated(self) -> bool:
        return self.times > 1

    @property
    def timed(self) -> bool:
        return any(sign.source == "timer" for sign in self.evidence)

    @property
    def has_tooling(self) -> bool:
        files = {sign.place.partition(":")[0] for sign in self.evidence}
        return self.wish in _CHORES and len(files) > 1


def candidates(signs: Iterable[Sign]) -> list[Candidate]:
    """Repeated work, the steadiest first; then leads, which are on a timer or have tooling but were not seen twice."""
    groups: dict[object, Candidate] = {}
    filler = set(_FILLER.split())
    for sign in signs:
        plain = re.sub(r"(?<=\w)[_-](?=\w)", " ", folded(sign.text[:300]))
        both = f"{sign.text}\n{plain}"
        chore = next((name for name, shape in _CHORES.items() if re.search(shape, both, re.I)), None)
        words = frozenset(word for word in re.findall(r"\w+", plain) if not re.search(r"\d", word)) - filler
        if chore or sign.source == "timer" or len(words) > 1:
            groups.setdefault(chore or words, Candidate(chore or sign.text, [])).evidence.append(sign)
    found = [each for each in groups.values() if each.repeated or each.timed or each.has_tooling]
    return sorted(found, key=lambda each: (-each.months, -each.times, -len(each.evidence)))


def _line(text: str) -> str:
    return one_line(masked(text[:4000]), 200)


def commits(folder: Path) -> list[Sign]:
    by_people = ("--no-merges", "--invert-grep", "--grep=^Loopcron-Loop:")
    recent = (f"-{MOST_COMMITS}", f"--since={MOST_YEARS}.years")  # what was last done long ago is no chore today
    log = ("log", "--encoding=UTF-8", *by_people, *recent, "--format=%h %aI %s", "--", ".")
    done = GitRunner(os.environ).run(*log, cwd=folder)
    if done.code:
        raise LoopcronError(one_line(done.err).removeprefix("fatal: "))
    rows = (line.split(" ", 2) for line in done.out.decode(errors="replace").split("\n") if line)
    # A cherry-pick keeps its date and subject, and is the same work.
    once = {(when, subject): id for id, when, subject in rows if not re.match(_NOT_NEW_WORK, subject)}
    return [Sign("commit", id, _line(subject), when[:10]) for (when, subject), id in once.items()]


def ci(folder: Path) -> Iterator[Sign]:
    for name in _files(folder, _CI):
        text = project.text_of(folder / name)
        named = re.search(r"^name:(.*?)(?:[ \t]#.*)?$", text, re.M)
        title = (named and named[1].strip().strip("\"'")) or Path(name).stem
        for number, line in enumerate(text.split("\n"), 1):
            step = line.strip().removeprefix("- ").removeprefix("run: ")
            if timer := re.match(r"""\s*-?\s*cron: *["']?([^"'#]+)""", line):
                yield Sign("timer", f"{name}:{number}", _line(title), timer[1].strip())
            elif step and not step.startswith("#"):
                yield Sign("ci", f"{name}:{number}", _line(step))


def scripts(folder: Path) -> Iterator[Sign]:
    yield from (Sign("script", task.place, task.command) for task in project.tasks(folder))
    yield from (Sign("script", name, name) for name in _files(folder, _SCRIPTS))


def crontab() -> Iterator[Sign]:
    table: bytes = cast(Any, backend.find("crontab")).read()  # only this backend has a table
    for number, line in enumerate(table.decode(errors="replace").split("\n"), 1):
        job = re.match(r"\s*(@(?!reboot)\w+|[\d*]\S*(?:\s+\S+){4})\s+(.+)", line)
        if job and " # loopcron:" not in line:
            yield Sign("timer", f"crontab:{number}", _line(job[2]), job[1])


def transcript_files(named: Iterable[Path]) -> list[Path]:
    """Every size is checked before any file is read."""
    files = (file for path in named for file in (sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]))
    found = {file.resolve(): file for file in files}
    for file in found.values():
        if not file.is_file():
            raise LoopcronError(f"{file} is not a file. Name a transcript (.jsonl), or a folder of them.")
        if file.stat().st_size > MAX_TRANSCRIPT_BYTES:
            raise LoopcronError(f"{file} is larger than {MAX_TRANSCRIPT_BYTES:,} bytes. Name smaller transcripts.")
    return list(found.values())


def requests(files: Iterable[Path]) -> list[Sign]:
    """What the user typed to Claude Code or Codex. Asking twice in one session is one piece of work."""
    found: dict[tuple[str, str], Sign] = {}
    for file in files:
        asked: set[str] = set()
        with open(file, encoding="utf-8-sig", errors="replace") as lines:
            for number, raw in enumerate(lines, 1):
                text, when = _request(raw)
                if text and not text.startswith(_NOT_TYPED) and text not in asked:
                    asked.add(text)
                    # A forked session repeats its parent's messages, with their times.
                    found.setdefault((when or str(file), text), Sign("transcript", f"{file}:{number}", text, when[:10]))
    return list(found.values())


def _request(raw: str) -> tuple[str, str]:
    """What the user typed in one line of a transcript, and when. Both are empty for any other line."""
    try:
        record = json.loads(raw) if '"user' in raw or '"User' in raw else {}  # most lines need not be parsed
    except (ValueError, RecursionError):
        return "", ""
    content: object = None
    match record:
        case {"type": "user", "message": {"content": content}}:
            if any(map(record.get, ("isMeta", "isSidechain", "isCompactSummary"))):
                content = None
        case {"type": "event_msg", "payload": {"type": "user_message", "message": content}}:
            pass
        case {"type": "event_msg", "payload": {"item": {"type": "UserMessage", "content": content}}}:
            pass
    if isinstance(content, list):
        texts = (str(block.get("text", "")) for block in content if isinstance(block, dict))
        content = " ".join(text for text in texts if not text.startswith(_NOT_TYPED))
    return (_line(content), str(record.get("timestamp", ""))) if isinstance(content, str) else ("", "")


def _files(folder: Path, globs: Iterable[str]) -> list[str]:
    paths = sorted(path for glob in globs for path in folder.glob(glob) if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths[:500]]
