"""The one way in which loopcron runs git."""

import os
import shutil

import pytest

from loopcron.util import git
from loopcron.workspace import ignored

pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("git"), reason="needs git and sh")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    assert runner(folder).run("init", cwd=folder).code == 0
    return folder


def runner(project, path=None, **variables):
    return git.GitRunner({"PATH": path or os.environ["PATH"], "HOME": str(project.parent), **variables}, [project])


def script(file, body):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)
    return file


def test_a_failure_is_a_result(project):
    result = runner(project).run("cat-file", "-t", "nothing", cwd=project)
    assert (result.code, result.out) == (128, b"") and result.err.startswith("fatal: ")


def test_a_git_that_hangs_is_killed_and_defers_the_run(project, monkeypatch):
    os.mkfifo(project / ".git" / "index")  # git waits for ever to open it
    monkeypatch.setattr(git, "TIMEOUT", 1)
    monkeypatch.setenv("HOME", str(project.parent))
    with pytest.raises(git.GitTimeout, match="`git ls-files` did not finish in 1 seconds") as caught:
        ignored.tracked(project, ["build"], frozenset())
    assert caught.value.outcome == "deferred"


def test_a_git_that_a_worker_could_have_written_is_not_found(project):
    written = script(project / "bin" / "git", "exit 0")
    outside = project.parent / "links"
    outside.mkdir()
    (outside / "git").symlink_to(written)
    with pytest.raises(git.GitMissing):
        runner(project, f"{written.parent}:bin:{outside}").run("version", cwd=project)


def test_the_repository_cannot_make_git_start_a_program(project):
    hook = script(project / ".git" / "hooks" / "post-index-change", f"touch {project}/ran")
    (project / "file").touch()
    runner(project).run("config", "core.fsmonitor", str(hook), cwd=project)
    assert runner(project).run("add", "file", cwd=project).code == 0
    assert not (project / "ran").exists()


def test_the_variables_of_a_hook_are_dropped(project):
    assert runner(project, GIT_DIR="elsewhere").run("rev-parse", "--git-dir", cwd=project).out == b".git\n"
