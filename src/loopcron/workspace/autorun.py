"""Files that the user's own tools run or obey unasked: git hooks, editor tasks, CI workflows, agents' settings.

They act outside any sandbox, so a worker may not change them unless the loop opens them.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loopcron.loop import LoopConfig
from loopcron.util import tree
from loopcron.util.git import GitMissing, GitRunner
from loopcron.util.paths import real
from loopcron.workspace import ignored, rebuildable, scan, walk
from loopcron.workspace.patterns import Patterns

_LEFTHOOK = ("lefthook", ".lefthook", "lefthook-local", ".lefthook-local")
_ANYWHERE = frozenset((
    *(".husky", ".githooks", ".lefthook", ".lefthook-local", ".pre-commit-config.yaml", ".pre-commit-config.yml"),
    *(f"{name}.{kind}" for name in _LEFTHOOK for kind in ("yml", "yaml", "toml", "json")),
    *(".overcommit.yml", ".gitconfig", ".gitmodules", ".ripgreprc", ".envrc", "mise.toml", ".mise.toml"),
    *("mise.local.toml", ".mise.local.toml", ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile"),
    *(".vscode", ".idea", ".zed", ".exrc", ".nvim.lua", ".nvimrc", ".dir-locals.el"),
    *(".claude", ".mcp.json", ".codex", ".agents", ".cursor", ".gemini", ".windsurf", ".continue", ".roo", ".kiro"),
    *(".opencode", "opencode.json", ".aider.conf.yml", ".devcontainer", ".devcontainer.json"),
))  # fmt: skip
_AT_TOP = frozenset((
    *(".github/workflows", ".github/actions", ".github/hooks", ".gitea/workflows", ".forgejo/workflows", ".gitpod.yml"),
    *(".gitlab-ci.yml", ".gitlab/ci", ".circleci", ".buildkite", ".travis.yml", ".drone.yml", ".woodpecker"),
    *(".woodpecker.yml", "azure-pipelines.yml", "bitbucket-pipelines.yml", "jenkinsfile"),
))  # fmt: skip
_INERT = re.compile(
    r"(?:^|/)(?:\.idea/(?!runConfigurations/|tools/|watcherTasks|startup)|\.vscode/extensions\.json$"
    r"|\.claude/(?:worktrees/|[^/]+\.lock$))"
)
"""Nothing runs these, or the user's tools write them all the time. A change to one does not hold the loop."""
_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-checkout", "post-merge", "pre-push")
_DEPTH = 4
_MOST_REPOSITORIES = 20


class AutorunRules(NamedTuple):
    """Paths are relative to the workspace."""

    hooks: list[str]
    """Where git finds hooks."""
    writable: list[str]
    may_change: list[str]

    @classmethod
    def of(cls, loop: LoopConfig, hooks: Iterable[Path] = ()) -> "AutorunRules":
        named = [glob for glob in loop.may_change if glob.strip("*/")]  # "**" names nothing in particular
        return cls(_inside(loop.workspace, hooks), _inside(loop.workspace, loop.writable), named)

    def forbids(self, name: str) -> bool:
        """Whether a worker may not write this file."""
        parts = name.lower().split("/")
        listed = not _ANYWHERE.isdisjoint(parts[:_DEPTH]) or ignored.top_finder(_AT_TOP)(name.lower())
        listed = listed or ignored.top_finder(self.hooks)(name)
        return bool(listed) and not (self._opens(name) or _INERT.search(name))

    def read_only(self, workspace: Path) -> list[Path]:
        """What exists, as whole folders where the loop opens nothing in them. A link counts with its target."""
        found = []
        for top in self._tops(workspace):
            files = self._files(workspace, top)
            closed = [workspace / name for name in files if not self._opens(name)]
            opened = self._opens(top) or self._opens(f"{top}/\0") or len(closed) < len(files)
            opened = opened or any(name.startswith(f"{top}/") for name in (*self.writable, *self.may_change))
            found += closed if opened else [workspace / top]
            targets = _inside(workspace, (real(path) for path in closed if path.is_symlink()))
            found += [workspace / name for name in targets if not self._opens(name)]
        return found

    def watched(self, workspace: Path) -> list[Path]:
        """The files whose change a person must see."""
        names = _inside(workspace, scan.files_in(self.read_only(workspace)))
        return [workspace / name for name in names if not _INERT.search(name)]

    def _opens(self, name: str) -> bool:
        return bool(ignored.top_finder(self.writable)(name)) or _patterns(tuple(self.may_change))(name)

    def _tops(self, workspace: Path) -> Iterator[str]:
        yield from (name for name in self.hooks if os.path.lexists(workspace / name))
        for folder, entries, enter in tree.walk(workspace):
            for entry in entries:
                name = folder + entry.name
                if entry.name.lower() in _ANYWHERE or name.lower() in _AT_TOP:
                    yield name
                elif tree.is_folder(entry) and folder.count("/") + 1 < _DEPTH and ignored.is_work(name, frozenset()):
                    enter += [] if rebuildable.is_rebuildable(entry.path) else [entry]

    @staticmethod
    def _files(workspace: Path, top: str) -> list[str]:
        return [name for name, _ in ignored.files_at(workspace, top, frozenset(), lambda folder: True)]


@cache
def _patterns(globs: tuple[str, ...]) -> Patterns:
    return Patterns(globs)


def git_hooks(workspace: Path, git_folders: Iterable[Path], environ: Mapping[str, str]) -> list[Path]:
    """The folders that `core.hooksPath` names, and the files that hooks in .git are links to."""
    found = []
    git = GitRunner({**environ, "PATH": os.defpath + os.pathsep + environ.get("PATH", "")}, [workspace])
    for folder in sorted({folder for folder in git_folders if folder.name == ".git"})[:_MOST_REPOSITORIES]:
        found += [real(hook) for hook in map(Path, tree.listing(folder / "hooks")) if hook.is_symlink()]
        found.append(real(folder / "hooks"))
        try:
            named = git.run("config", "--path", "--null", "--get-all", "core.hooksPath", cwd=folder.parent).out
        except GitMissing:
            continue
        for name in filter(None, os.fsdecode(named).split("\0")):
            path = real(folder.parent / name)
            found += [path / hook for hook in _HOOKS] if path in (workspace, walk.repository(workspace)) else [path]
    return [path for path in found if ".git" not in path.parts]


def _inside(workspace: Path, paths: Iterable[Path]) -> list[str]:
    """Naming the whole workspace names nothing in it."""
    return [path.relative_to(workspace).as_posix() for path in paths if workspace in path.parents]
