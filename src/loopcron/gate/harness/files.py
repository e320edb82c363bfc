"""Which files are tests, which are part of the harness, and what a harness file was like before the work."""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from loopcron.gate.harness import manifests, testcode, tools
from loopcron.workspace.diffs import FileChange

_TEST = re.compile(
    r"""(?:^|/)(?:
      (?:tests?|specs?|e2e|testdata|test[-_]\w+|\w+[-_]tests|fixtures?|goldens?|snapshots?|expected|cassettes
        |__(?:tests|mocks|snapshots|fixtures)__)/.*
    | conftest\.py | tests?\.(?:py|[cm]?[jt]s|rs|rb|sh|c) | test[-_][^/]*\.(?:py|[cm]?[jt]s|rb|sh|bash|c|cc|cpp)
    | [^/]*[-_](?:tests?|spec)\.(?:py|go|rs|rb|sh|bash|[cm]?[jt]sx?|c|cc|cpp|exs)
    | [^/]*\.(?:test|spec|cy|test-d)\.\w+ | [^/]*(?:Tests?|IT|Spec)\.(?:java|kt|scala|groovy|cs|php|swift)
    | [^/]*\.(?:snap|ambr|golden|expected|bats|feature) | [^/]*\.(?:approved|expected|golden)\.\w+
    | expected(?:[-_][^/]*)?\.(?:txt|out|json|csv|xml|html|ya?ml)
    )$""",
    re.X,
)
_RUNNER_MODULES = tools.PYTHON_TESTS | tools.PYTHON_LINTERS | {"_pytest", "pluggy", "iniconfig", "py", "pygments"}
_SHADOWED = (_RUNNER_MODULES | sys.stdlib_module_names | {"packaging", "pytest_cov", "xdist"}) - {"test", "this"}
_MODULE = re.compile(r"(\w+)(?:/__init__|/__main__)?\.(?:py|(?:[\w-]+\.)?(?:so|pyd))")
_SCRIPT = r"\.[cm]?[jt]s"
MAKEFILE = r"(?:GNUm|[Mm])akefile|\.?[Jj]ustfile"

Restorer = Callable[[str, str], str]


class _Kind(NamedTuple):
    pattern: str
    """For the end of a file's name, from a slash on."""
    programs: frozenset[str]
    """Those that read it."""
    restore: Restorer | None = None
    """For a file of which only some parts count."""


def _plug_ins(old: str, new: str) -> str:
    return old if "pytest11" in new else new


_KINDS = (
    _Kind(r"conftest\.py", tools.PYTHON_TESTS, testcode.conftest),
    _Kind(r"\.?pytest\.(?:ini|toml)|\.coveragerc(?:\.toml)?|(?:unittest|nose2)\.cfg", tools.PYTHON_TESTS),
    _Kind(r"[^/]*-info/entry_points\.txt", tools.PYTHON_TESTS, _plug_ins),
    _Kind(r"pyproject\.toml", tools.PYTHON, manifests.pyproject),
    _Kind(r"setup\.cfg|tox\.ini", tools.PYTHON, manifests.ini),
    _Kind(r"setup\.py", tools.PYTHON, partial(manifests.hunks, r"pytest11|test_suite")),
    _Kind(r"noxfile\.py|to(?:x\.toml|xfile\.py)|hatch\.toml", tools.PYTHON_TASKS),
    _Kind(r"(?:site|user)customize(?:\.py|/__init__\.py)|[^/]*\.py[co]", tools.PYTHON),
    _Kind(r"[^/]*\.pth", tools.PYTHON, lambda old, new: new if "\0" in new else old),  # PyTorch has that ending too
    _Kind(
        r"\.?(?:ruff|ty|pyrefly)\.toml|\.flake8|\.?mypy\.ini|\.?pylintrc(?:\.toml)?|pyrightconfig\.json|\.isort\.cfg"
        r"|\.bandit|\.pydocstyle\w*|\.pycodestyle|\.codespellrc",
        tools.PYTHON_LINTERS,
    ),
    _Kind(r"package\.json", tools.NODE, manifests.package_json),
    _Kind(
        r"\.npmrc|\.yarnrc(?:\.yml)?",
        tools.NODE_TASKS,
        partial(manifests.hunks, r"(?i)shell|script|node-?options|path|if-present|workspace"),
    ),
    _Kind(r"bunfig\.toml|\.pnpmfile\.cjs|turbo\.json|nx\.json", tools.NODE_TASKS),
    _Kind(
        r"(?:jest|vitest|vite|ava|playwright|cypress|karma|babel|nyc|node)\.(?:[\w-]+\.)?(?:conf|config|setup|workspace)"
        rf"\.\w+|\.(?:mocha|nyc|c8|tap|babel|swc)rc[\w.]*|mocha\.opts|jasmine\.json|setupTests{_SCRIPT}",
        tools.NODE_TESTS,
    ),
    _Kind(
        r"(?:eslint|prettier|stylelint|xo)\.config\.\w+|\.(?:eslint|prettier|stylelint|oxlint)(?:rc[\w.]*|ignore)"
        r"|eslint-suppressions\.json|biome\.jsonc?|\.markdownlint[\w.-]*",
        tools.NODE_LINTERS,
    ),
    _Kind(r"[jt]sconfig[\w.-]*\.json", tools.NODE_LINTERS | {"jest", "vitest"}),
    _Kind(rf"{MAKEFILE}|Makefile\.\w+|[^/]*\.(?:mk|mak|just)", tools.MAKE, manifests.makefile),
    _Kind(r"Taskfile\.ya?ml", frozenset({"task"})),
    _Kind(r"Cargo\.toml", tools.RUST, manifests.cargo),
    _Kind(r"\.cargo/config(?:\.toml)?|\.config/nextest\.toml|\.?(?:clippy|rustfmt|tarpaulin)\.toml", tools.RUST),
    _Kind(r"build\.rs|rust-toolchain(?:\.toml)?", tools.RUST),
    _Kind(r"go\.mod", tools.GO, partial(manifests.hunks, r"^(?:ignore|godebug)\b")),
    _Kind(r"[^/]*_test\.go", tools.GO, testcode.go_hooks),
    _Kind(r"go\.work|\.golangci\.\w+|staticcheck\.conf", tools.GO),
    _Kind(
        r"pom\.xml|(?:build|settings)\.gradle(?:\.kts)?|gradle\.properties",
        tools.JVM,
        partial(
            manifests.hunks,
            r"(?i)skip|<excludes?>|<includes?>|exclude\w*[ (]+['\"]|ignoreFail|FailureIgnore|enabled|onlyIf|minimum",
        ),
    ),
    _Kind(r"\.mvn/[\w.]+\.config|mvnw|gradlew|junit-platform\.properties|checkstyle[\w-]*\.xml", tools.JVM),
    _Kind(r"Rakefile|[^/]*\.rake|\.rspec|\.rubocop\w*\.yml|\.simplecov|(?:spec|rails|test)_helper\.rb", tools.RUBY),
    _Kind(r"CMakeLists\.txt|meson\.build", tools.CMAKE | tools.MAKE, partial(manifests.hunks, r"(?i)test|Werror")),
    _Kind(
        r"\.?shellcheckrc|\.yamllint[\w.]*|\.hadolint\.ya?ml|\.clang-(?:tidy|format)|\.pre-commit-config\.yaml"
        r"|\.vale\.ini|[._]?typos\.toml|\.semgrepignore|\.editorconfig",
        tools.OTHER_LINTERS | {"prettier"},
    ),
    _Kind(r"\.(?:git|rg)?ignore", tools.HONOUR_GITIGNORE, manifests.gitignore),
)


