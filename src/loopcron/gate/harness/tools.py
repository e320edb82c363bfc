"""The programs that checks are known to run, by what they do."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PYTHON_TESTS = _names("pytest py.test unittest nose2 coverage tox nox")
PYTHON_LINTERS = _names(
    "ruff flake8 pylint mypy pyright basedpyright ty pyrefly black isort bandit pydocstyle pycodestyle pyflakes "
    "interrogate vulture codespell deptry"
)
PYTHON_TASKS = _names("tox nox hatch pdm poe task pixi invoke")
PYTHON = PYTHON_TESTS | PYTHON_LINTERS | PYTHON_TASKS | {"python"}
NODE_TESTS = _names("node jest vitest mocha ava tap jasmine karma playwright cypress c8 nyc")
NODE_LINTERS = _names("eslint prettier tsc biome oxlint stylelint xo standard markdownlint markdownlint-cli2")
NODE_TASKS = _names("npm yarn pnpm bun npx")
NODE = NODE_TESTS | NODE_LINTERS | NODE_TASKS
MAKE = _names("make gmake just")
RUST = _names("cargo clippy rustfmt")
GO = _names("go gotestsum vet gofmt golangci-lint staticcheck")
JVM = _names("mvn mvnw gradle gradlew")
RUBY = _names("rake rspec rubocop")
CMAKE = _names("cmake ctest meson ninja")
OTHER_LINTERS = _names("shellcheck yamllint hadolint clang-tidy clang-format pre-commit vale typos semgrep")

TESTS = PYTHON_TESTS | NODE_TESTS | JVM | _names("cargo go gotestsum rake rspec ctest bats")
LINTERS = (
    PYTHON_LINTERS | NODE_LINTERS | OTHER_LINTERS | _names("clippy rustfmt vet gofmt golangci-lint staticcheck rubocop")
)
HONOUR_GITIGNORE = _names("ruff black ty mypy prettier biome oxlint eslint typos semgrep pre-commit rg")
BUILDERS = MAKE | NODE_TASKS | JVM | CMAKE | _names("cargo go tsc coverage")
UTILITIES = _names(
    "[ [[ : test true false exit return echo printf cat grep egrep rg diff cmp ls wc head tail sort uniq cut tr sed "
    "awk find jq git gh curl wget date sleep cd pwd mkdir rm cp mv touch tee set export unset for in done fi case esac "
    "} read local shift trap dirname basename stat mktemp"
)
"""These may read a settings file, but no setting changes what they do."""
KNOWN = PYTHON | NODE | MAKE | RUST | GO | JVM | RUBY | CMAKE | TESTS | LINTERS | UTILITIES
