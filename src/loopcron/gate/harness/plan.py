"""Which of the workers' changes a check could rest on, and what those files were like before."""

import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from loopcron.gate.harness import files, leftovers, testcode, tools
from loopcron.gate.harness.files import Original, is_test, text_of
from loopcron.gate.harness.reach import MAKEFILES, Reach
from loopcron.runtime.context import RoundContext
from loopcron.util import log, tree
from loopcron.util.paths import is_real, under
from loopcron.workspace import walk
from loopcron.workspace.diffs import FileChange
from loopcron.workspace.patterns import Patterns

_CODE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|swift|c|cc|cpp|sh|bats)$")
_BUILD_FILES = ("noxfile.py", "Rakefile", "Taskfile.yml", "CMakeLists.txt", "meson.build", "pom.xml", "build.gradle")
_LARGEST_READ = 2_000_000


class WorkerChanges:
    """The work, without what the loop lets its worker change."""

    def __init__(self, context: RoundContext, work: list[FileChange]) -> None:
        loop = context.loop
        self._workspace = loop.workspace
        allowed = Patterns(loop.may_change)
        writable = under(path for path in loop.writable if not loop.workspace.is_relative_to(path))
        saved = {change.name: change for change in work if not change.ignored}
        self._all = {change.name: change for change in self._ignored(work)} | saved
        self._changes = [
            change
            for name, change in sorted(self._all.items())
            if not (allowed(name) or writable(loop.workspace / name) or str(loop.workspace / name) in context.made)
        ]

    def _ignored(self, work: list[FileChange]) -> Iterator[FileChange]:
        """What these held before is not known, so they count as new."""
        for change in work:
            if not change.ignored or change.verb == "deleted":
                continue
            names = self._planted_in(change.name) if change.name.endswith("/") else [change.name]
            for name in names:
                if leftovers.is_installed(name) and not leftovers.is_tampered(self._workspace, name):
                    continue
                yield FileChange(name, "added", None, self._bytes(name), ignored=True)

    def _planted_in(self, folder: str) -> list[str]:
        """An ignored folder with many changes is mostly a build's output, so little in it counts."""
        top = self._workspace / folder
        found = walk.files(top, ignore=False) if is_real(top) else ()
        changes = (FileChange(folder + name, "added", None, None) for name, _ in found)
        return [each.name for each in changes if each.name.endswith("/conftest.py") or files.shadows(each, ("",))]

    def _bytes(self, name: str) -> bytes | None:
        path = self._workspace / name
        with log.ignoring(OSError, ValueError):
            if (
                path.resolve().is_relative_to(self._workspace)
                and path.is_file()
                and path.stat().st_size < _LARGEST_READ
            ):
                return path.read_bytes()
        return None

    def versions(self, name: str) -> list[str]:
        change = self._all.get(name)
        found = (change.before, change.after) if change else (self._bytes(name),)
        return [text_of(data) for data in found if data is not None and b"\0" not in data]

    def harness(self, reach: Reach, *, had_tests: bool) -> list[Original]:
        """`had_tests`: the check is known to have run some at the baseline."""
        found = [original for change in self._changes if (original := self._original(change, reach, had_tests))]
        found = [original for original in found if reach.runs(original.programs) or original.name in reach.scripts]
        if not found or had_tests:
            return found
        old_code = [name for name in self._old_names if _CODE.search(name)]
        if not old_code:  # a project that is built from nothing
            return [each for each in found if self._all[each.name].verb != "added" or leftovers.is_installed(each.name)]
        if reach.programs.isdisjoint(tools.LINTERS) and self._has_its_first_tests(old_code):
            return [original for original in found if not self._only_sets_up_tests(original)]
        return found

    def _has_its_first_tests(self, old_code: list[str]) -> bool:
        added = any(is_test(change.name) and _CODE.search(change.name) for change in self._changes)
        return added and not any(is_test(name) or name.endswith(".rs") for name in old_code)

    def _only_sets_up_tests(self, original: Original) -> bool:
        change = self._all[original.name]
        is_settings = files.is_known(change.name) and not change.ignored and not files.shadows(change, ("",))
        return is_settings and (change.verb == "added" or change.name.endswith(("pyproject.toml", "setup.cfg")))

    def _original(self, change: FileChange, reach: Reach, had_tests: bool) -> Original | None:
        name = change.name
        added = change.verb == "added"
        if leftovers.is_on_path(name):
            return Original(name, None) if leftovers.is_tampered(self._workspace, name) else None
        if change.ignored and leftovers.is_installed(name):
            return Original(name, None, tools.NODE if "node_modules/" in name else tools.PYTHON)
        if files.shadows(change, tuple(reach.folders)):
            return Original(name, None, tools.PYTHON)
        starts_a_runner = had_tests and name.endswith("sh")
        if name in reach.scripts and not added and (starts_a_runner or not is_test(name)):
            return Original(name, change.before)
        if added and name in reach.targets and not change.ignored and "." not in name:  # make finds it up to date
            return Original(name, None, tools.MAKE)
        if added and self._is_first_of_its_kind(name):
            return None
        if name in reach.makefiles:
            others = sorted(reach.makefiles - {name})
            included = "\n".join(text for other in others for text in self.versions(other)[:1])
            return _renamed(files.original(change._replace(name="Makefile"), included), name)
        original = files.original(change)
        named = name in reach.settings or name.removesuffix(".py").replace("/", ".") in reach.settings
        if named and not added and not original and not files.is_known(name) and not is_test(name):
            return Original(name, change.before)
        return original

    def _is_first_of_its_kind(self, name: str) -> bool:
        """Where there were no targets to run, writing them is the work."""
        folder, base = posixpath.split(name)
        if base in MAKEFILES:
            return not any(self._is_old(posixpath.join(folder, other)) for other in MAKEFILES if other != base)
        return not folder and base in _BUILD_FILES

    def _is_old(self, name: str) -> bool:
        if name in self._all:
            return self._all[name].verb != "added"
        path = self._workspace / name
        return any(entry.name == path.name for entry in tree.listing(path.parent))  # in this very case

    @cached_property
    def _old_names(self) -> list[str]:
        names = {name for name, _ in walk.files(self._workspace)} | self._all.keys()
        return [name for name in names if name not in self._all or self._all[name].verb != "added"]

    def everything(self) -> list[Original]:
        """The baseline, as far as it was saved."""
        return [Original(name, change.before) for name, change in self._all.items() if not change.ignored]

    def tests(self) -> list[Original]:
        """Every test as it was."""
        return [original for change in self._changes if (original := _test_as_it_was(change))]

    def edits_to(self, failed: Collection[str] | None) -> list[Original]:
        """The test files whose changes could make one of the `failed` tests pass. None: any test may have failed."""
        found = [(change, _test_as_it_was(change)) for change in self._changes]
        return [original for change, original in found if original and self._may_help(change, failed)]

    def _may_help(self, change: FileChange, failed: Collection[str] | None) -> bool:
        name = change.name
        old, new = text_of(change.before), text_of(change.after)
        if change.verb == "added":
            return self._acts_on_others(name, new)
        if change.before is None or change.after is None:
            return True
        if not is_test(name):
            old, new = testcode.rust_test_code(old), testcode.rust_test_code(new)
            if not old:
                return False
        edited = testcode.edited_tests(name, old, new)
        if edited is None or (name.endswith("conftest.py") and self._overrides_a_fixture(name, old, new)):
            return True
        if failed is None:
            return bool(edited)
        base = posixpath.basename(name)
        package = name.endswith(".go") and any("::" not in test for test in failed)
        did_not_load = package or any(test.endswith((base, base.removesuffix(".py"))) for test in failed)
        return any(did_not_load or _is_named(each, test) for each in edited for test in failed)

    def _acts_on_others(self, name: str, text: str) -> bool:
        """Whether a new test file is more than new tests."""
        if name.endswith("conftest.py") and self._overrides_a_fixture(name, "", text):
            return True
        return testcode.patches_others(name, text)

    def _overrides_a_fixture(self, name: str, old: str, new: str) -> bool:
        added = testcode.fixtures(new) - testcode.fixtures(old)
        above = (f"{folder.as_posix()}/conftest.py".removeprefix("./") for folder in Path(name).parents[1:])
        inherited = {each for other in above for text in self.versions(other)[:1] for each in testcode.fixtures(text)}
        return not added.isdisjoint(inherited | {"tmp_path", "capsys", "capfd", "caplog", "monkeypatch"})


def _is_named(name: str, test: str) -> bool:
    """Runners add a test's file, its class and its parameters to its name. Some fill in a template."""
    fixed = re.split(r"\$\{|%\w", name)[0].replace("\\", "")
    return re.search(rf"(?<!\w){re.escape(fixed)}" + r"(?!\w)" * (fixed == name), test) is not None


def _renamed(original: Original | None, name: str) -> Original | None:
    return original._replace(name=name) if original else None


def _test_as_it_was(change: FileChange) -> Original | None:
    if change.ignored and not change.name.endswith("conftest.py"):
        return None
    if is_test(change.name):
        return Original(change.name, change.before)
    if change.name.endswith(".rs") and change.before and change.after:
        old, new = text_of(change.before), text_of(change.after)
        if testcode.rust_test_code(old) != testcode.rust_test_code(new):
            return Original(change.name, testcode.rust_tests(old, new).encode(errors="surrogateescape"))
    return None
