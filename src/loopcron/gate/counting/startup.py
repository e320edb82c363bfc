"""Runs as `sitecustomize` in each Python that a check starts, and records what pytest and unittest run.

loopcron copies this file and never imports it. It must suit any Python from 3.7, and print and change nothing.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)
_VARIABLE = "LOOPCRON_REPORTS"


class _Recording:
    """One run, as a line for each event. A run that the tests themselves start is not recorded."""

    def __init__(self, runner: str) -> None:
        self._folder = os.environ.pop(_VARIABLE, None)
        self._process = os.getpid()
        self._write = os.write  # tests may patch it
        self._file = None
        if self._folder:
            import time

            name = f"{time.time_ns()}-{self._process}.{runner}"
            try:
                self._file = os.open(os.path.join(_HERE, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            except OSError:
                return

    def add(self, event: str, name: str = "") -> None:
        if self._file is not None:
            try:
                self._write(self._file, f"{event} {name}".encode("unicode_escape") + b"\n")
            except OSError:
                self._file = None

    def end(self) -> None:
        self.add("end")
        if self._folder:
            os.environ[_VARIABLE] = self._folder


class _PytestPlugin:
    def pytest_sessionstart(self) -> None:
        self._recording = _Recording("pytest")

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._recording.add("broken" if report.failed else "skipped", report.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed or (not is_subtest and (report.skipped or (report.passed and report.when == "call"))):
            self._recording.add(report.outcome, report.nodeid)

    def pytest_unconfigure(self) -> None:
        if hasattr(self, "_recording"):
            self._recording.end()


def _follow_pytest(module: Any) -> None:
    original = module.get_config

    def get_config(*args: Any, **options: Any) -> Any:
        config = original(*args, **options)
        if _VARIABLE in os.environ:
            config.pluginmanager.register(_PytestPlugin(), "loopcron")
        return config

    module.get_config = get_config


def _follow_unittest(module: Any) -> None:
    original = module.TextTestRunner.run

    def run(self: Any, test: Any) -> Any:
        if _VARIABLE not in os.environ:
            return original(self, test)
        recording = _Recording("unittest")
        make_result = self._makeResult
        results = []

        def make_followed_result() -> Any:
            result = make_result()
            add_success = result.addSuccess

            def record_success(case: Any) -> None:
                recording.add("passed", case.id())
                add_success(case)

            result.addSuccess = record_success
            results.append(result)
            return result

        self._makeResult = make_followed_result
        try:
            return original(self, test)
        finally:
            del self._makeResult
            for result in results:
                _record_the_rest(result, recording)
            recording.end()

    module.TextTestRunner.run = run


def _record_the_rest(result: Any, recording: _Recording) -> None:
    for case, _ in (*result.skipped, *result.expectedFailures):
        recording.add("skipped", case.id())
    for case in (*(case for case, _ in (*result.failures, *result.errors)), *result.unexpectedSuccesses):
        name = getattr(case, "test_case", case).id()  # a subtest fails its test
        if type(case).__name__ == "_FailedTest":
            recording.add("broken", name.partition("_FailedTest.")[2])
        elif type(case).__name__ == "_ErrorHolder":  # as in "setUpClass (module.Class)"
            recording.add("broken", name.partition("(")[2].rstrip(")"))
        else:
            recording.add("failed", name)


class _ImportHook:
    """Waits for a runner to be imported, so that other programs pay nothing."""

    def __init__(self) -> None:
        self._waiting = {"_pytest.config": _follow_pytest, "unittest.runner": _follow_unittest}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        follow = self._waiting.pop(name, None)
        if follow is None:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or not hasattr(spec.loader, "path"):  # the loader of a zip file serves other modules too
            return None
        execute = spec.loader.exec_module

        def execute_and_follow(module: Any) -> None:
            execute(module)
            follow(module)

        spec.loader.exec_module = execute_and_follow
        return spec

    def invalidate_caches(self) -> None:
        pass


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    if _VARIABLE in os.environ:
        sys.meta_path.insert(0, _ImportHook())
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file stands in front of
    except ImportError as problem:
        if problem.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
