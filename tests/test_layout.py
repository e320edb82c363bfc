"""Imports go one way. Late imports count, and so do those that only a type checker follows."""

import ast
import re
import sys
import tomllib
from collections import Counter

from support import ROOT

LAYERS = """
outcomes errors util loop entry events backend state sandbox network redact diagnostics workspace config runtime agents
gate extensions alerts engine compat scheduler wake report doctor library authoring __init__ testing cli __main__
backends
""".split()  # noqa: SIM905
"""The packages and the loose modules. Each may import only those before it, so no two import each other."""

FILES = {
    ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in (ROOT / "src", ROOT / "backends")
    for path in top.rglob("*.py")
}


def part_of(module):
    package, *rest = module.split(".")
    part = "backends" if package == "loopcron_backends" else rest[0] if rest else "__init__"
    assert part in LAYERS, f"{module} is in no layer. Add {part} to LAYERS."
    return part


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name != "loopcron")  # for its version or its path
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names if alias.name != "__version__")
            yield from (name if name in FILES else node.module for name in names)


def test_no_part_imports_a_later_one():
    backwards = [
        f"{module} imports {other}"
        for module in FILES
        for other in imports(module)
        if other in FILES and LAYERS.index(part_of(other)) > LAYERS.index(part_of(module))
    ]
    assert not backwards, "\n".join(backwards)


def test_every_layer_has_a_file():
    assert sorted(set(map(part_of, FILES))) == sorted(LAYERS)


def test_at_most_ten_modules_are_outside_a_package():
    assert len(list((ROOT / "src/loopcron").glob("*.py"))) <= 10


def test_no_two_classes_share_a_name_unless_they_implement_one_protocol():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in FILES.values())
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == ["Backend"]


def test_the_engine_names_no_extension():
    core = [module for module in FILES if part_of(module) in ("engine", "gate", "agents", "runtime")]
    assert not [name for module in core for name in imports(module) if name.startswith("loopcron.extensions.")]
    keys = re.compile(r"loop\.(?:git|knowledge|servers\w*|context)\b")
    assert not [module for module in core if keys.search(FILES[module].read_text(encoding="utf-8"))]


def test_the_folders_of_tests_mirror_the_source():
    folders = {path.relative_to(ROOT / "tests").parts[0] for path in (ROOT / "tests").glob("*/**/test_*.py")}
    assert folders - set(LAYERS) == {"examples", "portable"}


def test_we_depend_on_what_we_import_and_on_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in (*project["dependencies"], *extras)}
    imported = {other.partition(".")[0] for module in FILES for other in imports(module)} - {*FILES}
    named = {
        {"yaml": "pyyaml", "markdown_it": "markdown_it_py", "crontab": "python_crontab"}.get(name, name)
        for name in imported
    }
    assert named - sys.stdlib_module_names == declared - {"tzdata"}  # zoneinfo reads that one
