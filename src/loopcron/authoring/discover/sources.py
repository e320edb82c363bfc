"""Where signs of work are found. All of it is only read, and shown as text."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loopcron.authoring import project
from loopcron.errors import LoopcronError
from loopcron.redact.shapes import masked
from loopcron.util.text import one_line

MOST_COMMITS = 2_000
MOST_YEARS = 2
MAX_TRANSCRIPT_BYTES = 100_000_000
_CI = (".github/workflows/*.y*ml", ".gitlab-ci.yml", ".circleci/config.yml", "azure-pipelines.yml", ".ci/*")
_SCRIPTS = ("*.sh", "scripts/*", "script/*", "bin/*", "tools/*")
_NOT_TYPED = ("<", "[Request interrupted", "Caveat:", "# AGENTS.md")


class Sign(NamedTuple):
    source: Literal["commit", "transcript", "timer", "ci", "script"]
    place: str
    text: str
    when: str = ""


def _line(text: str) -> str:
    return one_line(masked(text[:4000]), 200)


def commits(folder: Path) -> list[Sign]:
    if not (git := shutil.which("git")):
        raise LoopcronError("git is not installed")
    by_people = ("--no-merges", "--invert-grep", "--grep=^Loopcron-Loop:")
    recent = (f"-{MOST_COMMITS}", f"--since={MOST_YEARS}.years")  # what was last done long ago is no chore today
    log = ["log", "--no-show-signature", "--encoding=UTF-8", *by_people, *recent, "--format=%h %aI %s", "--", "."]
    done = subprocess.run([git, *log], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise LoopcronError(one_line(done.stderr.decode(errors="replace")).removeprefix("fatal: "))
    rows = (line.split(" ", 2) for line in done.stdout.decode(errors="replace").split("\n") if line)
    # A cherry-pick keeps its date and subject, and is the same work.
    once = {(when, subject): id for id, when, subject in rows}
    own = ((key, id) for key, id in once.items() if not re.match(r"Revert |(?:fixup|squash|amend)!", key[1]))
    return [Sign("commit", id, _line(subject), when[:10]) for (when, subject), id in own]


def ci(folder: Path) -> Iterator[Sign]:
    for path in _files(folder, _CI):
        name, text = path.relative_to(folder).as_posix(), project.text_of(path)
        named = re.search(r"^name:(.*?)(?:[ \t]#.*)?$", text, re.M)
        title = (named and named[1].strip().strip("\"'")) or path.stem
        for number, line in enumerate(text.split("\n"), 1):
            if timer := re.match(r"""\s*-?\s*cron: *["']?([^"'#]+)""", line):
                yield Sign("timer", f"{name}:{number}", _line(title), timer[1].strip())
            elif (step := line.strip().removeprefix("- ").removeprefix("run: ")) and not step.startswith("#"):
                yield Sign("ci", f"{name}:{number}", _line(step))


def scripts(folder: Path) -> Iterator[Sign]:
    yield from (Sign("script", task.place, task.command) for task in project.tasks(folder))
    for path in _files(folder, _SCRIPTS):
        yield Sign("script", name := path.relative_to(folder).as_posix(), name)


def crontab() -> Iterator[Sign]:
    from loopcron_backends.crontab import Backend

    for number, line in enumerate(Backend().read().decode(errors="replace").split("\n"), 1):
        job = re.match(r"\s*(@(?!reboot)\w+|[\d*]\S*(?:\s+\S+){4})\s+(.+)", line)
        if job and " # loopcron:" not in line:
            yield Sign("timer", f"crontab:{number}", _line(job[2]), job[1])


def transcript_files(named: Iterable[Path]) -> list[Path]:
    """Every size is checked before any file is read."""
    found = {
        file.resolve(): file for path in named for file in (sorted(path.rglob("*.jsonl")) if path.is_dir() else [path])
    }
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
                record = _record(raw) if '"user' in raw or '"User' in raw else {}  # most lines need not be parsed
                if (text := _line(_typed(record))) and not text.startswith(_NOT_TYPED) and text not in asked:
                    asked.add(text)
                    # A forked session repeats its parent's messages, with their times.
                    when = str(record.get("timestamp", ""))
                    found.setdefault((when or str(file), text), Sign("transcript", f"{file}:{number}", text, when[:10]))
    return list(found.values())


def _record(raw: str) -> dict[str, Any]:
    try:
        record = json.loads(raw)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _typed(record: dict[str, Any]) -> str:
    content: object
    match record:
        case {"type": "user", "message": {"content": content}}:
            if any(map(record.get, ("isMeta", "isSidechain", "isCompactSummary"))):
                return ""
        case {"type": "event_msg", "payload": {"type": "user_message", "message": content}}:
            pass
        case {"type": "event_msg", "payload": {"item": {"type": "UserMessage", "content": content}}}:
            pass
        case _:
            return ""
    if isinstance(content, list):
        texts = (str(block.get("text", "")) for block in content if isinstance(block, dict))
        return " ".join(text for text in texts if not text.startswith(_NOT_TYPED))
    return content if isinstance(content, str) else ""


def _files(folder: Path, globs: Iterable[str]) -> list[Path]:
    return sorted(path for glob in globs for path in folder.glob(glob) if path.is_file())[:500]
