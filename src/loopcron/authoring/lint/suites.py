"""Test suites: which commands run one, and where its files are."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

RUNS_TESTS = (
    r"(?<![\w-])(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats"
    r"|(?:npm|pnpm|yarn|bun|deno|go|cargo|make|just|mvn|gradlew?|dotnet|mix|rake|swift)(?: run| -\S+)* (?:--)?test"
    r"|node --test|run[_-]?tests?)\b"
)
_FOLDERS = ("tests", "test", "spec", "__tests__")
_FILES = {
    "test_*.py": r"test_.*\.py",
    "*_test.py": r".*_test\.py",
    "*_test.go": r".*_test\.go",
    "*.test.*": r".*\.test\.[cm]?[jt]sx?",
    "*.spec.*": r".*\.spec\.[cm]?[jt]sx?",
}
_NOT_OURS = ("node_modules", "venv", "vendor", "target", "build", "dist", "site-packages", "__pycache__")
_MOST_FOLDERS = 500


def test_files(workspace: Path) -> Iterator[tuple[str, str]]:
    """Each with a glob that would protect it. In a large tree, only those nearest the top."""
    queue = [("", "")]
    for folder, within in queue:
        _, folders, names = next(os.walk(workspace / folder), ("", [], []))
        for name in sorted(names):
            glob = next((glob for glob, shape in _FILES.items() if re.fullmatch(shape, name)), "")
            if glob or (within and not name.startswith(".")):
                yield folder + name, within or glob
        for name in sorted(folders):
            if len(queue) < _MOST_FOLDERS and name[0] != "." and name not in _NOT_OURS:
                queue.append((f"{folder}{name}/", within or (f"{folder}{name}/**" if name in _FOLDERS else "")))