class Original(NamedTuple):
    """A file without the workers' changes to the harness, or to the tests."""

    name: str
    data: bytes | None
    """None: there was no such file."""
    programs: frozenset[str] = tools.KNOWN
    """Those that it can affect."""


def is_test(name: str) -> bool:
    """Test code, fixtures, snapshots and expected output."""
    return _TEST.search(name) is not None


def is_harness(change: FileChange) -> bool:
    """Whether it changes how a check measures, as far as the file alone tells. `reach` finds a check's own scripts."""
    return original(change) is not None


def original(change: FileChange, included: str = "") -> Original | None:
    """None if it is no change to the harness. `included` is the text of the other makefiles that the checks read."""
    name = change.name
    if shadows(change, ("", "src/", "lib/", "test/", "tests/")):
        return Original(name, None, tools.PYTHON)
    if re.search(r"(?:^|/)src/(?:.*/)?build\.rs$", name):  # a module, and not cargo's build script
        return None
    if name.endswith("/go.mod") and change.verb == "added":  # which takes its folder out of ./...
        return Original(name, None, tools.GO)
    kind = _kind_of(name)
    if kind is None or (change.ignored and change.verb == "deleted"):
        return None
    whole = Original(name, change.before, kind.programs)
    if kind.restore is None or (change.after is None and change.verb != "deleted"):
        return whole
    old, new = text_of(change.before), text_of(change.after)
    try:
        if kind.restore is not manifests.makefile:
            restored = kind.restore(old, new)
        elif change.before is None:
            return whole
        else:
            restored = manifests.makefile(old, new, included)
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        return whole
    if restored == new:
        return None
    partly = restored and change.after is not None
    return whole._replace(data=restored.encode(errors="surrogateescape")) if partly else whole


def is_known(name: str) -> bool:
    """Whether a file of that name can be part of the harness."""
    return _kind_of(name) is not None


def _kind_of(name: str) -> _Kind | None:
    return next((kind for kind in _KINDS if re.search(rf"(?:^|/)(?:{kind.pattern})$", name)), None)


def shadows(change: FileChange, folders: tuple[str, ...]) -> bool:
    """Whether it is a new module that Python would import from one of `folders`, before one that a runner needs."""
    inside = (change.name.removeprefix(folder) for folder in folders if change.name.startswith(folder))
    modules = (_MODULE.fullmatch(name) for name in inside)
    return change.verb in ("added", "wrote") and any(module and module[1] in _SHADOWED for module in modules)


def text_of(data: bytes | None) -> str:
    return (data or b"").decode(errors="surrogateescape")
