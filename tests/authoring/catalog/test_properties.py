"""Every reader, on seeded random input: it gives a loop or a clear refusal, and how a file was saved does not count."""

import contextlib
import copy
import json
import tomllib

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from loopcron import config
from loopcron.authoring import lint, show
from loopcron.authoring.catalog import adapting
from loopcron.authoring.discover import candidates, requests
from loopcron.authoring.formats import drafting, loopsmd, loopy, reading
from loopcron.authoring.formats.recipe import Recipe, Script
from loopcron.errors import LoopcronError

quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])

ODD = ["", " ", "x", "Zo\u00eb", "a\nb", "\0", "\ud800", "../x", "~", "5m", "[a]", "{{A}}", "true", "judge", "x" * 300]
VALUES = st.recursive(
    st.sampled_from([*ODD, None, True, False, 0, -1, 3, 0.5, 1e30, 10**400, float("nan")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["file", "run", "id", "x"]), inner),
    max_leaves=3,
)
LOOP = {
    "goal": "No bed has weeds",
    "protect": ["tests/**"],
    "context": ["notes.md", {"run": ["ls"], "timeout": "5s"}],
    "execute": {"prompt": "Dig.", "web": {"allow": ["example.com"]}, "price": {"input": 1, "output": 2}},
    "stages": [
        {"name": "a", "goal": "Plan", "checks": ["test -s a", {"judge": "Fine"}, {"person": "Go?"}], "revisions": 1},
        {"verify": [{"name": "b", "model": "m"}, {"command": ["./c"]}], "agree": "majority", "reviewers": ["Look"]},
    ],
    "limits": {"usd": 2, "rounds": 4, "timeout": "5m", "tokens": 1000},
    "notify": {"urls": ["ntfy://a"], "deliver": "a.md"},
    "mcp": {"a": {"command": ["a"], "env": ["A"], "execute": ["b"]}},
    "knowledge": {"folder": "knowledge", "domain": "beds"},
    "workspace": ".",
    "readable": ["docs"],
}
GATE = {"members": ["b"], "verdict_policy": "revise_until_clean", "verdict_source": "b", "criteria": ["a", "c"]}
SPEC = {
    "version": 1,
    "meta": {"name": "Beds", "description": "Tidy"},
    "goal": {
        "statement": "Zo\u00eb's bed\nis bare",
        "context_sources": [{"file": "a.md"}, {"cmd": ["ls"]}],
        "verification": [
            {"id": "a", "type": "programmatic", "check": ["ls"], "expect": "exit_zero"},
            {"id": "c", "type": "judge", "rubric": "No row is wild"},
        ],
    },
    "host": {"cli": "codex", "invoke": ["codex", "exec"], "timeout_sec": 60},
    "council": [{"id": "b", "role": "judge", "invoke": ["claude", "-p"]}],
    "gates": {"plan_gate": GATE | {"max_revisions": 1}, "delivery_gate": GATE | {"max_revisions": 2}},
    "loop_control": {"max_iterations": 2, "budget": {"usd": 4, "tokens": 9, "wall_clock_min": 5}},
    "privacy": {"egress": [{"to": "b", "redact": ["*.pem"]}]},
    "observability": {"run_log": "log.md"},
    "workspace": {"dir": "out"},
}
RECIPE = Recipe("beds", "B\u00e9ds", "x", "Bare.", "Bare.", "Wild.", "Dig\nand rake.", "Look.", ("A", "B"))
CATALOG = loopy.catalog([RECIPE._replace(toml='goal = "Bare"', scripts=(Script("a.sh", "true\n"),))], name="", base="")
DOMAIN = "---\ntitle: B\u00e9ds\ncadence: daily 8am\n---\n# Beds\n## Charter\nNo weeds.\n\nDig.\n## Backlog\n- North\n"
LINES = [
    *loopsmd.entry(RECIPE).split("\n"),
    *DOMAIN.split("\n"),
    "```",
    "Loop file:",
    "Loop script: a",
    "goal = 1",
    "=",
]


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [(*path, key), *places(item, (*path, key))]]


@st.composite
def damaged(draw, sound):
    """With one value replaced."""
    holder = values = copy.deepcopy(sound)
    *path, last = draw(st.sampled_from(places(sound)))
    for key in path:
        holder = holder[key]
    holder[last] = draw(VALUES)
    return values


def refusable():
    """The command line puts either kind of error in the user's terms."""
    return contextlib.suppress(LoopcronError, OSError)


