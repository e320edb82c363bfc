"""The references, the schema and the library's keywords agree with the code."""

import json
import re
import runpy
import tomllib
from collections import defaultdict

import pytest
from jsonschema import Draft7Validator

from loopcron import config
from loopcron.config import starter
from loopcron.config.table import Table
from loopcron.errors import LoopcronError
from support import ROOT

SCHEMA = json.loads((ROOT / "src/loopcron/config/loop.schema.json").read_text())
PYTHON_ONLY = {"tools", "until"}

CHOICES = "agent = 'anthropic', permissions = 'read', effort = 'low'"
ROLE = f"{{ prompt = {{ file = 'p.md' }}, web = {{ allow = ['example.com'] }}, {CHOICES} }}"
STAGE = f"""
agree = 'all'
checks = [{{ run = 'true', expect = 'zero' }}, {{ person = 'Good?' }}, {{ judge = 'Good.', {CHOICES} }}]
execute = {ROLE}
verify = [{ROLE}]
reviewers = [{ROLE}]
"""
EVERY_TABLE = f"""
goal = {{ file = 'p.md' }}
on_impossible = 'stop'
context = [{{ run = 'true' }}]
setup = [{{ run = 'true' }}]
knowledge = {{ folder = 'knowledge' }}
git = {{ branch = 'b', setup = [{{ run = 'true' }}] }}
mcp = {{ name = {{ command = 'true' }} }}
{STAGE}"""


def test_the_generated_files_are_current():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    for name, text in generator["files"]().items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, "Run `make docs`."
    assert generator["reference"]() in (ROOT / "docs/loop-file.md").read_text(encoding="utf-8")
    assert generator["keywords"]() in (ROOT / "src/loopcron/library/loops.py").read_text(encoding="utf-8")


def test_init_prints_the_schema_and_writes_nothing(world):
    assert json.loads(world.cli("init", "--schema").stdout) == SCHEMA and not world.path.exists()


def shapes(schema, path=""):
    """Every part of the schema, with the dotted key that it describes."""
    yield path, schema
    named = [SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]] if "$ref" in schema else []
    for other in (*named, *schema.get("anyOf", ()), *schema.get("allOf", ()), *filter(None, [schema.get("items")])):
        yield from shapes(other, path)
    free = {"name": schema["additionalProperties"]} if schema.get("additionalProperties") else {}
    for key, other in (schema.get("properties", {}) | free).items():
        yield from shapes(other, f"{path}{key}.")


def test_the_schema_has_the_readers_keys_and_choices(world, monkeypatch):
    read, only, choice = defaultdict(set), Table.only, Table.choice

    def note(path, words):
        read[re.sub(r"\[\d+\]", "", path)] |= set(words) - PYTHON_ONLY

    monkeypatch.setattr(Table, "only", lambda table, keys: (note(table.prefix, keys), only(table, keys)))
    monkeypatch.setattr(
        Table,
        "choice",
        lambda table, key, words, usual: note(f"{table.prefix}{key}.", words) or choice(table, key, words, usual),
    )
    world.write("p.md", "Text.")
    for text in (EVERY_TABLE, f"goal = 'g'\n[[stages]]{STAGE}"):
        Draft7Validator(SCHEMA).validate(tomllib.loads(text))
        config.parse(text, world.path)
    del read["mcp."]  # the user's own names

    offered = defaultdict(set)
    for path, shape in shapes(SCHEMA):
        offered[path] |= {*shape.get("properties", ()), *shape.get("enum", ())}
    # The sample gives most prompts as text, so their one key is not asked for.
    assert {path: words - {"file"} for path, words in offered.items() if words - {"file"} and path in read} == {
        path: words - {"file"} for path, words in read.items() if words - {"file"}
    }
    assert {path for path, words in offered.items() if words - {"file"}} - set(read) == {
        *("checks.web.", "stages.checks.web.")
    }


def test_the_schema_accepts_every_example_and_every_sample_in_the_manual():
    Draft7Validator.check_schema(SCHEMA)
    texts = {str(path): path.read_text() for top in ("examples", "src") for path in (ROOT / top).rglob("*.toml")}
    texts = {name: text for name, text in texts.items() if "goal" in tomllib.loads(text)}
    texts["init"] = starter.template("anthropic")
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")):
        for number, text in enumerate(re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.M | re.S)):
            if "project" not in tomllib.loads(text):  # a pyproject.toml
                texts[f"{page}, sample {number + 1}"] = text
    assert len(texts) > 20
    validator = Draft7Validator(SCHEMA)
    assert not [
        (name, error.json_path, error.message)
        for name, text in texts.items()
        for error in validator.iter_errors({"goal": "A sample may be part of a file"} | tomllib.loads(text))
    ]


@pytest.mark.parametrize(
    "line",
    [
        *("check = []", "checks = 'true'", "checks = [{ timeout = '1m' }]", "protect = 'a'", "git = { push = true }"),
        *("limits.usd = 0", "limits.rounds = 0", "limits.timeout = 5", "limits.timeout = '5'", "verify.agent = 'x'"),
    ],
)
def test_the_schema_and_the_reader_refuse_alike(world, line):
    text = f"goal = 'g'\n{line}"
    assert not Draft7Validator(SCHEMA).is_valid(tomllib.loads(text))
    with pytest.raises(LoopcronError):
        config.parse(text, world.path)
