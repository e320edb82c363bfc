"""The built-in loops, as `init --from` writes them: scripted models, and the real checks."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from loopcron import config
from loopcron.authoring import lint
from loopcron.authoring.catalog import adapting, lineage, sources
from loopcron.authoring.formats.recipe import CATEGORIES
from support import ROOT
from support.api import say, steps, use, verdict
from support.repos import Repos

LOOPS = {recipe.name: recipe for recipe in sources.built_in()}
GOOD = "def double(x: int) -> int:\n    return x * 2\n"
PROJECT = {
    "src/calc.py": GOOD,
    "tests/test_calc.py": "from calc import double\n\n\ndef test_double():\n    assert double(3) == 6\n",
    "pytest.ini": "[pytest]\npythonpath = src\n",
}


def put(name, text):
    return f"mkdir -p $(dirname {name}); cat > {name} <<'END'\n{text}\nEND\n"


FIX = put("src/calc.py", GOOD.strip())
REPORT = put("bugs/$LOOPCRON_DATE/report.md", "Searched: src/calc.py")
# What is wrong at first, then what the worker does in each round. Only the last round is enough.
CASES = {
    "fix-tests": ({"src/calc.py": GOOD.replace("* 2", "+ 2")}, [FIX]),
    "flaky-tests": ({"src/calc.py": "import os\ndouble = lambda x: 6 * (os.getenv('PYTHONHASHSEED') != '2')"}, [FIX]),
    "security-scan": ({"src/calc.py": GOOD.replace("x * 2", "eval(f'{x} * 2')  # noqa")}, [FIX]),
    "lint-clean": ({"src/calc.py": "import os\n" + GOOD}, ["ruff check --fix"]),
    "type-errors": ({"src/calc.py": GOOD.replace(": int", "")}, [FIX]),
    "coverage": (
        {"src/sign.py": "def sign(x):\n    return x > 0\n"},
        [put("new_tests/test_sign.py", "from sign import sign\ndef test_sign(): assert sign(1) and not sign(-1)")],
    ),
    "performance": (
        {
            "src/calc.py": "def double(x):\n    return sum(2 for _ in range(x))\n",
            "benchmarks/budget.py": "import cProfile, pstats, runpy\nf = runpy.run_path('src/calc.py')['double']\n"
            "assert pstats.Stats(cProfile.Profile().run('f(999)')).total_calls < 99\n",
        },
        [FIX],
    ),
    "bug-hunt": (
        {},
        [REPORT + put("bugs/$LOOPCRON_DATE/a.sh", "true"), put("bugs/$LOOPCRON_DATE/a.sh", "grep -q float src/*.py")],
    ),
    "code-review": ({}, [put("reviews/a.md", "Fine."), "git log --format='## %h No findings' > reviews/a.md"]),
    "research-synthesis": (
        {"sources/a.txt": "Peas like\ncool soil.", "sources/b.txt": "Beans do not."},
        [
            put("synthesis.md", '> "Peas like warm soil" (sources/a.txt)\n> "Beans do" (sources/b.txt)'),
            "sed -i s/warm/cool/ synthesis.md",
        ],
    ),
    "broken-links": (
        {"README.md": "[Guide](guide.md#top), [web](https://example.org), `[a](b)`", "docs/guide.md": "Hello"},
        ["sed -i s,guide.md,docs/guide.md, README.md"],
    ),
    "translations": (
        {"locales/en.json": '{"a": {"hi": "Hello {name}"}}', "locales/de.json": "{}"},
        [put("locales/de.json", '{"a": {"hi": "Hallo"}}'), "sed -i 's/Hallo/Hallo {name}/' locales/de.json"],
    ),
}


def test_the_catalog_is_complete():
    chores = {"morning-brief", "issue-triage", "health-watch", "docs-drift", "dependencies"}
    assert len(LOOPS) >= 15 and chores <= LOOPS.keys()
    others = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py") if path.parent.name != "catalog")
    assert [name for name in LOOPS if name not in CASES and name not in others] == [], "these are never run"


@pytest.mark.parametrize("name", LOOPS)
def test_each_is_described_guarded_and_lints_clean(world, cli, name):
    recipe = LOOPS[name]
    for file, text in PROJECT.items() if name in CASES else ():
        world.write(file, text)
    assert f"loopcron add {recipe.schedule}" in cli("init", "--from", name).out.replace("'", "")
    loop = config.load(world.path)
    assert recipe.use_when and recipe.category in CATEGORIES and len(recipe.keywords) >= 3
    assert loop.protect and "[limits]" in recipe.toml and all(stage.checks for stage in loop.stages)
    assert lint.findings(loop, None, recipe.schedule) == []
    assert all((world.project / file).is_file() for file in lineage.bundled_files(recipe))
    for blank in adapting.blanks(recipe):
        assert "Zq" in adapting.draft(recipe, world.path, None, {blank.text: "Zq"}).text
    config.parse(adapting.draft(recipe, world.path, None, agent="codex").text, world.path)


@pytest.mark.parametrize("name", CASES)
def test_each_settles_where_its_check_first_fails(world, api, sandbox, cli, name):
    files, rounds = CASES[name]
    for file, text in (PROJECT | files).items():
        world.write(file, text)
    if name == "code-review":
        Repos(world)
    cli("init", "--from", name, *["--set", "10=2"] * (name == "flaky-tests"))
    api.worker = [turn for command in rounds for turn in (use("shell", command=command), say("Done."))]
    api.judge = steps(verdict(True))
    ended = world.run()
    assert (ended.outcome, ended.rounds) == ("met", len(rounds)), ended.reason


def test_a_built_wheel_has_the_loops_the_skill_and_the_sites_pages(world):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.root / "dist"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next((world.root / "dist").iterdir())).extractall(site := world.root / "site-packages")
    shutil.rmtree(site / "loopcron_examples/coverage")  # to show that it is this copy which is read
    env = {"PYTHONPATH": str(site)}
    world.cli("catalog", "export", "--built-in", "--site", "public", env=env)
    assert {page.stem for page in (world.project / "public/loops").iterdir()} == LOOPS.keys() - {"coverage"}
    world.cli("init", "--from", "paper-trading", env=env)
    assert (world.project / "account/.gitignore").is_file() and (site / "loopcron/authoring/skill.md").is_file()
