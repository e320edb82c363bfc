"""Finds a project's tasks, checks and tests by reading its files. Nothing here runs any of them."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loopcron.config.table import MAX_BYTES

RUNS_TESTS = (
    r"(?<![\w-])(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats"
    r"|(?:npm|pnpm|yarn|bun|deno|go|cargo|make|just|mvn|gradlew?|dotnet|mix|rake|swift)(?: run| -\S+)* (?:--)?test"
    r"|node --test|run[_-]?tests?)\b"
)
_TEST_FOLDERS = ("tests", "test", "spec", "__tests__")
_TEST_FILES = {
    "test_*.py": r"test_.*\.py",
    "*_test.py": r".*_test\.py",
    "*_test.go": r".*_test\.go",
    "*.test.*": r".*\.test\.[cm]?[jt]sx?",
    "*.spec.*": r".*\.spec\.[cm]?[jt]sx?",
}
_SKIPPED_FOLDERS = ("node_modules", "venv", "vendor", "target", "build", "dist", "site-packages", "__pycache__")
_MOST_FOLDERS = 500
_CHECKING = r"(?:tests?|check|lint|type-?check|types|verify|build)"
_LOCKS = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "bun": "bun.lock"}
_RUNNERS = {"gnumakefile": "make", "makefile": "make", "justfile": "just", ".justfile": "just"}
_TOOLS = (
    (("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini"), r"^\[(?:tool[.:])?pytest", "{python} -m pytest -q"),
    (("pyproject.toml",), r"^\[tool\.ruff", "{python} -m ruff check ."),
    (("pyproject.toml", "mypy.ini"), r"^\[(?:tool\.)?mypy", "{python} -m mypy ."),
    (("Cargo.toml",), r"^\[(?:package|workspace)", "cargo test"),
    (("go.mod",), r"^module ", "go test ./..."),
)


class Task(NamedTuple):
    name: str
    command: str
    place: str


def text_of(path: Path) -> str:
    """Empty if it is missing or too large. Only its plain words matter, so an odd byte in a comment does no harm."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def tasks(folder: Path) -> Iterator[Task]:
    """Its make targets, just recipes and package scripts."""
    for file in sorted(name for name in os.listdir(folder) if name.lower() in _RUNNERS):
        for number, line in enumerate(text_of(folder / file).split("\n"), 1):
            if target := re.match(r"([A-Za-z][\w-]*) *:(?![:=])", line):
                yield Task(target[1], f"{_RUNNERS[file.lower()]} {target[1]}", f"{file}:{number}")
    text = text_of(folder / "package.json")
    runner = next((name for name, lock in _LOCKS.items() if (folder / lock).exists()), "npm")
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        for name, script in json.loads(text)["scripts"].items():
            if "no test specified" not in script:
                number = text.count("\n", 0, text.find(json.dumps(name), text.find('"scripts"'))) + 1
                yield Task(name, f"{runner} run {shlex.quote(name)}", f"package.json:{number}")


def checks(folder: Path) -> list[Task]:
    """Commands that tell whether the project is sound."""
    found = [task for task in tasks(folder) if re.fullmatch(_CHECKING, task.name)]
    python = ".venv/bin/python" if (folder / ".venv/bin/python").exists() else "python3"
    for names, sign, command in _TOOLS:
        holders = (name for name in names if re.search(sign, text_of(folder / name), re.M))
        found += [Task("", command.format(python=python), name) for name in holders][:1]
    if not any("pytest" in task.command for task in found):
        tests = (name for name, _ in test_files(folder) if re.search(r"(?:^|/)test_[^/]*\.py$", name))
        found += [Task("", f"{python} -m pytest -q", name) for name in tests][:1]
    for path in sorted(path for glob in ("*.sh", "scripts/*.sh") for path in folder.glob(glob)):
        if re.fullmatch(rf"(?:run[_-])?{_CHECKING}", path.stem):
            name = path.relative_to(folder).as_posix()
            found.append(Task("", f"{'bash' if 'bash' in text_of(path)[:40] else 'sh'} {name}", name))
    return list({task.command: task for task in found}.values())


def test_files(workspace: Path) -> Iterator[tuple[str, str]]:
    """Each test file's name, with a glob that would protect it. In a large tree, only those nearest the top."""
    queue = [("", "")]
    for folder, within in queue:
        _, folders, names = next(os.walk(workspace / folder), ("", [], []))
        for name in sorted(names):
            glob = next((glob for glob, shape in _TEST_FILES.items() if re.fullmatch(shape, name)), "")
            if glob or (within and not name.startswith(".")):
                yield folder + name, within or glob
        for name in sorted(folders):
            if len(queue) < _MOST_FOLDERS and name[0] != "." and name not in _SKIPPED_FOLDERS:
                glob = f"{folder}{name}/**" if name in _TEST_FOLDERS else ""
                queue.append((f"{folder}{name}/", within or glob))


def test_globs(workspace: Path) -> list[str]:
    return sorted({glob for _, glob in test_files(workspace)})
