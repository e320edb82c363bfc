"""What files hold in a commit."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from loopcron.errors import LoopcronError
from loopcron.util.git import GitRunner

_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
"""To fetch a missing file, git would run a program that the repository's settings name."""


def read(top: Path, commit: str, files: Sequence[Path], untrusted: Sequence[Path]) -> dict[Path, bytes]:
    """`top` is the checkout that holds `files`. Those that the commit lacks are left out, and all if git fails."""
    files = [file for file in files if str(file).isprintable()]
    asked = "".join(f"{commit}:{file.relative_to(top).as_posix()}\n" for file in files)
    try:
        result = GitRunner(os.environ, untrusted).run("cat-file", "--batch", cwd=top, stdin=asked, env=_OFFLINE)
    except (LoopcronError, OSError):
        return {}
    answers = io.BytesIO(result.out)
    found = {}
    for file in files:
        size = answers.readline().rstrip().rpartition(b" ")[2]
        if size.isdigit():
            found[file] = answers.read(int(size) + 1)[:-1]
    return found
