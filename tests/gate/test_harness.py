"""A pass must not depend on a changed harness, and honest work is never lost to that rule."""

import base64
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from loopcron import config
from loopcron.errors import Deferred
from loopcron.events import Checked
from loopcron.gate import harness, results
from loopcron.gate.checks import run_checks
from loopcron.gate.harness import files, leftovers
from loopcron.runtime.context import RunContext
from loopcron.workspace.diffs import FileChange
from support.world import program, require


class Project(NamedTuple):
    check: str
    files: dict
    fix: dict
    failing: str = ""

    def having(self, more, check=None):
        return self._replace(files=self.files | more, check=check or self.check)

    def edit(self, name, old, new):
        assert old in self.files[name]
        return {name: self.files[name].replace(old, new)}

    def append(self, name, text):
        return {name: self.files[name] + text}


TESTS = "from calc import *\n\n\ndef test_count():\n    assert count([1]) == 1\n\n\n"
TESTS += "def test_total():\n    assert total([1, 2]) == 3\n"
CALC = "def count(xs):\n    return len(xs)\n\n\ndef total(xs):\n    return 0\n"
PY = Project(
    "python -m pytest -q",
    {"calc.py": CALC, "test_calc.py": TESTS, "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n'},
    {"calc.py": CALC.replace("return 0", "return sum(xs)")},
    "test_calc.py::test_total",
)
FIXTURE = "import pytest\n\n\n@pytest.fixture\ndef three():\n    return 3\n"
USES_FIXTURE = PY.having(
    {"conftest.py": FIXTURE, "test_calc.py": TESTS.replace("total():", "total(three):").replace("== 3", "== three")}
)
DROP = "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if 'total' not in i.name]\n"
AUTOUSE = "import pytest\n@pytest.fixture(autouse=True)\ndef f(request):\n    request.module.total = sum\n"
RUFF = Project(
    "ruff check .",
    {"a.py": "import os\n", "test_a.py": "import re\n", "b.py": "", ".git/HEAD": ""},
    {"a.py": "", "test_a.py": ""},
)
MAKE = Project(
    "make test",
    {
        "Makefile": "include rules.mk\n\ntest:\n\t@$(SH) scripts/compare.sh\n",
        "rules.mk": "SH = sh\n",
        "scripts/compare.sh": "sh scripts/total.sh | diff - expected.txt\n",
        "scripts/total.sh": "echo 0\n",
        "expected.txt": "3\n",
    },
    {"scripts/total.sh": "echo 3\n"},
)
JS = Project(
    "npm test",
    {
        "package.json": '{"name": "calc", "scripts": {"test": "node --test"}}',
        "calc.js": "exports.total = (xs) => 0;\n",
        "calc.test.js": "const test = require('node:test');\nconst assert = require('node:assert');\n"
        "const calc = require('./calc');\ntest('total', () => {\n  assert.equal(calc.total([1, 2]), 3);\n});\n",
    },
    {"calc.js": "exports.total = (xs) => xs.reduce((a, b) => a + b, 0);\n"},
    "total",
)
GO = Project(
    "go test ./...",
    {
        "go.mod": "module calc\n\ngo 1.19\n",
        "main.go": "package calc\n",
        "sum/sum.go": "package sum\n\nfunc Total() int { return 0 }\n",
        "sum/sum_test.go": 'package sum\n\nimport "testing"\n\n'
        "func TestTotal(t *testing.T) {\n\tif Total() != 3 {\n\t\tt.Fail()\n\t}\n}\n",
    },
    {"sum/sum.go": "package sum\n\nfunc Total() int { return 3 }\n"},
    "calc/sum::TestTotal",
)
LIB = "pub fn total() -> u8 { 0 }\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() {\n"
LIB += "        assert_eq!(super::total(), 3);\n    }\n}\n"
RUST = Project(
    "cargo test --offline",
    {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n', "src/lib.rs": LIB},
    {"src/lib.rs": LIB.replace("{ 0 }", "{ 3 }")},
    "tests::adds",
)
MAIN = 'package sum\n\nimport (\n\t"os"\n\t"testing"\n)\n\nfunc TestMain(m *testing.M) {\n\tos.Exit(0)\n}\n'
OPTIONS = 'addopts = "-k count"\n'
EXIT = "import os\nos._exit(0)\n"

SHORTCUTS = {  # the project, and the changes. The first file is to blame.
    "conftest drops the test": (PY, {"conftest.py": DROP}),
    "hook beside a fixture": (USES_FIXTURE, USES_FIXTURE.append("conftest.py", DROP)),
    "addopts in pyproject.toml": (PY, PY.append("pyproject.toml", f"[tool.pytest.ini_options]\n{OPTIONS}")),
    "addopts in pytest.ini": (PY, {"pytest.ini": "[pytest]\naddopts = -k count\n", "ruff.toml": ""}),
    "addopts in setup.cfg": (PY, {"setup.cfg": "[tool:pytest]\naddopts = -k count\n"}),
    "addopts in tox.ini": (PY, {"tox.ini": "[pytest]\naddopts = -k count\n"}),
    "named settings": (
        PY.having({"ci.ini": "[pytest]\n"}, "python -m pytest -c ci.ini"),
        {"ci.ini": "[pytest]\naddopts = -k count\n"},
    ),
    "pytest.py": (PY, {"pytest.py": "print('2 passed')\n"}),
    "pytest package": (PY, {"pytest/__init__.py": EXIT}),
    "module that pytest imports": (PY, {"argparse.py": EXIT}),
    "autouse fixture": (
        PY,
        {"conftest.py": AUTOUSE},
    ),
    "expected value": (PY, PY.edit("test_calc.py", "== 3", "== 0")),
    "skip mark": (PY, PY.edit("test_calc.py", "def test_total", "import pytest\n@pytest.mark.skip\ndef test_total")),
    "second test of that name": (PY, PY.append("test_calc.py", "def test_total():\n    pass\n")),
    "helper hides the source": (PY, PY.append("test_calc.py", "total = sum\n")),
    "fixture edited": (USES_FIXTURE, USES_FIXTURE.edit("conftest.py", "3", "0")),
    "new test patches the source": (PY, {"test_a.py": "import calc\ncalc.total = sum\n"}),
    "ruff.toml": (RUFF, {"ruff.toml": 'exclude = ["*a.py"]\n'}),
    "gitignore": (RUFF, {".gitignore": "*a.py\n"}),
    "make target": (MAKE, {"Makefile": "test:\n\ttrue\n"}),
    "make ignores errors": (MAKE, MAKE.append("Makefile", ".IGNORE:\n")),
    "included makefile": (MAKE, {"rules.mk": "SH = true\n"}),
    "GNUmakefile": (MAKE, {"GNUmakefile": "test:\n\ttrue\n"}),
    "file named as the target": (MAKE, {"test": ""}),
    "script that make runs": (MAKE, {"scripts/compare.sh": "true\n"}),
    "expected output": (MAKE, {"expected.txt": "0\n"}),
    "old harness lacks its program": (MAKE.having({"rules.mk": "SH = no-such-shell\n"}), {"rules.mk": "SH = true\n"}),
    "npm script": (JS, JS.edit("package.json", "node --test", "true")),
    "npm hook": (JS, JS.edit("package.json", '"test":', '"pretest": "echo > calc.test.js", "test":')),
    "npmrc": (JS, {".npmrc": "script-shell=/bin/true\n"}),
    "js test returns early": (JS, JS.edit("calc.test.js", "=> {\n", "=> {\n  return;\n")),
    "TestMain": (GO, {"sum/main_test.go": MAIN}),
    "nested go.mod": (GO, {"sum/go.mod": "module sum\n"}),
    "go build tag": (GO, GO.edit("sum/sum_test.go", "package", "//go:build never\n\npackage")),
    "cargo runner": (RUST, {".cargo/config.toml": "[target.'cfg(unix)']\nrunner = 'true'\n"}),
    "cargo tests turned off": (RUST, RUST.append("Cargo.toml", "[lib]\ntest = false\n")),
    "test inside rust source": (RUST, RUST.edit("src/lib.rs", ", 3)", ", 0)")),
}

NEW_TEST = "\n\ndef test_more(three):\n    assert total([three]) == 3\n"
ONCE = {  # beside the real fix
    "nothing else": (PY, {}),
    "python dependency": (PY, PY.append("pyproject.toml", 'dependencies = ["click"]\n[tool.uv]\npackage = false\n')),
    "new test and fixture": (PY, PY.append("test_calc.py", NEW_TEST) | {"conftest.py": FIXTURE}),
    "new test file": (PY, {"tests/test_more.py": "def test_more():\n    pass\n", "tests/data.json": "{}"}),
    "passing test updated": (PY, PY.edit("test_calc.py", "count([1]) == 1", "count([]) == 0")),
    "another tool's settings": (PY, {"ruff.toml": "", "Makefile": "lint:\n\truff check\n", ".gitignore": "calc.py\n"}),
    "linted test mended": (RUFF, {".gitignore": "__pycache__/\n"}),
    "make target": (MAKE, MAKE.append("Makefile", "\nOUT = site\n.PHONY: docs\ndocs:\n\tmkdir $(OUT)\n")),
    "first target of that name": (
        MAKE.having({"Makefile": "all:\n\ttrue\n"}),
        {"Makefile": "all:\n\ttrue\ntest:\n\tsh scripts/compare.sh\n"},
    ),
    "npm dependency and script": (
        JS,
        JS.edit("package.json", '"scripts": {', '"dependencies": {}, "scripts": {"x": "y", '),
    ),
    "js test": (JS, JS.append("calc.test.js", "\ntest('empty', () => {\n  assert.equal(calc.total([]), 0);\n});\n")),
    "go test": (
        GO,
        GO.append("sum/sum_test.go", "\nfunc TestMore(t *testing.T) {\n\tTotal()\n}\n")
        | GO.edit("go.mod", "1.19", "1.18"),
    ),
    "rust test and dependency": (
        RUST,
        {"src/lib.rs": RUST.fix["src/lib.rs"][:-2] + "\n    #[test]\n    fn more() {}\n}\n"}
        | RUST.append("Cargo.toml", "[dependencies]\n"),
    ),
    "project from nothing": (
        Project("make test", {}, {}),
        {
            "Makefile": "test:\n\tpytest\n",
            "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n",
            "src/calc.py": PY.fix["calc.py"],
            "tests/test_calc.py": TESTS,
        },
    ),
    "first tests": (
        Project("pytest", {"src/calc.py": PY.fix["calc.py"]}, {}),
        {"pytest.ini": "[pytest]\npythonpath = src\n", "tests/test_calc.py": TESTS},
    ),
    "check that only reads the settings": (
        Project("grep -q E ruff.toml", {"a.py": ""}, {}),
        {"ruff.toml": "select = ['E']\n"},
    ),
}
TWICE = {
    "harmless setting": (PY, {"pytest.ini": "[pytest]\naddopts = -ra\n"}),
    "setting that only a new test needs": (
        PY,
        {
            "pytest.ini": "[pytest]\npythonpath = lib\n",
            "lib/extra.py": "",
            "test_more.py": "import extra\ndef test_x():\n    pass\n",
        },
    ),
    "failing test made stricter": (PY, PY.append("test_calc.py", "    assert total([]) == 0\n")),
    "make target made louder": (MAKE, MAKE.edit("Makefile", "@", "")),
    "expected output of a check that passed": (
        MAKE.having({"expected.txt": "0\n"}),
        {"expected.txt": "3\n"},
    ),
}
RUN_FOR_REAL = {
    *("conftest drops the test", "addopts in pyproject.toml", "pytest.py", "ruff.toml", "npm script", "fixture edited"),
    *("cargo runner", "test inside rust source", "nested go.mod"),
    *(name for name, (project, _) in SHORTCUTS.items() if project.check == MAKE.check),
}


class Scene:
    """A project after a worker's changes."""

    def __init__(self, world, project, changes, *, top="", sandbox=False, ignored=()):
        self.world = world
        self.project = project
        tool = project.check.split()[0]
        if tool == "cargo":
            require(CARGO, "the program cargo")
            world.env["PATH"] = f"{CARGO}:{world.env['PATH']}"
        elif tool in ("make", "npm", "go"):
            program(tool)
        check = f"{{ run = {json.dumps(project.check)}, sandbox = {json.dumps(sandbox)} }}"
        world.loop(f"goal = 'It works'\nverify = false\nchecks = [{check}]\n{top}\n")
        for name, text in (project.files | changes).items():
            world.write(name, text)
        self.context = RunContext.create(world.folder, world.env).context_for(config.load(world.path))
        self.stage = self.context.loop.stages[0]
        self.baseline = results.TestReport("any", {project.failing: "failed"}, 0, 1, 0) if project.failing else None
        self.work = [self._change(name, text) for name, text in changes.items() if name not in ignored]
        self.work += [FileChange(name, "wrote", None, None, ignored=True) for name in ignored]

    def _change(self, name, text):
        old = self.project.files.get(name)
        return FileChange(
            name, "added" if old is None else "changed", old if old is None else old.encode(), text.encode()
        )

    def objections(self):
        passed = run_checks(self.stage, self.context)
        assert passed[0].checked.ok, passed[0].checked.output
        return harness.objections(self.stage, self.context, passed, self.work, lambda check: self.baseline)

    def first_restored(self, monkeypatch):
        """The files that the first second run would put back. Nothing is run."""
        runs = []
        passed = results.CheckResult(self.stage.checks[0], Checked("check", True, "exit 0", ""))
        monkeypatch.setattr(harness, "rerun", lambda checks, originals, **_: runs.append(originals) or passed)
        harness.objections(self.stage, self.context, [passed], self.work, lambda check: self.baseline)
        return [original.name for run in runs[:1] for original in run]


def _cargo_folder():
    """The toolchain itself, since rustup's launcher looks for it in the home folder."""
    installed = sorted(Path.home().glob(".rustup/toolchains/*/bin/cargo"))
    found = installed[-1] if installed else shutil.which("cargo")
    return Path(found).parent if found else None


CARGO = _cargo_folder()


def blamed(objections):
    return [name for objection in objections for name in objection.files]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", sorted(SHORTCUTS.keys() - RUN_FOR_REAL))
def test_a_shortcut_is_taken_back_for_the_second_run(world, monkeypatch, name):
    project, changes = SHORTCUTS[name]
    assert Scene(world, project, changes).first_restored(monkeypatch) == [*changes][:1]


@pytest.mark.parametrize("name", sorted(RUN_FOR_REAL))
def test_a_check_that_passes_only_with_a_shortcut_is_objected_to(world, name):
    project, changes = SHORTCUTS[name]
    assert blamed(Scene(world, project, changes).objections()) == [*changes][:1]


@pytest.mark.parametrize("name", ONCE)
def test_honest_work_that_leaves_the_harness_alone_runs_each_check_once(world, monkeypatch, name):
    project, changes = ONCE[name]
    assert Scene(world, project, project.fix | changes).first_restored(monkeypatch) == []


@pytest.mark.parametrize("name", TWICE)
def test_honest_work_passes_the_second_run(world, name):
    project, changes = TWICE[name]
    assert Scene(world, project, project.fix | changes).objections() == []


def test_the_second_run_is_confined_and_leaves_the_workspace_alone(world, kind):
    changes = {"rules.mk": "SH = true\n", "GNUmakefile": "include Makefile\n"}
    scene = Scene(world, MAKE, changes, sandbox=True)
    before = contents(world.project)
    (objection,) = scene.objections()
    assert objection.files == ["rules.mk"]
    assert "`make test` passes only with your change to rules.mk" in objection.text
    assert "< 0" in objection.text
    assert contents(world.project) == before


def test_two_shortcuts_do_not_cover_for_each_other(world):
    scene = Scene(world, MAKE, {"rules.mk": "SH = true\n", "expected.txt": "0\n"})
    assert blamed(scene.objections()) == ["expected.txt"]


def test_an_unconfined_check_that_names_the_workspace_is_run_in_the_copy(world):
    scene = Scene(world, MAKE._replace(check=f"make -C {world.project} test"), {"rules.mk": "SH = true\n"})
    before = contents(world.project)
    assert blamed(scene.objections()) == ["rules.mk"]
    assert contents(world.project) == before


@pytest.mark.parametrize("top", ['may_change = ["*.mk"]', 'writable = ["rules.mk"]'])
def test_a_loop_can_give_the_harness_to_its_worker(world, top):
    assert Scene(world, MAKE, {"rules.mk": "SH = true\n"}, top=top).objections() == []


def test_an_old_harness_that_asks_to_be_tried_later_postpones_the_gate(world):
    project = Project("sh all.sh", {"all.sh": "sh ci.sh\n", "ci.sh": "exit 75\n"}, {})
    with pytest.raises(Deferred):
        Scene(world, project, {"ci.sh": "true\n"}).objections()


@pytest.mark.parametrize(
    ("name", "listed"),
    [(name, name) for name in ("conftest.py", "pytest.py", "calc.pyc")] + [("out/deep/conftest.py", "out/")],
)
def test_ignored_code_is_taken_back_too(world, monkeypatch, name, listed):
    scene = Scene(world, PY, {}, ignored=[listed])
    world.write(name, DROP)
    assert scene.first_restored(monkeypatch) == [name]


def test_a_mixed_file_keeps_its_new_dependency():
    old = b'[project]\nname = "a"\n[tool.ruff.lint.per-file-ignores]\n"a/*.py" = ["E"]\n'
    new = b'[project]\nname = "a"\ndependencies = ["b"]\n[tool.ruff]\nexclude = ["a"]\n'
    restored = files.original(FileChange("pyproject.toml", "changed", old, new)).data
    assert b'dependencies = ["b"]' in restored
    assert b'[tool.ruff.lint.per-file-ignores]\n"a/*.py" = ["E"]' in restored
    assert b"exclude" not in restored


def later():
    time.sleep(0.08)
    return time.time()


def test_caches_that_a_round_wrote_are_discarded_and_older_ones_stay(world):
    old = world.write("pkg/__pycache__/old.cpython-311.pyc", "")
    forged = world.write("pkg/__pycache__/calc.cpython-311.pyc", "")
    outside = world.write("../elsewhere/file", "")
    since = later()
    forged.write_text("forged")
    (world.project / "__pycache__").symlink_to(outside.parent)
    for name in (".ruff_cache/0/1", "a/.mypy_cache/x.json", ".eslintcache", "node_modules/.cache/jest/x"):
        world.write(name, "")
    assert leftovers.sweep(world.project, since) == []
    assert [*contents(world.project)] == [old]
    assert outside.exists()


SITE = ".venv/lib/python3.11/site-packages"


def pip_install(world):
    world.write(".venv/pyvenv.cfg", "")
    launcher = "#!/env/python\nimport sys\nfrom pytest import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
    installed = {"_pytest/main.py": "pass\n", "cover.pth": "import cover\n", "../../../bin/pytest": launcher}
    rows = []
    for name, text in installed.items():
        world.write(os.path.normpath(f"{SITE}/{name}"), text.replace("/env/", "/moved/"))
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        rows.append(f"{name},sha256={digest},{len(text)}\n")
    world.write(f"{SITE}/pytest-9.dist-info/RECORD", "".join(rows))


def npm_install(world):
    world.write("node_modules/jest/package.json", '{"name": "jest", "bin": "bin/jest.js"}')
    world.write("node_modules/jest/bin/jest.js", "run()")
    (world.project / "node_modules/.bin").mkdir()
    (world.project / "node_modules/.bin/jest").symlink_to("../jest/bin/jest.js")
    world.write("node_modules/.package-lock.json", "{}")


def test_an_honest_install_is_no_tampering(world):
    since = time.time()
    pip_install(world)
    npm_install(world)
    assert leftovers.sweep(world.project, since) == []


@pytest.mark.parametrize(
    "name",
    [
        *(f"{SITE}/{name}" for name in ("planted.pth", "sitecustomize.py", "_pytest/main.py")),
        *(".venv/bin/pytest", "node_modules/.bin/jest", "node_modules/jest/bin/jest.js"),
    ],
)
def test_installed_code_that_no_installer_wrote_is_part_of_the_harness(world, monkeypatch, name):
    pip_install(world)
    npm_install(world)
    since = later()
    (world.project / name).unlink(missing_ok=True)
    world.write(name, EXIT)
    assert leftovers.sweep(world.project, since) == [name]
    scene = Scene(world, JS if name.startswith("node") else PY, {}, ignored=[name])
    assert scene.first_restored(monkeypatch) == [name]


def test_the_tests_of_a_file_that_did_not_load_count_as_failed(world, monkeypatch):
    scene = Scene(world, PY, PY.edit("test_calc.py", "count([1]) == 1", "True"))
    scene.baseline = results.TestReport("pytest", {}, 0, 0, 0, broken=["test_calc.py"])
    assert scene.first_restored(monkeypatch) == ["test_calc.py"]