def look_at(loop, text=None):
    lint.findings(loop, text, "@hourly")
    assert show.markdown(show.outline(loop, "@hourly")) and show.brief(loop)


def imported(path):
    """As `import` would, with a yes and with a no."""
    for recipe in reading.read(str(path)).recipes:
        for answer in (True, False):
            with refusable():
                made = adapting.draft(recipe, path.with_name("made.toml"), lambda *_, answer=answer: answer)
                assert tomllib.loads(made.text.encode().decode())
                look_at(config.parse(made.text, made.path), made.text)


@quick
@given(damaged(LOOP))
@example(LOOP | {"limits": {"rounds": 10**400}})
def test_any_loop_file_loads_and_imports_or_is_refused(world, values):
    try:
        text = drafting.dumps(values)
    except ValueError:  # TOML has no null
        return
    with refusable():
        look_at(config.parse(text, world.path), text)
    imported(world.write("r.json", json.dumps({"slug": "a", "prompt": "b", "loopcron": {"toml": text}})))


@pytest.mark.parametrize("name", ["loop.yaml", "loop.resolved.json"])
@quick
@given(damaged(SPEC))
@example(SPEC | {"workspace": {"dir": "\ud800"}})
def test_any_spec_loads_and_imports_or_is_refused(world, name, values):
    path = world.write(name, json.dumps(values))
    with refusable():
        look_at(config.load(path))
        imported(path)


@quick
@given(damaged(CATALOG))
def test_any_catalog_imports_or_is_refused(world, values):
    with refusable():
        imported(world.write("catalog.json", json.dumps(values)))


@pytest.mark.parametrize("name", ["LOOPS.md", "knowledge/domains/beds/README.md"])
@quick
@given(st.lists(st.sampled_from(LINES), min_size=4, max_size=20))
def test_any_markdown_is_read(world, name, lines):
    imported(world.write(name, "\n".join(lines)))


@quick
@given(damaged([{"type": "user", "timestamp": "2027", "message": {"content": [{"text": "Weed the beds"}]}}]))
def test_a_damaged_line_of_a_transcript_costs_no_other(world, records):
    sound = {"type": "event_msg", "payload": {"type": "user_message", "message": "Mow the lawn"}}
    signs = requests([world.write("a.jsonl", "\n".join(map(json.dumps, [*records, sound])))])
    assert signs[-1].text == "Mow the lawn" and candidates(signs) == []


WORDS = st.text("aZ\u00e9\u65e5 \"'\\#>*`:[", min_size=1, max_size=12).map(lambda text: " ".join(f"Z{text}z".split()))
PROSE = st.lists(WORDS, min_size=1, max_size=3).map("\n".join)


@quick
@given(WORDS, PROSE, PROSE, PROSE)
def test_a_loop_comes_back_whole_from_loops_md_and_from_a_catalog(use_when, prompt, proof, script):
    own = {"use_when": use_when, "prompt": prompt, "toml": "goal = 'g'", "scripts": (Script("a/b.sh", f"{script}\n"),)}
    recipe = Recipe("beds", "Beds", "x", "Bare.", proof=proof, **own)
    assert loopsmd.read(loopsmd.entry(recipe), "x") == ([recipe], [])
    (back,), problems = loopy.read(json.loads(json.dumps(loopy.catalog([recipe], name="", base=""))), "x")
    assert back._asdict().items() >= own.items() and proof in back.proof and not problems


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("loop.toml", drafting.dumps(LOOP | {"goal": "Zo\u00eb's bed\nis bare"})),
        ("loop.py", 'from loopcron import Loop\nloop = Loop("""Zo\u00eb\'s bed\nis bare""")\n'),
        ("loop.yaml", yaml.safe_dump(SPEC, allow_unicode=True)),
        ("loop.resolved.json", json.dumps(SPEC, indent=1, ensure_ascii=False)),
        ("catalog.json", json.dumps(CATALOG, indent=1, ensure_ascii=False)),
        ("LOOPS.md", loopsmd.entry(RECIPE)),
        ("knowledge/domains/beds/README.md", DOMAIN),
    ],
    ids=lambda value: value[:16],
)
def test_line_ends_and_a_byte_order_mark_change_nothing(world, name, text):
    path = world.write(name, text)

    def read():
        return config.load(path) if path.suffix in (".toml", ".py") else reading.read(str(path)).recipes[0]

    plain = read()
    for mark, end in (("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r")):
        path.write_bytes(f"{mark}{text}\n\n".replace("\n", end).encode())
        assert read() == plain
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(LoopcronError, match="Save it as UTF-8"):
        read()
